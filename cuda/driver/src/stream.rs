//! Streams, and capturing them in graphs.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use abi::{HostFunction, HostParams, Out, Result, Status, StreamCallback, entry_points};

use crate::context::{self, Context};
use crate::graph::{Graph, Node};
use crate::handle::Handle;
use crate::work::Work;
use crate::{lock, require};

const NON_BLOCKING: u32 = 1;

pub struct Stream {
    /// Null for the default streams, which belong to whichever context is current.
    context: Handle<Context>,
    flags: u32,
    capture: Mutex<Option<Arc<Capture>>>,
}

/// A graph in the making. Each node follows the one before, whichever stream it came from.
pub struct Capture {
    graph: Handle<Graph>,
    last: Mutex<Option<Handle<Node>>>,
    origin: Arc<Stream>,
    invalidated: AtomicBool,
    ended: AtomicBool,
}

impl Stream {
    const fn new(context: Handle<Context>, flags: u32) -> Self {
        Self { context, flags, capture: Mutex::new(None) }
    }

    pub fn context(&self) -> Result<Arc<Context>> {
        context::find(self.context)
    }

    pub fn capture(&self) -> Option<Arc<Capture>> {
        lock(&self.capture).clone().filter(|capture| capture.is_open())
    }

    /// Adds the stream's later work to a capture.
    pub fn join(&self, capture: &Arc<Capture>) -> Result {
        if self.capture().is_some_and(|own| !Arc::ptr_eq(&own, capture)) {
            return Err(Status::STREAM_CAPTURE_MERGE);
        }
        *lock(&self.capture) = Some(Arc::clone(capture));
        Ok(())
    }

    pub fn enqueue(&self, work: Work) -> Result {
        let Some(capture) = self.capture() else { return work.run(&self.context()?) };
        if capture.invalidated.load(Ordering::Relaxed) {
            return Err(Status::STREAM_CAPTURE_INVALIDATED);
        }
        let mut last = lock(&capture.last);
        *last = Some(capture.graph.get()?.add(last.as_slice(), work)?);
        Ok(())
    }

    /// The context, for a call that cannot be captured.
    fn uncaptured(&self) -> Result<Arc<Context>> {
        let Some(capture) = self.capture() else { return self.context() };
        capture.invalidated.store(true, Ordering::Relaxed);
        Err(Status::STREAM_CAPTURE_UNSUPPORTED)
    }
}

impl Capture {
    pub fn is_open(&self) -> bool {
        !self.ended.load(Ordering::Relaxed)
    }
}

/// How many captures began in streams that synchronise with the legacy one.
static BLOCKING_CAPTURES: AtomicUsize = AtomicUsize::new(0);

pub fn is_legacy(handle: Handle<Stream>) -> bool {
    handle.0 <= 1
}

pub fn find(handle: Handle<Stream>) -> Result<Arc<Stream>> {
    thread_local!(static PER_THREAD: Arc<Stream> = Arc::new(Stream::new(Handle::NULL, 0)));
    match handle.0 {
        0 | 1 if BLOCKING_CAPTURES.load(Ordering::Relaxed) > 0 => {
            Err(Status::STREAM_CAPTURE_IMPLICIT)
        }
        0 | 1 => Ok(Arc::new(Stream::new(Handle::NULL, 0))),
        2 => PER_THREAD.try_with(Arc::clone).map_err(|_| Status::DEINITIALIZED),
        _ => handle.get(),
    }
}

pub fn enqueue(stream: Handle<Stream>, work: Work) -> Result {
    find(stream)?.enqueue(work)
}

