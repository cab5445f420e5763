//! What a stream or a graph runs.

use std::sync::Arc;

use abi::{Copy3d, FillParams, HostParams, Result, Status};

use crate::context::Context;
use crate::copy;
use crate::event::Event;
use crate::launch::Launch;

#[derive(Clone)]
pub enum Work {
    Launch(Launch),
    Copy(Box<Copy3d>),
    Fill(FillParams),
    Host(HostParams),
    Record(Arc<Event>),
    Wait(Arc<Event>),
    /// The work of a graph, in an order that its edges allow.
    Graph(Vec<Work>),
    Nothing,
}

impl Work {
    pub fn run(&self, context: &Arc<Context>) -> Result {
        context.check()?;
        match self {
            Self::Launch(launch) => launch.run(context),
            Self::Copy(params) => copy::copy(params),
            Self::Fill(params) => copy::fill(params),
            Self::Host(HostParams { function, data }) => {
                context.synchronize()?;
                function.map(|function| function(*data)).ok_or(Status::INVALID_VALUE)
            }
            Self::Record(event) => event.record(context),
            Self::Wait(event) => event.hold_back(context),
            Self::Graph(steps) => steps.iter().try_for_each(|step| step.run(context)),
            Self::Nothing => Ok(()),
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
            Self::Graph(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Nothing => CU_GRAPH_NODE_TYPE_EMPTY,
        }) as u32
    }
}
