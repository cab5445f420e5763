//! The shuffle tier of the matrix primitive: each lane fetches its rows and columns and sums them.

use smallvec::smallvec;

use super::lanes::Read;
use crate::ir::float::{Format, Kind};
use crate::ir::matrix::{Mma, QUAD, TILE_LINES, Tiles};
use crate::ir::{Builder, Value, Values};

const FACTOR_WORDS: usize = Mma::A_WORDS + Mma::B_WORDS;

/// `registers` are the lane's A, B and C, and `read` numbers the first two in the same way.
pub(super) fn multiply(b: &mut Builder, mma: Mma, registers: &[Value], read: Read) -> Values {
    b.func.note("matrix tier", format!("shuffle, for {}", mma.name()), b.span);
    let (row, first_column) = mma.fragments()[2].first_place(b);
    let columns = [first_column, b.add(first_column, 1)];
    let sums = numbers(b, mma, &registers[FACTOR_WORDS..]);

    // The lanes at one place in their quads hold the same inner indices as one another.
    let sums = b.fold(QUAD, &sums, |b, member, sums| {
        let mut operands = Values::new();
        let column_words = columns.map(|column| (column, Mma::A_WORDS..FACTOR_WORDS));
        for (line, words) in std::iter::once((row, 0..Mma::A_WORDS)).chain(column_words) {
            let lane = b.quad_lane(line, member);
            operands.extend(words.map(|word| read(b, word, lane)));
        }
        operands.extend_from_slice(sums);
        let step = |b: &mut Builder, operands: &[Value]| accumulate(b, mma, operands);
        match mma {
            Mma::F64(_) => step(b, &operands),
            _ => b.in_subroutine(format!("multiply_{}", mma.name()), &operands, step),
        }
    });
    match mma {
        Mma::F64(_) => sums.into_iter().flat_map(|sum| [b.low(sum), b.high(sum)]).collect(),
        _ => sums,
    }
}

/// Adds one lane's share of the inner indices. `operands` are its words of A, those of B for each of
/// two columns, and then the sums.
fn accumulate(b: &mut Builder, mma: Mma, operands: &[Value]) -> Values {
    let [a_layout, b_layout, c_layout] = mma.fragments();
    let (rows, rest) = operands.split_at(Mma::A_WORDS);
    let (columns, sums) = rest.split_at(2 * Mma::B_WORDS);
    let mut runs = |words: &[Value]| -> Vec<Values> {
        numbers(b, mma, words).into_iter().map(|run| terms(b, mma, run)).collect()
    };
    let rows = runs(rows);
    let columns: Vec<_> = columns.chunks(Mma::B_WORDS).map(runs).collect();
    let add_products = |(index, &sum): (u32, &Value)| {
        let (row, column) = c_layout.place(0, index);
        let left = (0..b_layout.stacks)
            .flat_map(|stack| &rows[(stack * a_layout.stack + row / TILE_LINES) as usize]);
        let pairs = left.zip(columns[column as usize].iter().flatten());
        pairs.fold(sum, |sum, (&left, &right)| multiply_add(b, mma, left, right, sum))
    };
    (0..).zip(sums).map(add_products).collect()
}

/// `read` numbers the words of a lane's row.
pub(super) fn distribute(b: &mut Builder, tiles: Tiles, read: Read) -> Values {
    let (line, first) = Mma::F16.fragments()[1].first_place(b);
    let register = |tile: u32| {
        let [low, high] = [0, 1].map(|half| {
            let along = b.add(first, half);
            let (row, place) = if tiles.transposed { (along, line) } else { (line, along) };
            let (lane, wanted) = (b.add(row, tile * TILE_LINES), b.shr_u(place, 1));
            let word = (1..Tiles::ROW.words()).fold(read(b, 0, lane), |chosen, index| {
                let (word, is_wanted) = (read(b, index, lane), b.eq(wanted, index as u32));
                b.select(is_wanted, word, chosen)
            });
            let odd = b.and(place, 1);
            let shift = b.shl(odd, 4);
            b.shr_u(word, shift)
        });
        let (low, high) = (b.and(low, 0xffff), b.shl(high, 16));
        b.or(low, high)
    };
    (0..tiles.count.into()).map(register).collect()
}

/// Joins the halves of each f64.
fn numbers(b: &mut Builder, mma: Mma, words: &[Value]) -> Values {
    match mma {
        Mma::F64(_) => words.chunks(2).map(|halves| b.pack(halves[0], halves[1])).collect(),
        _ => words.into(),
    }
}

/// A run's elements, as [`multiply_add`] takes them.
fn terms(b: &mut Builder, mma: Mma, run: Value) -> Values {
    match mma {
        Mma::F16 => [run, b.shr_u(run, 16)].map(|half| b.f16_to_f32(half))[..].into(),
        Mma::Bf16 => smallvec![b.shl(run, 16), b.and(run, 0xffff_0000_u32)],
        Mma::Tf32 => smallvec![b.and(run, 0xffff_e000_u32)],
        Mma::S8 | Mma::U8 => {
            let raised = [24, 16, 8, 0].map(|shift| b.shl(run, shift));
            raised.map(|it| if mma == Mma::S8 { b.shr_s(it, 24) } else { b.shr_u(it, 24) }).into()
        }
        Mma::B1 | Mma::F64(_) => smallvec![run],
    }
}

fn multiply_add(b: &mut Builder, mma: Mma, left: Value, right: Value, sum: Value) -> Value {
    let product = match mma {
        Mma::F16 | Mma::Bf16 | Mma::Tf32 => return b.fma_f32(left, right, sum),
        Mma::F64(rounding) => {
            return b.float(Format::F64.op(Kind::Fma).rounded(rounding), &[left, right, sum]);
        }
        Mma::S8 | Mma::U8 => b.mul(left, right),
        Mma::B1 => {
            let both = b.and(left, right);
            b.count_ones(both)
        }
    };
    b.add(sum, product)
}
