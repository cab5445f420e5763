//! `.ftz`. NVIDIA's GPUs flush a result that would be below the least normal number if the exponent
//! had no lower limit, even where rounding it as a subnormal would reach that number.

use super::bounds::constant_exponent;
use super::{Device, Legalizer};
use crate::ir::float::{FloatOp, Format, Kind, Mode, Rounding};
use crate::ir::{Function, Op, Value, Values};
use crate::target::{Finishing, Target};

/// The target to compile a kernel for. A shader keeps f32 subnormals or flushes them throughout,
/// and the other behaviour costs several instructions each time, so this follows the majority.
pub fn choose_subnormal_mode(func: &Function, target: &Target) -> Target {
    let (mut flushing, mut keeping) = (0, 0);
    for inst in func.reachable_insts() {
        if let Op::Float(op) = func.insts[inst].op
            && op.format == Format::F32
            && matches!(op.kind, Kind::Add | Kind::Mul | Kind::Fma)
        {
            flushing += usize::from(op.mode == Mode::Flush);
            keeping += usize::from(op.mode == Mode::Exact);
        }
    }
    let mut target = target.clone();
    // Restoring a subnormal takes a branch, so it is the dearer of the two.
    if target.floats.f32_flushes && (!target.floats.f32_subnormals || flushing > 3 * keeping) {
        target.floats.f32_subnormals = false;
        target.finishing = target.finishing.map(Finishing::flushing_f32);
    }
    target
}

impl Device<'_> {
    fn flushes_f32(self) -> bool {
        self.target.floats.f32_flushes && !self.target.floats.f32_subnormals
    }
}

impl Legalizer<'_> {
    pub(super) fn flush(&mut self, format: Format, a: Value) -> Value {
        if self.device.fast_math || (format == Format::F32 && !self.may_be_subnormal(a)) {
            return a;
        }
        let layout = format.layout();
        let exponent = self.and(a, layout.infinity());
        let is_small = self.eq(exponent, 0);
        let zero = self.and(a, layout.sign());
        self.select(is_small, zero, a)
    }

    /// An F32 or F16 operation in [`Mode::Flush`], or an estimate.
    pub(super) fn flushing(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let (format, layout) = (op.format, op.format.layout());
        let plain = FloatOp { mode: Mode::Exact, ..op };
        let is_one_instruction = (format, op.rounding) == (Format::F32, Rounding::Nearest)
            && match op.kind {
                Kind::Add | Kind::Mul => true,
                Kind::Fma => self.has_fma(format),
                Kind::Compare(_) => self.device.respects_specials(format),
                _ => false,
            };
        if let Kind::Estimate(function) = op.kind {
            return self.estimate(op, function, args);
        }
        if self.device.fast_math {
            return self.exact(plain, args);
        }
        if is_one_instruction && self.device.flushes_f32() && !self.may_be_folded(op.kind, args) {
            return self.native(format, op.kind, args);
        }
        if matches!(op.kind, Kind::Compare(_)) && self.has_normal_constant(format, args) {
            return self.exact(plain, args);
        }

        let args: Values = args.iter().map(|&a| self.nearest(format, Kind::Flush, &[a])).collect();
        let compute = |it: &mut Legalizer, args: &[Value]| {
            if is_one_instruction {
                it.native(format, op.kind, args)
            } else {
                it.exact(plain, args)
            }
        };
        let result = compute(self, &args);
        let cannot_underflow = format != Format::F16
            && self.table.of_result(self.func, plain, &args).floor >= layout.min_exponent();
        if cannot_underflow || matches!(op.kind, Kind::Compare(_)) {
            return result;
        }
        if op.kind == Kind::Add {
            // A sum this small is exact.
            return self.flush(format, result);
        }

        // Twice the result has room to round as a normal number.
        let settle = |it: &mut Legalizer| {
            let mut doubled = args.clone();
            for term in doubled.iter_mut().step_by(2) {
                let twice = [*term; 2];
                *term = if is_one_instruction {
                    it.native(format, Kind::Add, &twice)
                } else {
                    it.nearest(format, Kind::Add, &twice)
                };
            }
            let twice = compute(it, &doubled);
            let is_small = it.magnitude_within(layout, twice, 0..2 * layout.min_normal());
            let zero = it.and(result, layout.sign());
            it.select(is_small, zero, result)
        };
        if is_one_instruction {
            return settle(self);
        }
        let flushed = self.flush(format, result);
        let magnitude = self.magnitude(layout, result);
        let is_borderline = self.eq(magnitude, layout.min_normal());
        self.unless(is_borderline, flushed, settle)
    }

    /// Whether a driver might evaluate the operation itself, or drop it as an identity, and so
    /// flush nothing.
    fn may_be_folded(&self, kind: Kind, args: &[Value]) -> bool {
        let layout = Format::F32.layout();
        let is_special = |bits: u64| match (kind, bits & layout.nan()) {
            (Kind::Compare(_), 0) => false,
            (Kind::Mul, magnitude) if magnitude == layout.power(0) => true,
            (_, magnitude) => magnitude < layout.min_normal(),
        };
        let constants = || args.iter().map(|&arg| self.func.as_const(arg));
        constants().all(|it| it.is_some()) || constants().flatten().any(is_special)
    }

    /// Zero and a subnormal compare alike with such an operand.
    pub(super) fn has_normal_constant(&self, format: Format, args: &[Value]) -> bool {
        let mut exponents = args.iter().filter_map(|&arg| constant_exponent(self.func, arg));
        exponents.any(|exponent| exponent >= format.layout().min_exponent())
    }
}
