//! Graphs: their nodes and edges. What a node does is in [`nodes`], and running them is in
//! [`executable`].

pub mod executable;
pub mod nodes;

use std::sync::Mutex;

use abi::{In, Out, Result, Status, entry_points};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::handle::Handle;
use crate::work::Work;
use crate::{lock, require};

pub struct Graph {
    handle: Handle<Graph>,
    nodes: Mutex<Vec<Handle<Node>>>,
    /// In a clone, what each node of the original became.
    copies: Mutex<FxHashMap<usize, Handle<Node>>>,
}

pub struct Node {
    graph: Handle<Graph>,
    work: Mutex<Work>,
    after: Mutex<Vec<Handle<Node>>>,
    /// The pointers to a kernel's arguments that the program was last given.
    lent_arguments: Mutex<Vec<usize>>,
}

/// An edge's `CUgraphEdgeData`. It can only let a node start sooner, so every edge is a plain one.
pub type EdgeData = u64;
pub type Nodes<'a> = In<'a, Handle<Node>>;
type NodesOut<'a> = Out<'a, Handle<Node>>;
type Count<'a> = Option<&'a mut usize>;

impl Graph {
    pub fn create() -> Handle<Self> {
        let handle = Handle::reserve();
        handle.assign(Self { handle, nodes: Mutex::default(), copies: Mutex::default() })
    }

    pub fn check_members(&self, nodes: &[Handle<Node>]) -> Result {
        require(nodes.iter().all(|node| node.get().is_ok_and(|it| it.graph == self.handle)))
    }

    pub fn add(&self, after: &[Handle<Node>], work: Work) -> Result<Handle<Node>> {
        self.check_members(after)?;
        let (graph, work, after) = (self.handle, work.into(), after.to_vec().into());
        let node = Handle::new(Node { graph, work, after, lent_arguments: Mutex::default() });
        lock(&self.nodes).push(node);
        Ok(node)
    }

    fn nodes(&self) -> Vec<Handle<Node>> {
        lock(&self.nodes).clone()
    }

    /// The nodes that edges leave, and those that they enter.
    fn edges(&self) -> Result<[Vec<Handle<Node>>; 2]> {
        let (mut from, mut to) = (Vec::new(), Vec::new());
        for node in self.nodes() {
            from.extend(predecessors(node)?);
            to.resize(from.len(), node);
        }
        Ok([from, to])
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        lock(&self.nodes).iter().for_each(|node| _ = node.remove());
    }
}

fn predecessors(node: Handle<Node>) -> Result<Vec<Handle<Node>>> {
    Ok(lock(&node.get()?.after).clone())
}

/// The numbers of some nodes, and of all that they wait for.
pub fn ancestry(mut nodes: Vec<Handle<Node>>) -> Result<FxHashSet<usize>> {
    let mut found = FxHashSet::default();
    while let Some(node) = nodes.pop() {
        if found.insert(node.0) {
            nodes.extend(predecessors(node)?);
        }
    }
    Ok(found)
}

/// Gives a list in CUDA's way. With no array, the count becomes its length. Otherwise the count is
/// the array's room, which is filled up with nulls, and becomes the number of nodes given.
fn list(mut nodes: Vec<Handle<Node>>, array: NodesOut, data: Out<EdgeData>, n: Count) -> Result {
    let count = n.ok_or(Status::INVALID_VALUE)?;
    let room = std::mem::replace(count, nodes.len());
    if array.is_null() {
        return Ok(());
    }
    *count = room.min(nodes.len());
    nodes.resize(room, Handle::NULL);
    // SAFETY: the caller gave that much room in each array that it wants.
    unsafe {
        _ = data.set_all(&vec![0; room]);
        array.set_all(&nodes)
    }
}

/// Adds edges that must be new, or removes edges that must exist.
fn set_edges(graph: Handle<Graph>, from: Nodes, to: Nodes, count: usize, present: bool) -> Result {
    // SAFETY: the caller gave `count` edges.
    let (graph, from, to) = unsafe { (graph.get()?, from.slice(count)?, to.slice(count)?) };
    graph.check_members(from).and(graph.check_members(to))?;
    from.iter().zip(to).try_for_each(|(from, to)| {
        let to = to.get()?;
        let mut after = lock(&to.after);
        require(after.contains(from) != present)?;
        after.retain(|node| node != from);
        after.extend(present.then_some(from));
        Ok(())
    })
}

