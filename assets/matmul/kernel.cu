// out[rows][N] = a[rows][K] * w[N][K]^T + bias[N] in f16, accumulated in f32 on tensor cores.
//
// Launch blocks of (32, 2) on a grid of (N / 32, rows / 128). Each warp computes 64 x 32 outputs,
// as 4 x 4 tiles of 16 x 8.
#include "../half.cuh"

constexpr int N = 1024, K = 768, TILES = 4;

__device__ inline void mma(float (&d)[4], uint2 upper, uint2 lower, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y));
}

// Eight neighbouring elements of a row: a lane's share of two mma steps. That is not the order of
// k that mma's fragments describe, but a dot product allows any order that both sides share.
struct alignas(16) Run {
    uint2 step[2];
};

__device__ inline Run load_run(const half *matrix, size_t row, int k) {
    return *reinterpret_cast<const Run *>(matrix + row * K + k);
}

extern "C" __global__ void __launch_bounds__(64)
matmul(half *__restrict__ out, const half *__restrict__ a, const half *__restrict__ w,
       const half *__restrict__ bias) {
    const int group = threadIdx.x / 4, member = threadIdx.x % 4;
    const size_t top = blockIdx.y * 128 + threadIdx.y * 64 + group;
    const int left = blockIdx.x * 32;

    float sums[TILES][TILES][4] = {};
#pragma unroll 1
    for (int start = 0; start < K; start += 32) {
        const int k = start + member * 8;
        Run columns[TILES];
#pragma unroll
        for (int n = 0; n < TILES; n++) columns[n] = load_run(w, left + n * 8 + group, k);
#pragma unroll
        for (int m = 0; m < TILES; m++) {
            Run upper = load_run(a, top + m * 16, k), lower = load_run(a, top + m * 16 + 8, k);
#pragma unroll
            for (int n = 0; n < TILES; n++) {
                mma(sums[m][n], upper.step[0], lower.step[0], columns[n].step[0]);
                mma(sums[m][n], upper.step[1], lower.step[1], columns[n].step[1]);
            }
        }
    }

#pragma unroll
    for (int n = 0; n < TILES; n++) {
        const int column = left + n * 8 + member * 2;
        const ushort2 offset = *reinterpret_cast<const ushort2 *>(bias + column);
#pragma unroll
        for (int strip = 0; strip < TILES * 2; strip++) {
            const float *pair = &sums[strip / 2][n][strip % 2 * 2];
            *reinterpret_cast<ushort2 *>(out + (top + strip * 8) * N + column) = {
                add_halves(to_half(pair[0]), offset.x), add_halves(to_half(pair[1]), offset.y)};
        }
    }
}
