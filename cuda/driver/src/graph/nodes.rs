//! Each kind of node: adding one, reading it, and changing it before or after instantiation.

use std::mem::discriminant;

use abi::{Copy3d, FillParams, HostParams, In, KernelParams, Out, Result, Status, entry_points};

use super::executable::{Exec, with_step};
use super::{Graph, Node, Nodes};
use crate::event::Event;
use crate::handle::Handle;
use crate::launch::Launch;
use crate::work::Work;
use crate::{context, lock, pool, require};

type New<'a> = Out<'a, Handle<Node>>;

/// `CUDA_MEM_ALLOC_NODE_PARAMS` and `cudaMemAllocNodeParams`.
#[repr(C)]
pub struct AllocationParams {
    properties: pool::Properties,
    _access: [usize; 2],
    bytes: usize,
    address: u64,
}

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
    with_step(executable, node, |step| replace(&mut step.work, work))
}

fn work(node: Handle<Node>) -> Result<Work> {
    Ok(lock(&node.get()?.work).clone())
}

fn kernel(params: In<KernelParams>) -> Result<Work> {
    Launch::of_node(params.get()?).map(Work::Launch)
}

/// The later `CUDA_KERNEL_NODE_PARAMS` adds a kernel, for use where there is no function, and a
/// context.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelParamsV2<'a>(KernelParams<'a>, [usize; 2]);

fn kernel_v2(params: In<KernelParamsV2>) -> Result<Work> {
    let KernelParamsV2(params, [other, _]) = params.get()?;
    let function = if params.function == 0 { other } else { params.function };
    kernel(In::from(&KernelParams { function, ..params }))
}

fn kernel_params<'a>(node: Handle<Node>) -> Result<KernelParams<'a>> {
    let node = node.get()?;
    let Work::Launch(launch) = &*lock(&node.work) else { return Err(Status::INVALID_VALUE) };
    let mut lent = lock(&node.lent_arguments);
    lent.clear();
    lent.extend(launch.arguments().map(|it| it.as_ptr().expose_provenance()));
    Ok(KernelParams {
        function: launch.function.handle.0,
        grid: launch.config.grid,
        block: launch.config.block,
        shared_bytes: launch.config.shared_bytes,
        // SAFETY: as in CUDA, these last until the node is changed or destroyed.
        arguments: unsafe { In::from_raw(lent.as_ptr().cast()) },
        extra: In::NULL,
    })
}

