//! Addresses in the shared memory of a cluster.
//!
//! The top byte of a shared address is zero for the block's own memory, and otherwise one more than
//! the rank of the block that it lies in.

use super::{Axis, Builder, Operand, Special, Value};

const OFFSET_BITS: u32 = 24;

/// The number of blocks in a cluster. Only lowering may ask.
pub fn size(b: &mut Builder) -> Value {
    let [x, y, z] = Axis::ALL.map(|axis| b.special(Special::ClusterDim(axis)));
    let layer = b.mul(x, y);
    b.mul(layer, z)
}

/// The place of an address within its block.
pub fn offset(b: &mut Builder, address: Value) -> Value {
    b.and(address, (1u32 << OFFSET_BITS) - 1)
}

/// The same place in the block of this rank.
pub fn in_block(b: &mut Builder, address: Value, rank: impl Operand) -> Value {
    let (offset, rank) = (offset(b, address), b.b32(rank));
    let number = b.add(rank, 1);
    let top = b.shl(number, OFFSET_BITS);
    b.or(offset, top)
}

/// The rank of the block that an address lies in, given the rank of the caller's own.
pub fn owner(b: &mut Builder, address: Value, own_rank: Value) -> Value {
    let top = b.shr_u(address, OFFSET_BITS);
    let (is_own, rank) = (b.eq(top, 0), b.sub(top, 1));
    b.select(is_own, own_rank, rank)
}
