//! Floating-point arithmetic at every precision, scalar and packed.

use super::Ty::{Bf16, Bf16x2, F16, F16x2, F32, F32x2, F64};
use super::{Context, Family, Result, Ty, typed};
use crate::ir::float::{Estimate, FloatOp, Format, Kind, Layout, Relation, Rounding};
use crate::ir::{Builder, Value, Values};

const ALL: &[Ty] = &[F32, F32x2, F64, F16, F16x2, Bf16, Bf16x2];
const UNPAIRED: &[Ty] = &[F32, F64, F16, F16x2, Bf16, Bf16x2];
const WIDE: &[Ty] = &[F32, F64];
const SHORT: &[Ty] = &[F32, F16, F16x2, Bf16, Bf16x2];

pub static FAMILY: Family = Family {
    title: "Floating point",
    entries: &[
        typed("add", ALL, |cx, ty| arithmetic(cx, ty, Kind::Add, false)),
        typed("sub", ALL, |cx, ty| arithmetic(cx, ty, Kind::Add, true)),
        typed("mul", ALL, |cx, ty| arithmetic(cx, ty, Kind::Mul, false)),
        typed("fma", ALL, |cx, ty| arithmetic(cx, ty, Kind::Fma, false)),
        typed("mad", WIDE, |cx, ty| arithmetic(cx, ty, Kind::Fma, false)),
        typed("div", WIDE, |cx, ty| rounded(cx, ty, Kind::Div, None)),
        typed("rcp", WIDE, rcp),
        typed("sqrt", WIDE, |cx, ty| rounded(cx, ty, Kind::Sqrt, None)),
        typed("neg", UNPAIRED, |cx, ty| sign_change(cx, ty, Kind::Neg)),
        typed("abs", UNPAIRED, |cx, ty| sign_change(cx, ty, Kind::Abs)),
        typed("min", UNPAIRED, |cx, ty| extremum(cx, ty, Kind::Min)),
        typed("max", UNPAIRED, |cx, ty| extremum(cx, ty, Kind::Max)),
        typed("copysign", WIDE, copysign),
        typed("testp", WIDE, testp),
        typed("div.approx", &[F32], |cx, ty| estimate(cx, ty, Estimate::QuickDiv)),
        typed("div.full", &[F32], |cx, ty| estimate(cx, ty, Estimate::Div)),
        typed("rcp.approx", WIDE, |cx, ty| estimate(cx, ty, Estimate::Rcp)),
        typed("sqrt.approx", &[F32], |cx, ty| estimate(cx, ty, Estimate::Sqrt)),
        typed("rsqrt.approx", WIDE, rsqrt),
        typed("sin.approx", &[F32], |cx, ty| estimate(cx, ty, Estimate::Sin)),
        typed("cos.approx", &[F32], |cx, ty| estimate(cx, ty, Estimate::Cos)),
        typed("lg2.approx", &[F32], |cx, ty| estimate(cx, ty, Estimate::Log2)),
        typed("ex2.approx", SHORT, |cx, ty| estimate(cx, ty, Estimate::Exp2)),
        typed("tanh.approx", SHORT, |cx, ty| estimate(cx, ty, Estimate::Tanh)),
    ],
};

