// The level of detail.

// The first level to read, and the share of the next in 256ths. The last three operands are in 256ths.
fn texture_level(mode: u32, detail: u32, bias: u32, least: u32, greatest: u32) -> vec2<u32> {
    let biased = i32(texture_operand(detail, 64.0) * 256.0) + i32(bias);
    let narrowing = i32((mode & TEXTURE_NARROW_BLEND) >> 23u);
    let quarters = select(5 + narrowing, 4, narrowing == 0);
    let start = 128 * (quarters - 4) / quarters;
    let wanted = (biased & ~255) + clamp((((biased & 255) - start) * quarters) >> 2u, 0, 256);
    let level = u32(max(min(wanted, i32(greatest)), i32(least)));
    if (mode & TEXTURE_LINEAR_LEVELS) == 0u {
        return vec2((level + 128u) >> 8u, 0u);
    }
    return vec2(level >> 8u, level & 255u);
}

// An estimate of a vector's length.
fn texture_length(v: vec3<f32>) -> f32 {
    let size = abs(v);
    let longest = max(max(size.x, size.y), size.z);
    let middle = max(min(size.x, size.y), min(max(size.x, size.y), size.z));
    return longest + 11.0 / 32.0 * middle + 0.25 * min(min(size.x, size.y), size.z);
}

// The level of detail that two gradients ask for: that of the longest side or diagonal between them.
fn texture_detail(
    ax: u32, ay: u32, az: u32, bx: u32, by: u32, bz: u32, width: u32, height: u32, depth: u32,
) -> u32 {
    let size = vec3<f32>(vec3(width, height, depth));
    let a = texture_vector(ax, ay, az, 0x1p64f) * size;
    let b = texture_vector(bx, by, bz, 0x1p64f) * size;
    let diagonal = 11.0 / 16.0 * max(texture_length(a + b), texture_length(a - b));
    let longest = max(max(texture_length(a), texture_length(b)), max(diagonal, 0x1p-64f));
    return bitcast<u32>(round(log2(longest) * 256.0) / 256.0);
}
