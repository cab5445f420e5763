//! Sparse matrices, which are multiplied as dense ones once their zeros are put back.
//!
//! A row is cut into chunks of four *units*, of which two are stored, and four bits of metadata give
//! their places. A unit is 16 bits for types at least that wide, and otherwise a byte.

use super::{Element, QUAD};
use crate::ir::{Builder, Value, Values};

fn unit_bits(element: Element) -> u32 {
    element.bits().clamp(8, 16)
}

/// The number of values that the sparsity selector may take, for A in this many registers.
pub fn selectors(element: Element, registers: usize) -> u32 {
    unit_bits(element) / 2 / registers as u32
}

/// The dense registers of A, which are twice as many as the `stored` ones.
pub fn expand(
    b: &mut Builder,
    element: Element,
    stored: &[Value],
    metadata: Value,
    selector: u32,
) -> Values {
    let (unit, (quad, member)) = (unit_bits(element), b.quad_place());
    let spans = stored.len() as u32 / 2;
    let mut dense = Values::new();
    // The registers that a quad stores for one row span two dense registers.
    for (span, rows) in (selector * spans..).zip(stored.chunks(2)) {
        let row_metadata = [0, 1].map(|row| {
            let (holder, shift) = if unit == 16 { (span, 16 * row) } else { (2 * span + row, 0) };
            let lane = b.quad_lane(quad, holder);
            let word = b.shuffle(metadata, lane);
            b.shr_u(word, shift)
        });
        for register in 0..2 {
            let word_index = b.add(member, register * QUAD);
            let holder = b.shr_u(word_index, 1);
            let lane = b.quad_lane(quad, holder);
            for (&row, metadata) in rows.iter().zip(row_metadata) {
                let units = b.shuffle(row, lane);
                dense.push(dense_word(b, unit, units, metadata, word_index));
            }
        }
    }
    dense
}

/// Word `index` of a span, from the stored word that holds its units.
fn dense_word(b: &mut Builder, unit: u32, stored: Value, metadata: Value, index: Value) -> Value {
    let odd = b.and(index, 1);
    let (chunk, units) = if unit == 16 {
        (b.shr_u(index, 1), stored)
    } else {
        let shift = b.shl(odd, 4);
        (index, b.shr_u(stored, shift))
    };
    let shift = b.shl(chunk, 2);
    let places = b.shr_u(metadata, shift);
    let [first, second] = [0, 1].map(|which| {
        let (value, place) = (b.shr_u(units, which * unit), b.shr_u(places, 2 * which));
        let (value, place) = (b.and(value, (1u32 << unit) - 1), b.and(place, 3));
        let start = b.mul(place, unit);
        let (word, shift) = (b.shr_u(start, 5), b.and(start, 31));
        let placed = b.shl(value, shift);
        let is_here = if unit == 16 { b.eq(word, odd) } else { b.pred(true) };
        b.select(is_here, placed, 0)
    });
    b.or(first, second)
}
