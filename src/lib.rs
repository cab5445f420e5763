//! Runs NVIDIA PTX kernels on any GPU.

pub mod compile;
pub mod ir;
pub mod lower;
pub mod passes;
pub mod syntax;
pub mod target;
