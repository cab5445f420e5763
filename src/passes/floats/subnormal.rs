//! Sums and products that round to nearest, on devices that may flush subnormals.
//!
//! The slow paths scale the operands up by [`headroom`] bits, where none is subnormal, and scale
//! the result down with integer operations. They are a fraction of the size of the software
//! routines, which matters because drivers inline a copy at each of a kernel's operations.

use super::Legalizer;
use super::bounds::constant_exponent;
use crate::ir::Value;
use crate::ir::float::{FloatOp, Format, Kind};

/// An even number of bits that lifts half of the least subnormal above the least normal number.
pub fn headroom(format: Format) -> i32 {
    (format.layout().precision() + 3) & !1
}

/// The bits of the least normal number, raised.
fn raised_threshold(format: Format) -> u64 {
    let layout = format.layout();
    layout.power(layout.min_exponent() + headroom(format))
}

impl Legalizer<'_> {
    pub(super) fn arithmetic(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let (format, layout) = (op.format, op.format.layout());
        if self.device.keeps_subnormals(format)
            || self.table.rules_out_subnormals(self.func, op, args)
        {
            return self.native(format, op.kind, args);
        }
        self.note_emulated(format, "subnormals");
        let may_underflow = self.table.of_result(self.func, op, args).floor < layout.min_exponent();
        if op.kind == Kind::Fma && !may_underflow {
            return self.fma_with_large_addend(format, [args[0], args[1], args[2]]);
        }

        let result = self.native(format, op.kind, args);
        let is_wrong = match op.kind {
            Kind::Add => {
                // The two upper exponent bits: a term with either set dwarfs any subnormal.
                let terms = self.or(args[0], args[1]);
                let large = self.and(terms, layout.sign() / 4 * 3);
                self.eq(large, 0)
            }
            Kind::Mul => {
                // A flushed factor gives zero or a NaN.
                let normal = layout.min_normal()..layout.infinity() + 1;
                let is_right = self.magnitude_within(layout, result, normal);
                if !self.device.fuses(format) {
                    return self.or_soft(is_right, result, op, args);
                }
                self.not(is_right)
            }
            _ => {
                let mut is_wrong = self.magnitude_within(layout, result, 0..layout.min_normal());
                for &arg in args {
                    let is_subnormal = self.test_subnormal(format, arg);
                    is_wrong = self.or(is_wrong, is_subnormal);
                }
                is_wrong
            }
        };
        self.unless(is_wrong, result, |it| {
            it.outlined_slow_path(op, args, |it, args| it.scaled(op, args))
        })
    }

    /// Any product or fma, or the sum of two small terms.
    fn scaled(&mut self, op: FloatOp, args: &[Value]) -> Value {
        if op.kind != Kind::Add {
            return self.scaled_fma(op.format, args[0], args[1], args.get(2).copied());
        }
        let raised = [args[0], args[1]].map(|term| self.raise(op.format, term));
        let sum = self.native(op.format, Kind::Add, &raised);
        self.lower(op.format, sum)
    }

    pub(super) fn test_subnormal(&mut self, format: Format, a: Value) -> Value {
        if self.may_be_subnormal(a) {
            self.is_subnormal(format.layout(), a)
        } else {
            self.pred(false)
        }
    }

    /// `a`, or a tiny normal number of the same sign if it is subnormal.
    pub(super) fn keep_nonzero(&mut self, format: Format, a: Value) -> Value {
        let is_subnormal = self.test_subnormal(format, a);
        let normal = self.or(a, format.layout().min_normal());
        self.select(is_subnormal, normal, a)
    }

    /// A subnormal `a` times `2^headroom`.
    pub(super) fn raise_subnormal(&mut self, format: Format, a: Value) -> Value {
        if self.device.keeps_subnormals(format) {
            return self.times(format, a, 2f64.powi(headroom(format)));
        }
        let offset = self.or(a, raised_threshold(format));
        let leading_one = self.and(offset, !(format.layout().min_normal() - 1));
        self.native_sub(format, offset, leading_one)
    }

    /// Any `a` times `2^headroom`.
    fn raise(&mut self, format: Format, a: Value) -> Value {
        let is_subnormal = self.test_subnormal(format, a);
        let if_subnormal = self.raise_subnormal(format, a);
        let if_normal = self.times(format, a, 2f64.powi(headroom(format)));
        self.select(is_subnormal, if_subnormal, if_normal)
    }

    /// Any `a` over `2^headroom`, rounded to nearest.
    pub(super) fn lower(&mut self, format: Format, a: Value) -> Value {
        let if_normal = self.times(format, a, 2f64.powi(-headroom(format)));
        if self.device.keeps_subnormals(format) {
            return if_normal;
        }
        // Just above the threshold, the last bit is worth a raised least subnormal.
        let threshold = self.like(a, raised_threshold(format));
        let magnitude = self.magnitude(format.layout(), a);
        let offset = self.native(format, Kind::Add, &[magnitude, threshold]);
        let count = self.sub(offset, threshold);
        let if_subnormal = self.with_sign_of(format.layout(), count, a);
        let is_subnormal = self.lt_u(magnitude, threshold);
        self.select(is_subnormal, if_subnormal, if_normal)
    }

    /// An fma whose result cannot underflow. A subnormal factor borrows headroom from the other,
    /// and if that one underflows the product was too small to matter.
    fn fma_with_large_addend(&mut self, format: Format, args: [Value; 3]) -> Value {
        let layout = format.layout();
        let Some(addend_exponent) = constant_exponent(self.func, args[2]) else {
            // Only a factor that multiplies zero or a huge number can be subnormal here.
            return self.scaled_fma(format, args[0], args[1], Some(args[2]));
        };
        let mut factors = [args[0], args[1]];
        for (own, other) in [(0, 1), (1, 0)] {
            let largest_product = layout.min_exponent() + self.bounds(args[other]).ceiling;
            let is_negligible = largest_product < addend_exponent - layout.precision() - 2;
            if is_negligible || !self.may_be_subnormal(args[own]) {
                continue;
            }
            let is_subnormal = self.is_subnormal(layout, args[own]);
            let raised = self.raise_subnormal(format, args[own]);
            factors[own] = self.select(is_subnormal, raised, factors[own]);
            let loan = self.like(raised, layout.power(-headroom(format)));
            let scale = self.select(is_subnormal, loan, layout.power(0));
            factors[other] = self.native(format, Kind::Mul, &[factors[other], scale]);
        }
        self.native(format, Kind::Fma, &[factors[0], factors[1], args[2]])
    }

    /// `a * b + c` or `a * b`, for any operands.
    fn scaled_fma(&mut self, format: Format, a: Value, b: Value, c: Option<Value>) -> Value {
        let layout = format.layout();
        let [a_size, b_size] = [a, b].map(|factor| self.magnitude(layout, factor));
        let a_is_smaller = self.lt_u(a_size, b_size);
        let smaller = self.select(a_is_smaller, a, b);
        let larger = self.select(a_is_smaller, b, a);
        let x = self.raise(format, smaller);
        let y = self.keep_nonzero(format, larger);
        let threshold = self.like(a, raised_threshold(format));

        // A subnormal result must be rounded once, at the raised least subnormal. Adding an offset
        // that brings it just above the threshold does that.
        let Some(c) = c else {
            let product = self.native(format, Kind::Mul, &[x, y]);
            let offset = self.with_sign_of(layout, threshold, product);
            let shifted = self.native(format, Kind::Fma, &[x, y, offset]);
            let count = self.sub(shifted, threshold);
            let normal = self.times(format, product, 2f64.powi(-headroom(format)));
            let is_subnormal = self.magnitude_within(layout, product, 0..raised_threshold(format));
            return self.select(is_subnormal, count, normal);
        };
        let z = self.raise(format, c);
        let sum = self.native(format, Kind::Fma, &[x, y, z]);

        // The offset opposes the addend, so that adding them is exact. Where it opposes the sum
        // too, it must be twice as large. An addend too coarse to take it leaves `sum` exact.
        let signs = self.xor(sum, z);
        let sum_opposes = self.is_negative(layout, signs);
        let size =
            self.select(sum_opposes, threshold, raised_threshold(format) + layout.min_normal());
        let counter_offset = self.with_sign_of(layout, size, z);
        let addend = self.native_sub(format, z, counter_offset);
        let shifted = self.native(format, Kind::Fma, &[x, y, addend]);
        let rounded = self.native(format, Kind::Add, &[shifted, counter_offset]);
        let rounded = self.magnitude(layout, rounded);
        let rounded = self.with_sign_of(layout, rounded, sum);
        let too_coarse = raised_threshold(format) + layout.precision() as u64 * layout.min_normal();
        let takes_offset = self.magnitude_within(layout, z, 0..too_coarse);
        let is_subnormal = self.magnitude_within(layout, sum, 0..raised_threshold(format));
        let needs_rounding = self.and(is_subnormal, takes_offset);
        let raised = self.select(needs_rounding, rounded, sum);
        let small = self.lower(format, raised);

        // Where raising overflows, a subnormal can only break a tie or multiply an infinity.
        let [x, z] = [smaller, c].map(|operand| self.keep_nonzero(format, operand));
        let large = self.native(format, Kind::Fma, &[x, y, z]);
        let is_finite = self.magnitude_within(layout, sum, 0..layout.infinity());
        self.select(is_finite, small, large)
    }
}
