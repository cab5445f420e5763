//! Builds exact float operations from a device's own.
//!
//! [`Legalizer::exact`] gives any operation's result. It uses one native instruction where the
//! target and the operands' [`bounds`] allow, else a short sequence, and for the rest a routine in
//! `shaders/soft_float.wgsl`, behind a rarely taken branch where a cheap test exists.

mod assumptions;
mod bounds;
mod compare;
mod contract;
mod convert;
mod directed;
mod divide;
mod estimate;
mod flush;
mod guard;
mod half;
mod outline;
mod roll;
mod series;
mod soft;
mod speculate;
mod subnormal;
#[cfg(test)]
mod tests;

use std::ops::{Deref, DerefMut};

pub use contract::contract;
pub use flush::choose_subnormal_mode;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use self::bounds::{Bounds, Table};
use self::guard::Origin;
use self::outline::Outliner;
use crate::ir::float::{FloatOp, Format, Int, Kind, Layout, Mode, Rounding};
use crate::ir::{Binary, Builder, Function, Op, Type, Value, fold, map_values};
use crate::target::{Options, Target};

/// Leaves only native float operations that the target has.
pub fn legalize(func: &mut Function, target: &Target, options: &Options) {
    let device = Device { target, fast_math: options.fast_math };
    roll::run(func, device);
    let table = speculate::run(func, device);
    let mut outliner = Outliner::after(func.subroutines.clone());
    for (subroutine, mut data) in std::mem::take(&mut func.subroutines) {
        expand_all(&mut data.body, device, Table::default(), &mut outliner);
        guard::place_in_subroutine(&mut data.body, device, Origin::Opaque);
        for note in data.body.notes.drain(..) {
            func.note(note.topic, note.text, note.span);
        }
        outliner.subroutines[subroutine] = data;
    }
    expand_all(func, device, table, &mut outliner);
    guard::place(func, device);
    func.subroutines = outliner.subroutines;
}

fn expand_all(func: &mut Function, device: Device, mut table: Table, outliner: &mut Outliner) {
    // The bits of a NaN matter only outside float operations, so those skip `keep_nan`.
    let mut magnitudes = FxHashMap::default();
    let has_bounds = |op| matches!(op, Op::Float(_) | Op::Select);
    Builder::rewrite_where(func, has_bounds, |b, _, inst| match inst.op {
        Op::Float(op) if op.mode != Mode::Native => {
            let builder = Builder { func: b.func, block: b.block, span: b.span };
            let mut legalizer = Legalizer { builder, device, table: &mut table, outliner };
            let args = map_values(&inst.args, |arg| *magnitudes.get(&arg).unwrap_or(&arg));
            let mut result = legalizer.exact(op, &args);
            if op == Format::F64.op(Kind::Abs) {
                let magnitude = result;
                result = legalizer.keep_nan(inst.args[0], magnitude);
                magnitudes.insert(result, magnitude);
            }
            b.block = legalizer.block;
            Some(smallvec![result])
        }
        _ => {
            table.record_inst(b.func, inst);
            None
        }
    });
}

/// The `x` of a value that is `x op constant`.
fn operand_of(func: &Function, value: Value, op: Binary, constant: u64) -> Option<Value> {
    let (found, &[inner, bits]) = func.producer(value)? else { return None };
    (found == Op::Binary(op) && func.as_const(bits) == Some(constant)).then_some(inner)
}

/// What a value is the negation of.
fn negation_of(func: &Function, layout: Layout, value: Value) -> Option<Value> {
    operand_of(func, value, Binary::Xor, layout.sign())
}

/// What a value is the magnitude of.
fn signed_form_of(func: &Function, layout: Layout, value: Value) -> Option<Value> {
    operand_of(func, value, Binary::And, layout.nan())
}

/// What can be relied on. Fast math takes the device's answer wherever it has one.
#[derive(Clone, Copy)]
struct Device<'a> {
    target: &'a Target,
    fast_math: bool,
}

