//! Host memory that the device copies to and from with no stop in a staging buffer.

use super::batch::Command;
use super::buffer::Buffer;
use super::error::{Error, Result};
use super::stream::Stream;

/// Clones share the memory. It is known by its address alone, since copies change it at any time
/// until their stream has been awaited.
#[derive(Clone)]
pub struct Pinned {
    owner: Stream,
    buffer: wgpu::Buffer,
    address: u64,
}

impl Pinned {
    /// Memory with any contents, if the stream's device has this kind and enough of it.
    pub fn new(stream: &Stream, bytes: usize) -> Option<Self> {
        let gpu = &stream.context().gpu;
        let size = Some(bytes as u64)
            .filter(|it| (1..=gpu.device.limits().max_buffer_size).contains(it))?;
        let (buffer, address) = gpu.backend.pinned(size)?;
        Some(Self { owner: stream.clone(), buffer, address })
    }

    /// Where the host sees it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Starts a copy from an address in this memory.
    pub fn write(&self, stream: &Stream, from: u64, to: &Buffer<u8>) -> Result<()> {
        let copy = |heap, pinned, bytes| Command::Copy { from: pinned, to: heap, bytes };
        stream.copy_outside(to, self.slice(stream, from, to.size_in_bytes())?, copy)
    }

    /// Starts a copy to an address in this memory.
    pub fn read(&self, stream: &Stream, from: &Buffer<u8>, to: u64) -> Result<()> {
        let copy = |heap, pinned, bytes| Command::Copy { from: heap, to: pinned, bytes };
        stream.copy_outside(from, self.slice(stream, to, from.size_in_bytes())?, copy)
    }

    fn slice(&self, stream: &Stream, address: u64, bytes: u64) -> Result<wgpu::BufferSlice<'_>> {
        stream.context().check_owns(self.owner.context(), "pinned memory")?;
        let start = address.wrapping_sub(self.address);
        if bytes == 0 || start.saturating_add(bytes) > self.buffer.size() {
            let message = format!("{bytes} bytes at {address:#x} are no part of the pinned memory");
            return Err(Error::InvalidArgument(message));
        }
        Ok(self.buffer.slice(start..start + bytes))
    }
}
