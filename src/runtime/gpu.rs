//! A wgpu device whose every failure is a `Result`.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use wgpu::{BufferUsages, ErrorFilter, MapMode};

use super::error::{Error, Result};
use crate::compile::{Code, ENTRY_POINT};

#[derive(Clone)]
pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// Whether buffers can have device addresses.
    pub has_addresses: bool,
    /// Empty where the adapter is not known.
    pub matrix_shapes: Vec<wgpu::CooperativeMatrixProperties>,
}

pub const STORAGE_USAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// How a shader uses the storage buffer at one binding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    Writable,
    /// Read-only, at an offset that each dispatch gives.
    Arguments,
}

pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

/// A place in the order of submissions.
#[derive(Clone, Copy)]
pub struct SubmissionIndex(u64);

/// A request to map a buffer, which is granted once the work that uses the buffer has been awaited.
pub struct MapRequest(Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>);

impl MapRequest {
    pub fn new(buffer: &wgpu::Buffer) -> Self {
        let is_read = buffer.usage().contains(BufferUsages::MAP_READ);
        let mode = if is_read { MapMode::Read } else { MapMode::Write };
        let outcome = Arc::new(OnceLock::new());
        let sender = Arc::clone(&outcome);
        buffer.map_async(mode, .., move |result| {
            sender.get_or_init(|| result);
        });
        Self(outcome)
    }

    /// Blocks only while another thread, which polled the device first, runs the callback.
    pub fn granted(self) -> Result<()> {
        self.0.wait().clone().map_err(|_| lost())
    }
}

fn lost() -> Error {
    Error::Device("the device was lost".to_owned())
}

/// Reads a mapped buffer.
pub fn read_mapped<T>(buffer: &wgpu::Buffer, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
    let value = read(&buffer.get_mapped_range(..).map_err(Error::device)?);
    buffer.unmap();
    Ok(value)
}

impl Gpu {
    /// Catches what wgpu reports during `work`. Scopes, unlike a handler, leave an adopted device's
    /// own error handling as it was.
    fn catch<T>(&self, work: impl FnOnce(&wgpu::Device) -> T) -> Result<T, wgpu::Error> {
        let [outer, middle, inner] =
            [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
                .map(|filter| self.device.push_error_scope(filter));
        let value = work(&self.device);
        let errors = [inner, middle, outer].map(|scope| pollster::block_on(scope.pop()));
        errors.into_iter().flatten().next().map_or(Ok(value), Err)
    }

    pub fn attempt<T>(&self, work: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        self.catch(work).map_err(Error::device)
    }

    /// A zeroed buffer. One that the host writes starts mapped.
    pub fn buffer(&self, label: &str, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage,
            mapped_at_creation: usage.contains(BufferUsages::MAP_WRITE),
        };
        self.catch(|device| device.create_buffer(&descriptor)).map_err(|error| match error {
            wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory { bytes: size },
            other => Error::device(other),
        })
    }

    pub fn storage(&self, label: &str, size: u64) -> Result<wgpu::Buffer> {
        self.buffer(label, size, STORAGE_USAGE)
    }

    /// A storage buffer with its device address, which is zero on a device that has none.
    pub fn addressed_storage(&self, label: &str, size: u64) -> Result<(wgpu::Buffer, u64)> {
        match self.has_addresses {
            true => super::vulkan::addressable_storage(self, label, size),
            false => Ok((self.storage(label, size)?, 0)),
        }
    }

    /// Builds a pipeline with no checks added to it.
    ///
    /// # Safety
    ///
    /// The code must be valid for this device and these bindings, and keep every access in bounds.
    pub unsafe fn pipeline(
        &self,
        label: &str,
        code: Code,
        bindings: &[Binding],
        immediate_size: u32,
    ) -> Result<Pipeline> {
        let label = Some(label);
        let entries: Vec<_> = (0..).zip(bindings).map(layout_entry).collect();
        let mut module = None;
        // SAFETY: the caller vouches for the code.
        let made = self.attempt(|device| module = Some(unsafe { shader_module(device, code) }));
        let module = module.expect("an attempt always runs");
        if let Err(error) = made {
            let messages = pollster::block_on(module.get_compilation_info()).messages;
            return Err(messages.into_iter().next().map_or(error, |it| Error::Device(it.message)));
        }
        self.attempt(|device| {
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label,
                entries: &entries,
            });
            let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                immediate_size,
            });
            let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&pipeline_layout),
                module: &module,
                entry_point: Some(ENTRY_POINT),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            Pipeline { raw, layout }
        })
    }

    pub fn bind_group<'a>(
        &self,
        pipeline: &Pipeline,
        buffers: impl IntoIterator<Item = wgpu::BufferBinding<'a>>,
    ) -> Result<wgpu::BindGroup> {
        let entry = |(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(buffer),
        };
        let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        self.attempt(|device| device.create_bind_group(&descriptor))
    }

    // wgpu's own `poll` panics when the device is lost, so submitting and waiting go to its core.

    pub fn submit(
        &self,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<SubmissionIndex> {
        let index = self.attempt(|device| {
            let mut encoder = device.create_command_encoder(&Default::default());
            encode(&mut encoder);
            self.queue.as_core()?.submit(&[encoder.finish().as_core()?])
        })?;
        index.map(SubmissionIndex).ok_or_else(lost)
    }

    pub fn wait(&self, SubmissionIndex(index): SubmissionIndex) -> Result<()> {
        let until = wgpu::wgt::PollType::Wait { submission_index: Some(index), timeout: None };
        self.device.as_core().ok_or_else(lost)?.poll(until).map(drop).map_err(Error::device)
    }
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

/// # Safety
///
/// As for [`Gpu::pipeline`].
unsafe fn shader_module(device: &wgpu::Device, code: Code) -> wgpu::ShaderModule {
    match code {
        Code::Naga(module) => {
            let source = wgpu::ShaderSource::Naga(Cow::Owned(*module));
            let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
            let checks = wgpu::ShaderRuntimeChecks::unchecked();
            // SAFETY: the caller vouches for the code.
            unsafe { device.create_shader_module_trusted(descriptor, checks) }
        }
        Code::Spirv(words) => {
            // Only Metal reads the size from here.
            let entry_point = wgpu::PassthroughShaderEntryPoint {
                name: ENTRY_POINT.into(),
                workgroup_size: (0, 0, 0),
            };
            let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                entry_points: vec![entry_point].into(),
                spirv: Some(words.into()),
                ..Default::default()
            };
            // SAFETY: the caller vouches for the code.
            unsafe { device.create_shader_module_passthrough(descriptor) }
        }
    }
}

/// Parses one of the runtime's own shaders.
pub fn parse_wgsl(source: &str) -> naga::Module {
    naga::front::wgsl::parse_str(source)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)))
}
