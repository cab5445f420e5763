//! Matrix instructions, all in terms of [`Product`](crate::ir::matrix::Product) and so of one primitive.

mod form;
mod mma;
mod movement;
mod quad_pairs;
mod tiles;
mod wgmma;
mod wmma;

use self::form::Form;
use super::{Context, Family, Result, Ty, plain};
use crate::ir::Op;
use crate::ir::matrix::Element;
use crate::ir::sync::Aligned;

pub static FAMILY: Family = Family {
    title: "Matrices",
    entries: &[
        plain("mma", mma::dense),
        plain("mma.sp", mma::sparse),
        plain("mma.sp::ordered_metadata", mma::sparse),
        plain("wmma.load", wmma::load),
        plain("wmma.mma", wmma::mma),
        plain("wmma.store", wmma::store),
        plain("ldmatrix", movement::ldmatrix),
        plain("stmatrix", movement::stmatrix),
        plain("movmatrix", movement::movmatrix),
        plain("wgmma.mma_async", wgmma::dense),
        plain("wgmma.mma_async.sp", wgmma::sparse),
        plain("wgmma.fence", wgmma::fence),
        plain("wgmma.commit_group", wgmma::commit_group),
        plain("wgmma.wait_group", wgmma::wait_group),
    ],
};

/// The type of the registers that hold such elements.
fn register_type(element: Element) -> Ty {
    match element {
        Element::F64 => Ty::F64,
        Element::F32 => Ty::F32,
        _ => Ty::B32,
    }
}

/// Builds accesses that the warp makes as one, so that they see what any of its lanes stored.
fn synchronized<T>(cx: &mut Context, accesses: impl FnOnce(&mut Context) -> T) -> T {
    cx.inst(Op::Aligned(Aligned::SyncShared), &[]);
    let result = accesses(cx);
    cx.inst(Op::Aligned(Aligned::SyncShared), &[]);
    result
}
