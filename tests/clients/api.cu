// The Runtime API, a topic at a time. Each passes on NVIDIA's driver too.
#include <atomic>
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#define GIVES(status, call) expect(status, call, __LINE__)
#define OK(call) GIVES(cudaSuccess, call)

// CUDA 13 gave some calls a parameter for the data of edges.
#if CUDART_VERSION >= 13000
#define EDGE_DATA nullptr,
#else
#define EDGE_DATA
#endif

void expect(cudaError_t wanted, cudaError_t got, int line) {
    if (got != wanted) {
        fprintf(stderr, "line %d: %s\n", line, cudaGetErrorName(got));
        exit(1);
    }
}

// The digits of a number show which launches ran, and in which order.
__global__ void append(int *number, int digit) { *number = 10 * *number + digit; }

int *zero() {
    int *number;
    OK(cudaMalloc(&number, sizeof(int)));
    OK(cudaMemset(number, 0, sizeof(int)));
    return number;
}

int value(int *number) {
    int value;
    OK(cudaMemcpy(&value, number, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

cudaStream_t stream() {
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    return stream;
}

cudaGraphExec_t instantiate(cudaGraph_t graph, int flags = 0) {
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiateWithFlags(&executable, graph, flags));
    return executable;
}

void follow(cudaStream_t follower, cudaStream_t leader) {
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    OK(cudaEventRecord(event, leader));
    OK(cudaStreamWaitEvent(follower, event));
}

void version() {
    int version;
    OK(cudaRuntimeGetVersion(&version));
    assert(version / 1000 == CUDART_VERSION / 1000);
}

void device() {
    unsigned flags;
    OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    OK(cudaGetDeviceFlags(&flags));
    assert(flags & cudaDeviceScheduleBlockingSync);
    size_t unused, total;
    zero();
    OK(cudaMemGetInfo(&unused, &total));
    assert(0 < unused && unused < total);
}

__global__ void measure(int *begin, int *end) { *begin = end - begin; }

void pinned_range() {
    int *numbers;
    OK(cudaMallocHost(&numbers, 5 * sizeof(int)));
    measure<<<1, 1>>>(numbers, numbers + 5);
    OK(cudaDeviceSynchronize());
    assert(numbers[0] == 5);
}

// Copies of pinned memory are in order with one another, with the host's own and with kernels.
void pinned_copies() {
    const int COUNT = 1 << 20, BYTES = COUNT * sizeof(int);
    int *in, *out, *device, last;
    OK(cudaMallocHost(&in, BYTES));
    OK(cudaMallocHost(&out, BYTES));
    OK(cudaMalloc(&device, BYTES));
    std::iota(in, in + COUNT, 0);
    OK(cudaMemcpy(device, in, BYTES, cudaMemcpyDefault));
    in[COUNT - 1] = 0;
    OK(cudaMemcpy(out, device, BYTES, cudaMemcpyDefault));
    assert(out[COUNT - 1] == COUNT - 1);

    cudaStream_t own = stream();
    OK(cudaMemcpyAsync((char *)device + 1, (char *)(in + 3), 1, cudaMemcpyDefault, own));
    OK(cudaMemcpyAsync(out + 1, device, BYTES - 4, cudaMemcpyDefault, own));
    OK(cudaMemcpyAsync(&last, out + COUNT - 1, 4, cudaMemcpyDefault, own));
    OK(cudaStreamSynchronize(own));
    assert(out[1] == 3 << 8 && last == COUNT - 2);

    OK(cudaMemcpy2DAsync(out, 8, device + 5, 12, 4, 1000, cudaMemcpyDefault, own));
    OK(cudaMemcpyAsync(out + 1, device + 7, BYTES - 28, cudaMemcpyDefault, own));
    append<<<1, 1, 0, own>>>(out + COUNT - 7, 1);
    OK(cudaMemcpyAsync(device, out + COUNT - 7, 4, cudaMemcpyDefault, own));
    OK(cudaStreamSynchronize(own));
    assert(out[0] == 5 && out[1] == 7 && value(device) == 10 * (COUNT - 1) + 1);
    OK(cudaFreeHost(in));
    OK(cudaFreeHost(out));
}

void threads() {
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 16; thread++) {
        threads.emplace_back([thread] {
            cudaStream_t own = stream();
            for (int round = 0; round < 25; round++) {
                int *number, start = 100 * thread + round, end;
                OK(cudaMallocAsync(&number, 4 << round % 18, own));
                OK(cudaMemcpyAsync(number, &start, sizeof start, cudaMemcpyDefault, own));
                for (int digit : {1, 2, 3}) append<<<1, 1, 0, own>>>(number, digit);
                OK(cudaMemcpyAsync(&end, number, sizeof end, cudaMemcpyDefault, own));
                OK(cudaFreeAsync(number, own));
                OK(cudaStreamSynchronize(own));
                assert(end == 1000 * start + 123);
            }
        });
    }
    for (std::thread &thread : threads) thread.join();
}

void pools() {
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
    properties.location.type = cudaMemLocationTypeDevice;
    properties.maxSize = 64 << 20;
    cudaMemPool_t pool, first, current;
    OK(cudaMemPoolCreate(&pool, &properties));
    auto attribute = [&](cudaMemPoolAttr which) {
        uint64_t value;
        OK(cudaMemPoolGetAttribute(pool, which, &value));
        return value;
    };
    uint64_t threshold = 1ull << 40;
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    assert(attribute(cudaMemPoolAttrReleaseThreshold) == threshold);

    void *a, *b;
    OK(cudaMallocFromPoolAsync(&a, 1024, pool, 0));
    OK(cudaDeviceSetMemPool(0, pool));
    GIVES(cudaErrorMemoryAllocation, cudaMallocAsync(&b, 128 << 20, 0));
    OK(cudaMallocAsync(&b, 2048, 0));
    OK(cudaFreeAsync(a, 0));
    OK(cudaDeviceSynchronize());
    assert(attribute(cudaMemPoolAttrUsedMemCurrent) == 2048);
    assert(attribute(cudaMemPoolAttrUsedMemHigh) == 3072);
    OK(cudaFree(b));

    OK(cudaMemPoolDestroy(pool));
    OK(cudaDeviceGetDefaultMemPool(&first, 0));
    OK(cudaDeviceGetMemPool(&current, 0));
    assert(current == first);
    GIVES(cudaErrorInvalidValue, cudaMemPoolDestroy(first));
}

// A box of 3 x 2 x 2 goes into one volume, across to another, and back with all around it.
void volumes() {
    char host[3][4][5], back[3][4][5];
    std::iota((char *)host, (char *)host + sizeof host, 0);
    cudaExtent whole = {5, 4, 3}, box = {3, 2, 2};
    cudaPitchedPtr a, b;
    OK(cudaMalloc3D(&a, whole));
    OK(cudaMalloc3D(&b, whole));
    OK(cudaMemset3D(b, 99, whole));
    auto copy = [](cudaPitchedPtr to, cudaPos at, cudaPitchedPtr from, cudaPos start,
                   cudaExtent extent) {
        cudaMemcpy3DParms params = {nullptr, start, from, nullptr, at, to, extent};
        params.kind = cudaMemcpyDefault;
        return cudaMemcpy3D(&params);
    };
    OK(copy(a, {0, 1, 0}, {host, 5, 5, 4}, {2, 2, 1}, box));
    OK(copy(b, {1, 0, 1}, a, {0, 1, 0}, box));
    OK(copy({back, 5, 5, 4}, {}, b, {}, whole));
    for (int at = 0; at < 60; at++) {
        int x = at % 5, y = at / 5 % 4, z = at / 20;
        bool inside = x >= 1 && x < 4 && y < 2 && z >= 1;
        assert(back[z][y][x] == (inside ? host[z][y + 2][x + 1] : 99));
    }
    GIVES(cudaErrorInvalidValue, copy(b, {0, 0, 2}, a, {}, box));
}

// Rows at odd places are set, copied beside themselves, and read through gaps on the host.
void rows() {
    unsigned char *device, host[40][9] = {};
    OK(cudaMalloc(&device, 7 * 40));
    OK(cudaMemset(device, 1, 7 * 40));
    OK(cudaMemset2D(device + 1, 7, 2, 2, 39));
    OK(cudaMemcpy2D(device + 7 + 4, 7, device, 7, 3, 39, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpy2D(host, 9, device + 1, 7, 6, 40, cudaMemcpyDeviceToHost));
    assert(!memcmp(host[0], "\2\2\1\1\1\1\0", 7) && !memcmp(host[20], "\2\2\1\1\2\2\0", 7));
    assert(!memcmp(host[39], "\1\1\1\1\2\2\0", 7));
    GIVES(cudaErrorInvalidPitchValue, cudaMemcpy2D(device, 7, host, 9, 8, 2, cudaMemcpyDefault));
}

__global__ void __launch_bounds__(32) one_warp() {}

// Each is refused by its own call, and harms nothing.
void mistakes() {
    int *number = zero(), host = 0, other = 1;
    void *freed;
    OK(cudaMalloc(&freed, 128 << 20));
    OK(cudaFree(freed));
    GIVES(cudaErrorInvalidValue, cudaMemcpy(freed, &host, 4, cudaMemcpyHostToDevice));
    GIVES(cudaErrorInvalidValue, cudaMemcpy(&host, (void *)256, 4, cudaMemcpyDeviceToHost));
    GIVES(cudaErrorInvalidValue, cudaMemcpy(number, &other, 4, cudaMemcpyDeviceToDevice));

    cudaStream_t own = stream();
    cudaGraph_t graph;
    cudaGetLastError();
    OK(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
    one_warp<<<1, 64, 0, own>>>();
    GIVES(cudaErrorInvalidValue, cudaGetLastError());
    GIVES(cudaErrorStreamCaptureInvalidated, cudaStreamEndCapture(own, &graph));
    assert(value(number) == 0);
}

__global__ void count(unsigned char *bytes, int step) { bytes[threadIdx.x * step]++; }

// The host writes between the bytes that kernels do, while those run.
void managed() {
    const int STEP = 70'001;
    unsigned char *bytes;
    OK(cudaMallocManaged(&bytes, 32 * STEP));
    memset(bytes, 0, 32 * STEP);
    for (int round = 0; round < 200; round++) {
        count<<<1, 32>>>(bytes, STEP);
        bytes[round % 32 * STEP + 1]++;
        bytes[2 + round] = 5;
        count<<<1, 1>>>(bytes + 2 + round, 0);
    }
    OK(cudaDeviceSynchronize());
    for (int thread = 0; thread < 32; thread++)
        assert(bytes[thread * STEP] == 200 && bytes[thread * STEP + 1] == 6 + (thread < 8));
    assert(bytes[2] == 6 && bytes[201] == 6 && bytes[202] == 0);

    // So does a stream's own work, and a synchronous copy and a free are waits.
    cudaStream_t own = stream();
    int *number = zero(), one = 1;
    count<<<1, 1, 0, own>>>(bytes, 0);
    OK(cudaMemsetAsync(bytes, 9, 1, own));
    count<<<1, 1, 0, own>>>(bytes, 0);
    OK(cudaStreamSynchronize(own));
    assert(bytes[0] == 10);
    count<<<1, 1>>>(bytes, 0);
    OK(cudaMemcpy(number, &one, sizeof one, cudaMemcpyHostToDevice));
    OK(cudaFree(number));
    assert(bytes[0] == 11);
    OK(cudaFree(bytes));
}

__managed__ int tally;

__global__ void raise_tally() { tally++; }

void reset() {
    for (int round = 0; round < 2; round++) {
        zero();
        tally = 4;
        raise_tally<<<1, 1>>>();
        OK(cudaDeviceSynchronize());
        assert(tally == 5);
        OK(cudaDeviceReset());
    }
}

// One stream is done although another never is.
void busy_neighbour() {
    std::atomic<bool> stop{false};
    int *mine = zero(), *theirs = zero();
    cudaStream_t polled = stream(), busy = stream();
    append<<<1, 1, 0, busy>>>(theirs, 0);
    std::thread neighbour([&] {
        while (!stop) OK(cudaMemsetAsync(theirs, 0, sizeof(int), busy));
    });
    append<<<1, 1, 0, polled>>>(mine, 1);
    while (cudaStreamQuery(polled) == cudaErrorNotReady) std::this_thread::yield();
    for (int round = 0; round < 1000; round++) OK(cudaStreamQuery(polled));
    stop = true;
    neighbour.join();
}

void edited_graph() {
    int *number = zero(), digit;
    void *arguments[] = {&number, &digit};
    cudaKernelNodeParams params = {(void *)append, 1, 1, 0, arguments}, found;
    cudaGraph_t graph, clone;
    cudaGraphNode_t nodes[3], copy;
    OK(cudaGraphCreate(&graph, 0));
    for (digit = 1; digit <= 3; digit++) {
        OK(cudaGraphAddKernelNode(&nodes[digit - 1], graph, nullptr, 0, &params));
    }
    OK(cudaGraphAddDependencies(graph, nodes + 1, nodes, EDGE_DATA 2));
    GIVES(cudaErrorInvalidValue, cudaGraphAddDependencies(graph, nodes + 1, nodes, EDGE_DATA 1));
    OK(cudaGraphKernelNodeGetParams(nodes[1], &found));
    assert(found.func == (void *)append && *(int *)found.kernelParams[1] == 2);

    cudaGraphExec_t executable = instantiate(graph);
    OK(cudaGraphLaunch(executable, 0));
    OK(cudaGraphNodeSetEnabled(executable, nodes[1], false));
    OK(cudaGraphExecKernelNodeSetParams(executable, nodes[0], &params));
    OK(cudaGraphLaunch(executable, 0));

    OK(cudaGraphClone(&clone, graph));
    OK(cudaGraphNodeFindInClone(&copy, nodes[2], clone));
    OK(cudaGraphDestroyNode(copy));
    OK(cudaGraphLaunch(instantiate(clone), 0));
    assert(value(number) == 321'34'21);
    cudaGraphExecUpdateResultInfo outcome;
    GIVES(cudaErrorGraphExecUpdateFailure, cudaGraphExecUpdate(executable, clone, &outcome));
}

void captured_graph() {
    int *left = zero(), *right = zero();
    cudaStream_t main = stream(), side = stream();
    cudaGraph_t graph;
    for (bool joins : {false, true}) {
        OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
        append<<<1, 1, 0, main>>>(left, 1);
        follow(side, main);
        append<<<1, 1, 0, main>>>(left, 2);
        append<<<1, 1, 0, side>>>(right, 3);
        if (joins) follow(main, side);
        append<<<1, 1, 0, main>>>(left, 4);
        cudaError_t ended = cudaStreamEndCapture(main, &graph);
        GIVES(joins ? cudaSuccess : cudaErrorStreamCaptureUnjoined, ended);
    }
    size_t edges;
    OK(cudaGraphGetEdges(graph, nullptr, nullptr, EDGE_DATA &edges));
    OK(cudaGraphLaunch(instantiate(graph), side));
    OK(cudaDeviceSynchronize());
    assert(edges == 4 && value(left) == 124 && value(right) == 3);

    OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
    GIVES(cudaErrorStreamCaptureUnsupported, cudaStreamSynchronize(main));
    GIVES(cudaErrorStreamCaptureInvalidated, cudaStreamEndCapture(main, &graph));
}

void graph_memory() {
    int *number;
    cudaStream_t own = stream();
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&number, sizeof(int), own));
    OK(cudaMemsetAsync(number, 0, sizeof(int), own));
    append<<<1, 1, 0, own>>>(number, 7);
    OK(cudaStreamEndCapture(own, &graph));
    cudaGraphExec_t executable = instantiate(graph);
    for (int launch = 0; launch < 2; launch++) {
        OK(cudaGraphLaunch(executable, own));
        GIVES(cudaErrorInvalidValue, cudaGraphLaunch(executable, own));
        OK(cudaStreamSynchronize(own));
        assert(value(number) == 7);
        OK(cudaFree(number));
    }
}

// Only a thread's own default stream can be captured.
void default_stream() {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    int *number = zero();
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(0, cudaStreamCaptureModeRelaxed));
    append<<<1, 1>>>(number, 1);
    std::thread([=] {
        append<<<1, 1>>>(number, 2);
        assert(value(number) == 2);
    }).join();
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    OK(cudaGraphLaunch(instantiate(graph), 0));
    assert(value(number) == 21);
#else
    GIVES(cudaErrorStreamCaptureUnsupported, cudaStreamBeginCapture(0, {}));
#endif
}