impl Device<'_> {
    fn has(self, format: Format) -> bool {
        format != Format::F64 || self.target.f64
    }

    /// Whether there is an instruction that converts between these.
    fn converts(self, format: Format, int: Int) -> bool {
        self.has(format) && (int.ty == Type::B32 || self.target.int64)
    }

    fn keeps_subnormals(self, format: Format) -> bool {
        let floats = self.target.floats;
        self.fast_math
            || if format == Format::F64 { floats.f64_subnormals } else { floats.f32_subnormals }
    }

    fn may_flush(self, format: Format) -> bool {
        self.has(format) && !self.keeps_subnormals(format)
    }

    fn fuses(self, format: Format) -> bool {
        let floats = self.target.floats;
        self.has(format)
            && if format == Format::F64 { floats.f64_fused_fma } else { floats.f32_fused_fma }
    }

    fn keeps_chains(self, format: Format) -> bool {
        format == Format::F32 && self.target.floats.keeps_fma_chains
    }

    /// Whether the driver's compiler respects NaNs, infinities and the sign of zero.
    fn respects_specials(self, format: Format) -> bool {
        let width = if format == Format::F64 { 2 } else { 1 };
        let promised = self.target.finishing.is_some_and(|it| it.special_value_preserve[width]);
        self.has(format) && (promised || self.fast_math)
    }
}

/// A builder of exact operations. What it appends is native.
struct Legalizer<'a> {
    builder: Builder<'a>,
    device: Device<'a>,
    table: &'a mut Table,
    outliner: &'a mut Outliner,
}

impl<'a> Deref for Legalizer<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        &self.builder
    }
}

impl DerefMut for Legalizer<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}

