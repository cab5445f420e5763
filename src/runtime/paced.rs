//! A launch that goes out one dispatch at a time, each chosen from how the last one went.
//!
//! That is so when its blocks may suspend, and when it is not known to be short. It is then
//! *timed*.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::dispatcher::{Dispatcher, Step};
use super::error::{Error, Result};
use super::grid::Slices;
use super::pace::{Dial, Limits};
use super::status::Progress;
use crate::ir::Input;

/// The invocations of the smallest slice, which nearly any GPU runs all at once.
const LEAST_INVOCATIONS: u32 = 1 << 12;
/// The same where blocks may wait for later ones: more than any of NVIDIA's GPUs runs at once.
const RESIDENT_INVOCATIONS: u32 = 1 << 19;
/// The bounds of [`Input::Budget`].
const LEAST_BUDGET: u32 = 1 << 8;
const MOST_BUDGET: u32 = 1 << 30;

pub struct Paced {
    dispatcher: Dispatcher,
    parameters: Vec<u8>,
    words: Vec<u32>,
    limits: Limits,
    is_timed: bool,
    /// The kernel's flag that asks for its suspendable build.
    runs_long: Arc<AtomicBool>,
    slices: Slices,
    smallest: u32,
    size: Dial,
    budget: Dial,
    /// The dispatch in flight, and when the first went out.
    current: Option<(Step, Instant)>,
    /// The longest dispatch of the current slice, and the sum of those of the earlier slices.
    longest: Duration,
    earlier: Duration,
}

/// How a dispatch went.
#[derive(Clone, Copy, Default)]
pub struct Last {
    pub progress: Progress,
    pub elapsed: Duration,
}

/// What pacing needs to know of a launch, beyond its dispatches.
pub struct Terms {
    pub limits: Limits,
    pub is_timed: bool,
    /// Whether all blocks must be in one slice.
    pub is_whole: bool,
    pub runs_long: Arc<AtomicBool>,
}

impl Paced {
    pub fn new(
        dispatcher: Dispatcher,
        parameters: &[u8],
        words: &[u32],
        slices: Slices,
        terms: Terms,
    ) -> Self {
        let Terms { limits, is_timed, is_whole, runs_long } = terms;
        let (interface, capacity) = (&dispatcher.variant.interface, &dispatcher.variant.capacity);
        let smallest = match interface.suspends || interface.watches_others {
            _ if is_whole || !is_timed => u32::MAX,
            true => RESIDENT_INVOCATIONS.div_ceil(interface.workgroup_size),
            false => LEAST_INVOCATIONS.div_ceil(interface.workgroup_size),
        };
        Self {
            size: Dial::new(capacity.get(), smallest, slices.limit),
            budget: Dial::new(0, LEAST_BUDGET, MOST_BUDGET),
            is_timed: is_timed || interface.inputs.contains(&Input::Budget),
            dispatcher,
            parameters: parameters.to_vec(),
            words: words.to_vec(),
            limits,
            runs_long,
            slices,
            smallest,
            current: None,
            longest: Duration::ZERO,
            earlier: Duration::ZERO,
        }
    }

    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// Whether the next dispatch must wait until the GPU is idle.
    pub fn waits(&self) -> bool {
        self.is_timed || self.current.is_some()
    }

    /// Records the next dispatch, and returns whether there was one.
    pub fn advance(&mut self, last: Last, batch: &mut Batch) -> Result<bool> {
        let started = self.current.map_or_else(Instant::now, |(_, started)| started);
        let step = match self.current {
            None => self.next_slice(None),
            Some((step, _)) => self.after(step, last),
        };
        let Some(step) = step else { return Ok(false) };
        if let Some(limit) = self.limits.timeout.filter(|&limit| started.elapsed() > limit) {
            return Err(Error::Timeout { kernel: self.dispatcher.variant.kernel.clone(), limit });
        }
        self.current = Some((step, started));
        self.dispatcher.record(batch, step, &self.parameters, &self.words);
        Ok(true)
    }

    fn after(&mut self, step: Step, Last { progress, elapsed }: Last) -> Option<Step> {
        let (variant, blocks) = (&self.dispatcher.variant, step.slice.count());
        log::debug!("a dispatch of {blocks} blocks of `{}` took {elapsed:?}", variant.kernel);
        self.longest = self.longest.max(elapsed);
        if progress.is_spent() {
            self.budget.learn(step.budget, elapsed, self.limits);
        }
        if progress.is_suspended() {
            let resumed = if progress.has_moved() { 1 } else { step.resumed.saturating_add(1) };
            return Some(Step { resumed, budget: self.budget.value, ..step });
        }

        let longest = std::mem::take(&mut self.longest);
        self.earlier += longest;
        if self.is_timed {
            // The end of a row may be too short to say how long a whole slice takes.
            if blocks > self.size.value / 2 || longest > self.limits.slice {
                self.size.learn(blocks, longest, self.limits);
            }
            if blocks <= self.smallest && self.limits.is_too_long(longest) {
                self.runs_long.store(true, Ordering::Relaxed);
            }
            if self.slices.is_done() {
                variant.capacity.set(self.limits.capacity(self.slices.total(), self.earlier));
            }
        }
        self.next_slice(Some(blocks))
    }

    fn next_slice(&mut self, last_blocks: Option<u32>) -> Option<Step> {
        let slice = self.slices.take(self.size.value)?;
        if let Some(blocks) = last_blocks.filter(|&blocks| blocks < slice.count()) {
            let share = f64::from(blocks) / f64::from(slice.count());
            self.budget.set(f64::from(self.budget.value) * share);
        }
        Some(Step { slice, resumed: 0, budget: self.budget.value })
    }
}
