//! Moves a fragment between registers and rows in memory, wherever those rows are.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::Context;
use crate::ir::matrix::{Fragment, TILE_LINES, Tiles};
use crate::ir::memory::{Access, Space};
use crate::ir::{Builder, Type, Value, Values};

pub(super) struct Transfer {
    pub fragment: Fragment,
    pub lines: u32,
    /// An element's width in a register, and in memory, where it may be less.
    pub bits: u32,
    pub stored_bits: u32,
    /// Whether a row in memory runs across the fragment's lines, and not along one.
    pub transposed: bool,
    pub space: Space,
}

/// Gives the address of a row, which is a multiple of 4 and of the size of a run.
pub(super) type Rows<'r> = &'r dyn Fn(&mut Builder, Value) -> Value;

/// Elements that one access moves.
struct Piece {
    row: Value,
    /// The start of the piece in its row: a number of bits for each lane, and more for all.
    start: (Value, u32),
    bits: u32,
}

impl Piece {
    /// The address of the unit of this many bits in which the piece starts, and where in it.
    fn locate(&self, b: &mut Builder, unit: u32) -> (Value, Value) {
        let (own, common) = self.start;
        let (units, bit) = (common / unit, b.add(own, common % unit));
        let (unit_start, shift) = (b.and(bit, !(unit - 1)), b.and(bit, unit - 1));
        let mut offset = b.shr_u(unit_start, 3);
        if b.ty(self.row) == Type::B64 {
            offset = b.zero_extend(offset);
        }
        let address = b.add(self.row, offset);
        (b.add(address, units * unit / 8), shift)
    }
}

impl Transfer {
    fn pieces(&self, b: &mut Builder, rows: Rows) -> Vec<Piece> {
        let is_contiguous = !self.transposed && self.bits == self.stored_bits;
        let count = if is_contiguous { self.fragment.run } else { 1 };
        let (line, along) = self.fragment.first_place(b);
        let (first_row, first) = if self.transposed { (along, line) } else { (line, along) };
        let own_bits = b.mul(first, self.stored_bits);
        let mut addresses = FxHashMap::default();
        let piece = |element| {
            let (line, along) = self.fragment.place(0, element);
            let (skip, column) = if self.transposed { (along, line) } else { (line, along) };
            let row = *addresses.entry(skip).or_insert_with(|| {
                let row = b.add(first_row, skip);
                rows(b, row)
            });
            Piece {
                row,
                start: (own_bits, column * self.stored_bits),
                bits: count * self.stored_bits,
            }
        };
        (0..self.fragment.elements(self.lines)).step_by(count as usize).map(piece).collect()
    }

    /// The caller's registers, as words.
    pub fn load(&self, cx: &mut Context, rows: Rows) -> Values {
        // Elsewhere one narrow access would narrow all the others to the same memory.
        let has_narrow = cx.target.has_overlapping_views(self.space);
        let (mut words, mut filled) = (Values::new(), 0);
        for piece in self.pieces(cx, rows) {
            if piece.bits >= 32 {
                words.extend(self.load_exactly(cx, &piece));
                continue;
            }
            let element = match has_narrow && piece.bits >= 8 {
                true => self.load_exactly(cx, &piece)[0],
                false => self.load_from_words(cx, &piece),
            };
            let placed = cx.shl(element, filled);
            let earlier = if filled == 0 { None } else { words.pop() };
            words.push(earlier.map_or(placed, |earlier| cx.or(earlier, placed)));
            filled = (filled + self.bits) % 32;
        }
        words
    }

    /// The same, for rows that are aligned to the size of a lane's registers. Where that is 16 bytes,
    /// the device's own `ldmatrix` may serve.
    pub fn load_aligned(&self, cx: &mut Context, rows: Rows) -> Values {
        let tiles = Tiles { count: 4, transposed: self.transposed };
        let (elements, at_once) = (self.fragment.elements(self.lines), 2 * u32::from(tiles.count));
        let has_tiles = (self.space, self.bits) == (Space::Shared, 16) && elements % at_once == 0;
        if !has_tiles || cx.target.tile_loads().is_none() {
            return self.load(cx, rows);
        }
        // The row and column in memory at which an element of the first lane lies.
        let corner = |element| {
            let (line, along) = self.fragment.place(0, element);
            if self.transposed { [along, line] } else { [line, along] }
        };
        let own = tiles.own_row(cx);
        let (tile, within) = (cx.div_u(own, TILE_LINES), cx.rem_u(own, TILE_LINES));
        let (odd, upper) = (cx.and(tile, 1), cx.shr_u(tile, 1));
        let [row, column] = [0, 1].map(|axis| {
            let (near, far) = (cx.mul(odd, corner(2)[axis]), cx.mul(upper, corner(4)[axis]));
            cx.add(near, far)
        });
        let (row, offset) = (cx.add(row, within), cx.mul(column, 2));
        let load = |first| {
            let [skipped, column] = corner(first);
            let row = cx.add(row, skipped);
            let start = rows(cx, row);
            let start = cx.add(start, offset);
            let address = cx.add(start, 2 * column);
            tiles.load(cx, address)
        };
        (0..elements).step_by(at_once as usize).flat_map(load).collect()
    }

    fn access(&self, bits: u32) -> Access {
        Access::weak(self.space, (bits / 8) as u8)
    }

    fn load_exactly(&self, b: &mut Builder, piece: &Piece) -> Values {
        let (address, _) = piece.locate(b, piece.bits);
        b.load(self.access(piece.bits), address)
    }

    fn load_from_words(&self, b: &mut Builder, piece: &Piece) -> Value {
        let (address, shift) = piece.locate(b, 32);
        let word = b.load(self.access(32), address)[0];
        let lowered = if piece.bits.is_power_of_two() {
            b.shr_u(word, shift)
        } else {
            // Rows of such elements end in a word of padding.
            let next = b.add(address, 4);
            let next = b.load(self.access(32), next)[0];
            let both = b.pack(word, next);
            let lowered = b.shr_u(both, shift);
            b.low(lowered)
        };
        b.and(lowered, (1u32 << piece.bits) - 1)
    }

    pub fn store(&self, b: &mut Builder, rows: Rows, words: &[Value]) {
        for (index, piece) in (0..).zip(self.pieces(b, rows)) {
            let (first, shift) = ((index * piece.bits / 32) as usize, index * piece.bits % 32);
            let access = self.access(piece.bits);
            let values: Values = match shift {
                0 => words[first..first + access.words()].into(),
                _ => smallvec![b.shr_u(words[first], shift)],
            };
            let (address, _) = piece.locate(b, piece.bits);
            b.store(access, address, &values);
        }
    }
}
