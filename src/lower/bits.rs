//! Counting, finding and moving bits.
//!
//! Positions and lengths are usually constants, though often in registers. Each formula keeps the
//! work on them apart from the work on the data, so that folding leaves a shift and a mask.

use super::Ty::{B32, B64, S32, S64, U32, U64};
use super::integer::absolute;
use super::logic::{Excess, clamped_shift};
use super::{Context, Family, Result, Ty, typed};
use crate::ir::{Binary, Builder, Type, Value};

pub static FAMILY: Family = Family {
    title: "Bit operations",
    entries: &[
        typed("popc", &[B32, B64], |cx, ty| unary(cx, ty, U32, count_ones)),
        typed("clz", &[B32, B64], |cx, ty| unary(cx, ty, U32, leading_zeros)),
        typed("brev", &[B32, B64], |cx, ty| unary(cx, ty, ty, reverse_bits)),
        typed("bfind", &[U32, U64, S32, S64], bfind),
        typed("fns", &[B32], fns),
        typed("bfe", &[U32, U64, S32, S64], bfe),
        typed("bfi", &[B32, B64], bfi),
        typed("szext", &[U32, S32], szext),
        typed("bmsk", &[B32], bmsk),
    ],
};

fn unary(
    cx: &mut Context,
    ty: Ty,
    result_ty: Ty,
    operation: impl FnOnce(&mut Builder, Value) -> Value,
) -> Result {
    let d = cx.operand()?;
    let x = cx.source(ty)?;
    let result = operation(cx, x);
    cx.write(d, result_ty, result)
}

/// The low and high words of a B64.
fn halves(b: &mut Builder, x: Value) -> Option<[Value; 2]> {
    (b.ty(x) == Type::B64).then(|| [b.low(x), b.high(x)])
}

fn count_ones(b: &mut Builder, x: Value) -> Value {
    let Some(halves) = halves(b, x) else { return b.count_ones(x) };
    let [low, high] = halves.map(|half| b.count_ones(half));
    b.add(low, high)
}

fn leading_zeros(b: &mut Builder, x: Value) -> Value {
    let Some([low, high]) = halves(b, x) else { return b.leading_zeros(x) };
    let is_small = b.eq(high, 0);
    let (top, skipped) = (b.select(is_small, low, high), b.select32(is_small, 32, 0));
    let zeros = b.leading_zeros(top);
    b.add(zeros, skipped)
}

fn reverse_bits(b: &mut Builder, x: Value) -> Value {
    let Some(halves) = halves(b, x) else { return b.reverse_bits(x) };
    let [low, high] = halves.map(|half| b.reverse_bits(half));
    b.pack(high, low)
}

fn bfind(cx: &mut Context, ty: Ty) -> Result {
    let gives_shift = cx.take("shiftamt");
    unary(cx, ty, U32, |b, mut x| {
        let top = b.b32(ty.bits() - 1);
        if ty.is_signed() {
            let sign = b.shr_s(x, top);
            x = b.xor(x, sign);
        }
        let zeros = leading_zeros(b, x);
        if gives_shift {
            let found = b.ne(x, 0);
            b.select(found, zeros, -1)
        } else {
            b.sub(top, zeros)
        }
    })
}

