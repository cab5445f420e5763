//! What is known of one value: some of its bits, and its range read both ways.

use crate::ir::{Type, Unary};

/// Inclusive bounds, wide enough that sums of 64-bit numbers do not wrap.
pub type Range = (i128, i128);

/// How bits are read as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Unsigned,
    Signed,
}

impl Sign {
    pub fn read(self, ty: Type, bits: u64) -> i128 {
        match self {
            Self::Unsigned => (bits & ty.mask()).into(),
            Self::Signed => ty.signed(bits).into(),
        }
    }

    /// The least and greatest numbers of a type.
    pub fn limits(self, ty: Type) -> Range {
        let mask = i128::from(ty.mask());
        match self {
            Self::Unsigned => (0, mask),
            Self::Signed => (!(mask >> 1), mask >> 1),
        }
    }

    pub fn extension(self) -> Unary {
        match self {
            Self::Unsigned => Unary::ZeroExtend,
            Self::Signed => Unary::SignExtend,
        }
    }

    /// Whether every number of the range is one of the type's.
    pub fn holds(self, ty: Type, (low, high): Range) -> bool {
        let (least, greatest) = self.limits(ty);
        least <= low && high <= greatest
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fact {
    /// Every bit of the type. A narrower field would stall each copy of a new fact.
    pub mask: u64,
    pub zeros: u64,
    pub ones: u64,
    pub unsigned: (u64, u64),
    pub signed: (i64, i64),
}

/// How a B64 follows from its low word.
#[derive(Clone, Copy)]
pub enum HighWord {
    Constant(u32),
    Sign,
}

/// The lowest `count` bits.
pub fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// Every bit up to the highest that is set.
pub fn fill_down(bits: u64) -> u64 {
    u64::MAX.unbounded_shr(bits.leading_zeros())
}

impl Fact {
    pub fn any(ty: Type) -> Self {
        let (mask, greatest) = (ty.mask(), (ty.mask() >> 1) as i64);
        Self { mask, zeros: 0, ones: 0, unsigned: (0, mask), signed: (!greatest, greatest) }
    }

    pub fn constant(ty: Type, bits: u64) -> Self {
        let (ones, signed) = (bits & ty.mask(), ty.signed(bits));
        Self {
            mask: ty.mask(),
            zeros: !bits & ty.mask(),
            ones,
            unsigned: (ones, ones),
            signed: (signed, signed),
        }
    }

    pub fn ty(&self) -> Type {
        match self.mask {
            1 => Type::Pred,
            u64::MAX => Type::B64,
            _ => Type::B32,
        }
    }

    pub fn is_any(&self) -> bool {
        *self == Self::any(self.ty())
    }

    pub fn as_const(&self) -> Option<u64> {
        (self.unsigned.0 == self.unsigned.1).then_some(self.unsigned.0)
    }

    pub fn range(&self, sign: Sign) -> Range {
        match sign {
            Sign::Unsigned => (self.unsigned.0.into(), self.unsigned.1.into()),
            Sign::Signed => (self.signed.0.into(), self.signed.1.into()),
        }
    }

    /// The bits that may be set.
    pub fn possible(&self) -> u64 {
        !self.zeros & self.mask
    }

    pub fn known(&self) -> u64 {
        self.zeros | self.ones
    }

    /// Whether the value is its low word, extended in this way.
    pub fn fits_word(&self, sign: Sign) -> bool {
        sign.holds(Type::B32, self.range(sign))
    }

    pub fn high_word(&self) -> Option<HighWord> {
        if self.known() >> 32 == u32::MAX.into() {
            return Some(HighWord::Constant((self.ones >> 32) as u32));
        }
        self.fits_word(Sign::Signed).then_some(HighWord::Sign)
    }

    pub fn with_bits(mut self, zeros: u64, ones: u64) -> Self {
        self.zeros |= zeros & self.mask;
        self.ones |= ones & self.mask;
        self
    }

    /// Adds that the value is some number of the range, wrapped to the type.
    #[inline]
    pub fn within(self, (low, high): Range) -> Self {
        let mask = self.mask;
        if low > high || high.abs_diff(low) > mask.into() {
            return self;
        }
        self.between((low as u64 & mask, high as u64 & mask))
    }

    /// Adds that counting up from `low`, and wrapping, reaches the value no later than `high`.
    #[inline]
    fn between(mut self, (low, high): (u64, u64)) -> Self {
        if low <= high {
            self.unsigned = (self.unsigned.0.max(low), self.unsigned.1.min(high));
        }
        let (low, high) = (self.ty().signed(low), self.ty().signed(high));
        if low <= high {
            self.signed = (self.signed.0.max(low), self.signed.1.min(high));
        }
        self
    }

    /// Lets the bits and ranges sharpen one another. Gives `None` if no value fits them all.
    #[inline(always)]
    pub fn tighten(mut self) -> Option<Self> {
        let (sign_bit, possible) = (self.mask ^ self.mask >> 1, self.possible());
        let least = self.ty().signed(self.ones | possible & sign_bit);
        let greatest = self.ty().signed(possible & !sign_bit | self.ones & sign_bit);
        self.unsigned = (self.unsigned.0.max(self.ones), self.unsigned.1.min(possible));
        self.signed = (self.signed.0.max(least), self.signed.1.min(greatest));

        // Each bound moves inward to the nearest number that has the known low bits.
        let (mask, ones, residue) = (self.mask, self.ones, low_bits(self.known().trailing_ones()));
        let align = |low: u64, high: u64| {
            let (up, down) = (ones.wrapping_sub(low) & residue, high.wrapping_sub(ones) & residue);
            let bounds = (low.wrapping_add(up) & mask, high.wrapping_sub(down) & mask);
            (up.checked_add(down)? <= high.wrapping_sub(low)).then_some(bounds)
        };
        let (low, high) = Some(self.signed).filter(|(low, high)| low <= high)?;
        self = self.between(align(low as u64, high as u64)?);
        let (low, high) = Some(self.unsigned).filter(|(low, high)| low <= high)?;
        self = self.between(align(low, high)?);
        let (low, high) = self.unsigned;
        let prefix = !fill_down(low ^ high);
        self = self.with_bits(!low & prefix, low & prefix);
        (self.zeros & self.ones == 0 && low <= high && self.signed.0 <= self.signed.1)
            .then_some(self)
    }

    /// [`Self::tighten`], for a value that never exists if its facts conflict.
    #[inline(always)]
    pub fn settle(self) -> Self {
        self.tighten().unwrap_or(Self::constant(self.ty(), self.ones))
    }

    /// What holds of a value that is both.
    pub fn meet(self, other: Self) -> Self {
        self.with_bits(other.zeros, other.ones)
            .within(other.range(Sign::Unsigned))
            .within(other.range(Sign::Signed))
    }

    /// What holds of a value that is one or the other.
    pub fn join(self, other: Self) -> Self {
        Self {
            mask: self.mask,
            zeros: self.zeros & other.zeros,
            ones: self.ones & other.ones,
            unsigned: (
                self.unsigned.0.min(other.unsigned.0),
                self.unsigned.1.max(other.unsigned.1),
            ),
            signed: (self.signed.0.min(other.signed.0), self.signed.1.max(other.signed.1)),
        }
    }

    /// Only the known bits below the lowest unknown one.
    pub fn residue(self) -> Self {
        let kept = low_bits(self.known().trailing_ones());
        Self::any(self.ty()).with_bits(self.zeros & kept, self.ones & kept).settle()
    }

    /// A join that overshoots where `next` adds anything, so that loops settle quickly.
    pub fn widen(self, next: Self) -> Self {
        let joined = self.join(next);
        let (before, mut unknown) = (!self.known() & self.mask, !joined.known() & self.mask);
        if unknown != before {
            let widths = [8, 16, 31, 32, 63].map(low_bits);
            let top = widths.into_iter().find(|&bits| unknown <= bits).unwrap_or(u64::MAX);
            unknown = top & !low_bits(unknown.trailing_zeros());
        }
        let mut wide =
            Self::any(self.ty()).with_bits(joined.zeros & !unknown, joined.ones & !unknown);
        fn keep_stable<T: PartialEq>(wide: &mut (T, T), old: (T, T), new: (T, T)) {
            if old.0 == new.0 {
                wide.0 = old.0;
            }
            if old.1 == new.1 {
                wide.1 = old.1;
            }
        }
        keep_stable(&mut wide.unsigned, self.unsigned, joined.unsigned);
        keep_stable(&mut wide.signed, self.signed, joined.signed);
        wide.settle()
    }
}
