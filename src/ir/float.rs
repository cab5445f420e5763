//! Floating-point operations, on the bits of their operands.
//!
//! An operation gives IEEE 754's result, and any NaN where that is a NaN. Legalising builds that
//! result from the device's own instructions, and leaves only [`Mode::Native`] operations.

mod fold;
mod layout;

pub use layout::{Layout, Narrowing, Step, Top};

use super::Type::{self, B32, B64, Pred};
use super::{Builder, Function, Op, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatOp {
    pub kind: Kind,
    pub format: Format,
    pub rounding: Rounding,
    pub mode: Mode,
    /// Whether an `Add` or a `Mul` may become half of an `Fma`.
    pub fusable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Add,
    Mul,
    Fma,
    Neg,
    Abs,
    /// Zero of the same sign for a subnormal, and otherwise the operand.
    Flush,
    /// Clamps to the range from +0 to 1. A NaN gives +0.
    Saturate,
    /// -0 is less than +0, and a NaN gives way to a number.
    Min,
    Max,
    /// This and the kinds below take only F32 and F64, unless they say otherwise.
    Div,
    Sqrt,
    /// Rounds to a whole number.
    Integral,
    /// False if either operand is a NaN.
    Compare(Relation),
    /// From this format: F32 or F64 to any other, or F16 to F32. F16x2 is made of two F32s, the low
    /// one first. An F16 operand's upper bits are ignored.
    Convert(Format),
    /// Also gives Bf16.
    FromInt(Int),
    /// Rounds toward zero and saturates. The second operand is the result for a NaN.
    ToInt(Int),
    /// The device's own conversion of an F32 to a B32, with no clamp before it. Only passes make
    /// this, and only finishing has it.
    BareToInt(Int),
    Estimate(Estimate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F16,
    /// Two F16s in a word, for `Add`, `Mul`, `Fma` and `Neg`.
    F16x2,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Ties go to even.
    Nearest,
    Zero,
    Down,
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Exact,
    /// As if each operand and the result went through [`Kind::Flush`]. For arithmetic,
    /// comparisons and estimates.
    Flush,
    /// The device's instruction, which may flush subnormals or round an `Fma` twice.
    Native,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Eq,
    Ne,
    Lt,
    Le,
    /// Holds for any two numbers.
    Ordered,
}

/// An integer type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Int {
    pub ty: Type,
    pub signed: bool,
}

/// An F32 function, within the bounds of PTX's `.approx` forms. `Rcp` and `Rsqrt` also take F64,
/// for which they are good to 20 bits and always flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Estimate {
    Rcp,
    /// `div.approx`, which gives zero for a divisor above 2^126.
    QuickDiv,
    Div,
    Sqrt,
    Rsqrt,
    Exp2,
    Log2,
    Sin,
    Cos,
    Tanh,
}

/// One of PTX's comparisons of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    relation: Relation,
    swapped: bool,
    negated: bool,
}

impl Comparison {
    pub const NAMED: [(&str, Self); 14] = {
        const fn of(relation: Relation, swapped: bool, negated: bool) -> Comparison {
            Comparison { relation, swapped, negated }
        }
        use Relation::{Eq, Le, Lt, Ne, Ordered};
        [
            ("eq", of(Eq, false, false)),
            ("ne", of(Ne, false, false)),
            ("lt", of(Lt, false, false)),
            ("le", of(Le, false, false)),
            ("gt", of(Lt, true, false)),
            ("ge", of(Le, true, false)),
            ("equ", of(Ne, false, true)),
            ("neu", of(Eq, false, true)),
            ("ltu", of(Le, true, true)),
            ("leu", of(Lt, true, true)),
            ("gtu", of(Le, false, true)),
            ("geu", of(Lt, false, true)),
            ("num", of(Ordered, false, false)),
            ("nan", of(Ordered, false, true)),
        ]
    };
    pub const GE: Self = Self::NAMED[5].1;
}

impl Int {
    pub fn max(self) -> u64 {
        self.ty.mask() >> u32::from(self.signed)
    }
}

impl Format {
    /// The layout of one element.
    pub fn layout(self) -> Layout {
        match self {
            Self::F16 | Self::F16x2 => Layout::F16,
            Self::Bf16 => Layout::BF16,
            Self::F32 => Layout::F32,
            Self::F64 => Layout::F64,
        }
    }

