//! Streams.

use std::sync::{Arc, LazyLock, Mutex};

use abi::{HostFunction, HostParams, In, Out, Result, Status, StreamCallback};
use abi::{entry_points, is_per_thread_call};
use rustc_hash::FxHashMap;

use crate::capture::{self, Frontier};
use crate::context::{self, Context};
use crate::device::driver;
use crate::handle::Handle;
use crate::work::Work;
use crate::{copy, lock, require};

const NON_BLOCKING: u32 = 1;
pub const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

pub struct Stream {
    pub id: usize,
    /// Null for the default streams, which belong to whichever context is current.
    context: Handle<Context>,
    flags: u32,
    /// Attributes are only hints, so they are only kept to be given back.
    attributes: Mutex<FxHashMap<u32, AttributeValue>>,
    /// Set while the stream is captured.
    pub frontier: Mutex<Option<Frontier>>,
    /// The point after its last work. A default stream has none, and waits for the whole device.
    end: Mutex<Option<anywarp::Event>>,
}

/// `CUstreamAttrValue`.
type AttributeValue = [u64; 8];

impl Stream {
    fn new(id: usize, context: Option<&Context>, flags: u32) -> Self {
        Self {
            id,
            context: context.map_or(Handle::NULL, |context| context.handle),
            flags,
            attributes: Mutex::default(),
            frontier: Mutex::default(),
            end: context.map(|context| context.stream.mark()).into(),
        }
    }

    pub fn context(&self) -> Result<Arc<Context>> {
        context::find(self.context)
    }

    fn is_default(&self) -> bool {
        self.context == Handle::NULL
    }

    /// Whether it synchronises with the legacy stream.
    pub fn is_blocking(&self) -> bool {
        self.flags != NON_BLOCKING
    }

    pub fn capture(&self) -> Option<Frontier> {
        lock(&self.frontier).clone()
    }

    pub fn enqueue(self: &Arc<Self>, work: Work) -> Result {
        if let Some(frontier) = &mut *lock(&self.frontier) {
            return frontier.add(work);
        }
        let context = self.context()?;
        context.mirrors.touch();
        let ahead = context.backlog.ahead_of(self).max(work.awaits(&context));
        let gathers = context.mirrors.are_large() && work.launches() && !driver()?.launches_block;
        let calls_host = work.calls_host();
        if !(ahead.is_some() || gathers || calls_host) || matches!(work, Work::Allocate(_)) {
            return self.run(&work, &context);
        }
        // A copy or fill in a default stream may come from a call that promises to wait for it.
        if !work.can_wait(self.is_default()) {
            ahead.into_iter().for_each(|position| context.backlog.wait_for(position));
            return self.run(&work, &context);
        }
        context.check()?;
        let (stream, job) = (Arc::clone(self), work.clone());
        let position = context.defer(self, calls_host, move |context| stream.run(&job, context))?;
        work.mark_events(&context, position);
        context.backlog.limit();
        Ok(())
    }

    fn run(&self, work: &Work, context: &Arc<Context>) -> Result {
        let result = match work {
            Work::Copy(params) if self.is_default() => {
                // A synchronous copy waits for earlier kernels, in whichever direction it goes.
                context.show_results()?;
                copy::copy(params, true).map(|()| context.mirrors.touch())
            }
            _ => work.run(context),
        };
        lock(&self.end).iter_mut().for_each(|end| *end = context.stream.mark());
        result
    }

    /// The point after the work that the device has been given.
    fn end(&self, context: &Context) -> anywarp::Event {
        lock(&self.end).clone().unwrap_or_else(|| context.stream.mark())
    }

    /// The context, for a call that cannot be captured.
    fn uncaptured(&self) -> Result<Arc<Context>> {
        let Some(frontier) = self.capture() else { return self.context() };
        Err(frontier.invalidate(Status::STREAM_CAPTURE_UNSUPPORTED))
    }
}

/// A handle's number, with the null one replaced by the default stream that the call means.
fn number(handle: Handle<Stream>) -> usize {
    match handle.0 {
        0 if is_per_thread_call() => PER_THREAD,
        0 => LEGACY,
        number => number,
    }
}

pub fn is_legacy(handle: Handle<Stream>) -> bool {
    number(handle) == LEGACY
}

