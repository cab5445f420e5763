//! Arrays, their formats, and copies to and from them.

use abi::{Array3d, ArrayFormat, Copy3d, Direction, In, Numbers, Out, Result, Side3d, Status};
use abi::{c_functions, entry_points, unsupported};

use crate::device::enter;
use crate::forwarded::P;
use crate::memory::{Extent, copy, copy_rows};

/// `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Channels {
    bits: [u32; 4],
    kind: u32,
}

const NO_KIND: u32 = 3;
/// The kinds that match [`ArrayFormat::NORMALIZED`].
const NORMALIZED_KINDS: std::ops::Range<u32> = 5..17;

impl Channels {
    pub fn for_driver(self) -> Result<ArrayFormat> {
        let Self { bits, kind } = self;
        let channels = bits.iter().take_while(|&&it| it == bits[0]).count();
        let is_even = channels != 3 && bits[channels..].iter().all(|&it| it == 0);
        let code = if NORMALIZED_KINDS.contains(&kind) {
            Some(ArrayFormat::NORMALIZED.start + kind - NORMALIZED_KINDS.start)
        } else if kind > NO_KIND {
            return unsupported("a packed, compressed or video format of texels");
        } else {
            let is_it = |plain: &(u32, Numbers, u32)| (plain.1 as u32, plain.2) == (kind, bits[0]);
            ArrayFormat::PLAIN.into_iter().find(is_it).map(|(code, ..)| code)
        };
        let code = code.filter(|_| is_even).ok_or(Status::INVALID_CHANNEL_DESCRIPTOR)?;
        Ok(ArrayFormat { code, channels: channels as u32 })
    }

    pub fn from_driver(format: ArrayFormat) -> Self {
        let Some((numbers, bits)) = format.component() else { return Self::default() };
        let kind = match format.code.checked_sub(ArrayFormat::NORMALIZED.start) {
            Some(index) => NORMALIZED_KINDS.start + index,
            None => numbers as u32,
        };
        Self { bits: [0, 1, 2, 3].map(|it| if it < format.channels { bits } else { 0 }), kind }
    }
}

pub fn shape(array: usize) -> Result<Array3d> {
    enter()?;
    ask!(Array3d, cuArray3DGetDescriptor_v2(array))
}

pub fn texel_bytes(array: usize) -> Result<usize> {
    shape(array)?.format.texel_bytes().ok_or(Status::INVALID_CHANNEL_DESCRIPTOR)
}

fn new_shape(channels: In<Channels>, Extent(extent): Extent, flags: u32) -> Result<Array3d> {
    enter()?;
    Ok(Array3d { extent, format: channels.get()?.for_driver()?, flags })
}

fn at(array: usize, x: usize, y: usize) -> Side3d {
    Side3d::in_array(array, [x, y, 0])
}

/// One side of a copy that treats an array's rows as one run of bytes.
enum Run {
    Memory(u64),
    Array { array: usize, row_bytes: usize, offset: usize },
}

impl Run {
    fn array(array: usize, x: usize, y: usize) -> Result<Self> {
        let row_bytes = shape(array)?.extent[0] * texel_bytes(array)?;
        Ok(Self::Array { array, row_bytes, offset: y.saturating_mul(row_bytes).saturating_add(x) })
    }

    /// The place after `done` bytes. With it come the length of a row, and what is left of this
    /// one.
    fn after(&self, done: usize) -> (Side3d, Option<(usize, usize)>) {
        match *self {
            Self::Memory(address) => (Side3d::new(address.wrapping_add(done as u64), 0), None),
            Self::Array { array, row_bytes, offset } => {
                let offset = offset.saturating_add(done);
                let (x, y) = (offset % row_bytes, offset / row_bytes);
                (at(array, x, y), Some((row_bytes, row_bytes - x)))
            }
        }
    }
}

/// Copies a run of bytes as rectangles: whole rows together where the arrays' rows line up.
fn copy_run(to: &Run, from: &Run, bytes: usize, kind: Direction, stream: usize) -> Result {
    let mut done = 0;
    while done < bytes {
        let ((to, to_row), (from, from_row), left) =
            (to.after(done), from.after(done), bytes - done);
        let rows = [to_row, from_row].into_iter().flatten();
        let pitch = rows.clone().fold(left, |width, (_, rest)| width.min(rest));
        let is_whole = rows.into_iter().all(|(row_bytes, _)| row_bytes == pitch);
        let height = if is_whole { left / pitch } else { 1 };
        let (from, to) = (Side3d { pitch, ..from }, Side3d { pitch, ..to });
        copy(Copy3d { from, to, extent: [pitch, height, 1] }, kind, stream)?;
        done += pitch * height;
    }
    Ok(())
}

c_functions! {
    fn cudaCreateChannelDesc(x: u32, y: u32, z: u32, w: u32, kind: u32) -> Channels {
        Channels { bits: [x, y, z, w], kind }
    }
}

