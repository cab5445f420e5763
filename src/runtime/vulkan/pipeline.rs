//! Pipelines, kept on disk in the driver's own form, and the descriptor sets that they bind.

use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::sync::{Arc, Mutex};

use ash::vk;
use rustc_hash::FxHashMap;

use super::handle::{Handles, Owned, failed, raw_buffer};
use crate::compile::ENTRY_POINT;
use crate::runtime::backend::{Binding, Layout};
use crate::runtime::cache::{Bytes, Cache, Key};
use crate::runtime::error::Result;
use crate::runtime::lock;

pub struct Pipelines {
    handles: Arc<Handles>,
    cache: Cache,
    /// Names the adapter and its driver's version.
    driver: Key,
    /// Pipelines share these, so that a change of pipeline seldom needs a new binding.
    layouts: Mutex<FxHashMap<Layout, Arc<RawLayout>>>,
}

pub struct RawLayout {
    pub pipeline: Owned<vk::PipelineLayout>,
    set: Owned<vk::DescriptorSetLayout>,
    types: Vec<vk::DescriptorType>,
}

/// The alignment keeps the fields, which the submitter reads, off the cache line of the reference
/// count, which callers write at the same time.
#[repr(align(128))]
pub struct Pipeline {
    pub raw: Owned<vk::Pipeline>,
    pub layout: Arc<RawLayout>,
}

/// A descriptor set, with all that it needs. It is aligned as a [`Pipeline`] is.
#[repr(align(128))]
pub struct Group {
    pub set: vk::DescriptorSet,
    _pool: Owned<vk::DescriptorPool>,
    _layout: Arc<RawLayout>,
    _buffers: Vec<wgpu::Buffer>,
}

impl Pipelines {
    pub fn new(handles: &Arc<Handles>, cache: Cache) -> Self {
        let driver = Key::of((handles.owner.adapter_info(), handles.owner.features()));
        Self { handles: Arc::clone(handles), cache, driver, layouts: Mutex::default() }
    }

    /// # Safety
    ///
    /// The code must be valid for this device and this layout.
    pub unsafe fn build(&self, code: &[u32], layout: &Layout) -> Result<Pipeline> {
        let key = Key::of((self.driver, layout, code));
        let kept: Option<Bytes> = self.cache.get(key);
        let layout = match lock(&self.layouts).entry(layout.clone()) {
            Entry::Occupied(entry) => Arc::clone(entry.get()),
            Entry::Vacant(entry) => {
                Arc::clone(entry.insert(Arc::new(RawLayout::new(&self.handles, layout)?)))
            }
        };
        let (handles, device) = (&self.handles, &self.handles.device);
        let name = CString::new(ENTRY_POINT).expect("the name has no NUL");
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .name(&name);
        // wgpu has enabled this along with its feature.
        if handles.owner.features().contains(wgpu::Features::SUBGROUP) {
            stage.flags = vk::PipelineShaderStageCreateFlags::ALLOW_VARYING_SUBGROUP_SIZE;
        }
        // SAFETY: the caller vouches for the code. What was kept has passed its checksum, and came
        // from this driver. Batches keep the pipeline alive while it is in use.
        unsafe {
            let module = vk::ShaderModuleCreateInfo::default().code(code);
            let module = handles.own(device.create_shader_module(&module, None))?;
            let contents = kept.as_ref().map_or(&[][..], |Bytes(bytes)| bytes);
            let cache = vk::PipelineCacheCreateInfo::default().initial_data(contents);
            let cache = handles.own(device.create_pipeline_cache(&cache, None))?;
            let request = vk::ComputePipelineCreateInfo::default()
                .stage(stage.module(*module))
                .layout(*layout.pipeline);
            let made = device.create_compute_pipelines(*cache, &[request], None);
            let raw = handles.own(made.map(|all| all[0]).map_err(|(_, error)| error))?;
            if kept.is_none() {
                let contents = device.get_pipeline_cache_data(*cache).map_err(failed)?;
                // Some drivers keep nothing here.
                if contents.len() > size_of::<vk::PipelineCacheHeaderVersionOne>() {
                    self.cache.put(key, &Bytes(contents));
                }
            }
            Ok(Pipeline { raw, layout })
        }
    }
}

impl RawLayout {
    fn new(handles: &Arc<Handles>, layout: &Layout) -> Result<Self> {
        let ty = |binding: &Binding| match binding {
            Binding::Writable => vk::DescriptorType::STORAGE_BUFFER,
            Binding::Arguments => vk::DescriptorType::STORAGE_BUFFER_DYNAMIC,
        };
        let types: Vec<_> = layout.bindings.iter().map(ty).collect();
        let binding = |(index, &ty)| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(index)
                .descriptor_type(ty)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let bindings: Vec<_> = (0..).zip(&types).map(binding).collect();
        let immediates = (layout.immediate_bytes > 0).then_some(vk::PushConstantRange {
            stage_flags: vk::ShaderStageFlags::COMPUTE,
            offset: 0,
            size: layout.immediate_bytes,
        });
        // SAFETY: both are new, and the pipelines and sets that use them keep them alive.
        unsafe {
            let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set = handles.own(handles.device.create_descriptor_set_layout(&set, None))?;
            let pipeline = vk::PipelineLayoutCreateInfo::default()
                .set_layouts(std::slice::from_ref(&set))
                .push_constant_ranges(immediates.as_slice());
            let pipeline = handles.own(handles.device.create_pipeline_layout(&pipeline, None))?;
            Ok(Self { pipeline, set, types })
        }
    }
}

impl Group {
    /// Groups are made seldom and kept, so each has a pool to itself.
    pub fn new(
        handles: &Arc<Handles>,
        Pipeline { layout, .. }: &Pipeline,
        buffers: &[wgpu::BufferBinding],
    ) -> Result<Self> {
        assert_eq!(buffers.len(), layout.types.len(), "each binding takes one buffer");
        let range = |it: &wgpu::BufferBinding| {
            let range = it.size.map_or(vk::WHOLE_SIZE, u64::from);
            Ok(vk::DescriptorBufferInfo {
                buffer: raw_buffer(it.buffer)?,
                offset: it.offset,
                range,
            })
        };
        let ranges = buffers.iter().map(range).collect::<Result<Vec<_>>>()?;
        let size = |&ty| vk::DescriptorPoolSize { ty, descriptor_count: 1 };
        let sizes: Vec<_> = layout.types.iter().map(size).collect();
        let device = &handles.device;
        // SAFETY: the pool has room for the set, each of whose bindings gets a buffer. The group
        // keeps those alive, and batches keep the group.
        unsafe {
            let pool = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool = handles.own(device.create_descriptor_pool(&pool, None))?;
            let request = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(*pool)
                .set_layouts(std::slice::from_ref(&layout.set));
            let set = device.allocate_descriptor_sets(&request).map_err(failed)?[0];
            for ((index, &ty), range) in (0..).zip(&layout.types).zip(ranges.chunks(1)) {
                let write = vk::WriteDescriptorSet::default().dst_set(set).dst_binding(index);
                device.update_descriptor_sets(&[write.descriptor_type(ty).buffer_info(range)], &[]);
            }
            let buffers = buffers.iter().map(|it| it.buffer.clone()).collect();
            Ok(Self { set, _pool: pool, _layout: Arc::clone(layout), _buffers: buffers })
        }
    }
}
