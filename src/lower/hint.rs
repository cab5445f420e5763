//! Instructions that only advise the hardware. Their operands are checked, and they do nothing.

use super::{Context, Family, Result, Ty, immediate, plain, typed};

pub static FAMILY: Family = Family {
    title: "Hints, which have no effect",
    entries: &[
        plain("prefetch", prefetch),
        plain("prefetchu", prefetch),
        plain("applypriority.L2::evict_normal", cache_range),
        plain("discard.L2", cache_range),
        typed("createpolicy", &[Ty::B64], createpolicy),
        typed("nanosleep", &[Ty::U32], nanosleep),
        plain("griddepcontrol", griddepcontrol),
        typed("setmaxnreg.sync.aligned", &[Ty::U32], setmaxnreg),
        plain("pmevent", pmevent),
    ],
};

fn take_address(cx: &mut Context) -> Result {
    let segment = cx.take_segment();
    let a = cx.operand()?;
    cx.address(a, segment).map(drop)
}

fn prefetch(cx: &mut Context) -> Result {
    let levels = ["L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap"];
    cx.require(&levels.map(|level| (level, ())))?;
    take_address(cx)
}

fn cache_range(cx: &mut Context) -> Result {
    take_address(cx)?;
    immediate(cx.operand()?).map(drop)
}

fn createpolicy(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    while cx.take_any(&["L2::evict_last", "L2::evict_normal", "L2::evict_first"]) {}
    while cx.take("L2::evict_unchanged") {}
    if cx.take("range") {
        take_address(cx)?;
        cx.sources::<2>(Ty::U32)?;
    } else if cx.take("cvt") {
        cx.expect("L2")?;
        cx.source(ty)?;
    } else {
        cx.expect("fractional")?;
        if let Some(fraction) = cx.optional_operand() {
            cx.read(fraction, Ty::F32)?;
        }
    }
    let policy = cx.b64(0);
    cx.write(d, ty, policy)
}

/// PTX allows a sleep of any length from zero.
fn nanosleep(cx: &mut Context, ty: Ty) -> Result {
    cx.source(ty).map(drop)
}

/// A launch starts only when those before it in its stream are done.
fn griddepcontrol(cx: &mut Context) -> Result {
    cx.require(&[("launch_dependents", ()), ("wait", ())])
}

fn setmaxnreg(cx: &mut Context, _: Ty) -> Result {
    cx.require(&[("inc", ()), ("dec", ())])?;
    immediate(cx.operand()?).map(drop)
}

fn pmevent(cx: &mut Context) -> Result {
    cx.take("mask");
    immediate(cx.operand()?).map(drop)
}
