//! IEEE 754 results from exact arithmetic on big integers. It shares no method with the shaders:
//! it rounds by searching the encodings for the two that surround the exact result.

use std::cmp::Ordering;

use anywarp::internal::ir::float::{Layout, Rounding, Top};
use num_bigint::{BigInt, BigUint, Sign};

/// Exact numbers count units of `2^-SCALE`, which is the square of one below every f64's last bit.
const SCALE: i32 = 2200;

/// The value of an encoding, which an f64 always holds.
pub fn decode(layout: Layout, bits: u64) -> f64 {
    let magnitude = bits & layout.nan();
    let size = if magnitude <= layout.max_finite() {
        let (significand, exponent) = split(layout, magnitude);
        significand as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
    } else if layout.top == Top::Ieee && magnitude == layout.infinity() {
        f64::INFINITY
    } else {
        f64::NAN
    };
    if bits & layout.sign() == 0 { size } else { -size }
}

fn split(layout: Layout, magnitude: u64) -> (u64, i32) {
    let biased = (magnitude >> layout.fraction_bits).max(1);
    let significand = magnitude - ((biased - 1) << layout.fraction_bits);
    (significand, biased as i32 - layout.max_exponent() - layout.fraction_bits as i32)
}

fn units(layout: Layout, magnitude: u64) -> BigUint {
    let (significand, exponent) = split(layout, magnitude);
    BigUint::from(significand) << (exponent + SCALE)
}

fn exact(number: f64) -> BigInt {
    let sign = if number < 0.0 { Sign::Minus } else { Sign::Plus };
    BigInt::from_biguint(sign, units(Layout::F64, number.abs().to_bits()))
}

/// Rounds to a layout, with `finite` as in `.satfinite`.
#[derive(Clone, Copy)]
pub struct Rounder {
    pub layout: Layout,
    pub rounding: Rounding,
    pub finite: bool,
}

impl Rounder {
    pub fn convert(self, a: f64) -> u64 {
        if a.is_finite() && a != 0.0 { self.round(&exact(a)) } else { self.special(a) }
    }

    pub fn integer(self, a: i128) -> u64 {
        self.round(&(BigInt::from(a) << SCALE))
    }

    pub fn add(self, a: f64, b: f64) -> u64 {
        self.fma(a, 1.0, b)
    }

    pub fn mul(self, a: f64, b: f64) -> u64 {
        self.fma(a, b, 0f64.copysign(a.signum() * b.signum()))
    }

    pub fn fma(self, a: f64, b: f64, c: f64) -> u64 {
        if ![a, b, c].iter().all(|it| it.is_finite()) {
            return self.special(a.mul_add(b, c));
        }
        let sum = ((exact(a) * exact(b)) >> SCALE) + exact(c);
        match (sum.sign(), self.rounding) {
            (Sign::NoSign, Rounding::Down) => self.special(-(-a).mul_add(b, -c)),
            (Sign::NoSign, _) => self.special(a.mul_add(b, c)),
            _ => self.round(&sum),
        }
    }

    // A quotient or root that is inexact at this scale is still far from every midpoint.
    pub fn div(self, a: f64, b: f64) -> u64 {
        if [a, b].iter().all(|&it| it.is_finite() && it != 0.0) {
            self.round(&((exact(a) << SCALE) / exact(b)))
        } else {
            self.special(a / b)
        }
    }

    pub fn sqrt(self, a: f64) -> u64 {
        if a.is_finite() && a > 0.0 {
            self.round(&(exact(a) << SCALE).sqrt())
        } else {
            self.special(a.sqrt())
        }
    }

    /// A zero, an infinity or a NaN.
    fn special(self, number: f64) -> u64 {
        let sign = if number.is_sign_negative() { self.layout.sign() } else { 0 };
        match number {
            _ if number.is_nan() => self.layout.nan(),
            0.0 => sign,
            _ if self.finite => sign | self.layout.max_finite(),
            _ => sign | self.layout.infinity(),
        }
    }

    fn round(self, number: &BigInt) -> u64 {
        let (layout, size) = (self.layout, number.magnitude());
        let negative = number.sign() == Sign::Minus;
        let (mut below, mut above) = (0, layout.max_finite() + 1);
        while above - below > 1 {
            let middle = below.midpoint(above);
            if units(layout, middle) <= *size { below = middle } else { above = middle }
        }
        let is_inexact = units(layout, below) != *size;
        let away = match self.rounding {
            Rounding::Zero => false,
            Rounding::Down => is_inexact && negative,
            Rounding::Up => is_inexact && !negative,
            Rounding::Nearest => {
                let side = (size << 1u8).cmp(&(units(layout, below) + units(layout, above)));
                side == Ordering::Greater || (side == Ordering::Equal && below % 2 == 1)
            }
        };
        let stays_finite = self.finite && below == layout.max_finite();
        let magnitude = if away && !stays_finite { above } else { below };
        magnitude | if negative { layout.sign() } else { 0 }
    }
}
