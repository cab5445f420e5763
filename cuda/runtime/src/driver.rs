//! Finding the driver library's functions.

use std::sync::{LazyLock, OnceLock};

use abi::{Result, Status, complain, is_per_thread_call};
use libloading::Library;

const DRIVER: &str = if cfg!(windows) {
    "nvcuda.dll"
} else if cfg!(target_vendor = "apple") {
    "libcuda.dylib"
} else {
    "libcuda.so.1"
};

// SAFETY: loading a CUDA driver has no conditions.
static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| unsafe {
    Library::new(DRIVER).map_err(|error| complain(Status::INSUFFICIENT_DRIVER, error))
});

pub struct Symbol {
    name: &'static str,
    /// The function's, and that of its twin for the per-thread default stream.
    addresses: OnceLock<Result<[usize; 2]>>,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self { name, addresses: OnceLock::new() }
    }

    /// The form of the function whose null stream is that of the running call.
    pub fn address(&self) -> Result<usize> {
        Ok((*self.addresses.get_or_init(|| self.find()))?[usize::from(is_per_thread_call())])
    }

    fn find(&self) -> Result<[usize; 2]> {
        let library = LIBRARY.as_ref().map_err(|&status| status)?;
        // SAFETY: only the address is taken.
        let find = |suffix| unsafe { library.get(format!("{}{suffix}", self.name)) }.map(|it| *it);
        let plain = find("").map_err(|error| complain(Status::INSUFFICIENT_DRIVER, error))?;
        Ok([plain, find("_ptsz").or_else(|_| find("_ptds")).unwrap_or(plain)])
    }
}
