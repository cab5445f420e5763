// IEEE 754 arithmetic in integers, for any format up to 64 bits and any rounding.
//
// A `format` is 256 times its exponent bits plus its fraction bits. Callers pass constants for it
// and for `rounding`, so the driver drops what they rule out. Every NaN result is the canonical one.

const SOFT_NEAREST = 0u;
const SOFT_ZERO = 1u;
const SOFT_DOWN = 2u;

// A finite number is `significand * 2^exponent`, with the leading one at bit 62.
struct SoftNumber {
    negative: bool,
    zero: bool,
    infinite: bool,
    nan: bool,
    exponent: i32,
    significand: u64,
}

struct SoftWide {
    high: u64,
    low: u64,
}

fn soft_fraction_bits(format: u32) -> u32 {
    return format & 255u;
}

fn soft_bias(format: u32) -> i32 {
    return (1i << ((format >> 8u) - 1u)) - 1i;
}

fn soft_sign(format: u32, negative: bool) -> u64 {
    return u64(negative) << ((format >> 8u) + soft_fraction_bits(format));
}

fn soft_nan(format: u32) -> u64 {
    return soft_sign(format, true) - 1lu;
}

fn soft_infinity(format: u32) -> u64 {
    return soft_sign(format, true) - (1lu << soft_fraction_bits(format));
}

fn soft_leading_zeros(x: u64) -> u32 {
    let high = u32(x >> 32u);
    return select(countLeadingZeros(high), 32u + countLeadingZeros(u32(x)), high == 0u);
}

// Shifts right by any count, and sets the last bit if a one was lost.
fn soft_jam(x: u64, count: u32) -> u64 {
    let n = min(count, 63u);
    return (x >> n) | u64((x >> n) << n != x);
}

fn soft_jam_wide(x: SoftWide, count: u32) -> SoftWide {
    let far = count >= 64u;
    let high = select(x.high, 0lu, far);
    let low = select(x.low, x.high | u64(x.low != 0lu), far);
    let n = min(count, 127u) & 63u;
    return SoftWide(high >> n, ((high << 1u) << (63u - n)) | soft_jam(low, n));
}

fn soft_negate_if(x: SoftWide, negate: bool) -> SoftWide {
    let high = ~x.high + u64(x.low == 0lu);
    return SoftWide(select(x.high, high, negate), select(x.low, 0lu - x.low, negate));
}

// The product of two numbers below 2^63.
fn soft_multiply(a: u64, b: u64) -> SoftWide {
    let a0 = a & 0xfffffffflu;
    let b0 = b & 0xfffffffflu;
    let middle = (a >> 32u) * b0 + a0 * (b >> 32u) + ((a0 * b0) >> 32u);
    return SoftWide((a >> 32u) * (b >> 32u) + (middle >> 32u), a * b);
}

fn soft_unpack(format: u32, bits: u64) -> SoftNumber {
    let fraction_bits = soft_fraction_bits(format);
    let magnitude = bits & soft_nan(format);
    let biased = max(u32(magnitude >> fraction_bits), 1u);
    let significand = magnitude - (u64(biased - 1u) << fraction_bits);
    let shift = soft_leading_zeros(significand) - 1u;
    let exponent = i32(biased) - soft_bias(format) - i32(fraction_bits + shift);
    return SoftNumber(
        magnitude != bits,
        magnitude == 0lu,
        magnitude == soft_infinity(format),
        magnitude > soft_infinity(format),
        // Zero lies below every product, so a sum never aligns to it.
        select(exponent, -8192i, magnitude == 0lu),
        significand << shift,
    );
}

fn soft_truncates(rounding: u32, negative: bool) -> bool {
    let directed = rounding >= SOFT_DOWN;
    return (rounding == SOFT_ZERO) | (directed & (negative != (rounding == SOFT_DOWN)));
}

// Rounds away the last `count` bits, at least two, of a magnitude below 2^63.
fn soft_shorten(rounding: u32, negative: bool, x: u64, count: u32) -> u64 {
    let quarters = soft_jam(x, count - 2u);
    let directed = select(3lu, 0lu, soft_truncates(rounding, negative));
    let nearest = 1lu + ((quarters >> 2u) & 1lu);
    return (quarters + select(directed, nearest, rounding == SOFT_NEAREST)) >> 2u;
}