pub fn find(handle: Handle<Stream>) -> Result<Arc<Stream>> {
    fn default_stream(id: usize) -> Arc<Stream> {
        Arc::new(Stream::new(id, None, 0))
    }
    static SHARED: LazyLock<Arc<Stream>> = LazyLock::new(|| default_stream(LEGACY));
    thread_local!(static OWN: Arc<Stream> = default_stream(Handle::<Stream>::reserve().0));
    match number(handle) {
        LEGACY if capture::blocks_legacy_stream() => Err(Status::STREAM_CAPTURE_IMPLICIT),
        LEGACY => Ok(Arc::clone(&SHARED)),
        PER_THREAD => OWN.try_with(Arc::clone).map_err(|_| Status::DEINITIALIZED),
        _ => handle.get(),
    }
}

pub fn enqueue(stream: Handle<Stream>, work: Work) -> Result {
    find(stream)?.enqueue(work)
}

/// A capture that began in a stream could no longer end, and would block the legacy stream.
fn abandon(stream: &Arc<Stream>) {
    _ = capture::end(stream).map(Handle::remove);
}

pub fn free_all(context: &Context) {
    Handle::<Stream>::all().iter().filter(|it| it.context == context.handle).for_each(abandon);
    Handle::retain(|it: &Stream| it.context != context.handle);
}

entry_points! {
    /// There is one priority.
    fn cuStreamCreate | cuStreamCreateWithPriority(stream: Out<Handle<Stream>>, flags: u32) {
        require(flags <= NON_BLOCKING)?;
        let (context, handle) = (context::current()?, Handle::reserve());
        stream.set(handle.assign(Stream::new(handle.0, Some(&context), flags)))
    }

    fn cuStreamDestroy | cuStreamDestroy_v2(stream: Handle<Stream>) {
        stream.remove().map(|stream| abandon(&stream))
    }

    fn cuStreamSynchronize[_ptsz](stream: Handle<Stream>) {
        let stream = find(stream)?;
        let context = stream.uncaptured()?;
        context.backlog.wait_for_stream(&stream);
        context.wait(|| stream.end(&context).synchronize())
    }

    fn cuStreamQuery[_ptsz](stream: Handle<Stream>) {
        let stream = find(stream)?;
        let context = stream.uncaptured()?;
        let is_held = context.backlog.ahead_of(&stream).is_some();
        context.query(|| Ok(!is_held && stream.end(&context).is_done()?))
    }

    fn cuStreamGetFlags[_ptsz](stream: Handle<Stream>, flags: Out<u32>) {
        flags.set(find(stream)?.flags)
    }

    fn cuStreamGetPriority[_ptsz](stream: Handle<Stream>, priority: Out<i32>) {
        find(stream)?;
        priority.set(0)
    }

    fn cuStreamGetId[_ptsz](stream: Handle<Stream>, id: Out<u64>) {
        id.set(find(stream)?.id as u64)
    }

    fn cuStreamGetCtx[_ptsz](stream: Handle<Stream>, context: Out<Handle<Context>>) {
        context.set(find(stream)?.context()?.handle)
    }

    fn cuStreamGetDevice[_ptsz](stream: Handle<Stream>, device: Out<i32>) {
        device.set(find(stream)?.context()?.ordinal)
    }

    fn cuLaunchHostFunc | cuLaunchHostFunc_v2[_ptsz]
        (stream: Handle<Stream>, function: HostFunction, data: usize) {
        require(function.is_some())?;
        enqueue(stream, Work::Host(HostParams { function, data }))
    }

    fn cuStreamAddCallback[_ptsz](stream: Handle<Stream>, callback: StreamCallback, data: usize,
                                  flags: u32) {
        let callback = callback.filter(|_| flags == 0).ok_or(Status::INVALID_VALUE)?;
        let (handle, stream) = (stream.0, find(stream)?);
        stream.uncaptured()?.defer(&stream, true, move |context| {
            callback(handle, context.synchronize().err().unwrap_or(Status::SUCCESS), data);
            context.mirrors.touch();
            Ok(())
        })?;
        Ok(())
    }

    fn cuStreamGetCtx_v2[_ptsz](stream: Handle<Stream>, context: Out<Handle<Context>>,
                                green: Out<usize>) {
        green.offer(0);
        cuStreamGetCtx(stream, context)
    }

    fn cuStreamSetAttribute[_ptsz](stream: Handle<Stream>, id: u32, value: In<AttributeValue>) {
        lock(&find(stream)?.attributes).insert(id, value.get()?);
        Ok(())
    }

    fn cuStreamGetAttribute[_ptsz](stream: Handle<Stream>, id: u32, value: Out<AttributeValue>) {
        value.set(lock(&find(stream)?.attributes).get(&id).copied().unwrap_or_default())
    }

    fn cuStreamCopyAttributes[_ptsz](to: Handle<Stream>, from: Handle<Stream>) {
        let attributes = lock(&find(from)?.attributes).clone();
        *lock(&find(to)?.attributes) = attributes;
        Ok(())
    }
}
