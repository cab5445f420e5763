//! The `.approx` functions. Devices promise nothing for their subnormal operands and results, so
//! those are scaled into the normal range, as NVIDIA's own code does.

use std::f64::consts::LOG2_E;

use super::Legalizer;
use super::subnormal::headroom;
use crate::ir::Value;
use crate::ir::float::Format::{F32, F64};
use crate::ir::float::{Estimate, FloatOp, Kind, Layout, Mode, Relation};

/// What an f64's fraction has beyond an f32's.
const EXTRA_BITS: u32 = Layout::F64.fraction_bits - Layout::F32.fraction_bits;

impl Legalizer<'_> {
    pub(super) fn estimate(&mut self, op: FloatOp, function: Estimate, args: &[Value]) -> Value {
        let a = args[0];
        let ftz = op.mode == Mode::Flush;
        match function {
            _ if op.format == F64 => self.f64_estimate(function, a),
            Estimate::Tanh => self.tanh(a),
            Estimate::Div | Estimate::QuickDiv => self.rough_quotient(op, function, a, args[1]),
            _ if self.device.fast_math => self.on_normal(function, a),
            Estimate::Cos => self.on_normal(function, a),
            Estimate::Exp2 => self.exp2(a, ftz),
            _ if ftz => {
                let a = self.flush(F32, a);
                let result = self.on_normal(function, a);
                let may_underflow = matches!(function, Estimate::Rcp | Estimate::Sin);
                if may_underflow { self.flush(F32, result) } else { result }
            }
            Estimate::Sin => self.on_normal(function, a),
            Estimate::Rcp => {
                let (scale, reciprocal) = self.scaled_reciprocal(op, function, a);
                self.nearest(F32, Kind::Mul, &[reciprocal, scale])
            }
            Estimate::Sqrt | Estimate::Rsqrt | Estimate::Log2 => self.on_raised(function, a),
        }
    }

    /// The function, where neither its operand nor its result is subnormal.
    fn on_normal(&mut self, function: Estimate, a: Value) -> Value {
        let floats = self.device.target.floats;
        let result = match function {
            _ if self.device.fast_math => None,
            Estimate::Exp2 if !floats.accurate_exp2 => Some(self.exp2_series(a)),
            Estimate::Log2 if !floats.accurate_log2 => Some(self.log2_series(a)),
            Estimate::Sin if !floats.accurate_sin_cos => Some(self.sine_series(a, 0.0)),
            Estimate::Cos if !floats.accurate_sin_cos => Some(self.sine_series(a, 0.5)),
            _ => None,
        };
        if result.is_some() {
            self.note_emulated(F32, &format!("{function:?}, as a series"));
        }
        result.unwrap_or_else(|| self.native(F32, Kind::Estimate(function), &[a]))
    }

    fn is_less(&mut self, a: Value, limit: f64) -> Value {
        let limit = self.number(F32, limit);
        self.relate(F32, Relation::Lt, a, limit)
    }

    /// A root or logarithm, whose operand alone can be subnormal.
    fn on_raised(&mut self, function: Estimate, a: Value) -> Value {
        if !self.may_be_subnormal(a) {
            return self.on_normal(function, a);
        }
        let is_subnormal = if self.device.keeps_subnormals(F32) {
            // One instruction, and raising zero does no harm.
            let magnitude = self.nearest(F32, Kind::Abs, &[a]);
            self.is_less(magnitude, f32::MIN_POSITIVE.into())
        } else {
            self.is_subnormal(Layout::F32, a)
        };
        let raised = self.raise_subnormal(F32, a);
        let operand = self.select(is_subnormal, raised, a);
        let result = self.on_normal(function, operand);
        let restored = match function {
            Estimate::Sqrt => self.times(F32, result, 2f64.powi(-headroom(F32) / 2)),
            Estimate::Rsqrt => self.times(F32, result, 2f64.powi(headroom(F32) / 2)),
            _ => {
                let excess = self.number(F32, headroom(F32).into());
                self.native_sub(F32, result, excess)
            }
        };
        self.select(is_subnormal, restored, result)
    }

    fn exp2(&mut self, a: Value, ftz: bool) -> Value {
        let underflows = self.is_less(a, Layout::F32.min_exponent().into());
        if ftz {
            let result = self.on_normal(Estimate::Exp2, a);
            return self.select32(underflows, 0, result);
        }
        let headroom = self.number(F32, headroom(F32).into());
        let raised = self.native(F32, Kind::Add, &[a, headroom]);
        let operand = self.select(underflows, raised, a);
        let result = self.on_normal(Estimate::Exp2, operand);
        let lowered = self.lower(F32, result);
        self.select(underflows, lowered, result)
    }

    /// A power of two, and the reciprocal of `b` times it. Both that product and its reciprocal are
    /// normal, except that `div.approx` is defined to let the reciprocal vanish.
    fn scaled_reciprocal(&mut self, op: FloatOp, function: Estimate, b: Value) -> (Value, Value) {
        let layout = Layout::F32;
        let mut scale = self.number(F32, 1.0);
        let is_huge = self.magnitude_within(layout, b, layout.power(126) + 1..layout.infinity());
        let shrink = if function == Estimate::QuickDiv { scale } else { self.number(F32, 0.25) };
        scale = self.select(is_huge, shrink, scale);
        let mut scaled = self.native(F32, Kind::Mul, &[b, scale]);
        if op.mode == Mode::Flush {
            scaled = self.flush(F32, scaled);
        } else {
            let is_subnormal = self.test_subnormal(F32, b);
            let raised = self.raise_subnormal(F32, b);
            scaled = self.select(is_subnormal, raised, scaled);
            scale = self.select32(is_subnormal, layout.power(headroom(F32)), scale);
        }
        let mut reciprocal = self.on_normal(Estimate::Rcp, scaled);
        if function == Estimate::QuickDiv {
            reciprocal = self.flush(F32, reciprocal);
        }
        (scale, reciprocal)
    }

    fn rough_quotient(&mut self, op: FloatOp, function: Estimate, a: Value, b: Value) -> Value {
        if self.device.fast_math {
            return self.native(F32, Kind::Div, &[a, b]);
        }
        let (scale, reciprocal) = self.scaled_reciprocal(op, function, b);
        let product = FloatOp { kind: Kind::Mul, ..op };
        let scaled = self.exact(product, &[a, scale]);
        self.exact(product, &[scaled, reciprocal])
    }

    /// `1 - 2 / (e^2a + 1)`. Near zero, where that cancels, two terms of the series do better.
    fn tanh(&mut self, a: Value) -> Value {
        let layout = Layout::F32;
        let [one, minus_two, minus_third] = [1.0, -2.0, -1.0 / 3.0].map(|it| self.number(F32, it));
        let magnitude = self.magnitude(layout, a);
        let bounded = self.min_u(magnitude, layout.power(4));
        let exponent = self.times(F32, bounded, 2.0 * LOG2_E);
        let power = self.native(F32, Kind::Estimate(Estimate::Exp2), &[exponent]);
        let divisor = self.native(F32, Kind::Add, &[power, one]);
        let reciprocal = self.on_normal(Estimate::Rcp, divisor);
        let far = self.native(F32, Kind::Fma, &[reciprocal, minus_two, one]);

        let square = self.native(F32, Kind::Mul, &[bounded, bounded]);
        let factor = self.native(F32, Kind::Fma, &[square, minus_third, one]);
        let near = self.native(F32, Kind::Mul, &[bounded, factor]);
        let is_near = self.lt_u(magnitude, layout.power(-4));
        let result = self.select(is_near, near, far);
        let result = self.with_sign_of(layout, result, a);
        // Subnormals and NaNs pass through.
        let is_ordinary =
            self.magnitude_within(layout, a, layout.power(-32)..layout.infinity() + 1);
        self.select(is_ordinary, result, a)
    }

    /// 21 bits of a normal f64's reciprocal or reciprocal root, by way of its significand as an f32.
    pub(super) fn f64_seed(&mut self, function: Estimate, a: Value) -> Value {
        let (narrow, wide) = (Layout::F32, Layout::F64);
        let rebias = wide.power(0) - (narrow.power(0) << EXTRA_BITS);
        // `a` is a significand times 2^k, with k even for a root. `scale` holds k as an exponent.
        let lowest_scale_bit = wide.min_normal() << u32::from(function == Estimate::Rsqrt);
        let unbiased = self.sub(a, wide.power(0));
        let scale = self.and(unbiased, !(lowest_scale_bit - 1));
        let rest = self.and(unbiased, lowest_scale_bit - 1);
        let rest = self.shr_u(rest, EXTRA_BITS);
        let rest = self.low(rest);
        let significand = self.add(rest, narrow.power(0));

        let estimate = self.on_normal(function, significand);
        let estimate = self.zero_extend(estimate);
        let estimate = self.shl(estimate, EXTRA_BITS);
        let estimate = self.add(estimate, rebias);
        let scale = if function == Estimate::Rsqrt { self.shr_s(scale, 1) } else { scale };
        self.sub(estimate, scale)
    }

    /// `rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64`, which read and write only the high word.
    fn f64_estimate(&mut self, function: Estimate, a: Value) -> Value {
        let wide = Layout::F64;
        let word = Layout { fraction_bits: wide.fraction_bits - 32, ..wide };
        let a = self.high(a);
        let truncated = self.pack(0, a);
        let seed = self.f64_seed(function, truncated);
        let rounded = self.add(seed, 1u64 << 31);
        let rounded = self.high(rounded);

        let magnitude = self.magnitude(word, a);
        let is_zero = self.lt_u(magnitude, word.min_normal());
        let extreme = self.select32(is_zero, word.infinity(), 0);
        let extreme = self.with_sign_of(word, extreme, a);
        let mut is_nan = self.is_nan(word, a);
        let mut end = word.power(-word.min_exponent()) + 1;
        if function == Estimate::Rsqrt {
            let is_negative = self.ge_u(a, word.sign() + word.min_normal());
            is_nan = self.or(is_nan, is_negative);
            end = word.infinity();
        }
        let is_ordinary = self.magnitude_within(word, a, word.min_normal()..end);
        let number = self.select(is_ordinary, rounded, extreme);
        let high = self.select32(is_nan, word.nan(), number);
        self.pack(0, high)
    }
}
