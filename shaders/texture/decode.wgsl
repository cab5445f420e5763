// From the bits of a component to the number that a kernel reads.

// The low bits of each word, extended as the format's sign says.
fn texture_integers(format: u32, bits: vec4<u32>) -> vec4<u32> {
    let unused = vec4(32u - (8u << (format & TEXTURE_WIDTH)));
    let raised = bits << unused;
    return select(raised >> unused, vec4<u32>(vec4<i32>(raised) >> unused), (format & TEXTURE_SIGNED) != 0u);
}

// The f32 nearest to a number over `2^bits - 1`, and no less than -1. The quotient's binary digits
// repeat those of the number, so this needs no division, which not every device rounds well.
fn texture_fraction(number: i32, bits: u32) -> u32 {
    var digits = min(u32(abs(number)), (1u << bits) - 1u) << (32u - bits);
    let zeros = countLeadingZeros(digits) & 31u;
    digits = (digits | (digits >> bits)) << zeros;
    digits |= digits >> bits;
    digits |= digits >> min(2u * bits, 31u);
    let magnitude = ((125u - zeros) << 23u) + (((digits >> 7u) + 1u) >> 1u);
    return select(magnitude | (u32(number) & TEXTURE_F32_SIGN), 0u, number == 0);
}

// An sRGB code's value is `significand * 2^(exponent - 16)`. Each eight codes share an exponent.
fn texture_srgb_exponents(codes: vec4<u32>) -> vec4<u32> {
    let groups_that_raise_it = vec4(0x80821156u);
    return countOneBits(groups_that_raise_it << (vec4(31u) - (codes >> vec4(3u))));
}

// None of these lies within 2^-16 of a tie, so any device's `pow` gives the same.
fn texture_srgb_significands(codes: vec4<u32>, exponents: vec4<u32>) -> vec4<u32> {
    let value = pow((vec4<f32>(codes) / 255.0 + 0.055) / 1.055, vec4(2.4));
    let curve = vec4<u32>(value * vec4<f32>(vec4(1u << 16u) >> exponents) + 0.5);
    // The H100's table has one entry that is rounded the other way.
    let tabled = curve - vec4<u32>(codes == vec4(15u));
    return select(tabled, (20u * codes) >> exponents, codes <= vec4(10u));
}

// Keeps every bit of a NaN.
fn texture_widen_half(bits: u32) -> u32 {
    let magnitude = bits & 0x7fffu;
    let normal = (magnitude << 13u) + (select(112u, 224u, magnitude >= 0x7c00u) << 23u);
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    return select(normal, subnormal, magnitude < 0x400u) | ((bits & 0x8000u) << 16u);
}

// A component that is not filtered.
fn texture_decode(format: u32, bits: u32) -> u32 {
    if (format & TEXTURE_FLOAT) != 0u {
        return select(texture_widen_half(bits), bits, (format & TEXTURE_WIDTH) == 2u);
    }
    let integer = texture_integers(format, vec4(bits));
    if (format & TEXTURE_SRGB) != 0u {
        let exponents = texture_srgb_exponents(integer);
        let value = texture_srgb_significands(integer, exponents).x << exponents.x;
        return bitcast<u32>(f32(value) * 0x1p-16f);
    }
    if (format & TEXTURE_FRACTION) != 0u {
        let bits = (8u << (format & TEXTURE_WIDTH)) - u32((format & TEXTURE_SIGNED) != 0u);
        return texture_fraction(i32(integer.x), bits);
    }
    return integer.x;
}
