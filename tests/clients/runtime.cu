// One kernel, on each kind of memory and through each way to launch.
#include <cassert>
#include <cstdio>
#include <initializer_list>

#define OK(call) assert((call) == cudaSuccess)

__constant__ int step;

__global__ void add(int *numbers) { numbers[threadIdx.x] += step; }
__global__ void greet() { printf("device %d\n", step); }
__global__ void leak() { while (malloc(1 << 20)) {} }
__global__ void take(void **chunk) { *chunk = malloc(1 << 20); }

int main() {
    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    assert(device.major == 8 && device.multiProcessorCount == 16 && device.cooperativeLaunch);
    size_t limit;
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 128 << 20));
    OK(cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize));
    assert(limit == 128 << 20);
    int three = 3, *managed, *pinned, *plain, rows[2][2] = {{1, 2}, {3, 4}};
    OK(cudaMemcpyToSymbol(step, &three, sizeof three));

    OK(cudaMallocManaged(&managed, 8));
    OK(cudaMallocHost(&pinned, 8));
    for (int *shared : {managed, pinned}) {
        shared[0] = 10;
        add<<<1, 1>>>(shared);
        shared[1] = 20;
        add<<<1, 2>>>(shared);
        OK(cudaDeviceSynchronize());
        assert(shared[0] == 16 && shared[1] == 23);
    }

    size_t pitch;
    OK(cudaMallocPitch(&plain, &pitch, 8, 2));
    OK(cudaMemcpy2D(plain, pitch, rows, 8, 8, 2, cudaMemcpyHostToDevice));
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    add<<<1, 2, 0, stream>>>(plain + pitch / sizeof(int));
    OK(cudaLaunchHostFunc(stream, [](void *calls) { ++*(int *)calls; }, &three));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));

    cudaEvent_t events[2];
    for (cudaEvent_t &event : events) {
        OK(cudaEventCreate(&event));
        OK(cudaGraphLaunch(executable, stream));
        OK(cudaEventRecord(event, stream));
    }
    float milliseconds;
    OK(cudaEventSynchronize(events[1]));
    OK(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    OK(cudaMemcpy2D(rows, 8, plain, pitch, 8, 2, cudaMemcpyDefault));
    assert(milliseconds > 0 && three == 5 && rows[0][1] == 2 && rows[1][1] == 10);

    add<<<1, 2048>>>(plain);
    assert(cudaGetLastError() == cudaErrorInvalidConfiguration);
    OK(cudaGetLastError());
    printf("host\n");
    greet<<<1, 1>>>();
    leak<<<1, 1>>>();
    OK(cudaDeviceSynchronize());

    // The heap, its limit and a capture all end with the context.
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    OK(cudaDeviceReset());
    OK(cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize));
    assert(limit == 8 << 20);
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20));
    void **chunk;
    OK(cudaMallocManaged(&chunk, sizeof *chunk));
    take<<<1, 1>>>(chunk);
    OK(cudaDeviceSynchronize());
    assert(*chunk);
}
