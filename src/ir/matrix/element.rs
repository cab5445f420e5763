//! The types of matrix elements, and how the narrow ones widen to the primitive's.

use smallvec::smallvec;

use crate::ir::float::{Format, Kind, Layout, Top};
use crate::ir::{Builder, Value, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
    E4m3,
    E5m2,
    /// In the low six bits of a byte.
    E3m2,
    /// In the low six bits of a byte.
    E2m3,
    /// In the middle four bits of a byte.
    PaddedE2m1,
    E2m1,
    S8,
    U8,
    S4,
    U4,
    B1,
    S32,
}

/// Repeats a number in both halves of a word.
const BOTH_HALVES: u32 = 0x0001_0001;

impl Element {
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "tf32" => Self::Tf32,
            "f32" => Self::F32,
            "f64" => Self::F64,
            "e4m3" => Self::E4m3,
            "e5m2" => Self::E5m2,
            "e3m2" => Self::E3m2,
            "e2m3" => Self::E2m3,
            "e2m1" => Self::E2m1,
            "s8" => Self::S8,
            "u8" => Self::U8,
            "s4" => Self::S4,
            "u4" => Self::U4,
            "b1" => Self::B1,
            "s32" => Self::S32,
            _ => return None,
        })
    }

    /// The room that an element takes in a register.
    pub fn bits(self) -> u32 {
        match self {
            Self::B1 => 1,
            Self::E2m1 | Self::S4 | Self::U4 => 4,
            Self::F16 | Self::Bf16 => 16,
            Self::Tf32 | Self::F32 | Self::S32 => 32,
            Self::F64 => 64,
            _ => 8,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::S8 | Self::U8 | Self::S4 | Self::U4 | Self::B1 | Self::S32)
    }

    pub(super) fn is_signed_integer(self) -> bool {
        matches!(self, Self::S8 | Self::S4 | Self::S32)
    }

    /// The sign bits in a register of floats. An integer has none to flip.
    pub fn signs(self) -> u32 {
        let sign = match self.small_float() {
            Some((layout, padding)) => (layout.sign() as u32) << padding,
            None if self.is_integer() || self == Self::F64 => return 0,
            None => 1 << (self.bits() - 1),
        };
        (0..32).step_by(self.bits() as usize).map(|start| sign << start).sum()
    }

    /// Whether `mma` takes this type only with a `.kind`.
    pub fn needs_kind(self) -> bool {
        self.small_float().is_some() && !matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// The layout of a float of at most a byte, and the bits of padding below it.
    pub fn small_float(self) -> Option<(Layout, u32)> {
        Some(match self {
            Self::E4m3 => (Layout::E4M3, 0),
            Self::E5m2 => (Layout::E5M2, 0),
            Self::E3m2 => (Layout::E3M2, 0),
            Self::E2m3 => (Layout::E2M3, 0),
            Self::PaddedE2m1 => (Layout::E2M1, 2),
            Self::E2m1 => (Layout::E2M1, 0),
            _ => return None,
        })
    }

    /// A register's elements, with small floats as f16 and 4-bit integers as bytes. They come out in
    /// an order that depends only on their width, which does not matter to a sum of products.
    pub fn widen(self, b: &mut Builder, word: Value) -> Values {
        let starts = |wide: u32| (0..wide).step_by(self.bits() as usize);
        if let Some((layout, padding)) = self.small_float() {
            return starts(16).map(|start| to_halves(b, layout, word, start + padding)).collect();
        }
        if self.bits() != 4 {
            return smallvec![word];
        }
        let to_bytes = |start| {
            let lowered = b.shr_u(word, start);
            let nibbles = b.and(lowered, 0x0f0f_0f0f);
            if self == Self::U4 {
                return nibbles;
            }
            let signs = b.and(lowered, 0x0808_0808);
            let fill = b.mul(signs, 0xf0 / 8);
            b.or(nibbles, fill)
        };
        starts(8).map(to_bytes).collect()
    }

    /// The accumulators in registers of this type, as [`super::Product`] takes them: f16 as f32.
    pub fn unpack_sums(self, b: &mut Builder, registers: &[Value]) -> Values {
        if self != Self::F16 {
            return registers.into();
        }
        let halves = |&word| [word, b.shr_u(word, 16)].map(|half| b.f16_to_f32(half));
        registers.iter().flat_map(halves).collect()
    }

    /// The reverse of [`Self::unpack_sums`], rounding to nearest.
    pub fn pack_sums(self, b: &mut Builder, sums: &[Value]) -> Values {
        if self != Self::F16 {
            return sums.into();
        }
        let narrow = Format::F16x2.op(Kind::Convert(Format::F32));
        sums.chunks(2).map(|pair| b.float(narrow, pair)).collect()
    }
}

/// The exact f16s of the small floats that start at this bit of each half of a word.
fn to_halves(b: &mut Builder, from: Layout, word: Value, start: u32) -> Value {
    const TO: Layout = Layout::F16;
    let raised = b.shl(word, TO.sign().ilog2() - from.sign().ilog2() - start);
    let spare_bits = TO.fraction_bits - from.fraction_bits;
    let magnitude_mask = ((from.nan() as u32) << spare_bits) * BOTH_HALVES;
    let sign_mask = TO.sign() as u32 * BOTH_HALVES;
    if from.exponent_bits == TO.exponent_bits {
        return b.and(raised, sign_mask | magnitude_mask);
    }
    // With the fractions aligned, subnormals too are off only by the difference of the biases.
    let aligned = b.shr_u(raised, TO.exponent_bits - from.exponent_bits);
    let mut magnitudes = b.and(aligned, magnitude_mask);
    if from.top == Top::OneNan {
        // Only all ones carry into the exponent's spare bit.
        let next = b.add(magnitudes, BOTH_HALVES << spare_bits);
        let carries = b.and(next, ((from.sign() as u32) << spare_bits) * BOTH_HALVES);
        magnitudes = b.or(magnitudes, carries);
    }
    let signs = b.and(raised, sign_mask);
    let unscaled = b.or(magnitudes, signs);
    let scale = b.b32(TO.power(TO.max_exponent() - from.max_exponent()) as u32 * BOTH_HALVES);
    b.float(Format::F16x2.op(Kind::Mul), &[unscaled, scale])
}
