//! The CUDA Driver API, over anywarp's Rust API. `docs/cuda-programs.md` says what it offers.
//!
//! A device runs all its work in the order of the calls, which is an order that every stream and
//! event allows. So a context has one anywarp stream, and a CUDA stream only decides whether
//! [`work::Work`] runs now, waits in the [`backlog`] or is captured in a graph.

mod array;
mod attributes;
mod backlog;
mod capture;
mod context;
mod copy;
mod device;
mod dump;
mod event;
mod fill;
mod function;
mod graph;
mod handle;
mod launch;
mod link;
mod lookup;
mod memory;
mod mirror;
mod module;
mod pointer;
mod pool;
mod reference;
mod stream;
mod tensor_map;
mod texture;
mod unsupported;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

use abi::{Result, Status, complain, guard};
use anywarp::Error;
use anywarp::FaultKind;

/// A call that panicked must not take the later ones with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Fails with `INVALID_VALUE` unless a condition holds.
fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Status::INVALID_VALUE) }
}

/// CUDA's status for an error, whose message is printed unless programs meet it on purpose.
fn status(error: Error) -> Status {
    let status = match &error {
        Error::NotFound { .. } => return Status::NOT_FOUND,
        Error::OutOfMemory { .. } => return Status::OUT_OF_MEMORY,
        Error::InvalidArgument(_) => return Status::INVALID_VALUE,
        Error::InvalidLaunch { .. } | Error::InvalidOption(_) => Status::INVALID_VALUE,
        Error::Ptx(_) => Status::INVALID_PTX,
        Error::NoAdapter(_) => Status::NO_DEVICE,
        Error::Unsupported(_) => Status::NOT_SUPPORTED,
        Error::Fault { kind, .. } => match kind {
            FaultKind::GlobalAddress
            | FaultKind::SharedAddress
            | FaultKind::LocalAddress
            | FaultKind::SurfaceAddress
            | FaultKind::ParamAddress => Status::ILLEGAL_ADDRESS,
            FaultKind::Misaligned => Status::MISALIGNED_ADDRESS,
            FaultKind::Assert => Status::ASSERT,
            FaultKind::StackOverflow => Status::HARDWARE_STACK_ERROR,
            FaultKind::BadTarget => Status::INVALID_PC,
            _ => Status::LAUNCH_FAILED,
        },
        _ => Status::UNKNOWN,
    };
    complain(status, error)
}
