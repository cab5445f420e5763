//! Does bulk copies, with the threads of a team taking their 16-byte pieces in turn.

use super::copies::fill_from;
use super::overlap;
use super::tile::Tile;
use crate::ir::asynchronous::{Bulk, Combine, Extent, Request, Route};
use crate::ir::memory::{Access, Space};
use crate::ir::tensor_map::Element;
use crate::ir::{Builder, FaultKind, Function, Op, Special, Value, Values, cluster, mbarrier};
use crate::lower;
use crate::target::Target;

pub(super) const PIECE_BYTES: u32 = 16;
/// No shared memory holds more, so a longer copy has failed by then.
const MAX_PIECES: u32 = (256 << 10) / PIECE_BYTES;
/// The loads that a thread of a GPU starts before it stores the first.
const MAX_BATCH: u32 = 8;
/// What Hopper fills with, which is a NaN in every float type.
const NAN_FILL: u32 = 0x7ff7_7ff7;

/// The threads that do a copy.
#[derive(Clone, Copy)]
pub(super) struct Team {
    pub index: Value,
    pub size: u32,
}

impl Team {
    pub fn block(b: &mut Builder, threads: u32) -> Self {
        Self { index: b.special(Special::ThreadIndex), size: threads }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub shared: Value,
    /// The address of the copy's other end.
    pub far: Value,
    /// How many of its bytes exist there.
    pub bytes: Value,
}

pub(super) struct Transfer<'a> {
    team: Team,
    bulk: Bulk,
    target: &'a Target,
    /// Without a tile, the far end is a run from `start`.
    tile: Option<Tile<'a>>,
    start: Value,
    element: Value,
    pieces: Value,
}

/// Expands the bulk copies that [`requests`](super::requests) gave to the block. With `overlaps`,
/// those in loops may stay in flight.
pub fn run(func: &mut Function, threads: u32, target: &Target, overlaps: bool) {
    if overlaps {
        overlap::run(func, threads, target);
    }
    let is_bulk = |op| matches!(op, Op::Request(Request::Bulk(_)));
    Builder::rewrite_where(func, is_bulk, |b, _, inst| {
        let Op::Request(Request::Bulk(bulk)) = inst.op else { return None };
        let team = Team::block(b, threads);
        serve(b, team, bulk, &inst.args, target);
        Some(Values::new())
    });
}

pub(super) fn serve(b: &mut Builder, team: Team, bulk: Bulk, args: &[Value], target: &Target) {
    let [shared, barrier, mask] = std::array::from_fn(|index| args[index]);
    let transfer = Transfer::new(b, team, bulk, args, target);
    transfer.check(b);
    match (bulk.route, b.func.peers) {
        (Route::Store, _) => transfer.write(b, shared, mask),
        (Route::Multicast, peers @ 2..) => {
            let (first, end) = (b.b32(0), b.b32(peers));
            b.for_range(first, end, 1, |b, rank| {
                let [shared, barrier] = [shared, barrier].map(|it| cluster::in_block(b, it, rank));
                let is_named = has_bit(b, mask, rank);
                b.if_then(is_named, |b| transfer.fill(b, shared, barrier));
            });
        }
        _ => transfer.fill(b, shared, barrier),
    }
}

/// The pieces that a copy has, if constants say.
pub(super) fn known_pieces(func: &Function, extent: Extent, args: &[Value]) -> Option<u32> {
    let pieces = match extent {
        Extent::Run => func.as_const(args[4])? as u32 / PIECE_BYTES,
        _ => Tile::known_pieces(func, extent, &args[3..])?,
    };
    Some(pieces.min(MAX_PIECES))
}

fn has_bit(b: &mut Builder, mask: Value, place: Value) -> Value {
    let shifted = b.shr_u(mask, place);
    let bit = b.and(shifted, 1);
    b.ne(bit, 0)
}

fn displace(b: &mut Builder, (space, address): (Space, Value), offset: Value) -> Value {
    let offset = if space == Space::Global { b.zero_extend(offset) } else { offset };
    b.add(address, offset)
}

