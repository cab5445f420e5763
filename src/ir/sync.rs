//! What threads do together.

use smallvec::smallvec;

use super::Type::{self, B32, Pred};
use super::matrix::{Mma, Staging, Tiles};
use super::memory::Access;
use super::op::{Binary, Types};
use super::{Builder, Op};

pub const WARP_SIZE: u32 = 32;
pub const WARPGROUP_SIZE: u32 = 4 * WARP_SIZE;

/// A barrier among a block's threads, which also orders their memory accesses.
///
/// Each takes `number, count`: which barrier, and how many threads complete it. A count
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
    /// PTX names the barriers below this. Each warpgroup has one of those from here on.
    pub const FIRST_FOR_WARPGROUPS: u32 = 16;
    /// The last, which passes keep for themselves.
    pub const RESERVED: u32 = 31;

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

impl Op {
    /// The same operation, except that one of the device's barriers orders global memory too.
    pub fn ordering_storage(mut self) -> Self {
        if let Self::Subgroup(
            SubgroupOp::SubgroupBarrier { global } | SubgroupOp::WorkgroupBarrier { global },
        ) = &mut self
        {
            *global = true;
        }
        self
    }
}

impl Builder<'_> {
    /// A barrier among all of the block's threads, which pairs with none of the kernel's own.
    pub fn synchronize(&mut self) {
        let args = [self.b32(Barrier::RESERVED), self.b32(0)];
        self.inst(Op::Barrier(Barrier::Sync), &args);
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
    /// `mask, row...`: this lane's register of each tile. The mask is full.
    Distribute(Tiles),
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
            Self::Mma(mma) => smallvec![B32; 1 + mma.words()],
            Self::Distribute(_) => smallvec![B32; 1 + Tiles::ROW.words()],
        }
    }

    pub(super) fn result_types(self) -> Types {
        match self {
            Self::Sync => smallvec![],
            Self::Mma(mma) => smallvec![B32; mma.c_words()],
            Self::Distribute(tiles) => smallvec![B32; tiles.count.into()],
            _ => smallvec![B32],
        }
    }
}

/// A step of an instruction that a whole warp runs together, which may turn out to need no
/// [`Collective`]. The `aligned` pass decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aligned {
    /// Orders the lanes' accesses to shared memory.
    SyncShared,
    /// `address, lane`: the B32 address that that lane has.
    Address,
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
    /// `a..., b..., c...`: one of [`Mma::DIRECT`] on the matrix unit.
    Mma(Mma),
    /// `address`: a [`Collective::Distribute`] of the rows that the lanes load from shared memory.
    LoadTiles(Tiles, Access),
    /// `address`: the device's own form of that, as its [`TileLoads`](crate::target::TileLoads) say.
    LoadMatrix(Tiles, Access),
    Staging(Staging),
    /// The caller's number in its subgroup.
    Lane,
    /// The number of the caller's subgroup, and how many the workgroup has.
    Place,
    /// Stops the subgroup, and orders its accesses to shared memory, and to global if asked.
    SubgroupBarrier {
        global: bool,
    },
    /// The same for the workgroup, all of which must reach this instruction.
    WorkgroupBarrier {
        global: bool,
    },
    /// A fence for the workgroup alone. It needs finishing.
    WorkgroupFence,
}

impl SubgroupOp {
    pub(super) fn arg_types(self) -> Types {
        match self {
            Self::Shuffle | Self::ShuffleXor => smallvec![B32; 2],
            Self::Ballot => smallvec![Pred],
            Self::Reduce(_) | Self::LoadTiles(..) | Self::LoadMatrix(..) => smallvec![B32],
            Self::Mma(mma) => smallvec![B32; mma.words()],
            Self::Staging(op) => op.arg_types().into(),
            Self::Lane | Self::Place | Self::WorkgroupFence => smallvec![],
            Self::SubgroupBarrier { .. } | Self::WorkgroupBarrier { .. } => smallvec![],
        }
    }

    pub(super) fn result_types(self) -> Types {
        match self {
            Self::Shuffle | Self::ShuffleXor | Self::Reduce(_) | Self::Lane => smallvec![B32],
            Self::Ballot | Self::Mma(_) => smallvec![B32; 4],
            Self::LoadTiles(tiles, _) | Self::LoadMatrix(tiles, _) => {
                smallvec![B32; tiles.count.into()]
            }
            Self::Staging(op) => op.result_types().into(),
            Self::Place => smallvec![B32; 2],
            Self::WorkgroupFence => smallvec![],
            Self::SubgroupBarrier { .. } | Self::WorkgroupBarrier { .. } => smallvec![],
        }
    }
}
