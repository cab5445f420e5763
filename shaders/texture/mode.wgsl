// What the texture routines share. They reproduce an H100's arithmetic, as docs/textures.md gives it.

// The bits of a texture's mode, as `ir::texture::mode` defines them.
const TEXTURE_WIDTH = 0x3u;
const TEXTURE_SIGNED = 0x4u;
const TEXTURE_FLOAT = 0x8u;
const TEXTURE_FRACTION = 0x10u;
const TEXTURE_SRGB = 0x20u;
const TEXTURE_LINEAR = 0x4000u;
const TEXTURE_NORMALIZED = 0x8000u;
const TEXTURE_PRECISION = 0x30000u;
const TEXTURE_LINEAR_LEVELS = 0x80000u;
const TEXTURE_NARROW_BLEND = 0x1800000u;

// An address mode. The two odd ones do not repeat the texture.
const TEXTURE_MIRROR = 0x2u;

const TEXTURE_F32_SIGN = 0x80000000u;
const TEXTURE_F32_INFINITY = 0x7f800000u;

// An operand, with zero for a NaN or a subnormal, and no greater than `limit` in magnitude.
fn texture_operand(bits: u32, limit: f32) -> f32 {
    let magnitude = bits & ~TEXTURE_F32_SIGN;
    let limited = min(magnitude, bitcast<u32>(limit)) | (bits & TEXTURE_F32_SIGN);
    let is_number = magnitude >= 0x800000u && magnitude <= TEXTURE_F32_INFINITY;
    return bitcast<f32>(select(0u, limited, is_number));
}
