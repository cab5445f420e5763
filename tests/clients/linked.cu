// Built with -rdc: a grid barrier over as many blocks as the occupancy allows, on memory that the
// driver library allocates in the runtime's context. Then the driver resets that context.
#include <cassert>
#include <cooperative_groups.h>
#include <cuda.h>

__managed__ int tally = 7;

__global__ void raise_tally() { tally++; }

__global__ void count(unsigned *counts) {
    atomicAdd(&counts[0], 1);
    cooperative_groups::this_grid().sync();
    atomicAdd(&counts[1], counts[0] == gridDim.x * blockDim.x);
}

int main() {
    int blocks, multiprocessors;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, count, 256, 0);
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    CUdeviceptr memory;
    assert(cuMemAlloc(&memory, 8) == CUDA_SUCCESS);
    assert(cudaMemset((void *)memory, 0, 8) == cudaSuccess);
    void *arguments[] = {&memory};
    assert(cudaLaunchCooperativeKernel(count, blocks * multiprocessors, 256, arguments) == 0);
    int counts[2];
    assert(cuMemcpyDtoH(counts, memory, 8) == CUDA_SUCCESS);
    assert(counts[1] == blocks * multiprocessors * 256);

    for (int round = 0; round < 2; round++) {
        raise_tally<<<1, 1>>>();
        assert(cudaDeviceSynchronize() == cudaSuccess && tally == 8);
        assert(cuDevicePrimaryCtxReset(0) == CUDA_SUCCESS);
    }
}
