//! What the blocks of a cluster do together.

use super::copy::mark;
use super::{Context, Family, Result, Ty, plain, typed};
use crate::ir::asynchronous::Async;
use crate::ir::{Special, cluster};

pub static FAMILY: Family = Family {
    title: "Clusters",
    entries: &[
        plain("barrier.cluster", barrier),
        typed("mapa", &[Ty::U32, Ty::U64], mapa),
        typed("getctarank", &[Ty::U32, Ty::U64], getctarank),
    ],
};

fn barrier(cx: &mut Context) -> Result {
    let op = cx.require(&[("arrive", Async::ClusterArrive), ("wait", Async::ClusterWait)])?;
    cx.take_any(if op == Async::ClusterWait { &["acquire"] } else { &["release", "relaxed"] });
    cx.take("aligned");
    mark(cx, op)
}

/// A generic address differs only in its high word, which stays as it is.
fn mapa(cx: &mut Context, ty: Ty) -> Result {
    cx.take("shared::cluster");
    let (d, address, rank) = (cx.operand()?, cx.source(ty)?, cx.source(Ty::U32)?);
    let (own, size) = (cx.resize(address, Ty::U32), cluster::size(cx));
    let (is_alone, theirs) = (cx.eq(size, 1), cluster::in_block(cx, own, rank));
    let mut mapped = cx.select(is_alone, own, theirs);
    if ty == Ty::U64 {
        let window = cx.high(address);
        mapped = cx.pack(mapped, window);
    }
    cx.write(d, ty, mapped)?;
    mark(cx, Async::ReachPeers)
}

fn getctarank(cx: &mut Context, ty: Ty) -> Result {
    cx.take("shared::cluster");
    let (d, address) = (cx.operand()?, cx.source(ty)?);
    let (address, own_rank) = (cx.resize(address, Ty::U32), cx.special(Special::ClusterRank));
    let rank = cluster::owner(cx, address, own_rank);
    cx.write(d, Ty::U32, rank)
}
