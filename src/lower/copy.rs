//! Each thread's own asynchronous copies, from global to shared memory.

use super::{Context, Family, Result, Ty, immediate, plain};
use crate::ir::Op;
use crate::ir::asynchronous::Async;
use crate::syntax::ast::{Operand, OperandKind};

pub static FAMILY: Family = Family {
    title: "Asynchronous copies",
    entries: &[
        plain("cp.async", copy),
        plain("cp.async.commit_group", |cx| mark(cx, Async::Commit)),
        plain("cp.async.wait_group", wait_group),
        plain("cp.async.wait_all", |cx| mark(cx, Async::WaitAll)),
    ],
};

/// Lowers an instruction that has no operands.
pub(super) fn mark(cx: &mut Context, op: Async) -> Result {
    cx.inst(Op::Async(op), &[]);
    Ok(())
}

fn is_predicate<'a>(cx: &mut Context<'a>, operand: &Operand<'a>) -> bool {
    match operand.kind {
        OperandKind::Name { name, .. } => cx.register(name).is_some_and(|it| it.ty == Ty::Pred),
        ref kind => matches!(kind, OperandKind::Not(_)),
    }
}

fn copy(cx: &mut Context) -> Result {
    let sizes = cx.require::<&[u64]>(&[("ca", &[4, 8, 16]), ("cg", &[16])])?;
    cx.require(&[("shared", ()), ("shared::cta", ())])?;
    cx.expect("global")?;
    let (to, from) = (cx.shared_operand()?, cx.global_operand()?);
    let bytes = immediate(cx.operand()?)?;
    if !sizes.contains(&bytes) {
        return Err(cx.error("a copy takes 16 bytes, or with `.ca` also 4 or 8"));
    }
    let policies = usize::from(cx.modifiers().contains(&"L2::cache_hint"));
    let size = match cx.remaining_operands() {
        rest if rest.len() <= policies => cx.b32(bytes),
        rest if is_predicate(cx, &rest[0]) => {
            let ignores_source = cx.source(Ty::Pred)?;
            cx.select32(ignores_source, 0, bytes)
        }
        _ => cx.source(Ty::U32)?,
    };
    cx.take_cache_hints()?;
    cx.inst(Op::Async(Async::Copy { bytes: bytes as u8 }), &[to, from, size]);
    Ok(())
}

fn wait_group(cx: &mut Context) -> Result {
    let pending = immediate(cx.operand()?)?;
    mark(cx, Async::WaitGroups(pending.try_into().unwrap_or(u8::MAX)))
}
