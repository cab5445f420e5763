// Updates one element too many or, given an argument, memory that it has freed.
#include <cstdio>

__global__ void fill(int *x, int n) {
    if (threadIdx.x <= n) x[threadIdx.x] += 1;
}

int main(int count, char **) {
    int *x;
    cudaMalloc(&x, 10 * sizeof(int));
    if (count > 1) cudaFree(x);
    fill<<<1, 32>>>(x, count > 1 ? 0 : 10);
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
