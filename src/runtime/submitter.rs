//! Feeds batches to the device's one queue, and collects what they bring back.
//!
//! A thread that waits for work submits it itself. Other work is submitted by a background thread
//! a moment after it is recorded, so a burst of launches shares a submission, and the cost of
//! encoding them falls on another core. Nobody waits for the GPU while holding a lock here.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::backend::{Backend, SubmissionIndex};
use super::batch::{ARGUMENT_WINDOW, Batch};
use super::error::{Error, Result};
use super::exit::{self, is_exiting, unless_exiting};
use super::flight::Flight;
use super::gpu::Gpu;
use super::lock;
use super::pace::Limits;
use super::paced::Paced;
use super::staging::Staging;
use super::stream::StreamId;
use super::witness::Witness;

/// How long the background thread lets commands gather.
const LINGER: Duration = Duration::from_micros(50);
/// How often it looks in on work that nobody waits for, which may be all that holds freed memory.
const IDLE: Duration = Duration::from_millis(100);
/// How long a caller polls before it sleeps. Waking takes longer than a small kernel does.
const SPIN: Duration = Duration::from_millis(4);
/// Past this many full batches, callers wait for the GPU.
const MAX_BACKLOG: usize = 8;

/// Stands for all the work recorded before some moment.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// The latest of the tickets that it has been shown.
#[derive(Default)]
pub struct Latest(AtomicU64);

impl Latest {
    pub fn get(&self) -> Ticket {
        Ticket(self.0.load(Ordering::SeqCst))
    }

    pub fn raise(&self, Ticket(serial): Ticket) {
        // Most calls add to the same batch as the one before, and reading is cheaper than writing.
        if self.get().0 < serial {
            self.0.fetch_max(serial, Ordering::SeqCst);
        }
    }
}

pub struct Submitter {
    shared: Arc<Shared>,
    background: Option<JoinHandle<()>>,
    /// Zero where kernels need the CPU themselves.
    spin: Duration,
}

struct Shared {
    backend: Arc<dyn Backend>,
    staging: Arc<Staging>,
    limits: Limits,
    /// Locked before `pending`, and for as long as submitting takes, which keeps batches in order.
    flight: Mutex<Flight>,
    pending: Mutex<Pending>,
    recorded: Latest,
    /// Once work is lost, nothing after it can be trusted.
    failure: OnceLock<Error>,
    holds: AtomicUsize,
    closed: AtomicBool,
}

struct Pending {
    sealed: VecDeque<Batch>,
    open: Batch,
    launches: u32,
}

/// The right to add commands. What one recorder adds is submitted together.
pub struct Recorder<'a> {
    pending: MutexGuard<'a, Pending>,
    submitter: &'a Submitter,
}

/// Keeps the background thread from submitting.
pub struct Hold<'a>(&'a Submitter);

impl Submitter {
    pub fn start(gpu: &Gpu, limits: Limits, witness: Option<Witness>) -> Result<Self> {
        let staging = Arc::new(Staging::new(Arc::clone(&gpu.backend)));
        let pending = Pending { sealed: VecDeque::new(), open: Batch::new(1), launches: 0 };
        let shared = Arc::new(Shared {
            backend: Arc::clone(&gpu.backend),
            flight: Mutex::new(Flight::new(
                Arc::clone(&gpu.backend),
                Arc::clone(&staging),
                limits,
                witness,
            )),
            staging,
            limits,
            pending: Mutex::new(pending),
            recorded: Latest::default(),
            failure: OnceLock::new(),
            holds: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
        });
        exit::register();
        let theirs = Arc::clone(&shared);
        let builder = thread::Builder::new().name("anywarp submitter".to_owned());
        let background = builder.spawn(move || theirs.run()).map_err(Error::device)?;
        let is_cpu = gpu.device.adapter_info().device_type == wgpu::DeviceType::Cpu;
        let spin = if is_cpu { Duration::ZERO } else { SPIN };
        Ok(Self { shared, background: Some(background), spin })
    }

    fn background(&self) -> &Thread {
        self.background.as_ref().expect("only dropping takes the thread").thread()
    }

    pub fn staging(&self) -> &Staging {
        &self.shared.staging
    }

