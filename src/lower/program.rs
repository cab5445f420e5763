//! A loaded program: one or more PTX files, indexed and linked, with their variables laid out.

use crate::ir::Function;
use crate::syntax::{Diagnostic, SourceMap};
use crate::target::Target;

pub struct Program {}

/// A variable in the module's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
}

/// Bytes of the module's data that hold part of an address in that data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// Where the bytes go.
    pub at: u64,
    /// The offset whose address is meant.
    pub target: u64,
    /// Which bytes of the little-endian address are written.
    pub bytes: std::ops::Range<usize>,
}

/// How a kernel must be launched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// `.maxntid`, which limits the product of the three.
    pub max_block: Option<[u32; 3]>,
    /// `.reqnctapercluster`.
    pub required_cluster: Option<[u32; 3]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    /// As declared: `.u64`, `.b8[24]`.
    pub ty: String,
    pub offset: u32,
    pub bytes: u32,
}

/// A kernel lowered for any block shape.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub signature: Signature,
    pub function: Function,
}

#[allow(unused_variables)]
impl Program {
    /// Indexes and links the files of `sources`. Bodies are parsed when a kernel reaches them.
    pub fn load(sources: &SourceMap) -> Result<Self, Diagnostic> {
        todo!()
    }

    /// Parses every body, reached or not.
    pub fn check_syntax(&self, sources: &SourceMap) -> Result<(), Diagnostic> {
        todo!()
    }

    /// The kernels' names, in the order of the text.
    pub fn kernel_names(&self) -> Vec<&str> {
        todo!()
    }

    /// The size of the block of global memory that holds the `.const` and `.global` variables.
    pub fn data_bytes(&self) -> u64 {
        todo!()
    }

    /// The parts of that block that do not start as zero, as offsets and contents, given its address.
    pub fn initial_data(&self, address: u64) -> Vec<(u64, Vec<u8>)> {
        todo!()
    }

    pub fn symbols(&self) -> &[Symbol] {
        todo!()
    }

    /// Lowers a kernel, or returns `None` if there is none of that name.
    pub fn lower(
        &self,
        sources: &SourceMap,
        name: &str,
        target: &Target,
    ) -> Option<Result<Kernel, Diagnostic>> {
        todo!()
    }
}
