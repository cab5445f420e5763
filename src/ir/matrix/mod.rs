//! The matrix primitive, and how matrices lie in a warp's registers.
//!
//! [`Product`] builds every other type and depth of PTX's from that primitive.

mod element;
mod product;
mod scaled;
mod shared;
pub mod sparse;
mod staging;
mod tiles;

pub use element::Element;
pub use product::Product;
pub use scaled::{ScaleType, Scales};
pub use shared::{Descriptor, SharedFragments, SharedMatrix};
pub use staging::{Accumulator, Factor, Role, Staging, StagingArea};
pub use tiles::Tiles;

use super::float::Rounding;
use super::sync::Collective;
use super::{Builder, Op, Operand, Value};

/// The lanes that share a line of a tile.
pub const QUAD: u32 = 4;
/// The lines of a tile.
pub const TILE_LINES: u32 = 8;

/// The matrix primitive: `A * B + C`, where A has 16 rows, B has 8 columns, and each of those holds
/// 32 bytes of this type. The operands lie as [`Self::fragments`] says.
///
/// Floats other than F64 are summed in f32, in any order and with any rounding. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mma {
    F16,
    Bf16,
    S8,
    U8,
    /// The low 13 bits of each word are ignored.
    Tf32,
    /// Single bits, whose product is their `and`.
    B1,
    /// A chain of fused multiply-adds. Each number is two words, the low one first.
    F64(Rounding),
}

impl Mma {
    /// The types that a matrix unit may take straight from registers.
    pub const DIRECT: [Self; 4] = [Self::F16, Self::Bf16, Self::S8, Self::U8];
    /// The B32s that a lane holds of A, and of B.
    pub const A_WORDS: usize = 4;
    pub const B_WORDS: usize = 2;

    /// The B32s that a lane holds of C.
    pub fn c_words(self) -> usize {
        if matches!(self, Self::F64(_)) { 8 } else { 4 }
    }

    /// The B32s that a lane holds of all three.
    pub fn words(self) -> usize {
        Self::A_WORDS + Self::B_WORDS + self.c_words()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::S8 => "s8",
            Self::U8 => "u8",
            Self::Tf32 => "tf32",
            Self::B1 => "b1",
            Self::F64(_) => "f64",
        }
    }

    /// The width of an element of A or B.
    pub fn bits(self) -> u32 {
        match self {
            Self::B1 => 1,
            Self::S8 | Self::U8 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::Tf32 => 32,
            Self::F64(_) => 64,
        }
    }

    /// The elements in a row of A.
    pub fn depth(self) -> u32 {
        Self::B_WORDS as u32 * QUAD * u32::BITS / self.bits()
    }

    /// The type in which a matrix unit multiplies this one. A tf32 is the sum of two bf16s.
    pub fn on_unit(self) -> Self {
        if self == Self::Tf32 { Self::Bf16 } else { self }
    }

    /// This type's entry in a table that has one for each of [`Self::DIRECT`].
    pub fn among<T>(self, table: [Option<T>; 4]) -> Option<T> {
        Self::DIRECT.into_iter().zip(table).find(|&(mma, _)| mma == self)?.1
    }

    /// The layouts of A, B and C.
    pub fn fragments(self) -> [Fragment; 3] {
        let (bits, depth) = (self.bits(), self.depth());
        [Fragment::factor(2, depth, bits), Fragment::factor(1, depth, bits), Fragment::sums(2, 8)]
    }
}

/// How a matrix lies in a warp's registers.
///
/// A *line* is a row of A or C, or a column of B. The matrix is cut into tiles of eight lines. Quad
/// `q` of the warp holds line `q` of every tile, and each of its lanes a *run* of that line's
/// elements. A lane's runs come from `stack` tiles that lie one above another, then from the next
/// such stack along the lines, and after `stacks` of those from the lines below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub run: u32,
    pub stack: u32,
    pub stacks: u32,
}

impl Fragment {
    /// A or B, with lines of `length` elements of `bits` each. A run fills a register.
    pub fn factor(stack: u32, length: u32, bits: u32) -> Self {
        let run = u32::BITS.div_ceil(bits);
        Self { run, stack, stacks: length / (QUAD * run) }
    }

    /// C or D, with lines of `length` elements.
    pub fn sums(stack: u32, length: u32) -> Self {
        Self { run: 2, stack, stacks: length / (QUAD * 2) }
    }

    /// The elements that a lane holds of a matrix with this many lines.
    pub fn elements(self, lines: u32) -> u32 {
        lines / TILE_LINES * self.stacks * self.run
    }

    /// The line of a lane's element, and its place along that line.
    pub fn place(self, lane: u32, element: u32) -> (u32, u32) {
        let tile = element / self.run;
        let (stack, height) = (tile / self.stack, tile % self.stack);
        let line = (stack / self.stacks * self.stack + height) * TILE_LINES + lane / QUAD;
        (line, (stack % self.stacks * QUAD + lane % QUAD) * self.run + element % self.run)
    }

    /// The [`Self::place`] of the caller's first element. Its others lie as far from that as lane
    /// 0's do from the corner.
    pub fn first_place(self, b: &mut Builder) -> (Value, Value) {
        let (line, member) = b.quad_place();
        (line, b.mul(member, self.run))
    }
}

impl Builder<'_> {
    /// The value that another lane has, in code that the whole warp runs together.
    pub fn shuffle(&mut self, value: Value, lane: Value) -> Value {
        let everyone = self.b32(u32::MAX);
        self.value(Op::Collective(Collective::Shuffle), &[everyone, value, lane])
    }

    /// The number of the caller's quad in its warp, and the caller's own number in that quad.
    pub fn quad_place(&mut self) -> (Value, Value) {
        let lane = self.lane();
        (self.shr_u(lane, QUAD.ilog2()), self.and(lane, QUAD - 1))
    }

    /// The lane that has this number in this quad.
    pub fn quad_lane(&mut self, quad: Value, member: impl Operand) -> Value {
        let first = self.shl(quad, QUAD.ilog2());
        self.add(first, member)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_agree_with_the_manual() {
        let [a, b, c] = Mma::F16.fragments();
        assert_eq!([0, 3, 4, 7].map(|it| a.place(6, it)), [(1, 4), (9, 5), (1, 12), (9, 13)]);
        assert_eq!([1, 2].map(|it| b.place(6, it)), [(1, 5), (1, 12)]);
        assert_eq!([1, 2].map(|it| c.place(31, it)), [(7, 7), (15, 6)]);
        assert_eq!(Mma::S8.fragments()[0].place(6, 13), (9, 25));
        assert_eq!(Mma::Tf32.fragments()[0].place(6, 2), (1, 6));
    }
}
