//! Moving bytes to, from and within the heap, at any alignment and in order with launches.
//!
//! What a backend has no command for is done by [`jobs`], which are shaders.

mod host;
mod jobs;
mod pitched;

use std::ops::Range;

use self::jobs::{MAX_RUN_BYTES, Source};
pub use self::jobs::{Pipelines, Shader};
pub use self::pitched::{Pitched, Rows};
use super::batch::{ARGUMENT_WINDOW, Command, Place};
use super::device::Context;
use super::error::{Error, Result};
use super::lock;

const WORD: u64 = wgpu::COPY_BUFFER_ALIGNMENT;
/// Up to this much travels with the batch's arguments. Four times it fits one dispatch's share,
/// as a fill's pattern may need.
const INLINE_BYTES: usize = ARGUMENT_WINDOW / 8;
/// From this size a shader copies faster than a command, which takes an H100 three times as long.
const LARGE_BYTES: u64 = 4 << 20;

/// Cuts `0..bytes` wherever an offset from one of `starts` reaches a multiple of `stride`.
fn pieces<const N: usize>(
    starts: [u64; N],
    bytes: u64,
    stride: u64,
) -> impl Iterator<Item = Range<u64>> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let rooms = starts.map(|start| stride - (start + done) % stride);
        let piece = done..done + rooms.into_iter().fold(bytes - done, u64::min);
        done = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

fn whole_words(numbers: &[u64]) -> bool {
    numbers.iter().all(|number| number % WORD == 0)
}

impl Context {
    /// Bytes that lie in both ranges end up with any value.
    pub(super) fn copy(&self, from: u64, to: u64, bytes: u64) -> Result<()> {
        for piece in pieces([from, to], bytes, self.dispatch_stride()) {
            let mut resources = lock(&self.resources);
            let [from, to] = [from, to].map(|start| resources.heap().place(start + piece.start));
            let bytes = piece.end - piece.start;
            let is_apart = from.offset.abs_diff(to.offset) >= bytes;
            let may_copy =
                from.buffer != to.buffer || (is_apart && self.gpu.backend.has_free_transfers());
            if may_copy && bytes < LARGE_BYTES && self.can_copy(&[from.offset, to.offset, bytes]) {
                self.submitter.record()?.batch().push(Command::Copy { from, to, bytes });
            } else {
                self.write_run(&mut resources, &to, bytes, Source::Heap(&from))?;
            }
        }
        Ok(())
    }

    /// Copies between the heap and a buffer outside it. `command` is given the
    /// place in the heap, the place in that buffer, and a size.
    pub(super) fn copy_foreign(
        &self,
        address: u64,
        foreign: wgpu::BufferSlice,
        command: impl Fn(Place, Place, u64) -> Command,
    ) -> Result<()> {
        if !self.can_copy(&[address, foreign.offset(), foreign.size()]) {
            let message =
                "a copy to or from a wgpu buffer must start and end on multiples of 4 bytes";
            return Err(Error::InvalidArgument(message.to_owned()));
        }
        let resources = lock(&self.resources);
        let mut recorder = self.submitter.record()?;
        for piece in pieces([address], foreign.size(), self.dispatch_stride()) {
            let heap = resources.heap().place(address + piece.start);
            let other =
                Place { buffer: foreign.buffer().clone(), offset: foreign.offset() + piece.start };
            recorder.batch().push(command(heap, other, piece.end - piece.start));
        }
        Ok(())
    }

    /// Repeats `value`, whose size divides `bytes`.
    pub(super) fn fill(&self, address: u64, bytes: u64, value: &[u8]) -> Result<()> {
        if value.len() > INLINE_BYTES {
            let mut starts = (address..address + bytes).step_by(value.len());
            return starts.try_for_each(|start| self.write(start, value));
        }
        for piece in pieces([address], bytes, self.dispatch_stride()) {
            let mut resources = lock(&self.resources);
            let at = resources.heap().place(address + piece.start);
            let bytes = piece.end - piece.start;
            // `period` words hold the value a whole number of times. The pattern starts at the
            // word that holds the first byte.
            let (period, lead) = (value.len() as u64, at.offset % WORD);
            let words = period.min((lead + bytes).div_ceil(WORD));
            let phase = (piece.start + period * WORD - lead) % period;
            let repeated = value.iter().copied().cycle().skip(phase as usize);
            let pattern: Vec<u8> = repeated.take((words * WORD) as usize).collect();
            match self.only_word(&pattern).filter(|_| whole_words(&[at.offset, bytes])) {
                Some(word) => {
                    self.submitter.record()?.batch().push(Command::Fill { at, bytes, word })
                }
                None => self.write_run(&mut resources, &at, bytes, Source::Pattern(&pattern))?,
            }
        }
        Ok(())
    }

    /// The word that a pattern repeats, if the backend can fill with it.
    fn only_word(&self, pattern: &[u8]) -> Option<u32> {
        let (first, others) = pattern.as_chunks().0.split_first()?;
        let word = u32::from_le_bytes(*first);
        let is_allowed = word == 0 || self.gpu.backend.has_free_transfers();
        (is_allowed && others.iter().all(|other| other == first)).then_some(word)
    }

    fn can_copy(&self, offsets_and_size: &[u64]) -> bool {
        self.gpu.backend.has_free_transfers() || whole_words(offsets_and_size)
    }

    fn dispatch_stride(&self) -> u64 {
        MAX_RUN_BYTES.min(1 << self.target.window_bits)
    }
}
