//! `malloc` and `free` on the device, without locks.
//!
//! [Chunks](crate::ir::service) are cut from the unused end of the heap, and a freed one goes on a
//! list of its class. A class has many lists, so that few threads contend for each. A list is a
//! Treiber stack, whose head carries a count of changes so that a chunk that leaves and comes back is
//! not mistaken for one that stayed.
//!
//! The heap begins with the number of units cut, the host's word, each class's count of freed
//! chunks, and the lists' heads. A head or a link holds a chunk's row, or zero. Every atomic has 32
//! bits, since wider ones take a lock on many devices.

use smallvec::smallvec;

use crate::ir::memory::{Access, AtomicOp, Scope};
use crate::ir::service::{EXTRA_HEAP_BYTES_AT, MAX_HEAP_BYTES, Service, UNIT_BYTES};
use crate::ir::{Axis, Builder, FaultKind, Input, Op, Special, Value};

const CLASSES: u32 = 32;
const LISTS: u32 = 64;
const COUNTS_AT: u32 = 128;
const HEADS_AT: u32 = COUNTS_AT + 4 * CLASSES;
const FIRST_CHUNK: u32 = HEADS_AT + 4 * CLASSES * LISTS;

/// A header's first word is its class plus this while the chunk is in use, and else zero.
const IN_USE: u32 = 0xa110_c800;
/// Each list has at most one chunk that starts in a *row* of this size, so a row names it.
const ROW_BYTES: u32 = LISTS * UNIT_BYTES;
/// The offset of a header's link.
const LINK_AT: u32 = 4;
/// However many threads race to cut chunks of up to this many units, their sum cannot wrap.
const SMALL_UNITS: u32 = 1 << 11;

const WORD: Access = Access::relaxed_global(4);

fn heap(b: &mut Builder) -> Value {
    b.input64(|half| Input::Service(Service::Malloc, half))
}

fn in_heap(b: &mut Builder, offset: Value, more: u32) -> Value {
    let offset = b.add(offset, more);
    let (heap, offset) = (heap(b), b.zero_extend(offset));
    b.add(heap, offset)
}

fn heap_bytes(b: &mut Builder) -> Value {
    let heap = heap(b);
    let field = b.add(heap, EXTRA_HEAP_BYTES_AT);
    let extra = b.load(WORD, field)[0];
    b.add(extra, Service::Malloc.bytes())
}

/// The address of a class's count, which lags behind its lists and so may be negative.
fn count(b: &mut Builder, class: Value) -> Value {
    let offset = b.mul(class, 4);
    in_heap(b, offset, COUNTS_AT)
}

fn add_to_count(b: &mut Builder, class: Value, change: i32) {
    let (count, change) = (count(b, class), b.b32(change));
    b.atomic(AtomicOp::Add, WORD, count, &[change]);
}

/// The freed chunks of one class whose offsets, in units, leave one remainder.
#[derive(Clone, Copy)]
struct List {
    head: Value,
    remainder: Value,
}

impl List {
    fn new(b: &mut Builder, class: Value, number: Value) -> Self {
        let (first, remainder) = (b.mul(class, LISTS), b.and(number, LISTS - 1));
        let index = b.add(first, remainder);
        let offset = b.mul(index, 4);
        Self { head: in_heap(b, offset, HEADS_AT), remainder }
    }

    /// The bits of a head that hold a row. The others count changes.
    fn row_mask(b: &mut Builder) -> Value {
        let (total, ones) = (heap_bytes(b), b.b32(-1));
        let last = b.sub(total, 1);
        let last_row = b.div_u(last, ROW_BYTES);
        let unused_bits = b.leading_zeros(last_row);
        b.shr_u(ones, unused_bits)
    }

    /// The offset of the list's chunk in a row.
    fn chunk(self, b: &mut Builder, row: Value) -> Value {
        let (start, skipped) = (b.mul(row, ROW_BYTES), b.mul(self.remainder, UNIT_BYTES));
        b.add(start, skipped)
    }

    /// Replaces the first chunk's row with what `replace` makes of it, and returns that row.
    fn update(self, b: &mut Builder, replace: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
        let mask = Self::row_mask(b);
        let old = b.update(WORD, self.head, |b, head| {
            let (first, filled) = (b.and(head, mask), b.or(head, mask));
            b.inst(Op::Fence(Scope::Device), &[]);
            let (replacement, changes) = (replace(b, first), b.add(filled, 1));
            b.inst(Op::Fence(Scope::Device), &[]);
            b.or(changes, replacement)
        });
        b.and(old, mask)
    }

    fn push(self, b: &mut Builder, chunk: Value) {
        self.update(b, |b, first| {
            let link = in_heap(b, chunk, LINK_AT);
            b.store(WORD, link, &[first]);
            b.div_u(chunk, ROW_BYTES)
        });
    }

