//! What a stream or a graph runs.

use std::sync::Arc;

use abi::{Copy3d, FillParams, HostParams, Result, Status};

use crate::context::Context;
use crate::event::Event;
use crate::graph::executable::Steps;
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
        match self {
            Self::Launch(launch) => launch.run(context),
            Self::Copy(params) => copy::copy(params),
            Self::Fill(params) => fill::fill(params),
            Self::Host(HostParams { function, data }) => {
                context.synchronize()?;
                function.map(|function| function(*data)).ok_or(Status::INVALID_VALUE)
            }
            Self::Record(event) => event.record(context),
            Self::Wait(event) => event.hold_back(context),
            Self::Allocate(allocation) => {
                allocation.clone().publish();
                Ok(())
            }
            Self::Free(address) => memory::free(*address, &[Kind::Device]),
            Self::Graph(steps) => {
                steps.iter().filter(|it| it.enabled).try_for_each(|it| it.work.run(context))
            }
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
            Self::Allocate(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
            Self::Graph(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Nothing => CU_GRAPH_NODE_TYPE_EMPTY,
        }) as u32
    }
}
