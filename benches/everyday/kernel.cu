// Kernels as people first write them, with no tuning. The folders beside this file launch them.

#define KERNEL extern "C" __global__ void
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define ROW (blockIdx.y * blockDim.y + threadIdx.y)

KERNEL brighten(const unsigned char* x, unsigned char* y, int n) {
    int i = INDEX;
    if (i < n) y[i] = min(255, x[i] + 40);
}

KERNEL add(const float* a, const float* b, float* y, unsigned long long n) {
    unsigned long long i = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    y[i] = a[i] + b[i];
}

KERNEL scale_strided(const float* x, float* y, unsigned long long n) {
    for (unsigned long long i = INDEX; i < n; i += gridDim.x * blockDim.x) y[i] = 3.0f * x[i];
}

KERNEL grey(const unsigned char* rgb, unsigned char* y, int width, int height) {
    int column = INDEX, row = ROW;
    if (column >= width || row >= height) return;
    const unsigned char* pixel = rgb + 3 * (row * width + column);
    y[row * width + column] = 0.21f * pixel[0] + 0.72f * pixel[1] + 0.07f * pixel[2];
}

KERNEL gelu(const float* x, float* y, int n) {
    int i = INDEX;
    if (i >= n) return;
    float v = x[i];
    y[i] = 0.5f * v * (1.0f + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
}

KERNEL blur(const float* x, float* y, int width, int height) {
    int column = INDEX, row = ROW;
    if (column >= width || row >= height) return;
    float sum = 0;
    for (int down = -1; down <= 1; down++)
        for (int across = -1; across <= 1; across++) {
            int r = row + down, c = column + across;
            if (r >= 0 && r < height && c >= 0 && c < width) sum += x[r * width + c];
        }
    y[row * width + column] = sum / 9.0f;
}

KERNEL gather(const unsigned* ids, const float* table, float* y, int width, unsigned rows) {
    int i = INDEX;
    y[i] = table[ids[i / width] % rows * width + i % width];
}

KERNEL matmul_naive(const float* a, const float* b, float* y, int n) {
    int column = INDEX, row = ROW;
    if (row >= n || column >= n) return;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    y[row * n + column] = sum;
}

KERNEL matmul_tiled(const float* a, const float* b, float* y, int n) {
    __shared__ float left[32][32], right[32][32];
    int column = INDEX, row = ROW, x = threadIdx.x, line = threadIdx.y;
    float sum = 0;
    for (int start = 0; start < n; start += 32) {
        left[line][x] = a[row * n + start + x];
        right[line][x] = b[(start + line) * n + column];
        __syncthreads();
        for (int k = 0; k < 32; k++) sum += left[line][k] * right[k][x];
        __syncthreads();
    }
    y[row * n + column] = sum;
}

__device__ float warp_sum(float v) {
    for (int distance = 16; distance; distance /= 2) v += __shfl_xor_sync(~0u, v, distance);
    return v;
}

KERNEL gemv(const float* matrix, const float* x, float* y, int columns) {
    int row = INDEX / 32, lane = threadIdx.x % 32;
    float sum = 0;
    for (int k = lane; k < columns; k += 32) sum += matrix[(size_t)row * columns + k] * x[k];
    sum = warp_sum(sum);
    if (lane == 0) y[row] = sum;
}

KERNEL rms_norm(const float* x, float* y, int columns) {
    __shared__ float sums[32];
    const float* row = x + (size_t)blockIdx.x * columns;
    float sum = 0;
    for (int k = threadIdx.x; k < columns; k += blockDim.x) sum += row[k] * row[k];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0);
    float scale = 1.0f / sqrtf(sum / columns + 1e-6f);
    for (int k = threadIdx.x; k < columns; k += blockDim.x)
        y[(size_t)blockIdx.x * columns + k] = row[k] * scale;
}

KERNEL tree_sum(const unsigned* x, unsigned* y, int n) {
    __shared__ unsigned sums[256];
    int i = INDEX;
    sums[threadIdx.x] = i < n ? x[i] : 0;
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half; half /= 2) {
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
        __syncthreads();
    }
    if (threadIdx.x == 0) atomicAdd(y, sums[0]);
}

KERNEL scatter_add(const unsigned* ids, float* y, unsigned bins) {
    atomicAdd(&y[ids[INDEX] % bins], 1.0f);
}

KERNEL bitonic_step(unsigned* y, int distance, int run) {
    int i = INDEX, other = i ^ distance;
    if (other < i) return;
    unsigned a = y[i], b = y[other];
    if ((a > b) == ((i & run) == 0)) y[i] = b, y[other] = a;
}

KERNEL mandelbrot(int* y, int size) {
    float re = 3.0f * INDEX / size - 2.0f, im = 3.0f * ROW / size - 1.5f, a = 0, b = 0;
    int trips = 0;
    for (; trips < 256 && __fmaf_rn(a, a, __fmul_rn(b, b)) < 4.0f; trips++) {
        float next = __fadd_rn(__fmaf_rn(a, a, -__fmul_rn(b, b)), re);
        b = __fmaf_rn(2.0f * a, b, im), a = next;
    }
    y[ROW * size + INDEX] = trips;
}

KERNEL option_f64(const double* x, double* y) {
    int i = INDEX;
    double price = 50.0 + 100.0 * x[i], deviation = 0.3 * sqrt(0.5 + x[i]);
    double d = log(price / 100.0) / deviation + 0.5 * deviation;
    y[i] = price * erfc(-d) - 100.0 * exp(-0.02 * x[i]) * erfc(deviation - d);
}

KERNEL sum_f64(const double* x, double* y, int n) {
    double sum = 0;
    for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) sum += x[i];
    atomicAdd(y + blockIdx.x % 256, sum);
}

KERNEL median(const unsigned* x, unsigned* y, int count) {
    unsigned sorted[16];
    int i = INDEX;
    for (int taken = 0; taken < count; taken++) {
        unsigned v = x[i + taken];
        int at = taken;
        for (; at && sorted[at - 1] > v; at--) sorted[at] = sorted[at - 1];
        sorted[at] = v;
    }
    y[i] = sorted[count / 2];
}

KERNEL waves(const float* x, float* y, int n) {
    int i = INDEX;
    if (i < n) y[i] = sinf(x[i]) * expf(-x[i]) + powf(fabsf(x[i]), 1.5f);
}
