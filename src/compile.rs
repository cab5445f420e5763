//! From a lowered kernel and the shape of a launch to a shader.

use crate::ir::heap::HeapShape;
use crate::ir::{Fault, Input, Note};
use crate::lower::Kernel;
use crate::syntax::Diagnostic;
use crate::target::{Options, Target};

/// The name of every shader's entry point.
pub const ENTRY_POINT: &str = "main";

/// What a shader is specialised for. Launches with equal shapes share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub block: [u32; 3],
    /// From [`Shape::shared_bucket`].
    pub dynamic_shared_bytes: u32,
    pub heap: HeapShape,
}

impl Shape {
    /// Rounds a dynamic shared size up, by little enough to leave occupancy nearly as it was.
    pub fn shared_bucket(bytes: u32) -> u32 {
        bytes.next_multiple_of((bytes.next_power_of_two() / 32).max(128))
    }
}

/// A storage buffer that a shader binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// The heap window of this number, whole. The `n`th such binding is slot `n` of
    /// [`Input::WindowBase`]. Where there is no such window, bind a spare buffer of
    /// [`GUARD_BYTES`](crate::ir::heap::GUARD_BYTES) and give its size as zero.
    Window(u16),
    /// Two words that start as zero: the first fault's code, and its [`Input::LaunchId`].
    Status,
    /// Read-only: the kernel's parameters, padded to 16 bytes, and then the words of
    /// [`Interface::inputs`] that are not immediates, padded likewise.
    Arguments,
    /// [`Interface::scratch_bytes`] for each workgroup of a dispatch, with any contents.
    Scratch,
}

/// What the runtime must supply to launch a shader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    /// Binding `n` of group 0 is `bindings[n]`.
    pub bindings: Vec<Resource>,
    pub inputs: Vec<Input>,
    /// How many of the first `inputs` are immediates.
    pub immediates: usize,
    pub workgroup_size: u32,
    pub scratch_bytes: u32,
    /// Fault code `n` stands for `faults[n - 1]`.
    pub faults: Vec<Fault>,
}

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
#[allow(unused_variables)]
pub fn compile(
    kernel: &Kernel,
    shape: &Shape,
    target: &Target,
    options: &Options,
) -> Result<Shader, Diagnostic> {
    todo!()
}