// Encodes `significand * 2^exponent`. An inexact significand is odd, with two bits to spare.
fn soft_round(format: u32, rounding: u32, negative: bool, exponent: i32, significand: u64) -> u64 {
    let fraction_bits = soft_fraction_bits(format);
    let bias = soft_bias(format);
    let zeros = soft_leading_zeros(significand) & 63u;
    let biased = exponent + 63i - i32(zeros) + bias;
    let dropped = 62u - fraction_bits + u32(max(1i - biased, 0i));
    let rounded = soft_shorten(rounding, negative, soft_jam(significand << zeros, 1u), dropped);
    // The leading one, and any carry from rounding, add to the exponent.
    let magnitude = (u64(u32(clamp(biased - 1i, 0i, 2i * bias))) << fraction_bits) + rounded;
    let limit = soft_infinity(format) - u64(soft_truncates(rounding, negative));
    return select(min(magnitude, limit), 0lu, significand == 0lu) | soft_sign(format, negative);
}

// `finite`, unless the result is a NaN or an infinity.
fn soft_result(format: u32, nan: bool, infinite: bool, negative: bool, finite: u64) -> u64 {
    let infinity = soft_infinity(format) | soft_sign(format, negative);
    return select(select(finite, infinity, infinite), soft_nan(format), nan);
}

// The sum of two numbers whose significands end in at least four zeros.
fn soft_sum(format: u32, rounding: u32, a: SoftNumber, b: SoftNumber) -> u64 {
    let gap = a.exponent - b.exponent;
    let a_leads = select(gap > 0i, a.significand > b.significand, gap == 0i);
    let larger = select(b.significand, a.significand, a_leads);
    let smaller = soft_jam(select(a.significand, b.significand, a_leads), u32(abs(gap)));
    let opposed = a.negative != b.negative;
    let significand = select(larger + smaller, larger - smaller, opposed);
    let cancelled = opposed & (significand == 0lu);
    let larger_negative = select(b.negative, a.negative, a_leads);
    let negative = select(larger_negative, rounding == SOFT_DOWN, cancelled);
    let finite = soft_round(format, rounding, negative, max(a.exponent, b.exponent), significand);
    let nan = a.nan | b.nan | (a.infinite & b.infinite & opposed);
    let infinity_negative = select(b.negative, a.negative, a.infinite);
    return soft_result(format, nan, a.infinite | b.infinite, infinity_negative, finite);
}

// The product of two numbers, given the high half of that of their significands.
fn soft_product(a: SoftNumber, b: SoftNumber, high: u64) -> SoftNumber {
    let zero = a.zero | b.zero;
    let infinite = a.infinite | b.infinite;
    let nan = a.nan | b.nan | (zero & infinite);
    let shift = 2u - u32(high >> 61u);
    let exponent = a.exponent + b.exponent + 64i - i32(shift);
    return SoftNumber(a.negative != b.negative, zero, infinite, nan, exponent, high << shift);
}

fn soft_add(format: u32, rounding: u32, a_bits: u64, b_bits: u64) -> u64 {
    return soft_sum(format, rounding, soft_unpack(format, a_bits), soft_unpack(format, b_bits));
}

fn soft_mul(format: u32, rounding: u32, a_bits: u64, b_bits: u64) -> u64 {
    let a = soft_unpack(format, a_bits);
    let b = soft_unpack(format, b_bits);
    let wide = soft_multiply(a.significand, b.significand);
    let p = soft_product(a, b, wide.high | u64(wide.low != 0lu));
    let finite = soft_round(format, rounding, p.negative, p.exponent, p.significand);
    return soft_result(format, p.nan, p.infinite, p.negative, finite);
}

// For formats of up to 32 bits, whose products fit in 64.
fn soft_narrow_fma(format: u32, rounding: u32, a_bits: u64, b_bits: u64, c_bits: u64) -> u64 {
    let a = soft_unpack(format, a_bits);
    let b = soft_unpack(format, b_bits);
    let product = soft_product(a, b, (a.significand >> 32u) * (b.significand >> 32u));
    return soft_sum(format, rounding, product, soft_unpack(format, c_bits));
}

