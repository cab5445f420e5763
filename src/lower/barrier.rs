//! Barriers among a block's threads.

use super::{Context, Family, Result, Ty, immediate, plain, typed};
use crate::ir::sync::Barrier;
use crate::ir::{Op, Value};

const BARRIERS: u64 = 16;

pub static FAMILY: Family = Family {
    title: "Barriers",
    entries: &[
        plain("bar", barrier),
        plain("barrier", barrier),
        typed("bar.red", &[Ty::U32, Ty::Pred], reduce),
        typed("barrier.red", &[Ty::U32, Ty::Pred], reduce),
    ],
};

/// The barrier's number and its count of threads, which is there if more than `later` operands
/// follow the number.
fn number_and_count(cx: &mut Context, later: usize) -> Result<[Value; 2]> {
    cx.take("cta");
    cx.take("aligned");
    let operand = cx.operand()?;
    if let Ok(BARRIERS..) = immediate(operand) {
        return Err(cx.error("barriers are numbered from 0 to 15"));
    }
    let number = cx.read(operand, Ty::U32)?;
    let number = cx.and(number, BARRIERS - 1);
    let counted = cx.remaining_operands().len() > later;
    Ok([number, if counted { cx.source(Ty::U32)? } else { cx.b32(0) }])
}

fn barrier(cx: &mut Context) -> Result {
    let kind = cx.require(&[("sync", Barrier::Sync), ("arrive", Barrier::Arrive)])?;
    if kind == Barrier::Arrive && cx.remaining_operands().len() < 2 {
        return Err(cx.error("`.arrive` needs a count of threads"));
    }
    let args = number_and_count(cx, 0)?;
    cx.inst(Op::Barrier(kind), &args);
    Ok(())
}

fn reduce(cx: &mut Context, ty: Ty) -> Result {
    let all = match ty {
        Ty::Pred => cx.require(&[("and", true), ("or", false)])?,
        _ => cx.require(&[("popc", false)])?,
    };
    let d = cx.operand()?;
    let [number, threads] = number_and_count(cx, 1)?;
    let predicate = cx.source(Ty::Pred)?;
    let counted = if all { cx.not(predicate) } else { predicate };
    let count = cx.value(Op::Barrier(Barrier::Count), &[number, threads, counted]);
    let result = match ty {
        Ty::Pred if all => cx.eq(count, 0),
        Ty::Pred => cx.ne(count, 0),
        _ => count,
    };
    cx.write(d, ty, result)
}
