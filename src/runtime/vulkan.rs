//! Opening a Vulkan device with the abilities that finishing uses, which wgpu cannot ask for.

mod backend;
mod encoding;
mod handle;
mod matrices;
mod memory;
mod pipeline;
mod queue;

use std::sync::Arc;

use ash::{ext, khr, vk};
use wgpu::Features;
use wgpu::hal::api::Vulkan;
use wgpu::hal::vulkan as hal;

use self::backend::Direct;
use self::handle::Handles;
use super::cache::Cache;
use super::error::{Error, Result};
use super::gpu::Gpu;
use crate::ir::matrix::Mma;
use crate::target::Finishing;

/// The size of a Vulkan adapter's largest heap of device memory.
pub fn memory_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the adapter is only queried, through its own instance.
    let properties = unsafe {
        let raw = adapter.as_hal::<Vulkan>()?;
        let instance = raw.shared_instance().raw_instance();
        instance.get_physical_device_memory_properties(raw.raw_physical_device())
    };
    let is_local = |heap: &&vk::MemoryHeap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
    properties.memory_heaps_as_slice().iter().filter(is_local).map(|heap| heap.size).max()
}

/// Opens a Vulkan 1.2 adapter, with what its driver claims, or returns `None` for any other.
pub fn open(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor,
    cache: Cache,
) -> Result<Option<(Gpu, Finishing)>> {
    // SAFETY: the adapter is only queried and opened, never destroyed.
    let Some(raw) = (unsafe { adapter.as_hal::<Vulkan>() }) else { return Ok(None) };
    let device_version = raw.physical_device_capabilities().properties().api_version;
    if device_version.min(raw.shared_instance().instance_api_version()) < vk::API_VERSION_1_2 {
        return Ok(None);
    }

    let features = descriptor.required_features;
    let abilities = Abilities::query(&raw);
    let mut offered = abilities.offered(features);
    if features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16) {
        offered.direct_matrices = matrices::offered(&raw, abilities.core.shader_int8 == vk::TRUE);
    }
    let opened = create_device(&raw, descriptor, &offered)?;
    // SAFETY: the device was made from this adapter, with this descriptor's features.
    let (device, queue) =
        unsafe { adapter.create_device_from_hal(opened, descriptor) }.map_err(Error::device)?;
    let matrix_shapes = adapter.cooperative_matrix_properties();
    let backend = Arc::new(Direct::new(Handles::of(&device)?, offered.device_addresses, cache)?);
    Ok(Some((Gpu { backend, device, queue, matrix_shapes }, offered)))
}

#[derive(Default)]
struct Abilities {
    core: vk::PhysicalDeviceVulkan12Features<'static>,
    layout: vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR<'static>,
    reconvergence: vk::PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR<'static>,
    dot: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    floats: vk::PhysicalDeviceFloatControlsProperties<'static>,
    driver: vk::PhysicalDeviceDriverProperties<'static>,
}

impl Abilities {
    fn query(adapter: &hal::Adapter) -> Self {
        let has = |name| adapter.physical_device_capabilities().supports_extension(name);
        let mut found = Self::default();
        let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut found.core);
        if has(khr::workgroup_memory_explicit_layout::NAME) {
            features = features.push_next(&mut found.layout);
        }
        if has(khr::shader_maximal_reconvergence::NAME) {
            features = features.push_next(&mut found.reconvergence);
        }
        if has(khr::shader_integer_dot_product::NAME) {
            features = features.push_next(&mut found.dot);
        }
        if has(ext::shader_atomic_float::NAME) {
            features = features.push_next(&mut found.atomics);
        }
        let mut properties = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut found.floats)
            .push_next(&mut found.driver);
        let instance = adapter.shared_instance().raw_instance();
        let device = adapter.raw_physical_device();
        // SAFETY: each chained structure belongs to Vulkan 1.2 or to a supported extension.
        unsafe {
            instance.get_physical_device_features2(device, &mut features);
            instance.get_physical_device_properties2(device, &mut properties);
        }
        found
    }

    fn offered(&self, features: Features) -> Finishing {
        let all = |flags: &[vk::Bool32]| flags.iter().all(|&flag| flag == vk::TRUE);
        let Self { core, layout, reconvergence, dot, atomics, floats, driver } = self;
        // wgpu enables 8-bit arithmetic wherever it exists, and 16-bit storage with `SHADER_I16`.
        let narrow_types = features.contains(Features::SHADER_I16) && all(&[core.shader_int8]);
        let device_addresses =
            narrow_types && all(&[core.buffer_device_address, core.storage_buffer8_bit_access]);
        let denorm_preserve = [
            floats.shader_denorm_preserve_float16,
            floats.shader_denorm_preserve_float32,
            floats.shader_denorm_preserve_float64,
        ];
        let special_value_preserve = [
            floats.shader_signed_zero_inf_nan_preserve_float16,
            floats.shader_signed_zero_inf_nan_preserve_float32,
            floats.shader_signed_zero_inf_nan_preserve_float64,
        ];
        Finishing {
            denorm_preserve: denorm_preserve.map(|flag| flag == vk::TRUE),
            special_value_preserve: special_value_preserve.map(|flag| flag == vk::TRUE),
            narrow_storage: narrow_types && all(&[core.storage_buffer8_bit_access]),
            aliased_workgroup: narrow_types
                && all(&[
                    layout.workgroup_memory_explicit_layout,
                    layout.workgroup_memory_explicit_layout_scalar_block_layout,
                    layout.workgroup_memory_explicit_layout8_bit_access,
                    layout.workgroup_memory_explicit_layout16_bit_access,
                ]),
            // wgpu has this feature only where workgroup memory has the atomics too.
            shared_int64_atomics: features.contains(Features::SHADER_INT64_ATOMIC_ALL_OPS),
            maximal_reconvergence: all(&[reconvergence.shader_maximal_reconvergence]),
            // wgpu enables this wherever it exists.
            integer_dot_product: all(&[dot.shader_integer_dot_product]),
            device_addresses,
            f64_atomic_add: device_addresses
                && features.contains(Features::SHADER_F64 | Features::SHADER_FLOAT32_ATOMIC)
                && all(&[atomics.shader_buffer_float64_atomic_add]),
            speculates_uniform_loads: driver.driver_id == vk::DriverId::MESA_LLVMPIPE,
            split_fma: false,
            direct_matrices: Default::default(),
            tile_loads: None,
        }
    }
}

