//! `mma.m8n8k4` of f16, in which each of four pairs of quads has a product of its own.
//!
//! Quad `q` is paired with quad `q + 4`. The first has lines 0 to 3 of each matrix.

use super::{Context, Form, Result, register_type};
use crate::ir::matrix::{Element, QUAD};
use crate::ir::{Builder, Value, Values};
use crate::lower::Ty;

const SUMS: u32 = 8;

#[derive(Clone, Copy)]
struct Factor<'v> {
    registers: &'v [Value],
    /// Whether a lane holds one line, and not one inner index of four lines.
    holds_line: bool,
}

pub(super) fn mma(cx: &mut Context, form: Form) -> Result {
    let [d, a, b, c] = cx.operands()?;
    let (a, b) = (cx.read_vector(a, Ty::B32, 2)?, cx.read_vector(b, Ty::B32, 2)?);
    let c = cx.read_vector(c, register_type(form.c), (SUMS * form.c.bits() / 32) as usize)?;
    let left = Factor { registers: &a, holds_line: form.row_major[0] };
    let right = Factor { registers: &b, holds_line: !form.row_major[1] };
    let span = cx.span;
    cx.func.note("matrix tier", "shuffle, for m8n8k4 of f16", span);

    let mut sums = form.c.unpack_sums(cx, &c);
    if form.c != form.d {
        sums = as_singles(cx, &sums);
    }
    let sums = cx.fold(QUAD, &sums, |b, inner, sums| {
        let (rows, columns) = lines(b, form.d);
        let rows: Values = rows.iter().map(|&row| left.element(b, row, inner)).collect();
        let columns: Values = columns.iter().map(|&it| right.element(b, it, inner)).collect();
        let accumulate = |(index, &sum): (usize, &Value)| {
            let (row, column) =
                if form.d == Element::F16 { (0, index) } else { single_place(index) };
            b.fma_f32(rows[row], columns[column], sum)
        };
        sums.iter().enumerate().map(accumulate).collect()
    });
    let results = form.d.pack_sums(cx, &sums);
    cx.write_vector(d, register_type(form.d), &results)
}

/// Which of its lane's rows and columns an f32 sum has.
fn single_place(index: usize) -> (usize, usize) {
    (index / 2 % 2, index / 4 * 2 + index % 2)
}

/// The rows and the columns of the caller's sums.
fn lines(b: &mut Builder, sums: Element) -> (Values, Values) {
    let (quad, member) = b.quad_place();
    let first = b.and(quad, 4);
    if sums == Element::F16 {
        return ([b.or(first, member)][..].into(), (0..SUMS).map(|it| b.b32(it)).collect());
    }
    let (row, column) = (b.and(member, 1), b.and(member, 2));
    let row = b.or(first, row);
    ([0, 2].map(|it| b.or(row, it))[..].into(), [0, 1, 4, 5].map(|it| b.or(column, it)).into())
}

/// The lane of the caller's pair that has this number in the quad that holds `line`.
fn holder(b: &mut Builder, line: Value, member: Value) -> Value {
    let (quad, _) = b.quad_place();
    let (pair, side, member) = (b.and(quad, 3), b.and(line, 4), b.and(member, 3));
    let quad = b.or(pair, side);
    b.quad_lane(quad, member)
}

/// Moves sums from where f16 accumulators lie to where f32 ones do.
fn as_singles(b: &mut Builder, sums: &[Value]) -> Values {
    let (rows, columns) = lines(b, Element::F32);
    let is_left = b.eq(columns[0], 0);
    let fetch = |index: usize| {
        let row = rows[single_place(index).0];
        let lane = holder(b, row, row);
        let [left, right] = [0, 2].map(|skip| b.shuffle(sums[index & 5 | skip], lane));
        b.select(is_left, left, right)
    };
    (0..sums.len()).map(fetch).collect()
}

impl Factor<'_> {
    /// An element as f32.
    fn element(self, b: &mut Builder, line: Value, inner: Value) -> Value {
        let (member, index) = if self.holds_line { (line, inner) } else { (inner, line) };
        let lane = holder(b, line, member);
        let [low, high] = [0, 1].map(|it| b.shuffle(self.registers[it], lane));
        let (register, half) = (b.and(index, 2), b.and(index, 1));
        let (is_low, shift) = (b.eq(register, 0), b.shl(half, 4));
        let word = b.select(is_low, low, high);
        let bits = b.shr_u(word, shift);
        b.f16_to_f32(bits)
    }
}
