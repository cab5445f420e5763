//! Other roundings than the device's, from the sign of its rounding error.

use std::ops::Range;

use super::Legalizer;
use super::bounds::constant_exponent;
use crate::ir::Value;
use crate::ir::float::{FloatOp, Format, Kind, Rounding};

impl Legalizer<'_> {
    /// A sum, product or fma that rounds toward zero, down or up.
    pub(super) fn directed(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let (format, layout) = (op.format, op.format.layout());
        if op.kind != Kind::Add && !self.device.fuses(format) {
            return self.soft(op, args);
        }
        self.note_emulated(format, "directed rounding");
        let nearest = self.native(format, op.kind, args);
        let (a, b) = (args[0], args[1]);
        let mut is_right = self.errors_are_exact(format, op.kind, args);
        let error = match op.kind {
            Kind::Add => self.sum_error(format, a, b, nearest),
            Kind::Mul => {
                let negated = self.negate(format, nearest);
                self.native(format, Kind::Fma, &[a, b, negated])
            }
            _ => {
                let c = args[2];
                let difference = self.native_sub(format, c, nearest);
                let error = self.native(format, Kind::Fma, &[a, b, difference]);
                if self.addend_dominates(format, args) {
                    return self.step(op, nearest, error, c);
                }
                // By Sterbenz's lemma, the difference is exact if it is under half the addend.
                let [gap, addend] = [difference, c].map(|it| self.magnitude(layout, it));
                let doubled_gap = self.add(gap, layout.min_normal());
                let is_near = self.lt_u(doubled_gap, addend);
                is_right = self.and(is_right, is_near);
                error
            }
        };
        let mut result = self.step(op, nearest, error, nearest);
        if (op.kind, op.rounding) == (Kind::Add, Rounding::Down) {
            // Terms that cancel give -0.
            let is_zero = self.eq(nearest, 0);
            let signs = self.or(a, b);
            let zero = self.and(signs, layout.sign());
            result = self.select(is_zero, zero, result);
        }
        self.or_soft(is_right, result, op, args)
    }

    /// Whether an fma adds a small product to a constant, as CUDA's `expf` does to round it.
    fn addend_dominates(&self, format: Format, args: &[Value]) -> bool {
        let layout = format.layout();
        let product = self.bounds(args[0]).times(self.bounds(args[1]));
        let is_normal = product.grain >= layout.min_exponent()
            && !args.iter().any(|&arg| self.may_be_flushed(format, arg));
        let moderate = product.ceiling.max(0) + 2..layout.max_exponent();
        is_normal && constant_exponent(self.func, args[2]).is_some_and(|c| moderate.contains(&c))
    }

    /// Moves `nearest`, which has the sign of `model`, to its neighbour if the rounding asks for it.
    fn step(&mut self, op: FloatOp, nearest: Value, error: Value, model: Value) -> Value {
        let sign = op.format.layout().sign();
        let is_negative = self.lt_s(model, 0);
        let exact_is_above = self.gt_s(error, 0);
        let exact_is_below = self.gt_u(error, sign);
        let (moves, grows) = match op.rounding {
            Rounding::Up => (exact_is_above, self.not(is_negative)),
            Rounding::Down => (exact_is_below, is_negative),
            _ => (self.select(is_negative, exact_is_above, exact_is_below), self.pred(false)),
        };
        let one = self.like(nearest, 1);
        let change = self.select(grows, one, -1);
        let neighbour = self.add(nearest, change);
        self.select(moves, neighbour, nearest)
    }

    /// `a + b - sum` exactly, by Knuth's TwoSum.
    fn sum_error(&mut self, format: Format, a: Value, b: Value, sum: Value) -> Value {
        let b_part = self.native_sub(format, sum, a);
        let a_part = self.native_sub(format, sum, b_part);
        let errors = [self.native_sub(format, a, a_part), self.native_sub(format, b, b_part)];
        self.native(format, Kind::Add, &errors)
    }

    /// Whether the operands are such that neither the result nor its error can overflow or
    /// underflow.
    pub(super) fn errors_are_exact(&mut self, format: Format, kind: Kind, args: &[Value]) -> Value {
        let layout = format.layout();
        let (min, max) = (layout.min_exponent(), layout.max_exponent() - 1);
        let term = min + layout.precision()..max;
        let factor = min / 2 + layout.precision()..max / 2;
        let mut all = self.pred(true);
        for (index, &arg) in args.iter().enumerate() {
            let exponents = if kind == Kind::Add || index == 2 { &term } else { &factor };
            let within = self.exponent_within(format, arg, exponents.clone());
            let is_zero = self.magnitude_within(layout, arg, 0..1);
            let is_moderate = self.or(within, is_zero);
            all = self.and(all, is_moderate);
        }
        all
    }

    pub(super) fn exponent_within(&mut self, format: Format, a: Value, range: Range<i32>) -> Value {
        let layout = format.layout();
        self.magnitude_within(layout, a, layout.power(range.start)..layout.power(range.end))
    }

    /// An fma whose product is exact in `wide`, rounded there to the odd neighbour. Rounding that
    /// to a format at least two bits shorter is as good as rounding once (Boldo and Melquiond).
    pub(super) fn fma_to_odd(&mut self, wide: Format, args: &[Value]) -> Value {
        let product = self.native(wide, Kind::Mul, &args[..2]);
        let sum = self.native(wide, Kind::Add, &[product, args[2]]);
        let error = self.sum_error(wide, product, args[2], sum);
        self.round_to_odd(wide, sum, error)
    }

    /// The same in f32, for factors of 8 bits whose product may lie beyond its range.
    ///
    /// The larger term less the sum is exact, as in Dekker's Fast2Sum. An error too small for an f32
    /// is lost, but then the sum is on no tie of a bf16.
    pub(super) fn fused_to_odd(&mut self, args: &[Value]) -> Value {
        let (format, a, b, c) = (Format::F32, args[0], args[1], args[2]);
        let (sum, product) =
            (self.native(format, Kind::Fma, args), self.native(format, Kind::Mul, &[a, b]));
        let [product, addend] = [product, c].map(|it| self.magnitude(format.layout(), it));
        let addend_is_larger = self.gt_u(addend, product);
        let (first, last) =
            (self.select(addend_is_larger, c, 0), self.select32(addend_is_larger, 0, c));
        let difference = self.native_sub(format, first, sum);
        let partial = self.native(format, Kind::Fma, &[a, b, difference]);
        let error = self.native(format, Kind::Add, &[partial, last]);
        self.round_to_odd(format, sum, error)
    }

    fn round_to_odd(&mut self, format: Format, sum: Value, error: Value) -> Value {
        let layout = format.layout();
        let signs = self.xor(sum, error);
        let overshoot = self.shr_u(signs, layout.sign().ilog2());
        let truncated = self.sub(sum, overshoot);
        let odd = self.or(truncated, 1);
        let is_inexact = self.magnitude_within(layout, error, 1..layout.infinity());
        self.select(is_inexact, odd, sum)
    }

    /// An fma on a device whose own rounds twice.
    pub(super) fn unfused_fma(&mut self, op: FloatOp, args: &[Value]) -> Value {
        if op.format == Format::F64 || !self.device.has(Format::F64) {
            return self.soft(op, args);
        }
        self.note_emulated(op.format, "fma, in f64");
        let widen = Format::F64.op(Kind::Convert(op.format));
        let wide = [0, 1, 2].map(|index| self.exact(widen, &[args[index]]));
        let odd = self.fma_to_odd(Format::F64, &wide);
        self.nearest(op.format, Kind::Convert(Format::F64), &[odd])
    }
}
