//! `tcgen05.mma`, and its instruction descriptor.

use super::{Context, Result, Ty, request, take_address, take_descriptor, take_group};
use crate::ir::tensor::{Field, Kind, Multiply, Operands, Work};
use crate::ir::{Builder, FaultKind, Value};
use crate::lower::compare::is_among;
use crate::lower::immediate;
use crate::syntax::ast::OperandKind;

/// The kind, and the blocks that have a scale each.
fn take_kind(cx: &mut Context) -> Result<(Kind, u8)> {
    const ONE: [(&str, u8); 2] = [("scale_vec::1X", 1), ("block32", 1)];
    const MORE: [(&str, u8); 4] =
        [("scale_vec::2X", 2), ("block32", 2), ("scale_vec::4X", 4), ("block16", 4)];
    let (kind, blocks) = cx.require(&[
        ("kind::f16", (Kind::F16, &[][..])),
        ("kind::tf32", (Kind::Tf32, &[])),
        ("kind::f8f6f4", (Kind::F8f6f4, &[])),
        ("kind::i8", (Kind::I8, &[])),
        ("kind::mxf8f6f4", (Kind::F8f6f4, &ONE)),
        ("kind::mxf4", (Kind::F4, &MORE[..2])),
        ("kind::mxf4nvf4", (Kind::F4, &MORE)),
    ])?;
    let Some(&(_, default)) = blocks.first() else { return Ok((kind, 0)) };
    cx.expect("block_scale")?;
    Ok((kind, cx.choose(blocks).unwrap_or(default)))
}

pub(super) fn multiply(cx: &mut Context) -> Result {
    take_group(cx)?;
    let ((kind, blocks), is_sparse) = (take_kind(cx)?, cx.take("sp"));
    // The collector is only a cache.
    cx.take_with(|word| {
        let usage = word.strip_prefix("collector::a::")?;
        matches!(usage, "fill" | "use" | "lastuse" | "discard").then_some(())
    });
    let next = |cx: &Context<'_>, test: fn(&OperandKind) -> bool| {
        cx.remaining_operands().first().is_some_and(|it| test(&it.kind))
    };

    let mut operands = Operands(vec![cx.b32(0); Operands::COUNT]);
    operands[Field::D] = take_address(cx)?;
    let is_a_shared = !next(cx, |it| matches!(it, OperandKind::Address { .. }));
    match is_a_shared {
        true => operands.set_words(Field::A, &take_descriptor(cx)?.0),
        false => operands[Field::A] = take_address(cx)?,
    }
    operands.set_words(Field::B, &take_descriptor(cx)?.0);
    if is_sparse {
        operands[Field::Metadata] = take_address(cx)?;
    }
    let descriptor = cx.source(Ty::B32)?;
    if blocks > 0 {
        operands[Field::AScales] = take_address(cx)?;
        operands[Field::BScales] = take_address(cx)?;
    } else if next(cx, |it| matches!(it, OperandKind::Vector(_))) {
        let lanes = cx.operand()?;
        operands.set_words(Field::DisabledLanes, &cx.read_vector(lanes, Ty::B32, 4)?);
    }
    let adds = cx.source(Ty::Pred)?;
    operands[Field::Adds] = cx.select32(adds, 1, 0);
    let scale = matches!(kind, Kind::F16 | Kind::Tf32).then(|| cx.optional_operand()).flatten();
    let halvings = match scale.map(immediate).transpose()?.unwrap_or(0) {
        halvings @ 0..16 => halvings as u8,
        _ => return Err(cx.error("the scale of D must be from 0 to 15")),
    };

    let form = Multiply { kind, is_a_shared, is_sparse, blocks, halvings };
    decode(cx, form, descriptor, &mut operands);
    let is_valid = is_valid(cx, form, descriptor, &operands);
    let is_invalid = cx.not(is_valid);
    cx.fault_if(is_invalid, FaultKind::MatrixDescriptor);
    request(cx, Work::Multiply(form), &operands.0)
}

fn decode(b: &mut Builder, form: Multiply, descriptor: Value, operands: &mut Operands) {
    let mut decode = |field, start, bits| operands[field] = b.field(descriptor, start, bits);
    decode(Field::AType, 7, 3);
    decode(Field::BType, 10, 3);
    decode(Field::Columns, 17, 6);
    decode(Field::Rows, 24, 5);
    if form.kind != Kind::F4 {
        decode(Field::TransposesA, 15, 1);
        decode(Field::TransposesB, 16, 1);
    }
    if form.kind == Kind::I8 {
        decode(Field::Saturates, 3, 1);
    }
    if form.blocks > 0 {
        decode(Field::BScaleByte, 4, 2);
        decode(Field::HasUe8m0Scales, 23, 1);
        decode(Field::AScaleByte, 29, 2);
    } else if matches!(form.kind, Kind::F16 | Kind::F8f6f4) {
        let is_f32 = b.field(descriptor, 4, 1);
        operands[Field::HasF16Sums] = b.xor(is_f32, 1);
    }
    if form.is_sparse && matches!(form.kind, Kind::F16 | Kind::Tf32) {
        let selector = b.field(descriptor, 0, 2);
        operands[Field::Metadata] = b.add(operands[Field::Metadata], selector);
    }
    let [negates_a, negates_b] = [13, 14].map(|bit| b.field(descriptor, bit, 1));
    operands[Field::Negates] = b.xor(negates_a, negates_b);
    operands[Field::Columns] = b.mul(operands[Field::Columns], 8);
    operands[Field::Rows] = b.mul(operands[Field::Rows], 16);
}

fn is_valid(b: &mut Builder, form: Multiply, descriptor: Value, operands: &Operands) -> Value {
    let heights: &[u32] = if form.blocks > 0 { &[128] } else { &[64, 128] };
    let codes: Vec<u32> = form.kind.elements().iter().map(|&(code, _)| code).collect();
    let mut tests = vec![
        is_among(b, operands[Field::AType], &codes),
        is_among(b, operands[Field::BType], &codes),
        is_among(b, operands[Field::Rows], heights),
    ];
    let (last_column, sparsity) = (b.sub(operands[Field::Columns], 1), b.field(descriptor, 2, 1));
    tests.extend([b.lt_u(last_column, 256), b.eq(sparsity, form.is_sparse)]);
    match form.kind {
        Kind::F16 => tests.push(b.eq(operands[Field::AType], operands[Field::BType])),
        // The top bit asks for a depth of 96.
        Kind::F4 => tests.push(b.ge_s(descriptor, 0)),
        _ => {}
    }
    let always = b.pred(true);
    tests.into_iter().fold(always, |all, test| b.and(all, test))
}
