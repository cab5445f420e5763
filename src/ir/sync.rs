//! What threads do together.

use smallvec::smallvec;

use super::Type::{self, B32, Pred};
use super::op::{Binary, Types};

pub const WARP_SIZE: u32 = 32;

/// A barrier among a block's threads, which also orders their memory accesses.
///
/// Each takes `number, count`: which of the 16 barriers, and how many threads complete it. A count
/// of zero means every thread that has not exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Barrier {
    Sync,
    /// Counts toward the barrier without waiting.
    Arrive,
    /// `number, count, predicate`: waits, and gives the number of threads whose predicate holds.
    Count,
}

impl Barrier {
    pub(super) fn arg_types(self) -> &'static [Type] {
        match self {
            Self::Sync | Self::Arrive => &[B32, B32],
            Self::Count => &[B32, B32, Pred],
        }
    }

    pub(super) fn result_types(self) -> &'static [Type] {
        match self {
            Self::Sync | Self::Arrive => &[],
            Self::Count => &[B32],
        }
    }
}

/// An operation among the lanes of a 32-lane warp.
///
/// The first argument is a mask. The operation waits for each lane in it that exists and has not
/// exited to run a collective with the same mask, and those lanes take part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// `mask`: orders the lanes' memory accesses.
    Sync,
    /// `mask, value, lane`: the value of that lane, which is below 32. It is unspecified if that
    /// lane does not take part.
    Shuffle,
    /// `mask, predicate`: a bit for each lane that takes part and whose predicate holds.
    Ballot,
    /// `mask, value`: a bit for each lane that takes part and has the same value.
    Match,
    /// `mask, value`: the values of the lanes that take part, combined.
    Reduce(Reduction),
    /// `mask, a..., b..., c...`: this lane's fragment of `a * b + c`. The mask is full.
    Mma(Mma),
    /// Takes no mask and waits for nobody: a bit for each lane that runs this with the caller.
    ActiveMask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Add,
    MinU,
    MinS,
    MaxU,
    MaxS,
    And,
    Or,
    Xor,
}

impl Reduction {
    pub fn operation(self) -> Binary {
        match self {
            Self::Add => Binary::Add,
            Self::MinU => Binary::MinU,
            Self::MinS => Binary::MinS,
            Self::MaxU => Binary::MaxU,
            Self::MaxS => Binary::MaxS,
            Self::And => Binary::And,
            Self::Or => Binary::Or,
            Self::Xor => Binary::Xor,
        }
    }
}

impl Collective {
    pub(super) fn arg_types(self) -> Types {
        match self {
            Self::ActiveMask => smallvec![],
            Self::Sync => smallvec![B32],
            Self::Shuffle => smallvec![B32; 3],
            Self::Ballot => smallvec![B32, Pred],
            Self::Match | Self::Reduce(_) => smallvec![B32; 2],
            Self::Mma(mma) => smallvec![B32; 1 + mma.registers().iter().sum::<usize>()],
        }
    }

    pub(super) fn result_types(self) -> Types {
        match self {
            Self::Sync => smallvec![],
            Self::Mma(mma) => smallvec![B32; mma.registers()[2]],
            _ => smallvec![B32],
        }
    }
}

/// The matrix primitive: `mma.m16n8k16` with f32 accumulators, in PTX's fragment layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mma {
    F16,
    Bf16,
}

impl Mma {
    /// The B32s that a lane holds of A, B and C.
    pub fn registers(self) -> [usize; 3] {
        [4, 2, 4]
    }
}

/// The device's own operations, among whichever invocations run them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SubgroupOp {
    /// `value, lane`.
    Shuffle,
    /// `value, mask`: the value of the lane whose number is the caller's xor the mask.
    ShuffleXor,
    /// `predicate`, giving four words, lowest lanes first.
    Ballot,
    /// `value`.
    Reduce(Reduction),
    /// `a..., b..., c...`: [`Mma::F16`] on the matrix unit.
    Mma,
    /// Stops the subgroup, and orders its accesses to shared memory, and to global if asked.
    SubgroupBarrier { global: bool },
    /// The same for the workgroup, all of which must reach this instruction.
    WorkgroupBarrier { global: bool },
}

impl SubgroupOp {
    pub(super) fn arg_types(self) -> Types {
        match self {
            Self::Shuffle | Self::ShuffleXor => smallvec![B32; 2],
            Self::Ballot => smallvec![Pred],
            Self::Reduce(_) => smallvec![B32],
            Self::Mma => smallvec![B32; Mma::F16.registers().iter().sum()],
            Self::SubgroupBarrier { .. } | Self::WorkgroupBarrier { .. } => smallvec![],
        }
    }

    pub(super) fn result_types(self) -> Types {
        match self {
            Self::Shuffle | Self::ShuffleXor | Self::Reduce(_) => smallvec![B32],
            Self::Ballot | Self::Mma => smallvec![B32; 4],
            Self::SubgroupBarrier { .. } | Self::WorkgroupBarrier { .. } => smallvec![],
        }
    }
}

/// An operand of [`Mma`], as it lies in a warp's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragment {
    A,
    B,
    C,
}

impl Fragment {
    /// The row and column of a lane's element. A register of A or B holds two elements.
    pub fn place(self, lane: u32, element: u32) -> (u32, u32) {
        let (group, along) = (lane / 4, lane % 4 * 2 + element % 2);
        let (second, third) = (element / 2 % 2 * 8, element / 4 * 8);
        match self {
            Self::A | Self::C => (group + second, along + third),
            Self::B => (along + second, group),
        }
    }
}