pub(super) const ROUNDINGS: [(&str, Rounding); 4] = [
    ("rn", Rounding::Nearest),
    ("rz", Rounding::Zero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];

/// The 16-bit NaN with which a tensor copy fills what lies out of bounds.
const OUT_OF_BOUNDS_NAN: u32 = 0x7ff7;

/// The format of each element of a float type.
pub(super) fn element_format(ty: Ty) -> Format {
    match ty {
        F16 | F16x2 => Format::F16,
        Bf16 | Bf16x2 => Format::Bf16,
        F64 => Format::F64,
        _ => Format::F32,
    }
}

/// `.relu`: zero for a negative number, and the canonical NaN for a NaN.
pub(super) fn relu(b: &mut Builder, layout: Layout, bits: Value) -> Value {
    let is_negative = b.is_negative(layout, bits);
    let clamped = b.select32(is_negative, 0, bits);
    let is_nan = b.is_nan(layout, bits);
    b.select32(is_nan, layout.nan(), clamped)
}

/// Applies `scalar` to the operands' elements, place by place.
pub(super) fn each_element(
    b: &mut Builder,
    ty: Ty,
    operands: &[Value],
    scalar: impl Fn(&mut Builder, &[Value]) -> Value,
) -> Value {
    let apply = |b: &mut Builder, element: fn(&mut Builder, Value) -> Value| {
        let elements: Values = operands.iter().map(|&operand| element(b, operand)).collect();
        scalar(b, &elements)
    };
    match ty {
        F32x2 => {
            let low = apply(b, |b, pair| b.low(pair));
            let high = apply(b, |b, pair| b.high(pair));
            b.pack(low, high)
        }
        F16x2 | Bf16x2 => {
            let low = apply(b, |b, pair| b.and(pair, 0xffff));
            let high = apply(b, |b, pair| b.shr_u(pair, 16));
            let high = b.shl(high, 16);
            b.or(low, high)
        }
        _ => scalar(b, operands),
    }
}

/// Takes `.ftz` where the format has it.
pub(super) fn take_ftz(cx: &mut Context, format: Format) -> bool {
    matches!(format, Format::F32 | Format::F16) && cx.take("ftz")
}

fn sources(cx: &mut Context, ty: Ty, count: usize) -> Result<Values> {
    (0..count).map(|_| cx.source(ty)).collect()
}

/// `add`, `sub`, `mul` and `fma`.
fn arithmetic(cx: &mut Context, last: Ty, kind: Kind, subtract: bool) -> Result {
    // In the mixed forms, such as `add.f32.f16`, only the last operand has the result's type.
    let mixed = matches!(last, F16 | Bf16) && kind != Kind::Mul && cx.take("f32");
    let ty = if mixed { F32 } else { last };
    let format = element_format(ty);
    let is_half = matches!(format, Format::F16 | Format::Bf16);
    let rounding = cx.choose(if is_half { &ROUNDINGS[..1] } else { &ROUNDINGS });
    let ftz = take_ftz(cx, format);
    let sat = matches!(ty, F32 | F16 | F16x2) && cx.take("sat");
    let has_relu = is_half && kind == Kind::Fma && cx.take("relu");
    let oob = is_half && kind == Kind::Fma && cx.take("oob");
    // ptxas fuses nothing in a debug build.
    let is_debug = cx.program.is_debug[cx.function().file];
    let op = FloatOp {
        rounding: rounding.unwrap_or(Rounding::Nearest),
        fusable: rounding.is_none() && kind != Kind::Fma && !is_debug,
        ..format.op(kind).flushing_if(ftz)
    };

    let d = cx.operand()?;
    let mut operands = sources(cx, last, op.arg_types().len() - 1)?;
    if mixed {
        for operand in &mut operands {
            *operand = cx.promote(element_format(last), *operand).1;
        }
    }
    operands.push(cx.source(ty)?);

    let compute = |b: &mut Builder, op: FloatOp, args: &[Value]| {
        if !subtract {
            return b.float(op, args);
        }
        let negated = b.float(op.format.op(Kind::Neg), &args[1..]);
        b.float(op, &[args[0], negated])
    };
    if ty == F16x2 && !(ftz || sat || has_relu || oob) {
        let result = compute(cx, FloatOp { format: Format::F16x2, ..op }, &operands);
        return cx.write(d, ty, result);
    }
    let result = each_element(cx, ty, &operands, |b, args| {
        let mut result = compute(b, op, args);
        if sat {
            result = b.float(format.op(Kind::Saturate), &[result]);
        }
        if has_relu {
            result = relu(b, format.layout(), result);
        }
        for &factor in if oob { &args[..2] } else { &[] } {
            let magnitude = b.magnitude(format.layout(), factor);
            let is_outside = b.eq(magnitude, OUT_OF_BOUNDS_NAN);
            result = b.select32(is_outside, 0, result);
        }
        result
    });
    cx.write(d, ty, result)
}

/// An operation that needs a rounding mode. `first` stands before the instruction's own operands.
fn rounded(cx: &mut Context, ty: Ty, kind: Kind, first: Option<Value>) -> Result {
    let format = element_format(ty);
    let rounding = cx.require(&ROUNDINGS)?;
    let op = format.op(kind).rounded(rounding).flushing_if(take_ftz(cx, format));
    let d = cx.operand()?;
    let mut args = Values::from_iter(first);
    args.extend(sources(cx, ty, op.arg_types().len() - args.len())?);
    let result = cx.float(op, &args);
    cx.write(d, ty, result)
}

fn rcp(cx: &mut Context, ty: Ty) -> Result {
    if ty == F64 {
        // The manual does not list this, but ptxas accepts and ignores it.
        cx.take("ftz");
    }
    let one = cx.func.constant(ty.ir(), element_format(ty).layout().power(0));
    rounded(cx, ty, Kind::Div, Some(one))
}

fn rsqrt(cx: &mut Context, ty: Ty) -> Result {
    if ty == F32 || cx.modifiers().contains(&"ftz") {
        return estimate(cx, ty, Estimate::Rsqrt);
    }
    let d = cx.operand()?;
    let a = cx.source(ty)?;
    let result = refined_rsqrt(cx, a);
    cx.write(d, ty, result)
}

/// One step of third order from an estimate, as ptxas has it. The estimate's own error hardly ever
/// shows in the result.
fn refined_rsqrt(b: &mut Builder, a: Value) -> Value {
    const HEADROOM: i32 = 54;
    let (layout, op) = (Layout::F64, |kind| Format::F64.op(kind));
    let [one, half, three_eighths] = [1.0, 0.5, 0.375].map(|it: f64| b.b64(it.to_bits()));
    let is_subnormal = b.magnitude_within(layout, a, 0..layout.min_normal());
    let scaled = |b: &mut Builder, x, exponent| {
        let power = b.b64(layout.power(exponent));
        let factor = b.select(is_subnormal, power, one);
        b.float(op(Kind::Mul), &[x, factor])
    };
    let x = scaled(b, a, HEADROOM);
    let seed = b.float(op(Kind::Estimate(Estimate::Rsqrt)).flushing_if(true), &[x]);
    let square = b.float(op(Kind::Mul), &[seed, seed]);
    let negated = b.float(op(Kind::Neg), &[square]);
    let error = b.float(op(Kind::Fma), &[x, negated, one]);
    let series = b.float(op(Kind::Fma), &[error, three_eighths, half]);
    let step = b.float(op(Kind::Mul), &[seed, error]);
    let refined = b.float(op(Kind::Fma), &[series, step, seed]);
    let refined = scaled(b, refined, HEADROOM / 2);
    let is_ordinary = b.magnitude_within(layout, seed, 1..layout.infinity());
    b.select(is_ordinary, refined, seed)
}

fn estimate(cx: &mut Context, ty: Ty, function: Estimate) -> Result {
    let format = element_format(ty);
    let ftz = match (format, function) {
        (_, Estimate::Tanh) | (Format::F16, _) => false,
        (Format::F64 | Format::Bf16, _) => cx.expect("ftz").map(|()| true)?,
        _ => cx.take("ftz"),
    };
    let kind = Kind::Estimate(function);
    let d = cx.operand()?;
    let operands = sources(cx, ty, format.op(kind).arg_types().len())?;
    let result = each_element(cx, ty, &operands, |b, args| {
        if matches!(format, Format::F32 | Format::F64) {
            return b.float(format.op(kind).flushing_if(ftz), args);
        }
        let (wide, a) = b.promote(format, args[0]);
        // No f32 subnormal is an f16, so flushing one changes nothing and saves work.
        let result = b.float(wide.op(kind).flushing_if(ftz || format == Format::F16), &[a]);
        b.float(format.op(Kind::Convert(wide)), &[result])
    });
    cx.write(d, ty, result)
}

/// `neg` and `abs`.
fn sign_change(cx: &mut Context, ty: Ty, kind: Kind) -> Result {
    let format = element_format(ty);
    let ftz = take_ftz(cx, format);
    let d = cx.operand()?;
    let a = cx.source(ty)?;
    let result = match (ty, kind, ftz) {
        (F16x2, Kind::Neg, false) => cx.float(Format::F16x2.op(kind), &[a]),
        (F16x2 | Bf16x2, Kind::Abs, false) => cx.and(a, 0x7fff_7fff),
        _ => each_element(cx, ty, &[a], |b, args| {
            let a = b.flush_if(ftz, format, args[0]);
            b.float(format.op(kind), &[a])
        }),
    };
    cx.write(d, ty, result)
}

/// `min` and `max`.
fn extremum(cx: &mut Context, ty: Ty, kind: Kind) -> Result {
    let format = element_format(ty);
    let layout = format.layout();
    let ftz = take_ftz(cx, format);
    let [keeps_nan, xorsign, abs] =
        ["NaN", "xorsign", "abs"].map(|word| ty != F64 && cx.take(word));
    let d = cx.operand()?;
    let count = if ty == F32 && !xorsign && cx.remaining_operands().len() > 2 { 3 } else { 2 };
    if count == 2 && xorsign != abs {
        return Err(cx.error("`.xorsign` and `.abs` go together on two operands"));
    }
    let operands = sources(cx, ty, count)?;
    let result = each_element(cx, ty, &operands, |b, args| {
        let prepare = |b: &mut Builder, arg| {
            let arg = b.flush_if(ftz, format, arg);
            if abs { b.float(format.op(Kind::Abs), &[arg]) } else { arg }
        };
        let mut result = prepare(b, args[0]);
        for &arg in &args[1..] {
            let pair = [result, prepare(b, arg)];
            result = b.float(format.op(kind), &pair);
            if keeps_nan {
                let [(wide, x), (_, y)] = pair.map(|bits| b.promote(format, bits));
                let ordered = b.float(wide.op(Kind::Compare(Relation::Ordered)), &[x, y]);
                result = b.select(ordered, result, layout.nan());
            }
        }
        if xorsign {
            let signs = b.xor(args[0], args[1]);
            let signed = b.with_sign_of(layout, result, signs);
            let is_nan = b.is_nan(layout, result);
            result = b.select(is_nan, result, signed);
        }
        result
    });
    cx.write(d, ty, result)
}

fn copysign(cx: &mut Context, ty: Ty) -> Result {
    let layout = element_format(ty).layout();
    let d = cx.operand()?;
    let [a, b] = cx.sources(ty)?;
    let magnitude = cx.magnitude(layout, b);
    let result = cx.with_sign_of(layout, magnitude, a);
    cx.write(d, ty, result)
}

fn testp(cx: &mut Context, ty: Ty) -> Result {
    let layout = element_format(ty).layout();
    let (normal, infinity) = (layout.min_normal(), layout.infinity());
    // Each class is a range of magnitudes, except that zero also counts as normal.
    let (start, end, or_zero) = cx.require(&[
        ("finite", (0, infinity, false)),
        ("infinite", (infinity, infinity + 1, false)),
        ("number", (0, infinity + 1, false)),
        ("notanumber", (infinity + 1, layout.sign(), false)),
        ("normal", (normal, infinity, true)),
        ("subnormal", (1, normal, false)),
    ])?;
    let p = cx.operand()?;
    let a = cx.source(ty)?;
    let mut holds = cx.magnitude_within(layout, a, start..end);
    if or_zero {
        let is_zero = cx.magnitude_within(layout, a, 0..1);
        holds = cx.or(holds, is_zero);
    }
    cx.write(p, Ty::Pred, holds)
}
