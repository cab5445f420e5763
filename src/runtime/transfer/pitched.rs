//! Copies of boxes, whose rows and slices lie a pitch apart.

use super::WORD;
use super::jobs::MAX_ROWS_WORDS;
use crate::runtime::buffer::Buffer;
use crate::runtime::device::Context;
use crate::runtime::error::{Error, Result};
use crate::runtime::lock;

/// One side of [`Stream::copy_pitched`](crate::Stream::copy_pitched).
#[derive(Clone, Copy, Debug)]
pub struct Pitched<'a> {
    /// Starts with the box's first byte, and holds its last.
    pub buffer: &'a Buffer<u8>,
    /// The bytes from the start of a row to that of the next, and the same for slices. A source's
    /// may be anything, and with zero it repeats. A destination's rows must follow one another.
    pub pitches: [usize; 2],
}

/// A copy that is not empty, and keeps within its allocations.
#[derive(Clone, Copy)]
pub struct Rows {
    pub(super) from: Side,
    pub(super) to: Side,
    pub(super) extent: [u64; 3],
}

#[derive(Clone, Copy)]
pub(super) struct Side {
    pub address: u64,
    pub pitches: [u64; 2],
}

impl Side {
    fn new(Pitched { buffer, pitches }: Pitched, extent: [u64; 3]) -> Result<Self> {
        // An axis with one place has no use for its pitch.
        let pitches =
            [0, 1].map(|axis| if extent[axis + 1] > 1 { pitches[axis] as u64 } else { 0 });
        let side = Self { address: buffer.address(), pitches };
        if side.span(extent) > buffer.size_in_bytes() {
            let message = format!("a box of {extent:?} does not fit in {} bytes", buffer.len());
            return Err(Error::InvalidArgument(message));
        }
        Ok(side)
    }

    /// The bytes from the first of a box to its last.
    fn span(self, [width, height, depth]: [u64; 3]) -> u64 {
        let gaps = [height - 1, depth - 1].into_iter().zip(self.pitches);
        gaps.map(|(count, pitch)| count.saturating_mul(pitch)).fold(width, u64::saturating_add)
    }

    /// Whether each row starts a word.
    pub fn is_aligned(self) -> bool {
        super::whole_words(&[self.address, self.pitches[0], self.pitches[1]])
    }
}

impl Rows {
    /// No extent may be zero.
    pub fn new(from: Pitched, to: Pitched, extent: [usize; 3]) -> Result<Self> {
        let extent @ [width, height, depth] = extent.map(|size| size as u64);
        let (from, to) = (Side::new(from, extent)?, Side::new(to, extent)?);
        let [row, slice] = to.pitches;
        if (height > 1 && row < width) || (depth > 1 && slice < to.span([width, height, 1])) {
            let message = format!("pitches of {:?} are too small for {extent:?}", to.pitches);
            return Err(Error::InvalidArgument(message));
        }
        Ok(Self { from, to, extent })
    }

    /// The most words that a row of the destination touches.
    pub(super) fn words_per_row(&self) -> u64 {
        let lead = if self.to.is_aligned() { 0 } else { WORD - 1 };
        (lead + self.extent[0]).div_ceil(WORD)
    }

    /// Parts the slices, or the rows of the only slice.
    fn halves(mut self) -> [Self; 2] {
        let axis = if self.extent[2] > 1 { 2 } else { 1 };
        let (mut second, half) = (self, self.extent[axis] / 2);
        (self.extent[axis], second.extent[axis]) = (half, self.extent[axis] - half);
        for side in [&mut second.from, &mut second.to] {
            side.address += half * side.pitches[axis - 1];
        }
        [self, second]
    }
}

impl Context {
    pub fn copy_rows(&self, rows: Rows) -> Result<()> {
        let (Rows { from, to, extent }, [width, height, depth]) = (rows, rows.extent);
        if height * depth == 1 {
            return self.copy(from.address, to.address, width);
        }
        let window = |address| address >> self.target.window_bits;
        let is_in_one = |it: Side| window(it.address) == window(it.address + it.span(extent) - 1);
        if is_in_one(from)
            && is_in_one(to)
            && rows.words_per_row() * height * depth <= MAX_ROWS_WORDS
        {
            return self.write_rows(&mut lock(&self.resources), &rows);
        }
        rows.halves().into_iter().try_for_each(|half| self.copy_rows(half))
    }
}
