//! The code that compilers register when a program starts, and launching it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use abi::{Arguments, In, LaunchRequest, Out, Result, Status, Text, c_functions, entry_points};

use crate::device::enter;

/// A fat binary. It is loaded on first use, since programs hold some that have no PTX.
pub struct Image {
    wrapper: usize,
    library: OnceLock<Result<usize>>,
}

/// A managed variable.
struct Managed {
    image: &'static Image,
    name: CString,
    /// Where the host keeps its pointer to the variable.
    pointer: usize,
    /// The handle and the id of the context that has the variable.
    home: Option<(usize, u64)>,
}

static MANAGED: Mutex<Vec<Managed>> = Mutex::new(Vec::new());

/// Kernels and variables, by the address of what stands for them on the host.
static SYMBOLS: Mutex<BTreeMap<usize, Arc<Symbol>>> = Mutex::new(BTreeMap::new());

struct Symbol {
    image: &'static Image,
    name: CString,
    /// The driver's handle, once a kernel has been used.
    function: OnceLock<usize>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3([u32; 3]);

thread_local!(static PENDING: RefCell<Vec<(Dim3, Dim3, usize, usize)>> = RefCell::default());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Image {
    fn library(&self) -> Result<usize> {
        enter()?;
        *self.library.get_or_init(|| {
            let none = 0usize;
            let library =
                ask!(usize, cuLibraryLoadData(self.wrapper, none, none, 0u32, none, none, 0u32))?;
            let mut managed = lock(&MANAGED);
            let mut own = managed.iter_mut().filter(|it| std::ptr::eq(it.image, self));
            own.try_for_each(|variable| variable.share(library)).map(|()| library)
        })
    }
}

impl Managed {
    fn share(&mut self, library: usize) -> Result {
        call!(cuLibraryGetManaged(self.pointer, 0usize, library, self.name.as_ptr()))?;
        let context = ask!(usize, cuCtxGetCurrent())?;
        self.home = Some((context, context_id(context)?));
        Ok(())
    }

    fn has_lost_home(&self) -> bool {
        self.home.is_some_and(|(context, id)| context_id(context) != Ok(id))
    }
}

fn context_id(context: usize) -> Result<u64> {
    let mut id = 0u64;
    call!(cuCtxGetId(context, &raw mut id)).map(|()| id)
}

/// Managed variables end with their context, and the program's pointers must move to the next.
pub fn rehome_managed() -> Result {
    let mut managed = lock(&MANAGED);
    let by_home = managed.chunk_by_mut(|a, b| a.home == b.home);
    let mut homeless = by_home.filter(|it| it[0].has_lost_home()).flatten();
    homeless.try_for_each(|variable| match variable.image.library.get() {
        Some(&Ok(library)) => variable.share(library),
        _ => Ok(()),
    })
}

fn symbol(host: usize) -> Option<Arc<Symbol>> {
    lock(&SYMBOLS).get(&host).cloned()
}

/// The driver's handle for a kernel, which a program names by its stub or by that handle.
pub fn function(stub: usize) -> Result<usize> {
    enter()?;
    let Some(symbol) = symbol(stub) else {
        let module = ask!(usize, cuFuncGetModule(stub));
        return module.map(|_| stub).map_err(|_| Status::INVALID_DEVICE_FUNCTION);
    };
    if let Some(&function) = symbol.function.get() {
        return Ok(function);
    }
    let function = ask!(usize, cuLibraryGetKernel(symbol.image.library()?, symbol.name.as_ptr()))?;
    Ok(*symbol.function.get_or_init(|| function))
}

/// The reverse of [`function`].
pub fn stub_of(function: usize) -> usize {
    let symbols = lock(&SYMBOLS);
    let found = symbols.iter().find(|(_, symbol)| symbol.function.get() == Some(&function));
    found.map_or(function, |(&stub, _)| stub)
}

/// A variable's address and size.
pub fn variable(shadow: usize) -> Result<(u64, usize)> {
    let (symbol, mut bytes) = (symbol(shadow).ok_or(Status::INVALID_SYMBOL)?, 0usize);
    let (library, name) = (symbol.image.library()?, symbol.name.as_ptr());
    Ok((ask!(u64, cuLibraryGetGlobal(&raw mut bytes, library, name))?, bytes))
}

/// `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Config<'a> {
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: usize,
    attributes: In<'a, abi::LaunchAttribute>,
    attribute_count: u32,
}

impl<'a> Config<'a> {
    fn for_driver(self) -> Result<LaunchRequest<'a>> {
        let Self { grid, block, shared_bytes, stream, attributes, attribute_count } = self;
        let (shared_bytes, grid, block) =
            (check_shape(grid, block, shared_bytes)?, grid.0, block.0);
        Ok(LaunchRequest { grid, block, shared_bytes, stream, attributes, attribute_count })
    }
}

fn check_shape(Dim3(grid): Dim3, Dim3(block): Dim3, shared_bytes: usize) -> Result<u32> {
    let threads = block.into_iter().fold(1, u32::saturating_mul);
    let fits = |(&size, most)| (1..=most).contains(&size);
    if !grid.iter().zip([i32::MAX as u32, 65535, 65535]).all(fits)
        || !block.iter().zip([1024, 1024, 64]).all(fits)
        || threads > 1024
    {
        return Err(Status::INVALID_CONFIGURATION);
    }
    shared_bytes.try_into().map_err(|_| Status::INVALID_VALUE)
}

