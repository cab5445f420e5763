//! Textures and surfaces: what the compiler and the runtime agree on.
//!
//! Texels lie in the heap, row after row. A texture or surface object is the address of a
//! [`Descriptor`], which lies there too, and a reference is a module's variable that holds one. So
//! the instructions become plain loads and stores, with the usual checks.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// Enough for the widest array, and then one that is always empty.
pub const MAX_LEVELS: usize = 19;

/// The level of detail and a filter's weights count in 256ths.
pub const FRACTION_BITS: u32 = 8;

/// What a descriptor describes: PTX's opaque types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opaque {
    /// `.texref`.
    Texture = 1,
    /// `.samplerref`.
    Sampler,
    /// `.surfref`.
    Surface,
}

impl Opaque {
    pub(crate) const NAMED: [(&str, Self); 3] =
        [("texref", Self::Texture), ("samplerref", Self::Sampler), ("surfref", Self::Surface)];
}

/// How texels are arranged, and so which coordinates find one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    /// One axis.
    Line,
    /// Two axes.
    Plane,
    /// Three axes.
    Volume,
    /// Layers of lines.
    Lines,
    /// Layers of planes.
    Planes,
    /// Six square faces, which are stored as layers.
    Cube,
    /// Layers of cubes.
    Cubes,
}

impl Geometry {
    /// The axes along which texels are filtered.
    pub fn axes(self) -> usize {
        match self {
            Self::Line | Self::Lines => 1,
            Self::Volume => 3,
            _ => 2,
        }
    }

    /// Whether a coordinate chooses a layer.
    pub fn is_layered(self) -> bool {
        matches!(self, Self::Lines | Self::Planes | Self::Cubes)
    }

    /// Whether a direction chooses a face.
    pub fn is_cube(self) -> bool {
        matches!(self, Self::Cube | Self::Cubes)
    }

    /// The slices of memory that make one layer.
    pub fn faces(self) -> u32 {
        if self.is_cube() { 6 } else { 1 }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Descriptor {
    /// The bits of [`mode`].
    pub mode: u32,
    /// An [`Opaque`].
    pub opaque: u32,
    /// Zero unless the texture is layered.
    pub layers: u32,
    /// Zero unless it is mipmapped.
    pub level_count: u32,
    /// Added to a level of detail, which then stays in `level_range`.
    pub level_bias: i32,
    pub level_range: [i32; 2],
    /// One for linear or pitched memory, else zero.
    pub is_linear: u32,
    /// Each component of the border colour, as a texel would hold it.
    pub border: [u32; 4],
    /// OpenCL's numbers for the type of the components, and for their order.
    pub channel_codes: [u32; 2],
    pub unused: [u32; 2],
    pub levels: [Level; MAX_LEVELS],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Level {
    /// The width, the height and the number of slices.
    pub size: [u32; 3],
    /// The texels from the start of a row to that of the next.
    pub pitch: u32,
    pub address: u64,
    /// The height and the depth that a query gives.
    pub reported: [u32; 2],
}

/// The format of a texture's texels, and how it is sampled. `shaders/texture` repeats these.
pub mod mode {
    /// Log2 of the bytes of a component.
    pub const WIDTH: u32 = 0x3;
    pub const SIGNED: u32 = 0x4;
    pub const FLOAT: u32 = 0x8;
    /// Integers are read as fractions of their range.
    pub const FRACTION: u32 = 0x10;
    pub const SRGB: u32 = 0x20;
    /// Log2 of the components of a texel.
    pub const CHANNELS: u32 = 0xc0;
    /// The [`AddressMode`](super::AddressMode) of each axis.
    pub const ADDRESS: [u32; 3] = [0x300, 0xc00, 0x3000];
    pub const LINEAR: u32 = 0x4000;
    pub const NORMALIZED: u32 = 0x8000;
    /// How many bits beyond 21 are kept of a normalised coordinate's fraction.
    pub const PRECISION: u32 = 0x3_0000;
    pub const MIPMAPPED: u32 = 0x4_0000;
    pub const LINEAR_LEVELS: u32 = 0x8_0000;
    pub const SEAMLESS: u32 = 0x10_0000;
    pub const ANISOTROPIC: u32 = 0x20_0000;
    /// A sampler overrides its texture's [`NORMALIZED`].
    pub const FORCE_UNNORMALIZED: u32 = 0x40_0000;
    /// Unless this is zero, two levels are blended `(5 + this) / 4` times as fast, about halfway.
    pub const NARROW_BLEND: u32 = 0x180_0000;
    /// What [`PRECISION`] is for the first two axes, this is for the third.
    pub const DEPTH_PRECISION: u32 = 0x200_0000;

    /// The bits that say how to read a component.
    pub const COMPONENT: u32 = WIDTH | SIGNED | FLOAT | FRACTION | SRGB;
    /// The bits that a separate sampler supplies.
    pub const SAMPLER: u32 = ADDRESS[0] | ADDRESS[1] | ADDRESS[2] | LINEAR;

    /// `value` in the place of a field.
    pub const fn put(field: u32, value: u32) -> u32 {
        (value << field.trailing_zeros()) & field
    }
}

/// What lies outside a texture. The numbers are CUDA's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressMode {
    /// The texture again. Without normalised coordinates it acts as `Clamp`, and so does `Mirror`.
    Wrap,
    /// The nearest texel.
    #[default]
    Clamp,
    /// The texture, flipped at each edge.
    Mirror,
    /// The border colour.
    Border,
}

impl AddressMode {
    /// Each mode, in the order of CUDA's numbers.
    pub const ALL: [Self; 4] = [Self::Wrap, Self::Clamp, Self::Mirror, Self::Border];
    /// PTX's names. Its fifth mode, `clamp_ogl`, has no counterpart in CUDA.
    pub(crate) const NAMES: [&str; 4] = ["wrap", "clamp_to_edge", "mirror", "clamp_to_border"];
}

/// What the [`mode`]s of a device's textures have in common. A shader is built for it, and so holds
/// no code for the formats and filters that a program never uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CommonMode {
    /// The bits that are set in every mode.
    Set,
    /// The bits that are clear in every mode.
    Clear,
}

#[cfg(test)]
mod tests {
    use super::{AddressMode, mode::*};

    #[test]
    fn the_shaders_have_the_same_bits() {
        let source = include_str!("../../shaders/texture/mode.wgsl");
        for (name, bits) in [
            ("WIDTH", WIDTH),
            ("SIGNED", SIGNED),
            ("FLOAT", FLOAT),
            ("FRACTION", FRACTION),
            ("SRGB", SRGB),
            ("LINEAR", LINEAR),
            ("NORMALIZED", NORMALIZED),
            ("PRECISION", PRECISION),
            ("LINEAR_LEVELS", LINEAR_LEVELS),
            ("NARROW_BLEND", NARROW_BLEND),
            ("MIRROR", AddressMode::Mirror as u32),
        ] {
            assert!(source.contains(&format!("const TEXTURE_{name} = {bits:#x}u;")), "{name}");
        }
    }
}
