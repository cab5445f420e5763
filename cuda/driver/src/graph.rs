//! Graphs. Instantiating one puts its nodes in an order, and launching it runs them in turn.

use std::mem::discriminant;
use std::sync::Mutex;

use abi::{Copy3d, FillParams, HostParams, In, KernelParams, Out, Result, Status};
use abi::{entry_points, unsupported};
use rustc_hash::FxHashMap;

use crate::event::Event;
use crate::handle::Handle;
use crate::launch::Launch;
use crate::stream::{Stream, enqueue};
use crate::work::Work;
use crate::{lock, require};

#[derive(Default)]
pub struct Graph {
    nodes: Mutex<Vec<Handle<Node>>>,
}

pub struct Node {
    work: Mutex<Work>,
    after: Mutex<Vec<Handle<Node>>>,
}

/// An instantiated graph.
pub struct Executable {
    /// Each node's place among the steps.
    places: FxHashMap<usize, usize>,
    steps: Mutex<Vec<Work>>,
}

impl Graph {
    pub fn add(&self, after: &[Handle<Node>], work: Work) -> Result<Handle<Node>> {
        require(after.iter().all(|node| node.get().is_ok()))?;
        let node = Handle::new(Node { work: work.into(), after: after.to_vec().into() });
        lock(&self.nodes).push(node);
        Ok(node)
    }

    /// Sorts the nodes by Kahn's algorithm. A cycle, or an edge from another graph, is an error.
    fn instantiate(&self) -> Result<Executable> {
        let (mut order, mut waiting) = (Vec::new(), FxHashMap::default());
        let mut followers = FxHashMap::<_, Vec<_>>::default();
        for &node in lock(&self.nodes).iter() {
            let after = lock(&node.get()?.after).clone();
            after.iter().for_each(|before| followers.entry(before.0).or_default().push(node));
            waiting.insert(node.0, after.len());
            order.extend(after.is_empty().then_some(node));
        }
        let (mut places, mut steps) = (FxHashMap::default(), Vec::new());
        while let Some(&node) = order.get(steps.len()) {
            places.insert(node.0, steps.len());
            steps.push(lock(&node.get()?.work).clone());
            for follower in followers.remove(&node.0).unwrap_or_default() {
                let edges = waiting.entry(follower.0).and_modify(|edges| *edges -= 1).or_default();
                order.extend((*edges == 0).then_some(follower));
            }
        }
        require(steps.len() == waiting.len())?;
        Ok(Executable { places, steps: steps.into() })
    }

    fn steps(&self) -> Result<Vec<Work>> {
        Ok(std::mem::take(&mut lock(&self.instantiate()?.steps)))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        lock(&self.nodes).iter().for_each(|node| _ = node.remove());
    }
}

type New<'a> = Out<'a, Handle<Node>>;
type Nodes<'a> = In<'a, Handle<Node>>;
type Exec = Handle<Executable>;

fn add(node: New, graph: Handle<Graph>, after: Nodes, count: usize, work: Work) -> Result {
    // SAFETY: the caller gave `count` dependencies.
    node.set(graph.get()?.add(unsafe { after.slice(count)? }, work)?)
}

fn replace(old: &mut Work, new: Work) -> Result {
    require(discriminant(old) == discriminant(&new)).map(|()| *old = new)
}

fn set(node: Handle<Node>, work: Work) -> Result {
    replace(&mut lock(&node.get()?.work), work)
}

fn set_step(executable: Exec, node: Handle<Node>, work: Work) -> Result {
    let executable = executable.get()?;
    let &place = executable.places.get(&node.0).ok_or(Status::INVALID_VALUE)?;
    replace(&mut lock(&executable.steps)[place], work)
}

fn kernel(params: In<KernelParams>) -> Result<Work> {
    Launch::new(params.get()?).map(Work::Launch)
}

