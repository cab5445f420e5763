//! Feeds batches to wgpu's one queue, and collects what they bring back.
//!
//! A thread that waits for work submits it itself. Other work is submitted by a background thread
//! a moment after it is recorded, so a burst of launches shares a submission, and the cost of
//! encoding them falls on another core.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use wgpu::{BufferUsages, MapMode};

use super::batch::{ARGUMENT_BUFFER_BYTES, ARGUMENT_WINDOW, Batch, Fixtures, MAX_TIMESTAMPS};
use super::error::{Error, Result};
use super::gpu::{Gpu, MapRequest, SubmissionIndex};
use super::lock;
use super::staging::Staging;
use super::stream::StreamId;

/// How long the background thread lets commands gather.
const LINGER: Duration = Duration::from_micros(50);
/// Past this many unfinished submissions, commands gather until the GPU catches up.
const MAX_IN_FLIGHT: usize = 8;
/// Past this many full batches, callers wait for the GPU.
const MAX_BACKLOG: usize = 8;

/// Stands for all the work recorded before some moment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

pub struct Submitter {
    shared: Arc<Shared>,
    background: Option<JoinHandle<()>>,
}

struct Shared {
    gpu: Gpu,
    fixtures: Fixtures,
    staging: Staging,
    /// Locked before `pending`, and for as long as submitting takes, which keeps batches in order.
    flight: Mutex<Flight>,
    pending: Mutex<Pending>,
    /// Once work is lost, nothing after it can be trusted.
    failure: OnceLock<Error>,
    holds: AtomicUsize,
    closed: AtomicBool,
}

struct Pending {
    sealed: Vec<Batch>,
    open: Batch,
    launches: u32,
}

#[derive(Default)]
struct Flight {
    submissions: VecDeque<Submission>,
    /// The serial number of the last batch to leave [`Pending`].
    submitted: u64,
    /// Whether the last submission to retire ended with blocks suspended.
    suspended: bool,
    /// The first fault of each stream that nobody has been told of.
    faults: Vec<(StreamId, Error)>,
}

struct Submission {
    index: SubmissionIndex,
    batch: Arc<Batch>,
    receipt: Option<wgpu::Buffer>,
    mappings: Vec<MapRequest>,
}

/// The right to add commands. What one recorder adds is submitted together.
pub struct Recorder<'a> {
    pending: MutexGuard<'a, Pending>,
    background: &'a Thread,
}

/// Keeps the background thread from submitting.
pub struct Hold<'a>(&'a Submitter);

impl Submitter {
    pub fn start(gpu: &Gpu) -> Result<Self> {
        let has_clock = gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let shared = Arc::new(Shared {
            gpu: gpu.clone(),
            fixtures: Fixtures {
                arguments: gpu.storage("arguments", ARGUMENT_BUFFER_BYTES as u64)?,
                clock: has_clock.then(|| clock(gpu)).transpose()?,
            },
            staging: Staging::new(gpu.clone()),
            flight: Mutex::default(),
            pending: Mutex::new(Pending { sealed: Vec::new(), open: Batch::new(1), launches: 0 }),
            failure: OnceLock::new(),
            holds: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
        });
        let theirs = Arc::clone(&shared);
        let builder = thread::Builder::new().name("anywarp submitter".to_owned());
        let background = builder.spawn(move || theirs.run()).map_err(Error::device)?;
        Ok(Self { shared, background: Some(background) })
    }

    fn background(&self) -> &Thread {
        self.background.as_ref().expect("only dropping takes the thread").thread()
    }

    pub fn staging(&self) -> &Staging {
        &self.shared.staging
    }

    pub fn has_clock(&self) -> bool {
        self.shared.fixtures.clock.is_some()
    }

