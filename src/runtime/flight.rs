//! The batches that the GPU has been given, and what it has reported of them. Nothing here waits,
//! except dropping.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wgpu::MapMode;

use super::backend::{Backend, Staged, SubmissionIndex};
use super::batch::{Batch, Outcome};
use super::error::{Error, Result};
use super::pace::Limits;
use super::paced::{Last, Paced};
use super::staging::Staging;
use super::stream::StreamId;
use super::witness::Witness;

/// Past this many unfinished submissions, commands gather until the GPU catches up.
const MAX_IN_FLIGHT: usize = 8;

pub struct Flight {
    backend: Arc<dyn Backend>,
    staging: Arc<Staging>,
    limits: Limits,
    witness: Option<Witness>,
    submissions: VecDeque<Submission>,
    /// A launch that holds up the later batches, and its serial number.
    paced: Option<(Box<Paced>, u64)>,
    /// The serial number of the last batch that has nothing more to submit.
    submitted: u64,
    /// How the last submission to retire went.
    last: Last,
    /// The first fault of each stream that nobody has been told of.
    faults: Vec<(StreamId, Error)>,
}

struct Submission {
    index: SubmissionIndex,
    batch: Arc<Batch>,
    receipt: Option<Arc<Staged>>,
    sent: Instant,
}

impl Flight {
    pub fn new(
        backend: Arc<dyn Backend>,
        staging: Arc<Staging>,
        limits: Limits,
        witness: Option<Witness>,
    ) -> Self {
        let (submissions, paced, last, faults) = Default::default();
        Self { backend, staging, limits, witness, submissions, paced, submitted: 0, last, faults }
    }

    pub fn has_submitted(&self, serial: u64) -> bool {
        self.submitted >= serial
    }

    pub fn has_finished(&self, serial: u64) -> bool {
        self.has_submitted(serial)
            && self.submissions.front().is_none_or(|oldest| oldest.batch.serial > serial)
    }

    pub fn oldest(&self) -> Option<SubmissionIndex> {
        self.submissions.front().map(|submission| submission.index)
    }

    /// Has the shaders of a submission that took far too long timed again.
    pub fn distrust(&self, index: SubmissionIndex) {
        let found = self.submissions.iter().find(|it| it.index.0 == index.0);
        found.into_iter().for_each(|it| it.batch.forget_capacities());
    }

    pub fn take_fault(&mut self, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        let faults: Vec<_> = self.faults.extract_if(.., |(stream, _)| chosen(*stream)).collect();
        faults.into_iter().next().map_or(Ok(()), |(_, fault)| Err(fault))
    }

    /// Retires what has ended, and submits what `next` gives while there is room. If that leaves
    /// nothing in flight, `next` has run out.
    pub fn pump(&mut self, mut next: impl FnMut() -> Option<Batch>) -> Result<()> {
        self.retire()?;
        while self.pace()? && self.submissions.len() < MAX_IN_FLIGHT {
            let Some(mut batch) = next() else { break };
            if let Some(paced) = batch.paced.take() {
                self.paced = Some((paced, batch.serial));
            } else {
                self.submitted = batch.serial;
                self.submit(batch)?;
            }
        }
        Ok(())
    }

    /// Moves a paced launch along, and returns whether later batches may go. After a fault its
    /// suspended blocks are abandoned, since what they wait for may never come.
    fn pace(&mut self) -> Result<bool> {
        let Some((paced, serial)) = &mut self.paced else { return Ok(true) };
        if paced.waits() && !self.submissions.is_empty() {
            return Ok(false);
        }
        let (stream, mut batch) = (paced.dispatcher().stream, Batch::new(*serial));
        let last = std::mem::take(&mut self.last);
        let has_failed = self.faults.iter().any(|&(other, _)| other == stream);
        if !(has_failed && last.progress.is_suspended()) {
            match paced.advance(last, &mut batch) {
                Ok(true) => return self.submit(batch).map(|()| false),
                Ok(false) => {}
                Err(error) => self.note_fault(stream, error),
            }
        }
        (self.submitted, self.paced) = (batch.serial, None);
        Ok(true)
    }

    fn note_fault(&mut self, stream: StreamId, fault: Error) {
        if !self.faults.iter().any(|&(other, _)| other == stream) {
            self.faults.push((stream, fault));
        }
    }

    fn submit(&mut self, mut batch: Batch) -> Result<()> {
        self.witness.iter().for_each(|witness| batch.add_witness(witness));
        let receipt = match batch.receipt_bytes() {
            0 => None,
            bytes => Some(self.staging.take(MapMode::Read, bytes)?),
        };
        let (batch, sent) = (Arc::new(batch), Instant::now());
        // SAFETY: both are kept until the submission has ended, even when the flight is dropped.
        let index = unsafe { self.backend.submit(&batch, receipt.as_ref()) }?;
        self.submissions.push_back(Submission { index, batch, receipt, sent });
        Ok(())
    }

    /// Collects the results of the submissions that have ended.
    fn retire(&mut self) -> Result<()> {
        while let Some(index) = self.oldest()
            && self.backend.wait(index, Some(Duration::ZERO))?
            && let Some(Submission { batch, receipt, sent, .. }) = self.submissions.pop_front()
        {
            let elapsed = sent.elapsed();
            batch.raise_capacities(elapsed, self.limits);
            // Whoever asked for a download gives its buffer back after reading it.
            for upload in batch.staging.iter().filter(|it| it.mode == MapMode::Write) {
                self.staging.give_back(Arc::clone(upload));
            }
            let mut outcome = Ok(Outcome::default());
            if let Some(receipt) = receipt {
                self.staging.consume(receipt, |bytes| outcome = batch.read_receipt(bytes))?;
            }
            let Outcome { faults, progress } = outcome?;
            self.last = Last { progress, elapsed };
            faults.into_iter().for_each(|(stream, fault)| self.note_fault(stream, fault));
        }
        Ok(())
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if let Some(last) = self.submissions.back() {
            // On a lost device, nothing is in use any more.
            _ = self.backend.wait(last.index, None);
        }
    }
}
