//! AMD's Vulkan driver with no GPU. It compiles, but has no fences, so wgpu cannot open it.

use std::fs;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use anywarp::internal::compile::on_large_stack;
use anywarp::internal::launch::Launch;
use ash::vk;

use super::Translated;
use super::engine::list;
use super::vulkan::finished;

/// With the library that it came from.
static DEVICE: LazyLock<(ash::Device, ash::Entry)> = LazyLock::new(|| open().expect("RADV"));

fn open() -> Result<(ash::Device, ash::Entry)> {
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let extensions = [ash::khr::workgroup_memory_explicit_layout::NAME.as_ptr()];
    let mut layout = vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR::default();
    let mut first = vk::PhysicalDeviceVulkan11Features::default();
    let mut second = vk::PhysicalDeviceVulkan12Features::default();
    let mut third = vk::PhysicalDeviceVulkan13Features::default();
    let features = vk::PhysicalDeviceFeatures2::default().push_next(&mut layout);
    let mut features = features.push_next(&mut first).push_next(&mut second).push_next(&mut third);
    // SAFETY: each structure outlives the call that reads it, and nothing is ever destroyed.
    unsafe {
        let entry = ash::Entry::load()?;
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        let instance = entry.create_instance(&info, None)?;
        let physical = instance.enumerate_physical_devices()?[0];
        let properties = instance.get_physical_device_properties(physical);
        let name = properties.device_name_as_c_str()?.to_string_lossy();
        ensure!(name.contains("RADV"), "the device is {name}");
        instance.get_physical_device_features2(physical, &mut features);
        features.features.robust_buffer_access = vk::FALSE;
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let info = info.enabled_extension_names(&extensions).push_next(&mut features);
        Ok((instance.create_device(physical, &info, None)?, entry))
    }
}

/// The script has RADV pretend to each chip in turn.
pub fn compiles(launch: &Launch) -> Result<()> {
    let translated = Translated::new(launch, "spirv")?;
    let words = bytemuck::pod_collect_to_vec(&fs::read(&translated.shader)?);
    on_large_stack(|| compile(&words, list(&translated.description["bindings"]).len()))??;
    let (words, interface) = finished(launch)?;
    on_large_stack(|| compile(&words, interface.bindings.len()))?.context("when finished")
}

/// Compiles a shader that has this many storage buffers to machine code.
fn compile(code: &[u32], buffers: usize) -> Result<()> {
    let (device, stage) = (&DEVICE.0, vk::ShaderStageFlags::COMPUTE);
    let binding = |number| {
        let binding = vk::DescriptorSetLayoutBinding::default().binding(number).stage_flags(stage);
        binding.descriptor_type(vk::DescriptorType::STORAGE_BUFFER).descriptor_count(1)
    };
    let bindings: Vec<_> = (0..buffers as u32).map(binding).collect();
    let immediates = [vk::PushConstantRange::default().stage_flags(stage).size(128)];
    // SAFETY: spirv-val accepts this code, and the layout has all that it binds.
    unsafe {
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        let sets = [device.create_descriptor_set_layout(&info, None)?];
        let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
        let layout =
            device.create_pipeline_layout(&info.push_constant_ranges(&immediates), None)?;
        let info = vk::ShaderModuleCreateInfo::default().code(code);
        let module = device.create_shader_module(&info, None)?;
        let shader = vk::PipelineShaderStageCreateInfo::default().stage(stage).module(module);
        let info = vk::ComputePipelineCreateInfo::default().stage(shader.name(c"main"));
        let made = device.create_compute_pipelines(
            vk::PipelineCache::null(),
            &[info.layout(layout)],
            None,
        );
        device.destroy_pipeline(made.map_err(|(_, error)| error)?[0], None);
        device.destroy_shader_module(module, None);
    }
    Ok(())
}
