//! `cvt` to and from packed and alternate formats. Each element goes by way of an f32.

use super::Ty::{
    Bf16x2, E2m1x2, E2m1x4, E2m3x2, E2m3x4, E3m2x2, E3m2x4, E4m3x2, E4m3x4, E5m2x2, E5m2x4, F16x2,
    F32, S2f6x2, Tf32, Ue8m0x2,
};
use super::convert::Limits;
use super::float::{ROUNDINGS, element_format, relu};
use super::{Context, Result, Ty};
use crate::ir::float::{Format, Int, Kind, Layout, Narrowing, Rounding, Step};
use crate::ir::{Type, Value};

pub(super) const SOURCES: &[Ty] =
    &[F16x2, Bf16x2, E4m3x2, E5m2x2, E2m3x2, E3m2x2, E2m1x2, Ue8m0x2, S2f6x2];

const QUADS: &[Ty] = &[E4m3x4, E5m2x4, E2m3x4, E3m2x4, E2m1x4];

const S32: Int = Int { ty: Type::B32, signed: true };
/// The value of the last bit of an s2f6.
const S2F6_UNIT: f32 = 1.0 / 64.0;

fn destinations(from: Ty) -> &'static [Ty] {
    match from {
        F32 => &[F16x2, Bf16x2, Tf32, E4m3x2, E5m2x2, E2m3x2, E3m2x2, E2m1x2, Ue8m0x2, S2f6x2],
        F16x2 => &[E4m3x2, E5m2x2, E2m3x2, E3m2x2, E2m1x2],
        Bf16x2 => &[E4m3x2, E5m2x2, E2m3x2, E3m2x2, E2m1x2, Ue8m0x2, S2f6x2],
        Ue8m0x2 | S2f6x2 => &[Bf16x2],
        _ => &[F16x2, Bf16x2],
    }
}

fn small_layout(ty: Ty) -> Option<Layout> {
    match ty {
        E4m3x2 | E4m3x4 => Some(Layout::E4M3),
        E5m2x2 | E5m2x4 => Some(Layout::E5M2),
        E2m3x2 | E2m3x4 => Some(Layout::E2M3),
        E3m2x2 | E3m2x4 => Some(Layout::E3M2),
        E2m1x2 | E2m1x4 => Some(Layout::E2M1),
        _ => None,
    }
}

pub(super) fn cvt(cx: &mut Context, from: Ty) -> Result {
    let quad = |word: &str| Ty::parse(word).filter(|ty| from == F32 && QUADS.contains(ty));
    if let Some(to) = cx.take_with(quad) {
        return to_quad(cx, to);
    }
    let to = cx.take_type(destinations(from))?;
    if to == Tf32 {
        return to_tf32(cx);
    }
    let stochastic = from == F32 && matches!(to, F16x2 | Bf16x2) && cx.take("rs");
    let rounding = match (from, to) {
        _ if stochastic => Rounding::Nearest,
        (_, Ue8m0x2) => cx.require(&[("rz", Rounding::Zero), ("rp", Rounding::Up)])?,
        (F32, F16x2 | Bf16x2) => cx.require(&ROUNDINGS[..2])?,
        _ => cx.require(&ROUNDINGS[..1])?,
    };
    let limits = Limits::take(cx);
    if !limits.finite && (to == S2f6x2 || small_layout(to).is_some()) {
        return Err(cx.error(format!("a conversion to {to} needs `.satfinite`")));
    }
    if limits.relu && to == Ue8m0x2 {
        return Err(cx.error(format!("a conversion to {to} has no `.relu`")));
    }

    let d = cx.operand()?;
    let mut elements = if from == F32 {
        let [high, low] = cx.sources(F32)?;
        [low, high]
    } else {
        let a = cx.operand()?;
        let a = cx.read_relaxed(a, from)?;
        halves(cx, a, from).map(|element| decode(cx, from, element))
    };
    if (from == S2f6x2 || to == S2f6x2) && cx.take("scaled::n2::ue8m0") {
        let scales = cx.source(Ue8m0x2)?;
        let op = Format::F32.op(if to == S2f6x2 { Kind::Div } else { Kind::Mul });
        for (element, scale) in elements.iter_mut().zip(halves(cx, scales, Ue8m0x2)) {
            let scale = decode(cx, Ue8m0x2, scale);
            *element = cx.float(op, &[*element, scale]);
        }
    }

    if to == F16x2 && rounding == Rounding::Nearest && !(stochastic || limits.relu || limits.finite)
    {
        let pair = cx.float(Format::F16x2.op(Kind::Convert(Format::F32)), &elements);
        return cx.write_relaxed(d, to, pair);
    }
    let steps = if stochastic {
        let random = cx.source(Ty::B32)?;
        halves(cx, random, Ty::B32).map(Step::Stochastic)
    } else {
        [Step::Round(rounding); 2]
    };
    let [low, high] = [0, 1].map(|place| encode(cx, to, elements[place], steps[place], limits));
    let high = cx.shl(high, to.bits() / 2);
    let pair = cx.or(low, high);
    cx.write_relaxed(d, to, pair)
}

