//! Barriers in shared memory, which count arrivals and bytes.

use super::{Context, Family, Result, Ty, typed};
use crate::ir::asynchronous::Async;
use crate::ir::{Op, mbarrier};

const B64: &[Ty] = &[Ty::B64];

pub static FAMILY: Family = Family {
    title: "Mbarriers",
    entries: &[
        typed("mbarrier.init", B64, init),
        typed("mbarrier.inval", B64, |cx, _| cx.take_shared_address().map(drop)),
        typed("mbarrier.arrive", B64, |cx, _| arrive(cx, false)),
        typed("mbarrier.arrive_drop", B64, |cx, _| arrive(cx, true)),
        typed("mbarrier.expect_tx", B64, |cx, _| transaction(cx, false)),
        typed("mbarrier.complete_tx", B64, |cx, _| transaction(cx, true)),
        typed("mbarrier.test_wait", B64, |cx, _| test(cx)),
        typed("mbarrier.try_wait", B64, try_wait),
        typed("mbarrier.pending_count", B64, pending_count),
        typed("cp.async.mbarrier.arrive", B64, arrive_after_copies),
    ],
};

impl Context<'_> {
    /// Lowers the asynchronous form of a store or reduction, which may count its bytes on an
    /// mbarrier.
    pub(super) fn counted_on_mbarrier(
        &mut self,
        ty: Ty,
        write: fn(&mut Context, Ty) -> Result,
    ) -> Result {
        let is_counted = self.take("mbarrier::complete_tx::bytes");
        self.take("mmio");
        let lanes = self.modifiers().iter().find_map(|word| word.strip_prefix('v')?.parse().ok());
        write(self, ty)?;
        if is_counted {
            let (barrier, bytes) = (self.shared_operand()?, ty.bytes() * lanes.unwrap_or(1));
            let bytes = self.b32(bytes);
            mbarrier::complete_transaction(self, barrier, bytes);
        }
        Ok(())
    }
}

/// Takes the scope and the semantics, and tells whether they are the `fenced` ones.
fn is_fenced(cx: &mut Context, fenced: &str) -> bool {
    cx.take_any(&["cta", "cluster"]);
    cx.take(fenced) || !cx.take("relaxed")
}

fn init(cx: &mut Context, _: Ty) -> Result {
    let (barrier, count) = (cx.take_shared_address()?, cx.source(Ty::U32)?);
    mbarrier::init(cx, barrier, count);
    Ok(())
}

fn arrive(cx: &mut Context, drops: bool) -> Result {
    let (releases, expects) = (is_fenced(cx, "release"), cx.take("expect_tx"));
    let is_counted = !expects && (cx.take("noComplete") || cx.remaining_operands().len() > 2);
    let (state, barrier) = (cx.operand()?, cx.take_shared_address()?);
    let bytes = expects.then(|| cx.source(Ty::U32)).transpose()?;
    let count = if is_counted { cx.source(Ty::U32)? } else { cx.b32(1) };
    if drops {
        mbarrier::expect_fewer(cx, barrier, count);
    }
    if releases || drops {
        cx.inst(Op::Async(Async::Release), &[]);
    }
    let before = mbarrier::update(cx, barrier, count, bytes);
    cx.write(state, Ty::B64, before)
}

fn transaction(cx: &mut Context, completes: bool) -> Result {
    cx.take_ordering(&["relaxed"]);
    let (barrier, bytes) = (cx.take_shared_address()?, cx.source(Ty::U32)?);
    let (none, change) = (cx.b32(0), if completes { cx.neg(bytes) } else { bytes });
    mbarrier::update(cx, barrier, none, Some(change));
    Ok(())
}

fn test(cx: &mut Context) -> Result {
    is_fenced(cx, "acquire");
    let ty = if cx.take("parity") { Ty::U32 } else { Ty::B64 };
    let (d, barrier, phase) = (cx.operand()?, cx.take_shared_address()?, cx.source(ty)?);
    let parity = cx.resize(phase, Ty::U32);
    let has_passed = cx.value(Op::Async(Async::Test), &[barrier, parity]);
    cx.write(d, Ty::Pred, has_passed)
}

fn try_wait(cx: &mut Context, _: Ty) -> Result {
    test(cx)?;
    cx.optional_operand().map_or(Ok(()), |time_limit| cx.read(time_limit, Ty::U32).map(drop))
}

fn pending_count(cx: &mut Context, ty: Ty) -> Result {
    let (d, state) = (cx.operand()?, cx.source(ty)?);
    let count = mbarrier::pending_count(cx, state);
    cx.write(d, Ty::U32, count)
}

/// Without `.noinc` the arrival only undoes an increment, and the copies are over by then.
fn arrive_after_copies(cx: &mut Context, _: Ty) -> Result {
    let barrier = cx.take_shared_address()?;
    cx.inst(Op::Async(Async::WaitAll), &[]);
    if cx.take("noinc") {
        mbarrier::arrive(cx, barrier, 1);
    } else {
        cx.inst(Op::Async(Async::Release), &[]);
    }
    Ok(())
}
