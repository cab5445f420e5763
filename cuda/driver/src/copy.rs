//! Copies. Addresses are unified, so each one tells which side it is on.

use std::sync::Arc;

use abi::{Copy2d, Copy3d, Direction, In, Memory, Result, Side3d, Status, entry_points};
use anywarp::{Buffer, Pitched};

use crate::context::{Context, current};
use crate::handle::Handle;
use crate::mirror::host_bytes;
use crate::stream::{Stream, enqueue};
use crate::work::Work;
use crate::{array, memory, require, status};

/// The most bytes of a box that are packed at once, on their way between the host and a device.
const PACKED_BYTES: usize = 32 << 20;

pub enum Span {
    /// Memory that the program lends, and its length.
    Host(u64, usize),
    Device(Arc<Context>, Buffer<u8>),
}

impl Span {
    /// Memory that both sides see is used through the host's copy, brought up to date.
    fn new(address: u64, bytes: usize, must_be_known: bool) -> Result<Self> {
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
                    context.show_results()?;
                }
                Ok(Self::Host(host.unwrap_or(allocation.start) + offset as u64, bytes))
            }
        }
    }

    fn part(&self, offset: usize, bytes: usize) -> Result<Self> {
        Ok(match self {
            Self::Host(address, _) => Self::Host(address + offset as u64, bytes),
            Self::Device(context, buffer) => {
                let part = buffer.slice(offset..offset + bytes).map_err(status)?;
                Self::Device(Arc::clone(context), part)
            }
        })
    }

    /// New memory on the same side as this. The host's lies in `room`.
    fn neighbour(&self, bytes: usize, room: &mut Vec<u8>) -> Result<Self> {
        match self {
            Self::Host(..) => Ok(Self::in_room(bytes, room)),
            Self::Device(context, _) => {
                let buffer = context.attempt(|| context.stream.alloc_zeros(bytes))?;
                Ok(Self::Device(Arc::clone(context), buffer))
            }
        }
    }

    fn in_room(bytes: usize, room: &mut Vec<u8>) -> Self {
        room.resize(bytes, 0);
        Self::Host(room.as_mut_ptr().expose_provenance() as u64, bytes)
    }

    fn copy_to(&self, to: &Self) -> Result {
        // SAFETY: see `Host`.
        let lent = |address, bytes| unsafe { host_bytes(address, bytes) };
        match (self, to) {
            (&Self::Host(from, bytes), &Self::Host(to, _)) => {
                let from = std::ptr::with_exposed_provenance(from as usize);
                // SAFETY: both are lent, and this allows them to overlap.
                unsafe { lent(to, bytes).as_mut_ptr().copy_from(from, bytes) };
                Ok(())
            }
            (&Self::Host(from, bytes), Self::Device(context, to)) => {
                context.attempt(|| context.stream.write(lent(from, bytes), to))
            }
            (Self::Device(context, from), &Self::Host(to, bytes)) => {
                context.wait(|| context.stream.read(from, lent(to, bytes)))
            }
            (Self::Device(a, from), Self::Device(b, to)) if a.ordinal == b.ordinal => {
                b.attempt(|| b.stream.copy(from, to))
            }
            (Self::Device(_, from), Self::Device(..)) => {
                let mut room = Vec::new();
                let between = Self::in_room(from.len(), &mut room);
                self.copy_to(&between).and_then(|()| between.copy_to(to))
            }
        }
    }
}

/// A box of bytes.
pub struct Rows {
    /// From its first byte to its last.
    span: Span,
    /// From row to row, and from slice to slice.
    pitches: [usize; 2],
    /// The bytes of a row, the rows of a slice, and the slices. None is zero.
    extent: [usize; 3],
}

/// The offset of the byte at a position.
fn offset([x, y, z]: [usize; 3], [row, slice]: [usize; 2]) -> Result<usize> {
    let offset = || z.checked_mul(slice)?.checked_add(y.checked_mul(row)?)?.checked_add(x);
    offset().ok_or(Status::INVALID_VALUE)
}

/// The bytes from the first of a box to its last.
fn length([width, height, depth]: [usize; 3], pitches: [usize; 2]) -> Result<usize> {
    offset([width, height - 1, depth - 1], pitches)
}

