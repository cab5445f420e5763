//! Notices a dispatch that the system has killed, where wgpu does not.
//!
//! Metal drops the rest of a command buffer that has failed, and wgpu takes it for finished. Each
//! run of dispatches, which shares a command buffer, therefore ends with one that counts itself.

use super::backend::{BindGroup, Binding, Layout, Pipeline};
use super::batch::Dispatch;
use super::error::{Error, Result};
use super::gpu::{Gpu, wgsl_code};
use crate::target::Finishing;

const COUNT: &str = include_str!("../../shaders/runtime/count.wgsl");

pub struct Witness {
    pipeline: Pipeline,
    bind_group: BindGroup,
    pub counter: wgpu::Buffer,
}

impl Witness {
    /// A whole timestamp's worth, which keeps those aligned after it.
    pub const BYTES: u64 = 8;

    pub fn new(gpu: &Gpu, finishing: Option<&Finishing>) -> Result<Self> {
        let (code, counter) =
            (wgsl_code(COUNT, finishing)?, gpu.backend.storage("witness", Self::BYTES)?);
        let layout = Layout { bindings: vec![Binding::Writable], immediate_bytes: 0 };
        // SAFETY: the shader touches only the first word of its buffer.
        let pipeline = unsafe { gpu.backend.pipeline("witness", code, &layout) }?;
        let bind_group = gpu.bind_group(&pipeline, [counter.as_entire_buffer_binding()])?;
        Ok(Self { pipeline, bind_group, counter })
    }

    pub fn dispatch(&self) -> Dispatch {
        Dispatch::new(self.pipeline.clone(), self.bind_group.clone(), [1; 3])
    }

    /// Takes the counter's bytes, after a batch that had this many runs.
    pub fn check(counter: &[u8], runs: u32) -> Result<()> {
        match counter.starts_with(&runs.to_le_bytes()) {
            true => Ok(()),
            false => {
                Err(Error::device("the system stopped a kernel, perhaps for running too long"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::runtime::batch::{Batch, Command, Place};
    use crate::runtime::flight::Flight;
    use crate::runtime::pace::Limits;
    use crate::runtime::staging::Staging;

    /// Runs a batch that has two runs of dispatches.
    fn run(is_killed: bool) -> Result<()> {
        let device = crate::Device::new()?;
        let stream = device.stream();
        let (gpu, finishing) = (&stream.context().gpu, device.target().finishing);
        let [mut witness, kernel] =
            [(); 2].map(|()| Witness::new(gpu, finishing.as_ref()).unwrap());
        if is_killed {
            // The count goes elsewhere, as if it had never been made.
            witness.bind_group = kernel.bind_group.clone();
        }
        let mut batch = Batch::new(1);
        batch.push(Command::Dispatch(kernel.dispatch()));
        batch.push(Command::clear(Place::start(&kernel.counter), 4));
        batch.push(Command::Dispatch(kernel.dispatch()));
        let (staging, limits) =
            (Staging::new(Arc::clone(&gpu.backend)), Limits::new(None, None, true));
        let mut flight =
            Flight::new(Arc::clone(&gpu.backend), Arc::new(staging), limits, Some(witness));
        let mut batch = Some(batch);
        flight.pump(|| batch.take())?;
        gpu.backend.wait(flight.oldest().unwrap(), None)?;
        flight.pump(|| None)
    }

    #[test]
    fn a_run_that_ends_early_is_an_error() {
        run(false).unwrap();
        assert!(run(true).unwrap_err().to_string().contains("the system stopped a kernel"));
    }
}
