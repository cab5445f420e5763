// An ordinary CUDA program, for `anywarp exec`.
#include <cstdio>

#include "../assets/saxpy/kernel.cu"

int main() {
    const unsigned n = 1000;
    float *x, *y;
    if (cudaMallocManaged(&x, n * sizeof *x) || cudaMallocManaged(&y, n * sizeof *y)) return 1;
    for (unsigned i = 0; i < n; i++) x[i] = i, y[i] = 1;

    saxpy<<<(n + 255) / 256, 256>>>(n, 2.5f, x, y);
    if (cudaError_t error = cudaDeviceSynchronize()) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        return 1;
    }
    printf("y[999] = %g\n", y[999]);
    return y[999] != 2.5f * 999 + 1;
}