entry_points! {
    fn cuGraphNodeGetType(node: Handle<Node>, node_type: Out<u32>) {
        node_type.set(work(node)?.node_type())
    }

    fn cuGraphAddEmptyNode(node: New, graph: Handle<Graph>, after: Nodes, count: usize) {
        add(node, graph, after, count, Work::Nothing)
    }

    fn cuGraphAddKernelNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<KernelParams>) {
        add(node, graph, after, count, kernel(params)?)
    }

    fn cuGraphAddKernelNode_v2
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<KernelParamsV2>) {
        add(node, graph, after, count, kernel_v2(params)?)
    }

    fn cuGraphKernelNodeGetParams(node: Handle<Node>, params: Out<KernelParams>) {
        params.set(kernel_params(node)?)
    }

    fn cuGraphKernelNodeGetParams_v2(node: Handle<Node>, params: Out<KernelParamsV2>) {
        params.set(KernelParamsV2(kernel_params(node)?, [0; 2]))
    }

    fn cuGraphKernelNodeSetParams(node: Handle<Node>, params: In<KernelParams>) {
        set(node, kernel(params)?)
    }

    fn cuGraphKernelNodeSetParams_v2(node: Handle<Node>, params: In<KernelParamsV2>) {
        set(node, kernel_v2(params)?)
    }

    fn cuGraphExecKernelNodeSetParams(exec: Exec, node: Handle<Node>, params: In<KernelParams>) {
        set_step(exec, node, kernel(params)?)
    }

    fn cuGraphExecKernelNodeSetParams_v2
        (exec: Exec, node: Handle<Node>, params: In<KernelParamsV2>) {
        set_step(exec, node, kernel_v2(params)?)
    }

    fn cuGraphAddMemcpyNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<Copy3d>) {
        add(node, graph, after, count, Work::Copy(params.get()?.into()))
    }

    fn cuGraphMemcpyNodeGetParams(node: Handle<Node>, params: Out<Copy3d>) {
        let Work::Copy(copy) = work(node)? else { return Err(Status::INVALID_VALUE) };
        params.set(*copy)
    }

    fn cuGraphMemcpyNodeSetParams(node: Handle<Node>, params: In<Copy3d>) {
        set(node, Work::Copy(params.get()?.into()))
    }

    fn cuGraphExecMemcpyNodeSetParams(exec: Exec, node: Handle<Node>, params: In<Copy3d>) {
        set_step(exec, node, Work::Copy(params.get()?.into()))
    }

    fn cuGraphAddMemsetNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<FillParams>) {
        add(node, graph, after, count, Work::Fill(params.get()?))
    }

    fn cuGraphMemsetNodeGetParams(node: Handle<Node>, params: Out<FillParams>) {
        let Work::Fill(fill) = work(node)? else { return Err(Status::INVALID_VALUE) };
        params.set(fill)
    }

    fn cuGraphMemsetNodeSetParams(node: Handle<Node>, params: In<FillParams>) {
        set(node, Work::Fill(params.get()?))
    }

    fn cuGraphExecMemsetNodeSetParams(exec: Exec, node: Handle<Node>, params: In<FillParams>) {
        set_step(exec, node, Work::Fill(params.get()?))
    }

    fn cuGraphAddHostNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, params: In<HostParams>) {
        add(node, graph, after, count, Work::Host(params.get()?))
    }

    fn cuGraphHostNodeGetParams(node: Handle<Node>, params: Out<HostParams>) {
        let Work::Host(host) = work(node)? else { return Err(Status::INVALID_VALUE) };
        params.set(host)
    }

    fn cuGraphHostNodeSetParams(node: Handle<Node>, params: In<HostParams>) {
        set(node, Work::Host(params.get()?))
    }

    fn cuGraphExecHostNodeSetParams(exec: Exec, node: Handle<Node>, params: In<HostParams>) {
        set_step(exec, node, Work::Host(params.get()?))
    }

    fn cuGraphAddChildGraphNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, child: Handle<Graph>) {
        add(node, graph, after, count, Work::Graph(child.get()?.steps()?))
    }

    fn cuGraphExecChildGraphNodeSetParams(exec: Exec, node: Handle<Node>, child: Handle<Graph>) {
        set_step(exec, node, Work::Graph(child.get()?.steps()?))
    }

    fn cuGraphAddEventRecordNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, event: Handle<Event>) {
        add(node, graph, after, count, Work::Record(event.get()?))
    }

    fn cuGraphEventRecordNodeSetEvent(node: Handle<Node>, event: Handle<Event>) {
        set(node, Work::Record(event.get()?))
    }

    fn cuGraphExecEventRecordNodeSetEvent(exec: Exec, node: Handle<Node>, event: Handle<Event>) {
        set_step(exec, node, Work::Record(event.get()?))
    }

    fn cuGraphAddEventWaitNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, event: Handle<Event>) {
        add(node, graph, after, count, Work::Wait(event.get()?))
    }

    fn cuGraphEventWaitNodeSetEvent(node: Handle<Node>, event: Handle<Event>) {
        set(node, Work::Wait(event.get()?))
    }

    fn cuGraphExecEventWaitNodeSetEvent(exec: Exec, node: Handle<Node>, event: Handle<Event>) {
        set_step(exec, node, Work::Wait(event.get()?))
    }

    fn cuGraphAddMemAllocNode(node: New, graph: Handle<Graph>, after: Nodes, count: usize,
                              params: Option<&mut AllocationParams>) {
        let (params, context) = (params.ok_or(Status::INVALID_VALUE)?, context::current()?);
        require(params.properties.ordinal()? == context.ordinal)?;
        let allocation = pool::allocate_for_graph(&context, params.bytes)?;
        params.address = allocation.start;
        add(node, graph, after, count, Work::Allocate(allocation.into()))
    }

    fn cuGraphAddMemFreeNode
        (node: New, graph: Handle<Graph>, after: Nodes, count: usize, address: u64) {
        add(node, graph, after, count, Work::Free(address))
    }

    fn cuGraphMemFreeNodeGetParams(node: Handle<Node>, address: Out<u64>) {
        let Work::Free(freed) = work(node)? else { return Err(Status::INVALID_VALUE) };
        address.set(freed)
    }
}
