//! What a thread knows of itself and of its launch.

use serde::{Deserialize, Serialize};

use super::heap::RootSource;
use super::service::Service;
use super::texture::CommonMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Axis {
    X,
    Y,
    Z,
}

impl Axis {
    pub const ALL: [Self; 3] = [Self::X, Self::Y, Self::Z];
}

/// Half of a 64-bit number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Half {
    Low,
    High,
}

/// A B32 that tells a thread where it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    /// The thread's number in its block, with x varying fastest. Its lane is this modulo 32.
    ThreadIndex,
    /// `%tid`. Specialising replaces it.
    ThreadId(Axis),
    /// `%ntid`. Specialising replaces it.
    BlockDim(Axis),
    /// `%ctaid`, and once clusters and teams are formed, the workgroup's place in the whole grid.
    /// Specialising replaces it.
    BlockId(Axis),
    /// `%clusterid`. Specialising replaces it, and the next three.
    ClusterId(Axis),
    /// `%cluster_nctaid`.
    ClusterDim(Axis),
    /// `%cluster_ctarank`.
    ClusterRank,
    /// One if the launch or the kernel names a cluster's shape, else zero.
    HasClusters,
    /// The workgroup's place in its dispatch. Only passes make this.
    WorkgroupId(Axis),
}

/// A 32-bit word that the runtime supplies with each dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Input {
    /// The word of the kernel's parameters at this byte offset, a multiple of 4. Only passes make
    /// this.
    Param(u32),
    /// `%nctaid`.
    GridDim(Axis),
    /// A grid goes out as one or more dispatches. The block that workgroup `w` runs is this plus
    /// `w`, except as [`Self::FoldWidth`] says. Here a cluster's blocks lie in a row along x.
    FirstBlock(Axis),
    /// Zero, or the dispatch's width when its rows lie end to end along x, as they do for a grid
    /// that is wider than a dispatch may be. The block's y is then that of [`Self::FirstBlock`].
    FoldWidth,
    /// The number of workgroups in this dispatch.
    DispatchDim(Axis),
    /// The bytes of dynamic shared memory that the launch asked for.
    DynamicSharedBytes,
    /// The address of the block of global memory that holds the module's variables.
    ModuleData(Half),
    /// The address of a block of global memory that the runtime lends.
    Service(Service, Half),
    /// The address of the first byte of the heap window in this slot.
    WindowBase(u16, Half),
    /// Where the device itself keeps the window in this slot.
    DeviceAddress(u16, Half),
    /// Where the device itself keeps the byte that lies [`MARGIN`](super::heap::MARGIN) before one
    /// of the launch's pointers.
    RootAddress(RootSource, Half),
    /// The bytes from that one to its window's last guard, rounded down to a multiple of 16.
    RootRoom(RootSource),
    /// Where the device itself keeps the scratch.
    ScratchAddress(Half),
    /// The bytes bound in this slot.
    WindowSize(u16),
    /// The high word of the heap's first address. Its low word is zero.
    HeapBase,
    /// Tells launches apart in a fault report, and serves as `%gridid`.
    LaunchId,
    /// The number of multiprocessors that the runtime reports.
    MultiprocessorCount,
    /// Zero in a block's first dispatch. When suspended blocks are dispatched again it is one, plus
    /// the number of dispatches in a row in which no thread ran.
    Resumed,
    /// About how many instructions a thread of a suspendable build may run in loops.
    Budget,
    /// What is known of every texture. Specialising replaces it, and zero always holds.
    TextureMode(CommonMode),
    /// Zero, which the driver's compiler cannot know.
    Zero,
}
