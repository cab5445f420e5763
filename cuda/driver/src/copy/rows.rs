//! Boxes of bytes, whose rows and slices lie a pitch apart.

use abi::{Memory, Result, Side3d, Status};
use anywarp::Pitched;

use super::Span;
use crate::{array, require};

/// The most bytes of a box that are packed at once, on their way between the host and a device.
const PACKED_BYTES: usize = 32 << 20;

/// A box of bytes.
pub struct Rows {
    /// From its first byte to its last.
    pub span: Span,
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

    pub fn copy_to(&self, to: &Self) -> Result {
        match (&self.span, &to.span) {
            _ if self.is_packed() && to.is_packed() => self.span.copy_to(&to.span),
            (source, target) if source.is_on_host() && target.is_on_host() => {
                self.in_parts(to, 0, Self::copy_to)
            }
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
