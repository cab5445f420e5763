//! Quotients and square roots that round to nearest.
//!
//! An estimate leaves a residual, which an fma finds, and the true result is the estimate plus the
//! residual times a slope that is known only roughly. Rounding is monotonic, so if a slope that is
//! surely too large and one that is surely too small give the same result, that result is right.
//! This holds for any driver's estimates, and fails for about one operand in a hundred thousand.

use super::Legalizer;
use crate::ir::Value;
use crate::ir::float::{Estimate, FloatOp, Format, Kind, Relation, Rounding};

/// The slope's relative error is below 2^this times the format's last bit. Vulkan allows 2.5 ULP
/// in a reciprocal and 2 in a reciprocal root.
const SLACK_BITS: i32 = 4;

impl Legalizer<'_> {
    pub(super) fn quotient_or_root(&mut self, op: FloatOp, args: &[Value]) -> Value {
        if op.rounding == Rounding::Nearest && self.device.fast_math {
            return self.float(op.native(), args);
        }
        if op.rounding != Rounding::Nearest || !self.device.fuses(op.format) {
            return self.soft(op, args);
        }
        let (is_right, result) = match op.kind {
            Kind::Div => self.quotient(op.format, args[0], args[1]),
            _ => self.root(op.format, args[0]),
        };
        self.or_soft(is_right, result, op, args)
    }

    /// The least exponent of a dividend or radicand whose residual does not underflow.
    fn least_operand(&self, format: Format) -> i32 {
        let layout = format.layout();
        let significands = if self.device.keeps_subnormals(format) { 1 } else { 2 };
        layout.min_exponent() + significands * (layout.precision() + 1)
    }

    fn quotient(&mut self, format: Format, a: Value, b: Value) -> (Value, Value) {
        let layout = format.layout();
        let (min, max) = (layout.min_exponent(), layout.max_exponent());
        let reciprocal = self.refined(format, Estimate::Rcp, b);
        let is_one = self.func.as_const(a) == Some(layout.power(0));
        let estimate =
            if is_one { reciprocal } else { self.native(format, Kind::Mul, &[a, reciprocal]) };
        let negated = self.negate(format, b);
        let residual = self.native(format, Kind::Fma, &[negated, estimate, a]);
        let (agree, corrected) = self.correct(format, estimate, residual, reciprocal, 1.0);

        let a_is_large = self.is_at_least(format, a, self.least_operand(format));
        let is_normal = self.is_at_least(format, estimate, min + 1);
        let in_range = self.and(a_is_large, is_normal);
        let is_corrected = self.and(in_range, agree);
        // Zeros, infinities and NaNs, which masks make common, need no correction.
        let a_is_ordinary = self.magnitude_within(layout, a, 1..layout.infinity());
        let a_is_special = self.not(a_is_ordinary);
        let is_either = self.or(is_corrected, a_is_special);
        let b_is_moderate = self.exponent_within(format, b, min..max - 2);
        (self.and(is_either, b_is_moderate), self.select(a_is_ordinary, corrected, estimate))
    }

    fn root(&mut self, format: Format, a: Value) -> (Value, Value) {
        let layout = format.layout();
        let reciprocal = self.refined(format, Estimate::Rsqrt, a);
        let estimate = self.native(format, Kind::Mul, &[a, reciprocal]);
        let negated = self.negate(format, estimate);
        let residual = self.native(format, Kind::Fma, &[negated, estimate, a]);
        let (agree, corrected) = self.correct(format, estimate, residual, reciprocal, 0.5);

        let least = layout.power(self.least_operand(format));
        let offset = self.sub(a, least);
        let in_range = self.lt_u(offset, layout.infinity() - least);
        let is_corrected = self.and(in_range, agree);
        let is_zero = self.magnitude_within(layout, a, 0..1);
        (self.or(is_corrected, is_zero), self.select(is_zero, a, corrected))
    }

    /// `estimate + residual * slope * factor`, and whether the slope's error leaves it in no doubt.
    fn correct(
        &mut self,
        format: Format,
        estimate: Value,
        residual: Value,
        slope: Value,
        factor: f64,
    ) -> (Value, Value) {
        let slack = 2f64.powi(SLACK_BITS - format.layout().fraction_bits as i32);
        let [first, second] = [1.0 - slack, 1.0 + slack].map(|bias| {
            let slope = self.times(format, slope, factor * bias);
            self.native(format, Kind::Fma, &[residual, slope, estimate])
        });
        let agree = if self.device.respects_specials(format) {
            self.native(format, Kind::Compare(Relation::Eq), &[first, second])
        } else {
            self.eq(first, second)
        };
        (agree, first)
    }

    /// Whether a magnitude is at least `2^exponent`. Where comparisons cannot be trusted with the
    /// NaN that an overflow leads to, it must also be clear of overflow.
    fn is_at_least(&mut self, format: Format, a: Value, exponent: i32) -> Value {
        let layout = format.layout();
        if !self.device.respects_specials(format) {
            return self.exponent_within(format, a, exponent..layout.max_exponent());
        }
        let (least, magnitude) = (self.like(a, layout.power(exponent)), self.magnitude(layout, a));
        self.native(format, Kind::Compare(Relation::Le), &[least, magnitude])
    }

    /// The reciprocal or reciprocal root of a moderate number, within a few units in the last place.
    fn refined(&mut self, format: Format, function: Estimate, a: Value) -> Value {
        if format == Format::F32 {
            return self.native(format, Kind::Estimate(function), &[a]);
        }
        // One step of third order takes 21 bits to all 53.
        let seed = self.f64_seed(function, a);
        let (power, series) = match function {
            Estimate::Rcp => (a, [1.0, 1.0]),
            _ => (self.native(format, Kind::Mul, &[a, seed]), [0.5, 0.375]),
        };
        let [one, linear, square] = [1.0, series[0], series[1]].map(|it| self.number(format, it));
        let negated = self.negate(format, power);
        let error = self.native(format, Kind::Fma, &[negated, seed, one]);
        let slope = self.native(format, Kind::Fma, &[error, square, linear]);
        let change = self.native(format, Kind::Mul, &[error, slope]);
        self.native(format, Kind::Fma, &[seed, change, seed])
    }
}
