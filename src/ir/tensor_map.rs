//! Tiles of tensors in shared memory.

use super::{Builder, Operand, Value};

/// Where the byte that would lie at a shared `address` lies in a swizzled tile.
///
/// The number of its 128-byte row, under `mask`, flips the number of its 16-byte piece. The mask is
/// 1, 3 or 7 for swizzles of 32, 64 and 128 bytes.
pub fn swizzle(b: &mut Builder, address: Value, mask: impl Operand) -> Value {
    let row = b.shr_u(address, 7);
    let row = b.and(row, mask);
    let flips = b.shl(row, 4);
    b.xor(address, flips)
}
