//! Functions and kernels, which are the same thing here: their attributes and their occupancy.

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use abi::{Out, Result, Status, Text, entry_points, unsupported};
use anywarp::{Device, Kernel, LaunchConfig};
use cudarc::driver::sys::CUfunction_attribute::*;

use crate::attributes::*;
use crate::context::{Context, current};
use crate::device::driver;
use crate::handle::Handle;
use crate::module::Module;
use crate::{lock, require};

/// Stands in for a count that only the graphics driver knows.
const NOMINAL_REGISTERS: u32 = 32;

pub struct Function {
    pub handle: Handle<Function>,
    pub module: Arc<Module>,
    name: CString,
    max_dynamic_shared_bytes: Mutex<Option<u32>>,
}

impl Function {
    pub fn create(module: Arc<Module>, name: &str) -> Handle<Self> {
        let (handle, name) = (Handle::reserve(), CString::new(name).expect("a name has no NUL"));
        handle.assign(Self { handle, module, name, max_dynamic_shared_bytes: Mutex::default() })
    }

    pub fn kernel(&self, context: &Arc<Context>) -> Result<Kernel> {
        let loaded = self.module.load(context)?;
        context.attempt(|| loaded.kernel(&self.name.to_string_lossy()))
    }

    pub fn max_dynamic_shared_bytes(&self, kernel: &Kernel) -> u32 {
        let default = DEFAULT_SHARED_BYTES.saturating_sub(kernel.shared_bytes());
        lock(&self.max_dynamic_shared_bytes).unwrap_or(default)
    }
}

/// Programs may be written for a larger GPU than the one reported, so a cooperative grid is turned
/// away here only if none of NVIDIA's could hold it.
pub fn check_cooperative(kernel: &Kernel, config: &LaunchConfig) -> Result {
    const MOST_MULTIPROCESSORS: u32 = 512;
    let [threads, blocks] = [config.block, config.grid].map(volume);
    let each = occupancy(kernel, threads, config.shared_bytes as usize);
    let fits = blocks <= each * MOST_MULTIPROCESSORS;
    if fits { Ok(()) } else { Err(Status::COOPERATIVE_LAUNCH_TOO_LARGE) }
}

fn kernel(function: Handle<Function>) -> Result<Kernel> {
    function.get()?.kernel(&current()?)
}

fn volume(shape: [u32; 3]) -> u32 {
    shape.into_iter().fold(1, u32::saturating_mul)
}

fn max_threads(kernel: &Kernel) -> u32 {
    let block = kernel.signature().required_block.or(kernel.signature().max_block);
    block.map_or(u32::MAX, volume).min(MAX_THREADS_PER_BLOCK)
}

/// Blocks for each multiprocessor. A cooperative launch saves all of them at once, so together they
/// stay within the least room that a device has for that.
fn occupancy(kernel: &Kernel, threads: u32, dynamic_shared_bytes: usize) -> u32 {
    const ROOM: u64 = (128 << 20) / Device::MULTIPROCESSORS as u64;
    const REGISTER_BYTES: u64 = 4096;

    let shared = u64::from(kernel.shared_bytes()).saturating_add(dynamic_shared_bytes as u64);
    if threads > max_threads(kernel) || shared > MAX_SHARED_BYTES.into() {
        return 0;
    }
    let saved = u64::from(threads) * (kernel.local_bytes() + REGISTER_BYTES) + shared;
    (MAX_THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(32))
        .min(MAX_BLOCKS_PER_MULTIPROCESSOR)
        .min(MAX_SHARED_BYTES / (shared as u32).max(1))
        .min((ROOM / saved).max(1) as u32)
}