/// Two elements share 16 random bits. One reads them from each end, so that their roundings are
/// all but independent.
fn to_quad(cx: &mut Context, to: Ty) -> Result {
    const RANDOM_BITS: u32 = 16;
    cx.expect("rs")?;
    cx.expect("satfinite")?;
    let limits = Limits::take(cx);
    let (d, sources) = (cx.operand()?, cx.operand()?);
    let (elements, random) = (cx.read_vector(sources, F32, 4)?, cx.source(Ty::B32)?);
    let [lower, upper] = halves(cx, random, Ty::B32);
    let mut pairs = [upper, lower];
    if to == E2m1x4 {
        pairs = [8, 0].map(|start| {
            let [high, low] = [upper, lower].map(|half| cx.field(half, start, 8));
            let high = cx.shl(high, 8);
            cx.or(high, low)
        });
    }
    let kept = small_layout(to).map_or(0, |layout| layout.fraction_bits);
    let mut packed = cx.b32(0);
    for (elements, forward) in elements.chunks(2).zip(pairs) {
        let reversed = cx.reverse_bits(forward);
        for (&element, random) in elements.iter().zip([forward, cx.shr_u(reversed, RANDOM_BITS)]) {
            let random = cx.shl(random, Layout::F32.fraction_bits - kept - RANDOM_BITS);
            let bits = encode(cx, to, element, Step::Stochastic(random), limits);
            let earlier = cx.shl(packed, to.bits() / 4);
            packed = cx.or(earlier, bits);
        }
    }
    cx.write_relaxed(d, to, packed)
}

fn halves(cx: &mut Context, pair: Value, ty: Ty) -> [Value; 2] {
    let bits = ty.bits() / 2;
    [cx.and(pair, (1u32 << bits) - 1), cx.shr_u(pair, bits)]
}

/// The f32 of one element of a pair.
fn decode(cx: &mut Context, from: Ty, bits: Value) -> Value {
    match (from, small_layout(from)) {
        (_, Some(layout)) => cx.widen_to_f32(layout, bits),
        (Ue8m0x2, _) => {
            let power = cx.shl(bits, Layout::F32.fraction_bits);
            let power = cx.max_u(power, Layout::F32.min_normal() / 2);
            let is_nan = cx.eq(bits, 0xff);
            cx.select32(is_nan, Layout::F32.nan(), power)
        }
        (S2f6x2, _) => {
            let count = cx.extend(bits, Ty::S8);
            let count = cx.float(Format::F32.op(Kind::FromInt(S32)), &[count]);
            let unit = cx.b32(S2F6_UNIT.to_bits());
            cx.float(Format::F32.op(Kind::Mul), &[count, unit])
        }
        _ => cx.promote(element_format(from), bits).1,
    }
}

/// One packed element, from an f32.
fn encode(cx: &mut Context, to: Ty, mut wide: Value, step: Step, limits: Limits) -> Value {
    if matches!(to, F16x2 | Bf16x2) {
        let format = element_format(to);
        let bits = match step {
            Step::Round(rounding) => {
                cx.float(format.op(Kind::Convert(Format::F32)).rounded(rounding), &[wide])
            }
            _ => cx.narrow_f32(wide, Narrowing { to: format.layout(), step, finite: false }),
        };
        return limits.apply(cx, format.layout(), bits);
    }
    if limits.relu {
        wide = relu(cx, Layout::F32, wide);
    }
    match small_layout(to) {
        Some(to) => cx.narrow_f32(wide, Narrowing { to, step, finite: true }),
        None if to == S2f6x2 => to_s2f6(cx, wide),
        None => to_ue8m0(cx, wide, matches!(step, Step::Round(Rounding::Up)), limits.finite),
    }
}

fn to_s2f6(cx: &mut Context, wide: Value) -> Value {
    let scale = cx.b32(S2F6_UNIT.recip().to_bits());
    let count = cx.float(Format::F32.op(Kind::Mul), &[wide, scale]);
    let count = cx.float(Format::F32.op(Kind::Integral), &[count]);
    let largest = cx.b32(i32::from(i8::MAX));
    let count = cx.float(Format::F32.op(Kind::ToInt(S32)), &[count, largest]);
    let count = cx.min_s(count, largest);
    let count = cx.max_s(count, i32::from(i8::MIN));
    cx.and(count, 0xff)
}

fn to_ue8m0(cx: &mut Context, wide: Value, upward: bool, finite: bool) -> Value {
    const FROM: Layout = Layout::F32;
    let mut magnitude = cx.magnitude(FROM, wide);
    if upward {
        // The least ue8m0 is 2^-127, which is half of the least normal f32.
        let above_least = cx.gt_u(magnitude, FROM.min_normal() / 2);
        let raised = cx.add(magnitude, FROM.min_normal() - 1);
        magnitude = cx.select(above_least, raised, 0);
    }
    let mut exponent = cx.shr_u(magnitude, FROM.fraction_bits);
    if finite {
        exponent = cx.min_u(exponent, 0xfe);
    }
    let is_nan = cx.is_nan(FROM, wide);
    cx.select32(is_nan, 0xff, exponent)
}

fn to_tf32(cx: &mut Context) -> Result {
    let step = cx.require(&[
        ("rna", Step::TiesAway),
        ("rn", Step::Round(Rounding::Nearest)),
        ("rz", Step::Round(Rounding::Zero)),
    ])?;
    let limits = Limits::take(cx);
    let d = cx.operand()?;
    let a = cx.source(F32)?;
    let dropped = Layout::F32.fraction_bits - Layout::TF32.fraction_bits;
    let mut short = cx.narrow_f32(a, Narrowing { to: Layout::TF32, step, finite: false });
    if matches!(step, Step::TiesAway) {
        // Here NVIDIA's GPUs truncate a NaN, even to infinity.
        let is_nan = cx.is_nan(Layout::F32, a);
        let truncated = cx.shr_u(a, dropped);
        short = cx.select(is_nan, truncated, short);
    }
    let short = limits.apply(cx, Layout::TF32, short);
    let result = cx.shl(short, dropped);
    cx.write(d, Tf32, result)
}
