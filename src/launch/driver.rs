//! What a launch needs of whatever runs it, and our own runtime in that role.

use std::time::Duration;

use super::field::check_arguments;
use super::{Error, Launch, Result};
use crate::syntax::names;
use crate::{Buffer, Device, Kernel, LaunchConfig, Module, Stream, TensorLayout, TensorMap};

/// A device with one stream of work.
pub trait Driver {
    /// A module and one of its kernels.
    type Loaded;
    /// A range of device memory.
    type Memory;

    fn load(&self, launch: &Launch) -> Result<Self::Loaded>;
    /// The first `bytes` bytes of a module variable.
    fn variable(&self, loaded: &Self::Loaded, name: &str, bytes: usize) -> Result<Self::Memory>;
    fn allocate(&self, bytes: usize) -> Result<Self::Memory>;
    fn address(&self, memory: &Self::Memory) -> u64;
    /// `bytes` must be as long as `memory`.
    fn write(&self, bytes: &[u8], memory: &Self::Memory) -> Result<()>;
    fn read(&self, memory: &Self::Memory) -> Result<Vec<u8>>;
    /// The bytes of a tensor map, whose layout is the driver's own.
    fn tensor_map(&self, layout: &TensorLayout) -> Result<Vec<u8>>;
    /// Queues the kernel, given the bytes of each argument.
    fn launch(&self, loaded: &Self::Loaded, config: &LaunchConfig, args: &[Vec<u8>]) -> Result<()>;
    /// Waits for the queued work, and reports its failure.
    fn synchronize(&self) -> Result<()>;
    /// The device time of what `work` queues.
    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration>;
}

/// Our runtime.
pub struct Anywarp {
    device: Device,
    stream: Stream,
}

impl Anywarp {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), stream: device.stream() }
    }
}

impl Driver for Anywarp {
    type Loaded = (Module, Kernel);
    type Memory = Buffer<u8>;

    fn load(&self, launch: &Launch) -> Result<Self::Loaded> {
        let module = self.device.load_module(&launch.ptx_path.to_string_lossy(), &launch.ptx)?;
        let kernel =
            module.kernel(choose_entry(launch.entry.as_deref(), &module.kernel_names())?)?;
        check_arguments(&launch.args, kernel.signature())?;
        Ok((module, kernel))
    }

    fn variable(&self, (module, _): &Self::Loaded, name: &str, bytes: usize) -> Result<Buffer<u8>> {
        let variable = module.variable(name)?;
        check_variable_size(name, variable.len(), bytes)?;
        Ok(variable.slice(..bytes)?)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer<u8>> {
        Ok(self.stream.alloc_zeros(bytes)?)
    }

    fn address(&self, memory: &Buffer<u8>) -> u64 {
        memory.address()
    }

    fn write(&self, bytes: &[u8], memory: &Buffer<u8>) -> Result<()> {
        Ok(self.stream.write(bytes, memory)?)
    }

    fn read(&self, memory: &Buffer<u8>) -> Result<Vec<u8>> {
        Ok(self.stream.download(memory)?)
    }

    fn tensor_map(&self, layout: &TensorLayout) -> Result<Vec<u8>> {
        Ok(bytemuck::bytes_of(&TensorMap::tiled(layout)?).to_vec())
    }

    fn launch(&self, loaded: &Self::Loaded, config: &LaunchConfig, args: &[Vec<u8>]) -> Result<()> {
        Ok(self.stream.launch_raw(&loaded.1, config, args)?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let mut queued = Ok(());
        let elapsed = self.stream.time(|| {
            queued = work();
            Ok(())
        });
        queued?;
        Ok(elapsed?)
    }
}

/// The kernel that `entry` names among a module's, or without a name the only one.
pub fn choose_entry<'a>(entry: Option<&str>, kernels: &[&'a str]) -> Result<&'a str> {
    match (entry, kernels) {
        (Some(name), _) => (kernels.iter().copied().find(|&kernel| kernel == name))
            .ok_or_else(|| crate::Error::not_found("kernel", name, kernels).into()),
        (None, [only]) => Ok(only),
        (None, []) => Err(Error::Input("the module has no kernels".to_owned())),
        (None, _) => Err(Error::Input(format!(
            "the module has several kernels, so name an entry: {}",
            names::list(kernels, "")
        ))),
    }
}

pub(super) fn check_variable_size(name: &str, size: usize, wanted: usize) -> Result<()> {
    if wanted > size {
        return Err(Error::Input(format!("global `{name}` holds {size} bytes, not {wanted}")));
    }
    Ok(())
}
