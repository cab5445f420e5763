//! What the memory checker in a shader and the runtime tell one another.
//!
//! # The table of allocations
//!
//! [`Service::Allocations`](super::service::Service) is an array of pairs of 64-bit numbers. The first
//! pair is the count of those after it, and the address of `malloc`'s heap. Each of the others is an
//! allocation's address and size, in order of address. A freed allocation's size is complemented, and
//! so negative. The first is at address zero and is empty, so that every address has an allocation at
//! or below it.
//!
//! # The index of chunks
//!
//! The allocation that holds `malloc`'s [heap](super::service) ends in a word for each of the heap's
//! units: the offset of the chunk that has the unit, or zero. Chunks never split or merge. The spare
//! word of each holds the size that was asked for.

use bytemuck::{Pod, Zeroable};

pub const ENTRY_BYTES: u32 = 16;
pub const HEAP_ADDRESS_AT: u32 = 8;
pub const INDEX_ENTRY_BYTES: u32 = 4;

/// The least distance between allocations. An address in the upper half of it counts with the
/// allocation above.
pub const MIN_GAP_BYTES: u32 = 4096;

/// The operands of an [`Op::Fault`](super::Op) after its code, when a checked access has failed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Finding {
    pub address: u64,
    /// From the start of the owner.
    pub offset: i64,
    /// Of the owner, as the table gives it.
    pub size: i64,
    pub check: Check,
    pub bytes: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

/// What was being checked. It is all zeros where nothing was.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Check {
    /// An [`Action`].
    pub action: u8,
    /// An [`Owner`].
    pub owner: u8,
    pub alignment: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, bytemuck::CheckedBitPattern)]
#[repr(u8)]
pub enum Action {
    Read = 1,
    Write,
    Atomic,
}

/// What an access was held to.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::CheckedBitPattern)]
#[repr(u8)]
pub enum Owner {
    /// The allocation that a parameter points into.
    Argument,
    Variable,
    DynamicShared,
    /// For an address that was not traced: the allocation in or beside which it lies.
    Nearest,
    /// For an address that was not traced: all of shared or local memory.
    Space,
}
