//! A buffer's contents on the host.

use std::fmt;

use super::Dtype;

/// Elements in row-major order, little-endian.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Array {
    /// The size of an array, unless it overflows.
    pub(super) fn size(dtype: Dtype, shape: &[usize]) -> Option<usize> {
        shape.iter().try_fold(dtype.bytes(), |size, &extent| size.checked_mul(extent))
    }

    /// A one-dimensional array of elements with these bits.
    pub fn from_bits(dtype: Dtype, elements: impl IntoIterator<Item = u64>) -> Self {
        let mut bytes = Vec::new();
        for bits in elements {
            bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.bytes()]);
        }
        Self { dtype, shape: vec![bytes.len() / dtype.bytes()], bytes }
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The bits of each element.
    pub fn bits(&self) -> impl Iterator<Item = u64> {
        elements(&self.bytes, self.dtype)
    }

    /// The type and shape, as in `f32[4, 128]`.
    pub fn layout(&self) -> String {
        format!("{}{:?}", self.dtype, self.shape)
    }
}

pub(super) fn elements(bytes: &[u8], dtype: Dtype) -> impl Iterator<Item = u64> {
    let bits = |element: &[u8]| element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks_exact(dtype.bytes()).map(bits)
}

/// The layout and the first few elements.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        let shown: Vec<_> = self.bits().take(SHOWN).map(|bits| self.dtype.show(bits)).collect();
        let rest = if self.len() > SHOWN { ", ..." } else { "" };
        write!(f, "{} = [{}{rest}]", self.layout(), shown.join(", "))
    }
}