entry_points! {
    fn cuGraphCreate(graph: Out<Handle<Graph>>, flags: u32) {
        require(flags == 0)?;
        graph.set(Handle::new(Graph::default()))
    }

    fn cuGraphDestroy(graph: Handle<Graph>) {
        graph.remove().map(drop)
    }

    fn cuGraphClone(clone: Out<Handle<Graph>>, original: Handle<Graph>) {
        let (copy, mut last) = (Graph::default(), None);
        for work in original.get()?.steps()? {
            last = Some(copy.add(last.as_slice(), work)?);
        }
        clone.set(Handle::new(copy))
    }

    fn cuGraphAddKernelNode | cuGraphAddKernelNode_v2
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<KernelParams>) {
        add(node, graph, after, count, kernel(params)?)
    }

    fn cuGraphAddMemcpyNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<Copy3d>) {
        add(node, graph, after, count, Work::Copy(params.get()?.into()))
    }

    fn cuGraphAddMemsetNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<FillParams>) {
        add(node, graph, after, count, Work::Fill(params.get()?))
    }

    fn cuGraphAddHostNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<HostParams>) {
        add(node, graph, after, count, Work::Host(params.get()?))
    }

    fn cuGraphAddChildGraphNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, child: Handle<Graph>) {
        add(node, graph, after, count, Work::Graph(child.get()?.steps()?))
    }

    fn cuGraphAddEventRecordNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, event: Handle<Event>) {
        add(node, graph, after, count, Work::Record(event.get()?))
    }

    fn cuGraphAddEventWaitNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, event: Handle<Event>) {
        add(node, graph, after, count, Work::Wait(event.get()?))
    }

    fn cuGraphAddEmptyNode(node: New, graph: Handle<Graph>, after: Nodes, count: usize) {
        add(node, graph, after, count, Work::Nothing)
    }

    fn cuGraphAddDependencies(graph: Handle<Graph>, from: Nodes, to: Nodes, count: usize) {
        graph.get()?;
        // SAFETY: the caller gave `count` edges.
        let (from, to) = unsafe { (from.slice(count)?, to.slice(count)?) };
        let mut edges = from.iter().zip(to);
        edges.try_for_each(|(&from, to)| to.get().map(|to| lock(&to.after).push(from)))
    }

    /// An edge's data can only let a node start sooner.
    fn cuGraphAddDependencies_v2(graph: Handle<Graph>, from: Nodes, to: Nodes, _data: usize,
                                 count: usize) {
        cuGraphAddDependencies(graph, from, to, count)
    }

    fn cuGraphGetNodes(graph: Handle<Graph>, nodes: New, count: Option<&mut usize>) {
        let count = count.ok_or(Status::INVALID_VALUE)?;
        let mut all = lock(&graph.get()?.nodes).clone();
        let room = std::mem::replace(count, all.len());
        if nodes.is_null() {
            return Ok(());
        }
        *count = room.min(all.len());
        all.resize(room, Handle::NULL);
        // SAFETY: the caller gave that much room.
        unsafe { nodes.set_all(&all) }
    }

    fn cuGraphNodeGetType(node: Handle<Node>, node_type: Out<u32>) {
        node_type.set(lock(&node.get()?.work).node_type())
    }

    fn cuGraphKernelNodeSetParams | cuGraphKernelNodeSetParams_v2
        (node: Handle<Node>, params: In<KernelParams>) {
        set(node, kernel(params)?)
    }

    fn cuGraphMemcpyNodeSetParams(node: Handle<Node>, params: In<Copy3d>) {
        set(node, Work::Copy(params.get()?.into()))
    }

    fn cuGraphMemsetNodeSetParams(node: Handle<Node>, params: In<FillParams>) {
        set(node, Work::Fill(params.get()?))
    }

    fn cuGraphInstantiate | cuGraphInstantiate_v2(executable: Out<Exec>, graph: Handle<Graph>) {
        executable.set(Handle::new(graph.get()?.instantiate()?))
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Exec>, graph: Handle<Graph>, flags: u64) {
        const DEVICE_LAUNCH: u64 = 4;
        if flags & DEVICE_LAUNCH != 0 {
            return unsupported("launching a graph from a kernel");
        }
        cuGraphInstantiate(executable, graph)
    }

    fn cuGraphExecDestroy(executable: Exec) {
        executable.remove().map(drop)
    }

    fn cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2
        (executable: Exec, node: Handle<Node>, params: In<KernelParams>) {
        set_step(executable, node, kernel(params)?)
    }

    fn cuGraphExecMemcpyNodeSetParams(executable: Exec, node: Handle<Node>, params: In<Copy3d>) {
        set_step(executable, node, Work::Copy(params.get()?.into()))
    }

    fn cuGraphExecMemsetNodeSetParams(executable: Exec, node: Handle<Node>,
                                      params: In<FillParams>) {
        set_step(executable, node, Work::Fill(params.get()?))
    }

    /// The outcome is a `CUgraphExecUpdateResult` and two nodes.
    fn cuGraphExecUpdate_v2(executable: Exec, graph: Handle<Graph>, outcome: Out<[u64; 3]>) {
        const TOPOLOGY_CHANGED: u64 = 2;
        let (executable, new) = (executable.get()?, graph.get()?.steps()?);
        let mut steps = lock(&executable.steps);
        if !steps.iter().map(discriminant).eq(new.iter().map(discriminant)) {
            outcome.set([TOPOLOGY_CHANGED, 0, 0])?;
            return Err(Status::GRAPH_EXEC_UPDATE_FAILURE);
        }
        *steps = new;
        outcome.set([0; 3])
    }

    /// An instantiated graph is ready as it is.
    fn cuGraphUpload(executable: Exec) {
        executable.get().map(drop)
    }

    fn cuGraphLaunch(executable: Exec, stream: Handle<Stream>) {
        let steps = lock(&executable.get()?.steps).clone();
        enqueue(stream, Work::Graph(steps))
    }
}