    /// Takes the first chunk, or gives zero.
    fn pop(self, b: &mut Builder) -> Value {
        let (head, mask) = (b.load(WORD, self.head)[0], Self::row_mask(b));
        let first = b.and(head, mask);
        let may_have_one = b.ne(first, 0);
        let unlink = |b: &mut Builder| {
            let row = self.update(b, |b, first| {
                let (chunk, has_one) = (self.chunk(b, first), b.ne(first, 0));
                let link = in_heap(b, chunk, LINK_AT);
                let next = b.load(WORD, link)[0];
                b.select(has_one, next, 0)
            });
            let (chunk, had_one) = (self.chunk(b, row), b.ne(row, 0));
            smallvec![b.select(had_one, chunk, 0)]
        };
        b.if_else(may_have_one, unlink, |_| smallvec![first])[0]
    }
}

/// Takes a freed chunk of this class, or gives zero. Threads start their search at different lists.
fn reuse(b: &mut Builder, class: Value) -> Value {
    let (count, zero) = (count(b, class), b.b32(0));
    let freed = b.load(WORD, count)[0];
    let may_have_one = b.gt_s(freed, 0);
    let search = |b: &mut Builder| {
        let (thread, block) =
            (b.special(Special::ThreadIndex), b.special(Special::BlockId(Axis::X)));
        let start = b.add(thread, block);
        // A loop that ended on a find would be taken for a wait.
        let chunk = b.fold(LISTS, &[zero], |b, skipped, found| {
            let (is_missing, number) = (b.eq(found[0], 0), b.add(start, skipped));
            let pop = |b: &mut Builder| smallvec![List::new(b, class, number).pop(b)];
            b.if_else(is_missing, pop, |_| found.into())
        })[0];
        let found = b.ne(chunk, 0);
        b.if_then(found, |b| add_to_count(b, class, -1));
        smallvec![chunk]
    };
    b.if_else(may_have_one, search, |_| smallvec![zero])[0]
}

/// Cuts a new chunk of this class, or gives zero.
fn cut(b: &mut Builder, class: Value) -> Value {
    let (heap, one, total) = (heap(b), b.b32(1), heap_bytes(b));
    let (bytes, room) = (b.shl(one, class), b.sub(total, FIRST_CHUNK));
    let [units, room] = [bytes, room].map(|it| b.shr_u(it, UNIT_BYTES.ilog2()));
    let units = b.add(units, 1);
    let claim_after = |b: &mut Builder, used: Value| {
        let end = b.add(used, units);
        let fits = b.le_u(end, room);
        b.select(fits, units, 0)
    };
    // Asking first keeps a request that is too large from using up the room that is left.
    let add = |b: &mut Builder| {
        let used = b.load(WORD, heap)[0];
        let claim = claim_after(b, used);
        smallvec![b.atomic(AtomicOp::Add, WORD, heap, &[claim])]
    };
    let exchange = |b: &mut Builder| {
        smallvec![b.update(WORD, heap, |b, used| {
            let claim = claim_after(b, used);
            b.add(used, claim)
        })]
    };
    let is_small = b.le_u(units, SMALL_UNITS);
    let used = b.if_else(is_small, add, exchange)[0];
    // The count never falls, so whatever did not fit before does not fit now.
    let (claimed, offset) = (claim_after(b, used), b.mul(used, UNIT_BYTES));
    let (fits, chunk) = (b.ne(claimed, 0), b.add(offset, FIRST_CHUNK));
    b.select(fits, chunk, 0)
}

/// Gives null when the heap has no room.
pub fn malloc(b: &mut Builder, asked: Value) -> Value {
    let bytes = b.min_u(asked, MAX_HEAP_BYTES);
    let bytes = b.low(bytes);
    let bytes = b.max_u(bytes, UNIT_BYTES);
    let (last, bits) = (b.sub(bytes, 1), b.b32(32));
    let unused_bits = b.leading_zeros(last);
    let class = b.sub(bits, unused_bits);

    let freed = reuse(b, class);
    let found = b.ne(freed, 0);
    let chunk = b.if_else(found, |_| smallvec![freed], |b| smallvec![cut(b, class)])[0];
    let found = b.ne(chunk, 0);
    let hand_out = |b: &mut Builder| {
        let (header, mark) = (in_heap(b, chunk, 0), b.add(class, IN_USE));
        b.store(WORD, header, &[mark]);
        let pointer = b.add(header, UNIT_BYTES);
        b.inst(Op::Allocated, &[pointer, asked, class])
    };
    b.if_else(found, hand_out, |b| smallvec![b.b64(0)])[0]
}

pub fn free(b: &mut Builder, pointer: Value) {
    let is_given = b.ne(pointer, 0);
    b.if_then(is_given, |b| {
        let (header, heap, total) = (b.sub(pointer, UNIT_BYTES), heap(b), heap_bytes(b));
        let (chunk, total) = (b.sub(header, heap), b.zero_extend(total));
        let is_foreign = b.ge_u(chunk, total);
        b.abort_if(is_foreign, FaultKind::BadFree);
        let (chunk, zero) = (b.low(chunk), b.b32(0));
        let header = in_heap(b, chunk, 0);
        let mark = b.atomic(AtomicOp::Exchange, WORD, header, &[zero]);
        let class = b.sub(mark, IN_USE);
        let is_unmarked = b.ge_u(class, CLASSES);
        b.abort_if(is_unmarked, FaultKind::BadFree);
        let units = b.div_u(chunk, UNIT_BYTES);
        List::new(b, class, units).push(b, chunk);
        add_to_count(b, class, 1);
    });
}
