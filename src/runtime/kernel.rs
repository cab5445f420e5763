//! A lowered kernel, and the shaders made of it for the shapes of its launches.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::backend::{Binding, Layout, Pipeline};
use super::batch::ARGUMENT_WINDOW;
use super::buffer::Buffer;
use super::config::LaunchConfig;
use super::device::Context;
use super::error::{Error, Result};
use super::lock;
use super::recurring::Recurring;
use super::services::Blocks;
use crate::compile::{COMPILER_STACK_BYTES, Interface, Resource, Shader, Shape, compile};
use crate::ir::heap::HeapShape;
use crate::lower::{self, Signature};
use crate::syntax::{Location, SourceMap};

/// Past this many shaders, a kernel's new ones are not specialised for its pointers.
const MAX_VARIANTS: usize = 32;

/// A kernel that is ready to launch. It keeps its module's variables alive.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Lowered>);

pub(super) struct Lowered {
    pub context: Arc<Context>,
    pub sources: Arc<SourceMap>,
    pub module_data: Buffer<u8>,
    pub ir: lower::Kernel,
    pub services: Blocks,
    pub recurring: Mutex<Recurring>,
    variants: Mutex<FxHashMap<Shape, Arc<Variant>>>,
}

/// A kernel compiled for one shape.
pub(super) struct Variant {
    pub kernel: String,
    pub sources: Arc<SourceMap>,
    pub interface: Interface,
    pub pipeline: Pipeline,
}

/// One of the compiler's choices, and the PTX that caused it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// `warp form`, `matrix tier`, `spill` or `emulated`.
    pub topic: &'static str,
    pub text: String,
    pub location: Location,
}

impl Kernel {
    pub(super) fn new(
        context: Arc<Context>,
        sources: Arc<SourceMap>,
        module_data: Buffer<u8>,
        ir: lower::Kernel,
    ) -> Result<Self> {
        let (services, variants) = (context.lend_services(&ir.function)?, Mutex::default());
        let recurring = Mutex::default();
        Ok(Self(Arc::new(Lowered {
            context,
            sources,
            module_data,
            ir,
            services,
            recurring,
            variants,
        })))
    }

    /// The kernel's name and parameters, and the limits that it sets on its launches.
    pub fn signature(&self) -> &Signature {
        &self.0.ir.signature
    }

    /// The static shared memory of a block.
    pub fn shared_bytes(&self) -> u32 {
        self.0.ir.function.shared_bytes
    }

    /// The local memory of a thread, before any of it becomes registers.
    pub fn local_bytes(&self) -> u64 {
        self.0.ir.function.locals.values().map(|local| u64::from(local.bytes)).sum()
    }

    /// The compiler's choices for a launch of this shape, with nothing known of its arguments.
    pub fn explain(&self, config: &LaunchConfig) -> Result<Vec<Explanation>> {
        config.check(&self.0.ir)?;
        self.explain_shape(&config.shape(&self.0.ir, HeapShape::default()))
    }

    /// The same for a first launch with these arguments, as [`Stream::launch_raw`](super::Stream::launch_raw) takes them.
    pub fn explain_raw(
        &self,
        config: &LaunchConfig,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Explanation>> {
        self.explain_shape(&super::launch::first_shape(
            &self.0,
            config,
            arguments.iter().map(AsRef::as_ref),
        )?)
    }

    fn explain_shape(&self, shape: &Shape) -> Result<Vec<Explanation>> {
        let notes = on_large_stack(|| Ok(self.0.compile(shape)?.notes))?;
        let explain = |note: crate::ir::Note| Explanation {
            topic: note.topic,
            text: note.text,
            location: self.0.sources.locate(note.span),
        };
        Ok(notes.into_iter().map(explain).collect())
    }
}

impl Lowered {
    /// The shader for a shape, if it has been built. If not, `shape` becomes the one to build.
    pub fn find_variant(&self, shape: &mut Shape) -> Option<Arc<Variant>> {
        let variants = lock(&self.variants);
        let found = variants.get(shape).or_else(|| {
            (variants.len() >= MAX_VARIANTS).then(|| shape.heap.roots.clear())?;
            variants.get(shape)
        });
        found.cloned()
    }

    pub fn build_variant(&self, shape: Shape) -> Result<()> {
        let variant = on_large_stack(|| {
            let Shader { code, interface, .. } = self.compile(&shape)?;
            let kernel = self.ir.signature.name.clone();
            let param_bytes = self.ir.function.param_bytes.next_multiple_of(16) as usize;
            if param_bytes + 4 * interface.inputs.len() > ARGUMENT_WINDOW {
                let reason = format!("its parameters take {param_bytes} bytes, which is too many");
                return Err(Error::InvalidLaunch { kernel, reason });
            }
            let binding = |resource: &Resource| match resource {
                Resource::Arguments => Binding::Arguments,
                _ => Binding::Writable,
            };
            let bindings = interface.bindings.iter().map(binding).collect();
            let immediate_bytes = 4 * interface.immediates as u32;
            let (backend, layout) =
                (&self.context.gpu.backend, Layout { bindings, immediate_bytes });
            // SAFETY: the compiler keeps to the device's target and checks every access.
            let pipeline = unsafe { backend.pipeline(&kernel, code, &layout) }?;
            Ok(Variant { kernel, sources: Arc::clone(&self.sources), interface, pipeline })
        })?;
        lock(&self.variants).insert(shape, Arc::new(variant));
        Ok(())
    }

    fn compile(&self, shape: &Shape) -> Result<Shader> {
        log::debug!("compiling `{}` for {shape:?}", self.ir.signature.name);
        compile(&self.ir, shape, &self.context.target, &self.context.options)
            .map_err(|error| Error::ptx(&self.sources, &error))
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name("anywarp compiler".to_owned());
        let thread = builder.stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, work);
        thread
            .map_err(Error::device)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kernel").field(&self.signature().name).finish()
    }
}
