//! The device's own square matrices, which are reached only through memory. Only passes make these.

use crate::ir::Type::{self, B32};

/// Two arrays in workgroup memory: f16 *factors* and f32 *sums*.
#[derive(Clone, Copy, Debug)]
pub struct StagingArea {
    /// The side of a matrix, 8 or 16, which is also the length of a row of sums.
    pub side: u32,
    pub factors: u32,
    pub sums: u32,
}

impl StagingArea {
    /// The length of a line of factors.
    pub const DEPTH: u32 = 16;
    /// What the place of each array is a multiple of.
    pub const ALIGN: u32 = 32;

    /// The room that the arrays may take, wherever they start.
    pub fn bytes(self) -> u32 {
        2 * self.factors + 4 * self.sums + Self::ALIGN
    }
}

/// A variable that holds one of a subgroup's f32 matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Accumulator(pub u32);

/// A variable that holds one of a subgroup's f16 matrices, in one [`Role`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Factor(pub u32);

/// A line of the left factor is a row, and a line of the right one a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Left,
    Right,
}

/// An operation on the [`StagingArea`], whose indices count elements. A whole subgroup must run
/// those that name a matrix together, with the same arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Staging {
    /// `index, word`: stores two factors.
    PutFactors,
    /// `index`, giving that factor as an f32.
    GetFactor,
    /// `index, sum`.
    PutSum,
    /// `index`.
    GetSum,
    Clear(Accumulator),
    /// `index` of the first sum.
    Load(Accumulator),
    /// `index` of the first sum.
    Store(Accumulator),
    /// `index` of the first factor.
    Fetch(Role, Factor),
    MultiplyAdd(Accumulator, [Factor; 2]),
}

impl Staging {
    pub(in crate::ir) fn arg_types(self) -> &'static [Type] {
        match self {
            Self::Clear(_) | Self::MultiplyAdd(..) => &[],
            Self::GetFactor | Self::GetSum | Self::Load(_) | Self::Store(_) | Self::Fetch(..) => {
                &[B32]
            }
            Self::PutFactors | Self::PutSum => &[B32; 2],
        }
    }

    pub(in crate::ir) fn result_types(self) -> &'static [Type] {
        if matches!(self, Self::GetFactor | Self::GetSum) { &[B32] } else { &[] }
    }
}
