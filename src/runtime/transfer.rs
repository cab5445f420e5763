//! Moving bytes to, from and within the heap, at any alignment and in order with launches.
//!
//! Backends copy only between two different buffers, and wgpu only whole words. The rest is done by
//! the shaders in `shaders/runtime/`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use wgpu::MapMode;

use super::backend::{Binding, Layout, Pipeline, Staged};
use super::batch::{ARGUMENT_WINDOW, Command, Dispatch, Place};
use super::device::Context;
use super::error::{Error, Result};
use super::gpu::wgsl_code;
use super::heap::MIN_WINDOW_BITS;
use super::resources::Resources;
use super::submitter::Ticket;
use super::{join, lock};

const WORD: u64 = wgpu::COPY_BUFFER_ALIGNMENT;
/// Up to this much travels with the batch's arguments. Four times it fits one dispatch's share,
/// as a fill's pattern may need.
const INLINE_BYTES: usize = ARGUMENT_WINDOW / 8;
/// More goes through staging buffers of this size, which divides that of every window.
const CHUNK_BYTES: u64 = 1 << MIN_WINDOW_BITS;
/// How many chunks the GPU may copy ahead of a thread's reading.
const READ_AHEAD: usize = 1;
/// One core copies memory more slowly than the bus moves it.
const MAX_COPYING_THREADS: usize = 8;
const BYTES_PER_WORKGROUP: u64 = 256 * 4 * WORD;
const MAX_DISPATCH_BYTES: u64 = BYTES_PER_WORKGROUP << 15;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shader {
    Fill,
    CopyWithin,
    CopyBetween,
}

/// The pipeline of each [`Shader`], built on first use.
#[derive(Default)]
pub struct Pipelines([OnceLock<Result<Pipeline>>; 3]);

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

/// Runs `work` on as many threads as suit a copy of this size, each drawing from the same chunks.
fn share_out<T>(
    bytes: usize,
    chunks: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut dyn Iterator<Item = T>) -> Result<()> + Sync,
) -> Result<()> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    let threads = (bytes / CHUNK_BYTES as usize).min(MAX_COPYING_THREADS).min(*CORES);
    let chunks = Mutex::new(chunks);
    let work = || work(&mut std::iter::from_fn(|| lock(&chunks).next()));
    std::thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(start).collect();
        work()?;
        helpers.into_iter().try_for_each(join)
    })
}

fn whole_words(numbers: &[u64]) -> bool {
    numbers.iter().all(|number| number % WORD == 0)
}

