//! Bytes and half-words inside a word: the lanes of packed integers and of video instructions.

use super::Ty;
use crate::ir::{Builder, Value};

/// One lane of a B32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    /// At most 32.
    pub bits: u32,
    /// Counted from the low end.
    pub index: u32,
}

impl Lane {
    pub const WORD: Self = Self { bits: 32, index: 0 };

    /// The lanes of this width, lowest first.
    pub fn all(bits: u32) -> impl Iterator<Item = Self> {
        (0..32 / bits).map(move |index| Self { bits, index })
    }

    /// The width of each lane of a type that packs several into a B32.
    pub fn width_in(ty: Ty) -> Option<u32> {
        match ty {
            Ty::U8x4 | Ty::S8x4 => Some(8),
            Ty::U16x2 | Ty::S16x2 | Ty::F16x2 | Ty::Bf16x2 => Some(16),
            _ => None,
        }
    }

    fn start(self) -> u32 {
        self.bits * self.index
    }

    /// The lane's bits, where they lie in the word.
    pub fn mask(self) -> u32 {
        (u32::MAX >> (32 - self.bits)) << self.start()
    }

    /// The lane's number, extended to a B32.
    pub fn extract(self, b: &mut Builder, word: Value, signed: bool) -> Value {
        if signed {
            let raised = b.shl(word, 32 - self.bits - self.start());
            b.shr_s(raised, 32 - self.bits)
        } else {
            let lowered = b.shr_u(word, self.start());
            b.and(lowered, self.mask() >> self.start())
        }
    }

    /// `word` with the low bits of `value` in this lane.
    pub fn insert(self, b: &mut Builder, word: Value, value: Value) -> Value {
        let raised = b.shl(value, self.start());
        let (new, kept) = (b.and(raised, self.mask()), b.and(word, !self.mask()));
        b.or(kept, new)
    }

    /// Clamps a signed number, held in a wider type than the lane's, to what the lane can hold.
    pub fn saturate(self, b: &mut Builder, value: Value, signed: bool) -> Value {
        let least = if signed { -(1_i64 << (self.bits - 1)) } else { 0 };
        let floored = b.max_s(value, least);
        b.min_s(floored, least + (1 << self.bits) - 1)
    }
}

/// A word whose lanes of this width are the low bits of what `lane_value` gives for each.
pub fn assemble(
    b: &mut Builder,
    bits: u32,
    mut lane_value: impl FnMut(&mut Builder, Lane) -> Value,
) -> Value {
    let zero = b.b32(0);
    Lane::all(bits).fold(zero, |word, lane| {
        let value = lane_value(b, lane);
        lane.insert(b, word, value)
    })
}
