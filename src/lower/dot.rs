//! Dot products of packed integers.

use super::lanes::Lane;
use super::multiply::WORDS;
use super::{Context, Family, Result, Ty, typed};
use crate::ir::Type::B32;
use crate::ir::{Builder, Routine, Value};

pub static FAMILY: Family = Family {
    title: "Dot products",
    entries: &[typed("dp4a", WORDS, dp4a), typed("dp2a", WORDS, dp2a)],
};

static UNSIGNED_BYTES: Routine =
    Routine { name: "dot_unsigned_bytes", params: &[B32; 2], results: &[B32] };
static SIGNED_BYTES: Routine =
    Routine { name: "dot_signed_bytes", params: &[B32; 2], results: &[B32] };

#[derive(Clone, Copy)]
struct Packed {
    word: Value,
    signed: bool,
}

fn dp4a(cx: &mut Context, y_ty: Ty) -> Result {
    if cx.target.finishing.is_none_or(|finishing| finishing.integer_dot_product) {
        accumulate(cx, y_ty, native)
    } else {
        accumulate(cx, y_ty, |b, x, y| by_lanes(b, x, y, Lane::all(8).zip(Lane::all(8))))
    }
}

fn dp2a(cx: &mut Context, y_ty: Ty) -> Result {
    let skipped = cx.require(&[("lo", 0), ("hi", 2)])?;
    let pairs = Lane::all(16).zip(Lane::all(8).skip(skipped));
    accumulate(cx, y_ty, |b, x, y| by_lanes(b, x, y, pairs))
}

fn accumulate(
    cx: &mut Context,
    y_ty: Ty,
    dot: impl FnOnce(&mut Builder, Packed, Packed) -> Value,
) -> Result {
    let x_ty = cx.take_type(WORDS)?;
    let d = cx.operand()?;
    let [x, y, addend] = cx.sources(Ty::U32)?;
    let [x, y] = [(x, x_ty), (y, y_ty)].map(|(word, ty)| Packed { word, signed: ty.is_signed() });
    let product = dot(cx, x, y);
    let sum = cx.add(product, addend);
    cx.write(d, Ty::U32, sum)
}

fn native(b: &mut Builder, x: Packed, y: Packed) -> Value {
    if x.signed == y.signed {
        return b.call(if x.signed { &SIGNED_BYTES } else { &UNSIGNED_BYTES }, &[x.word, y.word]);
    }
    // naga has no mixed form. Flipping an unsigned byte's top bit gives a signed byte that is less
    // by 128, and the flipped bits alone read as -128.
    let (signed, unsigned) = if x.signed { (x.word, y.word) } else { (y.word, x.word) };
    let top_bits = b.b32(0x8080_8080_u32);
    let lowered = b.xor(unsigned, top_bits);
    let [short, error] = [lowered, top_bits].map(|word| b.call(&SIGNED_BYTES, &[signed, word]));
    b.sub(short, error)
}

fn by_lanes(
    b: &mut Builder,
    x: Packed,
    y: Packed,
    pairs: impl Iterator<Item = (Lane, Lane)>,
) -> Value {
    let zero = b.b32(0);
    pairs.fold(zero, |sum, (x_lane, y_lane)| {
        let (x, y) = (x_lane.extract(b, x.word, x.signed), y_lane.extract(b, y.word, y.signed));
        let term = b.mul(x, y);
        b.add(sum, term)
    })
}
