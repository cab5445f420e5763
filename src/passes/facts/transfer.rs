//! What is known of an operation's result, given what is known of its arguments.

use super::fact::{Fact, Range, Sign, low_bits};
use crate::ir::float::{FloatOp, Format, Kind};
use crate::ir::{Axis, Binary, Compare, Function, Input, Op, Special, Type, Unary, fold};
use Sign::{Signed, Unsigned};

/// Whether [`result`] asks about the operation's arguments.
pub fn reads_arguments(op: Op) -> bool {
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Pack)
}

/// `arg` gives the fact of the argument at an index, and `ty` is the result's type.
pub fn result(
    func: &Function,
    threads: u32,
    op: Op,
    ty: Type,
    arg: impl Fn(usize) -> Fact,
) -> Fact {
    let any = Fact::any(ty);
    let threads = i128::from(threads);
    let grid_limit = |axis| if axis == Axis::X { i32::MAX.into() } else { u16::MAX.into() };
    let fact = match op {
        Op::Unary(op) => unary(op, ty, arg(0)),
        Op::Binary(Binary::Add | Binary::Sub | Binary::Xor)
            if arg(0).is_any() || arg(1).is_any() =>
        {
            return any;
        }
        Op::Binary(op) => binary(op, arg(0), arg(1)),
        Op::Compare(op) => {
            return compare(op, arg(0), arg(1))
                .map_or(any, |holds| Fact::constant(ty, holds.into()));
        }
        Op::Select => match arg(0).as_const() {
            Some(condition) => arg(if condition != 0 { 1 } else { 2 }),
            None => arg(1).join(arg(2)),
        },
        Op::Pack => {
            let (low, high) = (arg(0), arg(1));
            let (a, b) = (low.range(Unsigned), high.range(Unsigned));
            any.with_bits(low.zeros | high.zeros << 32, low.ones | high.ones << 32)
                .within((a.0 | b.0 << 32, a.1 | b.1 << 32))
        }
        Op::Special(Special::ThreadIndex | Special::ThreadId(_)) => any.within((0, threads - 1)),
        Op::Special(Special::BlockDim(_)) => any.within((1, threads)),
        Op::Special(Special::BlockId(axis) | Special::WorkgroupId(axis))
        | Op::Input(Input::FirstBlock(axis)) => any.within((0, grid_limit(axis) - 1)),
        Op::Input(Input::GridDim(axis)) => any.within((1, grid_limit(axis))),
        Op::LocalAddress(object) => {
            any.with_bits(low_bits(func.locals[object].align.max(1).trailing_zeros()), 0)
        }
        Op::Load(access) | Op::Atomic(_, access) if access.bytes < 4 => {
            any.with_bits(!low_bits(u32::from(access.bytes) * 8), 0)
        }
        Op::Float(FloatOp { format: Format::F16 | Format::Bf16, kind, .. })
            if !matches!(kind, Kind::ToInt(_)) =>
        {
            any.with_bits(!low_bits(16), 0)
        }
        _ => return any,
    };
    fact.settle()
}

fn unary(op: Unary, ty: Type, a: Fact) -> Fact {
    let any = Fact::any(ty);
    let (unsigned, signed) = (a.range(Unsigned), a.range(Signed));
    match op {
        Unary::Not => not(a),
        Unary::CountOnes => {
            any.within((a.ones.count_ones().into(), a.possible().count_ones().into()))
        }
        Unary::LeadingZeros => {
            let count = |bound: i128| (bound as u32).leading_zeros().into();
            any.within((count(unsigned.1), count(unsigned.0)))
        }
        Unary::ReverseBits => {
            any.with_bits(a.zeros.reverse_bits() >> 32, a.ones.reverse_bits() >> 32)
        }
        Unary::ZeroExtend => any.with_bits(a.zeros, a.ones).within(unsigned),
        Unary::SignExtend => any.with_bits(a.zeros, a.ones).within(signed),
        Unary::Low => any.with_bits(a.zeros, a.ones).within(unsigned).within(signed),
        Unary::High => any
            .with_bits(a.zeros >> 32, a.ones >> 32)
            .within((unsigned.0 >> 32, unsigned.1 >> 32))
            .within((signed.0 >> 32, signed.1 >> 32)),
    }
}

fn not(a: Fact) -> Fact {
    let flip = |bits: u64| !bits & a.mask;
    let (unsigned, signed) = ((flip(a.unsigned.1), flip(a.unsigned.0)), (!a.signed.1, !a.signed.0));
    Fact { mask: a.mask, zeros: a.ones, ones: a.zeros, unsigned, signed }
}

/// The extremes of a function that is monotonic in each argument, or every number on overflow.
fn corners(a: Range, b: Range, f: impl Fn(i128, i128) -> Option<i128>) -> Range {
    match [f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)] {
        [Some(p), Some(q), Some(r), Some(s)] => (p.min(q).min(r.min(s)), p.max(q).max(r.max(s))),
        _ => (i128::MIN, i128::MAX),
    }
}

