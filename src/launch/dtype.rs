//! Element types, and the numbers that a launch file gives for them.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use half::{bf16, f16};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
    Bf16,
    E4m3,
    E5m2,
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::E4m3 | Self::E5m2 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64 | Self::Bf16 | Self::E4m3 | Self::E5m2)
    }

    pub(super) fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The unsigned type of the same width.
    pub(super) fn unsigned(self) -> Self {
        match self.bytes() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes())
    }

    fn integer(self, bits: u64) -> i128 {
        let negative = self.is_signed() && bits > self.mask() / 2;
        i128::from(bits) - (i128::from(negative) << (8 * self.bytes()))
    }

    /// The value of an element.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F16 => f16::from_bits(bits as u16).into(),
            Self::Bf16 => bf16::from_bits(bits as u16).into(),
            Self::E5m2 => Self::F16.decode(bits << 8),
            Self::E4m3 if bits & 0x7f == 0x7f => f64::NAN,
            // Placed under an f16's sign, the fields mean the same but for a bias that is 8 larger.
            Self::E4m3 => Self::F16.decode((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0,
            _ => self.integer(bits) as f64,
        }
    }

    /// The element nearest to `value`. Integers truncate, and 8-bit floats saturate.
    pub(super) fn encode(self, value: f64) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F16 => f16::from_f64(value).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            Self::E4m3 | Self::E5m2 => self.encode_fp8(value),
            Self::Bool => (value != 0.0).into(),
            _ => value as i64 as u64 & self.mask(),
        }
    }

    fn encode_fp8(self, value: f64) -> u64 {
        let sign = u64::from(value.is_sign_negative()) << 7;
        let largest = if self == Self::E4m3 { 0x7e } else { 0x7b };
        if value.is_nan() {
            return sign | 0x7f;
        }
        if value.is_infinite() && self == Self::E5m2 {
            return sign | 0x7c;
        }
        // Magnitudes rise with their bits, so a binary search settles one bit at a time.
        let reaches = |bits: u64| {
            let halfway = self.decode(bits - 1).midpoint(self.decode(bits));
            value.abs() > halfway || (value.abs() == halfway && bits.is_multiple_of(2))
        };
        let magnitude = (0..7).rev().fold(0, |bits, bit| {
            let next = bits | 1 << bit;
            if next <= largest && reaches(next) { next } else { bits }
        });
        sign | magnitude
    }

    /// The bits of `number`. An integer may use either the signed or the unsigned range of the width.
    pub fn bits_of(self, number: Number) -> Result<u64, String> {
        let mask = i128::from(self.mask());
        let integer = match number {
            Number::Integer(value) if self.is_float() => return Ok(self.encode(value as f64)),
            Number::Float(value) if self.is_float() => return Ok(self.encode(value)),
            Number::Float(value) if value.fract() == 0.0 => Some(value as i128),
            Number::Float(_) => None,
            Number::Integer(value) => Some(value),
            Number::Bits(bits) => Some(bits.into()),
        };
        integer
            .filter(|value| (-mask / 2 - 1..=mask).contains(value))
            .map(|value| (value & mask) as u64)
            .ok_or_else(|| format!("{number} does not fit in {self}"))
    }

    /// An element as people read it.
    pub fn show(self, bits: u64) -> String {
        match self {
            Self::F64 => format!("{:?}", self.decode(bits)),
            _ if self.is_float() => format!("{:?}", self.decode(bits) as f32),
            _ => self.integer(bits).to_string(),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Dtype {
    type Err = de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}

/// A number as written, before it has a type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
    /// An element's own bits, written as the string `"0x7fc00000"`.
    Bits(u64),
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Bits(bits) => write!(f, "{bits:#x}"),
        }
    }
}

impl FromStr for Number {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).map(Self::Bits).ok(),
            None => text.parse().map(Self::Integer).or(text.parse().map(Self::Float)).ok(),
        };
        number.ok_or_else(|| format!("`{text}` is not a number"))
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberVisitor(PhantomData))
    }
}

/// Reads a type that is either a number or a string.
pub(super) struct NumberVisitor<T>(pub PhantomData<T>);

impl<T: From<Number> + FromStr<Err = String>> de::Visitor<'_> for NumberVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_bool<E>(self, value: bool) -> Result<T, E> {
        Ok(Number::Integer(value.into()).into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<T, E> {
        Ok(Number::Integer(value.into()).into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<T, E> {
        Ok(Number::Integer(value.into()).into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<T, E> {
        Ok(Number::Float(value).into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_bit_floats_round_trip() {
        for dtype in [Dtype::E4m3, Dtype::E5m2] {
            for bits in (0..256).filter(|&bits| !dtype.decode(bits).is_nan()) {
                assert_eq!(dtype.encode(dtype.decode(bits)), bits, "{dtype}");
            }
        }
        assert_eq!(Dtype::E4m3.decode(0x7e), 448.0);
        assert_eq!(Dtype::E4m3.decode(0x81), -1.0 / 512.0);
        assert_eq!(Dtype::E4m3.encode(1e9), 0x7e);
        assert_eq!(Dtype::E5m2.decode(Dtype::E5m2.encode(-776.0)), -768.0);
    }

    #[test]
    fn eight_bit_floats_round_ties_to_even() {
        let rounded = [17.0, 19.0, -19.0].map(|it| Dtype::E4m3.decode(Dtype::E4m3.encode(it)));
        assert_eq!(rounded, [16.0, 20.0, -20.0]);
    }

    #[test]
    fn numbers_must_fit() {
        let bits = |dtype: Dtype, text: &str| dtype.bits_of(text.parse().unwrap()).ok();
        assert_eq!(bits(Dtype::I8, "-128"), Some(0x80));
        assert_eq!(bits(Dtype::I8, "-129"), None);
        assert_eq!(bits(Dtype::U8, "256"), None);
        assert_eq!(bits(Dtype::U32, "2.5"), None);
        assert_eq!(bits(Dtype::U32, "inf"), None);
        assert_eq!(bits(Dtype::U64, "18446744073709551615"), Some(u64::MAX));
        assert_eq!(bits(Dtype::F32, "1"), Some(0x3f80_0000));
        assert_eq!(bits(Dtype::F32, "0x1"), Some(1));
    }

    #[test]
    fn integers_show_their_sign() {
        assert_eq!(Dtype::I16.show(0xfffe), "-2");
        assert_eq!(Dtype::I64.show(1 << 63), i64::MIN.to_string());
        assert_eq!(Dtype::U64.show(u64::MAX), u64::MAX.to_string());
    }
}
