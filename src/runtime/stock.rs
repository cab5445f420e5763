//! The backend that uses nothing but wgpu, and turns its every failure into a `Result`.

mod encoding;
mod mapping;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use wgpu::{BufferUsages, MapMode};

use self::mapping::Requested;
use super::backend::{Backend, BindGroup, Binding, Layout, Pipeline, Staged, SubmissionIndex};
use super::batch::{ARGUMENT_BUFFER_BYTES, Batch, MAX_TIMESTAMPS};
use super::error::{Error, Result};
use super::gpu::{STORAGE_USAGE, buffer, catch, lost};
use crate::compile::{Code, ENTRY_POINT};

pub struct Stock {
    device: wgpu::Device,
    queue: wgpu::Queue,
    arguments: wgpu::Buffer,
    /// The queries and the buffer that they resolve to, on a device that has timestamps.
    clock: Option<(wgpu::QuerySet, wgpu::Buffer)>,
}

impl Stock {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let arguments = buffer(&device, "arguments", ARGUMENT_BUFFER_BYTES as u64, STORAGE_USAGE)?;
        let has_clock = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let clock = has_clock.then(|| clock(&device)).transpose()?;
        Ok(Self { device, queue, arguments, clock })
    }

    fn attempt<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        catch(&self.device, work).map_err(Error::device)
    }

    /// # Safety
    ///
    /// As for [`Backend::pipeline`].
    unsafe fn shader_module(&self, code: Code) -> Result<wgpu::ShaderModule> {
        let Code::Naga(module) = code else { unreachable!("a stock target has no finishing") };
        let source = wgpu::ShaderSource::Naga(Cow::Owned(*module));
        let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
        let (checks, mut module) = (wgpu::ShaderRuntimeChecks::unchecked(), None);
        let made = self.attempt(|| {
            // SAFETY: the caller vouches for the code.
            module = Some(unsafe { self.device.create_shader_module_trusted(descriptor, checks) });
        });
        let module = module.expect("an attempt always runs");
        let Err(error) = made else { return Ok(module) };
        let messages = pollster::block_on(module.get_compilation_info()).messages;
        Err(messages.into_iter().next().map_or(error, |it| Error::Device(it.message)))
    }
}

impl Backend for Stock {
    fn storage(&self, label: &str, size: u64) -> Result<wgpu::Buffer> {
        buffer(&self.device, label, size, STORAGE_USAGE)
    }

    fn addressed_storage(&self, label: &str, size: u64) -> Result<(wgpu::Buffer, u64)> {
        Ok((self.storage(label, size)?, 0))
    }

    fn staging(&self, mode: MapMode, size: u64) -> Result<Arc<Staged>> {
        let usage = match mode {
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        };
        let buffer = buffer(&self.device, "staging", size, usage)?;
        Ok(Arc::new(Staged { buffer, mode, mapping: Box::<Requested>::default() }))
    }

    fn arguments(&self) -> &wgpu::Buffer {
        &self.arguments
    }

    fn has_clock(&self) -> bool {
        self.clock.is_some()
    }

    fn has_free_transfers(&self) -> bool {
        false
    }

    unsafe fn pipeline(&self, label: &str, code: Code, layout: &Layout) -> Result<Pipeline> {
        // SAFETY: the caller vouches for the code.
        let module = unsafe { self.shader_module(code) }?;
        let (device, label) = (&self.device, Some(label));
        let entries: Vec<_> = (0..).zip(&layout.bindings).map(layout_entry).collect();
        self.attempt(|| {
            let group = wgpu::BindGroupLayoutDescriptor { label, entries: &entries };
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&device.create_bind_group_layout(&group))],
                immediate_size: layout.immediate_bytes,
            });
            Pipeline::new(device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&layout),
                module: &module,
                entry_point: Some(ENTRY_POINT),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            }))
        })
    }

    fn subgroup_size(&self, pipeline: &Pipeline) -> Option<u32> {
        pipeline.get::<wgpu::ComputePipeline>().get_subgroup_size()
    }

    fn bind_group(
        &self,
        pipeline: &Pipeline,
        buffers: &[wgpu::BufferBinding],
    ) -> Result<BindGroup> {
        let entry = |(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(buffer),
        };
        let entries: Vec<_> = (0..).zip(buffers.iter().cloned()).map(entry).collect();
        self.attempt(|| {
            let layout = &pipeline.get::<wgpu::ComputePipeline>().get_bind_group_layout(0);
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
            BindGroup::new(self.device.create_bind_group(&descriptor))
        })
    }

    // wgpu's own `poll` panics when the device is lost, so submitting and waiting go to its core.

    unsafe fn submit(
        &self,
        batch: &Arc<Batch>,
        receipt: Option<&Arc<Staged>>,
    ) -> Result<SubmissionIndex> {
        let index = self.attempt(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            self.encode(&mut encoder, batch, receipt.map(|it| &it.buffer));
            let index = self.queue.as_core()?.submit(&[encoder.finish().as_core()?]);
            for staged in batch.staging.iter().chain(receipt) {
                staged.mapping.renew(&staged.buffer, staged.mode);
            }
            index
        })?;
        index.map(SubmissionIndex).ok_or_else(lost)
    }

    fn wait(&self, index: SubmissionIndex, timeout: Option<Duration>) -> Result<bool> {
        let until = wgpu::wgt::PollType::Wait { submission_index: Some(index.0), timeout };
        match self.device.as_core().ok_or_else(lost)?.poll(until) {
            Ok(_) => Ok(true),
            Err(wgpu::wgc::device::WaitIdleError::Timeout) => Ok(false),
            Err(error) => Err(Error::device(error)),
        }
    }
}

fn clock(device: &wgpu::Device) -> Result<(wgpu::QuerySet, wgpu::Buffer)> {
    let (ty, count) = (wgpu::QueryType::Timestamp, MAX_TIMESTAMPS);
    let descriptor = wgpu::QuerySetDescriptor { label: None, ty, count };
    let queries = catch(device, || device.create_query_set(&descriptor)).map_err(Error::device)?;
    let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
    Ok((queries, buffer(device, "timestamps", (count * wgpu::QUERY_SIZE).into(), usage)?))
}

fn layout_entry((binding, &usage): (u32, &Binding)) -> wgpu::BindGroupLayoutEntry {
    let is_arguments = usage == Binding::Arguments;
    wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: is_arguments },
            has_dynamic_offset: is_arguments,
            min_binding_size: None,
        },
        count: None,
    }
}
