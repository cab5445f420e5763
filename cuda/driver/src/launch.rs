//! Launching kernels.

use std::sync::{Arc, Weak};

use abi::{Arguments, In, KernelParams, LaunchRequest, Result, Status};
use abi::{complain, entry_points, unsupported};
use anywarp::Parameter;
use anywarp::{Kernel, LaunchConfig, Order};
use cudarc::driver::sys::CUlaunchAttributeID::*;

use crate::context::{Context, current};
use crate::device::driver;
use crate::function::{Function, check_cooperative};
use crate::handle::Handle;
use crate::mirror::host_bytes;
use crate::stream::{self, Stream};
use crate::work::Work;
use crate::{dump, memory, require, status};

/// A launch, with its own copy of the arguments.
#[derive(Clone)]
pub struct Launch {
    pub function: Arc<Function>,
    pub config: LaunchConfig,
    /// Each at its offset in the kernel's signature.
    parameters: Vec<u8>,
    /// The function as loaded in the context that was current.
    kernel: Kernel,
    context: Weak<Context>,
}

impl Launch {
    pub fn of_node(params: KernelParams) -> Result<Self> {
        let KernelParams { function, grid, block, shared_bytes, arguments, extra } = params;
        let config = LaunchConfig::new(grid, block).with_shared_bytes(shared_bytes);
        Self::new(function, config, arguments, extra)
    }

    /// Makes every check now, since the launch may run long after its call has returned.
    fn new(
        function: usize,
        config: LaunchConfig,
        list: Arguments,
        extra: In<usize>,
    ) -> Result<Self> {
        let function = Handle::<Function>::from_raw(function).get()?;
        let context = current()?;
        let kernel = function.kernel(&context)?;
        let (name, parameters) = (&kernel.signature().name, &kernel.signature().parameters);
        let (asked, allowed) = (config.shared_bytes, function.max_dynamic_shared_bytes(&kernel));
        if asked > allowed {
            let message = format!(
                "cannot launch `{name}` with {asked} bytes of dynamic shared memory: its attribute \
                 allows {allowed}"
            );
            return Err(complain(Status::INVALID_VALUE, message));
        }
        kernel.check(&config).map_err(status)?;
        if config.cooperative {
            check_cooperative(&kernel, &config)?;
        }
        require(list.is_null() || extra.is_null())?;
        let mut packed = vec![0; kernel.signature().parameter_bytes()];
        match extra.is_null() {
            true => copy_listed(list, parameters, &mut packed)?,
            false => copy_packed(extra, &mut packed)?,
        }
        for parameter in parameters {
            translate_host_pointers(&mut packed[place(parameter)])?;
        }
        Ok(Self { function, config, parameters: packed, kernel, context: Arc::downgrade(&context) })
    }

    pub fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.kernel.signature().parameters.iter().map(|it| &self.parameters[place(it)])
    }

    pub fn run(&self, context: &Arc<Context>, order: Order) -> Result {
        let is_at_home = self.context.as_ptr() == Arc::as_ptr(context);
        let kernel = if is_at_home { &self.kernel } else { &self.function.kernel(context)? };
        let driver = driver()?;
        let push = || context.attempt(|| context.mirrors.push(&context.stream));
        if let Some(folder) = &driver.dump_dir {
            // Dumping looks allocations up, whose lock comes before the mirrors'.
            drop(push()?);
            dump::write(folder.as_ref(), self, context)?;
        }
        let pushed = push()?;
        let (stream, config) = (&context.stream, &self.config);
        context.attempt(|| stream.launch_packed(kernel, config, &self.parameters, order))?;
        drop(pushed);
        let LaunchConfig { grid, block, .. } = self.config;
        let name = &kernel.signature().name;
        log::info!(target: "anywarp::cuda", "launched {name} {grid:?} {block:?}");
        if driver.launches_block { context.synchronize() } else { Ok(()) }
    }
}

fn place(parameter: &Parameter) -> std::ops::Range<usize> {
    parameter.offset as usize..(parameter.offset + parameter.bytes) as usize
}

