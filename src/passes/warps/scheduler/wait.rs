//! What a thread waits for when the block meets.

use crate::ir::{Builder, Value};

/// A thread's *key* says more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Exited,
    /// For all other threads to come to the same barrier.
    Gather,
    Aborted,
    /// For the lanes in the key to wait with the same key.
    Collective,
    /// For its warp to stand still, with no lane at a lower key.
    Converge,
    /// For an mbarrier, whose address is the key, to leave the phase with the key's low bit.
    Phase,
    /// The key is a request, as [`Barriers`](super::barriers::Barriers) reads it.
    Barrier,
    /// The same, for one round only.
    Arrive,
    /// For one round.
    Yield,
    /// For one round, in a loop that may be waiting for another block.
    YieldToGrid,
    /// For the next dispatch.
    Suspend,
}

/// A thread's part in a meeting.
#[derive(Clone, Copy)]
pub(super) struct Attendee {
    /// Whether it ran in the round that has just ended.
    pub ran: Value,
    pub wait: Value,
    pub key: Value,
    pub round: Value,
}

impl Attendee {
    pub fn waits_for(self, b: &mut Builder, wait: Wait) -> Value {
        b.eq(self.wait, wait as u32)
    }

    /// Whether its wait is one of those from `first` through `last`.
    pub fn waits_among(self, b: &mut Builder, first: Wait, last: Wait) -> Value {
        let place = b.sub(self.wait, first as u32);
        b.le_u(place, last as u32 - first as u32)
    }
}
