//! What the blocks of a cluster do together.

use super::copy::mark;
use super::{Context, Family, Result, Ty, plain, typed};
use crate::ir::asynchronous::Async;
use crate::ir::{Builder, Special, Value, cluster, mbarrier};

pub static FAMILY: Family = Family {
    title: "Clusters",
    entries: &[
        plain("barrier.cluster", barrier),
        typed("mapa", &[Ty::U32, Ty::U64], mapa),
        typed("getctarank", &[Ty::U32, Ty::U64], getctarank),
        typed("clusterlaunchcontrol.try_cancel.async", &[Ty::B128], try_cancel),
        typed("clusterlaunchcontrol.query_cancel", &[Ty::B128], query_cancel),
    ],
};

fn barrier(cx: &mut Context) -> Result {
    let op = cx.require(&[("arrive", Async::ClusterArrive), ("wait", Async::ClusterWait)])?;
    cx.take_any(if op == Async::ClusterWait { &["acquire"] } else { &["release", "relaxed"] });
    cx.take("aligned");
    mark(cx, op)
}

/// A block that is alone in its cluster knows no addresses but its own.
fn in_peer(b: &mut Builder, address: Value, rank: Value) -> Value {
    let size = cluster::size(b);
    let (is_alone, theirs) = (b.eq(size, 1), cluster::in_block(b, address, rank));
    b.select(is_alone, address, theirs)
}

/// A generic address differs only in its high word, which stays as it is.
fn mapa(cx: &mut Context, ty: Ty) -> Result {
    cx.take("shared::cluster");
    let (d, address, rank) = (cx.operand()?, cx.source(ty)?, cx.source(Ty::U32)?);
    let own = cx.resize(address, Ty::U32);
    let mut mapped = in_peer(cx, own, rank);
    if ty == Ty::U64 {
        let window = cx.high(address);
        mapped = cx.pack(mapped, window);
    }
    cx.write(d, ty, mapped)?;
    mark(cx, Async::ReachPeers)
}

fn getctarank(cx: &mut Context, ty: Ty) -> Result {
    cx.take("shared::cluster");
    // Only the low word counts, so ptxas lets the 32-bit form take a wider register.
    let [d, a] = cx.operands()?;
    let address = cx.read_relaxed(a, ty)?;
    let (address, own_rank) = (cx.resize(address, Ty::U32), cx.special(Special::ClusterRank));
    let rank = cluster::owner(cx, address, own_rank);
    cx.write(d, Ty::U32, rank)
}

/// A request to take over another cluster's work may always fail, and here it does.
fn try_cancel(cx: &mut Context, ty: Ty) -> Result {
    cx.expect("mbarrier::complete_tx::bytes")?;
    cx.take_shared_address()?;
    let (barrier, bytes) = (cx.shared_operand()?, cx.b32(ty.bytes()));
    if !cx.take("multicast::cluster::all") {
        mbarrier::complete_transaction(cx, barrier, bytes);
        return Ok(());
    }
    let (first, size) = (cx.b32(0), cluster::size(cx));
    cx.for_range(first, size, 1, |b, rank| {
        let barrier = in_peer(b, barrier, rank);
        mbarrier::complete_transaction(b, barrier, bytes);
    });
    mark(cx, Async::ReachPeers)
}

fn query_cancel(cx: &mut Context, ty: Ty) -> Result {
    let [d, response] = cx.operands()?;
    cx.read_parts(response, ty)?;
    let axes = ["get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"];
    let (ty, lanes) = if cx.take("is_canceled") {
        (Ty::Pred, 1)
    } else if cx.take_any(&axes) {
        (Ty::B32, 1)
    } else {
        ["get_first_ctaid", "v4"].iter().try_for_each(|word| cx.expect(word))?;
        (Ty::B32, 4)
    };
    cx.take_type(&[ty])?;
    let nothing = cx.func.constant(ty.ir(), 0);
    cx.write_vector(d, ty, &vec![nothing; lanes])
}