impl Rows {
    pub fn new(side: &Side3d, extent: [usize; 3]) -> Result<Self> {
        let (side, [width, height, depth]) = (array::resolve(side, extent)?, extent);
        let address = match side.memory.kind {
            Memory::HOST => side.memory.host,
            Memory::DEVICE | Memory::UNIFIED => side.memory.device,
            _ => return Err(Status::INVALID_VALUE),
        };
        require(side.pitch >= width || (height, depth) == (1, 1))?;
        require(side.height >= height || depth == 1)?;
        let pitches = [side.pitch, side.pitch.saturating_mul(side.height)];
        let start = address.wrapping_add(offset(side.position, pitches)? as u64);
        let span = Span::new(start, length(extent, pitches)?, side.memory.kind == Memory::DEVICE)?;
        Ok(Self { span, pitches, extent })
    }

    fn part(&self, position: [usize; 3], extent: [usize; 3]) -> Result<Self> {
        let span =
            self.span.part(offset(position, self.pitches)?, length(extent, self.pitches)?)?;
        Ok(Self { span, extent, ..*self })
    }

    fn is_packed(&self) -> bool {
        let ([width, height, depth], [row, slice]) = (self.extent, self.pitches);
        (height == 1 || row == width) && (depth == 1 || slice == width * height)
    }

    /// Has `fill` write the first row, or all of them if they are packed, and copies that to the
    /// rest.
    pub fn repeat(self, fill: impl FnOnce(&Span) -> Result) -> Result {
        if self.is_packed() {
            return fill(&self.span);
        }
        let [width, height, _] = self.extent;
        let (span, extent) = (self.span.part(0, width)?, [width, height - 1, 1]);
        fill(&span)?;
        Self { span, pitches: [0; 2], extent }.copy_to(&self.part([0, 1, 0], extent)?)
    }

    fn copy_to(&self, to: &Self) -> Result {
        match (&self.span, &to.span) {
            _ if self.is_packed() && to.is_packed() => self.span.copy_to(&to.span),
            (Span::Host(..), Span::Host(..)) => self.in_parts(to, 0, Self::copy_to),
            (Span::Device(a, source), Span::Device(b, target)) if a.ordinal == b.ordinal => {
                let from = Pitched { buffer: source, pitches: self.pitches };
                let to = Pitched { buffer: target, pitches: to.pitches };
                b.attempt(|| b.stream.copy_pitched(from, to, self.extent))
            }
            _ => self.in_parts(to, PACKED_BYTES, Self::copy_across),
        }
    }

    /// Only packed bytes go from one side to another, so a box with gaps has a packed neighbour.
    fn copy_across(&self, to: &Self) -> Result {
        let gapped = [self, to].into_iter().find(|rows| !rows.is_packed());
        let Some(Self { span, extent, .. }) = gapped else { return self.copy_to(to) };
        let (&[width, height, depth], mut room) = (extent, Vec::new());
        let span = span.neighbour(width * height * depth, &mut room)?;
        let packed = Self { span, pitches: [width, width * height], extent: *extent };
        self.copy_to(&packed).and_then(|()| packed.copy_to(to))
    }

    /// Cuts a copy into parts of at most `bytes`, or else into single rows.
    fn in_parts(&self, to: &Self, bytes: usize, copy: fn(&Self, &Self) -> Result) -> Result {
        let [width, height, depth] = self.extent;
        let (rows, slices) = ((bytes / width).max(1), (bytes / (width * height)).max(1));
        for z in (0..depth).step_by(slices) {
            for y in (0..height).step_by(rows) {
                let extent = [width, rows.min(height - y), slices.min(depth - z)];
                copy(&self.part([0, y, z], extent)?, &to.part([0, y, z], extent)?)?;
            }
        }
        Ok(())
    }
}

pub fn copy(Copy3d { from, to, extent }: &Copy3d) -> Result {
    if extent.contains(&0) {
        return Ok(());
    }
    Rows::new(from, *extent)?.copy_to(&Rows::new(to, *extent)?)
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
