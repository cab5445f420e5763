//! Modules and libraries. They are the same thing here: PTX that any context loads on first use.

use std::ffi::CStr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use abi::{In, Out, Result, Status, Text, complain, entry_points};
use anywarp::internal::image;
use rustc_hash::FxHashMap;

use crate::context::{Context, current};
use crate::device::driver;
use crate::function::Function;
use crate::handle::Handle;
use crate::memory::{self, Allocation, Kind};
use crate::mirror::host_bytes;
use crate::reference::Reference;
use crate::{link, lock, require};

pub struct Module {
    handle: Handle<Module>,
    pub ptx: String,
    functions: Mutex<FxHashMap<String, Handle<Function>>>,
    /// The contexts that have loaded it.
    users: Mutex<Vec<Weak<Context>>>,
}

/// The PTX in an image, as one unit.
pub fn unit(image: &[u8]) -> Result<String> {
    Ok(image::link(&image::units(image, driver()?.capability).map_err(image_status)?))
}

fn image_status(error: image::Error) -> Status {
    let status = match error {
        image::Error::MachineCode => Status::NO_BINARY_FOR_GPU,
        _ => Status::INVALID_IMAGE,
    };
    complain(status, format_args!("cannot load a module: {error}"))
}

pub fn read(path: Text) -> Result<Vec<u8>> {
    std::fs::read(path.to_str()?).map_err(|_| Status::FILE_NOT_FOUND)
}

/// The PTX in an image whose own bytes tell where it ends.
fn unit_in_memory(address: u64) -> Result<String> {
    /// Starts what compilers register: this, a version, and the address of a fat binary.
    const WRAPPER_MAGIC: &[u8] = &0x4662_43b1_u32.to_le_bytes();

    require(address != 0)?;
    // SAFETY: nothing below reads past a text's NUL, or past the length that a header gives.
    let bytes = |start: u64, length| unsafe { &*host_bytes(start, length) };
    let word = |at| bytes(at, 8).iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    let starts_with = |magic: &[u8]| (address..).zip(magic).all(|(at, &it)| bytes(at, 1) == [it]);
    let binary = |start| {
        let length = image::length(|length| bytes(start, length)).map_err(image_status)?;
        unit(bytes(start, length))
    };
    if starts_with(WRAPPER_MAGIC) {
        // Version 2 comes from the device linker, and also lists the fat binaries that it linked.
        if word(address) >> 32 != 2 || word(address + 16) == 0 {
            return binary(word(address + 8));
        }
        let linked = (word(address + 16)..).step_by(8).map(word).take_while(|&start| start != 0);
        Ok(image::link(&linked.map(binary).collect::<Result<Vec<_>>>()?))
    } else if starts_with(image::FAT_MAGIC) || starts_with(image::ELF_MAGIC) {
        binary(address)
    } else {
        // SAFETY: an image of no other kind is a C string.
        unit(
            unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(address as usize)) }
                .to_bytes(),
        )
    }
}

impl Module {
    fn create(ptx: String) -> Handle<Self> {
        let handle = Handle::reserve();
        handle.assign(Self { handle, ptx, functions: Mutex::default(), users: Mutex::default() })
    }

    fn create_and_load(ptx: String) -> Result<Handle<Self>> {
        let (context, handle) = (current()?, Self::create(ptx));
        handle.get()?.load(&context).map(|_| handle).inspect_err(|_| _ = handle.remove())
    }

    pub fn load(&self, context: &Arc<Context>) -> Result<anywarp::Module> {
        let mut modules = lock(&context.modules);
        if let Some(loaded) = modules.get(&self.handle.0) {
            return Ok(loaded.clone());
        }
        let loaded = context.attempt(|| context.device.load_module("module.ptx", &self.ptx))?;
        context.prints.fetch_or(self.ptx.contains("vprintf"), Ordering::Relaxed);
        modules.insert(self.handle.0, loaded.clone());
        lock(&self.users).push(Arc::downgrade(context));
        Ok(loaded)
    }

    /// The number in `.target sm_NN`.
    pub fn architecture(&self) -> Option<u32> {
        let target = self.ptx.lines().find_map(|line| line.trim().strip_prefix(".target"))?;
        target.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
    }

    fn function(self: &Arc<Self>, name: &str) -> Handle<Function> {
        let create = || Function::create(Arc::clone(self), name);
        *lock(&self.functions).entry(name.to_owned()).or_insert_with(create)
    }

