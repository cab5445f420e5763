//! Calls into `shaders/soft_float.wgsl`.

use smallvec::smallvec;

use super::Legalizer;
use crate::ir::Type::{self, B32, B64, Pred};
use crate::ir::float::{FloatOp, Format, Int, Kind, Rounding};
use crate::ir::{Routine, Value, Values};

const fn routine(name: &'static str, params: &'static [Type]) -> Routine {
    Routine { name, params, results: &[B64] }
}

static ADD: Routine = routine("soft_add", &[B32, B32, B64, B64]);
static MUL: Routine = routine("soft_mul", &[B32, B32, B64, B64]);
static NARROW_FMA: Routine = routine("soft_narrow_fma", &[B32, B32, B64, B64, B64]);
static FMA: Routine = routine("soft_fma", &[B32, B32, B64, B64, B64]);
static DIV: Routine = routine("soft_div", &[B32, B32, B64, B64]);
static SQRT: Routine = routine("soft_sqrt", &[B32, B32, B64]);
static INTEGRAL: Routine = routine("soft_integral", &[B32, B32, B64]);
static CONVERT: Routine = routine("soft_convert", &[B32, B32, B32, B64]);
static FROM_INT: Routine = routine("soft_from_int", &[B32, B32, Pred, B64]);
static TO_INT: Routine = routine("soft_to_int", &[B32, B64, B64, B64]);

impl Legalizer<'_> {
    /// An operation that always runs in software.
    pub(super) fn soft(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let rounding = match op.rounding {
            Rounding::Nearest => "",
            Rounding::Zero | Rounding::Down | Rounding::Up => " with directed rounding",
        };
        let what = match op.kind {
            Kind::Add | Kind::Mul | Kind::Fma => "arithmetic",
            Kind::Div => "division",
            Kind::Sqrt => "square root",
            _ => "conversion",
        };
        self.note_emulated(op.format, &format!("{what}{rounding}, in integers"));
        self.call_soft(op, args)
    }

    /// `usual` where `is_right` holds, and otherwise the operation in software.
    pub(super) fn or_soft(
        &mut self,
        is_right: Value,
        usual: Value,
        op: FloatOp,
        args: &[Value],
    ) -> Value {
        let is_wrong = self.not(is_right);
        self.unless(is_wrong, usual, |it| it.call_soft(op, args))
    }

    fn call_soft(&mut self, op: FloatOp, args: &[Value]) -> Value {
        let signed = matches!(op.kind, Kind::FromInt(Int { signed: true, .. }));
        let wide: Values = args.iter().map(|&arg| self.widen(arg, signed)).collect();
        let (routine, operands): (_, Values) = match op.kind {
            Kind::Add => (&ADD, wide),
            Kind::Mul => (&MUL, wide),
            Kind::Fma if op.format != Format::F64 => (&NARROW_FMA, wide),
            Kind::Fma => (&FMA, wide),
            Kind::Div => (&DIV, wide),
            Kind::Sqrt => (&SQRT, wide),
            Kind::Integral => (&INTEGRAL, wide),
            Kind::Convert(from) => (&CONVERT, smallvec![self.format_code(from), wide[0]]),
            Kind::FromInt(_) => {
                let negative = if signed { self.lt_s(args[0], 0) } else { self.pred(false) };
                (&FROM_INT, smallvec![negative, wide[0]])
            }
            kind => unreachable!("{kind:?} needs no rounding"),
        };
        let rounding = match op.rounding {
            Rounding::Nearest => 0,
            Rounding::Zero => 1,
            Rounding::Down => 2,
            Rounding::Up => 3,
        };
        let settings = [self.format_code(op.format), self.b32(rounding)];
        let result = self.call(routine, &[&settings, &operands[..]].concat());
        if op.format.ty() == B64 { result } else { self.low(result) }
    }

    /// [`Kind::ToInt`] of a float that is not a NaN.
    pub(super) fn soft_to_int(&mut self, format: Format, int: Int, a: Value) -> Value {
        let above = int.max();
        let below = if int.signed { above + 1 } else { 0 };
        let args =
            [self.format_code(format), self.b64(below), self.b64(above), self.widen(a, false)];
        let result = self.call(&TO_INT, &args);
        if int.ty == B64 { result } else { self.low(result) }
    }

    fn format_code(&mut self, format: Format) -> Value {
        let layout = format.layout();
        self.b32(layout.exponent_bits << 8 | layout.fraction_bits)
    }

    fn widen(&mut self, value: Value, signed: bool) -> Value {
        match self.ty(value) {
            B64 => value,
            _ if signed => self.sign_extend(value),
            _ => self.zero_extend(value),
        }
    }
}