entry_points! {
    /// There is one priority.
    fn cuStreamCreate | cuStreamCreateWithPriority(stream: Out<Handle<Stream>>, flags: u32) {
        require(flags <= NON_BLOCKING)?;
        stream.set(Handle::new(Stream::new(context::current()?.handle, flags)))
    }

    fn cuStreamDestroy | cuStreamDestroy_v2(stream: Handle<Stream>) {
        stream.remove().map(drop)
    }

    /// A query waits too, so it never finds work unfinished.
    fn cuStreamSynchronize | cuStreamQuery(stream: Handle<Stream>) {
        find(stream)?.uncaptured()?.synchronize()
    }

    fn cuStreamGetFlags(stream: Handle<Stream>, flags: Out<u32>) {
        flags.set(find(stream)?.flags)
    }

    fn cuStreamGetPriority(stream: Handle<Stream>, priority: Out<i32>) {
        find(stream)?;
        priority.set(0)
    }

    fn cuStreamGetId(stream: Handle<Stream>, id: Out<u64>) {
        find(stream)?;
        id.set(stream.0.max(1) as u64)
    }

    fn cuStreamGetCtx(stream: Handle<Stream>, context: Out<Handle<Context>>) {
        context.set(find(stream)?.context()?.handle)
    }

    fn cuStreamGetDevice(stream: Handle<Stream>, device: Out<i32>) {
        device.set(find(stream)?.context()?.ordinal)
    }

    fn cuLaunchHostFunc(stream: Handle<Stream>, function: HostFunction, data: usize) {
        require(function.is_some())?;
        enqueue(stream, Work::Host(HostParams { function, data }))
    }

    fn cuStreamAddCallback(stream: Handle<Stream>, callback: StreamCallback, data: usize,
                           flags: u32) {
        let callback = callback.filter(|_| flags == 0).ok_or(Status::INVALID_VALUE)?;
        let result = find(stream)?.uncaptured()?.synchronize();
        callback(stream.0, result.err().unwrap_or(Status::SUCCESS), data);
        Ok(())
    }

    /// The mode only decides which other calls CUDA forbids meanwhile.
    fn cuStreamBeginCapture | cuStreamBeginCapture_v2(handle: Handle<Stream>) {
        if is_legacy(handle) {
            return Err(Status::STREAM_CAPTURE_UNSUPPORTED);
        }
        let stream = find(handle)?;
        if stream.capture().is_some() {
            return Err(Status::ILLEGAL_STATE);
        }
        BLOCKING_CAPTURES.fetch_add((stream.flags != NON_BLOCKING).into(), Ordering::Relaxed);
        stream.join(&Arc::new(Capture {
            graph: Handle::new(Graph::default()),
            last: Mutex::default(),
            origin: Arc::clone(&stream),
            invalidated: AtomicBool::new(false),
            ended: AtomicBool::new(false),
        }))
    }

    fn cuStreamEndCapture(stream: Handle<Stream>, graph: Out<Handle<Graph>>) {
        let stream = find(stream)?;
        let capture = stream.capture().ok_or(Status::ILLEGAL_STATE)?;
        if !Arc::ptr_eq(&capture.origin, &stream) {
            return Err(Status::STREAM_CAPTURE_UNMATCHED);
        }
        capture.ended.store(true, Ordering::Relaxed);
        *lock(&stream.capture) = None;
        BLOCKING_CAPTURES.fetch_sub((stream.flags != NON_BLOCKING).into(), Ordering::Relaxed);
        if capture.invalidated.load(Ordering::Relaxed) {
            graph.offer(Handle::NULL);
            capture.graph.remove()?;
            return Err(Status::STREAM_CAPTURE_INVALIDATED);
        }
        graph.set(capture.graph)
    }

    fn cuStreamIsCapturing(stream: Handle<Stream>, state: Out<u32>) {
        let capture = find(stream)?.capture();
        state.set(capture.map_or(0, |it| 1 + u32::from(it.invalidated.load(Ordering::Relaxed))))
    }

    fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) {
        thread_local!(static MODE: Cell<u32> = const { Cell::new(0) });
        mode.map(|mode| *mode = MODE.replace(*mode)).ok_or(Status::INVALID_VALUE)
    }
}
