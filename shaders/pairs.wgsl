// 64-bit integers as pairs of words, low one first, for devices that have no wider type.

fn pair_from_bool(a: bool) -> vec2<u32> {
    return vec2(u32(a), 0u);
}

fn pair_from_unsigned(a: u32) -> vec2<u32> {
    return vec2(a, 0u);
}

fn pair_from_signed(a: i32) -> vec2<u32> {
    return vec2(u32(a), u32(a >> 31u));
}

fn pair_equal(a: vec2<u32>, b: vec2<u32>) -> bool {
    return all(a == b);
}

fn pair_not_equal(a: vec2<u32>, b: vec2<u32>) -> bool {
    return any(a != b);
}

fn pair_less_unsigned(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn pair_less_signed(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

fn pair_at_most_unsigned(a: vec2<u32>, b: vec2<u32>) -> bool {
    return !pair_less_unsigned(b, a);
}

fn pair_at_most_signed(a: vec2<u32>, b: vec2<u32>) -> bool {
    return !pair_less_signed(b, a);
}

fn pair_min_unsigned(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(b, a, pair_less_unsigned(a, b));
}

fn pair_min_signed(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(b, a, pair_less_signed(a, b));
}

fn pair_max_unsigned(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, pair_less_unsigned(a, b));
}

fn pair_max_signed(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, pair_less_signed(a, b));
}

fn pair_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn pair_subtract(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn pair_is_negative(a: vec2<u32>) -> bool {
    return i32(a.y) < 0i;
}

fn pair_negate_if(a: vec2<u32>, negate: bool) -> vec2<u32> {
    return select(a, pair_subtract(vec2(0u), a), negate);
}

fn pair_abs(a: vec2<u32>) -> vec2<u32> {
    return pair_negate_if(a, pair_is_negative(a));
}

fn pair_multiply(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    // The high word of the low words' product, from their 16-bit halves.
    let low = vec2(a.x, b.x) & vec2(0xffffu);
    let high = vec2(a.x, b.x) >> vec2(16u);
    let first = high.x * low.y + ((low.x * low.y) >> 16u);
    let second = low.x * high.y + (first & 0xffffu);
    let carried = high.x * high.y + (first >> 16u) + (second >> 16u);
    return vec2(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

// The bits that cross between the words move in two steps, since no shift may be by 32.

fn pair_shift_left(a: vec2<u32>, count: u32) -> vec2<u32> {
    let n = count & 31u;
    let low = a.x << n;
    let high = (a.y << n) | ((a.x >> 1u) >> (31u - n));
    return select(vec2(low, high), vec2(0u, low), count >= 32u);
}

fn pair_shift_right_unsigned(a: vec2<u32>, count: u32) -> vec2<u32> {
    let n = count & 31u;
    let high = a.y >> n;
    let low = (a.x >> n) | ((a.y << 1u) << (31u - n));
    return select(vec2(low, high), vec2(high, 0u), count >= 32u);
}

fn pair_shift_right_signed(a: vec2<u32>, count: u32) -> vec2<u32> {
    let signs = vec2(u32(i32(a.y) >> 31u));
    return pair_shift_right_unsigned(a ^ signs, count) ^ signs;
}

fn pair_leading_zeros(a: vec2<u32>) -> u32 {
    return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u);
}

// The quotient and then the remainder, by long division.
fn pair_long_division(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
    if (a.y | b.y) == 0u {
        let quotient = a.x / max(b.x, 1u);
        return vec4(quotient, 0u, a.x - quotient * b.x, 0u);
    }
    var quotient = vec2(0u);
    var remainder = a;
    for (var place = i32(pair_leading_zeros(b) - pair_leading_zeros(a)); place >= 0i; place--) {
        let divisor = pair_shift_left(b, u32(place));
        let fits = pair_at_most_unsigned(divisor, remainder);
        remainder = select(remainder, pair_subtract(remainder, divisor), fits);
        quotient = pair_shift_left(quotient, 1u) | pair_from_bool(fits);
    }
    return vec4(quotient, remainder);
}

fn pair_divide_unsigned(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return pair_long_division(a, b).xy;
}

fn pair_remainder_unsigned(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return pair_long_division(a, b).zw;
}

fn pair_divide_signed(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return pair_negate_if(pair_divide_unsigned(pair_abs(a), pair_abs(b)), pair_is_negative(a ^ b));
}

fn pair_remainder_signed(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return pair_negate_if(pair_remainder_unsigned(pair_abs(a), pair_abs(b)), pair_is_negative(a));
}
