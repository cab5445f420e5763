//! PTX's scalar types.

use crate::ir::Type;
use crate::syntax::ast::Literal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

macro_rules! types {
    ($($variant:ident $name:literal $class:ident $bits:literal,)*) => {
        /// The type of an instruction or a variable. A packed type counts as one scalar.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Ty {
            $($variant,)*
        }

        impl Ty {
            /// The type that a word names, without its dot.
            pub fn parse(word: &str) -> Option<Self> {
                match word {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn describe(self) -> (&'static str, Class, u32) {
                match self {
                    $(Self::$variant => ($name, Class::$class, $bits),)*
                }
            }
        }
    };
}

types! {
    Pred "pred" Predicate 1,
    B8 "b8" Bits 8,
    B16 "b16" Bits 16,
    B32 "b32" Bits 32,
    B64 "b64" Bits 64,
    B128 "b128" Bits 128,
    U8 "u8" Unsigned 8,
    U16 "u16" Unsigned 16,
    U32 "u32" Unsigned 32,
    U64 "u64" Unsigned 64,
    U16x2 "u16x2" Unsigned 32,
    U8x4 "u8x4" Unsigned 32,
    S8 "s8" Signed 8,
    S16 "s16" Signed 16,
    S32 "s32" Signed 32,
    S64 "s64" Signed 64,
    S16x2 "s16x2" Signed 32,
    S8x4 "s8x4" Signed 32,
    F16 "f16" Float 16,
    F16x2 "f16x2" Float 32,
    Bf16 "bf16" Float 16,
    Bf16x2 "bf16x2" Float 32,
    Tf32 "tf32" Float 32,
    F32 "f32" Float 32,
    F32x2 "f32x2" Float 64,
    F64 "f64" Float 64,
    E4m3x2 "e4m3x2" Float 16,
    E5m2x2 "e5m2x2" Float 16,
    E2m3x2 "e2m3x2" Float 16,
    E3m2x2 "e3m2x2" Float 16,
    E2m1x2 "e2m1x2" Float 8,
    Ue8m0x2 "ue8m0x2" Float 16,
    S2f6x2 "s2f6x2" Float 16,
    E4m3x4 "e4m3x4" Float 32,
    E5m2x4 "e5m2x4" Float 32,
    E2m3x4 "e2m3x4" Float 32,
    E3m2x4 "e3m2x4" Float 32,
    E2m1x4 "e2m1x4" Float 16,
}

impl Ty {
    /// The untyped type of this many bits.
    pub fn of_bits(bits: u32) -> Option<Self> {
        [Self::B8, Self::B16, Self::B32, Self::B64, Self::B128]
            .into_iter()
            .find(|ty| ty.bits() == bits)
    }

    pub fn name(self) -> &'static str {
        self.describe().0
    }

    pub fn bits(self) -> u32 {
        self.describe().2
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        self.describe().1 == Class::Signed
    }

    pub fn is_unsigned(self) -> bool {
        self.describe().1 == Class::Unsigned
    }

    pub fn is_float(self) -> bool {
        self.describe().1 == Class::Float
    }

    /// Whether one is an integer and the other a scalar float, which only bit types stand between.
    pub(super) fn clashes_with(self, other: Self) -> bool {
        [(self, other), (other, self)].into_iter().any(|(float, integer)| {
            matches!(float, Self::F16 | Self::F32 | Self::F64)
                && (integer.is_signed() || integer.is_unsigned())
        })
    }

    /// The IR type that holds a value of this type. A `.b128` takes two.
    pub fn ir(self) -> Type {
        match self.bits() {
            1 => Type::Pred,
            ..=32 => Type::B32,
            _ => Type::B64,
        }
    }

    /// How many values of [`Self::ir`] hold one of this type.
    pub fn parts(self) -> usize {
        self.bits().div_ceil(64) as usize
    }

    /// Every bit of the type, up to 64.
    pub fn mask(self) -> u64 {
        u64::MAX >> 64u32.saturating_sub(self.bits())
    }

    /// The bits that a literal has in this type, if it may stand there.
    pub(super) fn literal(self, literal: Literal) -> Option<u64> {
        let number = match (self, literal) {
            (Self::Pred, Literal::Int(bits)) => return Some((bits != 0).into()),
            (Self::F32 | Self::F64, Literal::Int(bits)) => bits as i64 as f64,
            (_, Literal::Int(bits)) => return Some(bits & self.mask()),
            // In a 64-bit type, ptxas extends a `0f` literal's bits and does not convert them.
            (_, Literal::F32(bits)) if self.bits() >= 32 => return Some(bits.into()),
            (_, Literal::F64(bits)) if self.bits() == 64 => return Some(bits),
            (_, Literal::F32(bits)) => f32::from_bits(bits).into(),
            (_, Literal::F64(bits)) => f64::from_bits(bits),
        };
        match self {
            Self::F16 => Some(half::f16::from_f64(number).to_bits().into()),
            Self::Bf16 => Some(half::bf16::from_f64(number).to_bits().into()),
            Self::F32 | Self::B32 => Some((number as f32).to_bits().into()),
            Self::F64 | Self::B64 => Some(number.to_bits()),
            _ => None,
        }
    }
}

impl std::fmt::Display for Ty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, ".{}", self.name())
    }
}