    /// The buffer that holds [`Batch::arguments`], bound for a dynamic offset.
    pub fn arguments(&self) -> wgpu::BufferBinding<'_> {
        let size = wgpu::BufferSize::new(ARGUMENT_WINDOW as u64);
        wgpu::BufferBinding { buffer: &self.shared.fixtures.arguments, offset: 0, size }
    }

    pub fn record(&self) -> Result<Recorder<'_>> {
        self.shared.check()?;
        Ok(Recorder { pending: lock(&self.shared.pending), background: self.background() })
    }

    pub fn ticket(&self) -> Ticket {
        lock(&self.shared.pending).ticket()
    }

    pub fn hold(&self) -> Hold<'_> {
        self.shared.holds.fetch_add(1, Ordering::SeqCst);
        Hold(self)
    }

    /// Submits what has been recorded, first waiting if the GPU is far behind.
    pub fn advance(&self) -> Result<()> {
        self.shared.guard(Shared::advance)
    }

    /// Slows down a caller that records faster than the GPU runs.
    pub fn limit_backlog(&self) -> Result<()> {
        let backlog = lock(&self.shared.pending).sealed.len();
        if backlog > MAX_BACKLOG && !self.shared.is_held() { self.advance() } else { Ok(()) }
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        self.shared.guard(|shared| shared.wait(ticket))
    }

    /// Returns the first unreported fault of the chosen streams, and forgets their others.
    pub fn take_fault(&self, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        let mut flight = lock(&self.shared.flight);
        let faults: Vec<_> = flight.faults.extract_if(.., |(stream, _)| chosen(*stream)).collect();
        faults.into_iter().next().map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        self.background().unpark();
        // A panic in the thread has been printed already.
        let _ = self.background.take().map(JoinHandle::join);
    }
}

fn clock(gpu: &Gpu) -> Result<(wgpu::QuerySet, wgpu::Buffer)> {
    let (ty, count) = (wgpu::QueryType::Timestamp, MAX_TIMESTAMPS);
    let descriptor = wgpu::QuerySetDescriptor { label: None, ty, count };
    let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
    let resolved = gpu.buffer("timestamps", (count * wgpu::QUERY_SIZE).into(), usage)?;
    Ok((gpu.attempt(|device| device.create_query_set(&descriptor))?, resolved))
}

impl Shared {
    fn run(&self) {
        while !self.closed.load(Ordering::SeqCst) {
            thread::park();
            thread::sleep(LINGER);
            if !self.is_held() && self.guard(Self::advance).is_err() {
                return;
            }
        }
    }

    fn is_held(&self) -> bool {
        self.holds.load(Ordering::SeqCst) > 0
    }

    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs a step unless one has failed, and remembers if this one does. A step that can lose work
    /// is guarded under the lock on the flight, so that no waiter takes lost work for finished.
    fn guard(&self, step: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.check()?;
        if let Err(error) = step(self) {
            self.failure.get_or_init(|| error);
        }
        self.check()
    }

    fn advance(&self) -> Result<()> {
        let overdue = {
            let flight = lock(&self.flight);
            flight.submissions.iter().nth_back(MAX_IN_FLIGHT - 1).map(|it| it.batch.serial)
        };
        if let Some(serial) = overdue {
            self.wait(Ticket(serial))?;
        }
        let mut flight = lock(&self.flight);
        self.guard(|_| self.flush(&mut flight))
    }

    fn wait(&self, Ticket(serial): Ticket) -> Result<()> {
        let mut flight = lock(&self.flight);
        if flight.submitted < serial {
            self.guard(|_| self.flush(&mut flight))?;
        }
        let last = flight.submissions.iter().rfind(|it| it.batch.serial <= serial);
        let Some(index) = last.map(|submission| submission.index) else { return Ok(()) };
        drop(flight);
        self.gpu.wait(index)?;
        let mut flight = lock(&self.flight);
        self.guard(|_| self.retire(&mut flight, serial))
    }

