//! Runs NVIDIA PTX kernels on any GPU.
//!
#![doc = include_str!("../docs/rust-api.md")]

mod passes;
mod runtime;
pub mod target;

// The command line and the drop-in libraries are built on these. They are no part of the API.
#[doc(hidden)]
pub mod compile;
#[doc(hidden)]
pub mod conform;
#[doc(hidden)]
pub mod emit;
#[doc(hidden)]
pub mod finish;
#[doc(hidden)]
pub mod image;
#[doc(hidden)]
pub mod ir;
#[doc(hidden)]
pub mod launch;
#[doc(hidden)]
pub mod lower;
#[doc(hidden)]
pub mod syntax;

pub use ir::FaultKind;
pub use ir::tensor_map::Element as TensorElement;
pub use lower::{Parameter, Signature};
pub use runtime::{
    Adapter, AdapterInfo, Argument, Buffer, Device, DeviceOptions, Error, Event, Explanation,
    Kernel, LaunchConfig, Module, Order, Report, Result, Stream, Swizzle, TensorLayout, TensorMap,
    Thread, texture,
};
pub use syntax::Location;
/// The version whose devices [`Device::adopt`] takes.
pub use wgpu;
