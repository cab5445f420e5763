//! Points in a stream.

use std::time::Duration;

use super::batch::Ticks;
use super::device::Context;
use super::error::{Error, Result};
use super::stream::Stream;
use super::submitter::Ticket;

/// A point in a stream, from [`Stream::record_event`] or [`Stream::mark`].
#[derive(Clone)]
pub struct Event {
    stream: Stream,
    ticket: Ticket,
    /// `None` for a mark, and on a device with no timestamps.
    ticks: Option<Ticks>,
}

impl Event {
    pub(super) fn new(stream: Stream, ticket: Ticket, ticks: Option<Ticks>) -> Self {
        Self { stream, ticket, ticks }
    }

    pub(super) fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub(super) fn context(&self) -> &Context {
        self.stream.context()
    }

    /// Waits until the stream has passed the event.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.wait_for(self.ticket)
    }

    /// Whether the stream has passed the event. This does not wait for the device, and when it says
    /// yes it has done all that [`Self::synchronize`] does.
    pub fn is_done(&self) -> Result<bool> {
        self.stream.has_reached(self.ticket)
    }

    /// Waits for both events, and returns the time on the GPU's clock from `start` to this one, or
    /// zero if `start` came later.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.context().check_owns(start.context(), "event")?;
        let ticks = self.ticks()?.saturating_sub(start.ticks()?);
        let nanoseconds_per_tick = f64::from(self.context().gpu.queue.get_timestamp_period());
        Ok(Duration::from_nanos((ticks as f64 * nanoseconds_per_tick) as u64))
    }

    fn ticks(&self) -> Result<u64> {
        self.synchronize()?;
        let ticks = self.ticks.as_ref().and_then(|ticks| ticks.get());
        ticks.copied().ok_or_else(|| match self.context().gpu.backend.has_clock() {
            true => Error::InvalidArgument("a mark has no time".to_owned()),
            false => Error::Unsupported("the device has no timestamps".to_owned()),
        })
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Event").field(&self.stream).finish()
    }
}