impl<'a> Transfer<'a> {
    pub fn new(
        b: &mut Builder,
        team: Team,
        bulk: Bulk,
        args: &'a [Value],
        target: &'a Target,
    ) -> Self {
        let rest = &args[3..];
        let tile = (bulk.extent != Extent::Run).then(|| Tile::new(b, bulk.extent, rest));
        let (pieces, element) = match &tile {
            Some(tile) => (tile.pieces(b), tile.map.element),
            None => (b.div_u(rest[1], PIECE_BYTES), rest[2]),
        };
        let pieces = match known_pieces(b.func, bulk.extent, args) {
            Some(pieces) => b.b32(pieces),
            None => b.min_u(pieces, MAX_PIECES),
        };
        Self { team, bulk, target, tile, start: rest[0], element, pieces }
    }

    pub fn check(&self, b: &mut Builder) {
        self.tile.iter().for_each(|tile| tile.check(b));
    }

    fn far_space(&self) -> Space {
        if self.bulk.route == Route::Send { Space::Shared } else { Space::Global }
    }

    fn piece(&self, b: &mut Builder, index: Value, shared: Value) -> Piece {
        if let Some(tile) = &self.tile {
            return tile.piece(b, index, shared);
        }
        let offset = b.mul(index, PIECE_BYTES);
        let far = displace(b, (self.far_space(), self.start), offset);
        Piece { shared: b.add(shared, offset), far, bytes: b.b32(PIECE_BYTES) }
    }

    fn for_each_piece(
        &self,
        b: &mut Builder,
        shared: Value,
        visit: impl FnOnce(&mut Builder, Piece),
    ) {
        b.for_range(self.team.index, self.pieces, self.team.size, |b, index| {
            let piece = self.piece(b, index, shared);
            visit(b, piece);
        });
    }

    /// Copies into shared memory, and counts the bytes on its mbarrier.
    fn fill(&self, b: &mut Builder, shared: Value, barrier: Value) {
        match self.bulk.combine {
            Some(combine) => self.for_each_piece(b, shared, |b, piece| {
                self.combine(b, combine, piece.far, (Space::Shared, piece.shared));
            }),
            None => self.load(b, shared),
        }
        // The block's own threads cannot look before the barrier that follows every request.
        if b.func.peers > 1 && self.team.size > 1 {
            b.synchronize();
        }
        self.complete(b, barrier);
    }

    pub fn complete(&self, b: &mut Builder, barrier: Value) {
        let (is_first, bytes) = (b.eq(self.team.index, 0), b.mul(self.pieces, PIECE_BYTES));
        b.if_then(is_first, |b| mbarrier::complete_transaction(b, barrier, bytes));
    }

    fn load(&self, b: &mut Builder, shared: Value) {
        let size = self.team.size;
        let each = b.func.as_const(self.pieces).map_or(2, |pieces| (pieces as u32).div_ceil(size));
        let batch = if self.target.has_wide_subgroups() { each.clamp(1, MAX_BATCH) } else { 1 };
        b.for_range(self.team.index, self.pieces, batch * size, |b, first| {
            let pieces = self.batch(b, first, batch, shared);
            let words = self.fetch(b, &pieces);
            self.deposit(b, &pieces, &words);
        });
    }

    /// A thread's `count` pieces from `first`. Any past the end is the last piece again.
    pub fn batch(&self, b: &mut Builder, first: Value, count: u32, shared: Value) -> Vec<Piece> {
        let last = b.sub(self.pieces, 1);
        let piece = |place: u32| {
            let index = b.add(first, place * self.team.size);
            let index = b.min_u(index, last);
            self.piece(b, index, shared)
        };
        (0..count).map(piece).collect()
    }

    /// A piece that lies outside its tensor is the fill.
    pub fn fetch(&self, b: &mut Builder, pieces: &[Piece]) -> Vec<Value> {
        let access = Access::weak(self.far_space(), PIECE_BYTES as u8);
        let fill = self.fill_word(b);
        let fetch = |piece: &Piece| {
            let (is_inside, fill) = (b.ne(piece.bytes, 0), Values::from_elem(fill, access.words()));
            b.if_else(is_inside, |b| b.load(access, piece.far), |_| fill)
        };
        pieces.iter().flat_map(fetch).collect()
    }

    fn fill_word(&self, b: &mut Builder) -> Value {
        let Some(tile) = &self.tile else { return b.b32(0) };
        let fills_with_nan = b.ne(tile.map.fill, 0);
        b.select32(fills_with_nan, NAN_FILL, 0)
    }

