//! The shuffle tier of the matrix primitive: each lane fetches its rows and columns and sums them.

use super::lanes::{self, Read};
use crate::ir::sync::{Fragment, Mma};
use crate::ir::{Builder, Value, Values};

/// The lanes that share a row of A, or a column of B.
const QUAD: u32 = 4;

/// `registers` are the lane's A, B and C, and `read` numbers the first two in the same way.
pub(super) fn multiply(b: &mut Builder, kind: Mma, registers: &[Value], read: Read) -> Values {
    b.func.note("matrix tier", "shuffle", b.span);
    let [a_count, b_count, _] = kind.registers();
    let lane = b.lane();
    let (rows_from, place) = (b.and(lane, !(QUAD - 1)), b.and(lane, QUAD - 1));
    let columns_from = b.mul(place, 2 * QUAD);

    // The lanes at one place in their quads hold the same inner indices as one another.
    lanes::fold(b, QUAD, &registers[a_count + b_count..], |b, holder, sums| {
        let mut fetch = |quad: Value, skip: u32, registers: std::ops::Range<usize>| -> Vec<Value> {
            let first = b.add(quad, skip);
            let lane = b.add(first, holder);
            let elements = |register| {
                let word = read(b, register, lane);
                widen(b, kind, word)
            };
            registers.flat_map(elements).collect()
        };
        let a = fetch(rows_from, 0, 0..a_count);
        let columns = [0, QUAD].map(|skip| fetch(columns_from, skip, a_count..a_count + b_count));
        let accumulate = |(index, &sum): (u32, &Value)| {
            let (row, column) = Fragment::C.place(0, index);
            let mut sum = sum;
            for (b_index, &right) in (0..).zip(&columns[column as usize]) {
                let inner = Fragment::B.place(0, b_index).0;
                for (_, &left) in
                    (0..).zip(&a).filter(|(it, _)| Fragment::A.place(0, *it) == (row, inner))
                {
                    sum = b.fma_f32(left, right, sum);
                }
            }
            sum
        };
        (0..).zip(sums).map(accumulate).collect()
    })
}

/// A register's two elements as f32.
fn widen(b: &mut Builder, kind: Mma, word: Value) -> [Value; 2] {
    match kind {
        Mma::F16 => [b.and(word, 0xffff), b.shr_u(word, 16)].map(|half| b.f16_to_f32(half)),
        Mma::Bf16 => [b.shl(word, 16), b.and(word, 0xffff_0000u32)],
    }
}
