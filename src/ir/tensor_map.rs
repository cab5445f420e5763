//! Tensor maps, as the host and kernels both write them, and the tiles that they describe.
//!
//! A map is opaque to programs, so the layout is our own. Each field has a word to itself, which a
//! shader can be specialised for, and holds what `tensormap.replace` would be given.

use super::memory::{Access, Space};
use super::{Builder, Operand, Value, Values};

pub const BYTES: usize = 128;
pub const MAX_RANK: usize = 5;

/// The byte offset of each field. Those of the arrays are followed by one entry for each axis.
pub mod field {
    /// 64 bits.
    pub const ADDRESS: u32 = 0;
    /// One less than the number of axes. Programs clear bit 21 here, to work around old drivers.
    pub const RANK: u32 = 8;
    pub const ELEMENT: u32 = 12;
    /// 64 bits each, from the second axis on.
    pub const STRIDES: u32 = 16;
    pub const DIMS: u32 = 48;
    pub const BOX: u32 = 68;
    pub const STEPS: u32 = 88;
    /// Zero, or 1, 2 or 3 for a span of 32, 64 or 128 bytes.
    pub const SWIZZLE: u32 = 108;
    /// 0, 1 or 3 for a swizzle that moves 16, 32 or 64 bytes at a time.
    pub const ATOMICITY: u32 = 112;
    /// One to fill with NaN.
    pub const FILL: u32 = 116;
}

/// The type of a tensor's elements, named and numbered as in PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    U8,
    U16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    /// An f32 whose subnormals a reduction flushes.
    F32Ftz,
    F64,
    Bf16,
    /// An f32 that a load rounds to tf32.
    Tf32,
    /// Both of those.
    Tf32Ftz,
    /// Four bits, with no gaps.
    U4,
}

impl Element {
    /// Each type, in that order.
    pub const ALL: [Self; 14] = {
        use Element::*;
        [U8, U16, U32, I32, U64, I64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz, U4]
    };

    /// Its value as a `CUtensorMapDataType`.
    pub fn cuda_number(self) -> u32 {
        match self {
            Self::F64 => 8,
            Self::Bf16 => 9,
            Self::F32Ftz => 10,
            _ => self as u32,
        }
    }

    /// The size of one element.
    pub fn bits(self) -> u32 {
        match self {
            Self::U4 => 4,
            Self::U8 => 8,
            Self::U16 | Self::F16 | Self::Bf16 => 16,
            Self::U64 | Self::I64 | Self::F64 => 64,
            _ => 32,
        }
    }

    /// Log2 of the bits of the element whose number is `code`.
    pub(crate) fn log_bits(b: &mut Builder, code: Value) -> Value {
        let nibbles = Self::ALL.iter().rev().map(|element| u64::from(element.bits().ilog2()));
        let table = b.b64(nibbles.fold(0, |table, nibble| table << 4 | nibble));
        let code = b.min_u(code, Self::ALL.len() as u32 - 1);
        let place = b.shl(code, 2);
        let entry = b.shr_u(table, place);
        let entry = b.low(entry);
        b.and(entry, 7)
    }
}

/// The fields of a map, as a request takes them.
pub struct MapValues {
    pub address: Value,
    pub element: Value,
    pub swizzle: Value,
    pub atomicity: Value,
    pub fill: Value,
    pub axes: Vec<AxisValues>,
}

#[derive(Clone, Copy)]
pub struct AxisValues {
    pub dim: Value,
    pub extent: Value,
    pub step: Value,
    /// A B64, which is zero for the first axis.
    pub stride: Value,
}

impl MapValues {
    /// Loads the fields from a generic address, in the order that [`Self::split`] expects.
    pub fn load(b: &mut Builder, map: Value, rank: u8) -> Values {
        let load = |b: &mut Builder, offset: u32, bytes| {
            let address = b.add(map, offset);
            b.load_operand(Access::weak(Space::Generic, bytes), address)
        };
        let mut values = Values::from_elem(load(b, field::ADDRESS, 8), 1);
        let scalars = [field::ELEMENT, field::SWIZZLE, field::ATOMICITY, field::FILL];
        values.extend(scalars.map(|offset| load(b, offset, 4)));
        for axis in 0..u32::from(rank) {
            let arrays = [field::DIMS, field::BOX, field::STEPS];
            values.extend(arrays.map(|array| load(b, array + 4 * axis, 4)));
            values.push(if axis == 0 {
                b.b64(0)
            } else {
                load(b, field::STRIDES + 8 * axis - 8, 8)
            });
        }
        values
    }

    /// The map at the start of `values`, and the values after it.
    pub fn split(values: &[Value], rank: u8) -> (Self, &[Value]) {
        let [address, element, swizzle, atomicity, fill] = std::array::from_fn(|it| values[it]);
        let (axes, rest) = values[5..].split_at(4 * usize::from(rank));
        let axes = axes.as_chunks().0.iter();
        let axes =
            axes.map(|&[dim, extent, step, stride]| AxisValues { dim, extent, step, stride });
        (Self { address, element, swizzle, atomicity, fill, axes: axes.collect() }, rest)
    }
}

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
