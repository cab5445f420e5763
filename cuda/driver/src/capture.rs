//! Capturing the work of streams in a graph.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use abi::{In, Out, Result, Status, entry_points};

use crate::graph::{EdgeData, Graph, Node, Nodes, ancestry};
use crate::handle::Handle;
use crate::stream::{self, Stream};
use crate::work::Work;
use crate::{lock, require};

/// How many captures began in streams that synchronise with the legacy one.
static BLOCKING_CAPTURES: AtomicUsize = AtomicUsize::new(0);

/// A graph in the making.
pub struct Capture {
    id: u64,
    graph: Handle<Graph>,
    /// The stream that began it, and then those that joined. Empty once it has ended.
    streams: Mutex<Vec<Arc<Stream>>>,
    invalidated: AtomicBool,
}

/// How far a stream or an event has come in a capture.
#[derive(Clone)]
pub struct Frontier {
    capture: Arc<Capture>,
    /// What the next node will wait for.
    nodes: Vec<Handle<Node>>,
    /// As many zeros, once the program has asked for the edges' data.
    edges: Vec<EdgeData>,
}

pub fn blocks_legacy_stream() -> bool {
    BLOCKING_CAPTURES.load(Ordering::Relaxed) > 0
}

impl Frontier {
    fn new(capture: Arc<Capture>) -> Self {
        Self { capture, nodes: Vec::new(), edges: Vec::new() }
    }

    pub fn is_open(&self) -> bool {
        !lock(&self.capture.streams).is_empty()
    }

    pub fn add(&mut self, work: Work) -> Result {
        self.capture.check()?;
        self.nodes = vec![self.capture.graph.get()?.add(&self.nodes, work)?];
        Ok(())
    }

    /// Spoils the capture, for a call that cannot be part of it.
    pub fn invalidate(&self, cause: Status) -> Status {
        self.capture.invalidated.store(true, Ordering::Relaxed);
        cause
    }

    fn wait_for(&mut self, nodes: &[Handle<Node>]) {
        self.nodes.retain(|node| !nodes.contains(node));
        self.nodes.extend(nodes);
    }

    /// Makes a stream's later work part of the capture, and has it wait for this point.
    pub fn hold_back(&self, stream: &Arc<Stream>) -> Result {
        let mut own = lock(&stream.frontier);
        let own = own.get_or_insert_with(|| {
            lock(&self.capture.streams).push(Arc::clone(stream));
            Self::new(Arc::clone(&self.capture))
        });
        if !Arc::ptr_eq(&own.capture, &self.capture) {
            return Err(own.invalidate(Status::STREAM_CAPTURE_MERGE));
        }
        own.wait_for(&self.nodes);
        Ok(())
    }

    /// Its `CUstreamCaptureStatus`.
    fn state(&self) -> u32 {
        1 + u32::from(self.capture.check().is_err())
    }
}

impl Capture {
    fn check(&self) -> Result {
        let invalidated = self.invalidated.load(Ordering::Relaxed);
        if invalidated { Err(Status::STREAM_CAPTURE_INVALIDATED) } else { Ok(()) }
    }

    /// Lets the streams go. The first must have waited for the work of all the others.
    fn end(&self) -> Result {
        let streams = std::mem::take(&mut *lock(&self.streams));
        let origin = streams.first().ok_or(Status::ILLEGAL_STATE)?;
        BLOCKING_CAPTURES.fetch_sub(origin.is_blocking().into(), Ordering::Relaxed);
        let last = |stream: &Arc<Stream>| lock(&stream.frontier).take().map(|it| it.nodes);
        let ends = Vec::from_iter(streams.iter().filter_map(last));
        self.check()?;
        let joined = ancestry(ends[0].clone())?;
        let is_joined = ends.iter().flatten().all(|node| joined.contains(&node.0));
        if is_joined { Ok(()) } else { Err(Status::STREAM_CAPTURE_UNJOINED) }
    }
}

fn begin(handle: Handle<Stream>, graph: Handle<Graph>, after: &[Handle<Node>]) -> Result {
    if stream::is_legacy(handle) {
        return Err(Status::STREAM_CAPTURE_UNSUPPORTED);
    }
    let stream = stream::find(handle)?;
    graph.get()?.check_members(after)?;
    if stream.capture().is_some() {
        return Err(Status::ILLEGAL_STATE);
    }
    BLOCKING_CAPTURES.fetch_add(stream.is_blocking().into(), Ordering::Relaxed);
    let (id, streams) = (Handle::<Capture>::reserve().0 as u64, Mutex::default());
    let capture = Arc::new(Capture { id, graph, streams, invalidated: false.into() });
    Frontier { nodes: after.to_vec(), ..Frontier::new(capture) }.hold_back(&stream)
}

