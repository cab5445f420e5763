//! The part of the CUDA Driver API that a launch uses, loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use libloading::Library;

use crate::TensorMap;
use crate::launch::{Error, Result};

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// A context, module, function, event or stream.
pub type Handle = *mut c_void;

pub const JIT_ERROR_LOG_BUFFER: c_int = 5;
pub const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_int = 6;
pub const JIT_OPTIMIZATION_LEVEL: c_int = 7;
pub const FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;

pub const LAUNCH_ATTRIBUTE_COOPERATIVE: c_int = 2;
pub const LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: c_int = 4;

/// `CUlaunchConfig`.
#[repr(C)]
pub struct RawConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const Attribute,
    pub attribute_count: c_uint,
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub struct Attribute {
    id: c_int,
    padding: u32,
    value: [u32; 16],
}

impl Attribute {
    pub fn new(id: c_int, words: &[u32]) -> Self {
        let value = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        Self { id, padding: 0, value }
    }
}

/// Declares `Api`, with a method for each function that turns its status into a `Result`.
macro_rules! api {
    ($(fn $name:ident($($arg:ident: $ty:ty),* $(,)?);)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $($name: unsafe extern "system" fn($($ty),*) -> c_int,)*
            error_name: unsafe extern "system" fn(c_int, *mut *const c_char) -> c_int,
            _library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            pub fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the driver is made to be loaded like this, the signatures are those of
                // `cuda.h`, and the library stays loaded as long as the pointers are kept.
                unsafe {
                    let library = Library::new(LIBRARY)?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        error_name: *library.get("cuGetErrorName")?,
                        _library: library,
                    })
                }
            }

            $(pub unsafe fn $name(&self, $($arg: $ty),*) -> Result<()> {
                // SAFETY: the caller keeps the function's own contract.
                self.check(stringify!($name), unsafe { (self.$name)($($arg),*) })
            })*
        }
    };
}

api! {
    fn cuInit(flags: c_uint);
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    fn cuDevicePrimaryCtxRelease_v2(device: c_int);
    fn cuCtxSetCurrent(context: Handle);
    fn cuCtxSynchronize();
    fn cuModuleLoadDataEx(
        module: *mut Handle,
        image: *const c_void,
        option_count: c_uint,
        options: *mut c_int,
        values: *mut *mut c_void,
    );
    fn cuModuleUnload(module: Handle);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuModuleGetGlobal_v2(address: *mut u64, size: *mut usize, module: Handle, name: *const c_char);
    fn cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, size: *mut usize);
    fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemcpyHtoD_v2(to: u64, from: *const c_void, bytes: usize);
    fn cuMemcpyDtoH_v2(to: *mut c_void, from: u64, bytes: usize);
    fn cuLaunchKernelEx(
        config: *const RawConfig,
        function: Handle,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
    fn cuTensorMapEncodeTiled(
        map: *mut TensorMap,
        element: c_int,
        rank: c_uint,
        address: u64,
        dims: *const u64,
        strides: *const u64,
        tile: *const u32,
        element_strides: *const u32,
        interleave: c_int,
        swizzle: c_int,
        l2_promotion: c_int,
        fill: c_int,
    );
    fn cuEventCreate(event: *mut Handle, flags: c_uint);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    fn cuEventDestroy_v2(event: Handle);
}

impl Api {
    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: the driver stores either null or the address of a static C string.
        let name = unsafe {
            (self.error_name)(status, &mut name);
            if name.is_null() { c"error" } else { CStr::from_ptr(name) }
        };
        Err(Error::Cuda(format!("{function} gave {} ({status})", name.to_string_lossy())))
    }
}
