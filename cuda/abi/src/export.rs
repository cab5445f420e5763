//! How a Rust function becomes a symbol of a library.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Result, Status};

thread_local!(static PER_THREAD: Cell<bool> = const { Cell::new(false) });

/// Whether the running call came through a `_ptsz` or `_ptds` symbol, for which the null stream is
/// the calling thread's own.
pub fn is_per_thread_call() -> bool {
    PER_THREAD.get()
}

#[doc(hidden)]
pub fn as_per_thread_call(call: impl FnOnce() -> Status) -> Status {
    let outer = PER_THREAD.replace(true);
    let status = call();
    PER_THREAD.set(outer);
    status
}

/// Runs the body of an entry point. A panic, which has been printed, goes no further.
pub fn guard(body: impl FnOnce() -> Result) -> Status {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Status::UNKNOWN));
    result.err().unwrap_or(Status::SUCCESS)
}

/// Defines functions that return a [`Result`], and exports each through the `guard` at the root of
/// the crate. These may follow a function's name, in this order:
///
/// | Syntax | Meaning |
/// |---|---|
/// | `\| alias` | another symbol for it |
/// | `[_ptsz]`, `[_ptds]` | each symbol has a twin with that suffix: see [`is_per_thread_call`] |
/// | `@ 12`, `@ 13` | it belongs to that version of `libcudart` alone |
///
/// The module's `exports::find` gives an export's address by its name.
#[macro_export]
macro_rules! entry_points {
    ($(
        $(#[$meta:meta])*
        fn $name:ident $(| $alias:ident)* $([$twin:ident])? $(@ $version:tt)?
            ($($parameter:tt)*) $body:block
    )*) => {
        $(
            $(#[$meta])*
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub fn $name($($parameter)*) -> $crate::Result $body
        )*

        #[allow(non_snake_case, dead_code, unused_imports)]
        pub mod exports {
            $($crate::export! {
                [$name $($alias)*] { $name [$($twin)?] [$($version)?] ($($parameter)*) }
            })*

            pub fn find(name: &str) -> Option<*const ()> {
                const SYMBOLS: &[&[(&str, *const ())]] = &[$($name::ALL, $($alias::ALL,)*)*];
                SYMBOLS.iter().copied().flatten().find(|it| it.0 == name).map(|it| it.1)
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "each library has its own guard")]
macro_rules! export {
    ([$($symbol:ident)*] $function:tt) => {
        $($crate::export! { $symbol $function })*
    };
    ($symbol:ident { $function:ident [$($twin:ident)?] $version:tt $parameters:tt }) => {
        mod $symbol {
            use super::super::*;

            $crate::export! { plain = $symbol, $function $version $parameters }
            $($crate::export! { $twin = $symbol + $twin, $version $parameters })?

            pub const ALL: &[(&str, *const ())] = &[
                (stringify!($symbol), plain as _),
                $((concat!(stringify!($symbol), stringify!($twin)), $twin as _),)?
            ];
        }
    };
    ($plain:ident = $symbol:ident, $function:ident $version:tt
     ($($argument:ident: $ty:ty),* $(,)?)) => {
        $crate::symbol! {
            stringify!($symbol), $version
            extern "C" fn $plain($($argument: $ty),*) -> $crate::Status {
                crate::guard(|| super::super::$function($($argument),*))
            }
        }
    };
    ($twin:ident = $symbol:ident + $suffix:ident, $version:tt
     ($($argument:ident: $ty:ty),* $(,)?)) => {
        $crate::symbol! {
            concat!(stringify!($symbol), stringify!($suffix)), $version
            extern "C" fn $twin($($argument: $ty),*) -> $crate::Status {
                $crate::as_per_thread_call(|| plain($($argument),*))
            }
        }
    };
}

/// Exports C functions that do not return a status, each under its own name.
#[macro_export]
macro_rules! c_functions {
    ($($(#[$meta:meta])* fn $name:ident $parameters:tt -> $result:ty $body:block)*) => {$(
        $crate::symbol! {
            stringify!($name), []
            $(#[$meta])*
            #[allow(non_snake_case)]
            extern "C" fn $name $parameters -> $result $body
        }
    )*};
}

/// Rust has no word for a symbol's version. So where a crate is built with `versioned_symbols`,
/// each symbol is a jump in assembly, whose name tells the linker its version.
#[doc(hidden)]
#[macro_export]
macro_rules! symbol {
    ($symbol:expr, $version:tt $(#[$meta:meta])* extern "C" fn $function:ident $($rest:tt)*) => {
        $(#[$meta])*
        #[cfg_attr(not(versioned_symbols), unsafe(export_name = $symbol))]
        extern "C" fn $function $($rest)*

        #[cfg(versioned_symbols)]
        $crate::symbol! { $symbol, $version => $function }
    };
    ($symbol:expr, [] => $function:ident) => {
        $crate::symbol! { $symbol, [12] => $function }
        $crate::symbol! { $symbol, [13] => $function }
    };
    ($symbol:expr, [12] => $function:ident) => {
        $crate::symbol! { concat!('"', $symbol, "@libcudart.so.12\"") => $function }
    };
    ($symbol:expr, [13] => $function:ident) => {
        $crate::symbol! { concat!('"', $symbol, "@@libcudart.so.13\"") => $function }
    };
    ($label:expr => $function:ident) => {
        std::arch::global_asm!(
            concat!(".globl ", $label),
            concat!(".type ", $label, ", @function"),
            concat!($label, ": jmp {}"),
            sym $function,
        );
    };
}

/// Exports functions that say once that they are not supported, and always fail.
#[macro_export]
macro_rules! unsupported_entry_points {
    ($($name:ident)*) => {
        $crate::entry_points! {$(
            fn $name() {
                static TOLD: std::sync::Once = std::sync::Once::new();
                $crate::refuse(&TOLD, stringify!($name))
            }
        )*}
    };
}

#[doc(hidden)]
pub fn refuse(told: &std::sync::Once, name: &str) -> Result {
    told.call_once(|| _ = crate::unsupported::<()>(name));
    Err(Status::NOT_SUPPORTED)
}