/// Ends the capture that a stream began. A graph that is spoilt is destroyed.
pub fn end(stream: &Arc<Stream>) -> Result<Handle<Graph>> {
    let Frontier { capture, .. } = stream.capture().ok_or(Status::ILLEGAL_STATE)?;
    if !lock(&capture.streams).first().is_some_and(|origin| Arc::ptr_eq(origin, stream)) {
        return Err(Status::STREAM_CAPTURE_UNMATCHED);
    }
    capture.end().map(|()| capture.graph).inspect_err(|_| _ = capture.graph.remove())
}

type List<'a, T> = Out<'a, *const T>;

entry_points! {
    /// The mode only decides which other calls CUDA forbids meanwhile.
    fn cuStreamBeginCapture | cuStreamBeginCapture_v2[_ptsz](stream: Handle<Stream>) {
        let graph = Graph::create();
        begin(stream, graph, &[]).inspect_err(|_| _ = graph.remove())
    }

    fn cuStreamBeginCaptureToGraph[_ptsz](stream: Handle<Stream>, graph: Handle<Graph>,
                                          after: Nodes, _data: In<EdgeData>, count: usize) {
        // SAFETY: the caller gave `count` dependencies.
        begin(stream, graph, unsafe { after.slice(count)? })
    }

    fn cuStreamEndCapture[_ptsz](stream: Handle<Stream>, graph: Out<Handle<Graph>>) {
        let result = end(&stream::find(stream)?);
        graph.offer(result.unwrap_or(Handle::NULL));
        result.map(drop)
    }

    fn cuStreamIsCapturing[_ptsz](stream: Handle<Stream>, state: Out<u32>) {
        cuStreamGetCaptureInfo(stream, state, Out::NULL)
    }

    fn cuStreamGetCaptureInfo[_ptsz](stream: Handle<Stream>, state: Out<u32>, id: Out<u64>) {
        cuStreamGetCaptureInfo_v2(stream, state, id, Out::NULL, Out::NULL, Out::NULL)
    }

    fn cuStreamGetCaptureInfo_v2[_ptsz](stream: Handle<Stream>, state: Out<u32>, id: Out<u64>,
                                        graph: Out<Handle<Graph>>, nodes: List<Handle<Node>>,
                                        count: Out<usize>) {
        cuStreamGetCaptureInfo_v3(stream, state, id, graph, nodes, Out::NULL, count)
    }

    /// As in CUDA, the lists last until the next call on the stream.
    fn cuStreamGetCaptureInfo_v3[_ptsz](stream: Handle<Stream>, state: Out<u32>, id: Out<u64>,
                                        graph: Out<Handle<Graph>>, nodes: List<Handle<Node>>,
                                        edges: List<EdgeData>, count: Out<usize>) {
        let stream = stream::find(stream)?;
        let Some(frontier) = &mut *lock(&stream.frontier) else { return state.set(0) };
        frontier.edges.resize(frontier.nodes.len(), 0);
        id.offer(frontier.capture.id);
        graph.offer(frontier.capture.graph);
        nodes.offer(frontier.nodes.as_ptr());
        edges.offer(frontier.edges.as_ptr());
        count.offer(frontier.nodes.len());
        state.set(frontier.state())
    }

    fn cuStreamUpdateCaptureDependencies[_ptsz]
        (stream: Handle<Stream>, nodes: Nodes, count: usize, flags: u32) {
        const SET: u32 = 1;
        require(flags <= SET)?;
        // SAFETY: the caller gave `count` nodes. They may be the very list that is changed below.
        let (stream, nodes) = (stream::find(stream)?, unsafe { nodes.slice(count)? }.to_vec());
        let Some(frontier) = &mut *lock(&stream.frontier) else {
            return Err(Status::ILLEGAL_STATE);
        };
        frontier.capture.graph.get()?.check_members(&nodes)?;
        if flags == SET {
            frontier.nodes.clear();
        }
        frontier.wait_for(&nodes);
        Ok(())
    }

    fn cuStreamUpdateCaptureDependencies_v2[_ptsz]
        (stream: Handle<Stream>, nodes: Nodes, _data: In<EdgeData>, count: usize, flags: u32) {
        cuStreamUpdateCaptureDependencies(stream, nodes, count, flags)
    }

    fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) {
        thread_local!(static MODE: Cell<u32> = const { Cell::new(0) });
        mode.map(|mode| *mode = MODE.replace(*mode)).ok_or(Status::INVALID_VALUE)
    }
}