// The host only spins, and polls.
void no_waiting() {
    static std::atomic<int> seen;
    int *number;
    OK(cudaHostAlloc(&number, sizeof(int), cudaHostAllocMapped));
    *number = 0;
    cudaStream_t own = stream();
    append<<<1, 1, 0, own>>>(number, 1);
    OK(cudaLaunchHostFunc(own, [](void *number) { seen = *(int *)number; }, number));
    while (!seen) std::this_thread::yield();
    append<<<1, 1, 0, own>>>(number, 2);
    while (cudaStreamQuery(own) == cudaErrorNotReady) OK(cudaPeekAtLastError());
    assert(seen == 1 && *number == 12);
}

// A callback holds back its own stream and those that wait for it, and neither the host nor others.
void callbacks() {
    static std::atomic<bool> open, called;
    int *number = zero(), *apart = zero(), *pinned, *unused, seen;
    OK(cudaMallocHost(&pinned, sizeof(int)));
    cudaStream_t held, follower, other;
    for (cudaStream_t *it : {&held, &follower, &other})
        OK(cudaStreamCreateWithFlags(it, cudaStreamNonBlocking));
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    append<<<1, 1>>>(apart, 0);
    OK(cudaDeviceSynchronize());

    auto gate = [](void *pinned) {
        while (!open) std::this_thread::yield();
        *(int *)pinned = 7;
    };
    OK(cudaLaunchHostFunc(held, gate, pinned));
    OK(cudaMemcpyAsync(number, pinned, sizeof(int), cudaMemcpyDefault, held));
    append<<<1, 1, 0, held>>>(number, 1);
    OK(cudaMallocAsync(&unused, sizeof(int), held));
    OK(cudaEventRecord(event, held));
    OK(cudaStreamWaitEvent(follower, event));
    append<<<1, 1, 0, follower>>>(number, 2);
    OK(cudaStreamAddCallback(follower, [](cudaStream_t, cudaError_t, void *) { called = true; }, 0, 0));

    append<<<1, 1, 0, other>>>(apart, 3);
    OK(cudaMemcpyAsync(&seen, apart, sizeof(int), cudaMemcpyDefault, other));
    OK(cudaStreamSynchronize(other));
    GIVES(cudaErrorNotReady, cudaStreamQuery(follower));
    GIVES(cudaErrorNotReady, cudaEventQuery(event));
    assert(seen == 3 && !called);
    open = true;
    OK(cudaStreamSynchronize(follower));
    OK(cudaEventQuery(event));
    assert(called && value(number) == 712);
}

