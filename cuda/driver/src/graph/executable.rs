//! Instantiated graphs. Their nodes are put in an order once, and a launch runs them in turn.

use std::mem::discriminant;
use std::sync::{Arc, Mutex};

use abi::{Out, Result, Status, entry_points, unsupported};
use rustc_hash::FxHashMap;

use super::{Graph, Node};
use crate::handle::Handle;
use crate::stream::{self, Stream};
use crate::work::Work;
use crate::{lock, memory, require};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;

/// A graph's nodes, sorted by depth.
pub type Steps = Arc<[Step]>;

#[derive(Clone)]
pub struct Step {
    pub work: Work,
    /// The longest path to the node from a root. Steps of one depth may run together.
    pub depth: usize,
    pub enabled: bool,
}

pub struct Executable {
    /// Each node's place among the steps.
    places: FxHashMap<usize, usize>,
    steps: Mutex<Steps>,
    flags: u64,
}

pub type Exec = Handle<Executable>;

impl Graph {
    /// Sorts the nodes by Kahn's algorithm. A cycle is an error.
    fn sorted(&self) -> Result<Vec<(Handle<Node>, usize)>> {
        let (nodes, [from, to]) = (self.nodes(), self.edges()?);
        let mut waiting = FxHashMap::<_, usize>::default();
        let mut followers = FxHashMap::<_, Vec<_>>::default();
        for (from, to) in from.into_iter().zip(to) {
            followers.entry(from.0).or_default().push(to);
            *waiting.entry(to.0).or_default() += 1;
        }
        let roots = nodes.iter().filter(|node| !waiting.contains_key(&node.0));
        let (mut order, mut done) = (Vec::from_iter(roots.map(|&node| (node, 0))), 0);
        while let Some(&(node, depth)) = order.get(done) {
            for follower in followers.remove(&node.0).unwrap_or_default() {
                let edges = waiting.entry(follower.0).and_modify(|edges| *edges -= 1).or_default();
                order.extend((*edges == 0).then_some((follower, depth + 1)));
            }
            done += 1;
        }
        require(order.len() == nodes.len()).map(|()| order)
    }

    pub(super) fn steps(&self) -> Result<Steps> {
        let step = |(node, depth): (Handle<Node>, _)| {
            Ok(Step { work: lock(&node.get()?.work).clone(), depth, enabled: true })
        };
        self.sorted()?.into_iter().map(step).collect()
    }
}

/// Changes a step for later launches. Those in flight keep the steps that they have.
pub(super) fn with_step<T>(
    executable: Exec,
    node: Handle<Node>,
    change: impl FnOnce(&mut Step) -> Result<T>,
) -> Result<T> {
    let executable = executable.get()?;
    let &place = executable.places.get(&node.0).ok_or(Status::INVALID_VALUE)?;
    change(&mut Arc::make_mut(&mut *lock(&executable.steps))[place])
}

/// The `CUgraphExecUpdateResult` of putting new steps in the place of old ones.
fn update_result(old: &[Step], new: &[Step]) -> u64 {
    const TOPOLOGY_CHANGED: u64 = 2;
    const NODE_TYPE_CHANGED: u64 = 3;
    if !old.iter().map(|it| it.depth).eq(new.iter().map(|it| it.depth)) {
        TOPOLOGY_CHANGED
    } else if old.iter().zip(new).any(|(a, b)| discriminant(&a.work) != discriminant(&b.work)) {
        NODE_TYPE_CHANGED
    } else {
        0
    }
}

entry_points! {
    fn cuGraphInstantiate | cuGraphInstantiate_v2(executable: Out<Exec>, graph: Handle<Graph>) {
        cuGraphInstantiateWithFlags(executable, graph, 0)
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Exec>, graph: Handle<Graph>, flags: u64) {
        if flags & DEVICE_LAUNCH != 0 {
            return unsupported("launching a graph from a kernel");
        }
        let graph = graph.get()?;
        let places = graph.sorted()?.into_iter().map(|(node, _)| node.0).zip(0..).collect();
        executable.set(Handle::new(Executable { places, steps: graph.steps()?.into(), flags }))
    }

    /// The parameters are the flags and a stream, then the node at fault and whether any is.
    fn cuGraphInstantiateWithParams[_ptsz]
        (executable: Out<Exec>, graph: Handle<Graph>, params: Option<&mut [u64; 4]>) {
        let [flags, _, node, failed] = params.ok_or(Status::INVALID_VALUE)?;
        let result = cuGraphInstantiateWithFlags(executable, graph, *flags);
        (*node, *failed) = (0, result.is_err().into());
        result
    }

    fn cuGraphExecDestroy(executable: Exec) {
        executable.remove().map(drop)
    }

    fn cuGraphExecGetFlags(executable: Exec, flags: Out<u64>) {
        flags.set(executable.get()?.flags)
    }

    fn cuGraphNodeSetEnabled(executable: Exec, node: Handle<Node>, enabled: u32) {
        with_step(executable, node, |step| {
            require(matches!(step.work, Work::Launch(_) | Work::Copy(_) | Work::Fill(_)))?;
            step.enabled = enabled != 0;
            Ok(())
        })
    }

    fn cuGraphNodeGetEnabled(executable: Exec, node: Handle<Node>, enabled: Out<u32>) {
        with_step(executable, node, |step| enabled.set(step.enabled.into()))
    }

    /// The outcome is a `CUgraphExecUpdateResult` and two nodes.
    fn cuGraphExecUpdate_v2(executable: Exec, graph: Handle<Graph>, outcome: Out<[u64; 3]>) {
        let (executable, new) = (executable.get()?, graph.get()?.steps()?);
        let mut steps = lock(&executable.steps);
        let result = update_result(&steps, &new);
        outcome.set([result, 0, 0])?;
        if result != 0 {
            return Err(Status::GRAPH_EXEC_UPDATE_FAILURE);
        }
        let pairs = Arc::make_mut(&mut *steps).iter_mut().zip(new.iter());
        pairs.for_each(|(old, new)| old.work = new.work.clone());
        Ok(())
    }

    /// An instantiated graph is ready as it is.
    fn cuGraphUpload[_ptsz](executable: Exec) {
        executable.get().map(drop)
    }

    fn cuGraphLaunch[_ptsz](executable: Exec, stream: Handle<Stream>) {
        let executable = executable.get()?;
        let steps = Arc::clone(&lock(&executable.steps));
        let stream = stream::find(stream)?;
        for step in steps.iter().filter(|_| executable.flags & AUTO_FREE_ON_LAUNCH == 0) {
            if let Work::Allocate(allocation) = &step.work {
                // The last launch's memory must have been freed, perhaps by work that is queued.
                allocation.context.backlog.wait_for_stream(&stream);
                require(memory::find(allocation.start).is_none())?;
            }
        }
        stream.enqueue(Work::Graph(steps))
    }
}
