//! Descriptions of tensors, for kernels that copy tiles of them.

use bytemuck::{Pod, Zeroable};

use super::error::{Error, Result};
use crate::ir::tensor_map::{BYTES, Element, MAX_RANK, field};

const ALIGNMENT: u64 = 16;
const MAX_DIM: u64 = 1 << 32;
const STRIDE_LIMIT: u64 = 1 << 40;
const MAX_EXTENT: u32 = 256;
const MAX_STEP: u32 = 8;

/// What CUDA calls a `CUtensorMap`. Pass it as an argument, or write it to device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct TensorMap([u32; BYTES / 4]);

// SAFETY: it is an array of integers, whose size is a multiple of its alignment.
unsafe impl Zeroable for TensorMap {}
// SAFETY: as above, so it has no padding, and any bits are a value.
unsafe impl Pod for TensorMap {}

/// The arguments of `cuTensorMapEncodeTiled`, less the cache hint and interleaved layouts. Each
/// list starts with the innermost axis.
#[derive(Clone, Copy, Debug)]
pub struct TensorLayout<'a> {
    /// The type of the tensor's numbers.
    pub element: Element,
    /// That of its first element, which must be a multiple of 16.
    pub address: u64,
    /// The tensor's size along each of its one to five axes.
    pub dims: &'a [u64],
    /// In bytes, for all but the innermost axis.
    pub strides: &'a [u64],
    /// The size of the box that one copy spans.
    pub tile: &'a [u32],
    /// The distance between the elements that a copy takes. That of the innermost axis is ignored.
    pub element_strides: &'a [u32],
    /// The order of a box's bytes in shared memory.
    pub swizzle: Swizzle,
    /// Whether elements outside the tensor load as NaN instead of zero.
    pub fills_with_nan: bool,
}

/// How a tile's rows are permuted in shared memory, numbered as in CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swizzle {
    /// Not at all.
    None = 0,
    /// Over 32 bytes, in units of 16.
    Bytes32 = 1,
    /// Over 64 bytes, in units of 16.
    Bytes64 = 2,
    /// Over 128 bytes, in units of 16.
    Bytes128 = 3,
    /// Over 128 bytes, in units of 32.
    Bytes128Atom32 = 4,
    /// Over 128 bytes, in units of 64.
    Bytes128Atom64 = 6,
}

impl Swizzle {
    /// The two fields of a map.
    fn mode_and_atomicity(self) -> (u32, u32) {
        let mode = (self as u32).min(Self::Bytes128 as u32);
        (mode, self as u32 - mode)
    }
}

impl TensorMap {
    /// Fails where `cuTensorMapEncodeTiled` would.
    pub fn tiled(layout: &TensorLayout) -> Result<Self> {
        layout.check().map_err(refusal)?;
        let mut map = Self::zeroed();
        map.replace_address(layout.address)?;
        let (mode, atomicity) = layout.swizzle.mode_and_atomicity();
        map.set(field::RANK, [layout.dims.len() as u32 - 1]);
        map.set(field::ELEMENT, [layout.element as u32]);
        map.set(field::STRIDES, layout.strides.iter().flat_map(|&stride| halves(stride)));
        // No coordinate reaches the one element that this may cut off.
        map.set(field::DIMS, layout.dims.iter().map(|&dim| dim.try_into().unwrap_or(u32::MAX)));
        map.set(field::BOX, layout.tile.iter().copied());
        map.set(field::STEPS, layout.element_strides.iter().copied());
        map.set(field::SWIZZLE, [mode]);
        map.set(field::ATOMICITY, [atomicity]);
        map.set(field::FILL, [layout.fills_with_nan.into()]);
        Ok(map)
    }

    /// Points the map at another tensor of the same layout.
    pub fn replace_address(&mut self, address: u64) -> Result<()> {
        if !address.is_multiple_of(ALIGNMENT) {
            return Err(refusal("its address must be a multiple of 16"));
        }
        self.set(field::ADDRESS, halves(address));
        Ok(())
    }