entry_points! {
    fn cuKernelGetFunction(function: Out<Handle<Function>>, of: Handle<Function>) {
        kernel(of)?;
        function.set(of)
    }

    fn cuFuncGetName | cuKernelGetName(name: Out<Text>, function: Handle<Function>) {
        // SAFETY: the name lives until its module is unloaded, as CUDA's does.
        name.set(unsafe { &*std::ptr::from_ref(function.get()?.name.as_c_str()) }.into())
    }

    fn cuFuncGetParamInfo | cuKernelGetParamInfo
        (function: Handle<Function>, index: usize, offset: Out<usize>, bytes: Out<usize>) {
        let kernel = kernel(function)?;
        let parameter = kernel.signature().parameters.get(index).ok_or(Status::INVALID_VALUE)?;
        bytes.offer(parameter.bytes as usize);
        offset.set(parameter.offset as usize)
    }

    fn cuFuncGetParamCount | cuKernelGetParamCount(function: Handle<Function>, count: Out<usize>) {
        count.set(kernel(function)?.signature().parameters.len())
    }

    fn cuFuncGetAttribute | cuKernelGetAttribute
        (value: Out<u32>, attribute: u32, function: Handle<Function>) {
        require(attribute < CU_FUNC_ATTRIBUTE_MAX as u32)?;
        let (kernel, function) = (kernel(function)?, function.get()?);
        let capability = driver()?.capability;
        let dynamic = function.max_dynamic_shared_bytes(&kernel);
        let cluster = kernel.signature().required_cluster.unwrap_or_default();
        let values = [
            (CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, max_threads(&kernel)),
            (CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.shared_bytes()),
            (CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel.local_bytes() as u32),
            (CU_FUNC_ATTRIBUTE_NUM_REGS, NOMINAL_REGISTERS),
            (CU_FUNC_ATTRIBUTE_PTX_VERSION, function.module.architecture().unwrap_or(capability)),
            (CU_FUNC_ATTRIBUTE_BINARY_VERSION, capability),
            (CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic),
            (CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, cluster[0]),
            (CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, cluster[1]),
            (CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, cluster[2]),
        ];
        let listed = values.into_iter().find(|&(name, _)| name as u32 == attribute);
        value.set(listed.map_or(0, |(_, value)| value))
    }

    fn cuFuncSetAttribute(function: Handle<Function>, attribute: u32, value: u32) {
        let preferences = [
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
            CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        ];
        let kernel = kernel(function)?;
        // Programs try the attributes of later drivers, and do without them.
        require(attribute < CU_FUNC_ATTRIBUTE_MAX as u32)?;
        if attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32 {
            require(value.saturating_add(kernel.shared_bytes()) <= MAX_SHARED_BYTES)?;
            *lock(&function.get()?.max_dynamic_shared_bytes) = Some(value);
        } else if !preferences.into_iter().any(|name| name as u32 == attribute) {
            return unsupported(format_args!("setting function attribute {attribute}"));
        }
        Ok(())
    }

    fn cuKernelSetAttribute(attribute: u32, value: u32, function: Handle<Function>) {
        cuFuncSetAttribute(function, attribute, value)
    }

    /// Getting a function loads it, and CUDA is free to ignore the preferences too.
    fn cuFuncLoad | cuFuncSetCacheConfig | cuKernelSetCacheConfig | cuFuncSetSharedMemConfig
        (function: Handle<Function>) {
        kernel(function).map(drop)
    }

    /// PyCUDA calls this before each launch. Only `cuLaunchGrid` and its kin would use the shape.
    fn cuFuncSetBlockShape(function: Handle<Function>, x: u32, y: u32, z: u32) {
        require((1..=max_threads(&kernel(function)?)).contains(&volume([x, y, z])))
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor
        | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        (blocks: Out<u32>, function: Handle<Function>, threads: i32, shared_bytes: usize) {
        require(threads > 0)?;
        blocks.set(occupancy(&kernel(function)?, threads as u32, shared_bytes))
    }

    fn cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>,
        block: Out<u32>,
        function: Handle<Function>,
        shared_for: Option<extern "C" fn(u32) -> usize>,
        shared_bytes: usize,
        limit: u32,
    ) {
        let kernel = kernel(function)?;
        let most = if limit == 0 { max_threads(&kernel) } else { max_threads(&kernel).min(limit) };
        let sizes = (32..most).step_by(32).chain([most]).filter(|&threads| threads > 0);
        let choices = sizes.map(|threads| {
            let shared_bytes = shared_for.map_or(shared_bytes, |shared_for| shared_for(threads));
            (occupancy(&kernel, threads, shared_bytes), threads)
        });
        let best = choices.max_by_key(|(blocks, threads)| blocks * threads);
        let (blocks, threads) = best.ok_or(Status::INVALID_VALUE)?;
        grid.set(blocks * Device::MULTIPROCESSORS)?;
        block.set(threads)
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock(bytes: Out<usize>, function: Handle<Function>,
                                               blocks: i32, threads: i32) {
        require(blocks > 0 && threads > 0)?;
        let kernel = kernel(function)?;
        let room = (MAX_SHARED_BYTES / blocks as u32).saturating_sub(kernel.shared_bytes());
        bytes.set(room.min(function.get()?.max_dynamic_shared_bytes(&kernel)) as usize)
    }

    fn cuOccupancyMaxActiveClusters(clusters: Out<u32>, function: Handle<Function>,
                                    request: abi::In<abi::LaunchRequest>) {
        let (kernel, config) = (kernel(function)?, crate::launch::config(&request.get()?)?);
        let cluster = config.cluster.or(kernel.signature().required_cluster).unwrap_or([1; 3]);
        let [threads, size] = [config.block, cluster].map(volume);
        require(threads > 0 && size > 0)?;
        let blocks = occupancy(&kernel, threads, config.shared_bytes as usize);
        clusters.set(blocks * Device::MULTIPROCESSORS / size)
    }
}
