//! Elementary functions as Taylor series, for devices whose own miss PTX's bounds. Like those, they
//! promise nothing for subnormal operands and results.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, PI};

use super::Legalizer;
use crate::ir::float::Format::F32;
use crate::ir::float::{Estimate, Int, Kind, Layout};
use crate::ir::{Type, Value};

const LAYOUT: Layout = Layout::F32;
/// Adding this rounds a small number to a whole one, which the sum's low bits then hold.
const ROUNDER: f64 = (3 << 22) as f64;

fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

impl Legalizer<'_> {
    pub(super) fn exp2_series(&mut self, a: Value) -> Value {
        let (whole, low_bits) = self.nearest_whole(a);
        let fraction = self.native_sub(F32, a, whole);
        let power = self.polynomial(fraction, (0..8).map(|n| LN_2.powi(n) / factorial(n)));
        let exponent = self.shl(low_bits, LAYOUT.fraction_bits);
        let mut result = self.add(power, exponent);

        let overflows = self.ge_s(a, 128f32.to_bits());
        result = self.select32(overflows, LAYOUT.infinity(), result);
        let underflows = self.gt_u(a, (-126f32).to_bits());
        result = self.select32(underflows, 0, result);
        let is_nan = self.is_nan(LAYOUT, a);
        self.select32(is_nan, LAYOUT.nan(), result)
    }

    /// `log2 m = 2 atanh((m - 1) / (m + 1)) / ln 2`, for a significand `m` near one.
    pub(super) fn log2_series(&mut self, a: Value) -> Value {
        let [least, one, minus_one] = [FRAC_1_SQRT_2, 1.0, -1.0].map(|it| self.number(F32, it));
        let offset = self.sub(a, least);
        let exponent = self.shr_s(offset, LAYOUT.fraction_bits);
        let fraction = self.and(offset, LAYOUT.min_normal() - 1);
        let significand = self.add(fraction, least);

        let [above, below] =
            [one, minus_one].map(|it| self.native(F32, Kind::Add, &[significand, it]));
        let reciprocal = self.native(F32, Kind::Estimate(Estimate::Rcp), &[above]);
        let ratio = self.native(F32, Kind::Mul, &[below, reciprocal]);
        let square = self.native(F32, Kind::Mul, &[ratio, ratio]);
        let series = self.polynomial(square, (0..5).map(|n| 2.0 / LN_2 / f64::from(2 * n + 1)));
        let exponent =
            self.native(F32, Kind::FromInt(Int { ty: Type::B32, signed: true }), &[exponent]);
        let mut result = self.native(F32, Kind::Fma, &[ratio, series, exponent]);

        let is_infinite = self.eq(a, LAYOUT.infinity());
        result = self.select(is_infinite, a, result);
        let is_invalid = self.gt_u(a, LAYOUT.infinity());
        result = self.select32(is_invalid, LAYOUT.nan(), result);
        let is_zero = self.magnitude_within(LAYOUT, a, 0..LAYOUT.min_normal());
        self.select32(is_zero, f32::NEG_INFINITY.to_bits(), result)
    }

    /// The sine of `a + phase * pi`.
    pub(super) fn sine_series(&mut self, a: Value, phase: f64) -> Value {
        /// Short enough that its multiples are exact without a fused fma.
        const PI_HIGH: f64 = 3.140_625;
        let [per_pi, phase] = [FRAC_1_PI, phase].map(|it| self.number(F32, it));
        let half_turns = self.native(F32, Kind::Fma, &[a, per_pi, phase]);
        let (whole, low_bits) = self.nearest_whole(half_turns);
        let multiple = self.native_sub(F32, whole, phase);
        let rest = [-PI_HIGH, PI_HIGH - PI].into_iter().fold(a, |rest, part| {
            let part = self.number(F32, part);
            self.native(F32, Kind::Fma, &[multiple, part, rest])
        });

        // A huge angle reduces to nonsense, which must at least stay small.
        let size = self.magnitude(LAYOUT, rest);
        let size = self.min_u(size, LAYOUT.power(1));
        let square = self.native(F32, Kind::Mul, &[size, size]);
        let series =
            self.polynomial(square, (0..6).map(|n| (-1f64).powi(n) / factorial(2 * n + 1)));
        let sine = self.native(F32, Kind::Mul, &[size, series]);
        let odd = self.shl(low_bits, 31);
        let sign = self.xor(rest, odd);
        let result = self.with_sign_of(LAYOUT, sine, sign);
        let is_finite = self.magnitude_within(LAYOUT, a, 0..LAYOUT.infinity());
        self.select(is_finite, result, LAYOUT.nan())
    }

    /// The whole number nearest to `a`, as a float and in the low bits of a word.
    fn nearest_whole(&mut self, a: Value) -> (Value, Value) {
        let rounder = self.number(F32, ROUNDER);
        let sum = self.native(F32, Kind::Add, &[a, rounder]);
        (self.native_sub(F32, sum, rounder), sum)
    }

    /// Horner's rule, with the constant term first.
    fn polynomial(&mut self, x: Value, coefficients: impl Iterator<Item = f64>) -> Value {
        let coefficients: Vec<_> = coefficients.map(|it| self.number(F32, it)).collect();
        let step = |sum, coefficient| self.native(F32, Kind::Fma, &[sum, x, coefficient]);
        coefficients.into_iter().rev().reduce(step).expect("a polynomial has terms")
    }
}