entry_points! {
    fn cuGraphCreate(graph: Out<Handle<Graph>>, flags: u32) {
        require(flags == 0)?;
        graph.set(Graph::create())
    }

    fn cuGraphDestroy(graph: Handle<Graph>) {
        graph.remove().map(drop)
    }

    fn cuGraphClone(clone: Out<Handle<Graph>>, original: Handle<Graph>) {
        let (original, graph) = (original.get()?, Graph::create().get()?);
        let mut copies = lock(&graph.copies);
        for node in original.nodes() {
            copies.insert(node.0, graph.add(&[], lock(&node.get()?.work).clone())?);
        }
        for node in original.nodes() {
            let after = predecessors(node)?.iter().map(|before| copies[&before.0]).collect();
            *lock(&copies[&node.0].get()?.after) = after;
        }
        clone.set(graph.handle)
    }

    fn cuGraphNodeFindInClone(copy: NodesOut, original: Handle<Node>, clone: Handle<Graph>) {
        copy.set(*lock(&clone.get()?.copies).get(&original.0).ok_or(Status::INVALID_VALUE)?)
    }

    fn cuGraphDestroyNode(node: Handle<Node>) {
        let graph = node.remove()?.graph.get()?;
        lock(&graph.copies).retain(|_, copy| *copy != node);
        let mut nodes = lock(&graph.nodes);
        nodes.retain(|other| *other != node);
        nodes.iter().try_for_each(|it| it.get().map(|it| lock(&it.after).retain(|it| *it != node)))
    }

    fn cuGraphAddDependencies(graph: Handle<Graph>, from: Nodes, to: Nodes, count: usize) {
        set_edges(graph, from, to, count, true)
    }

    fn cuGraphAddDependencies_v2(graph: Handle<Graph>, from: Nodes, to: Nodes,
                                 _data: In<EdgeData>, count: usize) {
        set_edges(graph, from, to, count, true)
    }

    fn cuGraphRemoveDependencies(graph: Handle<Graph>, from: Nodes, to: Nodes, count: usize) {
        set_edges(graph, from, to, count, false)
    }

    fn cuGraphRemoveDependencies_v2(graph: Handle<Graph>, from: Nodes, to: Nodes,
                                    _data: In<EdgeData>, count: usize) {
        set_edges(graph, from, to, count, false)
    }

    fn cuGraphGetNodes(graph: Handle<Graph>, nodes: NodesOut, count: Count) {
        list(graph.get()?.nodes(), nodes, Out::NULL, count)
    }

    fn cuGraphGetRootNodes(graph: Handle<Graph>, nodes: NodesOut, count: Count) {
        let mut roots = graph.get()?.nodes();
        roots.retain(|&node| predecessors(node).is_ok_and(|after| after.is_empty()));
        list(roots, nodes, Out::NULL, count)
    }

    fn cuGraphGetEdges(graph: Handle<Graph>, from: NodesOut, to: NodesOut, count: Count) {
        cuGraphGetEdges_v2(graph, from, to, Out::NULL, count)
    }

    fn cuGraphGetEdges_v2(graph: Handle<Graph>, from: NodesOut, to: NodesOut, data: Out<EdgeData>,
                          count: Count) {
        let [sources, targets] = graph.get()?.edges()?;
        list(sources, from, Out::NULL, count.as_deref().copied().as_mut())?;
        list(targets, to, data, count)
    }

    fn cuGraphNodeGetDependencies(node: Handle<Node>, nodes: NodesOut, count: Count) {
        cuGraphNodeGetDependencies_v2(node, nodes, Out::NULL, count)
    }

    fn cuGraphNodeGetDependencies_v2(node: Handle<Node>, nodes: NodesOut, data: Out<EdgeData>,
                                     count: Count) {
        list(predecessors(node)?, nodes, data, count)
    }

    fn cuGraphNodeGetDependentNodes(node: Handle<Node>, nodes: NodesOut, count: Count) {
        cuGraphNodeGetDependentNodes_v2(node, nodes, Out::NULL, count)
    }

    fn cuGraphNodeGetDependentNodes_v2(node: Handle<Node>, nodes: NodesOut, data: Out<EdgeData>,
                                       count: Count) {
        let mut followers = node.get()?.graph.get()?.nodes();
        followers.retain(|&other| predecessors(other).is_ok_and(|after| after.contains(&node)));
        list(followers, nodes, data, count)
    }
}
