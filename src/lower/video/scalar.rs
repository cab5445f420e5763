//! The scalar video instructions.
//!
//! Current GPUs have no hardware for these. The code that ptxas puts in their place departs from
//! the manual where results leave their range, and programs get what that code gives. Each
//! departure is marked "as ptxas".

use super::selector::Selected;
use super::{ADD, Operation, Signs};
use crate::ir::{Binary, Builder, Value};
use crate::lower::Ty::U32;
use crate::lower::integer::{maximum, minimum};
use crate::lower::lanes::Lane;
use crate::lower::logic::Excess;
use crate::lower::multiply::{wide_product, widen};
use crate::lower::{Context, Result, Ty};
use crate::syntax::ast::OperandKind;

pub(super) fn shift(cx: &mut Context, ty: Ty, op: Binary) -> Result {
    let excess = Excess::take(cx)?;
    scalar(cx, ty, Operation::Shift(op, excess))
}

pub(super) fn scalar(cx: &mut Context, b_ty: Ty, operation: Operation) -> Result {
    let signs = Signs::take(cx, b_ty, operation)?;
    let [d, a, b] = cx.operands()?.map(Selected::new);
    let (x, y) = (a.read_part(cx, signs.a)?, b.read_part(cx, signs.b)?);
    let (x, y) = (widen(cx, x, signs.a), widen(cx, y, signs.b));
    let (lane, mut result) = (d.part()?, operation.apply(cx, x, y));
    if signs.saturates {
        result = saturate(cx, result, operation, lane, signs.d);
    }
    if lane != Lane::WORD {
        let c = cx.source(U32)?;
        result = merge(cx, result, lane, c);
    } else {
        result = second_operation(cx, result, operation, &signs)?;
    }
    cx.write(&d.operand, U32, result)
}

fn saturate(b: &mut Builder, x: Value, operation: Operation, lane: Lane, signed: bool) -> Value {
    match operation {
        // The manual's intermediate result has 34 bits. As ptxas: a shift clamps to a whole word.
        Operation::Shift(..) => {
            let raised = b.shl(x, 64 - 34);
            let narrowed = b.shr_s(raised, 64 - 34);
            Lane::WORD.saturate(b, narrowed, signed)
        }
        // As ptxas: a negative result becomes the lane's largest number.
        _ if lane != Lane::WORD => b.min_u(x, (1_u32 << (lane.bits - u32::from(signed))) - 1),
        _ if signed => lane.saturate(b, x, signed),
        // As ptxas: an unsigned word has no upper limit.
        _ => b.max_s(x, 0),
    }
}

fn merge(b: &mut Builder, result: Value, lane: Lane, c: Value) -> Value {
    // As ptxas: `.h1` takes the result's upper half.
    let word = b.low(result);
    let part = if lane.bits == 16 { lane.extract(b, word, false) } else { word };
    lane.insert(b, c, part)
}

/// Takes the optional `.add`, `.min` or `.max` and its operand.
fn second_operation(
    cx: &mut Context,
    mut result: Value,
    operation: Operation,
    signs: &Signs,
) -> Result<Value> {
    // As ptxas: a comparison's third operand has the first one's type.
    let signed = if matches!(operation, Operation::Compare(_)) { signs.a } else { signs.d };
    let choices = [("add", Binary::Add), ("min", minimum(signed)), ("max", maximum(signed))];
    let Some(second) = cx.choose(&choices) else {
        // As ptxas: the operand may be there all the same.
        cx.optional_operand().map(|c| cx.read(c, U32)).transpose()?;
        return Ok(result);
    };
    // As ptxas: these results are read back from a signed word.
    if matches!(
        (operation, signs.saturates),
        (Operation::Plain(Binary::Add | Binary::Sub), _) | (Operation::Shift(..), true)
    ) {
        let word = cx.low(result);
        result = cx.sign_extend(word);
    }
    let c = cx.source(U32)?;
    let c = widen(cx, c, signed);
    Ok(cx.binary(second, result, c))
}

/// The destination's type plays no part: the result is signed if anything that makes it is.
pub(super) fn vmad(cx: &mut Context, b_ty: Ty) -> Result {
    let signs = Signs::take(cx, b_ty, ADD)?;
    let plus_one = cx.take("po");
    let scale = cx.choose(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
    let d = cx.operand()?;
    let [(a, minus_a), (b, minus_b), (c, minus_c)] =
        cx.operands()?.map(|operand| match &operand.kind {
            OperandKind::Minus(negated) => (&**negated, true),
            _ => (operand, false),
        });
    let minus_product = minus_a != minus_b;
    if u8::from(plus_one) + u8::from(minus_product) + u8::from(minus_c) > 1 {
        return Err(cx.error("`vmad` takes only one of `.po`, a negated product and a negated `c`"));
    }
    let x = Selected::new(a).read_part(cx, signs.a)?;
    let y = Selected::new(b).read_part(cx, signs.b)?;
    let c = cx.read(c, U32)?;
    // As ptxas: whole words are signed here, whatever their types.
    let (product, c) = (wide_product(cx, x, y, true), cx.sign_extend(c));
    let sum = match (minus_product, minus_c) {
        (true, _) => cx.sub(c, product),
        (_, true) => cx.sub(product, c),
        _ => cx.add(product, c),
    };
    let sum = cx.add(sum, plus_one);
    let signed = signs.a || signs.b || minus_product || minus_c;
    let mut result = if signed { cx.shr_s(sum, scale) } else { cx.shr_u(sum, scale) };
    if signs.saturates {
        result = Lane::WORD.saturate(cx, result, signed);
    }
    cx.write(d, U32, result)
}
