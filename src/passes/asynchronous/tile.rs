//! Where each 16-byte piece of a tensor's tile lies, in global and in shared memory.

use super::bulk::{PIECE_BYTES, Piece};
use crate::ir::asynchronous::Extent;
use crate::ir::tensor_map::{self, Element, MapValues};
use crate::ir::{Builder, FaultKind, Function, Value};

/// The most elements that a box has along one axis.
const MAX_EXTENT: u32 = 256;
const GATHERED_ROWS: u32 = 4;
/// Log2 of the bits in a piece.
const LOG_PIECE_BITS: u32 = (8 * PIECE_BYTES).ilog2();

pub(super) struct Tile<'a> {
    pub map: MapValues,
    extent: Extent,
    coordinates: &'a [Value],
    log_bits: Value,
    /// The pieces along the first axis, and the rows along each of the others.
    counts: Vec<Value>,
}

fn rank(extent: Extent) -> u8 {
    if let Extent::Tile { rank } = extent { rank } else { 2 }
}

impl<'a> Tile<'a> {
    /// A map that a kernel wrote may hold anything, so each divisor is kept from zero.
    pub fn new(b: &mut Builder, extent: Extent, args: &'a [Value]) -> Self {
        let (map, coordinates) = MapValues::split(args, rank(extent));
        let log_bits = Element::log_bits(b, map.element);
        let mut counts = Vec::new();
        for (index, axis) in map.axes.iter().enumerate() {
            let elements = b.min_u(axis.extent, MAX_EXTENT);
            let count = match (index, extent) {
                (0, _) => {
                    let bits = b.shl(elements, log_bits);
                    b.shr_u(bits, LOG_PIECE_BITS)
                }
                (_, Extent::Rows) => b.b32(GATHERED_ROWS),
                _ => {
                    let (last, step) = (b.sub(elements, 1), b.max_u(axis.step, 1));
                    let steps = b.div_u(last, step);
                    b.add(steps, 1)
                }
            };
            counts.push(b.max_u(count, 1));
        }
        Self { map, extent, coordinates, log_bits, counts }
    }

    /// What [`Self::pieces`] will fold to, if the map is made of constants that make sense.
    pub fn known_pieces(func: &Function, extent: Extent, args: &[Value]) -> Option<u32> {
        let (map, _) = MapValues::split(args, rank(extent));
        let known = |value| func.as_const(value).filter(|it| (1..=MAX_EXTENT.into()).contains(it));
        let element = Element::ALL.get(func.as_const(map.element)? as usize)?;
        let columns = (known(map.axes[0].extent)? * u64::from(element.bits())) >> LOG_PIECE_BITS;
        let pieces = map.axes[1..].iter().try_fold(columns.max(1), |pieces, axis| match extent {
            Extent::Rows => Some(pieces * u64::from(GATHERED_ROWS)),
            _ => Some(pieces * known(axis.extent)?.div_ceil(known(axis.step)?)),
        });
        pieces?.try_into().ok()
    }

    /// A tile must start at a multiple of 16 bytes.
    pub fn check(&self, b: &mut Builder) {
        let is_misaligned = self.splits_piece(b, self.coordinates[0]);
        b.fault_if(is_misaligned, FaultKind::TensorMap);
    }

    pub fn pieces(&self, b: &mut Builder) -> Value {
        self.counts.iter().fold(b.b32(1), |product, &count| b.mul(product, count))
    }

    /// Whether the tensor's rows end within a piece.
    pub fn is_ragged(&self, b: &mut Builder) -> Value {
        self.splits_piece(b, self.map.axes[0].dim)
    }

    fn splits_piece(&self, b: &mut Builder, elements: Value) -> Value {
        let bits = b.shl(elements, self.log_bits);
        let excess = b.and(bits, 8 * PIECE_BYTES - 1);
        b.ne(excess, 0)
    }