impl Context {
    pub(super) fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        let chunks = pieces([address], data.len() as u64, CHUNK_BYTES)
            .map(|it| (address + it.start, &data[it.start as usize..it.end as usize]));
        share_out(data.len(), chunks, |mut chunks| {
            (&mut chunks).try_for_each(|(address, data)| self.write_chunk(address, data))
        })?;
        self.submitter.limit_backlog()
    }

    fn write_chunk(&self, address: u64, data: &[u8]) -> Result<()> {
        if data.len() <= INLINE_BYTES {
            return self.write_inline(address, data);
        }
        let (head, rest) = data.split_at((address.wrapping_neg() % WORD) as usize);
        let (words, tail) = rest.split_at(rest.len() - rest.len() % WORD as usize);
        self.write_inline(address, head)?;
        self.write_inline(address + (data.len() - tail.len()) as u64, tail)?;
        self.write_staged(address + head.len() as u64, words)
    }

    fn write_inline(&self, address: u64, data: &[u8]) -> Result<()> {
        let bytes = data.len() as u64;
        if bytes == 0 || !self.can_copy(&[address, bytes]) {
            return self.fill(address, bytes, data);
        }
        let resources = lock(&self.resources);
        let mut recorder = self.submitter.record()?;
        let batch = recorder.batch();
        let offset = batch.arguments(|arguments| arguments.extend_from_slice(data)).into();
        let from = Place { buffer: self.submitter.arguments().buffer.clone(), offset };
        batch.push(Command::Copy { from, to: resources.heap().place(address), bytes });
        Ok(())
    }

    fn write_staged(&self, address: u64, words: &[u8]) -> Result<()> {
        let bytes = words.len() as u64;
        let buffer = self.submitter.staging().take(MapMode::Write, bytes)?;
        buffer.write(words)?;
        self.copy_staged(address, &buffer, |heap, staging| Command::Copy {
            from: staging,
            to: heap,
            bytes,
        })?;
        Ok(())
    }

    /// Records a copy between the heap and a staging buffer, and starts it.
    fn copy_staged(
        &self,
        address: u64,
        buffer: &Arc<dyn Staged>,
        command: impl FnOnce(Place, Place) -> Command,
    ) -> Result<Ticket> {
        let ticket = {
            let resources = lock(&self.resources);
            let mut recorder = self.submitter.record()?;
            let batch = recorder.batch();
            batch.push(command(resources.heap().place(address), Place::start(buffer.buffer())));
            batch.staging.push(Arc::clone(buffer));
            recorder.ticket()
        };
        self.submitter.advance()?;
        Ok(ticket)
    }

    /// Returns when `data` is filled.
    pub(super) fn read(&self, address: u64, mut data: &mut [u8]) -> Result<()> {
        let bytes = data.len();
        let chunks = pieces([address], bytes as u64, CHUNK_BYTES).filter_map(|it| {
            Some((address + it.start, data.split_off_mut(..(it.end - it.start) as usize)?))
        });
        share_out(bytes, chunks, |chunks| self.read_chunks(chunks))
    }

    fn read_chunks(&self, unasked: &mut dyn Iterator<Item = (u64, &mut [u8])>) -> Result<()> {
        let staging = self.submitter.staging();
        let mut asked = VecDeque::new();
        loop {
            for (address, data) in unasked.take(READ_AHEAD + 1 - asked.len()) {
                let skipped = address % WORD;
                let bytes = (skipped + data.len() as u64).next_multiple_of(WORD);
                let buffer = staging.take(MapMode::Read, bytes)?;
                let copy = |heap, staging| Command::Copy { from: heap, to: staging, bytes };
                let ticket = self.copy_staged(address - skipped, &buffer, copy)?;
                asked.push_back((ticket, buffer, skipped as usize, data));
            }
            let Some((ticket, buffer, skipped, data)) = asked.pop_front() else { return Ok(()) };
            self.submitter.wait(ticket)?;
            staging
                .consume(buffer, |bytes| data.copy_from_slice(&bytes[skipped..][..data.len()]))?;
        }
    }

    /// The ranges must not overlap.
    pub(super) fn copy(&self, from: u64, to: u64, bytes: u64) -> Result<()> {
        for piece in pieces([from, to], bytes, self.dispatch_stride()) {
            let mut resources = lock(&self.resources);
            let [from, to] = [from, to].map(|start| resources.heap().place(start + piece.start));
            let bytes = piece.end - piece.start;
            let source = from.offset as u32;
            if from.buffer == to.buffer {
                self.run(&mut resources, Shader::CopyWithin, &[&to], bytes, source, &[])?;
            } else if self.can_copy(&[from.offset, to.offset, bytes]) {
                self.submitter.record()?.batch().push(Command::Copy { from, to, bytes });
            } else {
                self.run(&mut resources, Shader::CopyBetween, &[&to, &from], bytes, source, &[])?;
            }
        }
        Ok(())
    }

    /// Copies whole words between the heap and an application's buffer. `command` is given the
    /// place in the heap, the place in that buffer, and a size.
    pub(super) fn copy_foreign(
        &self,
        address: u64,
        foreign: wgpu::BufferSlice,
        command: impl Fn(Place, Place, u64) -> Command,
    ) -> Result<()> {
        if !whole_words(&[address, foreign.offset(), foreign.size()]) {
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
            if whole_words(&[at.offset, bytes]) && value.iter().all(|&byte| byte == 0) {
                self.submitter.record()?.batch().push(Command::Clear { at, bytes });
                continue;
            }
            // `period` words hold the value a whole number of times. The pattern starts at the
            // word that holds the first byte.
            let (period, lead) = (value.len() as u64, at.offset % WORD);
            let words = period.min((lead + bytes).div_ceil(WORD));
            let phase = (piece.start + period * WORD - lead) % period;
            let repeated = value.iter().copied().cycle().skip(phase as usize);
            let pattern: Vec<u8> = repeated.take((words * WORD) as usize).collect();
            self.run(&mut resources, Shader::Fill, &[&at], bytes, words as u32, &pattern)?;
        }
        Ok(())
    }

    fn can_copy(&self, offsets_and_size: &[u64]) -> bool {
        offsets_and_size.iter().all(|number| number % self.gpu.backend.copy_alignment() == 0)
    }

    fn dispatch_stride(&self) -> u64 {
        MAX_DISPATCH_BYTES.min(1 << self.target.window_bits)
    }

    /// Records a job of `transfer.wgsl`, which writes at the first of `places`.
    fn run(
        &self,
        resources: &mut Resources,
        shader: Shader,
        places: &[&Place],
        bytes: u64,
        source: u32,
        pattern: &[u8],
    ) -> Result<()> {
        let pipeline = self.pipeline(shader)?;
        let windows = places.iter().map(|place| place.buffer.clone()).collect();
        let bind_group = resources.bind_transfer(shader, pipeline, windows, &self.submitter)?;
        let start = places[0].offset;
        let mut recorder = self.submitter.record()?;
        let batch = recorder.batch();
        let arguments = batch.arguments(|arguments| {
            arguments.extend_from_slice(bytemuck::bytes_of(&[start as u32, bytes as u32, source]));
            arguments.extend_from_slice(pattern);
        });
        let workgroups = [(start % WORD + bytes).div_ceil(BYTES_PER_WORKGROUP) as u32, 1, 1];
        let dispatch = Dispatch::new(pipeline.clone(), bind_group, workgroups);
        batch.push(Command::Dispatch(Dispatch { arguments: Some(arguments), ..dispatch }));
        Ok(())
    }

    fn pipeline(&self, shader: Shader) -> Result<&Pipeline> {
        macro_rules! source {
            ($($file:literal),*) => {
                concat!($(include_str!(concat!("../../shaders/runtime/", $file, ".wgsl"))),*)
            };
        }
        let (source, buffers) = match shader {
            Shader::Fill => (source!("transfer", "fill"), 1),
            Shader::CopyWithin => (source!("transfer", "copy", "within_buffer"), 1),
            Shader::CopyBetween => (source!("transfer", "copy", "between_buffers"), 2),
        };
        let build = || {
            let code = wgsl_code(source, self.target.finishing.as_ref())?;
            let bindings = &[Binding::Arguments, Binding::Writable, Binding::Writable][..=buffers];
            let layout = Layout { bindings: bindings.to_vec(), immediate_bytes: 0 };
            // SAFETY: the shaders stay within their job's ranges, and each range lies in one window.
            unsafe { self.gpu.backend.pipeline("transfer", code, &layout) }
        };
        self.transfers.0[shader as usize].get_or_init(build).as_ref().map_err(Error::clone)
    }
}
