//! Work that a thread starts and later waits for.

use smallvec::smallvec;

use super::Type::{B32, B64, Pred};
use super::op::Types;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Async {
    /// `shared, global, size`: fills `bytes` of shared memory with `size` from global memory and
    /// then zeros, at any time until the thread waits for the copy's group.
    Copy { bytes: u8 },
    /// Makes a group of the copies that are in none.
    Commit,
    /// Finishes the copies in all but this many of the latest groups.
    WaitGroups(u8),
    /// Finishes all of the thread's copies.
    WaitAll,
    /// Orders earlier accesses before an update of an [`mbarrier`](super::mbarrier).
    Release,
    /// `mbarrier, parity`: whether the latest phase of that parity is complete. It acquires.
    Test,
    /// `mbarrier, parity`: blocks until [`Self::Test`] would hold. Only passes make this.
    Await,
}

impl Async {
    pub(super) fn arg_types(self) -> Types {
        match self {
            Self::Copy { .. } => smallvec![B32, B64, B32],
            Self::Test | Self::Await => smallvec![B32; 2],
            _ => smallvec![],
        }
    }

    pub(super) fn result_types(self) -> Types {
        match self {
            Self::Test => smallvec![Pred],
            _ => smallvec![],
        }
    }
}
