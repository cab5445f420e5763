//! Tensor memory, and the work that a block does on it when one thread asks.
//!
//! Tensor memory has 128 lanes of 32-bit cells. PTX names a cell by a lane in an address's high half
//! and a column in its low half. In [`Space::Tensor`] the cells lie column after column.

use std::ops::{Index, IndexMut};

use super::matrix::{Descriptor, Element};
use super::memory::{Access, Space};
use super::{Builder, Operand, Value};

pub const LANES: u32 = 128;
pub const COLUMNS: u32 = 512;
pub const COLUMN_BYTES: u32 = 4 * LANES;

/// The address of a cell in [`Space::Tensor`].
#[derive(Clone, Copy)]
pub struct Cell(Value);

impl Cell {
    const ACCESS: Access = Access::weak(Space::Tensor, 4);

    /// The cell that a PTX address names.
    pub fn at(b: &mut Builder, address: Value) -> Self {
        let (lane, column) = (b.field(address, 16, LANES.ilog2()), b.field(address, 0, 16));
        Self(b.b32(0)).moved(b, lane, column)
    }

    pub fn moved(self, b: &mut Builder, lanes: impl Operand, columns: impl Operand) -> Self {
        let (lanes, columns) = (b.b32(lanes), b.b32(columns));
        let (down, along) = (b.mul(lanes, 4), b.mul(columns, COLUMN_BYTES));
        let distance = b.add(down, along);
        Self(b.add(self.0, distance))
    }

    pub fn load(self, b: &mut Builder) -> Value {
        b.load(Self::ACCESS, self.0)[0]
    }

    pub fn store(self, b: &mut Builder, word: Value) {
        b.store(Self::ACCESS, self.0, &[word]);
    }
}

/// Work that one thread asks for. Every argument is a B32, and addresses are PTX's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Takes the [`Operands`] of one or more steps, which have the same D.
    Multiply(Multiply),
    /// `address, descriptor...`: copies a matrix from shared memory, with `words` in each row.
    Copy { rows: Rows, words: u8, element: Element },
    /// `address`: in eight columns, each lane but the last of every 32 takes the next lane's cells.
    Shift,
    /// `mbarrier`: arrives there. With a `mask` too, it does so in each block that has a bit in that.
    Commit,
}

/// Which lanes a copy's rows go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    /// Four rows, to one lane in every 32.
    Four,
    /// Each quarter of the lanes gets the 32 rows of this number.
    Quarters([u8; 4]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Multiply {
    pub kind: Kind,
    pub is_a_shared: bool,
    pub is_sparse: bool,
    /// The blocks that have a scale each, or zero.
    pub blocks: u8,
    /// D is first halved this many times.
    pub halvings: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    F16,
    Tf32,
    F8f6f4,
    I8,
    F4,
}

impl Kind {
    /// The types of A and B, with their codes in an instruction descriptor.
    pub fn elements(self) -> &'static [(u32, Element)] {
        use Element::*;
        match self {
            Self::F16 => &[(0, F16), (1, Bf16)],
            Self::Tf32 => &[(2, Tf32)],
            Self::F8f6f4 => &[(0, E4m3), (1, E5m2), (3, E2m3), (4, E3m2), (5, PaddedE2m1)],
            Self::I8 => &[(0, U8), (1, S8)],
            Self::F4 => &[(1, E2m1)],
        }
    }
}

/// The arguments of a product. The fields of its instruction descriptor are kept apart, so that each
/// may be a constant.
#[derive(Clone, Copy)]
pub enum Field {
    /// A [`Descriptor`], or an address and two zeros.
    A = 0,
    B = 3,
    /// A bit for each lane that is left as it was.
    DisabledLanes = 6,
    D = 10,
    Metadata,
    AScales,
    BScales,
    /// The first byte of a cell that holds a scale.
    AScaleByte,
    BScaleByte,
    Rows,
    Columns,
    AType,
    BType,
    /// These are one or zero.
    Adds,
    Negates,
    TransposesA,
    TransposesB,
    Saturates,
    HasF16Sums,
    HasUe8m0Scales,
}

pub struct Operands(pub Vec<Value>);

impl Operands {
    pub const COUNT: usize = Field::HasUe8m0Scales as usize + 1;

    /// The steps of a product with these arguments.
    pub fn split(args: &[Value]) -> Vec<Self> {
        args.chunks(Self::COUNT).map(|step| Self(step.to_vec())).collect()
    }

    pub fn descriptor(&self, field: Field) -> Descriptor {
        Descriptor(self.words(field))
    }

    pub fn words<const N: usize>(&self, first: Field) -> [Value; N] {
        std::array::from_fn(|index| self.0[first as usize + index])
    }

    pub fn set_words(&mut self, first: Field, words: &[Value]) {
        self.0[first as usize..][..words.len()].copy_from_slice(words);
    }
}

impl Index<Field> for Operands {
    type Output = Value;

    fn index(&self, field: Field) -> &Value {
        &self.0[field as usize]
    }
}

impl IndexMut<Field> for Operands {
    fn index_mut(&mut self, field: Field) -> &mut Value {
        &mut self.0[field as usize]
    }
}
