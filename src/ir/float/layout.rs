//! How floats are encoded, and what integer operations can do with that.

use super::{Format, Int, Kind, Rounding};
use crate::ir::{Builder, Type, Value};

/// A sign, a biased exponent and a fraction, in the low bits of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
    pub top: Top,
}

/// What the largest exponent encodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Top {
    /// Infinity and NaNs.
    Ieee,
    /// Numbers, and a NaN of all ones.
    OneNan,
    Numbers,
}

impl Layout {
    pub const F64: Self = Self::new(11, 52, Top::Ieee);
    pub const F32: Self = Self::new(8, 23, Top::Ieee);
    pub const TF32: Self = Self::new(8, 10, Top::Ieee);
    pub const BF16: Self = Self::new(8, 7, Top::Ieee);
    pub const F16: Self = Self::new(5, 10, Top::Ieee);
    pub const E5M2: Self = Self::new(5, 2, Top::Ieee);
    pub const E4M3: Self = Self::new(4, 3, Top::OneNan);
    pub const E3M2: Self = Self::new(3, 2, Top::Numbers);
    pub const E2M3: Self = Self::new(2, 3, Top::Numbers);
    pub const E2M1: Self = Self::new(2, 1, Top::Numbers);

    const fn new(exponent_bits: u32, fraction_bits: u32, top: Top) -> Self {
        Self { exponent_bits, fraction_bits, top }
    }

    /// The bits of a significand.
    pub fn precision(self) -> i32 {
        self.fraction_bits as i32 + 1
    }

    /// The bias, which is also the exponent of an IEEE format's largest numbers.
    pub fn max_exponent(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The exponent of the smallest normal number.
    pub fn min_exponent(self) -> i32 {
        1 - self.max_exponent()
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// All bits but the sign: the magnitude's mask, and NVIDIA's canonical NaN.
    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// Also the exponent's mask.
    pub fn infinity(self) -> u64 {
        self.sign() - self.min_normal()
    }

    pub fn min_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    pub fn is_normal(self, bits: u64) -> bool {
        (self.min_normal()..=self.max_finite()).contains(&(bits & !self.sign()))
    }

    pub fn max_finite(self) -> u64 {
        match self.top {
            Top::Ieee => self.infinity() - 1,
            Top::OneNan => self.nan() - 1,
            Top::Numbers => self.nan(),
        }
    }

    /// The bits of the normal number `2^exponent`.
    pub fn power(self, exponent: i32) -> u64 {
        ((exponent + self.max_exponent()) as u64) << self.fraction_bits
    }

    /// The exponent of a number's leading bit, or less than any such for zero.
    pub fn exponent_of(self, bits: u64) -> i32 {
        let magnitude = bits & self.nan();
        match (magnitude >> self.fraction_bits) as i32 {
            0 => self.min_exponent() - self.precision() + 64 - magnitude.leading_zeros() as i32,
            biased => biased - self.max_exponent(),
        }
    }
}

/// How [`Builder::narrow_f32`] treats the bits that it drops.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Round(Rounding),
    /// To nearest, with ties away from zero.
    TiesAway,
    /// Away from zero if adding these random bits to the dropped ones carries.
    Stochastic(Value),
}

#[derive(Clone, Copy, Debug)]
pub struct Narrowing {
    pub to: Layout,
    pub step: Step,
    /// Whether overflows and infinities give the largest finite number.
    pub finite: bool,
}

impl Builder<'_> {
    pub fn magnitude(&mut self, layout: Layout, bits: Value) -> Value {
        self.and(bits, layout.nan())
    }

    pub fn is_negative(&mut self, layout: Layout, bits: Value) -> Value {
        self.ge_u(bits, layout.sign())
    }

    pub fn is_nan(&mut self, layout: Layout, bits: Value) -> Value {
        let magnitude = self.magnitude(layout, bits);
        self.gt_u(magnitude, layout.infinity())
    }

    pub fn is_subnormal(&mut self, layout: Layout, bits: Value) -> Value {
        self.magnitude_within(layout, bits, 1..layout.min_normal())
    }

    pub fn magnitude_within(
        &mut self,
        layout: Layout,
        bits: Value,
        range: std::ops::Range<u64>,
    ) -> Value {
        // Doubling drops the sign, and devices do that and the subtraction in one instruction.
        let fills_word = layout.sign() << 1 & self.ty(bits).mask() == 0;
        let unsigned = if fills_word { self.shl(bits, 1) } else { self.magnitude(layout, bits) };
        let offset = self.sub(unsigned, range.start << u32::from(fills_word));
        self.lt_u(offset, (range.end - range.start) << u32::from(fills_word))
    }

    /// `magnitude`, whose sign is clear, with the sign of `model`.
    pub fn with_sign_of(&mut self, layout: Layout, magnitude: Value, model: Value) -> Value {
        let sign = self.and(model, layout.sign());
        self.or(magnitude, sign)
    }

