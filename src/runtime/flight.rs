//! The batches that the GPU has been given, and what it has reported of them. Nothing here waits,
//! except dropping.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use wgpu::MapMode;

use super::backend::{Backend, Staged, SubmissionIndex};
use super::batch::{Batch, Outcome};
use super::error::{Error, Result};
use super::staging::Staging;
use super::stream::StreamId;

/// Past this many unfinished submissions, commands gather until the GPU catches up.
const MAX_IN_FLIGHT: usize = 8;

pub struct Flight {
    backend: Arc<dyn Backend>,
    staging: Arc<Staging>,
    submissions: VecDeque<Submission>,
    /// A batch that holds up the later ones until no block is suspended.
    resuming: Option<Arc<Batch>>,
    /// The serial number of the last batch that will not be submitted again.
    submitted: u64,
    /// Whether the last submission to retire ended with blocks suspended.
    suspended: bool,
    /// The first fault of each stream that nobody has been told of.
    faults: Vec<(StreamId, Error)>,
}

struct Submission {
    index: SubmissionIndex,
    batch: Arc<Batch>,
    receipt: Option<Arc<dyn Staged>>,
}

impl Flight {
    pub fn new(backend: Arc<dyn Backend>, staging: Arc<Staging>) -> Self {
        let (submissions, resuming, faults) = Default::default();
        Self { backend, staging, submissions, resuming, submitted: 0, suspended: false, faults }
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

    pub fn take_fault(&mut self, chosen: impl Fn(StreamId) -> bool) -> Result<()> {
        let faults: Vec<_> = self.faults.extract_if(.., |(stream, _)| chosen(*stream)).collect();
        faults.into_iter().next().map_or(Ok(()), |(_, fault)| Err(fault))
    }

    /// Retires what has ended, and submits what `next` gives while there is room. If that leaves
    /// nothing in flight, `next` has run out.
    pub fn pump(&mut self, mut next: impl FnMut() -> Option<Batch>) -> Result<()> {
        self.retire()?;
        while self.resume()? && self.submissions.len() < MAX_IN_FLIGHT {
            let Some(batch) = next().map(Arc::new) else { break };
            if batch.resumes {
                self.resuming = Some(batch);
            } else {
                self.submitted = batch.serial;
                self.submit(batch)?;
            }
        }
        Ok(())
    }

    /// Dispatches suspended blocks again, and returns whether later batches may go. After a fault
    /// the blocks are abandoned, since what they wait for may never come.
    fn resume(&mut self) -> Result<bool> {
        let Some(batch) = &self.resuming else { return Ok(true) };
        if !self.submissions.is_empty() {
            return Ok(false);
        }
        if self.suspended && !self.faults.iter().any(|&(stream, _)| batch.watches(stream)) {
            return self.submit(Arc::clone(batch)).map(|()| false);
        }
        (self.submitted, self.resuming) = (batch.serial, None);
        Ok(true)
    }

    fn submit(&mut self, batch: Arc<Batch>) -> Result<()> {
        let receipt = match batch.receipt_bytes() {
            0 => None,
            bytes => Some(self.staging.take(MapMode::Read, bytes)?),
        };
        // SAFETY: both are kept until the submission has ended, even when the flight is dropped.
        let index = unsafe { self.backend.submit(&batch, receipt.as_deref()) }?;
        self.submissions.push_back(Submission { index, batch, receipt });
        Ok(())
    }

    /// Collects the results of the submissions that have ended.
    fn retire(&mut self) -> Result<()> {
        while let Some(index) = self.oldest()
            && self.backend.wait(index, Some(Duration::ZERO))?
            && let Some(Submission { batch, receipt, .. }) = self.submissions.pop_front()
        {
            // Whoever asked for a download gives its buffer back after reading it.
            for upload in batch.staging.iter().filter(|it| it.mode() == MapMode::Write) {
                self.staging.give_back(Arc::clone(upload));
            }
            let mut outcome = Outcome::default();
            if let Some(receipt) = receipt {
                self.staging.consume(receipt, |bytes| outcome = batch.read_receipt(bytes))?;
            }
            self.suspended = outcome.suspended;
            for (stream, fault) in outcome.faults {
                if !self.faults.iter().any(|&(other, _)| other == stream) {
                    self.faults.push((stream, fault));
                }
            }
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