    fn flush(&self, flight: &mut Flight) -> Result<()> {
        let batches = {
            let mut pending = lock(&self.pending);
            pending.seal();
            std::mem::take(&mut pending.sealed)
        };
        for batch in batches.into_iter().map(Arc::new) {
            if !batch.resumes {
                self.submit(flight, &batch)?;
            }
            while batch.resumes && self.must_resume(flight, &batch)? {
                self.submit(flight, &batch)?;
            }
            flight.submitted = batch.serial;
        }
        Ok(())
    }

    /// Waits for all that is in flight, to learn whether its last dispatch left blocks suspended.
    /// After a fault they are abandoned, since what they wait for may never come.
    fn must_resume(&self, flight: &mut Flight, batch: &Batch) -> Result<bool> {
        if let Some(last) = flight.submissions.back() {
            self.gpu.wait(last.index)?;
        }
        self.retire(flight, u64::MAX)?;
        Ok(flight.suspended && !flight.faults.iter().any(|&(stream, _)| batch.watches(stream)))
    }

    fn submit(&self, flight: &mut Flight, batch: &Arc<Batch>) -> Result<()> {
        let receipt = match batch.receipt_bytes() {
            0 => None,
            bytes => Some(self.staging.take(MapMode::Read, bytes)?),
        };
        let index = self.gpu.submit(|encoder| {
            batch.encode(&self.gpu.queue, encoder, &self.fixtures, receipt.as_ref());
        })?;
        let buffers = batch.staging.iter().chain(&receipt);
        let mappings = self.gpu.attempt(|_| buffers.map(MapRequest::new).collect())?;
        flight.submissions.push_back(Submission {
            index,
            batch: Arc::clone(batch),
            receipt,
            mappings,
        });
        Ok(())
    }

    /// Collects the results of the batches up to `serial`, which the GPU has finished.
    fn retire(&self, flight: &mut Flight, serial: u64) -> Result<()> {
        while let Some(done) = flight.submissions.pop_front_if(|it| it.batch.serial <= serial) {
            done.mappings.into_iter().try_for_each(MapRequest::granted)?;
            // Whoever asked for a download gives its buffer back after reading it.
            let uploads = done.batch.staging.iter();
            for buffer in uploads.filter(|it| it.usage().contains(BufferUsages::MAP_WRITE)) {
                self.staging.give_back(buffer.clone());
            }
            let Some(receipt) = done.receipt else { continue };
            let outcome = self.staging.consume(receipt, |bytes| done.batch.read_receipt(bytes))?;
            flight.suspended = outcome.suspended;
            for (stream, fault) in outcome.faults {
                if !flight.faults.iter().any(|&(other, _)| other == stream) {
                    flight.faults.push((stream, fault));
                }
            }
        }
        Ok(())
    }
}

impl Pending {
    fn seal(&mut self) {
        if !self.open.is_empty() {
            let next = Batch::new(self.open.serial + 1);
            self.sealed.push(std::mem::replace(&mut self.open, next));
        }
    }

    fn ticket(&self) -> Ticket {
        Ticket(self.open.serial - u64::from(self.open.is_empty()))
    }
}

impl Recorder<'_> {
    /// The batch for the next command.
    pub fn batch(&mut self) -> &mut Batch {
        if self.pending.open.is_full() {
            self.pending.seal();
        }
        &mut self.pending.open
    }

    /// Records a batch that runs again and again while the dispatch before it has blocks suspended.
    pub fn while_suspended(&mut self, record: impl FnOnce(&mut Batch)) {
        self.pending.seal();
        self.pending.open.resumes = true;
        record(&mut self.pending.open);
        self.pending.seal();
    }

    pub fn next_launch_id(&mut self) -> u32 {
        self.pending.launches = self.pending.launches.wrapping_add(1);
        self.pending.launches
    }

    pub fn ticket(&self) -> Ticket {
        self.pending.ticket()
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.background.unpark();
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.shared.holds.fetch_sub(1, Ordering::SeqCst);
        self.0.background().unpark();
    }
}