    /// Stores what [`Self::fetch`] gave.
    pub fn deposit(&self, b: &mut Builder, pieces: &[Piece], words: &[Value]) {
        let access = Access::weak(Space::Shared, PIECE_BYTES as u8);
        let fill = self.fill_word(b);
        for (piece, words) in pieces.iter().zip(words.chunks(access.words())) {
            let words = match &self.tile {
                Some(tile) => as_loaded(b, tile, words, piece.bytes, fill),
                None => words.into(),
            };
            b.store(access, piece.shared, &words);
        }
    }

    /// Copies out of shared memory, leaving alone the bytes that `mask` does not name. As on Hopper,
    /// a piece in which a tensor's row ends is written whole.
    fn write(&self, b: &mut Builder, shared: Value, mask: Value) {
        self.for_each_piece(b, shared, |b, Piece { shared, far, bytes }| {
            let (to, is_inside) = ((Space::Global, far), b.ne(bytes, 0));
            let copy = |b: &mut Builder, width: u32, offset: Value| {
                let (from, to) = (b.add(shared, offset), displace(b, to, offset));
                let words = b.load(Access::weak(Space::Shared, width as u8), from);
                b.store(Access::weak(Space::Global, width as u8), to, &words);
            };
            let (start, end) = (b.b32(0), b.b32(PIECE_BYTES));
            b.if_then(is_inside, |b| match self.bulk.combine {
                Some(combine) => self.combine(b, combine, shared, to),
                None if b.func.as_const(mask) == Some(u16::MAX.into()) => {
                    copy(b, PIECE_BYTES, start)
                }
                None => b.for_range(start, end, 1, |b, offset| {
                    let is_named = has_bit(b, mask, offset);
                    b.if_then(is_named, |b| copy(b, 1, offset));
                }),
            });
        });
    }

    /// Combines the elements of a piece of shared memory with those at `to`.
    fn combine(&self, b: &mut Builder, combine: Combine, from: Value, to: (Space, Value)) {
        let known = b.func.as_const(self.element);
        let mut is_unsuited = b.pred(true);
        for element in Element::ALL {
            if !lower::combinable(combine, element) || known.is_some_and(|it| it != element as u64)
            {
                continue;
            }
            let (is_this, width) = (b.eq(self.element, element as u32), element.bits() / 8);
            is_unsuited = b.xor(is_unsuited, is_this);
            b.if_then(is_this, |b| {
                let (start, end) = (b.b32(0), b.b32(PIECE_BYTES));
                b.for_range(start, end, width, |b, offset| {
                    let (from, address) = (b.add(from, offset), displace(b, to, offset));
                    let operand = b.load_operand(Access::weak(Space::Shared, width as u8), from);
                    lower::combine(b, (combine, element), (to.0, address), operand);
                });
            });
        }
        b.fault_if(is_unsuited, FaultKind::TensorMap);
    }
}

/// What a load of a tile makes of the `words` at a piece that has `bytes` in the tensor.
fn as_loaded(b: &mut Builder, tile: &Tile, words: &[Value], bytes: Value, fill: Value) -> Values {
    let place = b.sub(tile.map.element, Element::Tf32 as u32);
    let is_tf32 = b.le_u(place, Element::Tf32Ftz as u32 - Element::Tf32 as u32);
    let words = b.if_else(
        is_tf32,
        |b| words.iter().map(|&word| round_to_tf32(b, word)).collect(),
        |_| words.into(),
    );
    // Rounding changes a NaN fill.
    let is_ragged = tile.is_ragged(b);
    let needs_fill = b.or(is_ragged, is_tf32);
    b.if_else(needs_fill, |b| fill_from(b, &words, bytes, fill), |_| words.clone())
}

/// To nearest, and to even in a tie.
fn round_to_tf32(b: &mut Builder, word: Value) -> Value {
    const DROPPED_BITS: u32 = 13;
    const DROPPED: u32 = (1 << DROPPED_BITS) - 1;
    let (kept, magnitude) = (b.shr_u(word, DROPPED_BITS), b.and(word, i32::MAX));
    let (odd, is_nan) = (b.and(kept, 1), b.gt_u(magnitude, f32::INFINITY.to_bits()));
    let half = b.add(odd, DROPPED / 2);
    let rounded = b.add(word, half);
    let rounded = b.select32(is_nan, i32::MAX, rounded);
    b.and(rounded, !DROPPED)
}
