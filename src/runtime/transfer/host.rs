//! Copies between the host's memory and the heap.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex};

use wgpu::MapMode;

use super::{INLINE_BYTES, WORD, pieces};
use crate::runtime::backend::Staged;
use crate::runtime::batch::{Command, Place};
use crate::runtime::device::Context;
use crate::runtime::error::Result;
use crate::runtime::heap::MIN_WINDOW_BITS;
use crate::runtime::submitter::Ticket;
use crate::runtime::{join, lock};

/// The size of the largest staging buffers, which divides that of every window.
const CHUNK_BYTES: u64 = 1 << MIN_WINDOW_BITS;
/// How many chunks the GPU may copy ahead of a thread's reading.
const READ_AHEAD: usize = 1;
/// One core copies memory more slowly than the bus moves it.
const MAX_COPYING_THREADS: usize = 8;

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

impl Context {
    pub fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        let chunks = pieces([address], data.len() as u64, CHUNK_BYTES)
            .map(|it| (address + it.start, &data[it.start as usize..it.end as usize]));
        share_out(data.len(), chunks, |mut chunks| {
            (&mut chunks).try_for_each(|(address, data)| self.write_chunk(address, data))
        })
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
        let copy = |heap, staging| Command::Copy { from: staging, to: heap, bytes };
        self.copy_staged(address, &buffer, copy).map(drop)
    }

    /// Records a copy between the heap and a staging buffer, and starts it.
    fn copy_staged(
        &self,
        address: u64,
        buffer: &Arc<Staged>,
        command: impl FnOnce(Place, Place) -> Command,
    ) -> Result<Ticket> {
        let ticket = {
            let resources = lock(&self.resources);
            let mut recorder = self.submitter.record()?;
            let batch = recorder.batch();
            batch.push(command(resources.heap().place(address), Place::start(&buffer.buffer)));
            batch.staging.push(Arc::clone(buffer));
            recorder.ticket()
        };
        self.submitter.advance()?;
        Ok(ticket)
    }

    /// Returns when `data` is filled.
    pub fn read(&self, address: u64, mut data: &mut [u8]) -> Result<()> {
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
}
