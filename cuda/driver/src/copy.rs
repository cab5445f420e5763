//! Copies. Addresses are unified, so each one tells which side it is on.

mod rows;
mod span;

use abi::{Copy2d, Copy3d, Direction, In, Result, entry_points};

pub use self::rows::Rows;
pub use self::span::Span;
use crate::handle::Handle;
use crate::stream::{Stream, enqueue};
use crate::work::Work;

/// Unless it is synchronous, a copy of pinned memory goes on after this returns.
pub fn copy(Copy3d { from, to, extent }: &Copy3d, is_synchronous: bool) -> Result {
    if extent.contains(&0) {
        return Ok(());
    }
    let (from, to) = (Rows::new(from, *extent)?, Rows::new(to, *extent)?);
    from.copy_to(&to)?;
    [from.span, to.span].iter().try_for_each(|span| match span {
        // Another thread may have mirrored it meanwhile, and a mirror knows of no such copies.
        Span::Pinned(..) if is_synchronous || span.is_mirrored() => span.settled().map(drop),
        _ => Ok(()),
    })
}

type On = Handle<Stream>;

fn linear(to: u64, from: u64, bytes: usize, direction: Direction, on: On) -> Result {
    enqueue(on, Work::Copy(Box::new(Copy3d::linear(to, from, bytes).directed(direction)?)))
}

entry_points! {
    fn cuMemcpyAsync[_ptsz](to: u64, from: u64, bytes: usize, on: On) {
        linear(to, from, bytes, Direction::ANY, on)
    }

    fn cuMemcpyHtoDAsync_v2[_ptsz](to: u64, from: u64, bytes: usize, on: On) {
        linear(to, from, bytes, Direction::TO_DEVICE, on)
    }

    fn cuMemcpyDtoHAsync_v2[_ptsz](to: u64, from: u64, bytes: usize, on: On) {
        linear(to, from, bytes, Direction::TO_HOST, on)
    }

    fn cuMemcpyDtoDAsync_v2[_ptsz](to: u64, from: u64, bytes: usize, on: On) {
        linear(to, from, bytes, Direction::ON_DEVICE, on)
    }

    fn cuMemcpy[_ptds](to: u64, from: u64, bytes: usize) {
        cuMemcpyAsync(to, from, bytes, On::NULL)
    }

    fn cuMemcpyHtoD_v2[_ptds](to: u64, from: u64, bytes: usize) {
        cuMemcpyHtoDAsync_v2(to, from, bytes, On::NULL)
    }

    fn cuMemcpyDtoH_v2[_ptds](to: u64, from: u64, bytes: usize) {
        cuMemcpyDtoHAsync_v2(to, from, bytes, On::NULL)
    }

    fn cuMemcpyDtoD_v2[_ptds](to: u64, from: u64, bytes: usize) {
        cuMemcpyDtoDAsync_v2(to, from, bytes, On::NULL)
    }

    fn cuMemcpyPeerAsync[_ptsz](to: u64, _target: usize, from: u64, _source: usize, bytes: usize,
                                on: On) {
        cuMemcpyDtoDAsync_v2(to, from, bytes, on)
    }

    fn cuMemcpyPeer[_ptds](to: u64, _target: usize, from: u64, _source: usize, bytes: usize) {
        cuMemcpyDtoD_v2(to, from, bytes)
    }

    fn cuMemcpy2DAsync_v2[_ptsz](params: In<Copy2d>, on: On) {
        enqueue(on, Work::Copy(Box::new(params.get()?.into())))
    }

    fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2[_ptds](params: In<Copy2d>) {
        cuMemcpy2DAsync_v2(params, On::NULL)
    }

    /// `CUDA_MEMCPY3D_PEER` differs only in its contexts, which the addresses imply.
    fn cuMemcpy3DAsync_v2 | cuMemcpy3DPeerAsync[_ptsz](params: In<Copy3d>, on: On) {
        enqueue(on, Work::Copy(Box::new(params.get()?)))
    }

    fn cuMemcpy3D_v2 | cuMemcpy3DPeer[_ptds](params: In<Copy3d>) {
        cuMemcpy3DAsync_v2(params, On::NULL)
    }
}
