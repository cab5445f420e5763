//! From a lowered kernel and the shape of a launch to a shader.

pub use crate::emit::{ENTRY_POINT, Interface, Resource};
pub use crate::passes::Shape;

use crate::ir::Note;
use crate::lower::Kernel;
use crate::syntax::Diagnostic;
use crate::target::{Options, Target};
use crate::{emit, finish, passes};

pub enum Code {
    /// For stock wgpu. It makes its own bounds checks, and needs no zeroed workgroup memory.
    Naga(Box<naga::Module>),
    /// Finished SPIR-V, to be loaded as a passthrough shader.
    Spirv(Vec<u32>),
}

pub struct Shader {
    pub code: Code,
    pub interface: Interface,
    /// What `--explain` prints.
    pub notes: Vec<Note>,
}

/// Specialises a kernel. The code is SPIR-V exactly when the target has finishing.
pub fn compile(
    kernel: &Kernel,
    shape: &Shape,
    target: &Target,
    options: &Options,
) -> Result<Shader, Diagnostic> {
    let refuse = |message: String| Diagnostic::new(kernel.function.span, message);
    let started = std::time::Instant::now();
    let target = &passes::choose_subnormal_mode(&kernel.function, target);
    let legalized = passes::run(kernel.function.clone(), shape, target, options)?;
    let (module, interface) = emit::emit(&legalized, target);
    let (needed, limit) = (interface.bindings.len(), target.max_storage_bindings as usize);
    if needed > limit && target.overlapping_bindings {
        let with_one_view = Target { overlapping_bindings: false, ..target.clone() };
        return compile(kernel, shape, &with_one_view, options);
    } else if needed > limit {
        let message =
            format!("the launch needs {needed} storage buffers; the device allows {limit}");
        return Err(refuse(message));
    }
    let code = match &target.finishing {
        None => Code::Naga(Box::new(module)),
        Some(finishing) => Code::Spirv(
            finish::spirv(&module, finishing)
                .map_err(|cause| refuse(format!("internal error: {cause}")))?,
        ),
    };
    log::debug!("compiling took {:?}", started.elapsed());
    Ok(Shader { code, interface, notes: legalized.function.notes })
}
