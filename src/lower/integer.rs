//! Integer addition, division and ordering, on scalars and on packed lanes.

use super::Ty::{S8x4, S16, S16x2, S32, S64, U8x4, U16, U16x2, U32, U64};
use super::lanes::{Lane, assemble};
use super::{Context, Family, Result, Ty, typed};
use crate::ir::{Binary, Builder, Value};

pub const INTEGERS: &[Ty] = &[U16, U32, U64, S16, S32, S64];
const WITH_PACKED: &[Ty] = &[U16, U32, U64, S16, S32, S64, U16x2, S16x2, U8x4, S8x4];

pub static FAMILY: Family = Family {
    title: "Integer arithmetic",
    entries: &[
        typed("add", WITH_PACKED, |cx, ty| wrapping(cx, ty, Binary::Add)),
        typed("add.sat", &[U32, S32, U16x2, S16x2, U8x4, S8x4], |cx, ty| {
            saturating(cx, ty, Binary::Add)
        }),
        typed("sub", &[U16, U32, U64, S16, S32, S64, U8x4, S8x4], |cx, ty| {
            wrapping(cx, ty, Binary::Sub)
        }),
        typed("sub.sat", &[S32, U8x4, S8x4], |cx, ty| saturating(cx, ty, Binary::Sub)),
        typed("neg", &[S16, S32, S64, S8x4], |cx, ty| lanewise(cx, ty, false, |b, [x]| b.neg(x))),
        typed("abs", &[S16, S32, S64], |cx, ty| lanewise(cx, ty, true, |b, [x]| absolute(b, x))),
        typed("sad", INTEGERS, sad),
        typed("min", WITH_PACKED, |cx, ty| extreme(cx, ty, minimum(ty.is_signed()))),
        typed("max", WITH_PACKED, |cx, ty| extreme(cx, ty, maximum(ty.is_signed()))),
        typed("div", INTEGERS, |cx, ty| divide(cx, ty, Binary::DivU, Binary::DivS)),
        typed("rem", INTEGERS, |cx, ty| divide(cx, ty, Binary::RemU, Binary::RemS)),
    ],
};

/// Lowers `d, a, b...` by applying `operation` to each lane, or to the one scalar. Narrow operands
/// come with their signs extended if `signed`, and else with zeros.
fn lanewise<const N: usize>(
    cx: &mut Context,
    ty: Ty,
    signed: bool,
    operation: impl Fn(&mut Builder, [Value; N]) -> Value,
) -> Result {
    let d = cx.operand()?;
    let sources = cx.sources::<N>(ty)?;
    let result = if let Some(bits) = Lane::width_in(ty) {
        assemble(cx, bits, |b, lane| {
            let operands = sources.map(|word| lane.extract(b, word, signed));
            operation(b, operands)
        })
    } else {
        let operands = sources.map(|value| if signed { cx.extend(value, ty) } else { value });
        operation(cx, operands)
    };
    cx.write(d, ty, result)
}

fn wrapping(cx: &mut Context, ty: Ty, op: Binary) -> Result {
    lanewise(cx, ty, false, |b, [x, y]| b.binary(op, x, y))
}

fn saturating(cx: &mut Context, ty: Ty, op: Binary) -> Result {
    let signed = ty.is_signed();
    lanewise(cx, ty, signed, |b, [x, y]| match Lane::width_in(ty) {
        Some(bits) => {
            let exact = b.binary(op, x, y);
            Lane { bits, index: 0 }.saturate(b, exact, signed)
        }
        None if signed => saturating_s32(b, op, x, y),
        None => {
            let room = b.not(x);
            let step = b.min_u(y, room);
            b.add(x, step)
        }
    })
}

/// Adds or subtracts, stopping at the ends of `.s32`.
pub fn saturating_s32(b: &mut Builder, op: Binary, x: Value, y: Value) -> Value {
    let wrapped = b.binary(op, x, y);
    // The result has wrapped if it lies on the wrong side of `x`.
    let went_down = b.lt_s(wrapped, x);
    let should_go_down = if op == Binary::Add { b.lt_s(y, 0) } else { b.gt_s(y, 0) };
    let overflowed = b.xor(went_down, should_go_down);
    let limit = b.select32(should_go_down, i32::MIN, i32::MAX);
    b.select(overflowed, limit, wrapped)
}

pub fn absolute(b: &mut Builder, x: Value) -> Value {
    let negated = b.neg(x);
    b.max_s(x, negated)
}

pub fn minimum(signed: bool) -> Binary {
    if signed { Binary::MinS } else { Binary::MinU }
}

pub fn maximum(signed: bool) -> Binary {
    if signed { Binary::MaxS } else { Binary::MaxU }
}

fn sad(cx: &mut Context, ty: Ty) -> Result {
    let signed = ty.is_signed();
    lanewise(cx, ty, signed, |b, [x, y, sum]| {
        let (larger, smaller) = (b.binary(maximum(signed), x, y), b.binary(minimum(signed), x, y));
        let distance = b.sub(larger, smaller);
        b.add(sum, distance)
    })
}

fn extreme(cx: &mut Context, ty: Ty, op: Binary) -> Result {
    let relu = matches!(ty, S32 | S16x2 | S8x4) && cx.take("relu");
    lanewise(cx, ty, ty.is_signed(), |b, [x, y]| {
        let chosen = b.binary(op, x, y);
        if relu { b.max_s(chosen, 0) } else { chosen }
    })
}

/// PTX leaves a zero divisor open. NVIDIA's code gives all ones for quotient and remainder alike.
fn divide(cx: &mut Context, ty: Ty, unsigned: Binary, signed: Binary) -> Result {
    lanewise(cx, ty, ty.is_signed(), |b, [x, y]| {
        let by_zero = b.eq(y, 0);
        let mut undefined = by_zero;
        if ty.is_signed() {
            // The least number over -1 wraps to itself, as it does over 1.
            let (is_least, by_minus_one) = (b.eq(x, 1_u64 << (ty.ir().bits() - 1)), b.eq(y, -1));
            let overflows = b.and(is_least, by_minus_one);
            undefined = b.or(by_zero, overflows);
        }
        let (one, all_ones) = (b.like(y, 1), b.like(y, -1));
        let divisor = b.select(undefined, one, y);
        let result = b.binary(if ty.is_signed() { signed } else { unsigned }, x, divisor);
        b.select(by_zero, all_ones, result)
    })
}
