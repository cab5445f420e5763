//! NVIDIA's own driver, as the reference for results and speed.

mod api;
mod text;

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use self::api::{Api, Attribute, Handle, RawConfig};
use super::driver::check_variable_size;
use super::{Driver, Error, Launch, Result, choose_entry};
use crate::{LaunchConfig, TensorLayout, TensorMap};

/// The driver has threads of its own, so it is never unloaded.
static API: LazyLock<Result<Api, libloading::Error>> = LazyLock::new(Api::load);

const DEFAULT_STREAM: Handle = ptr::null_mut();

/// The primary context of NVIDIA's first device, current on this thread.
pub struct Cuda(Rc<Context>);

/// Everything made in the context shares it, so none of that outlives it or leaves its thread.
struct Context {
    api: &'static Api,
    device: c_int,
    optimization_level: usize,
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this balances the retain in `Cuda::new`.
        let _ = unsafe { self.api.cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// An object of the driver's, and the call that destroys it.
struct Owned<T: Copy> {
    raw: T,
    destroy: unsafe fn(&Api, T) -> Result<()>,
    context: Rc<Context>,
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `raw` is alive, and `destroy` is the call for its kind.
        let _ = unsafe { (self.destroy)(self.context.api, self.raw) };
    }
}

pub struct Function {
    handle: Handle,
    parameter_sizes: Vec<usize>,
    module: Owned<Handle>,
}

pub struct Memory {
    address: u64,
    bytes: usize,
    /// A module's variable has no allocation of its own.
    _allocation: Option<Owned<u64>>,
}

impl Cuda {
    pub fn new() -> Result<Self> {
        Self::with_optimization_level(4)
    }

    /// Compiles PTX at a level from 0 to 4, which is the driver's default.
    pub fn with_optimization_level(optimization_level: usize) -> Result<Self> {
        let api = API.as_ref().map_err(|error| {
            let cause = std::error::Error::source(error).unwrap_or(error);
            Error::Cuda(format!("cannot load it: {cause}"))
        })?;
        let (mut device, mut handle) = (0, ptr::null_mut());
        // SAFETY: the calls write to these locals, and are given what earlier ones returned.
        unsafe {
            api.cuInit(0)?;
            api.cuDeviceGet(&mut device, 0)?;
            api.cuDevicePrimaryCtxRetain(&mut handle, device)?;
            let context = Context { api, device, optimization_level };
            api.cuCtxSetCurrent(handle)?;
            Ok(Self(Rc::new(context)))
        }
    }

    pub fn device_name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes no more than the length that it is given.
        unsafe { self.0.api.cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.0.device)? };
        Ok(until_nul(&name))
    }

    fn own<T: Copy>(&self, raw: T, destroy: unsafe fn(&Api, T) -> Result<()>) -> Owned<T> {
        Owned { raw, destroy, context: self.0.clone() }
    }

    fn load_module(&self, ptx: &str) -> Result<Owned<Handle>> {
        let image = c_string(&text::adapt(ptx))?;
        let mut log = [0u8; 4096];
        let mut options = [
            api::JIT_ERROR_LOG_BUFFER,
            api::JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            api::JIT_OPTIMIZATION_LEVEL,
        ];
        let [size, level] =
            [log.len() - 1, self.0.optimization_level].map(ptr::without_provenance_mut);
        let mut values = [log.as_mut_ptr().cast(), size, level];
        let mut module = ptr::null_mut();
        // SAFETY: the image is a C string, and each of the three options has its value.
        let status = unsafe {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            self.0.api.cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), 3, options, values)
        };
        match status {
            Err(Error::Cuda(status)) => Err(Error::Cuda(format!("{status}\n{}", until_nul(&log)))),
            status => status.map(|()| self.own(module, Api::cuModuleUnload)),
        }
    }

    /// The driver has no count of parameters: it refuses the index after the last.
    fn parameter_sizes(&self, function: Handle) -> Vec<usize> {
        let size_of = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is loaded, and the call writes to these locals.
            let status =
                unsafe { self.0.api.cuFuncGetParamInfo(function, index, &mut offset, &mut size) };
            status.is_ok().then_some(size)
        };
        (0..).map_while(size_of).collect()
    }

    fn event(&self) -> Result<Owned<Handle>> {
        let mut event = ptr::null_mut();
        // SAFETY: the call writes to this local.
        unsafe { self.0.api.cuEventCreate(&mut event, 0)? };
        Ok(self.own(event, Api::cuEventDestroy_v2))
    }
}

impl Driver for Cuda {
    type Loaded = Function;
    type Memory = Memory;

    fn load(&self, launch: &Launch) -> Result<Function> {
        /// A kernel must opt in to more dynamic shared memory than this.
        const DEFAULT_SHARED_LIMIT: u32 = 48 << 10;

        let (api, module) = (self.0.api, self.load_module(&launch.ptx)?);
        let entry = c_string(&entry_name(launch)?)?;
        let mut handle = ptr::null_mut();
        // SAFETY: the module is loaded, the name is a C string, and `handle` is a local.
        unsafe { api.cuModuleGetFunction(&mut handle, module.raw, entry.as_ptr())? };
        if launch.config.shared_bytes > DEFAULT_SHARED_LIMIT {
            let attribute = api::FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            unsafe { api.cuFuncSetAttribute(handle, attribute, launch.config.shared_bytes as _)? };
        }
        Ok(Function { handle, parameter_sizes: self.parameter_sizes(handle), module })
    }

