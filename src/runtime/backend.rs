//! What the runtime needs of a graphics API.
//!
//! [`Stock`](super::stock::Stock) does it all through wgpu. A finished Vulkan device records and
//! submits its commands itself, which costs a fraction of the time.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use wgpu::MapMode;

use super::batch::Batch;
use super::error::Result;
use crate::compile::Code;

pub trait Backend: Send + Sync {
    /// A zeroed buffer that shaders and copies can use.
    fn storage(&self, label: &str, size: u64) -> Result<wgpu::Buffer>;

    /// A storage buffer with any contents, and its device address, which is zero if it has none.
    fn addressed_storage(&self, label: &str, size: u64) -> Result<(wgpu::Buffer, u64)>;

    /// A buffer that the host only reads, or only writes.
    fn staging(&self, mode: MapMode, size: u64) -> Result<Arc<Staged>>;

    /// A buffer that the host reads and writes at full speed at any time, and its address there.
    fn pinned(&self, _size: u64) -> Option<(wgpu::Buffer, u64)> {
        None
    }

    /// The buffer that holds [`Batch::arguments`] while their batch runs.
    fn arguments(&self) -> &wgpu::Buffer;

    /// Whether batches may take timestamps.
    fn has_clock(&self) -> bool;

    /// Whether a copy may have any alignment and stay within a buffer, and a fill may repeat any
    /// word. Otherwise a copy takes whole words to another buffer, and a fill writes zeros.
    fn has_free_transfers(&self) -> bool;

    /// Builds a pipeline with no checks added to it.
    ///
    /// # Safety
    ///
    /// The code must be valid for this device and this layout, and keep every access in bounds.
    unsafe fn pipeline(&self, label: &str, code: Code, layout: &Layout) -> Result<Pipeline>;

    /// The lanes of a pipeline's subgroups, where the API tells.
    fn subgroup_size(&self, _: &Pipeline) -> Option<u32> {
        None
    }

    /// The group suits every pipeline with the same [`Layout::bindings`].
    fn bind_group(&self, pipeline: &Pipeline, buffers: &[wgpu::BufferBinding])
    -> Result<BindGroup>;

    /// Starts a batch after all earlier ones. It ends by filling its
    /// [receipt](Batch::receipt_bytes).
    ///
    /// # Safety
    ///
    /// The batch and the receipt must live until the submission has been awaited.
    unsafe fn submit(
        &self,
        batch: &Arc<Batch>,
        receipt: Option<&Arc<Staged>>,
    ) -> Result<SubmissionIndex>;

    /// Whether a submission ended in time. If so, the host may use its staging buffers again.
    fn wait(&self, index: SubmissionIndex, timeout: Option<Duration>) -> Result<bool>;

    /// Lets go of any batches that it has kept since they ended. This is for a lull in the work.
    fn rest(&self) -> Result<()> {
        Ok(())
    }
}

/// A buffer through which bytes pass between the host and the device.
pub struct Staged {
    pub buffer: wgpu::Buffer,
    pub mode: MapMode,
    pub mapping: Box<dyn Mapping>,
}

impl Staged {
    /// Fills the start of the buffer, for one batch to copy from.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.mapping.write(&self.buffer, bytes)
    }

    /// Shows, once, what a finished batch has copied to the buffer.
    pub fn read(&self, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.mapping.read(&self.buffer, read)
    }
}

/// How the host reaches a [`Staged`] buffer.
pub trait Mapping: Send + Sync {
    /// Follows each submission that uses the buffer, where that unmaps it.
    fn renew(&self, _buffer: &wgpu::Buffer, _mode: MapMode) {}

    fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()>;

    fn read(&self, buffer: &wgpu::Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()>;
}

/// How a shader uses the storage buffer at one binding.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binding {
    Writable,
    /// Read-only, at an offset that each dispatch gives.
    Arguments,
}

/// What a shader is given.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Layout {
    pub bindings: Vec<Binding>,
    pub immediate_bytes: u32,
}

/// A place in the order of submissions.
#[derive(Clone, Copy)]
pub struct SubmissionIndex(pub u64);

/// An object whose type only its backend knows.
#[derive(Clone)]
pub struct Opaque(Arc<dyn Any + Send + Sync>);

pub type Pipeline = Opaque;
pub type BindGroup = Opaque;

impl Opaque {
    pub fn new(object: impl Any + Send + Sync) -> Self {
        Self(Arc::new(object))
    }

    pub fn get<T: Any>(&self) -> &T {
        self.0.downcast_ref().expect("a backend is given only its own objects")
    }
}
