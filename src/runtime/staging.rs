//! Host-visible buffers, kept for reuse because making one costs more than most copies.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use wgpu::MapMode;

use super::backend::{Backend, Staged};
use super::error::Result;
use super::lock;

const MIN_BYTES: u64 = 16 << 10;
const KEPT_OF_EACH_SIZE: usize = 16;

pub struct Staging {
    backend: Arc<dyn Backend>,
    /// By whether the host reads them, and by size.
    idle: Mutex<FxHashMap<(bool, u64), Buffers>>,
}

type Buffers = Vec<Arc<Staged>>;

impl Staging {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, idle: Mutex::default() }
    }

    /// A buffer of at least `bytes`.
    pub fn take(&self, mode: MapMode, bytes: u64) -> Result<Arc<Staged>> {
        let size = bytes.next_power_of_two().max(MIN_BYTES);
        let idle = lock(&self.idle).get_mut(&(mode == MapMode::Read, size)).and_then(Vec::pop);
        idle.map_or_else(|| self.backend.staging(mode, size), Ok)
    }

    /// Takes back a buffer that neither the host nor the device needs any more.
    pub fn give_back(&self, staged: Arc<Staged>) {
        let mut idle = lock(&self.idle);
        let idle = idle.entry((staged.mode == MapMode::Read, staged.buffer.size())).or_default();
        if idle.len() < KEPT_OF_EACH_SIZE {
            idle.push(staged);
        }
    }

    /// Reads what a finished batch copied to a buffer, and takes that back.
    pub fn consume(&self, staged: Arc<Staged>, mut read: impl FnMut(&[u8])) -> Result<()> {
        staged.read(&mut read)?;
        self.give_back(staged);
        Ok(())
    }
}
