//! The intermediate representation: one kernel, with its calls inlined, as a graph in SSA form.
//!
//! # Structure
//!
//! A [`Function`] is a graph of [`Block`]s. A block takes parameters, runs a list of [`Inst`]s and
//! ends in a [`Terminator`], whose [`Edge`]s pass arguments to the parameters of the next block.
//! No edge leads to the entry block. A [`Value`] is a constant, a block's parameter or an
//! instruction's result, and its definition dominates its uses. Constants belong to no block and
//! are interned, so equal constants are the same value.
//!
//! A [`Var`] is a mutable cell that starts as zero. Lowering makes one for each PTX register, and
//! any pass may make more, since the `ssa` pass turns them into values.
//!
//! # Types
//!
//! As in PTX, a value is only bits, and each [`Op`] says how it reads them. A [`Type`] is a width.
//! Anything narrower than 32 bits lies in a [`Type::B32`], zero-extended.
//!
//! # Effects
//!
//! An operation that [`Op::is_pure`] depends on its arguments alone and never faults, so it may be
//! moved, merged or dropped. All others run in program order. [`memory`] describes addresses and
//! accesses, [`sync`] what threads do together, and [`heap`] how global addresses reach buffers.
//!
//! # Building
//!
//! A [`Builder`] appends to a block. It folds constants and reuses the block's earlier results as it
//! goes, so what it returns for a pure operation need not be a new value.
//!
//! # Stages
//!
//! Lowering speaks of PTX's machine: state spaces, warps of 32 lanes, exact floats. The passes
//! replace what a device lacks, and leave only what emission has a direct form for. An operation
//! that belongs to one stage says so.

pub mod asynchronous;
mod builder;
pub mod cfg;
pub mod cluster;
mod compact;
pub mod float;
pub mod fold;
mod function;
pub mod heap;
mod input;
pub mod matrix;
pub mod mbarrier;
pub mod memcheck;
pub mod memory;
mod op;
mod print;
mod replacements;
mod report;
pub mod service;
mod subroutine;
pub mod sync;
pub mod tensor;
pub mod tensor_map;
pub mod texture;
mod verify;

pub use builder::{Builder, Operand};
pub use function::{
    Block, BlockData, Def, Edge, Function, Inst, InstData, Terminator, Type, Value, Values, Var,
    copy_values, map_values,
};
pub use input::{Axis, Half, Input, Special};
pub use op::{Binary, Compare, Op, Routine, Unary};
pub use replacements::Replacements;
pub use report::{Fault, FaultKind, Note};
pub use subroutine::{Callee, Subroutine, SubroutineData};
pub use verify::verify;