    /// The buffer that holds [`Batch::arguments`], bound for a dynamic offset.
    pub fn arguments(&self) -> wgpu::BufferBinding<'_> {
        let size = wgpu::BufferSize::new(ARGUMENT_WINDOW as u64);
        wgpu::BufferBinding { buffer: self.shared.backend.arguments(), offset: 0, size }
    }

    pub fn record(&self) -> Result<Recorder<'_>> {
        self.shared.check()?;
        Ok(Recorder { pending: lock(&self.shared.pending), submitter: self })
    }

    pub fn ticket(&self) -> Ticket {
        self.shared.recorded.get()
    }

    pub fn hold(&self) -> Hold<'_> {
        self.shared.holds.fetch_add(1, Ordering::SeqCst);
        Hold(self)
    }

    /// Submits what has been recorded, first waiting if the GPU is far behind.
    pub fn advance(&self) -> Result<()> {
        self.shared.advance(self.spin)
    }

    /// Slows down a caller that records faster than the GPU runs.
    pub fn limit_backlog(&self) -> Result<()> {
        let overdue =
            lock(&self.shared.pending).sealed.iter().nth_back(MAX_BACKLOG).map(|it| it.serial);
        match overdue.filter(|_| !self.shared.is_held()) {
            Some(serial) => self.shared.drive(Duration::ZERO, |it| it.has_submitted(serial)),
            None => Ok(()),
        }
    }

    pub fn wait(&self, Ticket(serial): Ticket) -> Result<()> {
        self.shared.drive(self.spin, |flight| flight.has_finished(serial))
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_done(&self, Ticket(serial): Ticket) -> Result<bool> {
        Ok(self.shared.step(|flight| flight.has_finished(serial))?.is_none())
    }

    /// Returns the first unreported fault of the chosen streams, and forgets their others.
    pub fn take_fault(&self, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        lock(&self.shared.flight).take_fault(chosen)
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

impl Shared {
    fn run(&self) {
        let mut is_resting = true;
        while !self.closed.load(Ordering::SeqCst) {
            let parked = Instant::now();
            if is_resting {
                thread::park()
            } else {
                thread::park_timeout(IDLE)
            }
            let is_lull = !std::mem::take(&mut is_resting) && parked.elapsed() >= IDLE;
            // What a caller submits itself meanwhile, to wait for it, needs no help.
            let Ticket(serial) = self.recorded.get();
            thread::sleep(LINGER);
            if !self.is_held() {
                let look = unless_exiting(|| self.look_after(serial, is_lull));
                let Some(Ok(may_rest)) = look else { return };
                is_resting = may_rest;
            }
        }
    }

    /// Sees that work is submitted, and retires it if it has ended. Returns whether there is nothing
    /// left to look after.
    fn look_after(&self, serial: u64, is_lull: bool) -> Result<bool> {
        self.drive_until(Duration::ZERO, |flight| flight.has_submitted(serial), is_exiting)?;
        let may_rest = self.step(|flight| flight.has_finished(serial))?.is_none() && is_lull;
        if may_rest {
            self.backend.rest().map_err(|error| self.fail(error))?;
        }
        Ok(may_rest)
    }

    fn is_held(&self) -> bool {
        self.holds.load(Ordering::SeqCst) > 0
    }

    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }

    fn advance(&self, spin: Duration) -> Result<()> {
        let Ticket(serial) = self.recorded.get();
        self.drive(spin, |flight| flight.has_submitted(serial))
    }

    fn drive(&self, spin: Duration, goal: impl Fn(&Flight) -> bool) -> Result<()> {
        self.drive_until(spin, goal, || false)
    }

    /// Moves work along until a goal is reached, or the caller gives up.
    fn drive_until(
        &self,
        spin: Duration,
        goal: impl Fn(&Flight) -> bool,
        gives_up: impl Fn() -> bool,
    ) -> Result<()> {
        let start = Instant::now();
        while let Some(index) = self.step(|flight| goal(flight) || gives_up())? {
            let waiting = Instant::now();
            let timeout = || Some(if start.elapsed() < spin { Duration::ZERO } else { IDLE });
            while !gives_up()
                && !self.backend.wait(index, timeout()).map_err(|error| self.fail(error))?
            {
                thread::yield_now();
            }
            if self.limits.is_too_long(waiting.elapsed()) {
                lock(&self.flight).distrust(index);
            }
        }
        Ok(())
    }

    /// Does all that takes no waiting. Unless that reaches the goal, returns what to wait for.
    fn step(&self, goal: impl Fn(&Flight) -> bool) -> Result<Option<SubmissionIndex>> {
        // Failures are noted under the lock, so that no waiter takes lost work for finished.
        let mut flight = lock(&self.flight);
        self.check()?;
        if !goal(&flight) {
            // What is recorded meanwhile gathers for the next step.
            let last = self.recorded.get();
            flight.pump(|| lock(&self.pending).next(last)).map_err(|error| self.fail(error))?;
        }
        Ok(flight.oldest().filter(|_| !goal(&flight)))
    }
}

impl Pending {
    fn seal(&mut self) {
        if !self.open.is_empty() {
            let next = Batch::new(self.open.serial + 1);
            self.sealed.push_back(std::mem::replace(&mut self.open, next));
        }
    }

    fn next(&mut self, Ticket(last): Ticket) -> Option<Batch> {
        if self.sealed.is_empty() && self.open.serial <= last {
            self.seal();
        }
        self.sealed.pop_front()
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

    /// Records a launch that holds up all later work until it has made its last dispatch.
    pub fn pace(&mut self, launch: Paced) {
        self.pending.seal();
        self.pending.open.paced = Some(Box::new(launch));
        self.pending.seal();
    }

    pub fn next_launch_id(&mut self) -> u32 {
        self.pending.launches = self.pending.launches.wrapping_add(1);
        self.pending.launches
    }

    pub fn ticket(&self) -> Ticket {
        let open = &self.pending.open;
        Ticket(open.serial - u64::from(open.is_empty()))
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.submitter.shared.recorded.raise(self.ticket());
        self.submitter.background().unpark();
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.shared.holds.fetch_sub(1, Ordering::SeqCst);
        self.0.background().unpark();
    }
}
