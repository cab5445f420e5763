//! Staging buffers that wgpu maps anew after each use.

use std::sync::{Arc, Mutex, OnceLock};

use wgpu::MapMode;

use crate::runtime::backend::Mapping;
use crate::runtime::error::{Error, Result};
use crate::runtime::gpu::lost;
use crate::runtime::lock;

type Answer = Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>;

#[derive(Default)]
pub struct Requested {
    /// What came of the last request, until the host has looked.
    answer: Mutex<Option<Answer>>,
}

impl Requested {
    /// Blocks only while another thread, which polled the device first, runs the callback.
    fn granted(&self) -> Result<()> {
        lock(&self.answer).take().map_or(Ok(()), |answer| answer.wait().clone().map_err(|_| lost()))
    }
}

impl Mapping for Requested {
    /// The request is granted once the submission has been awaited.
    fn renew(&self, buffer: &wgpu::Buffer, mode: MapMode) {
        let answer = Arc::clone(lock(&self.answer).insert(Answer::default()));
        buffer.map_async(mode, .., move |result| {
            answer.get_or_init(|| result);
        });
    }

    fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        self.granted()?;
        let start = buffer.get_mapped_range_mut(..bytes.len() as u64);
        start.map_err(Error::device)?.copy_from_slice(bytes);
        buffer.unmap();
        Ok(())
    }

    fn read(&self, buffer: &wgpu::Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.granted()?;
        read(&buffer.get_mapped_range(..).map_err(Error::device)?);
        buffer.unmap();
        Ok(())
    }
}
