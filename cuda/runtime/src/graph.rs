//! Graphs, and capturing streams in them.

use abi::{Copy3d, In, KernelParams, Out, Result};

use crate::forwarded::{P, forward};
use crate::kernels::{function, stub_of};
use crate::memory::{Copy, within};

fn for_driver<'a>(params: In<KernelParams<'a>>) -> Result<KernelParams<'a>> {
    Ok(KernelParams { function: function(params.get()?.function)?, ..params.get()? })
}

fn add_copy(node: P, graph: P, after: P, n: P, params: Copy3d) -> Result {
    call!(cuGraphAddMemcpyNode(node, graph, after, n, &raw const params))
}

forward! {
    cudaStreamBeginCapture[_ptsz](stream: P) => cuStreamBeginCapture;
    cudaStreamBeginCaptureToGraph[_ptsz](stream: P, graph: P, after: P, data: P, n: P)
        => cuStreamBeginCaptureToGraph;
    cudaStreamEndCapture[_ptsz](stream: P, graph: P) => cuStreamEndCapture;
    cudaStreamIsCapturing[_ptsz](stream: P, state: P) => cuStreamIsCapturing;
    cudaStreamGetCaptureInfo_v2[_ptsz](stream: P, state: P, id: P, graph: P, nodes: P, n: P)
        => cuStreamGetCaptureInfo_v2;
    cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v3[_ptsz]
        (stream: P, state: P, id: P, graph: P, nodes: P, data: P, n: P)
        => cuStreamGetCaptureInfo_v3;
    cudaStreamUpdateCaptureDependencies_v2[_ptsz](stream: P, nodes: P, data: P, n: P, flags: u32)
        => cuStreamUpdateCaptureDependencies_v2;
    cudaThreadExchangeStreamCaptureMode(mode: P) => cuThreadExchangeStreamCaptureMode;

    cudaGraphCreate(graph: P, flags: u32) => cuGraphCreate;
    cudaGraphDestroy(graph: P) => cuGraphDestroy;
    cudaGraphClone(clone: P, graph: P) => cuGraphClone;
    cudaGraphNodeFindInClone(copy: P, original: P, clone: P) => cuGraphNodeFindInClone;
    cudaGraphDestroyNode(node: P) => cuGraphDestroyNode;
    cudaGraphGetNodes(graph: P, nodes: P, n: P) => cuGraphGetNodes;
    cudaGraphGetRootNodes(graph: P, nodes: P, n: P) => cuGraphGetRootNodes;
    cudaGraphGetEdges_v2(graph: P, from: P, to: P, data: P, n: P) => cuGraphGetEdges_v2;
    cudaGraphAddDependencies_v2(graph: P, from: P, to: P, data: P, n: P)
        => cuGraphAddDependencies_v2;
    cudaGraphRemoveDependencies_v2(graph: P, from: P, to: P, data: P, n: P)
        => cuGraphRemoveDependencies_v2;
    cudaGraphNodeGetDependencies_v2(node: P, nodes: P, data: P, n: P)
        => cuGraphNodeGetDependencies_v2;
    cudaGraphNodeGetDependentNodes_v2(node: P, nodes: P, data: P, n: P)
        => cuGraphNodeGetDependentNodes_v2;

    cudaGraphNodeGetType(node: P, node_type: P) => cuGraphNodeGetType;
    cudaGraphAddEmptyNode(node: P, graph: P, after: P, n: P) => cuGraphAddEmptyNode;
    cudaGraphAddMemsetNode(node: P, graph: P, after: P, n: P, params: P) => cuGraphAddMemsetNode;
    cudaGraphMemsetNodeGetParams(node: P, params: P) => cuGraphMemsetNodeGetParams;
    cudaGraphMemsetNodeSetParams(node: P, params: P) => cuGraphMemsetNodeSetParams;
    cudaGraphExecMemsetNodeSetParams(exec: P, node: P, params: P) => cuGraphExecMemsetNodeSetParams;
    cudaGraphAddHostNode(node: P, graph: P, after: P, n: P, params: P) => cuGraphAddHostNode;
    cudaGraphHostNodeGetParams(node: P, params: P) => cuGraphHostNodeGetParams;
    cudaGraphHostNodeSetParams(node: P, params: P) => cuGraphHostNodeSetParams;
    cudaGraphExecHostNodeSetParams(exec: P, node: P, params: P) => cuGraphExecHostNodeSetParams;
    cudaGraphAddChildGraphNode(node: P, graph: P, after: P, n: P, child: P)
        => cuGraphAddChildGraphNode;
    cudaGraphExecChildGraphNodeSetParams(exec: P, node: P, child: P)
        => cuGraphExecChildGraphNodeSetParams;
    cudaGraphAddEventRecordNode(node: P, graph: P, after: P, n: P, event: P)
        => cuGraphAddEventRecordNode;
    cudaGraphEventRecordNodeSetEvent(node: P, event: P) => cuGraphEventRecordNodeSetEvent;
    cudaGraphExecEventRecordNodeSetEvent(exec: P, node: P, event: P)
        => cuGraphExecEventRecordNodeSetEvent;
    cudaGraphAddEventWaitNode(node: P, graph: P, after: P, n: P, event: P)
        => cuGraphAddEventWaitNode;
    cudaGraphEventWaitNodeSetEvent(node: P, event: P) => cuGraphEventWaitNodeSetEvent;
    cudaGraphExecEventWaitNodeSetEvent(exec: P, node: P, event: P)
        => cuGraphExecEventWaitNodeSetEvent;
    cudaGraphAddMemAllocNode(node: P, graph: P, after: P, n: P, params: P)
        => cuGraphAddMemAllocNode;
    cudaGraphAddMemFreeNode(node: P, graph: P, after: P, n: P, at: P) => cuGraphAddMemFreeNode;
    cudaGraphMemFreeNodeGetParams(node: P, address: P) => cuGraphMemFreeNodeGetParams;

    cudaGraphInstantiate | cudaGraphInstantiateWithFlags(exec: P, graph: P, flags: u64)
        => cuGraphInstantiateWithFlags;
    cudaGraphInstantiateWithParams[_ptsz](exec: P, graph: P, params: P)
        => cuGraphInstantiateWithParams;
    cudaGraphExecGetFlags(exec: P, flags: P) => cuGraphExecGetFlags;
    cudaGraphNodeSetEnabled(exec: P, node: P, enabled: u32) => cuGraphNodeSetEnabled;
    cudaGraphNodeGetEnabled(exec: P, node: P, enabled: P) => cuGraphNodeGetEnabled;
    cudaGraphExecUpdate(exec: P, graph: P, outcome: P) => cuGraphExecUpdate_v2;
    cudaGraphExecDestroy(exec: P) => cuGraphExecDestroy;
    cudaGraphUpload[_ptsz](exec: P) => cuGraphUpload;
    cudaGraphLaunch[_ptsz](exec: P, stream: P) => cuGraphLaunch;

    {
        fn cudaGraphAddKernelNode(node: P, graph: P, after: P, n: P, params: In<KernelParams>) {
            call!(cuGraphAddKernelNode(node, graph, after, n, In::from(&for_driver(params)?)))
        }

        fn cudaGraphKernelNodeGetParams(node: P, params: Out<KernelParams>) {
            let mut found = KernelParams::default();
            call!(cuGraphKernelNodeGetParams(node, &raw mut found))?;
            params.set(KernelParams { function: stub_of(found.function), ..found })
        }

        fn cudaGraphKernelNodeSetParams(node: P, params: In<KernelParams>) {
            call!(cuGraphKernelNodeSetParams(node, In::from(&for_driver(params)?)))
        }

        fn cudaGraphExecKernelNodeSetParams(exec: P, node: P, params: In<KernelParams>) {
            call!(cuGraphExecKernelNodeSetParams(exec, node, In::from(&for_driver(params)?)))
        }

        fn cudaGraphAddMemcpyNode(node: P, graph: P, after: P, n: P, params: In<Copy>) {
            add_copy(node, graph, after, n, params.get()?.for_driver()?)
        }

        fn cudaGraphAddMemcpyNode1D(node: P, graph: P, after: P, n: P, to: u64, from: u64,
                                    bytes: P) {
            add_copy(node, graph, after, n, Copy3d::linear(to, from, bytes))
        }

        fn cudaGraphAddMemcpyNodeToSymbol(node: P, graph: P, after: P, n: P, symbol: P, from: u64,
                                          bytes: P, at: P) {
            cudaGraphAddMemcpyNode1D(node, graph, after, n, within(symbol, bytes, at)?, from, bytes)
        }

        fn cudaGraphAddMemcpyNodeFromSymbol(node: P, graph: P, after: P, n: P, to: u64, symbol: P,
                                            bytes: P, at: P) {
            cudaGraphAddMemcpyNode1D(node, graph, after, n, to, within(symbol, bytes, at)?, bytes)
        }

        fn cudaGraphMemcpyNodeSetParams(node: P, params: In<Copy>) {
            call!(cuGraphMemcpyNodeSetParams(node, In::from(&params.get()?.for_driver()?)))
        }

        fn cudaGraphMemcpyNodeSetParams1D(node: P, to: u64, from: u64, bytes: P) {
            call!(cuGraphMemcpyNodeSetParams(node, In::from(&Copy3d::linear(to, from, bytes))))
        }

        fn cudaGraphExecMemcpyNodeSetParams(exec: P, node: P, params: In<Copy>) {
            let params = params.get()?.for_driver()?;
            call!(cuGraphExecMemcpyNodeSetParams(exec, node, &raw const params))
        }

        fn cudaGraphExecMemcpyNodeSetParams1D(exec: P, node: P, to: u64, from: u64, bytes: P) {
            let params = Copy3d::linear(to, from, bytes);
            call!(cuGraphExecMemcpyNodeSetParams(exec, node, &raw const params))
        }
    }
}