/// The result is not yet [`Fact::settle`]d.
pub fn binary(op: Binary, a: Fact, b: Fact) -> Fact {
    let any = Fact::any(a.ty());
    let (ua, ub, sa, sb) = (a.range(Unsigned), b.range(Unsigned), a.range(Signed), b.range(Signed));
    match op {
        Binary::Add => add(a, b),
        Binary::Sub => not(add(not(a), b)),
        Binary::Mul => {
            let exact = low_bits(a.known().trailing_ones().min(b.known().trailing_ones()));
            let product = a.ones.wrapping_mul(b.ones);
            let zeros = low_bits(a.zeros.trailing_ones() + b.zeros.trailing_ones());
            any.with_bits(zeros | !product & exact, product & exact)
                .within(corners(ua, ub, |a, b| (a as u128 * b as u128).try_into().ok()))
                .within(corners(sa, sb, |a, b| Some(a * b)))
        }
        Binary::DivU => any.within((ua.0 / ub.1.max(1), ua.1 / ub.0.max(1))),
        Binary::DivS if sb.0 > 0 => any.within(corners(sa, sb, i128::checked_div)),
        Binary::DivS => any,
        Binary::RemU => any.within((0, ua.1.min(ub.1 - 1))),
        Binary::RemS => {
            let most = sb.0.abs().max(sb.1.abs()) - 1;
            any.within((sa.0.max(-most).min(0), sa.1.min(most).max(0)))
        }
        Binary::MinU => a.join(b).within((ua.0.min(ub.0), ua.1.min(ub.1))),
        Binary::MinS => a.join(b).within((sa.0.min(sb.0), sa.1.min(sb.1))),
        Binary::MaxU => a.join(b).within((ua.0.max(ub.0), ua.1.max(ub.1))),
        Binary::MaxS => a.join(b).within((sa.0.max(sb.0), sa.1.max(sb.1))),
        Binary::And => {
            any.with_bits(a.zeros | b.zeros, a.ones & b.ones).within((0, ua.1.min(ub.1)))
        }
        Binary::Or => {
            any.with_bits(a.zeros & b.zeros, a.ones | b.ones).within((ua.0.max(ub.0), ua.1 + ub.1))
        }
        Binary::Xor => {
            let (known, bits) = (a.known() & b.known(), a.ones ^ b.ones);
            any.with_bits(!bits & known, bits & known).within((0, ua.1 + ub.1))
        }
        Binary::Shl | Binary::ShrU | Binary::ShrS => shift(op, a, b),
    }
}

fn add(a: Fact, b: Fact) -> Fact {
    // A carry is known where the least and the greatest sums agree on it.
    let (least, greatest) = (a.ones.wrapping_add(b.ones), a.possible().wrapping_add(b.possible()));
    let carries = (least ^ a.ones ^ b.ones) ^ (greatest ^ a.possible() ^ b.possible());
    let known = a.known() & b.known() & !carries;
    let sum = |sign| (a.range(sign).0 + b.range(sign).0, a.range(sign).1 + b.range(sign).1);
    Fact::any(a.ty())
        .with_bits(!least & known, least & known)
        .within(sum(Unsigned))
        .within(sum(Signed))
}

fn shift(op: Binary, a: Fact, amount: Fact) -> Fact {
    let (ty, any) = (a.ty(), Fact::any(a.ty()));
    let (least, most) = amount.unsigned;
    if most >= ty.bits().into() {
        return any;
    }
    let left = |sign| {
        let (low, high) = a.range(sign);
        ((low << least).min(low << most), (high << least).max(high << most))
    };
    let right = |sign| {
        let (low, high) = a.range(sign);
        ((low >> least).min(low >> most), (high >> least).max(high >> most))
    };
    let fact = match op {
        Binary::Shl => any
            .with_bits(low_bits(a.zeros.trailing_ones() + least as u32), 0)
            .within(left(Unsigned))
            .within(left(Signed)),
        Binary::ShrU => any.within(right(Unsigned)),
        _ => any.within(right(Signed)),
    };
    let moved = |bits| fold::binary(op, ty, bits, least);
    if least == most { fact.with_bits(!moved(a.possible()), moved(a.ones)) } else { fact }
}

/// How an ordering reads its arguments, and the least difference that satisfies it.
pub fn ordering(op: Compare) -> Option<(Sign, i128)> {
    match op {
        Compare::Eq | Compare::Ne => None,
        Compare::LtU => Some((Unsigned, 1)),
        Compare::LtS => Some((Signed, 1)),
        Compare::LeU => Some((Unsigned, 0)),
        Compare::LeS => Some((Signed, 0)),
    }
}

/// The result, if it is the same for all values of the arguments.
pub fn compare(op: Compare, a: Fact, b: Fact) -> Option<bool> {
    if let Some((sign, gap)) = ordering(op) {
        let (a, b) = (a.range(sign), b.range(sign));
        return if a.1 + gap <= b.0 { Some(true) } else { (a.0 + gap > b.1).then_some(false) };
    }
    let apart = |sign| a.range(sign).1 < b.range(sign).0 || b.range(sign).1 < a.range(sign).0;
    if a.ones & b.zeros != 0 || a.zeros & b.ones != 0 || apart(Unsigned) || apart(Signed) {
        return Some(op == Compare::Ne);
    }
    a.as_const().and(b.as_const()).map(|_| op == Compare::Eq)
}
