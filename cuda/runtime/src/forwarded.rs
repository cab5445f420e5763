//! The calls that the driver takes as they are.

/// Any pointer, handle or size.
pub type P = usize;

/// Defines entry points that pass on their arguments, and perhaps one more, to a function of the
/// driver's. The module's other entry points may follow, in braces.
macro_rules! forward {
    (
        $(
            $name:ident $(| $alias:ident)* $([$twin:ident])? $(@ $version:tt)?
            ($($argument:ident: $ty:ty),*) => $driver:ident $(+ $last:expr)?;
        )*
        $({ $($others:tt)* })?
    ) => {
        abi::entry_points! {
            $(
                fn $name $(| $alias)* $([$twin])? $(@ $version)? ($($argument: $ty),*) {
                    crate::device::enter()?;
                    call!($driver($($argument),* $(, $last)?))
                }
            )*
            $($($others)*)?
        }
    };
}

pub(crate) use forward;

forward! {
    cudaDeviceSynchronize | cudaThreadSynchronize() => cuCtxSynchronize;
    cudaDeviceGetAttribute(value: P, attribute: u32, device: u32) => cuDeviceGetAttribute;
    cudaDeviceCanAccessPeer(can: P, device: u32, peer: u32) => cuDeviceCanAccessPeer;
    cudaDeviceGetLimit(value: P, limit: u32) => cuCtxGetLimit;
    cudaDeviceSetLimit(limit: u32, value: P) => cuCtxSetLimit;
    cudaDeviceSetCacheConfig | cudaDeviceSetSharedMemConfig(preference: u32) => cuCtxSetCacheConfig;
    cudaDeviceGetStreamPriorityRange(least: P, greatest: P) => cuCtxGetStreamPriorityRange;
    cudaGetDeviceFlags(flags: P) => cuCtxGetFlags;
    cudaDeviceGetCacheConfig | cudaDeviceGetSharedMemConfig(preference: P) => cuCtxGetCacheConfig;
    cudaDeviceGetPCIBusId(id: P, room: i32, device: u32) => cuDeviceGetPCIBusId;
    cudaCtxResetPersistingL2Cache() => cuCtxResetPersistingL2Cache;
    cudaProfilerStart | cudaProfilerStop() => cuProfilerStart;

    cudaFree(address: P) => cuMemFree_v2;
    cudaMallocPitch(address: P, pitch: P, width: P, height: P) => cuMemAllocPitch_v2 + 4u32;
    cudaMallocManaged(address: P, bytes: P, flags: u32) => cuMemAllocManaged;
    cudaMallocHost(address: P, bytes: P) => cuMemAllocHost_v2;
    cudaHostAlloc(address: P, bytes: P, flags: u32) => cuMemHostAlloc;
    cudaFreeHost(address: P) => cuMemFreeHost;
    cudaHostRegister(address: P, bytes: P, flags: u32) => cuMemHostRegister_v2;
    cudaHostUnregister(address: P) => cuMemHostUnregister;
    cudaHostGetDevicePointer(address: P, host: P, flags: u32) => cuMemHostGetDevicePointer_v2;
    cudaHostGetFlags(flags: P, host: P) => cuMemHostGetFlags;
    cudaMemGetInfo(unused: P, total: P) => cuMemGetInfo_v2;
    cudaMemPrefetchAsync | cudaMemPrefetchAsync_v2[_ptsz](address: P) => cuMemPrefetchAsync;
    cudaMemAdvise | cudaMemAdvise_v2(address: P) => cuMemAdvise;
    cudaStreamAttachMemAsync[_ptsz](stream: P, address: P) => cuStreamAttachMemAsync;
    cudaMemset[_ptds](to: P, value: u8, bytes: P) => cuMemsetD8_v2;
    cudaMemsetAsync[_ptsz](to: P, value: u8, bytes: P, stream: P) => cuMemsetD8Async;
    cudaMemset2D[_ptds](to: P, pitch: P, value: u8, width: P, height: P) => cuMemsetD2D8_v2;
    cudaMemset2DAsync[_ptsz](to: P, pitch: P, value: u8, width: P, height: P, on: P)
        => cuMemsetD2D8Async;

    cudaMallocAsync[_ptsz](address: P, bytes: P, stream: P) => cuMemAllocAsync;
    cudaMallocFromPoolAsync[_ptsz](address: P, bytes: P, pool: P, on: P) => cuMemAllocFromPoolAsync;
    cudaFreeAsync[_ptsz](address: P, stream: P) => cuMemFreeAsync;
    cudaDeviceGetDefaultMemPool(pool: P, device: u32) => cuDeviceGetDefaultMemPool;
    cudaDeviceGetMemPool(pool: P, device: u32) => cuDeviceGetMemPool;
    cudaDeviceSetMemPool(device: u32, pool: P) => cuDeviceSetMemPool;
    cudaMemPoolCreate(pool: P, properties: P) => cuMemPoolCreate;
    cudaMemPoolDestroy(pool: P) => cuMemPoolDestroy;
    cudaMemPoolGetAttribute(pool: P, attribute: u32, value: P) => cuMemPoolGetAttribute;
    cudaMemPoolSetAttribute(pool: P, attribute: u32, value: P) => cuMemPoolSetAttribute;
    cudaMemPoolGetAccess(access: P, pool: P, location: P) => cuMemPoolGetAccess;
    cudaMemPoolSetAccess(pool: P, descriptions: P, count: P) => cuMemPoolSetAccess;
    cudaMemPoolTrimTo(pool: P) => cuMemPoolTrimTo;
    cudaDeviceGetGraphMemAttribute(device: u32, id: u32, value: P) => cuDeviceGetGraphMemAttribute;
    cudaDeviceSetGraphMemAttribute(device: u32, id: u32, value: P) => cuDeviceSetGraphMemAttribute;
    cudaDeviceGraphMemTrim(device: u32) => cuDeviceGraphMemTrim;

    cudaGetMipmappedArrayLevel(array: P, mipmap: P, level: u32) => cuMipmappedArrayGetLevel;
    cudaGetTextureObjectResourceViewDesc(view: P, object: P) => cuTexObjectGetResourceViewDesc;
    cudaDestroyTextureObject(object: P) => cuTexObjectDestroy;
    cudaDestroySurfaceObject(object: P) => cuSurfObjectDestroy;
    cudaStreamCreate(stream: P) => cuStreamCreate + 0u32;
    cudaStreamCreateWithFlags(stream: P, flags: u32) => cuStreamCreate;
    cudaStreamCreateWithPriority(stream: P, flags: u32) => cuStreamCreateWithPriority;
    cudaStreamDestroy(stream: P) => cuStreamDestroy;
    cudaStreamSynchronize[_ptsz](stream: P) => cuStreamSynchronize;
    cudaStreamQuery[_ptsz](stream: P) => cuStreamQuery;
    cudaStreamGetFlags[_ptsz](stream: P, flags: P) => cuStreamGetFlags;
    cudaStreamGetId[_ptsz](stream: P, id: P) => cuStreamGetId;
    cudaStreamGetDevice[_ptsz](stream: P, device: P) => cuStreamGetDevice;
    cudaStreamGetPriority[_ptsz](stream: P, priority: P) => cuStreamGetPriority;
    cudaStreamGetAttribute[_ptsz](stream: P, id: u32, value: P) => cuStreamGetAttribute;
    cudaStreamSetAttribute[_ptsz](stream: P, id: u32, value: P) => cuStreamSetAttribute;
    cudaStreamCopyAttributes[_ptsz](to: P, from: P) => cuStreamCopyAttributes;
    cudaStreamWaitEvent[_ptsz](stream: P, event: P, flags: u32) => cuStreamWaitEvent;
    cudaStreamAddCallback[_ptsz](stream: P, callback: P, data: P, flags: u32)
        => cuStreamAddCallback;
    cudaLaunchHostFunc | cudaLaunchHostFunc_v2[_ptsz](stream: P, function: P, data: P)
        => cuLaunchHostFunc;

    cudaEventCreate(event: P) => cuEventCreate + 0u32;
    cudaEventCreateWithFlags(event: P, flags: u32) => cuEventCreate;
    cudaEventDestroy(event: P) => cuEventDestroy;
    cudaEventRecord[_ptsz](event: P, stream: P) => cuEventRecord;
    cudaEventRecordWithFlags[_ptsz](event: P, stream: P, flags: u32) => cuEventRecordWithFlags;
    cudaEventSynchronize(event: P) => cuEventSynchronize;
    cudaEventQuery(event: P) => cuEventQuery;
    cudaEventElapsedTime | cudaEventElapsedTime_v2(time: P, start: P, end: P) => cuEventElapsedTime;

    cudaLibraryLoadData(library: P, image: P) => cuLibraryLoadData;
    cudaLibraryLoadFromFile(library: P, path: P) => cuLibraryLoadFromFile;
    cudaLibraryUnload(library: P) => cuLibraryUnload;
    cudaLibraryGetKernel(kernel: P, library: P, name: P) => cuLibraryGetKernel;
    cudaLibraryGetKernelCount(count: P, library: P) => cuLibraryGetKernelCount;
    cudaLibraryEnumerateKernels(kernels: P, room: u32, library: P) => cuLibraryEnumerateKernels;
    cudaLibraryGetGlobal(address: P, bytes: P, library: P, name: P) => cuLibraryGetGlobal;
    cudaLibraryGetManaged(address: P, bytes: P, library: P, name: P) => cuLibraryGetManaged;
}