impl Legalizer<'_> {
    fn exact(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let constant = |arg| self.func.as_const(arg);
        if let Some(bits) = fold::evaluate_known(self.func, Op::Float(op), args, constant) {
            return self.func.constant(op.result_type(), bits);
        }
        let result = self.outlined_if_repeated(op, args, |it, args| match op.mode {
            Mode::Flush => it.flushing(op, args),
            _ => it.expand(op, args),
        });
        self.table.record(self.builder.func, op, args, result);
        result
    }

    /// [`Self::exact`], rounding to nearest.
    fn nearest(&mut self, format: Format, kind: Kind, args: &[Value]) -> Value {
        self.exact(format.op(kind), args)
    }

    fn expand(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let format = op.format;
        let is_half = matches!(format, Format::F16 | Format::F16x2 | Format::Bf16);
        match op.kind {
            Kind::Neg if format == Format::F16x2 => self.xor(args[0], 0x8000_8000u32),
            Kind::Neg => self.xor(args[0], format.layout().sign()),
            Kind::Abs => self.magnitude(format.layout(), args[0]),
            Kind::Flush => self.flush(format, args[0]),
            Kind::Saturate => self.saturate(format, args[0]),
            Kind::Convert(from) => self.convert(op, from, args),
            Kind::FromInt(int) => self.int_to_float(op, int, args[0]),
            _ if is_half => self.half_arithmetic(op, args),
            Kind::Min | Kind::Max => self.extremum(op, args[0], args[1]),
            Kind::Compare(relation) => self.relate(format, relation, args[0], args[1]),
            Kind::ToInt(int) => self.float_to_int(op, int, args[0], args[1]),
            Kind::BareToInt(_) => self.float(op.native(), args),
            Kind::Estimate(function) => self.estimate(op, function, args),
            _ if !self.device.has(format) => self.soft(op, args),
            Kind::Integral => self.integral(op, args[0]),
            Kind::Div | Kind::Sqrt => self.quotient_or_root(op, args),
            _ if op.rounding != Rounding::Nearest => self.directed(op, args),
            Kind::Fma if !self.has_fma(format) => self.unfused_fma(op, args),
            Kind::Add | Kind::Mul | Kind::Fma => self.arithmetic(op, args),
        }
    }

    fn has_fma(&self, format: Format) -> bool {
        self.device.fast_math || self.device.fuses(format)
    }

    /// `abs.f64` passes a NaN through, made quiet and with its sign.
    fn keep_nan(&mut self, a: Value, magnitude: Value) -> Value {
        let layout = Format::F64.layout();
        let is_nan = self.is_nan(layout, a);
        let quiet = self.or(a, layout.min_normal() / 2);
        self.select(is_nan, quiet, magnitude)
    }

    fn native(&mut self, format: Format, kind: Kind, args: &[Value]) -> Value {
        let takes_modifiers = matches!(format, Format::F32 | Format::F64)
            && !matches!(kind, Kind::FromInt(_) | Kind::ToInt(_) | Kind::Convert(_))
            && self.device.respects_specials(format);
        let operand = |arg| if takes_modifiers { self.modified(format, arg) } else { arg };
        let args = map_values(args, operand);
        self.float(format.op(kind).native(), &args)
    }

    /// An operand whose sign is changed by native `Neg` and `Abs` instead of bit operations. Alone
    /// those might flush it, but a driver folds them into the instruction that follows.
    fn modified(&mut self, format: Format, operand: Value) -> Value {
        let negated = negation_of(self.func, format.layout(), operand);
        let mut value = negated.unwrap_or(operand);
        if let Some(signed) = signed_form_of(self.func, format.layout(), value) {
            value = self.float(format.op(Kind::Abs).native(), &[signed]);
        }
        if negated.is_some() { self.float(format.op(Kind::Neg).native(), &[value]) } else { value }
    }

    fn negate(&mut self, format: Format, a: Value) -> Value {
        self.nearest(format, Kind::Neg, &[a])
    }

    fn native_sub(&mut self, format: Format, a: Value, b: Value) -> Value {
        let negated = self.negate(format, b);
        self.native(format, Kind::Add, &[a, negated])
    }

    /// The constant nearest to `number`.
    fn number(&mut self, format: Format, number: f64) -> Value {
        let bits = format.encode(number).expect("an f32 or f64 number");
        self.func.constant(format.ty(), bits)
    }

    /// The native product of `a` and a constant.
    fn times(&mut self, format: Format, a: Value, factor: f64) -> Value {
        let factor = self.number(format, factor);
        self.native(format, Kind::Mul, &[a, factor])
    }

    /// `usual`, or where `is_rare` holds what `rare` builds behind a branch.
    fn unless(
        &mut self,
        is_rare: Value,
        usual: Value,
        rare: impl FnOnce(&mut Legalizer) -> Value,
    ) -> Value {
        let (device, table, outliner) = (self.device, &mut *self.table, &mut *self.outliner);
        let rare_arm = |b: &mut Builder| {
            let builder = Builder { func: b.func, block: b.block, span: b.span };
            let mut legalizer = Legalizer { builder, device, table, outliner };
            let result = rare(&mut legalizer);
            b.block = legalizer.block;
            smallvec![result]
        };
        self.builder.if_else(is_rare, rare_arm, |_| smallvec![usual])[0]
    }

    fn bounds(&self, value: Value) -> Bounds {
        self.table.get(self.func, value)
    }

    fn may_be_subnormal(&self, value: Value) -> bool {
        self.bounds(value).floor < bounds::layout_of(self.func, value).min_exponent()
    }

    /// Whether the device might read an F32 or F64 as zero when it is not.
    fn may_be_flushed(&self, format: Format, value: Value) -> bool {
        !self.device.keeps_subnormals(format) && self.may_be_subnormal(value)
    }

    fn note_emulated(&mut self, format: Format, what: &str) {
        let text = format!("{format:?} {what}").to_lowercase();
        let span = self.span;
        self.func.note("emulated", text, span);
    }
}
