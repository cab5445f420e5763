//! `tcgen05`: tensor memory, and the products that accumulate there.

mod multiply;
mod registers;

use super::warp::sync_whole_warp;
use super::{Context, Family, Result, Ty, plain, typed};
use crate::ir::asynchronous::{Async, Request};
use crate::ir::matrix::{Descriptor, Element};
use crate::ir::tensor::{Rows, Work};
use crate::ir::{FaultKind, Op, Value};

const B32: &[Ty] = &[Ty::B32];

pub static FAMILY: Family = Family {
    title: "Tensor memory",
    entries: &[
        typed("tcgen05.alloc.sync.aligned", B32, alloc),
        typed("tcgen05.dealloc.sync.aligned", B32, dealloc),
        plain("tcgen05.relinquish_alloc_permit.sync.aligned", take_group),
        typed("tcgen05.ld.sync.aligned", B32, registers::load),
        typed("tcgen05.st.sync.aligned", B32, registers::store),
        plain("tcgen05.wait::ld.sync.aligned", wait),
        plain("tcgen05.wait::st.sync.aligned", wait),
        plain("tcgen05.cp", copy),
        plain("tcgen05.shift.down", shift),
        plain("tcgen05.mma", multiply::multiply),
        typed("tcgen05.commit.mbarrier::arrive::one", &[Ty::B64], commit),
        // Whatever synchronises the threads also orders tensor memory.
        plain("tcgen05.fence::before_thread_sync", |_| Ok(())),
        plain("tcgen05.fence::after_thread_sync", |_| Ok(())),
    ],
};

pub(super) fn take_group(cx: &mut Context) -> Result {
    if cx.take("cta_group::2") {
        return Err(cx.error("`.cta_group::2` is not supported (pairs of blocks)"));
    }
    cx.expect("cta_group::1")
}

/// Takes `[address]`, which like a shared address has 32 bits.
fn take_address(cx: &mut Context) -> Result<Value> {
    cx.shared_operand()
}

fn take_descriptor(cx: &mut Context) -> Result<Descriptor> {
    let bits = cx.source(Ty::B64)?;
    let (low, high) = (cx.low(bits), cx.high(bits));
    let absolute = cx.and(high, Descriptor::ABSOLUTE);
    let is_absolute = cx.ne(absolute, 0);
    cx.fault_if(is_absolute, FaultKind::MatrixDescriptor);
    Ok(Descriptor::new(cx, low, high))
}

fn request(cx: &mut Context, work: Work, args: &[Value]) -> Result {
    cx.inst(Op::Request(Request::Tensor(work)), args);
    Ok(())
}

fn alloc(cx: &mut Context, ty: Ty) -> Result {
    let args = [cx.take_shared_address()?, cx.source(ty)?];
    cx.inst(Op::Async(Async::Allocate), &args);
    take_group(cx)
}

fn dealloc(cx: &mut Context, ty: Ty) -> Result {
    cx.sources::<2>(ty)?;
    cx.inst(Op::Async(Async::Free), &[]);
    take_group(cx)
}

/// A load or store is the whole warp's, so any lane may go on to announce that it is done.
fn wait(cx: &mut Context) -> Result {
    sync_whole_warp(cx);
    Ok(())
}

fn copy(cx: &mut Context) -> Result {
    take_group(cx)?;
    let shapes = ["128x256b", "128x128b", "64x128b", "32x128b", "4x256b"];
    let shape = cx.require(&shapes.map(|shape| (shape, shape)))?;
    let rows = match shape {
        "4x256b" => Rows::Four,
        "32x128b" => Rows::Quarters(cx.require(&[("warpx4", [0; 4])])?),
        "64x128b" => Rows::Quarters(
            cx.require(&[("warpx2::02_13", [0, 1, 0, 1]), ("warpx2::01_23", [0, 0, 1, 1])])?,
        ),
        _ => Rows::Quarters([0, 1, 2, 3]),
    };
    let element = match cx.take("b8x16") {
        true => cx.require(&[("b6x16_p32", Element::E3m2), ("b4x16_p64", Element::PaddedE2m1)])?,
        false => Element::U8,
    };
    let words = if shape.ends_with("256b") { 8 } else { 4 };
    let (address, Descriptor(source)) = (take_address(cx)?, take_descriptor(cx)?);
    request(cx, Work::Copy { rows, words, element }, &[&[address], &source[..]].concat())
}

fn shift(cx: &mut Context) -> Result {
    take_group(cx)?;
    let address = take_address(cx)?;
    request(cx, Work::Shift, &[address])
}

fn commit(cx: &mut Context, _: Ty) -> Result {
    take_group(cx)?;
    let mut args = vec![cx.take_shared_address()?];
    if cx.take("multicast::cluster") {
        cx.inst(Op::Async(Async::ReachPeers), &[]);
        args.push(cx.source(Ty::B16)?);
    }
    request(cx, Work::Commit, &args)
}
