//! The CUDA Runtime API. It calls the driver library, so a process that uses both has one set of
//! contexts, streams and allocations. Its own state is each thread's last error and pending
//! launches, and the code that the program registered.

/// Calls the driver, whose function must take exactly the types of the arguments.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        static SYMBOL: crate::driver::Symbol = crate::driver::Symbol::new(stringify!($name));
        let address = SYMBOL.address()?;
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

mod array;
mod device;
mod driver;
mod forwarded;
mod graph;
mod kernels;
mod memory;
mod revised;
mod texture;
mod unsupported;

use std::cell::Cell;
use std::ffi::CStr;

use abi::{Result, Status, Text, c_functions};

thread_local!(static LAST_ERROR: Cell<Status> = const { Cell::new(Status::SUCCESS) });

fn guard(body: impl FnOnce() -> Result) -> Status {
    let status = abi::guard(body);
    if !matches!(status, Status::SUCCESS | Status::NOT_READY) {
        LAST_ERROR.set(status);
    }
    status
}

const UNRECOGNIZED: &CStr = c"unrecognized error code";

c_functions! {
    fn cudaGetLastError() -> Status {
        LAST_ERROR.replace(Status::SUCCESS)
    }

    fn cudaPeekAtLastError() -> Status {
        LAST_ERROR.get()
    }

    fn cudaGetErrorName(status: Status) -> Text<'static> {
        status.describe().map_or(UNRECOGNIZED, |it| it.runtime_name).into()
    }

    fn cudaGetErrorString(status: Status) -> Text<'static> {
        status.describe().map_or(UNRECOGNIZED, |it| it.text).into()
    }
}