    fn set(&mut self, offset: u32, words: impl IntoIterator<Item = u32>) {
        self.0[offset as usize / 4..].iter_mut().zip(words).for_each(|(to, word)| *to = word);
    }
}

fn halves(number: u64) -> [u32; 2] {
    [number as u32, (number >> 32) as u32]
}

fn refusal(reason: &str) -> Error {
    Error::InvalidArgument(format!("cannot make this tensor map: {reason}"))
}

impl TensorLayout<'_> {
    fn check(&self) -> Result<(), &'static str> {
        use Element::*;
        let require = |holds: bool, reason| if holds { Ok(()) } else { Err(reason) };
        let rank = self.dims.len();
        require((1..=MAX_RANK).contains(&rank), "it must have one to five axes")?;
        require(
            [self.strides.len() + 1, self.tile.len(), self.element_strides.len()] == [rank; 3],
            "each axis needs a box size, an element stride and, but for the first, a stride",
        )?;
        require(
            self.dims.iter().all(|dim| (1..=MAX_DIM).contains(dim)),
            "its sizes must lie between 1 and 2^32",
        )?;
        require(
            self.element != U4 || self.dims[0].is_multiple_of(2),
            "its rows must be whole bytes",
        )?;
        require(
            self.strides.iter().all(|&it| it.is_multiple_of(ALIGNMENT) && it < STRIDE_LIMIT),
            "its strides must be multiples of 16 below 2^40",
        )?;
        require(
            self.tile.iter().all(|extent| (1..=MAX_EXTENT).contains(extent)),
            "its box sizes must lie between 1 and 256",
        )?;
        require(
            self.element_strides.iter().all(|step| (1..=MAX_STEP).contains(step)),
            "its element strides must lie between 1 and 8",
        )?;
        let row_bits = u64::from(self.tile[0] * self.element.bits());
        require(
            row_bits.is_multiple_of(8 * ALIGNMENT),
            "a row of its box must be a multiple of 16 bytes",
        )?;
        let (mode, _) = self.swizzle.mode_and_atomicity();
        require(
            mode == 0 || row_bits <= (8 * ALIGNMENT) << mode,
            "a row of its box must fit the swizzle",
        )?;
        let is_float = matches!(self.element, F16 | Bf16 | F32 | F32Ftz | F64 | Tf32 | Tf32Ftz);
        require(is_float || !self.fills_with_nan, "only floats can be filled with NaN")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MATRIX: TensorLayout = TensorLayout {
        element: Element::U32,
        address: 0x1000,
        dims: &[72, 40],
        strides: &[288],
        tile: &[32, 16],
        element_strides: &[1, 1],
        swizzle: Swizzle::Bytes128,
        fills_with_nan: false,
    };

    #[test]
    fn refuses_what_cuda_refuses() {
        assert!(TensorMap::tiled(&TensorLayout { dims: &[1 << 32, 1], ..MATRIX }).is_ok());
        for (layout, reason) in [
            (TensorLayout { address: 8, ..MATRIX }, "address"),
            (TensorLayout { dims: &[], ..MATRIX }, "one to five"),
            (TensorLayout { dims: &[72], ..MATRIX }, "each axis"),
            (TensorLayout { dims: &[72, 0], ..MATRIX }, "its sizes"),
            (TensorLayout { strides: &[296], ..MATRIX }, "its strides"),
            (TensorLayout { tile: &[32, 257], ..MATRIX }, "box sizes"),
            (TensorLayout { tile: &[30, 16], ..MATRIX }, "multiple of 16 bytes"),
            (TensorLayout { element_strides: &[1, 9], ..MATRIX }, "element strides"),
            (TensorLayout { swizzle: Swizzle::Bytes64, ..MATRIX }, "fit the swizzle"),
            (TensorLayout { fills_with_nan: true, ..MATRIX }, "only floats"),
        ] {
            let message = TensorMap::tiled(&layout).unwrap_err().to_string();
            assert!(message.contains(reason), "{message}");
        }
    }
}
