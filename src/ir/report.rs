//! What a kernel tells its user: the ways in which it can fail, and the compiler's choices.

use serde::{Deserialize, Serialize};

use super::Function;
use crate::syntax::Span;

/// One way in which a kernel can fail while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub span: Span,
}

/// What a kernel did wrong. Each displays as a sentence that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
pub enum FaultKind {
    /// A global or generic address is misaligned, or outside device memory.
    #[error("an address is misaligned, or lies outside all device memory")]
    GlobalAddress,
    /// An address is outside the block's shared memory.
    #[error("an address lies outside the block's shared memory")]
    SharedAddress,
    /// An address is outside the thread's local memory.
    #[error("an address lies outside the thread's local memory")]
    LocalAddress,
    /// The memory checker found a misaligned access.
    #[error("an address is misaligned")]
    Misaligned,
    /// An address is outside the parameters.
    #[error("an address lies outside the kernel's parameters")]
    ParamAddress,
    /// An address is outside the block's tensor memory.
    #[error("an address lies outside the block's allocated tensor memory")]
    TensorAddress,
    /// A coordinate is outside a surface that traps.
    #[error("a coordinate lies outside the surface")]
    SurfaceAddress,
    /// `tex.grad` met an anisotropic filter.
    #[error("anisotropic filtering is not supported")]
    Anisotropy,
    /// A matrix operation's descriptor is invalid or unsupported.
    #[error("a descriptor of this matrix operation is invalid, or asks for what is not supported")]
    MatrixDescriptor,
    /// `trap` ran.
    #[error("the kernel ran `trap`")]
    Trap,
    /// An `assert` failed.
    #[error("an assertion failed")]
    Assert,
    /// Recursion or `alloca` went past [`Limit::Stack`](crate::Limit::Stack).
    #[error("the call stack overflowed")]
    StackOverflow,
    #[error("`free` was given a pointer that is not from `malloc`, or is already free")]
    BadFree,
    /// An indirect call or branch has no such target.
    #[error("an indirect call or branch has no such target")]
    BadTarget,
    /// Threads wait for others that never come.
    #[error("deadlock: threads wait here for others that never come")]
    Deadlock,
    /// An mbarrier with transactions expects too many arrivals.
    #[error("transactions are not supported on an mbarrier that expects over 2047 arrivals")]
    CrowdedMbarrier,
    /// A tensor map or its tile does not suit the instruction.
    #[error("the tensor map does not suit this instruction, or the tile is misaligned")]
    TensorMap,
}

/// A choice of the compiler's, for `--explain`, with the PTX that caused it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// What the choice concerns: `warp form`, `matrix tier`, `spill` or `emulated`.
    pub topic: &'static str,
    pub text: String,
    pub span: Span,
}

impl Function {
    /// Registers a fault and returns its code.
    pub fn add_fault(&mut self, kind: FaultKind, span: Span) -> u32 {
        self.faults.push(Fault { kind, span });
        self.faults.len() as u32
    }

    /// Adds a note, unless there is one with the same words.
    pub fn note(&mut self, topic: &'static str, text: impl Into<String>, span: Span) {
        let text = text.into();
        if !self.notes.iter().any(|note| note.topic == topic && note.text == text) {
            self.notes.push(Note { topic, text, span });
        }
    }
}
