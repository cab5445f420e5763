//! Comparison and selection, for integers and floats.

use smallvec::smallvec;

use super::Ty::{
    B16, B32, B64, Bf16, Bf16x2, F16, F16x2, F32, F64, Pred, S8x4, S16, S16x2, S32, S64, U8x4, U16,
    U16x2, U32, U64,
};
use super::float::{element_format, take_ftz};
use super::lanes::{Lane, assemble};
use super::{Context, Family, Result, Ty, split_pair, typed};
use crate::ir::float::{Comparison, Format};
use crate::ir::{Binary, Builder, Value, Values};

const SELECTABLE: &[Ty] = &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];
const COMPARABLE: &[Ty] =
    &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F16, F16x2, Bf16, Bf16x2, F32, F64];

pub static FAMILY: Family = Family {
    title: "Comparison and selection",
    entries: &[
        typed("setp", COMPARABLE, setp),
        typed("set", COMPARABLE, set),
        typed("set", &[U16x2, S16x2, U8x4, S8x4], |cx, ty| set_as(cx, ty, ty)),
        typed("selp", SELECTABLE, selp),
        typed("slct", &[S32, F32], slct),
    ],
};

/// A comparison of integers.
#[derive(Clone, Copy)]
pub enum Relation {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Relation {
    pub const NAMES: &[(&str, Self)] = &[
        ("eq", Self::Eq),
        ("ne", Self::Ne),
        ("lt", Self::Lt),
        ("le", Self::Le),
        ("gt", Self::Gt),
        ("ge", Self::Ge),
    ];
    const UNSIGNED_NAMES: &[(&str, Self)] =
        &[("lo", Self::Lt), ("ls", Self::Le), ("hi", Self::Gt), ("hs", Self::Ge)];

    fn take(cx: &mut Context, ty: Ty) -> Result<Self> {
        if ty.is_unsigned()
            && let Some(relation) = cx.choose(Self::UNSIGNED_NAMES)
        {
            return Ok(relation);
        }
        let is_ordered = ty.is_signed() || ty.is_unsigned();
        cx.require(if is_ordered { Self::NAMES } else { &Self::NAMES[..2] })
    }

    pub fn holds(self, b: &mut Builder, x: Value, y: Value, signed: bool) -> Value {
        match (self, signed) {
            (Self::Eq, _) => b.eq(x, y),
            (Self::Ne, _) => b.ne(x, y),
            (Self::Lt, true) => b.lt_s(x, y),
            (Self::Le, true) => b.le_s(x, y),
            (Self::Gt, true) => b.gt_s(x, y),
            (Self::Ge, true) => b.ge_s(x, y),
            (Self::Lt, false) => b.lt_u(x, y),
            (Self::Le, false) => b.le_u(x, y),
            (Self::Gt, false) => b.gt_u(x, y),
            (Self::Ge, false) => b.ge_u(x, y),
        }
    }
}

/// Whether a B32 is one of these numbers.
pub fn is_among(b: &mut Builder, value: Value, set: &[impl Copy + Into<u32>]) -> Value {
    set.iter().fold(b.pred(false), |found, &member| {
        let is_equal = b.eq(value, member.into());
        b.or(found, is_equal)
    })
}

/// Takes a comparison and its two operands, and gives a predicate for each lane.
fn compare(cx: &mut Context, ty: Ty) -> Result<Values> {
    let (sources, signed) = (cx.sources(ty)?, ty.is_signed());
    let pairs: Vec<[Value; 2]> = match Lane::width_in(ty) {
        Some(bits) => {
            Lane::all(bits).map(|lane| sources.map(|word| lane.extract(cx, word, signed))).collect()
        }
        None => vec![sources.map(|value| cx.extend(value, ty))],
    };
    if ty.is_float() {
        let (comparison, format) = (cx.require(&Comparison::NAMED)?, element_format(ty));
        let ftz = take_ftz(cx, format);
        Ok(pairs.into_iter().map(|pair| cx.compare_floats(comparison, format, ftz, pair)).collect())
    } else {
        let relation = Relation::take(cx, ty)?;
        Ok(pairs.into_iter().map(|[x, y]| relation.holds(cx, x, y, signed)).collect())
    }
}

/// Takes the optional `.and`, `.or` or `.xor` and its operand, and applies it to each predicate.
fn combine(cx: &mut Context, predicates: &mut [Value]) -> Result {
    if let Some(op) = cx.choose(&[("and", Binary::And), ("or", Binary::Or), ("xor", Binary::Xor)]) {
        let other = cx.source(Pred)?;
        for predicate in predicates {
            *predicate = cx.binary(op, *predicate, other);
        }
    }
    Ok(())
}

/// In `p|q`, `q` takes the upper lane's result, or for a scalar the opposite comparison's.
fn setp(cx: &mut Context, ty: Ty) -> Result {
    let (p, q) = split_pair(cx.operand()?);
    let mut results = compare(cx, ty)?;
    if let (&[only], Some(_)) = (&results[..], q) {
        results = smallvec![only, cx.not(only)];
    }
    combine(cx, &mut results)?;
    std::iter::once(p).chain(q).zip(results).try_for_each(|(d, result)| cx.write(d, Pred, result))
}

fn set(cx: &mut Context, ty: Ty) -> Result {
    let result_ty = cx.take_type(match ty {
        F16x2 => &[F16x2, U32, S32],
        Bf16x2 => &[Bf16x2, U32, S32],
        F16 | Bf16 => &[F16, Bf16, U16, S16, U32, S32],
        _ => &[F16, Bf16, F32, U32, S32],
    })?;
    set_as(cx, ty, result_ty)
}

fn set_as(cx: &mut Context, ty: Ty, result_ty: Ty) -> Result {
    let truth =
        if result_ty.is_float() { element_format(result_ty).layout().power(0) } else { u64::MAX };
    let d = cx.operand()?;
    let mut results = compare(cx, ty)?;
    combine(cx, &mut results)?;
    let bits = Lane::width_in(ty).unwrap_or(Lane::WORD.bits);
    let result = assemble(cx, bits, |b, lane| b.select32(results[lane.index as usize], truth, 0));
    cx.write(d, result_ty, result)
}

fn selp(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let ([x, y], condition) = (cx.sources(ty)?, cx.source(Pred)?);
    let result = cx.select(condition, x, y);
    cx.write(d, ty, result)
}

fn slct(cx: &mut Context, sign_ty: Ty) -> Result {
    let ty = cx.take_type(SELECTABLE)?;
    let d = cx.operand()?;
    let ([x, y], sign) = (cx.sources(ty)?, cx.source(sign_ty)?);
    let takes_first = if sign_ty == F32 {
        let (ftz, zero) = (cx.take("ftz"), cx.b32(0));
        cx.compare_floats(Comparison::GE, Format::F32, ftz, [sign, zero])
    } else {
        cx.ge_s(sign, 0)
    };
    let result = cx.select(takes_first, x, y);
    cx.write(d, ty, result)
}
