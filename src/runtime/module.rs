//! Loaded PTX.

use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::buffer::Buffer;
use super::cache::Key;
use super::device::Context;
use super::error::{Error, Result};
use super::kernel::Kernel;
use super::lock;
use super::services::Limit;
use crate::ir::texture::Opaque;
use crate::lower::Program;
use crate::syntax::SourceMap;

/// Linked PTX files, with their variables in device memory. Clones share those variables.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    context: Arc<Context>,
    sources: Arc<SourceMap>,
    /// Stands for the sources in the disk cache.
    key: OnceLock<Key>,
    program: Program,
    data: Buffer<u8>,
    kernels: Mutex<FxHashMap<String, Kernel>>,
}

impl Module {
    pub(super) fn load(context: &Arc<Context>, files: &[(&str, &str)]) -> Result<Self> {
        if files.is_empty() {
            return Err(Error::InvalidArgument("a module takes one or more files".to_owned()));
        }
        let sources = SourceMap::new(files)
            .map_err(|error| Error::InvalidArgument(format!("{}: {error}", files[0].0)))?;
        let program = Program::load(&sources).map_err(|error| Error::ptx(&sources, &error))?;
        let data = Buffer::allocate_zeroed(context, program.data_bytes() as usize)?;
        for (offset, bytes) in program.initial_data(data.address()) {
            let place = data.slice(offset as usize..offset as usize + bytes.len())?;
            context.write(place.address(), &bytes)?;
        }
        let (context, sources) = (Arc::clone(context), Arc::new(sources));
        let (key, kernels) = Default::default();
        Ok(Self(Arc::new(Loaded { context, sources, key, program, data, kernels })))
    }

    /// The kernels' names, in the order of the text.
    pub fn kernel_names(&self) -> Vec<&str> {
        self.0.program.kernel_names()
    }

    /// Lowers a kernel, which reports every error in the PTX that it reaches.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Loaded { context, sources, key, program, data, kernels } = &*self.0;
        if let Some(kernel) = lock(kernels).get(name) {
            return Ok(kernel.clone());
        }
        let stack_limit = context.services.limit(Limit::Stack);
        let lowered = program
            .lower_with_stack(sources, name, &context.target, stack_limit)
            .ok_or_else(|| Error::not_found("kernel", name, &self.kernel_names()))?
            .map_err(|error| Error::ptx(sources, &error))?;
        let key = Key::of((key.get_or_init(|| Key::of(sources)), name, stack_limit));
        let kernel =
            Kernel::new(Arc::clone(context), Arc::clone(sources), key, data.clone(), lowered)?;
        Ok(lock(kernels).entry(name.to_owned()).or_insert(kernel).clone())
    }

    /// The names of the `.global` and `.const` variables.
    pub fn variable_names(&self) -> Vec<&str> {
        self.0.program.symbols().iter().map(|symbol| symbol.name.as_str()).collect()
    }

    /// The bytes of a `.global` or `.const` variable.
    ///
    /// ```
    /// let device = anywarp::Device::new()?;
    /// let module = device.load_module("primes.ptx", ".global .u32 primes[3] = {2, 3, 5};")?;
    /// let primes = module.variable("primes")?.cast::<u32>()?;
    /// assert_eq!(device.stream().download(&primes)?, [2, 3, 5]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn variable(&self, name: &str) -> Result<Buffer<u8>> {
        let symbols = self.0.program.symbols();
        let symbol = (symbols.iter().find(|symbol| symbol.name == name))
            .ok_or_else(|| Error::not_found("variable", name, &self.variable_names()))?;
        self.0.data.slice(symbol.offset as usize..(symbol.offset + symbol.bytes) as usize)
    }

    /// The variable of a `.texref`, `.samplerref` or `.surfref`. Copying a
    /// [`Texture::descriptor`](crate::texture::Texture::descriptor) to it binds it.
    pub fn reference(&self, name: &str, opaque: Opaque) -> Result<Buffer<u8>> {
        let symbols = self.0.program.symbols().iter().filter(|it| it.opaque == Some(opaque));
        let names = Vec::from_iter(symbols.map(|symbol| symbol.name.as_str()));
        if !names.contains(&name) {
            return Err(Error::not_found("reference", name, &names));
        }
        self.variable(name)
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Module").field(&self.kernel_names()).finish()
    }
}