    pub fn ty(self) -> Type {
        if self == Self::F64 { B64 } else { B32 }
    }

    /// The exact operation on this format, rounding to nearest.
    pub fn op(self, kind: Kind) -> FloatOp {
        let (rounding, mode) = (Rounding::Nearest, Mode::Exact);
        FloatOp { kind, format: self, rounding, mode, fusable: false }
    }
}

impl FloatOp {
    pub fn rounded(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    pub fn flushing_if(self, ftz: bool) -> Self {
        if ftz { Self { mode: Mode::Flush, ..self } } else { self }
    }

    pub fn native(self) -> Self {
        Self { mode: Mode::Native, fusable: false, ..self }
    }

    pub fn arg_types(self) -> &'static [Type] {
        let own = self.format.ty();
        let (ty, count) = match self.kind {
            Kind::Fma => (own, 3),
            Kind::Add | Kind::Mul | Kind::Div | Kind::Min | Kind::Max | Kind::Compare(_) => {
                (own, 2)
            }
            Kind::Estimate(Estimate::Div | Estimate::QuickDiv) => (own, 2),
            Kind::Convert(from) => (from.ty(), if self.format == Format::F16x2 { 2 } else { 1 }),
            Kind::FromInt(int) => (int.ty, 1),
            Kind::ToInt(int) if int.ty == own => (own, 2),
            Kind::ToInt(_) => return if own == B64 { &[B64, B32] } else { &[B32, B64] },
            _ => (own, 1),
        };
        if ty == B64 { &[B64; 3][..count] } else { &[B32; 3][..count] }
    }

    pub fn result_type(self) -> Type {
        match self.kind {
            Kind::Compare(_) => Pred,
            Kind::ToInt(int) => int.ty,
            _ => self.format.ty(),
        }
    }
}

impl Function {
    /// The float operation and arguments that give `value`, if one does.
    pub fn float_producer(&self, value: Value) -> Option<(FloatOp, &[Value])> {
        match self.producer(value)? {
            (Op::Float(op), args) => Some((op, args)),
            _ => None,
        }
    }
}

impl Builder<'_> {
    /// The device's own fma, for where PTX leaves rounding and subnormals open, as it does in `mma`.
    pub fn fma_f32(&mut self, a: Value, b: Value, c: Value) -> Value {
        self.float(Format::F32.op(Kind::Fma).native(), &[a, b, c])
    }

    /// The device's own sum. See [`Self::fma_f32`].
    pub fn add_f32(&mut self, a: Value, b: Value) -> Value {
        self.float(Format::F32.op(Kind::Add).native(), &[a, b])
    }

    /// The exact value of the low 16 bits.
    pub fn f16_to_f32(&mut self, bits: Value) -> Value {
        self.float(Format::F32.op(Kind::Convert(Format::F16)), &[bits])
    }

    /// The exact F32 of a word's low F16 or Bf16. Wider formats stay as they are.
    pub fn promote(&mut self, format: Format, bits: Value) -> (Format, Value) {
        match format {
            Format::F16 | Format::F16x2 => (Format::F32, self.f16_to_f32(bits)),
            Format::Bf16 => (Format::F32, self.shl(bits, 16)),
            Format::F32 | Format::F64 => (format, bits),
        }
    }

    /// Applies `.ftz` to a scalar if `ftz` is set.
    pub fn flush_if(&mut self, ftz: bool, format: Format, bits: Value) -> Value {
        if ftz { self.float(format.op(Kind::Flush), &[bits]) } else { bits }
    }

    /// Compares two scalars of any format.
    pub fn compare_floats(
        &mut self,
        comparison: Comparison,
        format: Format,
        ftz: bool,
        operands: [Value; 2],
    ) -> Value {
        let is_f32 = format == Format::F32;
        let [(wide, a), (_, b)] = operands.map(|bits| {
            let bits = self.flush_if(ftz && !is_f32, format, bits);
            self.promote(format, bits)
        });
        let args = if comparison.swapped { [b, a] } else { [a, b] };
        let op = wide.op(Kind::Compare(comparison.relation)).flushing_if(ftz && is_f32);
        let holds = self.float(op, &args);
        if comparison.negated { self.not(holds) } else { holds }
    }
}
