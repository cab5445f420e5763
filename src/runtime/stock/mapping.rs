//! Staging buffers that wgpu maps anew after each use.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};

use wgpu::MapMode;

use crate::runtime::backend::Staged;
use crate::runtime::error::{Error, Result};
use crate::runtime::gpu::lost;
use crate::runtime::lock;

type Answer = Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>;

pub struct Mapped {
    buffer: wgpu::Buffer,
    mode: MapMode,
    /// What came of the last request, until the host has looked.
    answer: Mutex<Option<Answer>>,
}

impl Mapped {
    pub fn new(buffer: wgpu::Buffer, mode: MapMode) -> Self {
        Self { buffer, mode, answer: Mutex::default() }
    }

    /// Asks for a mapping, which is granted once the work that uses the buffer has been awaited.
    pub fn request(staged: &dyn Staged) {
        let this: &Self = (staged as &dyn Any).downcast_ref().expect("this backend made it");
        let answer = Arc::clone(lock(&this.answer).insert(Answer::default()));
        this.buffer.map_async(this.mode, .., move |result| {
            answer.get_or_init(|| result);
        });
    }

    /// Blocks only while another thread, which polled the device first, runs the callback.
    fn granted(&self) -> Result<()> {
        lock(&self.answer).take().map_or(Ok(()), |answer| answer.wait().clone().map_err(|_| lost()))
    }
}

impl Staged for Mapped {
    fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }

    fn mode(&self) -> MapMode {
        self.mode
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        self.granted()?;
        let start = self.buffer.get_mapped_range_mut(..bytes.len() as u64);
        start.map_err(Error::device)?.copy_from_slice(bytes);
        self.buffer.unmap();
        Ok(())
    }

    fn read(&self, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.granted()?;
        read(&self.buffer.get_mapped_range(..).map_err(Error::device)?);
        self.buffer.unmap();
        Ok(())
    }
}