/// Finds the n-th set bit from `base`, by bisecting on counts of ones.
fn fns(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let [mask, base, offset] = cx.sources(ty)?;
    let (is_backward, is_here) = (cx.lt_s(offset, 0), cx.eq(offset, 0));

    // The bits to search, nearest first. An offset of zero looks at `base` alone.
    let (mirror, mirror_base) = (cx.reverse_bits(mask), cx.xor(base, 31));
    let (mask, start) =
        (cx.select(is_backward, mirror, mask), cx.select(is_backward, mirror_base, base));
    let ahead = clamped_shift(cx, Binary::ShrU, mask, start);
    let reach = cx.select32(is_here, 1, -1);
    let window = cx.and(ahead, reach);
    let magnitude = absolute(cx, offset);
    let wanted = cx.max_u(magnitude, 1);

    let mut distance = cx.b32(0);
    for step in [16, 8, 4, 2, 1] {
        let further = cx.add(distance, step);
        let nearer_bits = low_mask(cx, Type::B32, further);
        let passed = cx.and(window, nearer_bits);
        let passed = cx.count_ones(passed);
        let falls_short = cx.lt_u(passed, wanted);
        distance = cx.select(falls_short, further, distance);
    }
    let (below, above) = (cx.sub(base, distance), cx.add(base, distance));
    let (position, available) = (cx.select(is_backward, below, above), cx.count_ones(window));
    let found = cx.le_u(wanted, available);
    let result = cx.select(found, position, -1);
    cx.write(d, ty, result)
}

/// A value with its lowest `length` bits set, or all of them.
fn low_mask(b: &mut Builder, ty: Type, length: Value) -> Value {
    let ones = b.func.constant(ty, u64::MAX);
    let above = clamped_shift(b, Binary::Shl, ones, length);
    b.not(above)
}

fn field_mask(b: &mut Builder, ty: Type, position: Value, length: Value) -> Value {
    let mask = low_mask(b, ty, length);
    clamped_shift(b, Binary::Shl, mask, position)
}

/// A field of `x`, extended. Bits beyond the top of `x` read as its extension would.
fn extract(b: &mut Builder, x: Value, position: Value, length: Value, signed: bool) -> Value {
    let ty = b.ty(x);
    if !signed {
        let (lowered, mask) =
            (clamped_shift(b, Binary::ShrU, x, position), low_mask(b, ty, length));
        return b.and(lowered, mask);
    }
    let (end, width) = (b.add(position, length), b.b32(ty.bits()));
    let end = b.min_u(end, width);
    let above = b.sub(width, end);
    let (raised, down) = (b.shl(x, above), b.add(above, position));
    let field = clamped_shift(b, Binary::ShrS, raised, down);
    let has_bits = b.ne(length, 0);
    b.select(has_bits, field, 0)
}

/// Takes a field's position and length, which PTX restricts to 255. Beyond that, NVIDIA's code
/// wraps them for 32-bit types and not for 64-bit ones.
fn field(cx: &mut Context, ty: Ty) -> Result<[Value; 2]> {
    let limit = if ty.bits() == 32 { Binary::And } else { Binary::MinU };
    Ok(cx.sources(U32)?.map(|number| cx.binary(limit, number, 0xff)))
}

fn bfe(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let (x, [position, length]) = (cx.source(ty)?, field(cx, ty)?);
    let result = extract(cx, x, position, length, ty.is_signed());
    cx.write(d, ty, result)
}

fn bfi(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let ([insert, base], [position, length]) = (cx.sources(ty)?, field(cx, ty)?);
    let inside = field_mask(cx, ty.ir(), position, length);
    // A position that is too far to shift by leaves the mask empty.
    let (raised, outside) = (cx.shl(insert, position), cx.not(inside));
    let (new, kept) = (cx.and(raised, inside), cx.and(base, outside));
    let result = cx.or(kept, new);
    cx.write(d, ty, result)
}

fn szext(cx: &mut Context, ty: Ty) -> Result {
    let excess = Excess::take(cx)?;
    let d = cx.operand()?;
    let [x, length] = cx.sources(ty)?;
    let (position, length) = (cx.b32(0), excess.limit(cx, length));
    let result = extract(cx, x, position, length, ty.is_signed());
    cx.write(d, ty, result)
}

fn bmsk(cx: &mut Context, ty: Ty) -> Result {
    let excess = Excess::take(cx)?;
    let d = cx.operand()?;
    let [position, length] = cx.sources(ty)?.map(|count| excess.limit(cx, count));
    let result = field_mask(cx, ty.ir(), position, length);
    cx.write(d, ty, result)
}
