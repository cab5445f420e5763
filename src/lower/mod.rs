//! Syntax tree to IR, with one file for each instruction family.
//!
//! To add an instruction, list it in its file's [`Family`] and write its function:
//!
//! ```text
//! typed("popc", &[Ty::B32], popc),
//!
//! fn popc(cx: &mut Context, ty: Ty) -> Result {
//!     let d = cx.operand()?;
//!     let a = cx.source(ty)?;
//!     let count = cx.count_ones(a);
//!     cx.write(d, Ty::U32, count)
//! }
//! ```
//!
//! The guard is already dealt with, and a modifier or operand that is not taken is an error.

mod address;
mod argument;
mod atomic;
mod barrier;
mod bits;
mod body;
mod builtin;
mod bulk;
mod call;
mod call_graph;
mod carry;
mod cluster;
mod compare;
mod contents;
mod context;
mod control;
mod convert;
mod convert_packed;
mod copy;
mod data;
mod declaration;
mod dispatch;
mod dot;
mod float;
mod grid_sync;
mod hint;
mod integer;
mod lanes;
mod link;
mod logic;
mod malloc;
mod matrix;
mod mbarrier;
mod memory;
mod movement;
mod multiply;
mod operand;
mod packed;
mod permute;
mod print;
mod program;
mod scope;
mod special;
mod stack;
mod tensor;
mod tensor_map;
#[cfg(test)]
mod tests;
mod texture;
mod ty;
mod unsupported;
mod video;
mod warp;

pub(crate) use bulk::{combinable, combine};
use context::Context;
use dispatch::{Family, plain, refused, typed};
use operand::{immediate, split_pair};
pub use program::{Kernel, Parameter, Program, Signature, Symbol};
pub use stack::DEFAULT_STACK_LIMIT;
use ty::Ty;

type Result<T = (), E = crate::syntax::Diagnostic> = std::result::Result<T, E>;
