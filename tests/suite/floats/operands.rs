//! Random operands that crowd where float code goes wrong: ties, cancellation and the range's ends.

use anywarp::internal::ir::float::{Layout, Rounding};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Rng;

use super::oracle::{Rounder, decode};

/// Random bits, often with long runs of zeros or ones.
pub fn integer(rng: &mut Rng) -> u64 {
    let bit = |rng: &mut Rng| 1u64 << rng.random_range(0..64);
    match rng.random_range(0..6) {
        0 => rng.random(),
        1 => rng.random::<u64>() >> rng.random_range(0..64),
        2 => rng.random::<u64>() << rng.random_range(0..64),
        3 => bit(rng) | bit(rng) | bit(rng),
        4 => bit(rng).wrapping_sub(bit(rng)),
        _ => rng.random_range(-2i64..3) as u64,
    }
}

/// A number near `2^exponent`, or the nearest end of the range.
fn near(rng: &mut Rng, layout: Layout, exponent: i32) -> u64 {
    let spread = if rng.random() { 2 } else { layout.precision() + 2 };
    let biased = exponent + rng.random_range(-spread..=spread) + layout.max_exponent();
    let fraction = integer(rng) & (layout.min_normal() - 1);
    let magnitude = match biased.min(2 * layout.max_exponent()) {
        biased @ 1.. => (biased as u64) << layout.fraction_bits | fraction,
        biased => (layout.min_normal() | fraction) >> (1 - biased).min(layout.precision() - 1),
    };
    magnitude | if rng.random() { layout.sign() } else { 0 }
}

pub fn float(rng: &mut Rng, layout: Layout) -> u64 {
    let (min, max) = (layout.min_exponent(), layout.max_exponent());
    let sign = if rng.random() { layout.sign() } else { 0 };
    let exponent = match rng.random_range(0..16) {
        0 => return sign,
        1 => {
            return sign
                | [layout.infinity(), layout.infinity() + 1, layout.nan()][rng.random_range(0..3)];
        }
        2 => return integer(rng) & (layout.sign() | layout.nan()),
        3..6 => min,
        6 => max,
        // The ends of the narrower formats and of the integers.
        7..10 => [-149, -126, -24, -14, -6, 8, 15, 31, 63, 127][rng.random_range(0..10)],
        10..13 => 0,
        _ => rng.random_range(min..=max),
    };
    near(rng, layout, exponent)
}

/// Three operands. Often the first two nearly cancel, or their product or quotient underflows, and
/// the third nearly cancels their product.
pub fn related(rng: &mut Rng, layout: Layout) -> [u64; 3] {
    let nudge = |rng: &mut Rng, bits: u64| {
        (bits ^ layout.sign()).wrapping_add_signed(rng.random_range(-2..3))
            & (layout.sign() | layout.nan())
    };
    let a = float(rng, layout);
    let b = match rng.random_range(0..8) {
        0 => nudge(rng, a),
        1 => near(rng, layout, layout.exponent_of(a)),
        2 | 3 => near(rng, layout, layout.min_exponent() - layout.exponent_of(a)),
        4 => near(rng, layout, layout.exponent_of(a) - layout.min_exponent()),
        _ => float(rng, layout),
    };
    let nearest = Rounder { layout, rounding: Rounding::Nearest, finite: false };
    let product = nearest.mul(decode(layout, a), decode(layout, b));
    let c = match rng.random_range(0..4) {
        0 => nudge(rng, product),
        1 => near(rng, layout, layout.exponent_of(product)),
        _ => float(rng, layout),
    };
    [a, b, c]
}
