// Rebuilds bf16 weights from Huffman-coded exponents. examples/decode/encoder.rs defines the format.
//
// Each thread decodes the codes that start in its 8 bytes of the stream twice: once to count them,
// so that a scan can place its output, and once to write them. Exponents are gathered in shared
// memory, so that weights leave in order. A block is a whole number of warps, and needs 128 bytes
// of shared memory and one more for each of its weights.

typedef unsigned char u8;

constexpr unsigned WARP = 32, CHUNK_BYTES = 8, GAP_BITS = 5, FIRST_LINK = 240;

// Walks the codes that start in one chunk. The last of them may run 4 bytes into the next.
struct Reader {
    unsigned long long chunk;
    unsigned overhang, position;

    __device__ bool done() const { return position >= CHUNK_BYTES * 8; }

    __device__ unsigned next(const u8 *luts, const u8 *lengths) {
        unsigned bits = position < 32 ? chunk >> (32 - position)
                                      : (chunk << 32 | overhang) >> (64 - position);
        unsigned entry = luts[bits >> 24];
        while (entry >= FIRST_LINK) {
            bits <<= 8;
            entry = luts[(256 - entry) * 256 + (bits >> 24)];
        }
        position += lengths[entry];
        return entry;
    }
};

__device__ Reader open_chunk(unsigned index, const u8 *codes, unsigned n_bytes, const u8 *gaps) {
    auto byte = [&](unsigned i) -> unsigned {
        const unsigned at = index * CHUNK_BYTES + i;
        return at < n_bytes ? codes[at] : 0;
    };
    Reader reader = {};
#pragma unroll
    for (unsigned i = 0; i < CHUNK_BYTES; i++) reader.chunk = reader.chunk << 8 | byte(i);
#pragma unroll
    for (unsigned i = 0; i < 4; i++) reader.overhang = reader.overhang << 8 | byte(CHUNK_BYTES + i);

    const unsigned first = index * GAP_BITS, last = first + GAP_BITS - 1;
    const unsigned pair = gaps[first / 8] << 8 | gaps[last / 8];
    reader.position = pair >> (16 - GAP_BITS - first % 8) & ((1 << GAP_BITS) - 1);
    return reader;
}

// The sum of `count` over the block's earlier threads.
__device__ unsigned sum_before(unsigned count, unsigned *warp_totals) {
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    unsigned sum = count;
#pragma unroll
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        const unsigned earlier = __shfl_up_sync(~0u, sum, distance);
        if (lane >= distance) sum += earlier;
    }
    if (lane == WARP - 1) warp_totals[warp] = sum;
    __syncthreads();
    for (unsigned earlier = 0; earlier < warp; earlier++) sum += warp_totals[earlier];
    return sum - count;
}

extern "C" __global__ void
decode(const u8 *__restrict__ luts, const u8 *__restrict__ codes,
       const u8 *__restrict__ sign_mantissa, const unsigned *__restrict__ positions,
       const u8 *__restrict__ gaps, unsigned short *__restrict__ weights, unsigned n_luts,
       unsigned n_bytes, unsigned n_weights) {
    extern __shared__ unsigned warp_totals[];
    u8 *exponents = reinterpret_cast<u8 *>(warp_totals + WARP);
    const u8 *lengths = luts + (n_luts - 1) * 256;
    const unsigned first = positions[blockIdx.x];
    const unsigned in_block = min(positions[blockIdx.x + 1], n_weights) - first;

    Reader reader = open_chunk(blockIdx.x * blockDim.x + threadIdx.x, codes, n_bytes, gaps);
    unsigned count = 0;
    for (Reader counter = reader; !counter.done(); count++) counter.next(luts, lengths);

    // The padding after the stream decodes too, to places past `in_block`.
    for (unsigned i = sum_before(count, warp_totals); !reader.done() && i < in_block; i++)
        exponents[i] = reader.next(luts, lengths);
    __syncthreads();

    for (unsigned i = threadIdx.x; i < in_block; i += blockDim.x) {
        const unsigned rest = sign_mantissa[first + i];
        weights[first + i] = (rest & 0x80) << 8 | exponents[i] << 7 | (rest & 0x7f);
    }
}
