//! The CUDA Runtime API. It calls the driver library, so a process that uses both has one set of
//! contexts, streams and allocations. Its own state is each thread's last error and pending
//! launches, and the code that the program registered.

/// Calls the driver, whose function must take exactly the types of the arguments.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        static ADDRESS: std::sync::OnceLock<abi::Result<usize>> = std::sync::OnceLock::new();
        let address = (*ADDRESS.get_or_init(|| crate::symbol(stringify!($name))))?;
        let function: extern "C" fn($(call!(@infer $argument)),*) -> abi::Status =
            // SAFETY: as required.
            unsafe { std::mem::transmute::<usize, _>(address) };
        function($($argument),*).result()
    }};
    (@infer $argument:expr) => { _ };
}

/// As `call!`, for the result that the function's first parameter points to.
macro_rules! ask {
    ($ty:ty, $name:ident($($argument:expr),*)) => {{
        let mut value = <$ty>::default();
        call!($name(&raw mut value $(, $argument)*)).map(|()| value)
    }};
}

mod device;
mod forwarded;
mod kernels;
mod memory;
mod unsupported;

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::LazyLock;

use abi::{Result, Status, Text, complain};
use libloading::Library;

const DRIVER: &str = if cfg!(windows) {
    "nvcuda.dll"
} else if cfg!(target_vendor = "apple") {
    "libcuda.dylib"
} else {
    "libcuda.so.1"
};

thread_local!(static LAST_ERROR: Cell<Status> = const { Cell::new(Status::SUCCESS) });

fn symbol(name: &str) -> Result<usize> {
    let missing = |error| complain(Status::INSUFFICIENT_DRIVER, error);
    // SAFETY: loading a CUDA driver has no conditions.
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| unsafe {
        Library::new(DRIVER).map_err(|error| complain(Status::INSUFFICIENT_DRIVER, error))
    });
    let library = LIBRARY.as_ref().map_err(|&status| status)?;
    // SAFETY: only the address is taken.
    Ok(*unsafe { library.get::<usize>(name) }.map_err(missing)?)
}

fn guard(body: impl FnOnce() -> Result) -> Status {
    let status = abi::guard(body);
    if status != Status::SUCCESS {
        LAST_ERROR.set(status);
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> Status {
    LAST_ERROR.replace(Status::SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> Status {
    LAST_ERROR.get()
}

const UNRECOGNIZED: &CStr = c"unrecognized error code";

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(status: Status) -> Text<'static> {
    status.describe().map_or(UNRECOGNIZED, |it| it.runtime_name).into()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(status: Status) -> Text<'static> {
    status.describe().map_or(UNRECOGNIZED, |it| it.text).into()
}
