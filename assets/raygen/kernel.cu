// An OptiX ray-generation program that traces nothing: it writes a denoiser's output back to an
// HDR image. Launch exactly one thread a pixel.
#include "../half.cuh"

enum Mode : unsigned {
    CONVERT,      // round `source` to half precision
    RESTORE_BGR,  // as RESTORE, with red and blue swapped in `source`
    RESTORE,      // undo the tone curve, and never brighten `image`
};

struct Settings {
    ushort4 *image;
    const float4 *source;
    unsigned long long unused;
    unsigned width;
    Mode mode;
};

extern "C" {
__constant__ Settings cs;
}

__device__ inline uint2 launch_index() {
    uint2 index;
    asm("call (%0), _optix_get_launch_index_x, ();" : "=r"(index.x));
    asm("call (%0), _optix_get_launch_index_y, ();" : "=r"(index.y));
    return index;
}

__device__ inline float brightest(float3 c) { return fmaxf(fmaxf(c.x, c.y), c.z); }

__device__ inline float3 divide(float3 c, float by) { return {c.x / by, c.y / by, c.z / by}; }

__device__ inline float ungamma(float negative) { return __saturatef(powf(1 - negative, 2.2f)); }

__device__ inline float3 undo_tone_curve(float3 c) {
    c = divide(c, 1 + brightest(c));
    c = {ungamma(c.x), ungamma(c.y), ungamma(c.z)};
    return divide(c, 1 - brightest(c));
}

extern "C" __global__ void __raygen__restore() {
    const uint2 index = launch_index();
    const unsigned pixel = index.y * cs.width + index.x;
    const float4 source = cs.source[pixel];

    float3 c = {source.x, source.y, source.z};
    if (cs.mode == RESTORE_BGR) c = {c.z, c.y, c.x};
    if (cs.mode != CONVERT) {
        const ushort4 old = cs.image[pixel];
        c = undo_tone_curve(c);
        c = {fminf(c.x, to_float(old.x)), fminf(c.y, to_float(old.y)), fminf(c.z, to_float(old.z))};
    }
    cs.image[pixel] = {to_half(c.x), to_half(c.y), to_half(c.z), to_half(1)};
}
