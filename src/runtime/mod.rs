//! Devices, memory, modules and streams. The only code that knows wgpu.
#![allow(unused_variables, dead_code)]

mod error;
mod printf;

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::time::Duration;

use bytemuck::Pod;

pub use error::{Error, Report, Result};

use crate::lower::Signature;
use crate::syntax::Location;
use crate::target::{Options, Target};

#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    pub compile: Options,
    /// Part of the name of the adapter to use, in any case.
    pub adapter_name: Option<String>,
    /// Where probe results are kept. `None` keeps nothing.
    pub cache_dir: Option<PathBuf>,
    /// Lowers [`Target::window_bits`].
    pub max_window_bits: Option<u32>,
}

impl DeviceOptions {
    /// Reads `ANYWARP_FORCE`, `ANYWARP_FAST_MATH`, `ANYWARP_CACHE_DIR` and `WGPU_ADAPTER_NAME`.
    pub fn from_env() -> Result<Self> {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdapterInfo {
    pub name: String,
    /// `vulkan`, `metal` or `dx12`.
    pub backend: &'static str,
    /// `discrete GPU`, `integrated GPU`, `virtual GPU`, `CPU` or `other`.
    pub kind: &'static str,
    /// The driver's name and version.
    pub driver: String,
}

impl AdapterInfo {
    pub fn is_cpu(&self) -> bool {
        todo!()
    }
}

pub struct Adapter {}

impl Adapter {
    /// The usable adapters, fastest first.
    pub fn all() -> Vec<Self> {
        todo!()
    }
    pub fn info(&self) -> AdapterInfo {
        todo!()
    }
    pub fn open(&self, options: &DeviceOptions) -> Result<Device> {
        todo!()
    }
}

#[derive(Clone)]
pub struct Device {}

impl Device {
    /// Opens the fastest adapter, with [`DeviceOptions::from_env`].
    pub fn new() -> Result<Self> {
        todo!()
    }
    pub fn with_options(options: &DeviceOptions) -> Result<Self> {
        todo!()
    }
    pub fn adopt(
        device: wgpu::Device,
        queue: wgpu::Queue,
        options: &DeviceOptions,
    ) -> Result<Self> {
        todo!()
    }
    pub fn info(&self) -> &AdapterInfo {
        todo!()
    }
    pub fn target(&self) -> &Target {
        todo!()
    }
    pub fn stream(&self) -> Stream {
        todo!()
    }
    /// `name` is the file name that errors show.
    pub fn load_module(&self, name: &str, ptx: &str) -> Result<Module> {
        todo!()
    }
    /// Links several files, each a name and its text.
    pub fn link_module(&self, files: &[(&str, &str)]) -> Result<Module> {
        todo!()
    }
    pub fn synchronize(&self) -> Result<()> {
        todo!()
    }
}

#[derive(Clone)]
pub struct Module {}

impl Module {
    pub fn kernel_names(&self) -> Vec<&str> {
        todo!()
    }
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        todo!()
    }
    /// The bytes of a `.global` or `.const` variable.
    pub fn variable(&self, name: &str) -> Result<Buffer<u8>> {
        todo!()
    }
}

#[derive(Clone)]
pub struct Kernel {}

impl Kernel {
    pub fn signature(&self) -> &Signature {
        todo!()
    }
    /// The compiler's choices for a launch of this shape.
    pub fn explain(&self, config: &LaunchConfig) -> Result<Vec<Explanation>> {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub topic: &'static str,
    pub text: String,
    pub location: Location,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
}

impl LaunchConfig {
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        todo!()
    }
    /// A thread for each of `count` elements, in blocks of 256.
    pub fn for_elements(count: u32) -> Self {
        todo!()
    }
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        todo!()
    }
}

/// A handle on device memory. Clones and slices share it.
#[derive(Clone)]
pub struct Buffer<T>(PhantomData<T>);

impl<T: Pod> Buffer<T> {
    pub fn len(&self) -> usize {
        todo!()
    }
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    pub fn address(&self) -> u64 {
        todo!()
    }
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        todo!()
    }
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        todo!()
    }
}

/// A value that can be a kernel's parameter: any [`Pod`], or a [`Buffer`], which passes its address.
pub trait Argument {
    fn bytes(&self) -> &[u8];
}

impl<T: Pod> Argument for T {
    fn bytes(&self) -> &[u8] {
        todo!()
    }
}

impl<T> Argument for Buffer<T> {
    fn bytes(&self) -> &[u8] {
        todo!()
    }
}

#[derive(Clone)]
pub struct Stream {}

impl Stream {
    pub fn alloc_zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        todo!()
    }
    /// A new buffer that holds `data`.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        todo!()
    }
    /// Waits for the stream, and returns the buffer's contents.
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        todo!()
    }
    /// The lengths must be equal, here and in `read` and `copy`.
    pub fn write<T: Pod>(&self, from: &[T], to: &Buffer<T>) -> Result<()> {
        todo!()
    }
    pub fn read<T: Pod>(&self, from: &Buffer<T>, to: &mut [T]) -> Result<()> {
        todo!()
    }
    pub fn copy<T: Pod>(&self, from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
        todo!()
    }
    pub fn fill<T: Pod>(&self, buffer: &Buffer<T>, value: T) -> Result<()> {
        todo!()
    }
    pub fn launch(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        todo!()
    }
    /// Launches with the bytes of each parameter.
    pub fn launch_raw(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<()> {
        todo!()
    }
    pub fn record_event(&self) -> Result<Event> {
        todo!()
    }
    pub fn wait(&self, event: &Event) -> Result<()> {
        todo!()
    }
    pub fn synchronize(&self) -> Result<()> {
        todo!()
    }
    /// The GPU time of what `work` puts on the stream, which is held back until `work` returns.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        todo!()
    }
}

#[derive(Clone)]
pub struct Event {}

impl Event {
    pub fn synchronize(&self) -> Result<()> {
        todo!()
    }
    /// Waits for both events, and returns the GPU time from `start` to this one.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        todo!()
    }
}
