//! Work that a thread starts and later waits for.
//!
//! An address in shared memory may name a peer's: see [`cluster`](super::cluster).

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
    /// Finishes the thread's [`Request`]s.
    Drain,
    /// Whether the block is here to serve queued [`Request`]s, which it is at each meeting of the
    /// scheduler. The entry block branches on this. Only passes make it.
    Serving,
    /// Ends the code that [`Self::Serving`] leads to.
    Served,
    /// Has no effect, but says that the kernel forms addresses in its peers' shared memory.
    ReachPeers,
    /// Arrives at the barrier among a cluster's threads.
    ClusterArrive,
    /// Waits for the others to arrive there.
    ClusterWait,
    /// `shared, columns`: allocates [tensor memory](super::tensor), and stores its address.
    Allocate,
    /// Frees some tensor memory.
    Free,
}

/// Work that one thread asks for and the whole block does, in the order asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// `shared, mbarrier, mask`, and then what the [`Extent`] takes.
    Bulk(Bulk),
    Tensor(super::tensor::Work),
}

/// A copy of many 16-byte pieces. One into shared memory counts its bytes on the mbarrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bulk {
    pub route: Route,
    pub extent: Extent,
    /// How each element is combined with the one that it would replace.
    pub combine: Option<Combine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// From global memory to `shared`.
    Load,
    /// The same, for each block of the cluster that has a bit in `mask`.
    Multicast,
    /// From `shared` to global memory. `mask` has a bit for each byte of a piece that is written.
    Store,
    /// From the block's own shared memory to `shared`.
    Send,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// `address, bytes, element`: a run of bytes, whose other end is at `address`.
    Run,
    /// `map..., coordinate...`: a box of a tensor, with a [`MapValues`](super::tensor_map::MapValues).
    Tile { rank: u8 },
    /// `map..., column, row, row, row, row`: four rows of a matrix.
    Rows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Add,
    Min,
    Max,
    Increment,
    Decrement,
    And,
    Or,
    Xor,
}

impl Async {
    pub(super) fn arg_types(self) -> Types {
        match self {
            Self::Copy { .. } => smallvec![B32, B64, B32],
            Self::Test | Self::Await | Self::Allocate => smallvec![B32; 2],
            _ => smallvec![],
        }
    }

    pub(super) fn result_types(self) -> Types {
        match self {
            Self::Test | Self::Serving => smallvec![Pred],
            _ => smallvec![],
        }
    }
}
