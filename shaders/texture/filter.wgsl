// The linear filter. It sums one channel of the texels, a square at a time, in integers.

// The number `high * 2^16 + low`, with a signed `high`. For floats it counts units of
// `2^(scale - TEXTURE_SCALE_BIAS)`, and `seen` tells which special values went in.
struct TextureSum {
    high: i32,
    low: u32,
    scale: u32,
    seen: u32,
}

const TEXTURE_SCALE_BIAS = 200u;
// A NaN counts as both infinities.
const TEXTURE_SEEN_PLUS_INFINITY = 1u;
const TEXTURE_SEEN_MINUS_INFINITY = 2u;
// Anything but a negative zero.
const TEXTURE_SEEN_OTHER = 4u;

// Four floats, each `significand * 2^(exponent - bias)`.
struct TextureFloats {
    negative: vec4<bool>,
    significand: vec4<u32>,
    exponent: vec4<u32>,
    bias: u32,
    // The bits of `significand` after its point.
    point: u32,
    seen: vec4<u32>,
}

fn texture_unpack(format: u32, bits: vec4<u32>) -> TextureFloats {
    if (format & TEXTURE_SRGB) != 0u {
        let codes = bits & vec4(255u);
        let exponent = texture_srgb_exponents(codes);
        let significand = texture_srgb_significands(codes, exponent);
        return TextureFloats(vec4(false), significand, exponent, 16u, 7u, vec4(TEXTURE_SEEN_OTHER));
    }
    let is_half = (format & TEXTURE_WIDTH) == 1u;
    let point = select(23u, 10u, is_half);
    let top = select(255u, 31u, is_half);
    let negative = (bits & vec4((top + 1u) << point)) != vec4(0u);
    let field = (bits >> vec4(point)) & vec4(top);
    let fraction = bits & vec4((1u << point) - 1u);
    // An f32 subnormal is flushed, and an f16 one is not.
    let subnormal = select(vec4(0u), fraction, is_half);
    let significand = select(fraction | vec4(1u << point), subnormal, field == vec4(0u));

    let infinity = select(vec4(TEXTURE_SEEN_PLUS_INFINITY), vec4(TEXTURE_SEEN_MINUS_INFINITY), negative);
    let special = select(vec4(TEXTURE_SEEN_PLUS_INFINITY | TEXTURE_SEEN_MINUS_INFINITY), infinity, fraction == vec4(0u));
    let finite = select(vec4(TEXTURE_SEEN_OTHER), vec4(0u), negative & (significand == vec4(0u)));
    let seen = select(finite, special, field == vec4(top));
    // Four more bits are kept when the texels are aligned.
    let bias = (top >> 1u) + point + 4u;
    return TextureFloats(negative, significand << vec4(4u), max(field, vec4(1u)), bias, point + 4u, seen);
}

fn texture_carry(high: i32, low: u32, like: TextureSum) -> TextureSum {
    return TextureSum(high + i32(low >> 16u), low & 0xffffu, like.scale, like.seen);
}

fn texture_dot(high: vec4<i32>, numbers: vec4<u32>, weights: vec4<u32>, like: TextureSum) -> TextureSum {
    return texture_carry(dot(high, vec4<i32>(weights)), dot(numbers & vec4(0xffffu), weights), like);
}

// The same sum in units that are no smaller, rounded down.
fn texture_rescale(sum: TextureSum, scale: u32) -> TextureSum {
    let shift = scale - sum.scale;
    let near = ((u32(sum.high) << 16u) | sum.low) >> (shift & 15u);
    let far = u32(sum.high >> min(shift - 16u, 31u));
    return TextureSum(sum.high >> min(shift, 31u), select(far, near, shift < 16u) & 0xffffu, scale, sum.seen);
}

// Each texel is cut to the precision of the greatest, and the sum's exponent is a multiple of four.
fn texture_sum_floats(format: u32, bits: vec4<u32>, weights: vec4<u32>, is_near: vec4<bool>) -> TextureSum {
    let texels = texture_unpack(format, bits);
    let weighed = select(vec4(0u), texels.exponent, weights != vec4(0u));
    let greatest = max(max(weighed.x, weighed.y), max(weighed.z, weighed.w));
    let magnitudes = vec4<i32>(texels.significand >> min(vec4(greatest) - weighed, vec4(31u)));
    let numbers = select(magnitudes, -magnitudes, texels.negative);

    let spare = (greatest + texels.point - texels.bias - 1u) & 3u;
    // The weights count 256ths.
    let scale = TEXTURE_SCALE_BIAS + greatest - texels.bias - 8u - spare;
    let seen = select(vec4(0u), texels.seen, is_near);
    let like = TextureSum(0, 0u, scale, seen.x | seen.y | seen.z | seen.w);
    return texture_dot(numbers >> vec4(16u), vec4<u32>(numbers), weights << vec4(spare), like);
}