entry_points! {
    fn cudaMalloc3DArray(array: Out<usize>, channels: In<Channels>, extent: Extent, flags: u32) {
        call!(cuArray3DCreate_v2(array, In::from(&new_shape(channels, extent, flags)?)))
    }

    fn cudaMallocArray(array: Out<usize>, channels: In<Channels>, width: usize, height: usize,
                       flags: u32) {
        cudaMalloc3DArray(array, channels, Extent([width, height, 0]), flags)
    }

    fn cudaMallocMipmappedArray(mipmap: Out<usize>, channels: In<Channels>, extent: Extent,
                                levels: u32, flags: u32) {
        let shape = new_shape(channels, extent, flags)?;
        call!(cuMipmappedArrayCreate(mipmap, In::from(&shape), levels))
    }

    fn cudaFreeArray(array: usize) {
        enter()?;
        if array == 0 { Ok(()) } else { call!(cuArrayDestroy(array)) }
    }

    fn cudaFreeMipmappedArray(mipmap: usize) {
        enter()?;
        if mipmap == 0 { Ok(()) } else { call!(cuMipmappedArrayDestroy(mipmap)) }
    }

    fn cudaGetChannelDesc(channels: Out<Channels>, array: usize) {
        channels.set(Channels::from_driver(shape(array)?.format))
    }

    fn cudaArrayGetInfo(channels: Out<Channels>, extent: Out<Extent>, flags: Out<u32>, of: usize) {
        let shape = shape(of)?;
        channels.offer(Channels::from_driver(shape.format));
        extent.offer(Extent(shape.extent));
        flags.offer(shape.flags);
        Ok(())
    }

    fn cudaMemcpy2DToArrayAsync[_ptsz](to: P, x: P, y: P, from: u64, pitch: P, width: P, height: P,
                                       kind: Direction, on: P) {
        copy_rows(at(to, x, y), Side3d::new(from, pitch), [width, height], kind, on)
    }

    fn cudaMemcpy2DFromArrayAsync[_ptsz](to: u64, pitch: P, from: P, x: P, y: P, width: P,
                                         height: P, kind: Direction, on: P) {
        copy_rows(Side3d::new(to, pitch), at(from, x, y), [width, height], kind, on)
    }

    fn cudaMemcpy2DToArray[_ptds]
        (to: P, x: P, y: P, from: u64, pitch: P, width: P, height: P, kind: Direction) {
        cudaMemcpy2DToArrayAsync(to, x, y, from, pitch, width, height, kind, 0)
    }

    fn cudaMemcpy2DFromArray[_ptds]
        (to: u64, pitch: P, from: P, x: P, y: P, width: P, height: P, kind: Direction) {
        cudaMemcpy2DFromArrayAsync(to, pitch, from, x, y, width, height, kind, 0)
    }

    fn cudaMemcpy2DArrayToArray[_ptds]
        (to: P, to_x: P, to_y: P, from: P, x: P, y: P, width: P, height: P, kind: Direction) {
        copy_rows(at(to, to_x, to_y), at(from, x, y), [width, height], kind, 0)
    }

    fn cudaMemcpyToArrayAsync[_ptsz]
        (to: P, x: P, y: P, from: u64, bytes: P, kind: Direction, on: P) {
        copy_run(&Run::array(to, x, y)?, &Run::Memory(from), bytes, kind, on)
    }

    fn cudaMemcpyFromArrayAsync[_ptsz]
        (to: u64, from: P, x: P, y: P, bytes: P, kind: Direction, on: P) {
        copy_run(&Run::Memory(to), &Run::array(from, x, y)?, bytes, kind, on)
    }

    fn cudaMemcpyToArray[_ptds](to: P, x: P, y: P, from: u64, bytes: P, kind: Direction) {
        cudaMemcpyToArrayAsync(to, x, y, from, bytes, kind, 0)
    }

    fn cudaMemcpyFromArray[_ptds](to: u64, from: P, x: P, y: P, bytes: P, kind: Direction) {
        cudaMemcpyFromArrayAsync(to, from, x, y, bytes, kind, 0)
    }

    fn cudaMemcpyArrayToArray[_ptds]
        (to: P, to_x: P, to_y: P, from: P, x: P, y: P, bytes: P, kind: Direction) {
        copy_run(&Run::array(to, to_x, to_y)?, &Run::array(from, x, y)?, bytes, kind, 0)
    }

    fn cudaDeviceGetTexture1DLinearMaxWidth
        (width: Out<usize>, channels: In<Channels>, device: i32) {
        enter()?;
        let ArrayFormat { code, channels } = channels.get()?.for_driver()?;
        call!(cuDeviceGetTexture1DLinearMaxWidth(width, code, channels, device))
    }
}