fn soft_fma(format: u32, rounding: u32, a_bits: u64, b_bits: u64, c_bits: u64) -> u64 {
    let a = soft_unpack(format, a_bits);
    let b = soft_unpack(format, b_bits);
    let c = soft_unpack(format, c_bits);
    let product_negative = a.negative != b.negative;
    let opposed = product_negative != c.negative;

    // Both terms lead at bit 124 or 125 and end in zeros, so those that can cancel lose nothing.
    let product_exponent = a.exponent + b.exponent;
    let addend_exponent = c.exponent - 62i;
    let exponent = max(product_exponent, addend_exponent);
    let product = soft_multiply(a.significand, b.significand);
    let x = soft_jam_wide(product, u32(exponent - product_exponent));
    let addend = soft_jam_wide(SoftWide(c.significand >> 2u, 0lu), u32(exponent - addend_exponent));
    let y = soft_negate_if(addend, opposed);
    let low = x.low + y.low;
    let high = x.high + y.high + u64(low < x.low);
    let flipped = (high >> 63u) != 0lu;
    let sum = soft_negate_if(SoftWide(high, low), flipped);

    let excess = 64u - soft_leading_zeros(sum.high);
    let significand = soft_jam_wide(sum, excess).low;
    let cancelled = opposed & (significand == 0lu);
    let negative = select(product_negative != flipped, rounding == SOFT_DOWN, cancelled);
    let finite = soft_round(format, rounding, negative, exponent + i32(excess), significand);

    let product_infinite = a.infinite | b.infinite;
    let invalid = product_infinite & (a.zero | b.zero | (c.infinite & opposed));
    let nan = a.nan | b.nan | c.nan | invalid;
    let infinity_negative = select(c.negative, product_negative, product_infinite);
    return soft_result(format, nan, product_infinite | c.infinite, infinity_negative, finite);
}

fn soft_div(format: u32, rounding: u32, a_bits: u64, b_bits: u64) -> u64 {
    let a = soft_unpack(format, a_bits);
    let b = soft_unpack(format, b_bits);
    var remainder = select(a.significand, 0lu, b.infinite | b.zero | b.nan | a.nan);
    var quotient = 0lu;
    var exponent = a.exponent - b.exponent;
    while (remainder != 0lu) & (quotient < (4lu << soft_fraction_bits(format))) {
        let fits = remainder >= b.significand;
        remainder = (remainder - select(0lu, b.significand, fits)) << 1u;
        quotient = (quotient << 1u) | u64(fits);
        exponent--;
    }
    let negative = a.negative != b.negative;
    let significand = (quotient << 1u) | u64(remainder != 0lu);
    let finite = soft_round(format, rounding, negative, exponent, significand);
    let nan = a.nan | b.nan | (a.zero & b.zero) | (a.infinite & b.infinite);
    return soft_result(format, nan, a.infinite | b.zero, negative, finite);
}

fn soft_sqrt(format: u32, rounding: u32, bits: u64) -> u64 {
    let a = soft_unpack(format, bits);
    // Bit 60 is worth one, the radicand lies from 1 to 4, and `doubled` is twice the root so far.
    var remainder = a.significand >> u32(2i - (a.exponent & 1i));
    var doubled = 0lu;
    var bit = 1lu << 60u;
    while (remainder != 0lu) & (bit >= (1lu << (58u - soft_fraction_bits(format)))) {
        let fits = remainder >= doubled + bit;
        remainder = (remainder - select(0lu, doubled + bit, fits)) << 1u;
        doubled += select(0lu, bit << 1u, fits);
        bit >>= 1u;
    }
    let significand = doubled | u64(remainder != 0lu);
    let finite = soft_round(format, rounding, a.negative, (a.exponent >> 1u) - 30i, significand);
    return soft_result(format, a.nan | (a.negative & !a.zero), a.infinite, false, finite);
}

fn soft_convert(format: u32, rounding: u32, source_format: u32, bits: u64) -> u64 {
    let a = soft_unpack(source_format, bits);
    let finite = soft_round(format, rounding, a.negative, a.exponent, a.significand);
    return soft_result(format, a.nan, a.infinite, a.negative, finite);
}

fn soft_integral(format: u32, rounding: u32, bits: u64) -> u64 {
    let a = soft_unpack(format, bits);
    let whole = soft_shorten(rounding, a.negative, a.significand, u32(max(-a.exponent, 2i)));
    return select(soft_round(format, rounding, a.negative, 0i, whole), bits, a.exponent > -2i);
}

fn soft_from_int(format: u32, rounding: u32, negative: bool, bits: u64) -> u64 {
    return soft_round(format, rounding, negative, 0i, select(bits, 0lu - bits, negative));
}

// Rounds a number toward zero, and clamps it between `-below` and `above`.
fn soft_to_int(format: u32, below: u64, above: u64, bits: u64) -> u64 {
    let a = soft_unpack(format, bits);
    let shift = 1i - a.exponent;
    let whole = select((a.significand << 1u) >> u32(shift & 63i), 0lu, shift > 63i);
    let magnitude = select(whole, ~0lu, shift < 0i);
    return select(min(magnitude, above), 0lu - min(magnitude, below), a.negative);
}
