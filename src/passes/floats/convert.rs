//! Conversions among floats, and between floats and integers.

use super::Legalizer;
use super::subnormal::headroom;
use crate::ir::float::Format::{self, Bf16, F16, F16x2, F32, F64};
use crate::ir::float::{FloatOp, Int, Kind, Layout, Narrowing, Relation, Rounding, Step};
use crate::ir::{Type, Value};

impl Legalizer<'_> {
    pub(super) fn convert(&mut self, op: FloatOp, from: Format, args: &[Value]) -> Value {
        let a = args[0];
        let is_nearest = op.rounding == Rounding::Nearest;
        let has_f16 = self.device.target.floats.exact_f16_conversions;
        match (from, op.format) {
            (F16, _) | (F32, F16 | F16x2) if has_f16 && is_nearest => self.float(op.native(), args),
            (F16, _) => {
                self.note_emulated(F16, "conversion");
                self.widen_to_f32(Layout::F16, a)
            }
            (F32, F16x2) => {
                let scalar = FloatOp { format: F16, ..op };
                let [low, high] = [a, args[1]].map(|element| self.exact(scalar, &[element]));
                let high = self.shl(high, 16);
                self.or(low, high)
            }
            (F32, F16 | Bf16) => {
                self.note_emulated(op.format, "conversion");
                let step = Step::Round(op.rounding);
                self.narrow_f32(a, Narrowing { to: op.format.layout(), step, finite: false })
            }
            (F32, F64) if self.device.has(F64) => self.f32_to_f64(a),
            (F64, F32) if self.device.has(F64) && is_nearest => self.f64_to_f32(a),
            _ => self.soft(op, args),
        }
    }

    fn f32_to_f64(&mut self, a: Value) -> Value {
        let wide = self.native(F64, Kind::Convert(F32), &[a]);
        if !self.may_be_flushed(F32, a) {
            return wide;
        }
        let raised = self.raise_subnormal(F32, a);
        let raised = self.native(F64, Kind::Convert(F32), &[raised]);
        let small = self.sub(raised, headroom(F32) as u64 * Layout::F64.min_normal());
        let is_subnormal = self.is_subnormal(Layout::F32, a);
        self.select(is_subnormal, small, wide)
    }

    fn f64_to_f32(&mut self, a: Value) -> Value {
        let (narrow, wide) = (Layout::F32, Layout::F64);
        let result = self.native(F32, Kind::Convert(F64), &[a]);
        if self.device.keeps_subnormals(F32) || self.bounds(a).floor >= narrow.min_exponent() {
            return result;
        }
        // The offset's last bit is worth the least f32 subnormal.
        let offset = self.b64(wide.power(narrow.exponent_of(1) + wide.fraction_bits as i32));
        let magnitude = self.magnitude(wide, a);
        let sum = self.native(F64, Kind::Add, &[magnitude, offset]);
        let (count, high) = (self.low(sum), self.high(a));
        let small = self.with_sign_of(narrow, count, high);
        let is_subnormal = self.lt_u(magnitude, wide.power(narrow.min_exponent()));
        self.select(is_subnormal, small, result)
    }

    pub(super) fn int_to_float(&mut self, op: FloatOp, int: Int, a: Value) -> Value {
        let is_u32_to_f32 = (op.format, op.rounding, int.ty, int.signed)
            == (F32, Rounding::Nearest, Type::B32, false);
        if is_u32_to_f32 && self.device.target.floats.misrounds_unsigned {
            // Each half converts exactly, so only the sum rounds.
            let halves = [self.and(a, 0xffff_0000_u32), self.and(a, 0xffff)];
            let halves = halves.map(|half| self.native(F32, Kind::FromInt(int), &[half]));
            return self.native(F32, Kind::Add, &halves);
        }
        if op.rounding == Rounding::Nearest
            && op.format != Bf16
            && self.device.converts(op.format, int)
        {
            self.native(op.format, Kind::FromInt(int), &[a])
        } else {
            self.soft(op, &[a])
        }
    }

    /// The native conversion stops at the largest float in range, and leaves a NaN's result open.
    pub(super) fn float_to_int(
        &mut self,
        op: FloatOp,
        int: Int,
        a: Value,
        for_nan: Value,
    ) -> Value {
        let (format, layout) = (op.format, op.format.layout());
        let saturates = self.device.target.floats.saturating_conversions
            && (format, int.ty, self.func.as_const(for_nan)) == (F32, Type::B32, Some(0));
        if saturates {
            return self.native(format, Kind::BareToInt(int), &[a]);
        }
        let value_bits = int.max().count_ones() as i32;
        // NVIDIA's compiler takes this one's low word from a conversion to u32, which saturates.
        let is_f32_to_u64 = (format, int.ty, int.signed) == (F32, Type::B64, false);
        let mut whole = if self.device.converts(format, int) && !is_f32_to_u64 {
            self.native(format, op.kind, &[a, for_nan])
        } else {
            self.soft_to_int(format, int, a)
        };
        if self.bounds(a).ceiling < value_bits {
            return whole;
        }
        if layout.precision() < value_bits {
            let limit = self.like(a, layout.power(value_bits));
            let overflows = self.relate(format, Relation::Le, limit, a);
            let max = self.like(whole, int.max());
            whole = self.select(overflows, max, whole);
        }
        let is_number = self.relate(format, Relation::Ordered, a, a);
        self.select(is_number, whole, for_nan)
    }

    pub(super) fn integral(&mut self, op: FloatOp, a: Value) -> Value {
        let (format, layout) = (op.format, op.format.layout());
        let may_miss = op.rounding == Rounding::Nearest && self.device.target.floats.misrounds_ties;
        if format == F64 || may_miss {
            return self.integral_by_addition(format, op.rounding, a);
        }
        let may_round_away = matches!(op.rounding, Rounding::Down | Rounding::Up);
        let needs_care = may_round_away && self.may_be_flushed(format, a);
        let operand = if needs_care { self.keep_nonzero(format, a) } else { a };
        let whole = self.float(op.native(), &[operand]);
        if self.device.respects_specials(format) {
            return whole;
        }
        let magnitude = self.magnitude(layout, whole);
        self.with_sign_of(layout, magnitude, a)
    }

    /// Adding 2^52 to an f64 rounds it to a whole number, as 2^23 does an f32. lavapipe's own f64
    /// instructions get ties and large numbers wrong, and GPUs add an f64 faster than they round it.
    fn integral_by_addition(&mut self, format: Format, rounding: Rounding, a: Value) -> Value {
        let layout = format.layout();
        let least_whole = self.like(a, layout.power(layout.fraction_bits as i32));
        let magnitude = self.magnitude(layout, a);
        let mut sum = self.native(format, Kind::Add, &[magnitude, least_whole]);
        let mut whole = self.native_sub(format, sum, least_whole);
        if rounding != Rounding::Nearest {
            let grows = match rounding {
                Rounding::Up => self.ge_s(a, 0),
                Rounding::Down => self.lt_s(a, 0),
                _ => self.pred(false),
            };
            let (is_under, is_over) = (self.lt_u(whole, magnitude), self.gt_u(whole, magnitude));
            let (next, previous) = (self.add(sum, 1), self.sub(sum, 1));
            let (above, below) =
                (self.select(is_under, next, sum), self.select(is_over, previous, sum));
            sum = self.select(grows, above, below);
            whole = self.native_sub(format, sum, least_whole);
        }
        let whole = self.with_sign_of(layout, whole, a);
        let has_fraction = self.lt_u(magnitude, least_whole);
        self.select(has_fraction, whole, a)
    }
}
