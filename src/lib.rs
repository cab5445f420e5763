//! Runs NVIDIA PTX kernels on any GPU.
//!
#![doc = include_str!("../docs/rust-api.md")]

pub mod compile;
#[doc(hidden)]
pub mod conform;
pub mod emit;
pub mod finish;
pub mod image;
pub mod ir;
pub mod launch;
pub mod lower;
pub mod passes;
mod runtime;
pub mod syntax;
pub mod target;

pub use ir::tensor_map::Element as TensorElement;
pub use runtime::{
    Adapter, AdapterInfo, Argument, Buffer, Device, DeviceOptions, Error, Event, Explanation,
    Kernel, LaunchConfig, Module, Order, Report, Result, Stream, Swizzle, TensorLayout, TensorMap,
    Thread,
};
