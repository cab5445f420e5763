//! Addresses and accesses.
//!
//! Memory is addressed in bytes, and an access is aligned to its size. A global or generic address
//! is a B64, and any other a B32 offset into its space. A generic address is a global one unless
//! its high word is the [`Space::generic_window`] of another space, with the offset in its low word.
//! PTX's constant space is part of global memory.

use cranelift_entity::entity_impl;

use super::Type;
use super::float::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    /// The kernel's parameters, which are read-only.
    Param,
    /// The block's [tensor memory](super::tensor).
    Tensor,
    /// The heap window in this slot. Passes make this of [`Self::Global`].
    Window(u16),
    /// The device's own B64 addresses. Passes make this of [`Self::Global`].
    Device,
    /// The block's own slice of a storage buffer. Only passes make this.
    Scratch,
    /// Shared memory that the compiler keeps for itself. Only passes make this.
    Exchange,
    /// The words of [`status`]. Only passes make this.
    Status,
}

impl Space {
    /// The spaces that generic addresses reach through a window.
    pub const WINDOWED: [Self; 3] = [Self::Shared, Self::Local, Self::Param];

    /// The high word of this space's generic addresses. No host pointer has it.
    pub fn generic_window(self) -> Option<u32> {
        match self {
            Self::Shared => Some(0x7f00_0001),
            Self::Local => Some(0x7f00_0002),
            Self::Param => Some(0x7f00_0003),
            _ => None,
        }
    }
}

/// The threads that observe an ordering. A cluster and the system count as the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Device,
}

/// Acquire and release are a [`Self::Relaxed`] access with a fence after or before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The memory does not change while the kernel runs: `.nc`, and the constant space.
    Invariant,
    Weak,
    /// As relaxed at device scope, and also what old warp-synchronous code relies on.
    Volatile,
    /// Indivisible, up to 8 bytes, and seen by other threads without a barrier.
    Relaxed(Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub space: Space,
    /// 1, 2, 4, 8 or 16.
    pub bytes: u8,
    pub order: Order,
    /// Added to the address, without wrapping, and a multiple of `bytes`. It is zero until the
    /// access is known to stay in bounds.
    pub offset: u32,
}

impl Access {
    pub const fn weak(space: Space, bytes: u8) -> Self {
        Self { space, bytes, order: Order::Weak, offset: 0 }
    }

    /// An indivisible access to global memory, which every thread of the device sees.
    pub const fn relaxed_global(bytes: u8) -> Self {
        Self { order: Order::Relaxed(Scope::Device), ..Self::weak(Space::Global, bytes) }
    }

    /// The number of B32s that a load or store moves.
    pub fn words(self) -> usize {
        usize::from(self.bytes).div_ceil(4)
    }

    /// Whether no other thread may race with the access.
    pub fn is_plain(self) -> bool {
        matches!(self.order, Order::Invariant | Order::Weak)
    }

    /// The values that make up one operand of an atomic, and its result.
    pub fn atomic_types(self) -> &'static [Type] {
        match self.bytes {
            16 => &[Type::B64; 2],
            8 => &[Type::B64],
            _ => &[Type::B32],
        }
    }
}

/// The read-modify-write operations that devices have. Lowering builds the others as loops around
/// [`Self::CompareExchange`]. All take 4 and 8 bytes, and the two exchanges also 2 and 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    MinU,
    MinS,
    MaxU,
    MaxS,
    And,
    Or,
    Xor,
    Exchange,
    /// `expected, new`. It never fails spuriously.
    CompareExchange,
    /// An f32 or f64 sum. Emission takes only [`Mode::Native`], where the target has it.
    AddFloat(Mode),
}

impl AtomicOp {
    pub fn operands(self) -> usize {
        if self == Self::CompareExchange { 2 } else { 1 }
    }
}

/// A variable in a thread's local memory. Reaching one object through another's address is
/// undefined, so an object whose every access is known can live in registers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LocalObject(u32);
entity_impl!(LocalObject, "local");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectLayout {
    pub bytes: u32,
    pub align: u32,
}

/// A named variable that is not in local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variable {
    /// In the block of global memory that holds the module's variables.
    Module {
        offset: u32,
        bytes: u32,
    },
    Shared {
        offset: u32,
        bytes: u32,
    },
    /// It starts at [`Function::shared_bytes`](super::Function::shared_bytes), as lowering leaves that.
    DynamicShared,
}

/// The words through which kernels report to the runtime, by index. All start as zero.
pub mod status {
    use std::ops::Range;

    /// The code of the first fault.
    pub const FAULT: u32 = 0;
    /// The [`Input::LaunchId`](crate::ir::Input::LaunchId) of that fault.
    pub const LAUNCH: u32 = 1;
    /// Has the next three flags, from blocks that may suspend.
    pub const PROGRESS: u32 = 2;
    /// A block must be dispatched again.
    pub const SUSPENDED: u32 = 1;
    /// A thread ran, in such a block or in one of a cluster.
    pub const MOVED: u32 = 2;
    /// A thread spent its whole [`Input::Budget`](crate::ir::Input::Budget).
    pub const SPENT: u32 = 4;
    /// After a deadlock, a bit for each place where threads wait.
    pub const DEADLOCK: Range<u32> = 4..64;
    /// A [`Finding`](crate::ir::memcheck::Finding), if the memory checker made the first fault.
    pub const FINDING: Range<u32> = 64..78;
    /// Locks for accesses that are wider than the device's atomics.
    pub const LOCKS: Range<u32> = 80..144;
}

pub const STATUS_BYTES: u32 = 4 * status::LOCKS.end;
