//! Syntax tree to IR, with one file for each instruction family.

mod program;

pub use program::{Kernel, Parameter, Program, Relocation, Signature, Symbol};
