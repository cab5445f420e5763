// C = A * transpose(B) in f16, in the manner of CUTLASS's Hopper kernels: one warpgroup fetches
// tiles with TMA, two multiply them with wgmma, and mbarriers hand the stages back and forth.

using Half = unsigned short;

constexpr int TILE = 128, DEPTH = 32, STAGES = 2, CONSUMERS = 2;
constexpr int TILE_BYTES = TILE * DEPTH * sizeof(Half);

struct alignas(64) TensorMap {
    char opaque[128];
};

struct Pipeline {
    alignas(1024) char a[STAGES][TILE_BYTES], b[STAGES][TILE_BYTES];
    unsigned long long full[STAGES], empty[STAGES];
};

__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ void wait(const void* barrier, unsigned parity) {
    unsigned passed;
    do {
        asm volatile(
            "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
            : "=r"(passed)
            : "r"(address(barrier)), "r"(parity)
            : "memory");
    } while (!passed);
}

__device__ void fetch(void* tile, const TensorMap& map, int column, int row, const void* barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(address(tile)),
        "l"(&map), "r"(column), "r"(row), "r"(address(barrier))
        : "memory");
}

// Rows of 64 or 128 bytes, swizzled over their whole length.
__device__ unsigned long long descriptor(const char* tile) {
    constexpr unsigned long long ROW_BYTES = DEPTH * sizeof(Half), MODE = 128 / ROW_BYTES;
    return address(tile) >> 4 | (8 * ROW_BYTES) >> 4 << 32 | MODE << 62;
}

#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)

__device__ void multiply(float (&sums)[64], const char* a, const char* b) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, %64, %65, 1, 1, 1, 0, 0;"
        : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)
        : "l"(descriptor(a)), "l"(descriptor(b))
        : "memory");
}

extern "C" __global__ __launch_bounds__(128 * (1 + CONSUMERS)) void matmul(
    const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Half* c, int n, int k) {
    extern __shared__ Pipeline pipelines[];
    Pipeline& shared = pipelines[0];
    const int group = threadIdx.x / 128, thread = threadIdx.x % 128;
    const int row = blockIdx.y * TILE, column = blockIdx.x * TILE;
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; stage++) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address(&shared.full[stage])));
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address(&shared.empty[stage])),
                         "n"(CONSUMERS));
        }
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();

    if (group == 0) {
        if (thread != 0) return;
#pragma unroll 1
        for (unsigned step = 0; step < k / DEPTH; step++) {
            const unsigned stage = step % STAGES;
            wait(&shared.empty[stage], step / STAGES % 2 ^ 1);
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(
                             address(&shared.full[stage])),
                         "n"(2 * TILE_BYTES)
                         : "memory");
            fetch(shared.a[stage], a, step * DEPTH, row, &shared.full[stage]);
            fetch(shared.b[stage], b, step * DEPTH, column, &shared.full[stage]);
        }
        return;
    }

    float sums[64] = {};
#pragma unroll 1
    for (unsigned step = 0; step < k / DEPTH; step++) {
        const unsigned stage = step % STAGES;
        wait(&shared.full[stage], step / STAGES % 2);
        const char* rows = shared.a[stage] + (group - 1) * TILE_BYTES / CONSUMERS;
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int byte = 0; byte < DEPTH * sizeof(Half); byte += 32) {
            multiply(sums, rows + byte, shared.b[stage] + byte);
        }
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        if (thread == 0) {
            asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address(&shared.empty[stage]))
                         : "memory");
        }
    }

    c += (row + (group - 1) * 64 + thread / 32 * 16 + thread % 32 / 4) * n + column + thread % 4 * 2;
#pragma unroll
    for (int pair = 0; pair < 32; pair++) {
        unsigned& both = *reinterpret_cast<unsigned*>(c + pair % 2 * 8 * n + pair / 2 * 8);
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(sums[2 * pair]), "f"(sums[2 * pair + 1]));
    }
}
