//! Finding GPUs, and opening one with all that it can do.

use std::sync::LazyLock;

use wgpu::{Backend, DeviceType, Features};

use super::device::Device;
use super::error::{Error, Result};
use super::gpu::Gpu;
use super::options::DeviceOptions;

/// The features that kernels use where a device has them.
pub const USEFUL_FEATURES: Features = Features::IMMEDIATES
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER)
    .union(Features::COMPUTE_PIPELINE_SUBGROUP_SIZE)
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_I16)
    .union(Features::SHADER_F16)
    .union(Features::SHADER_F64)
    .union(Features::SHADER_INT64_ATOMIC_ALL_OPS)
    .union(Features::SHADER_INT64_ATOMIC_MIN_MAX)
    .union(Features::SHADER_FLOAT32_ATOMIC)
    .union(Features::MEMORY_DECORATION_COHERENT)
    .union(Features::MEMORY_DECORATION_VOLATILE)
    .union(Features::TIMESTAMP_QUERY);

/// What an adapter is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdapterInfo {
    /// As its driver gives it.
    pub name: String,
    /// `vulkan`, `metal` or `dx12`.
    pub backend: &'static str,
    /// `discrete GPU`, `integrated GPU`, `virtual GPU`, `CPU` or `other`.
    pub kind: &'static str,
    /// The driver's name and version.
    pub driver: String,
}

impl AdapterInfo {
    pub(super) fn new(info: wgpu::AdapterInfo) -> Self {
        Self {
            backend: info.backend.to_str(),
            kind: kind(info.device_type).1,
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            name: info.name,
        }
    }

    /// Whether it is a driver that runs shaders on the CPU.
    pub fn is_cpu(&self) -> bool {
        self.kind == kind(DeviceType::Cpu).1
    }
}

/// A kind of device's rank, fastest first, and its name.
fn kind(device_type: DeviceType) -> (u8, &'static str) {
    match device_type {
        DeviceType::DiscreteGpu => (0, "discrete GPU"),
        DeviceType::IntegratedGpu => (1, "integrated GPU"),
        DeviceType::VirtualGpu => (2, "virtual GPU"),
        DeviceType::Other => (3, "other"),
        DeviceType::Cpu => (4, "CPU"),
    }
}

/// One for the process: NVIDIA's driver fails to load after a few dozen have come and gone.
static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
    // wgpu's default flags slow a debug build's shaders down, and change their floats on DX12.
    let descriptor = wgpu::InstanceDescriptor {
        backends: wgpu::Backends::PRIMARY,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    wgpu::Instance::new(descriptor.with_env())
});

/// A GPU as one graphics API shows it.
#[derive(Clone, Debug)]
pub struct Adapter(wgpu::Adapter);

impl Adapter {
    /// The usable adapters of the backends that `WGPU_BACKEND` allows, fastest first.
    pub fn all() -> Vec<Self> {
        let mut adapters = pollster::block_on(INSTANCE.enumerate_adapters(wgpu::Backends::all()));
        adapters.retain(|adapter| {
            let flags = adapter.get_downlevel_capabilities().flags;
            flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        });
        // Only Vulkan has finishing, so it wins over another API on the same GPU.
        adapters.sort_by_cached_key(|adapter| {
            let info = adapter.get_info();
            (kind(info.device_type).0, info.backend != Backend::Vulkan)
        });
        adapters.into_iter().map(Self).collect()
    }

    /// The adapters whose names contain `name`, of which there is at least one.
    pub(super) fn matching(name: Option<&str>) -> Result<Vec<Self>> {
        let mut adapters = Self::all();
        let Some(fastest) = adapters.first() else {
            return Err(Error::NoAdapter(
                "found no Vulkan, Metal or DX12 adapter; install your GPU's driver, or run under \
                 scripts/with-gpu to use a CPU driver"
                    .to_owned(),
            ));
        };
        let Some(name) = name else {
            if fastest.info().is_cpu() {
                static NOTE: std::sync::Once = std::sync::Once::new();
                let name = fastest.info().name;
                NOTE.call_once(|| eprintln!("note: found no GPU, so kernels run slowly on {name}"));
            }
            return Ok(adapters);
        };
        let names: Vec<_> = adapters.iter().map(|adapter| adapter.info().name).collect();
        adapters
            .retain(|adapter| adapter.info().name.to_lowercase().contains(&name.to_lowercase()));
        if adapters.is_empty() {
            let message =
                format!("no adapter's name contains `{name}`; there is {}", names.join(", "));
            return Err(Error::InvalidOption(message));
        }
        Ok(adapters)
    }

    /// The adapter that [`Device::with_options`] would open, and then the others like it that
    /// `name` allows: those of the same graphics API, and GPUs only if it is one.
    #[doc(hidden)]
    pub fn peers(name: Option<&str>) -> Result<Vec<Self>> {
        let mut adapters = Self::matching(name)?;
        let class = |adapter: &Self| (adapter.info().backend, adapter.info().is_cpu());
        let first = class(&adapters[0]);
        adapters.retain(|adapter| class(adapter) == first);
        Ok(adapters)
    }

    /// What it is.
    pub fn info(&self) -> AdapterInfo {
        AdapterInfo::new(self.0.get_info())
    }

    /// The size of its memory, where the graphics API tells.
    #[doc(hidden)]
    pub fn memory_bytes(&self) -> Option<u64> {
        #[cfg(not(target_vendor = "apple"))]
        return super::vulkan::memory_bytes(&self.0);
        #[cfg(target_vendor = "apple")]
        None
    }

    /// Opens this adapter, whatever [`DeviceOptions::adapter_name`] says.
    pub fn open(&self, options: &DeviceOptions) -> Result<Device> {
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("anywarp"),
            required_features: self.0.features() & options.profile.features(),
            // SAFETY: the one experimental feature is reached only by shaders that we write.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            required_limits: options.profile.limits(self.0.limits()),
            // The heap takes whole allocations, so only small buffers share wgpu's blocks.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        #[cfg(not(target_vendor = "apple"))]
        if options.profile == crate::target::Profile::Native
            && !options.compile.force.no_finish
            && let Some((gpu, offered)) =
                super::vulkan::open(&self.0, &descriptor, options.cache())?
        {
            return Device::start(gpu, Some(offered), options);
        }
        let (device, queue) =
            pollster::block_on(self.0.request_device(&descriptor)).map_err(Error::device)?;
        let matrix_shapes = self.0.cooperative_matrix_properties();
        Device::start(Gpu { matrix_shapes, ..Gpu::stock(device, queue)? }, None, options)
    }
}
