//! The shaders made of a kernel, by compiling it or from the disk cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backend::{Binding, Layout, Pipeline};
use super::background::in_background;
use super::batch::ARGUMENT_WINDOW;
use super::cache::{Bytes, Key};
use super::device::Context;
use super::error::{Error, Result};
use super::kernel::Lowered;
use super::lock;
use super::pace::Capacity;
use crate::compile::{Code, Interface, Resource, Shader, Shape, compile};
use crate::stack::on_large_stack;
use crate::syntax::SourceMap;
use crate::target::Target;

/// A kernel compiled for one shape.
pub struct Variant {
    pub kernel: String,
    pub sources: Arc<SourceMap>,
    pub interface: Interface,
    pub pipeline: Pipeline,
    pub capacity: Capacity,
}

impl Lowered {
    pub fn build_variant(&self, shape: Shape) -> Result<()> {
        let variant = on_large_stack(|| self.variant(&shape)).map_err(Error::device)??;
        lock(&self.shaders).insert(shape, Arc::new(variant));
        Ok(())
    }

    /// For a shader that would only be faster than one that the kernel has.
    pub fn build_variant_later(self: &Arc<Self>, shape: Shape) {
        let kernel = Arc::downgrade(self);
        in_background(Duration::ZERO, move || {
            if let Some(Err(error)) = kernel.upgrade().map(|kernel| kernel.build_variant(shape)) {
                log::warn!("cannot specialise a kernel further: {error}");
            }
        });
    }

    /// Metal chooses a subgroup size for each pipeline, and tells it only afterwards.
    fn variant(&self, shape: &Shape) -> Result<Variant> {
        let target = &self.context.target;
        let variant = self.variant_for(shape, target)?;
        match self.context.gpu.backend.subgroup_size(&variant.pipeline).zip(target.subgroup_size) {
            Some((chosen, assumed)) if chosen != assumed => {
                self.variant_for(shape, &Target { subgroup_size: None, ..target.clone() })
            }
            _ => Ok(variant),
        }
    }

    fn variant_for(&self, shape: &Shape, target: &Target) -> Result<Variant> {
        let start = Instant::now();
        let (code, interface) = self.fetch_or_compile(shape, target)?;
        let ours = start.elapsed();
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
        let layout = Layout {
            bindings: interface.bindings.iter().map(binding).collect(),
            immediate_bytes: 4 * interface.immediates as u32,
        };
        // SAFETY: the compiler keeps to the device's target and checks every access.
        let pipeline = unsafe { self.context.gpu.backend.pipeline(&kernel, code, &layout) }?;
        log::debug!("`{kernel}` took {ours:.1?}, and {:.1?} in the driver", start.elapsed() - ours);
        Ok(Variant {
            kernel,
            sources: Arc::clone(&self.sources),
            interface,
            pipeline,
            capacity: Capacity::default(),
        })
    }

    /// Only SPIR-V is kept. Stock wgpu takes a module that has no form on disk.
    fn fetch_or_compile(&self, shape: &Shape, target: &Target) -> Result<(Code, Interface)> {
        let Context { options, cache, .. } = &*self.context;
        let key = Key::for_this_build((self.key, shape, target, options));
        // Whoever watches the passes wants them to run.
        let is_watched = log::log_enabled!(target: "anywarp::passes", log::Level::Debug);
        if !is_watched && let Some((Bytes(code), interface)) = cache.get(key) {
            return Ok((Code::Spirv(bytemuck::pod_collect_to_vec(&code)), interface));
        }
        let Shader { code, interface, .. } = self.compile(shape, target)?;
        if let Code::Spirv(words) = &code {
            cache.put(key, &(Bytes(bytemuck::pod_collect_to_vec(words)), &interface));
        }
        Ok((code, interface))
    }

    pub fn compile(&self, shape: &Shape, target: &Target) -> Result<Shader> {
        log::debug!("compiling `{}` for {shape:?}", self.ir.signature.name);
        compile(&self.ir, shape, target, &self.context.options)
            .map_err(|error| Error::ptx(&self.sources, &error))
    }
}
