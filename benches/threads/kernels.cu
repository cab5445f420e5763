// Kernels whose threads wait for one another. Each can be launched again and again on its buffers.
// nvcc -ptx -arch=sm_80 kernels.cu

#include <cooperative_groups.h>

constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int THREADS = 256;

// A three-point blur through shared memory, whose spare threads leave before the barrier.
extern "C" __global__ void early_exit(const float* x, float* y, int n) {
    __shared__ float tile[THREADS];
    int t = threadIdx.x, i = blockIdx.x * THREADS + t;
    if (i >= n) return;
    tile[t] = x[i];
    __syncthreads();
    y[i] = tile[max(t - 1, 0)] + tile[t] + tile[t + 1 < THREADS && i + 1 < n ? t + 1 : t];
}

// A tiled product, whose spare threads leave before a loop of barriers.
extern "C" __global__ void early_exit_loop(const int* a, const int* b, int* c, int rows, int n) {
    __shared__ int left[16][16], right[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * 16 + ty, column = blockIdx.x * 16 + tx;
    if (ty >= 16 || row >= rows || column >= n) return;
    int sum = 0;
    for (int k = 0; k < n; k += 16) {
        left[ty][tx] = a[row * n + k + tx];
        right[ty][tx] = b[(k + ty) * n + column];
        __syncthreads();
        for (int j = 0; j < 16; j++) sum += left[ty][j] * right[j][tx];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// Half of the block loads tiles into two buffers in turn, and the other half sums them.
extern "C" __global__ void named_barriers(const uint4* x, unsigned* y, int tiles) {
    constexpr int HALF = THREADS / 2;
    __shared__ uint4 buffers[2][HALF];
    int t = threadIdx.x % HALF;
    if (threadIdx.x < HALF) {
        for (int tile = 0; tile < tiles; tile++) {
            uint4 loaded = x[(blockIdx.x * tiles + tile) * HALF + t];
            if (tile >= 2) asm volatile("bar.sync %0, 256;" ::"r"(3 + tile % 2) : "memory");
            buffers[tile % 2][t] = loaded;
            asm volatile("bar.arrive %0, 256;" ::"r"(1 + tile % 2) : "memory");
        }
    } else {
        unsigned sum = 0;
        for (int tile = 0; tile < tiles; tile++) {
            asm volatile("bar.sync %0, 256;" ::"r"(1 + tile % 2) : "memory");
            uint4 v = buffers[tile % 2][HALF - 1 - t];
            sum = sum * 3 + v.x + v.y + v.z + v.w;
            if (tile + 2 < tiles) asm volatile("bar.arrive %0, 256;" ::"r"(3 + tile % 2) : "memory");
        }
        y[blockIdx.x * HALF + t] = sum;
    }
}

__device__ unsigned warp_scan(unsigned value) {
    for (int step = 1; step < 32; step *= 2) {
        unsigned below = __shfl_up_sync(ALL_LANES, value, step);
        if (threadIdx.x % 32 >= step) value += below;
    }
    return value;
}

// Merrill and Garland's single-pass scan. A tile's state is a sum and, above it, twice the number of
// the launch, plus one once the sum includes all earlier tiles.
extern "C" __global__ void lookback_scan(const uint4* x, uint4* y, volatile unsigned long long* states,
                                         unsigned* tickets) {
    constexpr int ITEMS = 4;
    __shared__ unsigned ticket, before, warp_sums[THREADS / 32];
    int t = threadIdx.x, lane = t % 32, warp = t / 32;
    if (t == 0) ticket = atomicAdd(tickets, 1);
    __syncthreads();
    int tile = ticket % gridDim.x, first = (tile * THREADS + t) * ITEMS;
    unsigned long long partial = 2 * (ticket / gridDim.x + 1), whole = partial + 1;

    uint4 items[ITEMS];
    unsigned own = 0;
    for (int i = 0; i < ITEMS; i++) {
        uint4 v = x[first + i];
        items[i] = {own += v.x, own += v.y, own += v.z, own += v.w};
    }
    unsigned scanned = warp_scan(own);
    if (lane == 31) warp_sums[warp] = scanned;
    __syncthreads();
    unsigned total = 0, offset = scanned - own;
    for (int other = 0; other < THREADS / 32; other++) {
        if (other < warp) offset += warp_sums[other];
        total += warp_sums[other];
    }
    if (warp == 0) {
        if (lane == 0) states[tile] = partial << 32 | total;
        unsigned sum = 0, found = 0;
        for (int other = tile - 1 - lane; !found; other -= 32) {
            unsigned long long state;
            do state = other < 0 ? whole << 32 : states[other];
            while (__any_sync(ALL_LANES, state >> 32 < partial));
            found = __ballot_sync(ALL_LANES, state >> 32 == whole);
            sum += __reduce_add_sync(ALL_LANES, !found || lane < __ffs(found) ? unsigned(state) : 0);
        }
        if (lane == 0) {
            states[tile] = whole << 32 | sum + total;
            before = sum;
        }
    }
    __syncthreads();
    offset += before;
    for (int i = 0; i < ITEMS; i++) {
        uint4 v = items[i];
        y[first + i] = {v.x + offset, v.y + offset, v.z + offset, v.w + offset};
    }
}

// Steps of a stencil over a ring, with a barrier among the whole grid after each.
extern "C" __global__ void grid_sync(unsigned* from, unsigned* to, int n, int steps) {
    auto grid = cooperative_groups::this_grid();
    for (int step = 0; step < steps; step++) {
        for (int i = grid.thread_rank(); i < n; i += grid.size()) {
            to[i] = from[(i + n - 1) % n] + 2 * from[i] + from[(i + 1) % n];
        }
        grid.sync();
        unsigned* swap = from;
        from = to;
        to = swap;
    }
}

// Puts keys in a set with linear probing. No thread waits, though the loop looks like a poll of a ring.
extern "C" __global__ void hash_insert(unsigned* slots, unsigned mask, unsigned* probes) {
    unsigned i = blockIdx.x * THREADS + threadIdx.x, key = i + 1, slot = key * 2654435761u & mask;
    for (unsigned found; (found = atomicCAS(slots + slot, 0, key)) != 0 && found != key;) {
        slot = (slot + 1) & mask;
    }
    probes[i] = slot;
}

// A product whose depth is shared among the blocks along z. Each adds its tile to C under a lock.
extern "C" __global__ void split_k(const int* a, const int* b, volatile int* c, int* locks, int n) {
    constexpr int TILE = 64, DEPTH = 16, OWN = 4;
    __shared__ int left[DEPTH][TILE + 1], right[DEPTH][TILE];
    int t = threadIdx.x, x = t % 16, y = t / 16, depth = n / gridDim.z;
    int row = blockIdx.y * TILE, column = blockIdx.x * TILE;
    int sums[OWN][OWN] = {};
    for (int k = blockIdx.z * depth; k < (blockIdx.z + 1) * depth; k += DEPTH) {
        for (int i = 0; i < OWN; i++) {
            left[x][y + 16 * i] = a[(row + y + 16 * i) * n + k + x];
            right[y][x + 16 * i] = b[(k + y) * n + column + x + 16 * i];
        }
        __syncthreads();
        for (int step = 0; step < DEPTH; step++) {
            for (int i = 0; i < OWN * OWN; i++) {
                sums[i / OWN][i % OWN] += left[step][y + i / OWN * 16] * right[step][x + i % OWN * 16];
            }
        }
        __syncthreads();
    }
    int* lock = locks + blockIdx.y * gridDim.x + blockIdx.x;
    if (t == 0) {
        while (atomicCAS(lock, 0, 1) != 0) {}
        __threadfence();
    }
    __syncthreads();
    for (int i = 0; i < OWN * OWN; i++) {
        c[(row + y + i / OWN * 16) * n + column + x + i % OWN * 16] += sums[i / OWN][i % OWN];
    }
    __threadfence();
    __syncthreads();
    if (t == 0) atomicExch(lock, 0);
}
