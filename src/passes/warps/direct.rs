//! The direct tier of the matrix primitive: a lane's registers go straight to the matrix unit.

use crate::ir::float::{Format, Kind, Layout, Relation};
use crate::ir::matrix::Mma;
use crate::ir::sync::SubgroupOp;
use crate::ir::{Builder, Op, Value, Values};
use crate::target::DirectMatrices;

/// `None` if the unit lacks the type.
pub(super) fn multiply(
    b: &mut Builder,
    unit: DirectMatrices,
    mma: Mma,
    words: &[Value],
) -> Option<Values> {
    let native = mma.on_unit();
    native.among(unit)?;
    b.func.note("matrix tier", format!("direct, for {}", mma.name()), b.span);
    let op = Op::Subgroup(SubgroupOp::Mma(native));
    if mma != Mma::Tf32 {
        return Some(b.inst(op, words));
    }
    // With each tf32 in two parts, (a + a')(b + b') is (ab + a'b) + (ab' + a'b').
    let (factors, sums) = words.split_at(Mma::A_WORDS + Mma::B_WORDS);
    let split = |(index, &word)| split(b, word, index < Mma::A_WORDS);
    let (first, second): (Values, Values) = factors.iter().enumerate().map(split).unzip();
    let sums = b.inst(op, &[&second, sums].concat());
    Some(b.inst(op, &[first, sums].concat()))
}

/// The pairs of bf16s that stand for a tf32 of A or of B in the two products.
///
/// An infinity or a NaN is only in the upper half of the first pair. There it meets only the other
/// factor's high part, since its product with a low part of zero would be a NaN.
fn split(b: &mut Builder, word: Value, is_of_a: bool) -> (Value, Value) {
    let keeping = |layout: Layout| u32::MAX << (Layout::F32.fraction_bits - layout.fraction_bits);
    let (whole, high) = (b.and(word, keeping(Layout::TF32)), b.and(word, keeping(Layout::BF16)));
    let negated = b.float(Format::F32.op(Kind::Neg), &[high]);
    let low = b.add_f32(whole, negated);
    let is_finite = b.float(Format::F32.op(Kind::Compare(Relation::Ordered)), &[low, low]);
    // Doubling keeps an infinity, and makes a NaN quiet, which its upper half then shows.
    let special = b.add_f32(whole, whole);
    let mut pair = |upper, lower| {
        let (upper, lower) = (b.and(upper, keeping(Layout::BF16)), b.shr_u(lower, 16));
        b.or(upper, lower)
    };
    let [first, second] =
        if is_of_a { [pair(word, low); 2] } else { [pair(word, word), pair(low, low)] };
    (b.select(is_finite, first, special), b.select(is_finite, second, 0))
}