/// A family that computes and does not draw, or else the first, which wgpu would take. Beside
/// graphics, NVIDIA's driver gives a multiprocessor half as much shared memory.
fn queue_family(adapter: &hal::Adapter) -> u32 {
    let instance = adapter.shared_instance().raw_instance();
    // SAFETY: the adapter belongs to this instance.
    let families = unsafe {
        instance.get_physical_device_queue_family_properties(adapter.raw_physical_device())
    };
    let only_computes = |family: &vk::QueueFamilyProperties| {
        let work = family.queue_flags & (vk::QueueFlags::COMPUTE | vk::QueueFlags::GRAPHICS);
        work == vk::QueueFlags::COMPUTE
            && family.timestamp_valid_bits >= families[0].timestamp_valid_bits
    };
    families.iter().position(only_computes).unwrap_or(0) as u32
}

/// Does as wgpu-hal would, but adds what `finishing` needs and leaves robust buffer access off:
/// our shaders check their own bounds, and a second check costs time on every access.
fn create_device(
    adapter: &hal::Adapter,
    descriptor: &wgpu::DeviceDescriptor,
    finishing: &Finishing,
) -> Result<wgpu::hal::OpenDevice<Vulkan>> {
    let mut extensions = adapter.required_device_extensions(descriptor.required_features);
    let mut as_wgpu = extensions.clone();
    as_wgpu
        .retain(|&name| name != ext::robustness2::NAME && name != ext::shader_atomic_float::NAME);
    let mut features = adapter.physical_device_features(&as_wgpu, descriptor.required_features);
    let core = features.get_core().robust_buffer_access(false);
    let mut info = features.add_to_device_create(Default::default()).enabled_features(&core);

    let mut atomics = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT::default()
        .shader_buffer_float32_atomics(true)
        .shader_buffer_float32_atomic_add(true)
        .shader_buffer_float64_atomic_add(finishing.f64_atomic_add);
    if descriptor.required_features.contains(Features::SHADER_FLOAT32_ATOMIC) {
        info = info.push_next(&mut atomics);
    }
    let mut bytes =
        vk::PhysicalDevice8BitStorageFeatures::default().storage_buffer8_bit_access(true);
    if finishing.narrow_storage {
        info = info.push_next(&mut bytes);
    }
    let mut layout = vk::PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR::default()
        .workgroup_memory_explicit_layout(true)
        .workgroup_memory_explicit_layout_scalar_block_layout(true)
        .workgroup_memory_explicit_layout8_bit_access(true)
        .workgroup_memory_explicit_layout16_bit_access(true);
    if finishing.aliased_workgroup {
        extensions.push(khr::workgroup_memory_explicit_layout::NAME);
        info = info.push_next(&mut layout);
    }
    let mut reconvergence = vk::PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR::default()
        .shader_maximal_reconvergence(true);
    if finishing.maximal_reconvergence {
        extensions.push(khr::shader_maximal_reconvergence::NAME);
        info = info.push_next(&mut reconvergence);
    }

    let mut addresses =
        vk::PhysicalDeviceBufferDeviceAddressFeatures::default().buffer_device_address(true);
    if finishing.device_addresses {
        info = info.push_next(&mut addresses);
    }

    let family = queue_family(adapter);
    let mut bfloat16 = matrices::Bfloat16Features::for_matrices();
    if Mma::Bf16.among(finishing.direct_matrices).is_some() {
        extensions.push(matrices::BFLOAT16_EXTENSION);
        info = info.push_next(&mut bfloat16);
    }

    let names: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
    let queues =
        [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
    let info = info.queue_create_infos(&queues).enabled_extension_names(&names);
    let instance = adapter.shared_instance().raw_instance();
    // SAFETY: the adapter reported every extension and feature that `info` asks for.
    let device = unsafe { instance.create_device(adapter.raw_physical_device(), &info, None) }
        .map_err(Error::device)?;
    // SAFETY: the device has wgpu's extensions and features, and queue 0 of that family. wgpu wants
    // robust access only for the shaders that it checks, and none runs on this device.
    unsafe {
        adapter.device_from_raw(
            device,
            None,
            &extensions,
            descriptor.required_features,
            &descriptor.required_limits,
            &descriptor.memory_hints,
            family,
            0,
        )
    }
    .map_err(Error::device)
}
