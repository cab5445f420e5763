//! The direct tier of the matrix primitive: a lane's registers go straight to the matrix unit.

use crate::ir::float::{Format, Kind, Layout};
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
    let (mut first, mut second) = (Values::new(), Values::new());
    for (index, &word) in factors.iter().enumerate() {
        let Split { high, finite_high, low } = Split::new(b, word);
        let pairs = match index < Mma::A_WORDS {
            true => [(high, low), (finite_high, low)],
            false => [(high, finite_high), (low, low)],
        };
        for (words, (upper, lower)) in [&mut first, &mut second].into_iter().zip(pairs) {
            let lower = b.shr_u(lower, 16);
            words.push(b.or(upper, lower));
        }
    }
    let sums = b.inst(op, &[&second, sums].concat());
    Some(b.inst(op, &[first, sums].concat()))
}

/// The parts of a tf32, as f32s that are bf16s too. An infinity or a NaN is only in `high`, and
/// meets only the other factor's `high`, since its product with a `low` of zero would be a NaN.
struct Split {
    high: Value,
    finite_high: Value,
    low: Value,
}

impl Split {
    fn new(b: &mut Builder, word: Value) -> Self {
        const F32: Layout = Layout::F32;
        let keeping = |layout: Layout| u32::MAX << (F32.fraction_bits - layout.fraction_bits);
        let (whole, high) =
            (b.and(word, keeping(Layout::TF32)), b.and(word, keeping(Layout::BF16)));
        let negated = b.float(Format::F32.op(Kind::Neg), &[high]);
        let rest = b.add_f32(whole, negated);
        let rest = b.and(rest, keeping(Layout::BF16));
        let (is_finite, is_nan) =
            (b.magnitude_within(F32, whole, 0..F32.infinity()), b.is_nan(F32, whole));
        Self {
            high: b.select32(is_nan, keeping(Layout::BF16), high),
            finite_high: b.select(is_finite, high, 0),
            low: b.select(is_finite, rest, 0),
        }
    }
}