    /// Rounds an f32 to a narrower layout. A NaN gives all ones but the sign.
    pub fn narrow_f32(&mut self, bits: Value, narrowing: Narrowing) -> Value {
        const FROM: Layout = Layout::F32;
        let Narrowing { to, step, finite } = narrowing;
        let magnitude = self.magnitude(FROM, bits);
        let dropped = FROM.fraction_bits - to.fraction_bits;

        // Rebias the exponent, and leave it above the fraction so that rounding carries into it.
        // Where the result is subnormal, only the leading one is left of it.
        let keeps_sign = to.exponent_bits == FROM.exponent_bits && !finite;
        let (rebiased, shift) = if to.exponent_bits == FROM.exponent_bits {
            (if keeps_sign { bits } else { magnitude }, self.b32(dropped))
        } else {
            let lowest_normal = (to.min_exponent() + FROM.max_exponent()) as u32;
            let exponent = self.shr_u(magnitude, FROM.fraction_bits);
            let exponent = self.max_u(exponent, 1);
            let exponent = self.min_u(exponent, lowest_normal);
            let excess = self.sub(exponent, 1);
            let excess = self.shl(excess, FROM.fraction_bits);
            let widest = self.b32(dropped + lowest_normal);
            let shift = self.sub(widest, exponent);
            let (mut rebiased, bounded) = (self.sub(magnitude, excess), self.min_u(shift, 31));
            // Only here does it matter how far below half a unit a number lies.
            if matches!(step, Step::Stochastic(_)) {
                let further = self.sub(shift, bounded);
                let further = self.min_u(further, 31);
                rebiased = self.shr_u(rebiased, further);
            }
            (rebiased, bounded)
        };

        let one = self.b32(1);
        let unit = self.shl(one, shift);
        let half = self.shr_u(unit, 1);
        let truncates = match step {
            Step::Round(Rounding::Zero) => self.pred(true),
            Step::Round(Rounding::Down) => self.ge_s(bits, 0),
            Step::Round(Rounding::Up) => self.lt_s(bits, 0),
            _ => self.pred(false),
        };
        let increment = match step {
            Step::Round(Rounding::Nearest) => {
                let kept = self.shr_u(rebiased, shift);
                let odd = self.and(kept, 1);
                let below_half = self.sub(half, 1);
                self.add(below_half, odd)
            }
            Step::Round(_) => {
                let below_unit = self.sub(unit, 1);
                self.select32(truncates, 0, below_unit)
            }
            Step::TiesAway => half,
            Step::Stochastic(random) => {
                let random = self.and(random, (1u32 << dropped) - 1);
                let extra = self.sub(shift, dropped);
                self.shl(random, extra)
            }
        };
        let sum = self.add(rebiased, increment);
        let mut rounded = self.shr_u(sum, shift);

        if finite {
            rounded = self.min_u(rounded, to.max_finite());
        } else if to.exponent_bits < FROM.exponent_bits {
            let is_finite = self.lt_u(magnitude, FROM.infinity());
            let stays_finite = self.and(truncates, is_finite);
            let limit = self.select32(stays_finite, to.max_finite(), to.infinity());
            rounded = self.min_u(rounded, limit);
        }
        if !keeps_sign {
            let sign = self.shr_u(bits, 31 - to.sign().ilog2());
            rounded = self.with_sign_of(to, rounded, sign);
        }
        let is_nan = self.is_nan(FROM, bits);
        self.select32(is_nan, to.nan(), rounded)
    }

    /// The f32 of a word's low bits, in a layout with a narrower exponent.
    pub fn widen_to_f32(&mut self, from: Layout, bits: Value) -> Value {
        const TO: Layout = Layout::F32;
        let magnitude = self.magnitude(from, bits);
        let aligned = self.shl(magnitude, TO.fraction_bits - from.fraction_bits);
        let normal = self.add(aligned, TO.power(-from.max_exponent()));

        let unsigned = Int { ty: Type::B32, signed: false };
        let count = self.float(Format::F32.op(Kind::FromInt(unsigned)).native(), &[magnitude]);
        let unit = self.b32(TO.power(from.min_exponent() - from.fraction_bits as i32));
        let subnormal = self.float(Format::F32.op(Kind::Mul).native(), &[count, unit]);
        let is_small = self.lt_u(magnitude, from.min_normal());
        let mut wide = self.select(is_small, subnormal, normal);

        let mut last_number = from.max_finite();
        if from.top == Top::Ieee {
            last_number = from.infinity();
            let is_infinite = self.eq(magnitude, from.infinity());
            wide = self.select32(is_infinite, TO.infinity(), wide);
        }
        let sign = self.shl(bits, 31 - from.sign().ilog2());
        let signed = self.with_sign_of(TO, wide, sign);
        let is_nan = self.gt_u(magnitude, last_number);
        self.select32(is_nan, TO.nan(), signed)
    }
}
