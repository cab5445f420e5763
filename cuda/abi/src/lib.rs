//! What the drop-in libraries share: statuses, structures, and how a function is exported.

mod pointer;
mod status;
mod types;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use pointer::{In, Out, Text};
pub use status::{Description, Result, Status};
pub use types::*;

/// Runs the body of an entry point. A panic, which has been printed, goes no further.
pub fn guard(body: impl FnOnce() -> Result) -> Status {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Status::UNKNOWN));
    result.err().unwrap_or(Status::SUCCESS)
}

/// Tells the user what a status alone would not, and returns that status.
pub fn complain(status: Status, message: impl std::fmt::Display) -> Status {
    eprintln!("anywarp: {message}");
    status
}

/// Refuses a feature, and says so.
pub fn unsupported<T>(feature: impl std::fmt::Display) -> Result<T> {
    Err(complain(Status::NOT_SUPPORTED, format_args!("{feature} is not supported")))
}

/// Defines functions that return a [`Result`], and exports each through the `guard` at the root of
/// the crate, under its own name and any others that follow a `|`.
///
/// The module's `exports::find` gives an export's address by its name.
#[macro_export]
macro_rules! entry_points {
    ($($(#[$meta:meta])* fn $name:ident $(| $alias:ident)* ($($parameter:tt)*) $body:block)*) => {
        $(
            $(#[$meta])*
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub fn $name($($parameter)*) -> $crate::Result $body
        )*

        pub mod exports {
            #[allow(unused_imports)]
            use super::*;
            $($crate::export!([$name $($alias)*] $name ($($parameter)*));)*

            #[allow(dead_code)]
            pub fn find(name: &str) -> Option<*const ()> {
                match name {
                    $(
                        stringify!($name) => Some($name as *const ()),
                        $(stringify!($alias) => Some($alias as *const ()),)*
                    )*
                    _ => None,
                }
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "each library has its own guard")]
macro_rules! export {
    ([$($symbol:ident)*] $function:ident $parameters:tt) => {
        $($crate::export!($symbol, $function $parameters);)*
    };
    ($symbol:ident, $function:ident ($($argument:ident: $ty:ty),* $(,)?)) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $symbol($($argument: $ty),*) -> $crate::Status {
            crate::guard(|| super::$function($($argument),*))
        }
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
    told.call_once(|| _ = unsupported::<()>(name));
    Err(Status::NOT_SUPPORTED)
}
