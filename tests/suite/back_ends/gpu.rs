//! A plain wgpu device, with nothing of anywarp's runtime about it.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use wgpu::util::DeviceExt;
use wgpu::{BufferBindingType, BufferUsages, Features};

pub enum Code {
    Spirv(Vec<u32>),
    Wgsl(String),
}

impl Code {
    pub fn spirv(bytes: &[u8]) -> Self {
        Self::Spirv(bytemuck::pod_collect_to_vec(bytes))
    }
}

pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

pub static GPU: LazyLock<Gpu> = LazyLock::new(|| {
    let descriptor = wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let instance = wgpu::Instance::new(descriptor.with_env());
    let adapter = wgpu::util::initialize_adapter_from_env_or_default(&instance, None);
    let adapter = pollster::block_on(adapter).expect("an adapter");
    let features = anywarp::Device::USEFUL_FEATURES | Features::PASSTHROUGH_SHADERS;
    let descriptor = wgpu::DeviceDescriptor {
        required_features: adapter.features() & features,
        required_limits: adapter.limits(),
        ..Default::default()
    };
    let (device, queue) =
        pollster::block_on(adapter.request_device(&descriptor)).expect("a device");
    Gpu { device, queue }
});

impl Gpu {
    pub fn pipeline(
        &self,
        code: Code,
        entry_point: &str,
        bindings: &[BufferBindingType],
        immediate_size: u32,
    ) -> Result<wgpu::ComputePipeline> {
        let device = &self.device;
        let scopes = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal]
            .map(|filter| device.push_error_scope(filter));
        let entry = |(binding, &ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries = &Vec::from_iter((0..).zip(bindings).map(entry));
        let group = device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&group)],
            immediate_size,
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: &self.module(code, entry_point),
            entry_point: Some(entry_point),
            compilation_options: Default::default(),
            cache: None,
        });
        let errors: Vec<_> =
            scopes.into_iter().rev().map(|it| pollster::block_on(it.pop())).collect();
        errors.into_iter().flatten().last().map_or(Ok(pipeline), |error| Err(anyhow!("{error}")))
    }

    fn module(&self, code: Code, entry_point: &str) -> wgpu::ShaderModule {
        match code {
            Code::Wgsl(text) => {
                let source = wgpu::ShaderSource::Wgsl(text.into());
                self.device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source })
            }
            Code::Spirv(words) => {
                let (name, workgroup_size) = (entry_point.into(), (0, 0, 0));
                let entry_point = wgpu::PassthroughShaderEntryPoint { name, workgroup_size };
                let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                    entry_points: vec![entry_point].into(),
                    spirv: Some(words.into()),
                    ..Default::default()
                };
                // SAFETY: a compiler under test made the code, and the shader checks its accesses.
                unsafe { self.device.create_shader_module_passthrough(descriptor) }
            }
        }
    }

    pub fn upload(&self, contents: &[u8]) -> wgpu::Buffer {
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC;
        let descriptor = wgpu::util::BufferInitDescriptor { label: None, contents, usage };
        self.device.create_buffer_init(&descriptor)
    }

    pub fn download(&self, buffer: &wgpu::Buffer) -> Result<Vec<u8>> {
        let copy = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: buffer.size(),
            usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, buffer.size());
        self.queue.submit([encoder.finish()]);
        let (sender, mapped) = std::sync::mpsc::channel();
        copy.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        mapped.recv()??;
        Ok(copy.get_mapped_range(..)?.to_vec())
    }

    pub fn dispatch(
        &self,
        pipeline: &wgpu::ComputePipeline,
        buffers: &[wgpu::Buffer],
        immediates: &[u8],
        [x, y, z]: [u32; 3],
    ) {
        let entries = (0..).zip(buffers).map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        });
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &Vec::from_iter(entries),
        });
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        if !immediates.is_empty() {
            pass.set_immediates(0, immediates);
        }
        pass.dispatch_workgroups(x, y, z);
        drop(pass);
        self.queue.submit([encoder.finish()]);
    }
}
