//! Host callbacks, and the work that waits for them.
//!
//! A callback runs on a thread of ours once the device has caught up, and its stream's later work
//! must not start before it returns. So that work queues up behind it, for the same thread to run.
//! Streams that wait for no callback pass the queue by.
//!
//! Launches also queue here while the [mirrors](crate::mirror) are large. All that gather during
//! one comparison then share the next.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use abi::{Result, Status, complain};
use rustc_hash::FxHashMap;

use crate::context::{Context, cuCtxSetCurrent};
use crate::lock;
use crate::stream::{LEGACY, Stream};

/// Past this many jobs, a caller waits for them.
const MAX_JOBS: usize = 4096;

type Job = Box<dyn FnOnce(&Arc<Context>) -> Result + Send>;

/// Stands for a job and all those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u64);

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    progress: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    queued: Position,
    /// While this lags, a thread is at work.
    done: Position,
    /// The last job of each stream, by its id.
    last: FxHashMap<usize, Position>,
    /// The last job of any stream that synchronises with the legacy one.
    last_blocking: Position,
    last_callback: Position,
}

impl Backlog {
    /// The job that a stream's next work must follow, unless that is done.
    pub fn ahead_of(&self, stream: &Stream) -> Option<Position> {
        let state = lock(&self.state);
        let last = |id| state.last.get(&id).copied().unwrap_or_default();
        let position = match stream.id {
            _ if state.done == state.queued => return None,
            LEGACY => state.last_blocking,
            id if stream.is_blocking() => last(id).max(last(LEGACY)),
            id => last(id),
        };
        (position > state.done).then_some(position)
    }

    pub fn has_passed(&self, position: Position) -> bool {
        lock(&self.state).done >= position
    }

    pub fn wait_for(&self, position: Position) {
        let state = self.progress.wait_while(lock(&self.state), |state| state.done < position);
        drop(state.unwrap_or_else(PoisonError::into_inner));
    }

    pub fn wait_for_stream(&self, stream: &Stream) {
        self.ahead_of(stream).into_iter().for_each(|position| self.wait_for(position));
    }

    pub fn wait_for_all(&self) {
        let last = lock(&self.state).queued;
        self.wait_for(last);
    }

    /// Waits for all the jobs, unless one is a callback, which might be waiting for the caller.
    pub fn wait_unless_held(&self) {
        let State { queued, done, last_callback, .. } = *lock(&self.state);
        if last_callback <= done {
            self.wait_for(queued);
        }
    }

    /// Slows down a caller that queues jobs faster than they run.
    pub fn limit(&self) {
        if lock(&self.state).jobs.len() > MAX_JOBS {
            self.wait_unless_held();
        }
    }
}

impl Context {
    /// Queues a job of a stream's. If it fails, so does the context.
    pub fn defer(
        self: &Arc<Self>,
        stream: &Stream,
        calls_host: bool,
        job: impl FnOnce(&Arc<Self>) -> Result + Send + 'static,
    ) -> Result<Position> {
        let mut state = lock(&self.backlog.state);
        if state.done == state.queued {
            let (context, builder) = (Arc::clone(self), std::thread::Builder::new());
            let thread = builder.name("anywarp callbacks".to_owned()).spawn(move || context.work());
            thread.map_err(|error| complain(Status::OPERATING_SYSTEM, error))?;
        }
        let position = Position(state.queued.0 + 1);
        state.jobs.push_back(Box::new(job));
        state.queued = position;
        state.last.insert(stream.id, position);
        if stream.is_blocking() {
            state.last_blocking = position;
        }
        if calls_host {
            state.last_callback = position;
        }
        Ok(position)
    }

    /// Runs jobs until none is left.
    fn work(self: &Arc<Self>) {
        let mut state = lock(&self.backlog.state);
        while let Some(job) = state.jobs.pop_front() {
            drop(state);
            let status = abi::guard(|| cuCtxSetCurrent(self.handle).and_then(|()| job(self)));
            status.result().err().into_iter().for_each(|status| _ = self.fail(status));
            state = lock(&self.backlog.state);
            state.done.0 += 1;
            self.backlog.progress.notify_all();
        }
        state.last.clear();
    }
}
