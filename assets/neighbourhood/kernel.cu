// For each of 128 queries: the number of keys in its 13 x 13 neighbourhood, plus the sum of its
// scores q . k over all keys. Blackwell's tensor cores leave the scores in tensor memory.
//
// The keys are an image of 52 x 32 positions, and the queries a patch of 8 x 16 inside it. Launch
// one block of 128, with at least `sizeof(Shared)` bytes of dynamic shared memory.

constexpr int QUERIES = 128, KEYS = 1664, KEYS_PER_STEP = 64;
constexpr int IMAGE_WIDTH = 32, PATCH_WIDTH = 16, PATCH_TOP = 22, PATCH_LEFT = 8, RADIUS = 6;

// A vector of 64 halves. Its pieces are swizzled in shared memory.
struct Row {
    uint4 piece[8];
};

struct Shared {
    Row queries[QUERIES];
    Row keys[2][KEYS_PER_STEP];
    unsigned long long scores_ready;
    unsigned scores;
};

__device__ inline unsigned shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

__device__ inline void start_copy(Row *to, const Row *from, int rows) {
#pragma unroll 1
    for (int at = threadIdx.x; at < rows * 8; at += QUERIES) {
        int row = at / 8, piece = at % 8;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                         shared_address(&to[row].piece[piece ^ row % 8])),
                     "l"(&from[row].piece[piece])
                     : "memory");
    }
}

// Sixteen elements of each row, from this piece on: groups of 8 rows under the 128-byte swizzle.
__device__ inline unsigned long long describe(const Row *rows, int piece) {
    constexpr unsigned long long GROUP_STRIDE = 8 * sizeof(Row) / 16, VERSION = 1, SWIZZLE = 2;
    return (shared_address(rows) / 16 + piece) | GROUP_STRIDE << 32 | VERSION << 46 | SWIZZLE << 61;
}

__device__ inline void start_scores(Shared &shared, const Row *keys) {
    constexpr unsigned INTO_F32 = 1 << 4;
    constexpr unsigned SHAPE = KEYS_PER_STEP / 8 << 17 | QUERIES / 16 << 24;
#pragma unroll
    for (int piece = 0; piece < 8; piece += 2) {
        asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %4, 0;"
                     "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, adds; }" ::"r"(
                         shared.scores),
                     "l"(describe(shared.queries, piece)), "l"(describe(keys, piece)),
                     "n"(INTO_F32 | SHAPE), "r"(piece));
    }
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(
                     shared_address(&shared.scores_ready))
                 : "memory");
}

__device__ inline void wait_for_scores(Shared &shared, int step) {
    asm volatile("{ .reg .pred done; again:"
                 "mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
                 "tcgen05.fence::after_thread_sync;" ::"r"(shared_address(&shared.scores_ready)),
                 "r"(step % 2)
                 : "memory");
}

extern "C" __global__ void neighbourhood(const Row *q, const Row *k, float *out, void *, void *) {
    extern __shared__ __align__(1024) Shared shared[];
    const int query = threadIdx.x, warp = query / 32;
    const int y = PATCH_TOP + query / PATCH_WIDTH, x = PATCH_LEFT + query % PATCH_WIDTH;

    if (warp == 0) {
        asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(
                         shared_address(&shared->scores)),
                     "n"(KEYS_PER_STEP)
                     : "memory");
    }
    if (query == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(&shared->scores_ready))
                     : "memory");
    }
    start_copy(shared->queries, q, QUERIES);
    start_copy(shared->keys[0], k, KEYS_PER_STEP);

    float total = 0;
    int neighbours = 0;
#pragma unroll 1
    for (int step = 0, first = 0; first < KEYS; step++, first += KEYS_PER_STEP) {
        asm volatile("cp.async.wait_all; fence.proxy.async; tcgen05.fence::before_thread_sync;" ::
                         : "memory");
        __syncthreads();
        if (query == 0) {
            asm volatile("tcgen05.fence::after_thread_sync;");
            start_scores(*shared, shared->keys[step % 2]);
        }
        if (first + KEYS_PER_STEP < KEYS) {
            start_copy(shared->keys[1 - step % 2], k + first + KEYS_PER_STEP, KEYS_PER_STEP);
        }
        wait_for_scores(*shared, step);

        // A warp reaches its own 32 lanes of tensor memory, so each thread reads its query's row.
#pragma unroll 1
        for (int column = 0; column < KEYS_PER_STEP; column += 4) {
            float score[4];
            asm volatile("tcgen05.ld.sync.aligned.32x32b.x4.b32 {%0, %1, %2, %3}, [%4];"
                         "tcgen05.wait::ld.sync.aligned;"
                         : "=f"(score[0]), "=f"(score[1]), "=f"(score[2]), "=f"(score[3])
                         : "r"(shared->scores + (warp * 32 << 16) + column));
            for (int i = 0; i < 4; i++) {
                int key = first + column + i;
                neighbours +=
                    abs(key / IMAGE_WIDTH - y) <= RADIUS && abs(key % IMAGE_WIDTH - x) <= RADIUS;
                total += score[i];
            }
        }
    }
    out[query] = neighbours + total;

    __syncthreads();
    if (warp == 0) {
        asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(shared->scores),
                     "n"(KEYS_PER_STEP));
    }
}
