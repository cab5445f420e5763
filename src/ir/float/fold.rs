//! Float operations on constants, in the host's arithmetic.

use std::cmp::Ordering;

use super::{FloatOp, Format, Kind, Mode, Relation, Rounding};

impl FloatOp {
    /// The result for constant arguments, where every device must give the same bits.
    pub fn fold(self, args: &[u64]) -> Option<u64> {
        let layout = self.format.layout();
        let first = args[0];
        match self.kind {
            _ if self.mode == Mode::Flush => None,
            Kind::Neg if self.format == Format::F16x2 => Some(first ^ 0x8000_8000),
            Kind::Neg => Some(first ^ layout.sign()),
            Kind::Abs => Some(first & !layout.sign()),
            Kind::Flush if first & layout.infinity() == 0 => Some(first & layout.sign()),
            Kind::Flush => Some(first),
            Kind::Compare(relation) => {
                let order = self.format.decode(first)?.partial_cmp(&self.format.decode(args[1])?);
                Some(order.is_some_and(|order| relation.holds(order)).into())
            }
            _ => self.format.encode(self.evaluate(args)?),
        }
    }

    /// A number that rounds to the result. An f64 is wide enough that rounding an f32 sum, product,
    /// quotient or root twice does no harm.
    fn evaluate(self, args: &[u64]) -> Option<f64> {
        let arg = |index: usize| self.format.decode(args[index]);
        Some(match (self.kind, self.rounding) {
            (Kind::Integral, Rounding::Nearest) => arg(0)?.round_ties_even(),
            (Kind::Integral, Rounding::Zero) => arg(0)?.trunc(),
            (Kind::Integral, Rounding::Down) => arg(0)?.floor(),
            (Kind::Integral, Rounding::Up) => arg(0)?.ceil(),
            (_, Rounding::Zero | Rounding::Down | Rounding::Up) => return None,
            (Kind::Add, _) => arg(0)? + arg(1)?,
            (Kind::Mul, _) => arg(0)? * arg(1)?,
            (Kind::Div, _) => arg(0)? / arg(1)?,
            (Kind::Sqrt, _) => arg(0)?.sqrt(),
            (Kind::Fma, _) if self.format == Format::F64 => arg(0)?.mul_add(arg(1)?, arg(2)?),
            (Kind::Fma, _) => (arg(0)? as f32).mul_add(arg(1)? as f32, arg(2)? as f32).into(),
            (Kind::Convert(Format::F16), _) => half::f16::from_bits(args[0] as u16).into(),
            (Kind::Convert(from), _) => from.decode(args[0])?,
            (Kind::FromInt(int), _) if int.ty.bits() == 32 => {
                if int.signed {
                    int.ty.signed(args[0]) as f64
                } else {
                    args[0] as f64
                }
            }
            _ => return None,
        })
    }
}

impl Relation {
    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Lt => order.is_lt(),
            Self::Le => order.is_le(),
            Self::Ordered => true,
        }
    }
}

impl Format {
    /// The value of an F32 or an F64.
    pub fn decode(self, bits: u64) -> Option<f64> {
        match self {
            Self::F32 => Some(f32::from_bits(bits as u32).into()),
            Self::F64 => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The nearest F32 or F64. A NaN has none, since its bits would be the host's.
    pub fn encode(self, number: f64) -> Option<u64> {
        match self {
            _ if number.is_nan() => None,
            Self::F32 => Some((number as f32).to_bits().into()),
            Self::F64 => Some(number.to_bits()),
            _ => None,
        }
    }
}
