//! `malloc` and `free` on the device, without locks.
//!
//! A chunk is a header and a power of two of bytes. Chunks are cut from the unused end of the heap,
//! and a freed one goes on the list of its size. Each list is a Treiber stack, whose head carries a
//! count of changes so that a chunk that leaves and comes back is not mistaken for one that stayed.
//!
//! The heap begins with the number of bytes cut, which has 64 bits since threads that race for the
//! last room all add to it. After the host's word come the lists' heads: each is a chunk's offset,
//! or zero, and that count. A chunk's header holds its size's logarithm and the next chunk's offset.

use smallvec::smallvec;

use crate::ir::memory::{Access, AtomicOp, Scope};
use crate::ir::service::{EXTRA_HEAP_BYTES_AT, MAX_HEAP_BYTES, Service};
use crate::ir::{Builder, FaultKind, Input, Op, Value};

const FIRST_CHUNK: u32 = 256;
/// Also the alignment of what `malloc` returns, and its smallest size.
const HEADER_BYTES: u32 = 16;
const NEXT_FIELD: u32 = 8;

const WORD: Access = Access::relaxed_global(4);
const PAIR: Access = Access::relaxed_global(8);

fn heap(b: &mut Builder) -> Value {
    b.input64(|half| Input::Service(Service::Malloc, half))
}

/// The size of the heap, as a B64.
fn heap_bytes(b: &mut Builder) -> Value {
    let heap = heap(b);
    let field = b.add(heap, EXTRA_HEAP_BYTES_AT);
    let extra = b.load(WORD, field)[0];
    let bytes = b.add(extra, Service::Malloc.bytes());
    b.zero_extend(bytes)
}

fn load_pair(b: &mut Builder, address: Value) -> Value {
    let words = b.load(PAIR, address);
    b.pack(words[0], words[1])
}

fn in_heap(b: &mut Builder, offset: Value, field: u32) -> Value {
    let offset = b.add(offset, field);
    let (heap, offset) = (heap(b), b.zero_extend(offset));
    b.add(heap, offset)
}

/// Replaces the first chunk of a list with what `replace` makes of it, and returns that chunk.
fn update_list(
    b: &mut Builder,
    class: Value,
    replace: impl FnOnce(&mut Builder, Value) -> Value,
) -> Value {
    let offset = b.shl(class, 3);
    let list = in_heap(b, offset, 0);
    let head = load_pair(b, list);
    let last = b.repeat(&[head], |b, carried| {
        let (first, changes) = (b.low(carried[0]), b.high(carried[0]));
        b.inst(Op::Fence(Scope::Device), &[]);
        let (replacement, changes) = (replace(b, first), b.add(changes, 1));
        b.inst(Op::Fence(Scope::Device), &[]);
        let new = b.pack(replacement, changes);
        let seen = b.atomic(AtomicOp::CompareExchange, PAIR, list, &[carried[0], new]);
        (b.ne(seen, carried[0]), smallvec![seen])
    });
    b.low(last[0])
}

/// Takes a freed chunk of this class, or gives zero.
fn reuse(b: &mut Builder, class: Value) -> Value {
    let offset = b.shl(class, 3);
    let list = in_heap(b, offset, 0);
    let first = b.load(WORD, list)[0];
    let may_have_one = b.ne(first, 0);
    let pop = |b: &mut Builder| {
        smallvec![update_list(b, class, |b, first| {
            // For an empty list this reads the word after the count of bytes, which is zero.
            let next = in_heap(b, first, NEXT_FIELD);
            b.load(WORD, next)[0]
        })]
    };
    b.if_else(may_have_one, pop, |_| smallvec![first])[0]
}

/// Cuts a new chunk of this class, or gives zero.
fn cut(b: &mut Builder, class: Value) -> Value {
    let (heap, one, total) = (heap(b), b.b64(1), heap_bytes(b));
    let room = b.sub(total, FIRST_CHUNK);
    let size = b.shl(one, class);
    let size = b.add(size, HEADER_BYTES);
    let fits_after = |b: &mut Builder, used: Value| {
        let end = b.add(used, size);
        b.le_u(end, room)
    };
    // Asking first keeps a request that is too large from using up the room that is left.
    let used = load_pair(b, heap);
    let may_fit = fits_after(b, used);
    let claim = b.select(may_fit, size, 0);
    let used = b.atomic(AtomicOp::Add, PAIR, heap, &[claim]);
    let (fits, used) = (fits_after(b, used), b.low(used));
    let (fits, chunk) = (b.and(may_fit, fits), b.add(used, FIRST_CHUNK));
    b.select(fits, chunk, 0)
}

/// Gives null when the heap has no room.
pub fn malloc(b: &mut Builder, bytes: Value) -> Value {
    let bytes = b.min_u(bytes, MAX_HEAP_BYTES);
    let bytes = b.low(bytes);
    let bytes = b.max_u(bytes, HEADER_BYTES);
    let (last, bits) = (b.sub(bytes, 1), b.b32(32));
    let unused_bits = b.leading_zeros(last);
    let class = b.sub(bits, unused_bits);

    let freed = reuse(b, class);
    let found = b.ne(freed, 0);
    let chunk = b.if_else(found, |_| smallvec![freed], |b| smallvec![cut(b, class)])[0];
    let found = b.ne(chunk, 0);
    let hand_out = |b: &mut Builder| {
        let header = in_heap(b, chunk, 0);
        b.store(WORD, header, &[class]);
        smallvec![b.add(header, HEADER_BYTES)]
    };
    b.if_else(found, hand_out, |b| smallvec![b.b64(0)])[0]
}

pub fn free(b: &mut Builder, pointer: Value) {
    let is_given = b.ne(pointer, 0);
    b.if_then(is_given, |b| {
        let (header, heap) = (b.sub(pointer, HEADER_BYTES), heap(b));
        let (chunk, total) = (b.sub(header, heap), heap_bytes(b));
        let is_foreign = b.ge_u(chunk, total);
        b.abort_if(is_foreign, FaultKind::GlobalAddress);
        let (chunk, class) = (b.low(chunk), b.load(WORD, header)[0]);
        update_list(b, class, |b, first| {
            let next = b.add(header, NEXT_FIELD);
            b.store(WORD, next, &[first]);
            chunk
        });
    });
}