fn copy_listed(list: Arguments, parameters: &[Parameter], packed: &mut [u8]) -> Result {
    // SAFETY: the caller gave a pointer to a value for each parameter.
    unsafe {
        for (value, parameter) in list.slice(parameters.len())?.iter().zip(parameters) {
            packed[place(parameter)].copy_from_slice(value.slice(parameter.bytes as usize)?);
        }
    }
    Ok(())
}

/// `extra` is pairs of a key and a value, up to a zero key. They give one buffer and its size.
fn copy_packed(extra: In<usize>, packed: &mut [u8]) -> Result {
    const BUFFER: usize = 1;
    const SIZE: usize = 2;

    // SAFETY: the words are read in order, and no further than the zero key.
    let word = |index: usize| Ok::<_, Status>(unsafe { extra.slice(index + 1)? }[index]);
    let (mut start, mut bytes, mut at) = (0, 0, 0);
    while word(at)? != 0 {
        match (word(at)?, word(at + 1)?) {
            (BUFFER, value) => start = value as u64,
            // SAFETY: the value points to a `size_t`.
            (SIZE, value @ 1..) => bytes = unsafe { *std::ptr::with_exposed_provenance(value) },
            _ => return Err(Status::INVALID_VALUE),
        }
        at += 2;
    }
    if !packed.is_empty() {
        require(start != 0 && packed.len() <= bytes)?;
        // SAFETY: this lies within the buffer.
        packed.copy_from_slice(unsafe { host_bytes(start, packed.len()) });
    }
    Ok(())
}

/// A kernel may be handed a pointer to pinned memory, which the device sees at another address.
fn translate_host_pointers(argument: &mut [u8]) -> Result {
    for word in argument.as_chunks_mut().0 {
        let address = u64::from_le_bytes(*word);
        if let Some(allocation) = memory::find_or_end(address) {
            *word = allocation.device_address(address)?.to_le_bytes();
        }
    }
    Ok(())
}

pub fn config(request: &LaunchRequest) -> Result<LaunchConfig> {
    let hints = [
        CU_LAUNCH_ATTRIBUTE_IGNORE,
        CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
        CU_LAUNCH_ATTRIBUTE_PRIORITY,
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
        CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
        CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    ];
    let mut config =
        LaunchConfig::new(request.grid, request.block).with_shared_bytes(request.shared_bytes);
    // SAFETY: the caller gave that many attributes.
    for attribute in unsafe { request.attributes.slice(request.attribute_count as usize)? } {
        let (id, [x, y, z, ..]) = (attribute.id, attribute.value);
        if id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32 {
            config.cooperative = x != 0;
        } else if id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION as u32 {
            config.cluster = Some([x, y, z]);
        } else if !hints.into_iter().any(|hint| hint as u32 == id) {
            return unsupported(format_args!("launch attribute {id}"));
        }
    }
    Ok(config)
}

fn start(
    function: usize,
    config: LaunchConfig,
    stream: Handle<Stream>,
    arguments: Arguments,
    extra: In<usize>,
) -> Result {
    let stream = stream::find(stream)?;
    let spoil = |&cause: &Status| _ = stream.capture().map(|capture| capture.invalidate(cause));
    let launch = Launch::new(function, config, arguments, extra).inspect_err(spoil)?;
    stream.enqueue(Work::Launch(launch))
}

entry_points! {
    fn cuLaunchKernel[_ptsz](
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: Handle<Stream>, arguments: Arguments, extra: In<usize>,
    ) {
        let config = LaunchConfig::new([grid_x, grid_y, grid_z], [x, y, z]);
        start(function, LaunchConfig { shared_bytes, ..config }, stream, arguments, extra)
    }

    fn cuLaunchCooperativeKernel[_ptsz](
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: Handle<Stream>, arguments: Arguments,
    ) {
        let config = LaunchConfig::new([grid_x, grid_y, grid_z], [x, y, z]);
        let config = LaunchConfig { shared_bytes, cooperative: true, ..config };
        start(function, config, stream, arguments, In::NULL)
    }

    fn cuLaunchKernelEx[_ptsz](request: In<LaunchRequest>, function: usize, arguments: Arguments,
                               extra: In<usize>) {
        let request = request.get()?;
        start(function, config(&request)?, Handle::from_raw(request.stream), arguments, extra)
    }
}
