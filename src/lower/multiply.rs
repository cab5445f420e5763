//! Integer products, with and without an addend.

use smallvec::smallvec;

use super::Ty::{S16, S32, S64, U16, U32, U64};
use super::integer::{INTEGERS, saturating_s32};
use super::lanes::Lane;
use super::{Context, Family, Result, Ty, typed};
use crate::ir::{Binary, Builder, Value};

pub const WORDS: &[Ty] = &[U32, S32];

pub static FAMILY: Family = Family {
    title: "Integer multiplication",
    entries: &[
        typed("mul", INTEGERS, |cx, ty| multiply(cx, ty, product, false)),
        typed("mad", INTEGERS, |cx, ty| multiply(cx, ty, product, true)),
        typed("mul24", WORDS, |cx, ty| multiply(cx, ty, product24, false)),
        typed("mad24", WORDS, |cx, ty| multiply(cx, ty, product24, true)),
        typed("clmad", &[U64], clmad),
    ],
};

/// Which bits of a product are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Low,
    High,
    Wide,
}

const PARTS: &[(&str, Part)] = &[("lo", Part::Low), ("hi", Part::High), ("wide", Part::Wide)];
pub const HALVES: &[(&str, Part)] = PARTS.split_at(2).0;

fn multiply(
    cx: &mut Context,
    ty: Ty,
    product: fn(&mut Context, Ty, Part) -> Result<Value>,
    adds: bool,
) -> Result {
    let wide_ty = match (cx.opcode(), ty) {
        ("mul" | "mad", U16 | S16) => Some(U32),
        ("mul" | "mad", U32 | S32) => Some(U64),
        _ => None,
    };
    let part = cx.require(if wide_ty.is_some() { PARTS } else { HALVES })?;
    let result_ty = wide_ty.filter(|_| part == Part::Wide).unwrap_or(ty);
    let d = cx.operand()?;
    let mut result = product(cx, ty, part)?;
    if adds {
        let addend = cx.source(result_ty)?;
        result = if ty == S32 && part == Part::High && cx.take("sat") {
            saturating_s32(cx, Binary::Add, result, addend)
        } else {
            cx.add(result, addend)
        };
    }
    cx.write(d, result_ty, result)
}

/// Takes two operands and multiplies them.
pub fn product(cx: &mut Context, ty: Ty, part: Part) -> Result<Value> {
    let [x, y] = cx.sources(ty)?;
    Ok(match (ty.bits(), part) {
        (_, Part::Low) => cx.mul(x, y),
        (16, _) => {
            let (x, y) = (cx.extend(x, ty), cx.extend(y, ty));
            let whole = cx.mul(x, y);
            if part == Part::High { cx.shr_u(whole, 16) } else { whole }
        }
        (32, _) => {
            let whole = wide_product(cx, x, y, ty.is_signed());
            if part == Part::High { cx.high(whole) } else { whole }
        }
        _ => high_product64(cx, x, y, ty == S64),
    })
}

/// The high half of a 24-bit product is the top 32 of its 48 bits.
fn product24(cx: &mut Context, ty: Ty, part: Part) -> Result<Value> {
    let signed = ty.is_signed();
    let [x, y] = cx.sources(ty)?.map(|word| Lane { bits: 24, index: 0 }.extract(cx, word, signed));
    if part == Part::Low {
        return Ok(cx.mul(x, y));
    }
    let whole = wide_product(cx, x, y, signed);
    let top = cx.shr_u(whole, 16);
    Ok(cx.low(top))
}

pub fn widen(b: &mut Builder, word: Value, signed: bool) -> Value {
    if signed { b.sign_extend(word) } else { b.zero_extend(word) }
}

pub fn wide_product(b: &mut Builder, x: Value, y: Value, signed: bool) -> Value {
    let (x, y) = (widen(b, x, signed), widen(b, y, signed));
    b.mul(x, y)
}

/// Long multiplication in 32-bit digits. Each step's sum fits 64 bits.
fn high_product64(b: &mut Builder, x: Value, y: Value, signed: bool) -> Value {
    let ([x0, x1], [y0, y1]) = ([b.low(x), b.high(x)], [b.low(y), b.high(y)]);
    let step = |b: &mut Builder, x, y, carries: &[Value]| {
        let product = wide_product(b, x, y, false);
        carries.iter().fold(product, |sum, &carry| {
            let carry = b.zero_extend(carry);
            b.add(sum, carry)
        })
    };
    let lowest = step(b, x0, y0, &[]);
    let carry = b.high(lowest);
    let first = step(b, x1, y0, &[carry]);
    let digit = b.low(first);
    let second = step(b, x0, y1, &[digit]);
    let carries = [b.high(first), b.high(second)];
    let mut high = step(b, x1, y1, &carries);
    if signed {
        // Read as unsigned, a negative factor is 2^64 too large.
        for (factor, other) in [(x, y), (y, x)] {
            let negative = b.shr_s(factor, 63);
            let excess = b.and(negative, other);
            high = b.sub(high, excess);
        }
    }
    high
}

/// The carry-less product: one shifted copy of `y` for each set bit of `x`, joined by xor.
fn clmad(cx: &mut Context, ty: Ty) -> Result {
    let part = cx.require(HALVES)?;
    let d = cx.operand()?;
    let [x, y, addend] = cx.sources(ty)?;
    let first_bit = cx.b32(0);
    let last_trip = cx.repeat(&[first_bit, addend], |b, carried| {
        let (bit, sum) = (carried[0], carried[1]);
        let from_top = b.xor(bit, 63);
        let copy = if part == Part::Low {
            b.shl(y, bit)
        } else {
            let halved = b.shr_u(y, 1);
            b.shr_u(halved, from_top)
        };
        let raised = b.shl(x, from_top);
        let is_set = b.lt_s(raised, 0);
        let term = b.select(is_set, copy, 0);
        let next = b.add(bit, 1);
        (b.lt_u(next, 64), smallvec![next, b.xor(sum, term)])
    });
    cx.write(d, ty, last_trip[1])
}
