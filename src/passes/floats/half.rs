//! Arithmetic on 16-bit floats. Without the device's own it goes by way of f32, whose significand
//! is more than twice as long, so that rounding a sum or product twice does no harm.

use super::Legalizer;
use crate::ir::float::Format::{self, Bf16, F16, F16x2, F32};
use crate::ir::float::{FloatOp, Kind};
use crate::ir::{Value, Values};

impl Legalizer<'_> {
    /// `Add`, `Mul`, `Fma`, `Min` or `Max`.
    pub(super) fn half_arithmetic(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let (format, kind) = (op.format, op.kind);
        let target = self.device.target;
        let is_arithmetic = !matches!(kind, Kind::Min | Kind::Max);
        // An unfinished shader's compiler may keep more precision between f16 operations, or
        // assume finite ones, so only finished code and fast math use them.
        let respects_specials = target.finishing.is_some_and(|it| it.special_value_preserve[0]);
        let is_exact = target.floats.exact_f16_arithmetic && respects_specials;
        if is_arithmetic && format != Bf16 && target.f16 && (is_exact || self.device.fast_math) {
            // A scalar's upper half is zero, and stays so.
            return self.native(F16x2, kind, args);
        }

        self.note_emulated(format, "arithmetic, in f32");
        if format == F16x2 {
            let highs: Values = args.iter().map(|&pair| self.shr_u(pair, 16)).collect();
            let results = [args, &highs].map(|elements| self.in_f32(F16, kind, elements));
            return self.nearest(format, Kind::Convert(F32), &results);
        }
        if let Some((kind, args)) = self.simpler_than_fma(op, args) {
            return self.nearest(format, kind, &args);
        }
        let wide = if (format, kind) == (Bf16, Kind::Fma) {
            self.bf16_fma(args)
        } else {
            self.in_f32(format, kind, args)
        };
        self.nearest(format, Kind::Convert(F32), &[wide])
    }

    /// An f32 that rounds to the result. A bf16 has an f32's range, so a product may not be exact
    /// there, except inside an fma.
    fn bf16_fma(&mut self, args: &[Value]) -> Value {
        let wide = self.widen_all(Bf16, args);
        if self.device.fuses(F32) && self.device.keeps_subnormals(F32) && !self.device.fast_math {
            return self.fused_to_odd(&wide);
        }
        let odd = self.fma_to_odd(F32, &wide);
        let is_right = self.errors_are_exact(F32, Kind::Fma, &wide);
        let is_wrong = self.not(is_right);
        self.unless(is_wrong, odd, |it| {
            let exact = it.soft(Bf16.op(Kind::Fma), args);
            it.shl(exact, 16)
        })
    }

    /// Code for sm_80, which has no other bf16 arithmetic, writes sums and products as fmas.
    fn simpler_than_fma(&self, op: FloatOp, args: &[Value]) -> Option<(Kind, [Value; 2])> {
        let layout = op.format.layout();
        let &[a, b, c] = args else { return None };
        if self.func.as_const(b) == Some(layout.power(0)) {
            return Some((Kind::Add, [a, c]));
        }
        (self.func.as_const(c) == Some(layout.sign())).then_some((Kind::Mul, [a, b]))
    }

    /// An f32 that rounds to the result.
    fn in_f32(&mut self, format: Format, kind: Kind, args: &[Value]) -> Value {
        let wide = self.widen_all(format, args);
        if kind == Kind::Fma { self.fma_to_odd(F32, &wide) } else { self.nearest(F32, kind, &wide) }
    }

    fn widen_all(&mut self, format: Format, args: &[Value]) -> Values {
        let widen = |&bits: &Value| match format {
            Bf16 => self.shl(bits, 16),
            _ => self.nearest(F32, Kind::Convert(F16), &[bits]),
        };
        args.iter().map(widen).collect()
    }
}
