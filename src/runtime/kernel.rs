//! A lowered kernel.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::buffer::Buffer;
use super::cache::Key;
use super::config::LaunchConfig;
use super::device::Context;
use super::error::{Error, Result};
use super::recurring::Shaders;
use super::services::Blocks;
use super::variant::Variant;
use crate::compile::Shape;
use crate::ir::heap::HeapShape;
use crate::ir::{Input, Op};
use crate::lower::{self, Signature};
use crate::stack::on_large_stack;
use crate::syntax::{Location, SourceMap};

/// A kernel that is ready to launch. It keeps its module's variables alive.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Lowered>);

pub(super) struct Lowered {
    pub context: Arc<Context>,
    pub sources: Arc<SourceMap>,
    pub module_data: Buffer<u8>,
    pub ir: lower::Kernel,
    pub services: Blocks,
    /// Stands for the sources and the kernel's name in the disk cache.
    pub key: Key,
    pub shaders: Mutex<Shaders<Arc<Variant>>>,
    /// Whether one block may outlast a submission, so that launches need the suspendable build.
    pub runs_long: Arc<AtomicBool>,
    /// Whether a pointer has had less room than a shader assumed, so that none may assume any.
    pub is_cramped: AtomicBool,
    pub samples_textures: bool,
}

/// One of the compiler's choices, and the PTX that caused it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// `warp form`, `matrix tier`, `spill` or `emulated`.
    pub topic: &'static str,
    /// What was chosen, and why.
    pub text: String,
    /// The place in the PTX.
    pub location: Location,
}

impl Kernel {
    pub(super) fn new(
        context: Arc<Context>,
        sources: Arc<SourceMap>,
        key: Key,
        module_data: Buffer<u8>,
        ir: lower::Kernel,
    ) -> Result<Self> {
        let (services, shaders) = (context.lend_services(&ir.function)?, Mutex::default());
        let runs_long = context.limits.timeout.is_some() || context.options.force.suspend;
        let runs_long = Arc::new(runs_long.into());
        let samples_textures =
            ir.function.any_op(|op| matches!(op, Op::Input(Input::TextureMode(_))));
        Ok(Self(Arc::new(Lowered {
            context,
            sources,
            module_data,
            ir,
            services,
            key,
            shaders,
            runs_long,
            is_cramped: false.into(),
            samples_textures,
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

    /// Fails if the configuration breaks CUDA's limits or the kernel's own, as a launch would.
    pub fn check(&self, config: &LaunchConfig) -> Result<()> {
        config.resolve(&self.0.ir).map(drop)
    }

    /// The compiler's choices for a launch of this shape, with nothing known of its arguments.
    pub fn explain(&self, config: &LaunchConfig) -> Result<Vec<Explanation>> {
        let config = config.resolve(&self.0.ir)?;
        self.explain_shape(&config.shape(&self.0.ir, HeapShape::default()))
    }

    /// The same for a first launch with these arguments, as `launch_raw` takes them.
    #[doc(hidden)]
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
        let notes = || self.0.compile(shape, &self.0.context.target).map(|shader| shader.notes);
        let notes = on_large_stack(notes).map_err(Error::device)??;
        let explain = |note: crate::ir::Note| Explanation {
            topic: note.topic,
            text: note.text,
            location: self.0.sources.locate(note.span),
        };
        Ok(notes.into_iter().map(explain).collect())
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kernel").field(&self.signature().name).finish()
    }
}
