// Prints the device's capability, the architecture whose code runs, and the size of a cluster.
#include <cstdio>

__global__ void report() {
    unsigned blocks = 1;
#if __CUDA_ARCH__ >= 900
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
#endif
#ifdef __CUDA_ARCH__
    if (blockIdx.x == 0) printf("%d %u\n", __CUDA_ARCH__, blocks);
#endif
}

int main() {
    cudaDeviceProp device;
    if (cudaError_t error = cudaGetDeviceProperties(&device, 0)) return error;
    printf("%d.%d ", device.major, device.minor);
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config = {2, 1, 0, 0, &cluster, device.clusterLaunch != 0};
    return cudaLaunchKernelEx(&config, report) || cudaDeviceSynchronize();
}
