//! What a stream or a graph runs.

use std::sync::Arc;

use abi::{Copy3d, FillParams, HostParams, Memory, Result, Side3d, Status};
use anywarp::Order;

use crate::backlog::Position;
use crate::context::Context;
use crate::event::Event;
use crate::graph::executable::{Step, Steps};
use crate::launch::Launch;
use crate::memory::{self, Allocation, Kind};
use crate::{copy, fill};

#[derive(Clone)]
pub enum Work {
    Launch(Launch),
    Copy(Box<Copy3d>),
    Fill(FillParams),
    Host(HostParams),
    Record(Arc<Event>),
    Wait(Arc<Event>),
    Allocate(Box<Allocation>),
    Free(u64),
    Graph(Steps),
    Nothing,
}

impl Work {
    pub fn run(&self, context: &Arc<Context>) -> Result {
        context.check()?;
        let touch = |()| context.mirrors.touch();
        match self {
            Self::Launch(launch) => launch.run(context, Order::After),
            Self::Copy(params) => copy::copy(params, false).map(touch),
            Self::Fill(params) => fill::fill(params).map(touch),
            Self::Host(HostParams { function, data }) => {
                context.synchronize()?;
                function.map(|function| function(*data)).map(touch).ok_or(Status::INVALID_VALUE)
            }
            Self::Record(event) => event.record(context),
            Self::Wait(event) => event.hold_back(context),
            Self::Allocate(allocation) => {
                allocation.clone().publish();
                Ok(())
            }
            Self::Free(address) => memory::free(*address, &[Kind::Device]),
            Self::Graph(steps) => run_steps(steps, context),
            Self::Nothing => Ok(()),
        }
    }

    /// Whether this, or any part of it, passes a test.
    fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        match self {
            Self::Graph(steps) => steps.iter().any(|step| step.work.any(test)),
            _ => test(self),
        }
    }

    pub fn calls_host(&self) -> bool {
        self.any(&mut |work| matches!(work, Self::Host(_)))
    }

    pub fn launches(&self) -> bool {
        self.any(&mut |work| matches!(work, Self::Launch(_)))
    }

    /// The last job of the context's backlog that records an event which this waits for. Those of
    /// other contexts are awaited here.
    pub fn awaits(&self, context: &Arc<Context>) -> Option<Position> {
        let mut last = None;
        self.any(&mut |work| {
            if let Self::Wait(event) = work {
                match event.deferred() {
                    Some((owner, job)) if Arc::ptr_eq(&owner, context) => {
                        last = last.max(Some(job))
                    }
                    Some((owner, job)) => owner.backlog.wait_for(job),
                    None => {}
                }
            }
            false
        });
        last
    }

    /// Tells the events that this records which job will do so.
    pub fn mark_events(&self, context: &Arc<Context>, job: Position) {
        self.any(&mut |work| {
            if let Self::Record(event) = work {
                event.defer(context, job);
            }
            false
        });
    }

    /// Whether the call that asks for this may return before it has run.
    pub fn can_wait(&self, may_be_synchronous: bool) -> bool {
        // Pageable memory may change once the call returns, and a wild address is its error.
        let is_unknown = |Side3d { memory, .. }: &Side3d| match memory.kind {
            Memory::ARRAY => false,
            Memory::HOST => memory::find(memory.host).is_none(),
            _ => memory::find(memory.device).is_none(),
        };
        match self {
            Self::Copy(_) | Self::Fill(_) if may_be_synchronous => false,
            Self::Copy(copy) => !is_unknown(&copy.from) && !is_unknown(&copy.to),
            _ => true,
        }
    }

    /// Its `CUgraphNodeType`.
    pub fn node_type(&self) -> u32 {
        use cudarc::driver::sys::CUgraphNodeType::*;
        (match self {
            Self::Launch(_) => CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Copy(_) => CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Fill(_) => CU_GRAPH_NODE_TYPE_MEMSET,
            Self::Host(_) => CU_GRAPH_NODE_TYPE_HOST,
            Self::Record(_) => CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::Wait(_) => CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Allocate(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
            Self::Graph(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Nothing => CU_GRAPH_NODE_TYPE_EMPTY,
        }) as u32
    }
}

/// Launches of one depth may overlap, as long as nothing else comes between them.
fn run_steps(steps: &[Step], context: &Arc<Context>) -> Result {
    let mut last_depth = None;
    for Step { work, depth, .. } in steps.iter().filter(|step| step.enabled) {
        let is_beside = last_depth.take() == Some(depth);
        if let Work::Launch(launch) = work {
            launch.run(context, if is_beside { Order::Beside } else { Order::After })?;
            last_depth = Some(depth);
        } else {
            work.run(context)?;
        }
    }
    Ok(())
}
