//! Operands that `wgmma` and `tcgen05` read from shared memory through a descriptor.
//!
//! A matrix is made of *atoms*: eight spans of 16 to 128 bytes, swizzled among themselves. A span is
//! part of one line, or in a transposed matrix has one element from each of several lines. The
//! descriptor gives the distance between atoms in each direction.

use std::ops::Range;

use super::{Element, QUAD, TILE_LINES, Tiles};
use crate::ir::memory::{Access, Space};
use crate::ir::{Builder, Operand, Value, Values};

/// Addresses and distances count pieces of 16 bytes.
const PIECE_BITS: u32 = 4;

/// The start, the leading distance and the high word, kept apart so that each may be a constant.
#[derive(Clone, Copy)]
pub struct Descriptor(pub [Value; 3]);

impl Descriptor {
    /// Only `tcgen05` has these bits of the high word: spans that are swizzled in pieces of 32 bytes,
    /// and a leading distance that is an address.
    pub const WIDE_PIECES: u32 = 1 << 29;
    pub const ABSOLUTE: u32 = 1 << 20;

    pub fn new(b: &mut Builder, low: Value, high: Value) -> Self {
        Self([b.field(low, 0, 14), b.field(low, 16, 14), high])
    }
}

/// The fragments of a matrix, one below another, that a warp loads together.
#[derive(Clone, Copy)]
pub struct SharedFragments {
    pub descriptor: Descriptor,
    pub element: Element,
    pub transposed: bool,
    /// A multiple of a power of two that is no less than the lines of all the fragments.
    pub first_line: Value,
    /// The tiles of lines in a fragment, and the registers of each tile.
    pub stack: u32,
    pub depth: u32,
    /// Whether the device loads [`Tiles`].
    pub by_rows: bool,
}

impl SharedFragments {
    /// The registers of these fragments, of which the first must be even.
    pub fn load(&self, b: &mut Builder, fragments: Range<u32>) -> Values {
        let each = self.stack * self.depth;
        let registers = fragments.start * each..fragments.end * each;
        let is_packed = packed_bits(self.element).is_some();
        if !self.by_rows || is_packed || (self.transposed && self.element.bits() != 16) {
            let (quad, member) = b.quad_place();
            let matrix = self.view(b, quad, member);
            let load = |register| {
                let register = b.b32(register);
                let [lines, words] = self.place(b, register);
                matrix.load(b, lines, words)
            };
            return registers.map(load).collect();
        }
        let four = |first: u32| {
            let count = (registers.end - first).min(4) as u8;
            self.load_tiles(b, first, Tiles { count, transposed: self.transposed })
        };
        registers.clone().step_by(4).flat_map(four).collect()
    }

    /// `first` is the first register of a fragment. A transposed row holds half of a word of each line.
    fn load_tiles(&self, b: &mut Builder, first: u32, tiles: Tiles) -> Values {
        let row = tiles.own_row(b);
        let (register, row) = (b.div_u(row, TILE_LINES), b.rem_u(row, TILE_LINES));
        let [mut line, mut word] = self.place(b, register);
        let mut matrix;
        if self.transposed {
            let (pair, odd, zero) = (b.shr_u(row, 1), b.and(row, 1), b.b32(0));
            word = b.add(word, pair);
            matrix = self.view(b, line, word);
            let second = matrix.offset(b, zero, odd);
            matrix.origin = b.add(matrix.origin, second);
        } else {
            line = b.add(line, row);
            matrix = self.view(b, line, word);
        }
        let first = b.b32(first);
        let [lines, words] = self.place(b, first);
        let address = matrix.address(b, lines, words);
        tiles.load(b, address)
    }

    /// The lines and the words from the first register to this one.
    fn place(&self, b: &mut Builder, register: Value) -> [Value; 2] {
        let (column, tile) = (b.div_u(register, self.stack), b.rem_u(register, self.stack));
        let (fragment, along) = (b.div_u(column, self.depth), b.rem_u(column, self.depth));
        let above = b.mul(fragment, self.stack);
        let tile = b.add(above, tile);
        [b.mul(tile, TILE_LINES), b.mul(along, QUAD)]
    }

    fn view(&self, b: &mut Builder, line: Value, word: Value) -> SharedMatrix {
        let line = b.add(self.first_line, line);
        SharedMatrix::new(b, self.descriptor, self.element, self.transposed, [line, word])
    }
}

/// One thread's view of a matrix, from a word of some line.
pub struct SharedMatrix {
    element: Element,
    transposed: bool,
    /// Log2 of the bytes in a span, and of the spans in an atom.
    span_bits: Value,
    atom_bits: Value,
    /// The bytes to the next atom in the direction of the spans, and across them.
    along: Value,
    across: Value,
    /// An address less `phase`, shifted down by `swizzle_shift`, has the bits to flip under this mask.
    swizzle_mask: Value,
    swizzle_shift: Value,
    phase: Value,
    start: Value,
    /// The distance, before swizzling, to the thread's word or to the piece that it is packed in.
    origin: Value,
    word: Value,
}

