//! The same calls through a `libcuda`, or through a `libcudart` on top of it.

use std::path::Path;
use std::ptr::null;

use anyhow::{Result, ensure};
use libloading::Library;

use crate::interface::{Interface, PTX, Replay, THREADS};

/// Calls a function of a library, which takes exactly the types of the arguments and returns a
/// status. It is looked up once for each place that calls it.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let address = *ADDRESS.get_or_init(|| symbol($library, stringify!($name)));
        let function: extern "C" fn($(call!(@infer $argument)),*) -> i32 =
            // SAFETY: as required.
            unsafe { std::mem::transmute::<usize, _>(address) };
        check(stringify!($name), function($($argument),*))
    }};
    (@infer $argument:expr) => { _ };
}

/// As `call!`, for whichever of two like functions belongs to the library being measured.
macro_rules! either {
    ($self:ident, $driver:ident | $runtime:ident $arguments:tt) => {
        match &$self.runtime {
            Some(runtime) => call!(runtime, $runtime $arguments),
            None => call!(&$self.driver, $driver $arguments),
        }
    };
}

// It comes after the macros, which it uses.
mod others;

const NONE: usize = 0;
/// `cudaMemcpyDefault`. The driver's function takes no such argument, and ignores it.
const ANY_DIRECTION: u32 = 4;

pub struct Libraries {
    driver: &'static Library,
    runtime: Option<&'static Library>,
    /// The driver's handle for the kernel, or the address that the runtime knows it by.
    add: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Dim3([u32; 3]);

const GRID: Dim3 = Dim3([1; 3]);
const BLOCK: Dim3 = Dim3([THREADS, 1, 1]);

/// `CUDA_KERNEL_NODE_PARAMS_v1`, and `cudaKernelNodeParams`.
#[repr(C)]
struct KernelNode {
    function: usize,
    grid: Dim3,
    block: Dim3,
    shared_bytes: u32,
    arguments: *const *const u8,
    extra: usize,
}

fn symbol(library: &Library, name: &str) -> usize {
    // SAFETY: only the address is taken.
    *unsafe { library.get(name) }.unwrap_or_else(|error| panic!("no {name}: {error}"))
}

fn check(name: &str, status: i32) -> Result<()> {
    ensure!(status == 0, "{name} gave {status}");
    Ok(())
}

fn open(path: &Path) -> Result<&'static Library> {
    // SAFETY: CUDA's libraries are made to be loaded like this, and this one is never unloaded.
    Ok(Box::leak(Box::new(unsafe { Library::new(path)? })))
}

/// The module and its kernel.
fn load(driver: &Library) -> Result<(usize, usize)> {
    let (mut module, mut function) = (NONE, NONE);
    call!(driver, cuModuleLoadData(&raw mut module, PTX.as_ptr()))?;
    call!(driver, cuModuleGetFunction(&raw mut function, module, c"add".as_ptr()))?;
    Ok((module, function))
}

/// Registers the kernel as a compiler's start-up code does, in a fat binary of one PTX entry.
fn register(runtime: &Library) -> usize {
    let text = PTX.len().next_multiple_of(8) as u64;
    // The headers are as `fatbinary` writes them for PTX 8.0 and `sm_80`, with no options.
    let mut image = vec![0x0010_0001_ba55_ed50, 80 + text];
    image.extend([80 << 32 | 0x0101_0001, text, 64 << 32, 80 << 32 | 8 << 16]);
    image.extend([0, 0x11, 0, 0, 72, 0]);
    image.extend(bytemuck::pod_collect_to_vec::<u8, u64>(PTX.as_bytes()));
    let wrapper = vec![0x1_4662_43b1, image.leak().as_ptr() as u64, 0].leak().as_ptr();
    let (stub, name) = (register as *const () as usize, c"add".as_ptr() as usize);

    type Binary = extern "C" fn(*const u64) -> usize;
    type Function =
        extern "C" fn(usize, usize, usize, usize, i32, usize, usize, usize, usize, usize);
    // SAFETY: these are the signatures of `crt/host_runtime.h`.
    let (binary, function, end) = unsafe {
        use std::mem::transmute;
        (
            transmute::<usize, Binary>(symbol(runtime, "__cudaRegisterFatBinary")),
            transmute::<usize, Function>(symbol(runtime, "__cudaRegisterFunction")),
            transmute::<usize, extern "C" fn(usize)>(symbol(runtime, "__cudaRegisterFatBinaryEnd")),
        )
    };
    let handle = binary(wrapper);
    function(handle, stub, name, name, -1, NONE, NONE, NONE, NONE, NONE);
    end(handle);
    stub
}

