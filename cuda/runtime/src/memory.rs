//! The memory calls whose arguments the driver takes in another form.

use abi::{Copy3d, In, Out, Result, Side3d, Status, entry_points, unsupported};

use crate::device::enter;
use crate::kernels::variable;

/// `cudaPitchedPtr`, with the array and the position that come before it in a copy.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Side {
    array: usize,
    position: [usize; 3],
    address: u64,
    pitch: usize,
    size: [usize; 2],
}

/// `cudaMemcpy3DParms`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy {
    from: Side,
    to: Side,
    extent: [usize; 3],
    kind: u32,
}

impl Copy {
    fn for_driver(self) -> Result<Copy3d> {
        let side = |Side { array, position, address, pitch, size }| match array {
            0 => Ok(Side3d { position, height: size[1], ..Side3d::new(address, pitch) }),
            _ => unsupported("copying an array"),
        };
        Ok(Copy3d { from: side(self.from)?, to: side(self.to)?, extent: self.extent })
    }
}

/// The addresses tell the direction, so `kind` need only be one.
fn copy(params: Copy3d, kind: u32, stream: usize) -> Result {
    const DEFAULT: u32 = 4;
    enter()?;
    if kind > DEFAULT {
        return Err(Status::INVALID_MEMCPY_DIRECTION);
    }
    call!(cuMemcpy3DAsync_v2(&raw const params, stream))
}

fn within(symbol: usize, bytes: usize, offset: usize) -> Result<u64> {
    let (address, size) = variable(symbol)?;
    let fits = offset.saturating_add(bytes) <= size;
    fits.then(|| address + offset as u64).ok_or(Status::INVALID_VALUE)
}

entry_points! {
    fn cudaMalloc(address: Out<u64>, bytes: usize) {
        enter()?;
        if bytes == 0 { address.set(0) } else { call!(cuMemAlloc_v2(address, bytes)) }
    }

    fn cudaMemcpyAsync(to: u64, from: u64, bytes: usize, kind: u32, stream: usize) {
        copy(Copy3d::linear(to, from, bytes), kind, stream)
    }

    fn cudaMemcpy(to: u64, from: u64, bytes: usize, kind: u32) {
        cudaMemcpyAsync(to, from, bytes, kind, 0)
    }

    fn cudaMemcpy2DAsync(to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize,
                         height: usize, kind: u32, stream: usize) {
        let (from, to) = (Side3d::new(from, from_pitch), Side3d::new(to, to_pitch));
        copy(Copy3d { from, to, extent: [width, height, 1] }, kind, stream)
    }

    fn cudaMemcpy2D(to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize,
                    height: usize, kind: u32) {
        cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, 0)
    }

    fn cudaMemcpy3DAsync(params: In<Copy>, stream: usize) {
        copy(params.get()?.for_driver()?, params.get()?.kind, stream)
    }

    fn cudaMemcpy3D(params: In<Copy>) {
        cudaMemcpy3DAsync(params, 0)
    }

    fn cudaGraphAddMemcpyNode(node: usize, graph: usize, after: usize, n: usize, params: In<Copy>) {
        let params = params.get()?.for_driver()?;
        call!(cuGraphAddMemcpyNode(node, graph, after, n, &raw const params))
    }

    fn cudaMemcpyToSymbolAsync(symbol: usize, from: u64, bytes: usize, offset: usize, kind: u32,
                               stream: usize) {
        cudaMemcpyAsync(within(symbol, bytes, offset)?, from, bytes, kind, stream)
    }

    fn cudaMemcpyToSymbol(symbol: usize, from: u64, bytes: usize, offset: usize, kind: u32) {
        cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind, 0)
    }

    fn cudaMemcpyFromSymbolAsync(to: u64, symbol: usize, bytes: usize, offset: usize, kind: u32,
                                 stream: usize) {
        cudaMemcpyAsync(to, within(symbol, bytes, offset)?, bytes, kind, stream)
    }

    fn cudaMemcpyFromSymbol(to: u64, symbol: usize, bytes: usize, offset: usize, kind: u32) {
        cudaMemcpyFromSymbolAsync(to, symbol, bytes, offset, kind, 0)
    }

    fn cudaGetSymbolAddress(address: Out<u64>, symbol: usize) {
        address.set(variable(symbol)?.0)
    }

    fn cudaGetSymbolSize(bytes: Out<usize>, symbol: usize) {
        bytes.set(variable(symbol)?.1)
    }

    /// The result is the type and the device, then the device's pointer and the host's.
    fn cudaPointerGetAttributes(result: Out<[u64; 3]>, address: u64) {
        const MANAGED: u64 = 3;
        enter()?;
        let get = |attribute: u32| ask!(u64, cuPointerGetAttribute(attribute, address));
        let Ok(kind) = get(2) else { return result.set([(-2i64 << 32) as u64, 0, address]) };
        let kind = if get(8)? != 0 { MANAGED } else { kind };
        result.set([kind | get(9)? << 32, get(3)?, get(4).unwrap_or(0)])
    }
}