void cooperative() {
    int *number = zero(), digit = 0, each, multiprocessors;
    void *arguments[] = {&number, &digit};
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, append, 64, 0));
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    auto launch = [&](int blocks) {
        return cudaLaunchCooperativeKernel((void *)append, blocks, 64, arguments);
    };
    OK(launch(each * multiprocessors));
    GIVES(cudaErrorCooperativeLaunchTooLarge, launch(1 << 20));
}

void sticky() {
    int *number = zero();
    append<<<1, 1>>>(nullptr, 1);
    GIVES(getenv("CUDA_LAUNCH_BLOCKING") ? cudaErrorIllegalAddress : cudaSuccess,
          cudaGetLastError());
    GIVES(cudaErrorIllegalAddress, cudaDeviceSynchronize());
    GIVES(cudaErrorIllegalAddress, cudaGetLastError());
    GIVES(cudaErrorIllegalAddress, cudaMemset(number, 0, sizeof(int)));
    GIVES(cudaErrorIllegalAddress, cudaMalloc(&number, sizeof(int)));
    GIVES(cudaErrorIllegalAddress, cudaStreamQuery(0));
}

void arrays() {
    short host[2][3][5], back[2][3][5] = {};
    std::iota(**host, **host + 30, 1);
    cudaChannelFormatDesc format = cudaCreateChannelDesc<short>(), told;
    cudaArray_t volume, wide, narrow;
    // A surface's rows have gaps between them, and those of the other arrays have none.
    OK(cudaMalloc3DArray(&volume, &format, {5, 3, 2}, cudaArraySurfaceLoadStore));
    OK(cudaMallocArray(&wide, &format, 5, 3, cudaArraySurfaceLoadStore));
    OK(cudaMallocArray(&narrow, &format, 2, 8));
    cudaExtent extent;
    unsigned flags;
    OK(cudaArrayGetInfo(&told, &extent, &flags, wide));
    assert(told.x == 16 && told.y == 0 && told.f == cudaChannelFormatKindSigned);
    assert(extent.width == 5 && extent.height == 3 && extent.depth == 0);

    cudaMemcpy3DParms in = {nullptr, {}, {host, 10, 5, 3}, volume, {}, {}, {5, 3, 2}};
    cudaMemcpy3DParms out = {volume, {1, 1, 1}, {}, nullptr, {1}, {back, 10, 5, 3}, {4, 2, 1}};
    in.kind = out.kind = cudaMemcpyDefault;
    OK(cudaMemcpy3D(&in));
    OK(cudaMemcpy3D(&out));
    assert(back[0][0][0] == 0 && back[0][0][1] == 22 && back[0][1][4] == 30 && back[0][2][1] == 0);
    out.extent.width = 5;
    GIVES(cudaErrorInvalidValue, cudaMemcpy3D(&out));

    OK(cudaMemcpy2DToArray(wide, 0, 0, host, 10, 10, 3, cudaMemcpyDefault));
    OK(cudaMemcpyToArray(wide, 6, 0, host[1], 16, cudaMemcpyDefault));
    OK(cudaMemcpy2DArrayToArray(narrow, 0, 1, wide, 4, 0, 4, 3));
    OK(cudaMemcpyFromArray(back, narrow, 2, 1, 10, cudaMemcpyDefault));
    assert((std::vector<short>(**back, **back + 5) == std::vector<short>{16, 20, 21, 13, 14}));

    format = cudaCreateChannelDesc(8, 8, 8, 0, cudaChannelFormatKindUnsigned);
    GIVES(cudaErrorInvalidChannelDescriptor, cudaMallocArray(&narrow, &format, 4));
    for (cudaArray_t array : {volume, wide, cudaArray_t{}}) OK(cudaFreeArray(array));
}