    fn variable(&self, function: &Function, name: &str, bytes: usize) -> Result<Memory> {
        let (module, symbol) = (function.module.raw, c_string(name)?);
        let (mut address, mut size) = (0, 0);
        // SAFETY: the module is loaded, the name is a C string, and the call writes to locals.
        unsafe {
            self.0.api.cuModuleGetGlobal_v2(&mut address, &mut size, module, symbol.as_ptr())?
        };
        check_variable_size(name, size, bytes)?;
        Ok(Memory { address, bytes, _allocation: None })
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: the call writes to this local. It would refuse a size of zero.
        unsafe { self.0.api.cuMemAlloc_v2(&mut address, bytes.max(1))? };
        Ok(Memory { address, bytes, _allocation: Some(self.own(address, Api::cuMemFree_v2)) })
    }

    fn address(&self, memory: &Memory) -> u64 {
        memory.address
    }

    fn write(&self, bytes: &[u8], memory: &Memory) -> Result<()> {
        assert_eq!(bytes.len(), memory.bytes);
        // SAFETY: the driver has read the slice when the call returns.
        unsafe { self.0.api.cuMemcpyHtoD_v2(memory.address, bytes.as_ptr().cast(), bytes.len()) }
    }

    fn read(&self, memory: &Memory) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; memory.bytes];
        let host = bytes.as_mut_ptr().cast();
        // SAFETY: the vector has room, and the driver has filled it when the call returns.
        unsafe { self.0.api.cuMemcpyDtoH_v2(host, memory.address, memory.bytes)? };
        Ok(bytes)
    }

    fn launch(&self, function: &Function, config: &LaunchConfig, args: &[Vec<u8>]) -> Result<()> {
        let Function { handle, parameter_sizes: sizes, .. } = function;
        if !args.iter().map(Vec::len).eq(sizes.iter().copied()) {
            return Err(Error::Cuda(format!("the kernel takes arguments of {sizes:?} bytes")));
        }
        let LaunchConfig { grid, block, shared_bytes, cluster, cooperative } = *config;
        let cluster =
            cluster.map(|it| Attribute::new(api::LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &it));
        let cooperative =
            cooperative.then(|| Attribute::new(api::LAUNCH_ATTRIBUTE_COOPERATIVE, &[1]));
        let attributes: Vec<Attribute> = cluster.into_iter().chain(cooperative).collect();
        let config = RawConfig {
            grid,
            block,
            shared_bytes,
            stream: DEFAULT_STREAM,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as _,
        };
        let mut args: Vec<*mut c_void> = args.iter().map(|arg| arg.as_ptr() as _).collect();
        // SAFETY: each parameter has an argument of its size, which the driver only reads, and has
        // copied when the call returns. The context maps no host memory for the kernel to reach.
        unsafe { self.0.api.cuLaunchKernelEx(&config, *handle, args.as_mut_ptr(), ptr::null_mut()) }
    }

    fn tensor_map(&self, layout: &TensorLayout) -> Result<Vec<u8>> {
        let mut map = TensorMap::tiled(layout)?;
        // SAFETY: making our own map checked the lists' lengths. It has the size and alignment of
        // the one that the call writes over it.
        unsafe {
            self.0.api.cuTensorMapEncodeTiled(
                &mut map,
                layout.element.cuda_number() as _,
                layout.dims.len() as _,
                layout.address,
                layout.dims.as_ptr(),
                layout.strides.as_ptr(),
                layout.tile.as_ptr(),
                layout.element_strides.as_ptr(),
                0,
                layout.swizzle as _,
                0,
                layout.fills_with_nan.into(),
            )?;
        }
        Ok(bytemuck::bytes_of(&map).to_vec())
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the context is current.
        unsafe { self.0.api.cuCtxSynchronize() }
    }

    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let (api, start, end) = (self.0.api, self.event()?, self.event()?);
        // SAFETY: the event is alive.
        unsafe { api.cuEventRecord(start.raw, DEFAULT_STREAM)? };
        work()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the last call writes to a local.
        unsafe {
            api.cuEventRecord(end.raw, DEFAULT_STREAM)?;
            api.cuEventSynchronize(end.raw)?;
            api.cuEventElapsedTime(&mut milliseconds, start.raw, end.raw)?;
        }
        Ok(Duration::from_secs_f64(f64::from(milliseconds) / 1e3))
    }
}

fn entry_name(launch: &Launch) -> Result<String> {
    if let Some(entry) = &launch.entry {
        return Ok(entry.clone());
    }
    let (_, program) = super::index_unit(&launch.ptx_path, &launch.ptx)?;
    choose_entry(None, &program.kernel_names()).map(str::to_owned)
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::Cuda(error.to_string()))
}

fn until_nul(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}
