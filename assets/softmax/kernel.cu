// Softmax along the last axis of f16 scores[batch][28][queries][keys], into f32.
//
// Bit 0 of mask[batch][queries][mask_stride] keeps a score. The others come out as zero, as does a
// row that keeps nothing. Launch any number of blocks of 1024, with 128 bytes of shared memory or
// more: they stride over the rows. Sizes arrive as 32-bit halves, low one first.
#include "../half.cuh"

constexpr unsigned HEADS = 28, WARP = 32;

__device__ inline size_t join(unsigned low, unsigned high) { return size_t(high) << 32 | low; }

template <typename Combine> __device__ float across_warp(float value, Combine combine) {
#pragma unroll
    for (unsigned distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

template <typename Combine> __device__ float across_block(float value, Combine combine) {
    extern __shared__ float of_warp[];
    value = across_warp(value, combine);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[threadIdx.x % WARP];
    __syncthreads();
    return across_warp(value, combine);
}

extern "C" __global__ void __launch_bounds__(1024)
softmax(const unsigned char *__restrict__ mask, const char *__restrict__ scores,
        float *__restrict__ out, unsigned offset_low, unsigned offset_high, unsigned, unsigned,
        unsigned, unsigned, unsigned queries_low, unsigned queries_high, unsigned mask_stride_low,
        unsigned mask_stride_high, unsigned batch_low, unsigned batch_high, unsigned keys_low,
        unsigned keys_high) {
    const size_t queries = join(queries_low, queries_high), keys = join(keys_low, keys_high);
    const size_t mask_stride = join(mask_stride_low, mask_stride_high);
    const size_t rows = join(batch_low, batch_high) * HEADS * queries;
    const half *first_row = reinterpret_cast<const half *>(scores + join(offset_low, offset_high));

    for (size_t row = blockIdx.x; row < rows; row += gridDim.x) {
        const half *x = first_row + row * keys;
        const unsigned char *keep =
            mask + (row / (HEADS * queries) * queries + row % queries) * mask_stride;

        float top = __int_as_float(0xff800000);
        for (size_t k = threadIdx.x; k < keys; k += blockDim.x)
            if (keep[k] & 1) top = fmaxf(top, to_float(x[k]));
        top = across_block(top, [](float a, float b) { return fmaxf(a, b); });

        float total = 0;
        for (size_t k = threadIdx.x; k < keys; k += blockDim.x)
            if (keep[k] & 1) total += expf(to_float(x[k]) - top);
        total = across_block(total, [](float a, float b) { return a + b; });

        for (size_t k = threadIdx.x; k < keys; k += blockDim.x)
            out[row * keys + k] = keep[k] & 1 ? expf(to_float(x[k]) - top) / total : 0;
    }
}
