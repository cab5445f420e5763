// From coordinates to texels and their weights. Every float operation here is exact.

// The texel that a coordinate lies in. For a linear filter, the first of the two nearest texels, and
// how far the coordinate lies toward the second, in 256ths.
fn texture_position(mode: u32, address: u32, coordinate: u32, size: u32) -> vec2<u32> {
    var first = 0i;
    // The way from texel `first`, in 512ths of a texel.
    var way: i32;
    if (mode & TEXTURE_NORMALIZED) == 0u {
        way = i32(floor(texture_operand(coordinate, 0x1p21f) * 512.0));
    } else {
        let extra = (mode & TEXTURE_PRECISION) >> 16u;
        let bits = 21u + extra;
        let repeats = (address & 1u) == 0u;
        var fixed = floor(texture_operand(coordinate, select(64.0, 0x1p25f, repeats)) * f32(1u << bits));
        if repeats {
            let period = bits + u32(address == TEXTURE_MIRROR);
            fixed -= floor(fixed * bitcast<f32>((127u - period) << 23u)) * f32(1u << period);
        }
        let fraction = u32(i32(fixed)) & ((1u << bits) - 1u);
        first = (i32(fixed) >> bits) * i32(size);
        way = i32(((fraction >> 12u) * size + (((fraction & 0xfffu) * size) >> 12u)) >> extra);
    }
    if (mode & TEXTURE_LINEAR) == 0u {
        return vec2(u32(first + (way >> 9u)), 0u);
    }
    let from_centre = (way - 255) >> 1u;
    return vec2(u32(first + (from_centre >> 8u)), u32(from_centre & 255));
}

// The texel that stands for an index under an address mode. For the border it is the nearest.
fn texture_confine(address: u32, index: u32, size: u32) -> u32 {
    if (address & 1u) != 0u {
        return u32(max(min(i32(index), i32(size) - 1), 0));
    }
    if index < size {
        return index;
    }
    let period = max(size << u32(address == TEXTURE_MIRROR), 1u);
    let place = select(index, ~index, i32(index) < 0) % period;
    let forward = select(place, period - 1u - place, i32(index) < 0);
    return min(forward, 2u * size - 1u - forward);
}

// Divides a share among a square of texels, row by row. A texel that is a whole step away gets -1,
// since one whose weight only rounds to zero still passes on an infinity or a NaN.
fn texture_weights(share: u32, x: u32, y: u32) -> vec4<u32> {
    let right = (share * x + 128u) >> 8u;
    let left = share - right;
    let lower = vec2(left * y + 127u, right * y + 128u) >> vec2(8u);
    let is_near = vec4(true, x != 0u, y != 0u, x != 0u && y != 0u);
    return select(vec4(~0u), vec4(vec2(left, right) - lower, lower), is_near);
}

// Gives the weight of a texel beyond a cube's corner to the three that exist. The one opposite it
// takes what rounding leaves.
fn texture_corner_weights(corner: u32, a: u32, b: u32, c: u32, d: u32) -> vec4<u32> {
    let weights = vec4(a, b, c, d);
    if corner > 3u || i32(weights[corner & 3u]) < 0 {
        return weights;
    }
    let lost = weights[corner];
    let third = (lost + 1u) / 3u;
    let distance = vec4(0u, 1u, 2u, 3u) ^ vec4(corner);
    let gained = select(vec4(third), vec4(lost - 2u * third), distance == vec4(3u));
    let held = vec4<u32>(max(vec4<i32>(weights), vec4(0)));
    return select(held + gained, vec4(~0u), distance == vec4(0u));
}
