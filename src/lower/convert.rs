//! `cvt` between scalars, and `cvt.pack`.

use super::Ty::{Bf16, F16, F32, F64, S8, S16, S32, S64, U8, U16, U32, U64};
use super::float::{ROUNDINGS, element_format, relu};
use super::{Context, Family, Result, Ty, convert_packed, plain, typed};
use crate::ir::float::{Format, Int, Kind, Layout, Rounding};
use crate::ir::{Type, Value};

const SCALARS: &[Ty] = &[U8, U16, U32, U64, S8, S16, S32, S64, F16, Bf16, F32, F64];

pub static FAMILY: Family = Family {
    title: "Conversion",
    entries: &[
        typed("cvt", SCALARS, cvt),
        typed("cvt", convert_packed::SOURCES, convert_packed::cvt),
        plain("cvt.pack", cvt_pack),
    ],
};

const INTEGER_ROUNDINGS: [(&str, Rounding); 4] = [
    ("rni", Rounding::Nearest),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

fn cvt(cx: &mut Context, from: Ty) -> Result {
    let to = cx.modifiers().iter().find_map(|word| Ty::parse(word));
    if from == F32 && to.is_some_and(|to| to.is_float() && !SCALARS.contains(&to)) {
        return convert_packed::cvt(cx, from);
    }
    let to = cx.take_type(SCALARS)?;
    let ftz = (from == F32 || to == F32) && cx.take("ftz");
    let sat = cx.take("sat");
    let [d, a] = cx.operands()?;
    let a = cx.read_relaxed(a, from)?;
    // The manual flushes an f16's source too, but the H100 does not.
    let a = cx.flush_if(ftz && from == F32 && to != F16, Format::F32, a);
    let mut result = match (from.is_float(), to.is_float()) {
        (false, false) => int_to_int(cx, a, from, to, sat),
        (false, true) => int_to_float(cx, a, from, to)?,
        (true, false) => float_to_int(cx, a, from, to)?,
        (true, true) => float_to_float(cx, a, from, to)?,
    };
    result = cx.flush_if(ftz && to == F32 && matches!(from, F64 | Bf16), Format::F32, result);
    if sat && to.is_float() {
        result = cx.float(element_format(to).op(Kind::Saturate), &[result]);
    }
    cx.write_relaxed(d, to, result)
}

/// The least and greatest values of an integer of this width.
fn range(bits: u32, signed: bool) -> (i128, i128) {
    if signed { (-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) }
}

/// Clamps an integer that fills its B32 or B64.
fn clamp(cx: &mut Context, mut value: Value, signed: bool, (min, max): (i128, i128)) -> Value {
    let (least, greatest) = range(cx.ty(value).bits(), signed);
    if min > least {
        value = cx.max_s(value, min as i64);
    }
    if max < greatest {
        value = if signed { cx.min_s(value, max as i64) } else { cx.min_u(value, max as u64) };
    }
    value
}

fn int_to_int(cx: &mut Context, a: Value, from: Ty, to: Ty, sat: bool) -> Value {
    let mut value = cx.extend(a, from);
    if sat {
        value = clamp(cx, value, from.is_signed(), range(to.bits(), to.is_signed()));
    }
    if from.is_signed() && (from.ir(), to.ir()) == (Type::B32, Type::B64) {
        value = cx.sign_extend(value);
    }
    value
}

fn int(ty: Ty) -> Int {
    Int { ty: ty.ir(), signed: ty.is_signed() }
}

fn int_to_float(cx: &mut Context, a: Value, from: Ty, to: Ty) -> Result<Value> {
    let rounding = cx.require(&ROUNDINGS)?;
    let (format, kind) = (element_format(to), Kind::FromInt(int(from)));
    let a = cx.extend(a, from);
    let fits = |format: Format| from.bits() as i32 <= format.layout().precision();
    // An integer that an f32 has to round is beyond every f16.
    if to == F16 || (to == Bf16 && fits(Format::F32)) {
        let wide = cx.float(Format::F32.op(kind), &[a]);
        return Ok(cx.float(format.op(Kind::Convert(Format::F32)).rounded(rounding), &[wide]));
    }
    let rounding = if fits(format) { Rounding::Nearest } else { rounding };
    Ok(cx.float(format.op(kind).rounded(rounding), &[a]))
}

fn float_to_int(cx: &mut Context, a: Value, from: Ty, to: Ty) -> Result<Value> {
    let rounding = cx.require(&INTEGER_ROUNDINGS)?;
    let (format, mut a) = cx.promote(element_format(from), a);
    if rounding != Rounding::Zero {
        a = cx.float(format.op(Kind::Integral).rounded(rounding), &[a]);
    }
    let (min, max) = range(to.bits(), to.is_signed());
    let for_nan = match (from == F64 || to.bits() == 64, to.is_signed()) {
        (false, _) => 0,
        (true, true) => min,
        (true, false) => max / 2 + 1,
    };
    let for_nan = cx.func.constant(to.ir(), for_nan as u64);
    let whole = cx.float(format.op(Kind::ToInt(int(to))), &[a, for_nan]);
    Ok(clamp(cx, whole, to.is_signed(), (min, max)))
}

fn float_to_float(cx: &mut Context, a: Value, from: Ty, to: Ty) -> Result<Value> {
    let format = element_format(to);
    let (wide, mut value) = cx.promote(element_format(from), a);
    let mut rounding = Rounding::Nearest;
    if from == to {
        let Some(whole) = cx.choose(&INTEGER_ROUNDINGS) else { return Ok(a) };
        value = cx.float(wide.op(Kind::Integral).rounded(whole), &[value]);
    } else if to.bits() < from.bits() {
        rounding = cx.require(&ROUNDINGS)?;
    } else if let Some(given) = cx.choose(&ROUNDINGS).filter(|_| to.bits() == from.bits()) {
        rounding = given;
    }
    if format != wide {
        value = cx.float(format.op(Kind::Convert(wide)).rounded(rounding), &[value]);
    }
    if from == F32 && matches!(to, F16 | Bf16) {
        value = Limits::take(cx).apply(cx, format.layout(), value);
    }
    Ok(value)
}

/// `.relu` and `.satfinite`.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub relu: bool,
    pub finite: bool,
}

