//! The calls that are measured, and the Rust API's way of making them.

use anyhow::Result;
use anywarp::{Buffer, Device, Kernel, LaunchConfig, Stream};

pub const PTX: &str = concat!(include_str!("add.ptx"), "\0");
/// The threads of the one block that each launch has.
pub const THREADS: u32 = 32;

/// Launches a graph.
pub type Replay<'a> = Box<dyn Fn() -> Result<()> + 'a>;

pub trait Interface {
    type Memory;

    fn allocate(&self, bytes: usize) -> Result<Self::Memory>;
    fn free(&self, memory: Self::Memory) -> Result<()>;
    /// `from` is as long as the allocation.
    fn write(&self, from: &[u8], to: &Self::Memory) -> Result<()>;
    /// `to` is as long as the allocation, or shorter.
    fn read(&self, from: &Self::Memory, to: &mut [u8]) -> Result<()>;
    /// Adds `amount` to the first words.
    fn launch(&self, words: &Self::Memory, amount: u32) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
    /// Loads a module, gets its kernel and lets both go.
    fn load_and_unload(&self) -> Result<()>;

    /// A graph that adds one to each target, if the interface has graphs. In a chain, each node
    /// depends on the one before.
    fn graph(&self, _targets: &[&Self::Memory], _is_chain: bool) -> Result<Option<Replay<'_>>> {
        Ok(None)
    }

    /// Times the calls that only this interface has.
    fn measure_others(&self) -> Result<()> {
        Ok(())
    }
}

pub struct RustApi {
    device: Device,
    stream: Stream,
    add: Kernel,
}

fn load(device: &Device) -> Result<Kernel> {
    Ok(device.load_module("add.ptx", PTX.trim_end_matches('\0'))?.kernel("add")?)
}

impl RustApi {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { device: device.clone(), stream: device.stream(), add: load(device)? })
    }
}

impl Interface for RustApi {
    type Memory = Buffer<u8>;

    fn allocate(&self, bytes: usize) -> Result<Buffer<u8>> {
        Ok(self.stream.alloc_zeros(bytes)?)
    }

    fn free(&self, memory: Buffer<u8>) -> Result<()> {
        drop(memory);
        Ok(())
    }

    fn write(&self, from: &[u8], to: &Buffer<u8>) -> Result<()> {
        Ok(self.stream.write(from, to)?)
    }

    fn read(&self, from: &Buffer<u8>, to: &mut [u8]) -> Result<()> {
        Ok(self.stream.read(&from.slice(..to.len())?, to)?)
    }

    fn launch(&self, words: &Buffer<u8>, amount: u32) -> Result<()> {
        let config = LaunchConfig::new([1; 3], [THREADS, 1, 1]);
        Ok(self.stream.launch(&self.add, &config, &[words, &amount])?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn load_and_unload(&self) -> Result<()> {
        load(&self.device).map(drop)
    }
}