__global__ void paint(cudaSurfaceObject_t surface) {
    surf2Dwrite(make_uchar2(255 * threadIdx.x, 51), surface, 2 * threadIdx.x, 0);
}

__global__ void look(const cudaTextureObject_t *objects, float2 *seen) {
    seen[threadIdx.x] = tex2DLod<float2>(objects[threadIdx.x], 0.5f, 0.5f, 1);
}

void textures() {
    cudaChannelFormatDesc format = cudaCreateChannelDesc<uchar2>();
    cudaResourceDesc mipmap = {cudaResourceTypeMipmappedArray}, level = {cudaResourceTypeArray};
    OK(cudaMallocMipmappedArray(&mipmap.res.mipmap.mipmap, &format, {4, 2, 0}, 2,
                                cudaArraySurfaceLoadStore));
    OK(cudaGetMipmappedArrayLevel(&level.res.array.array, mipmap.res.mipmap.mipmap, 1));
    cudaSurfaceObject_t surface;
    OK(cudaCreateSurfaceObject(&surface, &level));
    paint<<<1, 2>>>(surface);

    cudaTextureObject_t *objects;
    float2 *seen;
    OK(cudaMallocManaged(&objects, 2 * sizeof *objects));
    OK(cudaMallocManaged(&seen, 2 * sizeof *seen));
    OK(cudaDeviceSynchronize());
    cudaTextureDesc how = {{}, cudaFilterModeLinear}, told;
    how.normalizedCoords = how.maxMipmapLevelClamp = 1;
    GIVES(cudaErrorInvalidFilterSetting, cudaCreateTextureObject(objects, &mipmap, &how, nullptr));
    how.readMode = cudaReadModeNormalizedFloat;
    OK(cudaCreateTextureObject(objects, &mipmap, &how, nullptr));
    how.filterMode = cudaFilterModePoint;
    OK(cudaCreateTextureObject(objects + 1, &level, &how, nullptr));
    look<<<1, 2>>>(objects, seen);
    OK(cudaDeviceSynchronize());
    assert(seen[0].x == 32768 / 65535.0f && seen[0].y == 0.2f && seen[1].x == 1);

    cudaResourceDesc what;
    OK(cudaGetTextureObjectResourceDesc(&what, objects[1]));
    OK(cudaGetTextureObjectTextureDesc(&told, objects[0]));
    assert(what.resType == cudaResourceTypeArray && what.res.array.array == level.res.array.array);
    assert(told.filterMode == cudaFilterModeLinear && told.readMode == how.readMode);
    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    assert(device.maxTexture2D[1] == 65536 && device.maxSurfaceCubemapLayered[1] == 2046);
    OK(cudaDestroyTextureObject(objects[0]));
    OK(cudaDestroyTextureObject(objects[1]));
    OK(cudaDestroySurfaceObject(surface));
    OK(cudaFreeMipmappedArray(mipmap.res.mipmap.mipmap));
}

int main(int count, char **names) {
#define TOPIC(name) {#name, name}
    std::map<std::string, void (*)()> topics = {
        TOPIC(version),        TOPIC(threads),        TOPIC(pools),        TOPIC(volumes),
        TOPIC(edited_graph),   TOPIC(captured_graph), TOPIC(graph_memory), TOPIC(no_waiting),
        TOPIC(default_stream), TOPIC(cooperative),    TOPIC(sticky),       TOPIC(callbacks),
        TOPIC(device),         TOPIC(pinned_range),   TOPIC(arrays),       TOPIC(textures),
        TOPIC(rows),           TOPIC(mistakes),       TOPIC(managed),      TOPIC(reset),
        TOPIC(busy_neighbour), TOPIC(pinned_copies),
    };
    for (int index = 1; index < count; index++) {
        topics.at(names[index])();
        cudaGetLastError();
    }
}
