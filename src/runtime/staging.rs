//! Host-visible buffers, kept for reuse because making one costs more than most copies.

use std::sync::Mutex;

use rustc_hash::FxHashMap;
use wgpu::{BufferUsages, MapMode};

use super::error::Result;
use super::gpu::{Gpu, read_mapped};
use super::lock;

const MIN_BYTES: u64 = 1 << 10;
const KEPT_OF_EACH_SIZE: usize = 16;

pub struct Staging {
    gpu: Gpu,
    idle: Mutex<FxHashMap<(BufferUsages, u64), Vec<wgpu::Buffer>>>,
}

impl Staging {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, idle: Mutex::default() }
    }

    /// A buffer of at least `bytes`: mapped if the host is to write it, else ready for a copy.
    pub fn take(&self, mode: MapMode, bytes: u64) -> Result<wgpu::Buffer> {
        let size = bytes.next_power_of_two().max(MIN_BYTES);
        let usage = match mode {
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        };
        let idle = lock(&self.idle).get_mut(&(usage, size)).and_then(Vec::pop);
        idle.map_or_else(|| self.gpu.buffer("staging", size, usage), Ok)
    }

    /// Takes back a buffer in the state that [`Self::take`] promises.
    pub fn give_back(&self, buffer: wgpu::Buffer) {
        let mut idle = lock(&self.idle);
        let idle = idle.entry((buffer.usage(), buffer.size())).or_default();
        if idle.len() < KEPT_OF_EACH_SIZE {
            idle.push(buffer);
        }
    }

    /// Reads a buffer that is mapped for that, and takes it back.
    pub fn consume<T>(&self, buffer: wgpu::Buffer, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let value = read_mapped(&buffer, read)?;
        self.give_back(buffer);
        Ok(value)
    }
}
