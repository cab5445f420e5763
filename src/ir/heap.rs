//! How global addresses reach storage buffers: what the compiler and the runtime agree on.
//!
//! The heap is a set of *arenas*, each a range of addresses that allocations are cut from. An arena
//! is backed by one storage buffer, a *window*, of at most `1 << window_bits` bytes. Only an
//! allocation too large for that gets an arena of several windows, all full-sized but the last.
//!
//! Windows are numbered from 0. An arena whose first window is number `n` starts at the heap's base
//! plus `n << ARENA_BITS`, and its further windows take the numbers after `n`. So an address names
//! its window with two shifts, and a pointer plus an offset below [`REACH`] is either in the same
//! arena or in none.
//!
//! No allocation touches the first or last [`GUARD_BYTES`] of a one-window arena. One bounds check
//! on a pointer therefore covers every access at a small offset from it, and an access that fails
//! its check is sent into the first guard, where it harms nothing. In an arena of several windows
//! each access has a check of its own, which needs no guards.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// Log2 of the distance between the addresses of arenas.
pub const ARENA_BITS: u32 = 38;

/// An offset smaller than this cannot lead from one arena into another.
pub const REACH: u64 = 1 << (ARENA_BITS - 1);

pub const GUARD_BYTES: u32 = 1 << 20;

/// A pointer that passes its check is at least this far from both ends of its window.
pub const MARGIN: i64 = GUARD_BYTES as i64 / 2;

/// For each pointer, how many bytes may be added to it with [`MARGIN`] still left in its window.
pub type Rooms = BTreeMap<RootSource, u32>;

/// The heap that a launch sees, as far as it shapes the code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HeapShape {
    /// The numbers of the windows, in order. A few that do not exist may be among them.
    pub windows: SmallVec<[u16; 8]>,
    /// The pointers known at launch: each aligned 64-bit word of the parameters that holds an
    /// address in an arena and not in its guards, and the module's data likewise.
    pub roots: SmallVec<[RootPointer; 8]>,
    /// Whether a shader may be unable to bind every window, and so must know its roots.
    pub needs_roots: bool,
    /// Whether the memory checker has chunks of `malloc` to follow.
    pub has_chunks: bool,
}

impl Default for HeapShape {
    fn default() -> Self {
        Self {
            windows: smallvec![0],
            roots: SmallVec::new(),
            needs_roots: false,
            has_chunks: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RootPointer {
    pub source: RootSource,
    /// The arena that it points into.
    pub arena: Windows,
    /// Whether it is a multiple of 16.
    pub aligned: bool,
}

/// The windows of one arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Windows {
    pub first: u16,
    pub count: u16,
}

impl Windows {
    /// The arena of a heap that has one window.
    pub const ONLY: Self = Self { first: 0, count: 1 };

    pub fn numbers(self) -> Range<u16> {
        self.first..self.first + self.count
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum RootSource {
    /// The parameter bytes at this offset.
    Param(u32),
    ModuleData,
}