// Adds a square of texels, with the weights of `texture_weights`, to the four words of a sum.
fn texture_accumulate(
    format: u32, high: u32, low: u32, scale: u32, seen: u32,
    a: u32, b: u32, c: u32, d: u32, of_a: u32, of_b: u32, of_c: u32, of_d: u32,
) -> vec4<u32> {
    let given = vec4<i32>(vec4(of_a, of_b, of_c, of_d));
    let weights = vec4<u32>(max(given, vec4(0)));
    var earlier = TextureSum(i32(high), low, scale, seen);
    var square: TextureSum;
    if (format & (TEXTURE_FLOAT | TEXTURE_SRGB)) != 0u {
        square = texture_sum_floats(format, vec4(a, b, c, d), weights, given >= vec4(0));
        let common_scale = max(scale, square.scale);
        earlier = texture_rescale(earlier, common_scale);
        square = texture_rescale(square, common_scale);
    } else {
        let numbers = texture_integers(format, vec4(a, b, c, d));
        let is_signed = (format & TEXTURE_SIGNED) != 0u;
        let upper = select(vec4<i32>(numbers >> vec4(16u)), vec4<i32>(numbers) >> vec4(16u), is_signed);
        square = texture_dot(upper, numbers, weights, earlier);
    }
    let sum = texture_carry(earlier.high + square.high, earlier.low + square.low, square);
    return vec4(u32(sum.high), sum.low, sum.scale, seen | sum.seen);
}

// Rounds a sum of floats to the precision of an f32 or an f16, with ties away from zero.
fn texture_round_floats(is_single: bool, sum: TextureSum) -> u32 {
    let negative = sum.high < 0;
    var size = sum;
    if negative {
        size = texture_carry(~sum.high, 0x10000u - sum.low, sum);
    }
    let dropped = select(0u, 8u, size.high >= 0x10000);
    let digits = (u32(size.high) << (16u - dropped)) | (size.low >> dropped);
    let unit = i32(sum.scale + dropped) - i32(TEXTURE_SCALE_BIAS);
    let leading = 31 - i32(countLeadingZeros(digits));
    let excess = u32(max(select(max(leading - 10, -24 - unit), leading - 23, is_single), 0));
    let kept = select(((digits >> min(excess - 1u, 31u)) + 1u) >> 1u, digits, excess == 0u);
    let scaled = bitcast<i32>(f32(kept));
    let exponent = (scaled >> 23u) + unit + i32(excess);
    let magnitude = select(0u, u32((exponent << 23u) | (scaled & 0x7fffff)), kept != 0u && exponent > 0);

    let plus = (sum.seen & TEXTURE_SEEN_PLUS_INFINITY) != 0u;
    let minus = (sum.seen & TEXTURE_SEEN_MINUS_INFINITY) != 0u;
    let infinity = TEXTURE_F32_INFINITY | (u32(minus) << 31u);
    let special = select(infinity, select(0x7fffe000u, 0x7fffffffu, is_single), plus && minus);
    return select(magnitude | (u32(negative || sum.seen == 0u) << 31u), special, plus || minus);
}

// What a kernel reads of a sum. Fractions are rounded to 16 bits.
fn texture_round(format: u32, high: u32, low: u32, scale: u32, seen: u32) -> u32 {
    let width = format & TEXTURE_WIDTH;
    if (format & (TEXTURE_FLOAT | TEXTURE_SRGB)) != 0u {
        return texture_round_floats(width == 2u, TextureSum(i32(high), low, scale, seen));
    }
    let sum = i32((high << 16u) | low);
    let nearest = (sum + 128) >> 8u;
    if (format & TEXTURE_FRACTION) == 0u {
        return select(u32(nearest), (high << 8u) | (low >> 8u), width == 2u);
    }
    let is_signed = (format & TEXTURE_SIGNED) != 0u;
    let widened = select((257 * sum + 128) >> 8u, sum + ((257 * (sum >> 4u) + 1024) >> 11u), is_signed);
    return texture_fraction(select(nearest, widened, width == 0u), 16u - u32(is_signed));
}