    fn variable(&self, name: Text) -> Result<Allocation> {
        let (context, name) = (current()?, name.to_str()?);
        let loaded = self.load(&context)?;
        let buffer = context.attempt(|| loaded.variable(name))?;
        let known = memory::find(buffer.address());
        Ok(known.unwrap_or_else(|| Allocation::on_device(&context, Kind::Variable, buffer)))
    }
}

/// The last handle or graph that needs a module takes it out of its contexts.
impl Drop for Module {
    fn drop(&mut self) {
        for context in lock(&self.users).iter().filter_map(Weak::upgrade) {
            let Some(loaded) = lock(&context.modules).remove(&self.handle.0) else { continue };
            for variable in loaded.variable_names().into_iter().flat_map(|it| loaded.variable(it)) {
                // Only those that the program asked for are there to free.
                _ = memory::free(variable.address(), &[Kind::Variable]);
                _ = Handle::<Reference>::from_raw(variable.address() as usize).remove();
            }
        }
    }
}

fn report(variable: Allocation, address: Out<u64>, bytes: Out<usize>) -> Result {
    bytes.offer(variable.bytes);
    address.offer(variable.publish());
    Ok(())
}

entry_points! {
    fn cuModuleLoad(module: Out<Handle<Module>>, path: Text) {
        module.set(Module::create_and_load(unit(&read(path)?)?)?)
    }

    fn cuModuleLoadData | cuModuleLoadFatBinary(module: Out<Handle<Module>>, image: u64) {
        module.set(Module::create_and_load(unit_in_memory(image)?)?)
    }

    fn cuModuleLoadDataEx(module: Out<Handle<Module>>, image: u64, count: u32, options: In<u32>,
                          values: In<u64>) {
        link::empty_logs(count, options, values)?;
        cuModuleLoadData(module, image)
    }

    fn cuLibraryLoadFromFile(library: Out<Handle<Module>>, path: Text) {
        library.set(Module::create(unit(&read(path)?)?))
    }

    fn cuLibraryLoadData(library: Out<Handle<Module>>, image: u64) {
        library.set(Module::create(unit_in_memory(image)?))
    }

    fn cuModuleUnload | cuLibraryUnload(module: Handle<Module>) {
        lock(&module.remove()?.functions).values().try_for_each(|it| it.remove().map(drop))
    }

    fn cuLibraryGetModule(module: Out<Handle<Module>>, library: Handle<Module>) {
        library.get()?.load(&current()?)?;
        module.set(library)
    }

    fn cuModuleGetFunction | cuLibraryGetKernel
        (function: Out<Handle<Function>>, module: Handle<Module>, name: Text) {
        let (module, name) = (module.get()?, name.to_str()?);
        // A library's kernel may be asked for before there is a context.
        if let Ok(context) = current() {
            let loaded = module.load(&context)?;
            context.attempt(|| loaded.kernel(name))?;
        }
        function.set(module.function(name))
    }

    fn cuModuleGetGlobal_v2 | cuLibraryGetGlobal
        (address: Out<u64>, bytes: Out<usize>, module: Handle<Module>, name: Text) {
        report(module.get()?.variable(name)?, address, bytes)
    }

    fn cuLibraryGetManaged(address: Out<u64>, bytes: Out<usize>, module: Handle<Module>,
                           name: Text) {
        let (context, mut variable) = (current()?, module.get()?.variable(name)?);
        if variable.host.is_none() {
            variable = variable.shared_with_host(|buffer| context.stream.download(buffer))?;
        }
        report(variable, address, bytes)
    }

    fn cuModuleGetFunctionCount | cuLibraryGetKernelCount(count: Out<u32>, module: Handle<Module>) {
        count.set(module.get()?.load(&current()?)?.kernel_names().len() as u32)
    }

    fn cuModuleEnumerateFunctions | cuLibraryEnumerateKernels
        (functions: Out<Handle<Function>>, room: u32, module: Handle<Module>) {
        let module = module.get()?;
        let loaded = module.load(&current()?)?;
        let names = loaded.kernel_names().into_iter().take(room as usize);
        // SAFETY: the caller gave that much room.
        unsafe { functions.set_all(&Vec::from_iter(names.map(|name| module.function(name)))) }
    }

    fn cuModuleGetLoadingMode(mode: Out<u32>) {
        const LAZY: u32 = 2;
        mode.set(LAZY)
    }

    fn cuFuncGetModule | cuKernelGetLibrary(module: Out<Handle<Module>>, of: Handle<Function>) {
        module.set(of.get()?.module.handle)
    }
}
