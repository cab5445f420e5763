//! An open GPU.

use std::sync::{Arc, Mutex};

use super::adapter::{Adapter, AdapterInfo, USEFUL_FEATURES};
use super::cache::Cache;
use super::error::Result;
use super::gpu::Gpu;
use super::module::Module;
use super::options::DeviceOptions;
use super::pace::Limits;
use super::resources::Resources;
use super::services::{Limit, Services};
use super::stream::{Stream, StreamId};
use super::submitter::{Submitter, Ticket};
use super::texture::CommonModes;
use super::witness::Witness;
use super::{Error, probe, transfer};
use crate::target::{Finishing, Options, Target};

/// An open GPU. Clones share it, and it stays open while anything made from it lives.
#[derive(Clone)]
pub struct Device {
    context: Arc<Context>,
}

/// What a device and all that is made from it share.
pub(super) struct Context {
    pub gpu: Gpu,
    pub is_adopted: bool,
    pub info: AdapterInfo,
    pub target: Target,
    pub options: Options,
    pub limits: Limits,
    pub cache: Cache,
    pub submitter: Submitter,
    pub resources: Mutex<Resources>,
    pub transfers: transfer::Pipelines,
    pub services: Services,
    pub texture_modes: CommonModes,
}

impl Context {
    fn new(gpu: Gpu, offered: Option<Finishing>, options: &DeviceOptions) -> Result<Self> {
        let mut target = probe::target(&gpu, offered, options)?;
        if let Some(restrict) = options.restrict {
            restrict(&mut target);
        }
        if options.compile.force.subgroup_64 {
            target.emulate_subgroups();
        }
        options.check_forced_paths(&target)?;
        log::debug!("{target:?}");
        let info = gpu.device.adapter_info();
        let is_cpu = info.device_type == wgpu::DeviceType::Cpu;
        let limits = Limits::new(options.watchdog, options.timeout, is_cpu);
        let is_silent = options.profile.acts_as(info.backend, wgpu::Backend::Metal);
        let witness =
            is_silent.then(|| Witness::new(&gpu, target.finishing.as_ref())).transpose()?;
        Ok(Self {
            info: AdapterInfo::new(info),
            is_adopted: false,
            limits,
            options: options.compile,
            cache: options.cache(),
            submitter: Submitter::start(&gpu, limits, witness)?,
            resources: Mutex::new(Resources::new(&gpu, &target, &options.compile)?),
            transfers: transfer::Pipelines::default(),
            services: Services::default(),
            texture_modes: CommonModes::default(),
            target,
            gpu,
        })
    }

    /// Waits for work, passes on its output, and returns the first fault of the chosen streams.
    pub fn synchronize(&self, ticket: Ticket, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        self.submitter.wait(ticket)?;
        self.drain_output()?;
        self.submitter.take_fault(chosen)
    }

    /// Refuses a handle that another device made.
    pub fn check_owns(&self, owner: &Self, what: &str) -> Result<()> {
        match std::ptr::eq(self, owner) {
            true => Ok(()),
            false => Err(Error::InvalidArgument(format!("the {what} belongs to another device"))),
        }
    }
}

impl Drop for Context {
    /// What kernels printed is not lost for want of a last synchronisation.
    fn drop(&mut self) {
        if let Err(error) = self.drain_output() {
            log::warn!("lost the output of kernels: {error}");
        }
    }
}

impl Device {
    /// The features to request, as far as the adapter has them, for a device that will be adopted.
    /// None is required.
    pub const USEFUL_FEATURES: wgpu::Features = USEFUL_FEATURES;

    /// What `%nsmid` reads. No graphics API tells the real number.
    #[doc(hidden)]
    pub const MULTIPROCESSORS: u32 = 16;

    /// Opens the fastest adapter, with [`DeviceOptions::from_env`].
    pub fn new() -> Result<Self> {
        Self::with_options(&DeviceOptions::from_env()?)
    }

    /// Opens the fastest adapter that the options allow.
    pub fn with_options(options: &DeviceOptions) -> Result<Self> {
        Adapter::matching(options.adapter_name.as_deref())?[0].open(options)
    }

    /// Runs kernels on an application's own device, within the features and limits that it was
    /// given. Its shaders go through stock wgpu, without finishing.
    pub fn adopt(
        device: wgpu::Device,
        queue: wgpu::Queue,
        options: &DeviceOptions,
    ) -> Result<Self> {
        let mut context = Context::new(Gpu::stock(device, queue)?, None, options)?;
        context.is_adopted = true;
        Ok(Self { context: Arc::new(context) })
    }

    pub(super) fn start(
        gpu: Gpu,
        offered: Option<Finishing>,
        options: &DeviceOptions,
    ) -> Result<Self> {
        Ok(Self { context: Arc::new(Context::new(gpu, offered, options)?) })
    }

    /// What the adapter is.
    pub fn info(&self) -> &AdapterInfo {
        &self.context.info
    }

    /// The device's limits and probed behaviour, as the compiler sees them. It is for printing:
    /// any release may change its fields.
    pub fn target(&self) -> &Target {
        &self.context.target
    }

    /// Puts the limits back, and frees the heap of `malloc`. The device must be idle, and no kernel
    /// that was taken before may run again.
    #[doc(hidden)]
    pub fn reset_limits(&self) {
        self.context.reset_services();
    }

    /// Whether an address belongs to the heap, allocated or not, and so is no host pointer.
    #[doc(hidden)]
    pub fn reserves(&self, address: u64) -> bool {
        super::lock(&self.context.resources).heap().reserves(address)
    }

    /// A new stream.
    pub fn stream(&self) -> Stream {
        Stream::new(Arc::clone(&self.context))
    }

    /// Loads PTX text. `name` is the file name that errors show.
    ///
    /// ```
    /// let device = anywarp::Device::new()?;
    /// let module = device.load_module("two.ptx", ".entry good() { ret; } .entry bad() { rte; }")?;
    /// assert_eq!(module.kernel_names(), ["good", "bad"]);
    /// assert!(module.kernel("good").is_ok());
    /// assert!(module.kernel("bad").unwrap_err().to_string().contains("two.ptx:1:"));
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn load_module(&self, name: &str, ptx: &str) -> Result<Module> {
        let files = crate::image::files(name, ptx);
        self.link_module(&Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), *text))))
    }

    /// Links several files, each a name and its text.
    pub fn link_module(&self, files: &[(&str, &str)]) -> Result<Module> {
        Module::load(&self.context, files)
    }

    /// A limit's bytes.
    pub fn limit(&self, limit: Limit) -> u64 {
        self.context.services.limit(limit)
    }

    /// Changes a limit. Do so before taking the kernels that need it from their modules.
    pub fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        self.context.services.set_limit(limit, bytes)
    }

    /// Waits for every stream, and returns the first fault that none of them has reported.
    pub fn synchronize(&self) -> Result<()> {
        self.context.synchronize(self.context.submitter.ticket(), |_| true)
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Device").field(&self.info().name).finish()
    }
}
