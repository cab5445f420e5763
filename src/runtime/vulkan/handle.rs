//! The Vulkan handles behind a wgpu device, and objects that destroy themselves.

use std::ops::Deref;
use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use wgpu::hal::api::Vulkan;

use crate::runtime::error::{Error, Result};
use crate::runtime::gpu::lost;

pub struct Handles {
    pub device: ash::Device,
    pub queue: vk::Queue,
    pub family: u32,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// Keeps the others valid.
    pub owner: wgpu::Device,
}

impl Handles {
    pub fn of(owner: &wgpu::Device) -> Result<Self> {
        // SAFETY: the handles are never destroyed here, and the physical device is the instance's.
        unsafe {
            let hal = owner.as_hal::<Vulkan>().ok_or_else(lost)?;
            let instance = hal.shared_instance().raw_instance();
            Ok(Self {
                device: hal.raw_device().clone(),
                queue: hal.raw_queue(),
                family: hal.queue_family_index(),
                memory: instance.get_physical_device_memory_properties(hal.raw_physical_device()),
                owner: owner.clone(),
            })
        }
    }

    /// # Safety
    ///
    /// The object must be new from this device, and out of use by the time that it is dropped.
    pub unsafe fn own<T: Object>(self: &Arc<Self>, made: VkResult<T>) -> Result<Owned<T>> {
        Ok(Owned { raw: made.map_err(failed)?, handles: Arc::clone(self) })
    }
}

pub fn failed(error: vk::Result) -> Error {
    match error {
        vk::Result::ERROR_DEVICE_LOST => lost(),
        other => Error::device(other),
    }
}

/// Valid while the buffer lives.
pub fn raw_buffer(buffer: &wgpu::Buffer) -> Result<vk::Buffer> {
    // SAFETY: the handle is never destroyed here.
    unsafe { Ok(buffer.as_hal::<Vulkan>().ok_or_else(lost)?.raw_handle()) }
}

pub struct Owned<T: Object> {
    raw: T,
    handles: Arc<Handles>,
}

impl<T: Object> Owned<T> {
    /// Leaves the object to another owner.
    pub fn release(mut self) -> T {
        // Destroying a null handle does nothing.
        std::mem::take(&mut self.raw)
    }
}

impl<T: Object> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.raw
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: see `Handles::own`.
        unsafe { T::DESTROY(&self.handles.device, self.raw, None) }
    }
}

type Destroy<T> = unsafe fn(&ash::Device, T, Option<&vk::AllocationCallbacks>);

pub trait Object: Copy + Default {
    const DESTROY: Destroy<Self>;
}

macro_rules! objects {
    ($($ty:ident: $destroy:ident,)*) => {$(
        impl Object for vk::$ty {
            const DESTROY: Destroy<Self> = ash::Device::$destroy;
        }
    )*};
}

objects! {
    Buffer: destroy_buffer,
    CommandPool: destroy_command_pool,
    DescriptorPool: destroy_descriptor_pool,
    DescriptorSetLayout: destroy_descriptor_set_layout,
    DeviceMemory: free_memory,
    Event: destroy_event,
    Pipeline: destroy_pipeline,
    PipelineCache: destroy_pipeline_cache,
    PipelineLayout: destroy_pipeline_layout,
    QueryPool: destroy_query_pool,
    Semaphore: destroy_semaphore,
    ShaderModule: destroy_shader_module,
}
