//! Memory that both the host and kernels use, kept as a copy on each side.
//!
//! The host's changes go to the device before a launch, and the device's come back after a wait.
//! A third copy, of the last state that the sides agreed on, shows who changed which bytes, so
//! neither overwrites the other's.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use anywarp::{Buffer, Result, Stream};
use rayon::prelude::*;

use crate::lock;

const PAGE: usize = 4096;
/// Comparing less than this is quicker than handing it to another thread.
const THREAD_BYTES: usize = 512 << 10;
/// The device's copy comes back in pieces of this size.
const PIECE_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Mirrors {
    state: Mutex<State>,
    bytes: AtomicUsize,
    /// Whether the host may have written since its copies were last compared.
    is_touched: AtomicBool,
}

#[derive(Default)]
pub struct State {
    by_host_address: BTreeMap<u64, Mirror>,
    /// Whether a kernel has been launched since the device's changes last came back.
    launched: bool,
    /// Room for a piece, which is kept because fresh pages cost more than the copy.
    piece: Vec<u8>,
}

struct Mirror {
    host: u64,
    buffer: Buffer<u8>,
    agreed: Vec<u8>,
}

/// # Safety
/// The program must have lent that memory.
pub unsafe fn host_bytes<'a>(address: u64, length: usize) -> &'a mut [u8] {
    let start = std::ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: as required.
    unsafe { std::slice::from_raw_parts_mut(start, length) }
}

impl Mirrors {
    /// Mirrors host memory in a buffer that holds `contents`.
    ///
    /// # Safety
    /// As much host memory must stay valid until it is removed.
    pub unsafe fn add(&self, host: u64, buffer: Buffer<u8>, contents: Vec<u8>) {
        let mirrors = &mut lock(&self.state).by_host_address;
        self.bytes.fetch_add(contents.len(), Ordering::SeqCst);
        mirrors.insert(host, Mirror { host, buffer, agreed: contents });
    }

    pub fn remove(&self, host: u64) {
        let removed = lock(&self.state).by_host_address.remove(&host);
        self.bytes.fetch_sub(removed.map_or(0, |it| it.agreed.len()), Ordering::SeqCst);
    }

    pub fn clear(&self) {
        *lock(&self.state) = State::default();
        self.bytes.store(0, Ordering::SeqCst);
    }

    /// Whether a [push](Self::push) takes long enough that launches should gather to share one.
    pub fn are_large(&self) -> bool {
        self.bytes.load(Ordering::SeqCst) > 2 * THREAD_BYTES
    }

    /// Notes that later launches must see what the host has written so far.
    pub fn touch(&self) {
        self.is_touched.store(true, Ordering::SeqCst);
    }

    /// Sends the host's changes, ahead of a launch. The guard must last until that has been made,
    /// or another thread's pull would miss it.
    pub fn push(&self, stream: &Stream) -> Result<Option<MutexGuard<'_, State>>> {
        if self.bytes.load(Ordering::SeqCst) == 0 {
            return Ok(None);
        }
        let mut state = lock(&self.state);
        if self.is_touched.swap(false, Ordering::SeqCst) {
            state.push(stream).inspect_err(|_| self.touch())?;
        }
        state.launched = true;
        Ok(Some(state))
    }

    /// Waits for the device's changes, if it can have made any.
    pub fn pull(&self, stream: &Stream) -> Result<()> {
        lock(&self.state).pull(stream)
    }
}

impl State {
    fn push(&mut self, stream: &Stream) -> Result<()> {
        let changes = Vec::from_iter(self.by_host_address.values().map(Mirror::changed_pages));
        // Whole pages are sent, which must not undo what an earlier launch wrote to them.
        if changes.iter().any(|runs| !runs.is_empty()) {
            self.pull(stream)?;
        }
        let mut mirrors = self.by_host_address.values_mut().zip(changes);
        mirrors.try_for_each(|(it, runs)| runs.into_iter().try_for_each(|run| it.send(run, stream)))
    }

    fn pull(&mut self, stream: &Stream) -> Result<()> {
        if self.launched {
            let mut mirrors = self.by_host_address.values_mut();
            mirrors.try_for_each(|mirror| mirror.receive(&mut self.piece, stream))?;
        }
        self.launched = false;
        Ok(())
    }
}

impl Mirror {
    fn on_host<'a>(&self) -> &'a [u8] {
        // SAFETY: see `Mirrors::add`.
        unsafe { host_bytes(self.host, self.agreed.len()) }
    }

    /// The runs of whole pages that the host has changed.
    fn changed_pages(&self) -> Vec<Range<usize>> {
        let pages = self.on_host().par_chunks(PAGE).zip(self.agreed.par_chunks(PAGE));
        let changed: Vec<_> =
            pages.with_min_len(THREAD_BYTES / PAGE).map(|(new, old)| new != old).collect();
        let (mut runs, mut start) = (Vec::new(), 0);
        for run in changed.chunk_by(bool::eq) {
            let end = self.agreed.len().min(start + run.len() * PAGE);
            runs.extend(run[0].then_some(start..end));
            start = end;
        }
        runs
    }

    fn send(&mut self, run: Range<usize>, stream: &Stream) -> Result<()> {
        let (host, agreed) = (&self.on_host()[run.clone()], &mut self.agreed[run.clone()]);
        let parts = agreed.par_chunks_mut(THREAD_BYTES).zip(host.par_chunks(THREAD_BYTES));
        parts.for_each(|(agreed, host)| agreed.copy_from_slice(host));
        stream.write(agreed, &self.buffer.slice(run)?)
    }

    fn receive(&mut self, room: &mut Vec<u8>, stream: &Stream) -> Result<()> {
        let start = std::ptr::with_exposed_provenance::<AtomicU8>(self.host as usize);
        // SAFETY: see `Mirrors::add`. The program may be writing to other bytes meanwhile.
        let host = unsafe { std::slice::from_raw_parts(start, self.agreed.len()) };
        for (at, agreed) in (0..).step_by(PIECE_BYTES).zip(self.agreed.chunks_mut(PIECE_BYTES)) {
            let piece = at..at + agreed.len();
            room.resize(room.len().max(piece.len()), 0);
            stream.read(&self.buffer.slice(piece.clone())?, &mut room[..piece.len()])?;
            let pages =
                (host[piece].par_chunks(PAGE), agreed.par_chunks_mut(PAGE), room.par_chunks(PAGE));
            (pages.into_par_iter().with_min_len(THREAD_BYTES / PAGE))
                .for_each(|(host, agreed, device)| merge(host, agreed, &device[..agreed.len()]));
        }
        Ok(())
    }
}

/// Writes to the host just the bytes that the device has changed.
fn merge(host: &[AtomicU8], agreed: &mut [u8], device: &[u8]) {
    if agreed != device {
        let unchanged = AtomicU8::new(0);
        for ((host, &old), &new) in host.iter().zip(&*agreed).zip(device) {
            select_unpredictable(new == old, &unchanged, host).store(new, Ordering::Relaxed);
        }
        agreed.copy_from_slice(device);
    }
}
