//! What a register of a form holds.

/// A binary floating-point format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    exponent: u32,
    pub mantissa: u32,
}

impl Format {
    pub const E4M3: Self = Self { exponent: 4, mantissa: 3 };
    pub const E5M2: Self = Self { exponent: 5, mantissa: 2 };
    pub const F16: Self = Self { exponent: 5, mantissa: 10 };
    pub const BF16: Self = Self { exponent: 8, mantissa: 7 };
    pub const F32: Self = Self { exponent: 8, mantissa: 23 };
    pub const F64: Self = Self { exponent: 11, mantissa: 52 };

    pub fn sign(self) -> u64 {
        1 << (self.exponent + self.mantissa)
    }

    pub fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    pub fn infinity(self) -> u64 {
        self.sign() - (1 << self.mantissa)
    }

    pub fn canonical_nan(self) -> u64 {
        self.sign() - 1
    }

    pub fn is_nan(self, bits: u64) -> bool {
        let magnitude = bits & !self.sign();
        match self {
            Self::E4M3 => magnitude == self.canonical_nan(),
            _ => magnitude > self.infinity(),
        }
    }

    /// The bits of `2^exponent * 1.fraction`, truncated to a subnormal or held to the largest
    /// exponent where it is out of range.
    pub fn compose(self, exponent: i32, fraction: u64) -> u64 {
        match exponent.min(self.bias()) + self.bias() {
            biased @ 1.. => (biased as u64) << self.mantissa | fraction,
            biased => (1 << self.mantissa | fraction).unbounded_shr((1 - biased) as u32),
        }
    }

    /// Bits whose value is close to `value`.
    pub fn near(self, value: f64) -> u64 {
        let bits = value.abs().to_bits();
        let fraction = (bits & low_bits(52)) >> (52 - self.mantissa);
        let sign = if value < 0.0 { self.sign() } else { 0 };
        sign | self.compose((bits >> 52) as i32 - Self::F64.bias(), fraction)
    }

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::BF16 => half::bf16::from_bits(bits as u16).into(),
            Self::F16 => half::f16::from_bits(bits as u16).into(),
            Self::E5M2 => Self::F16.value(bits << 8),
            // Placed in an f16, whose bias is greater by 8.
            _ => 256.0 * Self::F16.value((bits & 0x80) << 8 | (bits & 0x7f) << 7),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Predicate,
    Integer(u32),
    Float(Format),
    /// From 0 to 31.
    Lane,
    /// From 0 to 255, and mostly no more than a register's width.
    Count,
    /// Any 32 bits, and mostly a small number of either sign.
    Shift,
    /// A register full of numbers so small that sums of their products are exact.
    Exact(Format),
    /// A register full of these nibbles, which place the elements of a sparse matrix.
    Metadata(&'static [u64]),
}

impl Element {
    pub fn bits(self) -> u32 {
        match self {
            Self::Predicate => 1,
            Self::Integer(bits) => bits,
            Self::Float(format) => 1 + format.exponent + format.mantissa,
            Self::Exact(format) => Self::Float(format).bits().max(32),
            Self::Lane | Self::Count | Self::Shift | Self::Metadata(_) => 32,
        }
    }
}

/// One element, or two packed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    pub element: Element,
    pub lanes: u32,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        let (element, lanes) = name.strip_suffix("x2").map_or((name, 1), |element| (element, 2));
        let element = match element {
            "pred" => Element::Predicate,
            "lane" => Element::Lane,
            "count" => Element::Count,
            "shift" => Element::Shift,
            "places" => Element::Metadata(&[1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14]),
            "ordered" => Element::Metadata(&[4, 8, 9, 12, 13, 14]),
            "halves" => Element::Metadata(&[4, 14]),
            _ if element.starts_with('x') => match Self::named(&element[1..])?.element {
                Element::Float(format) => Element::Exact(format),
                _ => return None,
            },
            "e4m3" => Element::Float(Format::E4M3),
            "e5m2" => Element::Float(Format::E5M2),
            "f16" => Element::Float(Format::F16),
            "bf16" => Element::Float(Format::BF16),
            "f32" | "tf32" => Element::Float(Format::F32),
            "f64" => Element::Float(Format::F64),
            _ => Element::Integer(element.strip_prefix(['b', 'u', 's'])?.parse().ok()?),
        };
        Some(Self { element, lanes })
    }

    pub fn bits(self) -> u32 {
        self.element.bits() * self.lanes
    }

    /// The elements of a value, lowest first.
    pub fn split(self, value: u64) -> impl Iterator<Item = u64> {
        let bits = self.element.bits();
        (0..self.lanes).map(move |lane| value >> (lane * bits) & low_bits(bits))
    }

    /// A value with each of its NaNs replaced by the same one.
    pub fn canonical(self, value: u64) -> u64 {
        let Element::Float(format) = self.element else { return value };
        let canonical = |bits| if format.is_nan(bits) { format.canonical_nan() } else { bits };
        let shifts = (0..).step_by(self.element.bits() as usize);
        self.split(value).zip(shifts).map(|(bits, shift)| canonical(bits) << shift).sum()
    }
}

pub fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}
