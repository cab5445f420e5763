//! The calls that the driver takes as they are. Here `P` is any pointer, handle or size.

type P = usize;

macro_rules! forward {
    ($($name:ident($($argument:ident: $ty:ty),*) => $driver:ident $(+ $last:expr)?;)*) => {
        abi::entry_points! {$(
            fn $name($($argument: $ty),*) {
                crate::device::enter()?;
                call!($driver($($argument),* $(, $last)?))
            }
        )*}
    };
}

forward! {
    cudaDeviceSynchronize() => cuCtxSynchronize;
    cudaDeviceGetAttribute(value: P, attribute: u32, device: u32) => cuDeviceGetAttribute;
    cudaDeviceCanAccessPeer(can: P, device: u32, peer: u32) => cuDeviceCanAccessPeer;
    cudaDeviceGetLimit(value: P, limit: u32) => cuCtxGetLimit;
    cudaDeviceSetLimit(limit: u32, value: P) => cuCtxSetLimit;
    cudaDeviceSetCacheConfig(preference: u32) => cuCtxSetCacheConfig;
    cudaDeviceGetStreamPriorityRange(least: P, greatest: P) => cuCtxGetStreamPriorityRange;
    cudaGetDeviceFlags(flags: P) => cuCtxGetFlags;
    cudaFree(address: P) => cuMemFree_v2;
    cudaMallocPitch(address: P, pitch: P, width: P, height: P) => cuMemAllocPitch_v2 + 4u32;
    cudaMallocManaged(address: P, bytes: P, flags: u32) => cuMemAllocManaged;
    cudaMallocAsync(address: P, bytes: P, stream: P) => cuMemAllocAsync;
    cudaFreeAsync(address: P, stream: P) => cuMemFreeAsync;
    cudaMallocHost(address: P, bytes: P) => cuMemAllocHost_v2;
    cudaHostAlloc(address: P, bytes: P, flags: u32) => cuMemHostAlloc;
    cudaFreeHost(address: P) => cuMemFreeHost;
    cudaHostRegister(address: P, bytes: P, flags: u32) => cuMemHostRegister_v2;
    cudaHostUnregister(address: P) => cuMemHostUnregister;
    cudaHostGetDevicePointer(address: P, host: P, flags: u32) => cuMemHostGetDevicePointer_v2;
    cudaMemGetInfo(unused: P, total: P) => cuMemGetInfo_v2;
    cudaMemPrefetchAsync(address: P) => cuMemPrefetchAsync;
    cudaMemAdvise(address: P) => cuMemAdvise;
    cudaStreamAttachMemAsync(stream: P, address: P) => cuStreamAttachMemAsync;
    cudaMemset(to: P, value: u8, bytes: P) => cuMemsetD8_v2;
    cudaMemsetAsync(to: P, value: u8, bytes: P, stream: P) => cuMemsetD8Async;
    cudaMemset2D(to: P, pitch: P, value: u8, width: P, height: P) => cuMemsetD2D8_v2;
    cudaMemset2DAsync(to: P, pitch: P, value: u8, width: P, height: P, on: P) => cuMemsetD2D8Async;
    cudaStreamCreate(stream: P) => cuStreamCreate + 0u32;
    cudaStreamCreateWithFlags(stream: P, flags: u32) => cuStreamCreate;
    cudaStreamCreateWithPriority(stream: P, flags: u32) => cuStreamCreateWithPriority;
    cudaStreamDestroy(stream: P) => cuStreamDestroy;
    cudaStreamSynchronize(stream: P) => cuStreamSynchronize;
    cudaStreamQuery(stream: P) => cuStreamQuery;
    cudaStreamGetFlags(stream: P, flags: P) => cuStreamGetFlags;
    cudaStreamGetId(stream: P, id: P) => cuStreamGetId;
    cudaStreamGetDevice(stream: P, device: P) => cuStreamGetDevice;
    cudaStreamWaitEvent(stream: P, event: P, flags: u32) => cuStreamWaitEvent;
    cudaStreamAddCallback(stream: P, callback: P, data: P, flags: u32) => cuStreamAddCallback;
    cudaLaunchHostFunc(stream: P, function: P, data: P) => cuLaunchHostFunc;
    cudaStreamBeginCapture(stream: P) => cuStreamBeginCapture;
    cudaStreamEndCapture(stream: P, graph: P) => cuStreamEndCapture;
    cudaStreamIsCapturing(stream: P, state: P) => cuStreamIsCapturing;
    cudaThreadExchangeStreamCaptureMode(mode: P) => cuThreadExchangeStreamCaptureMode;
    cudaEventCreate(event: P) => cuEventCreate + 0u32;
    cudaEventCreateWithFlags(event: P, flags: u32) => cuEventCreate;
    cudaEventDestroy(event: P) => cuEventDestroy;
    cudaEventRecord(event: P, stream: P) => cuEventRecord;
    cudaEventRecordWithFlags(event: P, stream: P, flags: u32) => cuEventRecordWithFlags;
    cudaEventSynchronize(event: P) => cuEventSynchronize;
    cudaEventQuery(event: P) => cuEventQuery;
    cudaEventElapsedTime(time: P, start: P, end: P) => cuEventElapsedTime;
    cudaGraphCreate(graph: P, flags: u32) => cuGraphCreate;
    cudaGraphDestroy(graph: P) => cuGraphDestroy;
    cudaGraphClone(clone: P, graph: P) => cuGraphClone;
    cudaGraphGetNodes(graph: P, nodes: P, count: P) => cuGraphGetNodes;
    cudaGraphAddEmptyNode(node: P, graph: P, after: P, n: P) => cuGraphAddEmptyNode;
    cudaGraphAddMemsetNode(node: P, graph: P, after: P, n: P, params: P) => cuGraphAddMemsetNode;
    cudaGraphAddHostNode(node: P, graph: P, after: P, n: P, params: P) => cuGraphAddHostNode;
    cudaGraphInstantiate(exec: P, graph: P, flags: P) => cuGraphInstantiateWithFlags;
    cudaGraphInstantiateWithFlags(exec: P, graph: P, flags: P) => cuGraphInstantiateWithFlags;
    cudaGraphExecUpdate(exec: P, graph: P, outcome: P) => cuGraphExecUpdate_v2;
    cudaGraphExecDestroy(exec: P) => cuGraphExecDestroy;
    cudaGraphLaunch(exec: P, stream: P) => cuGraphLaunch;
}