c_functions! {
    fn __cudaRegisterFatBinary(wrapper: usize) -> &'static Image {
        Box::leak(Box::new(Image { wrapper, library: OnceLock::new() }))
    }

    fn __cudaInitModule(image: &Image) -> bool {
        crate::guard(|| image.library().map(drop)) == Status::SUCCESS
    }
}

entry_points! {
    fn __cudaRegisterFatBinaryEnd() {
        Ok(())
    }

    fn __cudaUnregisterFatBinary(image: &Image) {
        lock(&SYMBOLS).retain(|_, symbol| !std::ptr::eq(symbol.image, image));
        lock(&MANAGED).retain(|variable| !std::ptr::eq(variable.image, image));
        Ok(())
    }

    fn __cudaRegisterFunction | __cudaRegisterVar
        (image: &'static Image, host: usize, _device: usize, name: Text) {
        let symbol = Symbol { image, name: name.get()?.to_owned(), function: OnceLock::new() };
        lock(&SYMBOLS).insert(host, Arc::new(symbol));
        Ok(())
    }

    fn __cudaRegisterManagedVar(image: &'static Image, pointer: usize, _device: usize, name: Text) {
        lock(&MANAGED).push(Managed { image, name: name.get()?.to_owned(), pointer, home: None });
        Ok(())
    }

    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared_bytes: usize, stream: usize) {
        PENDING.with_borrow_mut(|pending| pending.push((grid, block, shared_bytes, stream)));
        Ok(())
    }

    fn __cudaPopCallConfiguration(grid: Out<Dim3>, block: Out<Dim3>, shared_bytes: Out<usize>,
                                  stream: Out<usize>) {
        let top = PENDING.with_borrow_mut(Vec::pop).ok_or(Status::MISSING_CONFIGURATION)?;
        grid.set(top.0).and(block.set(top.1)).and(shared_bytes.set(top.2)).and(stream.set(top.3))
    }

    /// The stub serves as the handle, so that an error in the kernel is its launch's.
    fn __cudaGetKernel(kernel: Out<usize>, stub: usize) {
        kernel.set(stub)
    }

    fn cudaLaunchKernel | __cudaLaunchKernel[_ptsz](stub: usize, grid: Dim3, block: Dim3,
                                                    arguments: Arguments, shared: usize,
                                                    stream: usize) {
        let (shared, [a, b, c], [x, y, z]) = (check_shape(grid, block, shared)?, grid.0, block.0);
        call!(cuLaunchKernel(function(stub)?, a, b, c, x, y, z, shared, stream, arguments, 0usize))
    }

    fn cudaLaunchCooperativeKernel[_ptsz](stub: usize, grid: Dim3, block: Dim3,
                                          arguments: Arguments, shared: usize, on: usize) {
        let (shared, [a, b, c], [x, y, z]) = (check_shape(grid, block, shared)?, grid.0, block.0);
        call!(cuLaunchCooperativeKernel(function(stub)?, a, b, c, x, y, z, shared, on, arguments))
    }

    fn cudaLaunchKernelExC[_ptsz](config: In<Config>, stub: usize, arguments: Arguments) {
        let request = config.get()?.for_driver()?;
        call!(cuLaunchKernelEx(&raw const request, function(stub)?, arguments, 0usize))
    }

    fn cudaGetKernel | cudaGetFuncBySymbol(handle: Out<usize>, stub: usize) {
        handle.set(function(stub)?)
    }

    fn cudaFuncGetName(name: usize, stub: usize) {
        call!(cuFuncGetName(name, function(stub)?))
    }

    fn cudaFuncGetParamInfo(stub: usize, index: usize, offset: usize, bytes: usize) {
        call!(cuFuncGetParamInfo(function(stub)?, index, offset, bytes))
    }

    /// Sets what every version of `cudaFuncAttributes` has: three sizes and seven numbers.
    fn cudaFuncGetAttributes(result: Out<[u32; 13]>, stub: usize) {
        let function = function(stub)?;
        let mut words = [0; 13];
        let places = [6, 0, 2, 4, 7, 8, 9, 10, 11, 12];
        for (attribute, place) in (0u32..).zip(places) {
            words[place] = ask!(u32, cuFuncGetAttribute(attribute, function))?;
        }
        result.set(words)
    }

    fn cudaFuncSetAttribute(stub: usize, attribute: u32, value: u32) {
        call!(cuFuncSetAttribute(function(stub)?, attribute, value))
    }

    fn cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig(stub: usize, preference: u32) {
        call!(cuFuncSetCacheConfig(function(stub)?, preference))
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor
        | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        (blocks: Out<u32>, stub: usize, threads: i32, shared: usize) {
        call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function(stub)?, threads, shared))
    }

    fn cudaOccupancyAvailableDynamicSMemPerBlock(bytes: usize, stub: usize, blocks: i32,
                                                 threads: i32) {
        call!(cuOccupancyAvailableDynamicSMemPerBlock(bytes, function(stub)?, blocks, threads))
    }

    fn cudaOccupancyMaxActiveClusters(clusters: usize, stub: usize, config: In<Config>) {
        let request = config.get()?.for_driver()?;
        call!(cuOccupancyMaxActiveClusters(clusters, function(stub)?, &raw const request))
    }
}