    /// A piece outside the tensor has no bytes, and the address of one inside.
    pub fn piece(&self, b: &mut Builder, index: Value, shared: Value) -> Piece {
        let (column, row) = (b.rem_u(index, self.counts[0]), b.div_u(index, self.counts[0]));
        let piece_bits = b.b32(8 * PIECE_BYTES);
        let per_piece = b.shr_u(piece_bits, self.log_bits);
        let along = b.mul(column, per_piece);
        let (mut is_inside, x, room) = self.locate(b, 0, self.coordinates[0], along);
        let (elements, wide) = (b.min_u(room, per_piece), b.zero_extend(x));
        let (bits, offset) = (b.shl(elements, self.log_bits), b.shl(wide, self.log_bits));
        let (bytes, mut offset) = (b.shr_u(bits, 3), b.shr_u(offset, 3));

        let mut rest = row;
        for (axis, values) in self.map.axes.iter().enumerate().skip(1) {
            let is_last = axis + 1 == self.counts.len();
            let place = if is_last { rest } else { b.rem_u(rest, self.counts[axis]) };
            rest = b.div_u(rest, self.counts[axis]);
            let (start, along) = match self.extent {
                Extent::Rows => (self.gathered_row(b, place), b.b32(0)),
                _ => (self.coordinates[axis], b.mul(place, values.step)),
            };
            let (is_here, coordinate, _) = self.locate(b, axis, start, along);
            is_inside = b.and(is_inside, is_here);
            let coordinate = b.zero_extend(coordinate);
            let distance = b.mul(coordinate, values.stride);
            offset = b.add(offset, distance);
        }
        let offset = b.and(offset, -i64::from(PIECE_BYTES));
        Piece {
            far: b.add(self.map.address, offset),
            shared: self.in_shared(b, shared, column, row),
            bytes: b.select(is_inside, bytes, 0),
        }
    }

    /// Whether `start + along` lies on an axis, it or else zero, and the elements from there on.
    fn locate(
        &self,
        b: &mut Builder,
        axis: usize,
        start: Value,
        along: Value,
    ) -> (Value, Value, Value) {
        // Coordinates are signed, so a negative one is above any such size.
        let (coordinate, size) =
            (b.add(start, along), b.min_u(self.map.axes[axis].dim, 1u32 << 31));
        let (is_inside, last) = (b.lt_u(coordinate, size), b.sub(size, 1));
        let room = b.sub(size, coordinate);
        let coordinate = b.select(is_inside, coordinate, 0);
        // The minimum changes nothing, and tells analyses the range.
        (is_inside, b.min_u(coordinate, last), room)
    }

    fn gathered_row(&self, b: &mut Builder, place: Value) -> Value {
        (1u32..).zip(&self.coordinates[2..]).fold(self.coordinates[1], |chosen, (index, &row)| {
            let is_this = b.eq(place, index);
            b.select(is_this, row, chosen)
        })
    }

    /// A swizzled row takes up the swizzle's whole span, even if it is shorter.
    fn in_shared(&self, b: &mut Builder, start: Value, column: Value, row: Value) -> Value {
        let (one, mode) = (b.b32(1), b.and(self.map.swizzle, 3));
        let span = b.shl(one, mode);
        let pitch = b.max_u(self.counts[0], span);
        let first = b.mul(row, pitch);
        let index = b.add(first, column);
        let offset = b.mul(index, PIECE_BYTES);
        let address = b.add(start, offset);

        // A swizzle of wider units has fewer of them, and flips higher bits.
        let (mask, widening) = (b.sub(span, 1), b.count_ones(self.map.atomicity));
        let widening = b.min_u(widening, 2);
        let mask = b.shr_u(mask, widening);
        let swizzled = tensor_map::swizzle(b, address, mask);
        let flips = b.xor(swizzled, address);
        let flips = b.shl(flips, widening);
        b.xor(address, flips)
    }
}
