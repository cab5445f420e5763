//! Devices, memory, modules and streams. The only code that knows wgpu.
//!
//! All of a device's work lies in one order, that of the calls which ask for it, so streams and
//! events need no waits, and freed memory can be handed out again at once. A call *records*
//! commands in a [`batch`], which the [`submitter`] feeds to a [`backend`]. Whoever turns addresses
//! into buffers holds the lock on the [`resources`] until those commands are recorded, so the
//! [`heap`] cannot move in between. Locks are taken in that order: resources, then the submitter's.

mod adapter;
mod backend;
mod background;
mod batch;
mod buffer;
mod cache;
mod config;
mod device;
mod dispatcher;
mod error;
mod event;
mod exit;
mod finding;
mod flight;
mod gpu;
mod grid;
mod heap;
mod kernel;
mod launch;
mod ledger;
mod module;
mod options;
mod pace;
mod paced;
mod parameters;
mod pinned;
mod pointers;
mod printf;
mod probe;
mod profile;
mod recurring;
mod recycler;
mod resources;
mod services;
mod staging;
mod status;
mod stock;
mod stream;
mod submitter;
mod tensor_map;
pub mod texture;
mod transfer;
mod variant;
#[cfg(not(target_vendor = "apple"))]
mod vulkan;
mod witness;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use adapter::{Adapter, AdapterInfo};
pub use buffer::{Argument, Buffer};
pub use config::LaunchConfig;
pub use device::Device;
pub use error::{Error, Report, Result, Thread};
pub use event::Event;
pub use kernel::{Explanation, Kernel};
pub use launch::Order;
pub use module::Module;
pub use options::DeviceOptions;
pub use pinned::Pinned;
pub use services::Limit;
pub use stream::Stream;
pub use tensor_map::{Swizzle, TensorLayout, TensorMap};
pub use transfer::Pitched;

/// Destructors take locks too, and must not panic again while a thread unwinds.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for a thread, whose panic goes on in the caller.
fn join<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
