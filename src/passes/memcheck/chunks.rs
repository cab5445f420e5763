//! Follows what kernels get from `malloc`, in the heap's [index](crate::ir::memcheck).

use smallvec::smallvec;

use super::extents::{Extent, load64, table};
use crate::ir::memcheck::{HEAP_ADDRESS_AT, INDEX_ENTRY_BYTES};
use crate::ir::memory::{Access, Space};
use crate::ir::service::{SPARE_WORD_AT, UNIT_BYTES};
use crate::ir::{Builder, Value};

const WORD: Access = Access::weak(Space::Global, INDEX_ENTRY_BYTES as u8);

/// The address of the index's word for the unit at `offset` in the heap, or else for its last.
fn entry(b: &mut Builder, heap: Extent, offset: Value) -> Value {
    let (size, unit) = (b.low(heap.size), b.div_u(offset, UNIT_BYTES));
    let units = b.div_u(size, UNIT_BYTES + INDEX_ENTRY_BYTES);
    let (index, last) = (b.mul(units, UNIT_BYTES), b.sub(units, 1));
    let unit = b.min_u(unit, last);
    let skipped = b.mul(unit, INDEX_ENTRY_BYTES);
    let place = b.add(index, skipped);
    at(b, heap, place)
}

fn at(b: &mut Builder, heap: Extent, offset: Value) -> Value {
    let offset = b.zero_extend(offset);
    b.add(heap.start, offset)
}

/// Notes the operands of an [`Op::Allocated`](crate::ir::Op::Allocated).
pub fn record(b: &mut Builder, pointer: Value, bytes: Value, class: Value) {
    let heap = Extent::nearest(b, pointer);
    let (offset, one) = (b.sub(pointer, heap.start), b.b32(1));
    let (offset, capacity) = (b.low(offset), b.shl(one, class));
    let (chunk, end) = (b.sub(offset, UNIT_BYTES), b.add(offset, capacity));
    let (header, bytes) = (at(b, heap, chunk), b.low(bytes));
    let field = b.add(header, SPARE_WORD_AT);
    b.store(WORD, field, &[bytes]);
    b.for_range(chunk, end, UNIT_BYTES, |b, unit| {
        let place = entry(b, heap, unit);
        b.store(WORD, place, &[chunk]);
    });
}

/// The chunk in or beside which an address lies, if `whole` is the heap. Else `whole`.
pub fn narrow(b: &mut Builder, whole: Extent, address: Value) -> Extent {
    let table = table(b);
    let field = b.add(table, HEAP_ADDRESS_AT);
    let heap = load64(b, Space::Global, field);
    let in_chunk = |b: &mut Builder| {
        // The first half of a header counts with the chunk before it.
        let offset = b.sub(address, heap);
        let offset = b.low(offset);
        let key = b.sub(offset, UNIT_BYTES / 2);
        let place = entry(b, whole, key);
        let chunk = b.load(WORD, place)[0];
        let header = at(b, whole, chunk);
        let [mark, bytes] = [0, SPARE_WORD_AT].map(|field| {
            let field = b.add(header, field);
            b.load(WORD, field)[0]
        });
        let (bytes, is_freed, is_cut) = (b.zero_extend(bytes), b.eq(mark, 0), b.ne(chunk, 0));
        let (complement, start) = (b.not(bytes), b.add(header, UNIT_BYTES));
        let size = b.select(is_freed, complement, bytes);
        smallvec![b.select(is_cut, start, 0), b.select(is_cut, size, 0)]
    };
    let is_heap = b.eq(whole.start, heap);
    let found = b.if_else(is_heap, in_chunk, |_| smallvec![whole.start, whole.size]);
    Extent { start: found[0], size: found[1], ..whole }
}
