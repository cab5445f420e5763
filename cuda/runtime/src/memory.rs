//! The memory calls whose arguments the driver takes in another form.

use abi::{Copy3d, Direction, In, Memory, Out, Result, Side3d, Status, entry_points};

use crate::array::texel_bytes;
use crate::device::enter;
use crate::kernels::variable;

/// `cudaExtent`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extent(pub [usize; 3]);

/// `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pitched {
    address: u64,
    pitch: usize,
    size: [usize; 2],
}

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
    kind: Direction,
}

impl Copy {
    pub fn for_driver(self) -> Result<Copy3d> {
        // With an array on either side, NVIDIA's runtime counts texels along both sides' rows.
        let array = [self.from.array, self.to.array].into_iter().find(|&array| array != 0);
        let unit = array.map_or(Ok(1), texel_bytes)?;
        let in_bytes = |[x, y, z]: [usize; 3]| [x.saturating_mul(unit), y, z];
        let side =
            |Side { array, position, address, pitch, size }| match (array, in_bytes(position)) {
                (0, position) => {
                    Side3d { position, height: size[1], ..Side3d::new(address, pitch) }
                }
                (_, position) => Side3d::in_array(array, position),
            };
        Ok(Copy3d { from: side(self.from), to: side(self.to), extent: in_bytes(self.extent) })
    }
}

pub fn copy(params: Copy3d, kind: Direction, stream: usize) -> Result {
    enter()?;
    call!(cuMemcpy3DAsync_v2(In::from(&params.directed(kind)?), stream))
}

pub fn copy_rows(to: Side3d, from: Side3d, size: [usize; 2], kind: Direction, on: usize) -> Result {
    let [width, height] = size;
    if [to, from].iter().any(|side| side.memory.kind != Memory::ARRAY && side.pitch < width)
        && height > 1
    {
        return Err(Status::INVALID_PITCH_VALUE);
    }
    copy(Copy3d { from, to, extent: [width, height, 1] }, kind, on)
}

/// The address of some bytes of a variable.
pub fn within(symbol: usize, bytes: usize, offset: usize) -> Result<u64> {
    let (address, size) = variable(symbol)?;
    let fits = offset.saturating_add(bytes) <= size;
    fits.then(|| address + offset as u64).ok_or(Status::INVALID_VALUE)
}

entry_points! {
    fn cudaMalloc(address: Out<u64>, bytes: usize) {
        enter()?;
        if bytes == 0 { address.set(0) } else { call!(cuMemAlloc_v2(address, bytes)) }
    }

    fn cudaMemcpyAsync[_ptsz](to: u64, from: u64, bytes: usize, kind: Direction, stream: usize) {
        copy(Copy3d::linear(to, from, bytes), kind, stream)
    }

    fn cudaMemcpy[_ptds](to: u64, from: u64, bytes: usize, kind: Direction) {
        cudaMemcpyAsync(to, from, bytes, kind, 0)
    }

    fn cudaMemcpy2DAsync[_ptsz](to: u64, to_pitch: usize, from: u64, from_pitch: usize,
                                width: usize, height: usize, kind: Direction, stream: usize) {
        let (from, to) = (Side3d::new(from, from_pitch), Side3d::new(to, to_pitch));
        copy_rows(to, from, [width, height], kind, stream)
    }

    fn cudaMemcpy2D[_ptds](to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize,
                           height: usize, kind: Direction) {
        cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, 0)
    }

    fn cudaMemcpy3DAsync[_ptsz](params: In<Copy>, stream: usize) {
        copy(params.get()?.for_driver()?, params.get()?.kind, stream)
    }

    fn cudaMemcpy3D[_ptds](params: In<Copy>) {
        cudaMemcpy3DAsync(params, 0)
    }

    fn cudaMemcpyPeerAsync(to: u64, _target: i32, from: u64, _source: i32, bytes: usize,
                           stream: usize) {
        cudaMemcpyAsync(to, from, bytes, Direction::ON_DEVICE, stream)
    }

    fn cudaMemcpyPeer(to: u64, _target: i32, from: u64, _source: i32, bytes: usize) {
        cudaMemcpy(to, from, bytes, Direction::ON_DEVICE)
    }

    fn cudaMalloc3D(result: Out<Pitched>, extent: Extent) {
        let (Extent([width, height, depth]), mut address, mut pitch) = (extent, 0, 0);
        enter()?;
        if let rows @ 1.. = height.saturating_mul(depth) && width > 0 {
            call!(cuMemAllocPitch_v2(&raw mut address, &raw mut pitch, width, rows, 4u32))?;
        }
        result.set(Pitched { address, pitch, size: [width, height] })
    }

    fn cudaMemset3DAsync[_ptsz](to: Pitched, value: u8, extent: Extent, stream: usize) {
        let Extent([width, height, depth]) = extent;
        enter()?;
        // Whole slices are just more rows.
        let is_whole = height == to.size[1];
        let (height, depth) =
            if is_whole { (height.saturating_mul(depth), 1) } else { (height, depth) };
        (0..depth).try_for_each(|z| {
            let offset = z.saturating_mul(to.size[1]).saturating_mul(to.pitch);
            let slice = to.address.saturating_add(offset as u64);
            call!(cuMemsetD2D8Async(slice, to.pitch, value, width, height, stream))
        })
    }

    fn cudaMemset3D[_ptds](to: Pitched, value: u8, extent: Extent) {
        cudaMemset3DAsync(to, value, extent, 0)
    }

    fn cudaMemcpyToSymbolAsync[_ptsz](symbol: usize, from: u64, bytes: usize, offset: usize,
                                      kind: Direction, stream: usize) {
        cudaMemcpyAsync(within(symbol, bytes, offset)?, from, bytes, kind, stream)
    }

    fn cudaMemcpyToSymbol[_ptds]
        (symbol: usize, from: u64, bytes: usize, offset: usize, kind: Direction) {
        cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind, 0)
    }

    fn cudaMemcpyFromSymbolAsync[_ptsz](to: u64, symbol: usize, bytes: usize, offset: usize,
                                        kind: Direction, stream: usize) {
        cudaMemcpyAsync(to, within(symbol, bytes, offset)?, bytes, kind, stream)
    }

    fn cudaMemcpyFromSymbol[_ptds]
        (to: u64, symbol: usize, bytes: usize, offset: usize, kind: Direction) {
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