impl Limits {
    pub fn take(cx: &mut Context) -> Self {
        Self { relu: cx.take("relu"), finite: cx.take("satfinite") }
    }

    /// Limits a value that is already in its final format.
    pub fn apply(self, cx: &mut Context, layout: Layout, mut bits: Value) -> Value {
        if self.finite {
            let magnitude = cx.magnitude(layout, bits);
            let is_infinite = cx.eq(magnitude, layout.infinity());
            let largest = cx.sub(bits, 1);
            bits = cx.select(is_infinite, largest, bits);
        }
        if self.relu { relu(cx, layout, bits) } else { bits }
    }
}

fn cvt_pack(cx: &mut Context) -> Result {
    cx.expect("sat")?;
    let (bits, signed) = cx.require(&[
        ("u16", (16, false)),
        ("s16", (16, true)),
        ("u8", (8, false)),
        ("s8", (8, true)),
        ("u4", (4, false)),
        ("s4", (4, true)),
        ("u2", (2, false)),
        ("s2", (2, true)),
    ])?;
    cx.expect("s32")?;
    let d = cx.operand()?;
    let fields: [Value; 2] = cx.sources(S32)?;
    let mut packed = cx.b32(0);
    if bits < 16 {
        cx.expect("b32")?;
        packed = cx.source(Ty::B32)?;
    }
    for field in fields {
        let field = clamp(cx, field, true, range(bits, signed));
        let field = cx.and(field, (1u32 << bits) - 1);
        let raised = cx.shl(packed, bits);
        packed = cx.or(raised, field);
    }
    cx.write(d, U32, packed)
}
