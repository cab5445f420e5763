//! Events.

use std::sync::{Arc, Mutex};

use abi::{Out, Result, Status, entry_points};

use crate::backlog::Position;
use crate::capture::Frontier;
use crate::context::{self, Context};
use crate::handle::Handle;
use crate::stream::{self, Stream};
use crate::work::Work;
use crate::{lock, require};

const DISABLE_TIMING: u32 = 2;
/// In a capture, asks for a node that records the event or waits for it.
const EXTERNAL: u32 = 1;

pub struct Event {
    flags: u32,
    state: Mutex<State>,
    /// The job that will record it, if its stream was waiting for a callback.
    deferred: Mutex<Option<(Arc<Context>, Position)>>,
}

#[derive(Clone)]
enum State {
    New,
    Recorded(Arc<Context>, anywarp::Event),
    Captured(Frontier),
}

impl Event {
    fn state(&self) -> State {
        lock(&self.state).clone()
    }

    pub fn defer(&self, context: &Arc<Context>, position: Position) {
        *lock(&self.deferred) = Some((Arc::clone(context), position));
    }

    /// The job that has yet to record it.
    pub fn deferred(&self) -> Option<(Arc<Context>, Position)> {
        let mut deferred = lock(&self.deferred);
        deferred.take_if(|(context, position)| context.backlog.has_passed(*position));
        deferred.clone()
    }

    /// Waits for that job.
    pub fn settled(self: Arc<Self>) -> Arc<Self> {
        self.deferred().into_iter().for_each(|(context, job)| context.backlog.wait_for(job));
        self
    }

    pub fn record(&self, context: &Arc<Context>) -> Result {
        let point = match self.flags & DISABLE_TIMING {
            0 => context.attempt(|| context.stream.record_event())?,
            _ => context.stream.mark(),
        };
        *lock(&self.state) = State::Recorded(Arc::clone(context), point);
        Ok(())
    }

    /// Makes a context's later work run after the event.
    pub fn hold_back(&self, context: &Context) -> Result {
        match self.state() {
            State::Recorded(owner, point) => owner.attempt(|| context.stream.wait(&point)),
            _ => Ok(()),
        }
    }

    /// An event that was never recorded counts as reached.
    fn with_point(&self, call: impl FnOnce(&Context, &anywarp::Event) -> Result) -> Result {
        match self.state() {
            State::New => Ok(()),
            State::Recorded(context, point) => call(&context, &point),
            State::Captured(_) => Err(Status::CAPTURED_EVENT),
        }
    }

    fn timed(&self) -> Result<(Arc<Context>, anywarp::Event)> {
        match self.state() {
            State::Recorded(context, point) if self.flags & DISABLE_TIMING == 0 => {
                Ok((context, point))
            }
            State::Captured(_) => Err(Status::CAPTURED_EVENT),
            _ => Err(Status::INVALID_HANDLE),
        }
    }
}

entry_points! {
    fn cuEventCreate(event: Out<Handle<Event>>, flags: u32) {
        context::current()?;
        require(flags < 8)?;
        let (state, deferred) = (Mutex::new(State::New), Mutex::default());
        event.set(Handle::new(Event { flags, state, deferred }))
    }

    fn cuEventDestroy | cuEventDestroy_v2(event: Handle<Event>) {
        event.remove().map(drop)
    }

    fn cuEventRecord[_ptsz](event: Handle<Event>, stream: Handle<Stream>) {
        cuEventRecordWithFlags(event, stream, 0)
    }

    fn cuEventRecordWithFlags[_ptsz](event: Handle<Event>, stream: Handle<Stream>, flags: u32) {
        let (event, stream) = (event.get()?, stream::find(stream)?);
        let Some(capture) = stream.capture().filter(|_| flags != EXTERNAL) else {
            return stream.enqueue(Work::Record(event));
        };
        *lock(&event.state) = State::Captured(capture);
        Ok(())
    }

    fn cuStreamWaitEvent[_ptsz](handle: Handle<Stream>, event: Handle<Event>, flags: u32) {
        let (event, stream) = (event.get()?, stream::find(handle)?);
        match event.state() {
            State::Captured(capture) if capture.is_open() && flags != EXTERNAL => {
                if stream::is_legacy(handle) {
                    return Err(Status::STREAM_CAPTURE_IMPLICIT);
                }
                capture.hold_back(&stream)
            }
            _ => stream.enqueue(Work::Wait(event)),
        }
    }

    fn cuEventSynchronize(event: Handle<Event>) {
        event.get()?.settled().with_point(|context, point| context.wait(|| point.synchronize()))
    }

    fn cuEventQuery(event: Handle<Event>) {
        match event.get()? {
            event if event.deferred().is_some() => Err(Status::NOT_READY),
            event => event.with_point(|context, point| context.query(|| point.is_done())),
        }
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle<Event>,
                                                  end: Handle<Event>) {
        let ((_, start), (context, end)) =
            (start.get()?.settled().timed()?, end.get()?.settled().timed()?);
        let (forward, backward) =
            context.wait(|| Ok((end.elapsed_since(&start)?, start.elapsed_since(&end)?)))?;
        milliseconds.set(1e3 * (forward.as_secs_f32() - backward.as_secs_f32()))
    }
}