impl SharedMatrix {
    pub fn new(
        b: &mut Builder,
        Descriptor([start, leading, high]): Descriptor,
        element: Element,
        transposed: bool,
        [line, word]: [Value; 2],
    ) -> Self {
        let (stride, phase, mode) = (b.field(high, 0, 14), b.field(high, 17, 3), b.shr_u(high, 30));
        let [start, leading, stride] = [start, leading, stride].map(|it| b.shl(it, PIECE_BITS));
        let wide_pieces = b.and(high, Descriptor::WIDE_PIECES);
        let is_wide = b.ne(wide_pieces, 0);
        // Modes 1, 2 and 3 have spans of 8, 4 and 2 pieces, and mode 0 has one.
        let mode = b.select32(is_wide, 1, mode);
        let (negated, is_plain, one) = (b.neg(mode), b.eq(mode, 0), b.b32(1));
        let piece_bits = b.and(negated, 3);
        let span_bits = b.add(piece_bits, PIECE_BITS);
        let (span, piece) = (b.shl(one, span_bits), b.select32(is_wide, 32, 16));
        let swaps = b.and(is_plain, transposed);
        let mut matrix = Self {
            element,
            transposed,
            span_bits,
            atom_bits: b.select32(is_wide, 2, 3),
            along: b.select(swaps, stride, leading),
            across: b.select(swaps, leading, stride),
            swizzle_mask: b.sub(span, piece),
            swizzle_shift: b.select32(is_wide, 2, 3),
            phase: b.shl(phase, 7),
            start,
            origin: start,
            word,
        };
        let word = if packed_bits(element).is_some() { b.and(word, !3) } else { word };
        let inner = b.mul(word, matrix.parts() as u32);
        matrix.origin = matrix.offset(b, line, inner);
        matrix
    }

    /// The word that lies this many lines and words on, as a register would hold it. The thread's
    /// own line must not carry into those.
    pub fn load(&self, b: &mut Builder, lines: impl Operand, words: impl Operand) -> Value {
        let (lines, words, parts) = (b.b32(lines), b.b32(words), self.parts() as u32);
        if let Some(bits) = packed_bits(self.element) {
            let piece = self.address(b, lines, words);
            return self.unpack(b, piece, bits);
        }
        let (access, zero) = (Access::weak(Space::Shared, 4 / self.parts()), b.b32(0));
        (0..parts).fold(zero, |word, part| {
            let first = b.mul(words, parts);
            let inner = b.add(first, part);
            let address = self.address(b, lines, inner);
            let bits = b.load(access, address)[0];
            let placed = b.shl(bits, part * 32 / parts);
            b.or(word, placed)
        })
    }

    /// The loads that make up a word. An *inner* index counts these along a line.
    fn parts(&self) -> u8 {
        if self.transposed { (32 / self.element.bits().max(8)) as u8 } else { 1 }
    }

    fn offset(&self, b: &mut Builder, line: Value, inner: Value) -> Value {
        let (minor, major) = if self.transposed { (line, inner) } else { (inner, line) };
        let byte = b.mul(minor, u32::from(4 / self.parts()));
        let mut term = |index: Value, bits: Value, distance: Value| {
            let atom = b.shr_u(index, bits);
            let (first, one) = (b.mul(atom, distance), b.b32(1));
            let size = b.shl(one, bits);
            let mask = b.sub(size, 1);
            (first, b.and(index, mask))
        };
        let (first, byte) = term(byte, self.span_bits, self.along);
        let (second, span) = term(major, self.atom_bits, self.across);
        let span = b.shl(span, self.span_bits);
        [second, span, byte].into_iter().fold(first, |sum, term| b.add(sum, term))
    }

    /// Whole periods of the swizzle are added after it, so that many loads, and all the stages of a
    /// pipeline, share one swizzled address.
    fn address(&self, b: &mut Builder, lines: Value, inner: Value) -> Value {
        let offset = self.offset(b, lines, inner);
        let (sources, is_swizzled) =
            (b.shl(self.swizzle_mask, self.swizzle_shift), b.ne(self.swizzle_mask, 0));
        let period_mask = b.or(sources, 127);
        let period_mask = b.select(is_swizzled, period_mask, 0);
        let whole_periods = b.not(period_mask);
        let plain = [self.start, offset].into_iter().fold(self.origin, |sum, term| {
            let near = b.and(term, period_mask);
            b.add(sum, near)
        });
        let in_pattern = b.sub(plain, self.phase);
        let flips = b.shr_u(in_pattern, self.swizzle_shift);
        let flips = b.and(flips, self.swizzle_mask);
        let swizzled = b.xor(plain, flips);
        [self.start, offset].into_iter().fold(swizzled, |sum, term| {
            let far = b.and(term, whole_periods);
            b.add(sum, far)
        })
    }

    /// The thread's four elements of a piece, one to a byte.
    fn unpack(&self, b: &mut Builder, piece: Value, bits: u32) -> Value {
        let place = b.and(self.word, 3);
        let first_byte = b.mul(place, 4 * bits / 8);
        let (first, zero) = (b.add(piece, first_byte), b.b32(0));
        let packed = (0..4 * bits / 8).fold(zero, |packed, byte| {
            let address = b.add(first, byte);
            let loaded = b.load(Access::weak(Space::Shared, 1), address)[0];
            let placed = b.shl(loaded, 8 * byte);
            b.or(packed, placed)
        });
        let padding = self.element.small_float().map_or(0, |(_, padding)| padding);
        (0..4).fold(zero, |word, index| {
            let element = b.field(packed, index * bits, bits);
            let placed = b.shl(element, 8 * index + padding);
            b.or(word, placed)
        })
    }
}

/// The width in memory of a type that has a whole byte only in registers. Sixteen such elements lie
/// at the start of each piece.
fn packed_bits(element: Element) -> Option<u32> {
    match element {
        Element::E3m2 | Element::E2m3 => Some(6),
        Element::PaddedE2m1 => Some(4),
        _ => None,
    }
}
