//! Runs NVIDIA PTX kernels on any GPU.
//!
#![doc = include_str!("../docs/rust-api.md")]

mod compile;
mod conform;
mod emit;
mod finish;
mod image;
#[doc(hidden)]
pub mod internal;
mod ir;
mod launch;
mod lower;
mod passes;
#[warn(missing_docs)]
mod runtime;
mod stack;
mod syntax;
mod target;

pub use ir::FaultKind;
pub use ir::tensor_map::Element as TensorElement;
pub use lower::{Parameter, Signature};
pub use runtime::{
    Adapter, AdapterInfo, Argument, Buffer, Device, DeviceOptions, Error, Event, Explanation,
    Kernel, LaunchConfig, Limit, Module, Order, Pitched, Report, Result, Stream, Swizzle,
    TensorLayout, TensorMap, Thread, texture,
};
pub use syntax::Location;
pub use target::{Options as CompileOptions, Profile};
/// The version whose devices [`Device::adopt`] takes.
pub use wgpu;