impl Libraries {
    pub fn open(driver: &Path, runtime: Option<&Path>) -> Result<Self> {
        let (driver, runtime) = (open(driver)?, runtime.map(open).transpose()?);
        let mut context = NONE;
        call!(driver, cuInit(0u32))?;
        call!(driver, cuDevicePrimaryCtxRetain(&raw mut context, 0i32))?;
        call!(driver, cuCtxSetCurrent(context))?;
        let add = match runtime {
            Some(runtime) => register(runtime),
            None => load(driver)?.1,
        };
        Ok(Self { driver, runtime, add })
    }
}

fn arguments(words: &u64, amount: &u32) -> [*const u8; 2] {
    [std::ptr::from_ref(words).cast(), std::ptr::from_ref(amount).cast()]
}

impl Interface for Libraries {
    type Memory = u64;

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0u64;
        either!(self, cuMemAlloc_v2 | cudaMalloc(&raw mut address, bytes))?;
        Ok(address)
    }

    fn free(&self, memory: u64) -> Result<()> {
        either!(self, cuMemFree_v2 | cudaFree(memory))
    }

    fn write(&self, from: &[u8], &to: &u64) -> Result<()> {
        either!(self, cuMemcpyHtoD_v2 | cudaMemcpy(to, from.as_ptr(), from.len(), ANY_DIRECTION))
    }

    fn read(&self, &from: &u64, to: &mut [u8]) -> Result<()> {
        either!(self, cuMemcpyDtoH_v2 | cudaMemcpy(to.as_mut_ptr(), from, to.len(), ANY_DIRECTION))
    }

    fn launch(&self, words: &u64, amount: u32) -> Result<()> {
        let list = arguments(words, &amount);
        let (add, list) = (self.add, list.as_ptr());
        match self.runtime {
            Some(runtime) => call!(runtime, cudaLaunchKernel(add, GRID, BLOCK, list, NONE, NONE)),
            None => call!(
                self.driver,
                cuLaunchKernel(add, 1u32, 1u32, 1u32, THREADS, 1u32, 1u32, 0u32, NONE, list, NONE)
            ),
        }
    }

    fn synchronize(&self) -> Result<()> {
        either!(self, cuCtxSynchronize | cudaDeviceSynchronize())
    }

    fn load_and_unload(&self) -> Result<()> {
        call!(self.driver, cuModuleUnload(load(self.driver)?.0))
    }

    fn measure_others(&self) -> Result<()> {
        self.allocations()?;
        self.fills_and_copies()?;
        self.streams_and_events()?;
        self.shared_memory()
    }

    fn graph(&self, targets: &[&u64], is_chain: bool) -> Result<Option<Replay<'_>>> {
        let (mut graph, mut node, mut executable) = (NONE, NONE, NONE);
        either!(self, cuGraphCreate | cudaGraphCreate(&raw mut graph, 0u32))?;
        for target in targets {
            let (list, last) = (arguments(target, &1), node);
            let params = KernelNode {
                function: self.add,
                grid: GRID,
                block: BLOCK,
                shared_bytes: 0,
                arguments: list.as_ptr(),
                extra: NONE,
            };
            let edges = usize::from(is_chain && last != NONE);
            let after = if edges == 0 { null() } else { &raw const last };
            either!(
                self,
                cuGraphAddKernelNode
                    | cudaGraphAddKernelNode(&raw mut node, graph, after, edges, &raw const params)
            )?;
        }
        either!(
            self,
            cuGraphInstantiateWithFlags
                | cudaGraphInstantiateWithFlags(&raw mut executable, graph, 0u64)
        )?;
        Ok(Some(Box::new(move || either!(self, cuGraphLaunch | cudaGraphLaunch(executable, NONE)))))
    }
}
