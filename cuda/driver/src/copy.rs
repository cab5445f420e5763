//! Copies. Addresses are unified, so each one tells which side it is on.

use std::sync::Arc;

use abi::{Copy2d, Copy3d, In, Memory, Result, Side3d, Status, entry_points};
use anywarp::Buffer;

use crate::context::{Context, current};
use crate::handle::Handle;
use crate::mirror::host_bytes;
use crate::stream::{Stream, enqueue};
use crate::work::Work;
use crate::{array, lock, memory, require, status};

pub enum Span {
    /// Memory that the program lends, and its length.
    Host(u64, usize),
    Device(Arc<Context>, Buffer<u8>),
}

impl Span {
    /// Memory that both sides see is used through the host's copy, brought up to date.
    pub fn new(address: u64, bytes: usize, must_be_known: bool) -> Result<Self> {
        let Some(allocation) = memory::find(address) else {
            require(!must_be_known && address != 0 && !current()?.device.reserves(address))?;
            return Ok(Self::Host(address, bytes));
        };
        let (context, offset) = (allocation.context, (address - allocation.start) as usize);
        require(bytes <= allocation.bytes - offset)?;
        match (allocation.host, allocation.buffer) {
            (None, Some(buffer)) => {
                Ok(Self::Device(context, buffer.slice(offset..offset + bytes).map_err(status)?))
            }
            (host, buffer) => {
                if buffer.is_some() {
                    context.attempt(|| lock(&context.mirrors).pull(&context.stream))?;
                }
                Ok(Self::Host(host.unwrap_or(allocation.start) + offset as u64, bytes))
            }
        }
    }

    pub fn part(&self, offset: usize, bytes: usize) -> Result<Self> {
        Ok(match self {
            Self::Host(address, _) => Self::Host(address + offset as u64, bytes),
            Self::Device(context, buffer) => {
                let part = buffer.slice(offset..offset + bytes).map_err(status)?;
                Self::Device(Arc::clone(context), part)
            }
        })
    }

    /// Brings device memory to the host, in `room`.
    fn staged(self, room: &mut Vec<u8>) -> Result<Self> {
        let Self::Device(context, buffer) = self else { return Ok(self) };
        *room = context.wait(|| context.stream.download(&buffer))?;
        Ok(Self::Host(room.as_mut_ptr().expose_provenance() as u64, room.len()))
    }

    fn copy_to(self, to: Self) -> Result {
        // SAFETY: see `Host`.
        let lent = |address, bytes| unsafe { host_bytes(address, bytes) };
        match (self, to) {
            (Self::Host(from, bytes), Self::Host(to, _)) => {
                let from = std::ptr::with_exposed_provenance(from as usize);
                // SAFETY: both are lent, and this allows them to overlap.
                unsafe { lent(to, bytes).as_mut_ptr().copy_from(from, bytes) };
                Ok(())
            }
            (Self::Host(from, bytes), Self::Device(context, to)) => {
                context.attempt(|| context.stream.write(lent(from, bytes), &to))
            }
            (Self::Device(context, from), Self::Host(to, bytes)) => {
                context.wait(|| context.stream.read(&from, lent(to, bytes)))
            }
            (Self::Device(a, from), Self::Device(b, to)) if a.ordinal == b.ordinal => {
                b.attempt(|| b.stream.copy(&from, &to))
            }
            (from, to) => from.staged(&mut Vec::new())?.copy_to(to),
        }
    }
}

/// The offset of the byte at a position, given the pitch of rows and the rows of a slice.
pub fn offset([x, y, z]: [usize; 3], pitch: usize, height: usize) -> Result<usize> {
    let offset = || z.checked_mul(height)?.checked_add(y)?.checked_mul(pitch)?.checked_add(x);
    offset().ok_or(Status::INVALID_VALUE)
}

/// All the memory from the first byte that a copy touches to the last.
fn side_span(side: &Side3d, [width, height, depth]: [usize; 3]) -> Result<Span> {
    let address = match side.memory.kind {
        Memory::HOST => side.memory.host,
        Memory::DEVICE | Memory::UNIFIED => side.memory.device,
        _ => return Err(Status::INVALID_VALUE),
    };
    require((height == 1 || side.pitch >= width) && (depth == 1 || side.height >= height))?;
    let start = address.wrapping_add(offset(side.position, side.pitch, side.height)? as u64);
    let bytes = offset([width, height - 1, depth - 1], side.pitch, side.height)?;
    Span::new(start, bytes, side.memory.kind == Memory::DEVICE)
}

pub fn copy(Copy3d { from, to, extent }: &Copy3d) -> Result {
    if extent.contains(&0) {
        return Ok(());
    }
    let &[width, height, depth] = extent;
    let (from, to) = (&array::resolve(from, *extent)?, &array::resolve(to, *extent)?);
    let (mut source, target) = (side_span(from, *extent)?, side_span(to, *extent)?);
    let is_dense = |side: &Side3d| side.pitch == width && (depth == 1 || side.height == height);
    if (height, depth) == (1, 1) || is_dense(from) && is_dense(to) {
        return source.copy_to(target);
    }
    // One wait, not one for each row.
    let mut room = Vec::new();
    if matches!(target, Span::Host(..)) {
        source = source.staged(&mut room)?;
    }
    (0..depth).flat_map(|z| (0..height).map(move |y| [0, y, z])).try_for_each(|row| {
        let part = |span: &Span, it: &Side3d| span.part(offset(row, it.pitch, it.height)?, width);
        part(&source, from)?.copy_to(part(&target, to)?)
    })
}

type On = Handle<Stream>;

entry_points! {
    fn cuMemcpyAsync | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoDAsync_v2[_ptsz]
        (to: u64, from: u64, bytes: usize, on: On) {
        enqueue(on, Work::Copy(Box::new(Copy3d::linear(to, from, bytes))))
    }

    fn cuMemcpy | cuMemcpyHtoD_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoD_v2[_ptds]
        (to: u64, from: u64, bytes: usize) {
        cuMemcpyAsync(to, from, bytes, On::NULL)
    }

    fn cuMemcpyPeerAsync[_ptsz](to: u64, _target: usize, from: u64, _source: usize, bytes: usize,
                                on: On) {
        cuMemcpyAsync(to, from, bytes, on)
    }

    fn cuMemcpyPeer[_ptds](to: u64, _target: usize, from: u64, _source: usize, bytes: usize) {
        cuMemcpy(to, from, bytes)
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
