//! How a texture is read.

use half::f16;

use super::texels::Memory;
use super::{AddressMode, Component, Format, Geometry, Texels};
use crate::ir::texture::{Descriptor, FRACTION_BITS, mode};

/// What is read at a place between texels, or between the levels of a mipmap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Filter {
    /// The nearest texel or level.
    #[default]
    Point,
    /// A blend of the nearest ones.
    Linear,
}

/// The settings of CUDA's texture descriptions. Linear memory heeds only those for its format.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampler {
    /// What lies beyond the edges, along each axis.
    pub address_modes: [AddressMode; 3],
    /// The filter between texels.
    pub filter: Filter,
    /// Whether coordinates run from 0 to 1, and not to the size. A mipmap's always do.
    pub normalized_coordinates: bool,
    /// Whether integers of 8 and 16 bits are read as they are, and not as fractions of their range.
    pub reads_integers: bool,
    /// Whether a `U8` format is decoded from sRGB, but for the last of two or four channels.
    pub srgb: bool,
    /// The colour beyond the edges. Where integers are read, each number's bits are the integer.
    pub border: [f32; 4],
    /// The filter between levels.
    pub level_filter: Filter,
    /// Added to the level of detail, which then stays in `level_range`.
    pub level_bias: f32,
    /// The least and the greatest level of detail.
    pub level_range: [f32; 2],
    /// Above 1 this asks for an anisotropic filter, which `tex.grad` refuses. A volume has none.
    pub anisotropy: u32,
    /// Without this, an anisotropic filter blends two levels only about halfway between them.
    pub exact_trilinear: bool,
    /// Whether a cube is blended across the edges of its faces.
    pub seamless: bool,
}

impl Sampler {
    pub(super) fn describe(&self, texels: &Texels, descriptor: &mut Descriptor) {
        let Self { reads_integers, srgb, .. } = *self;
        let sampler = match texels.memory {
            Memory::Linear => Self { reads_integers, srgb, ..Self::default() },
            _ => *self,
        };
        let format = texels.format();
        descriptor.mode |= sampler.mode(texels);
        descriptor.border = [0, 1, 2, 3].map(|it| sampler.border_bits(format, it));
        descriptor.channel_codes = format.opencl_codes(self.reads_fractions(format.component));

        let fixed =
            |level: f32| (level.clamp(-32.0, 32.0) * f32::from(1u16 << FRACTION_BITS)) as i32;
        let last = (texels.levels.len() as i32 - 1) << FRACTION_BITS;
        descriptor.level_bias = fixed(sampler.level_bias);
        descriptor.level_range = sampler.level_range.map(|level| fixed(level).clamp(0, last));
    }

    fn reads_fractions(&self, component: Component) -> bool {
        !self.reads_integers && !component.is_float() && component.bytes() < 4
    }

    fn decodes_srgb(&self, component: Component) -> bool {
        self.srgb && component == Component::U8 && !self.reads_integers
    }

    fn mode(&self, texels: &Texels) -> u32 {
        let (component, is_mipmap) = (texels.format().component, texels.memory == Memory::Mipmap);
        let is_linear = self.filter == Filter::Linear;
        let is_normalized = self.normalized_coordinates || is_mipmap || texels.geometry.is_cube();
        let is_seamless = self.seamless && texels.geometry.is_cube();
        let fields = [
            (mode::FRACTION, self.reads_fractions(component).into()),
            (mode::SRGB, self.decodes_srgb(component).into()),
            (mode::LINEAR, is_linear.into()),
            (mode::NORMALIZED, is_normalized.into()),
            (mode::PRECISION, extra_precision(texels)),
            (mode::DEPTH_PRECISION, is_deep(texels).into()),
            (mode::LINEAR_LEVELS, (is_mipmap && self.level_filter == Filter::Linear).into()),
            (mode::SEAMLESS, is_seamless.into()),
            (
                mode::NARROW_BLEND,
                if self.exact_trilinear { 0 } else { self.anisotropy.clamp(1, 8).ilog2() },
            ),
            (
                mode::ANISOTROPIC,
                (self.anisotropy > 1 && texels.geometry != Geometry::Volume).into(),
            ),
        ];
        let addresses = self.address_modes.map(|address| match address {
            _ if is_seamless => AddressMode::Clamp,
            AddressMode::Wrap | AddressMode::Mirror if !is_normalized => AddressMode::Clamp,
            _ => address,
        } as u32);
        let fields = fields.into_iter().chain(mode::ADDRESS.into_iter().zip(addresses));
        fields.map(|(field, value)| mode::put(field, value)).sum()
    }

    fn border_bits(&self, Format { component, channels }: Format, channel: u32) -> u32 {
        let (colour, bits) = (self.border[channel as usize], 8 * component.bytes());
        match component {
            Component::F16 => truncate_to_half(colour).into(),
            _ if self.decodes_srgb(component) && channel < (channels - 1).max(1) => {
                encode_srgb(colour).into()
            }
            _ if !self.reads_fractions(component) => colour.to_bits(),
            _ if !component.is_signed_integer() => encode_fraction(colour, bits),
            _ if colour < 0.0 => encode_fraction(-colour, bits - 1).wrapping_neg(),
            _ => encode_fraction(colour, bits - 1),
        }
    }
}

/// The H100 keeps more bits of a normalised coordinate for a larger texture.
fn extra_precision(texels: &Texels) -> u32 {
    let [width, height, _] = texels.size();
    match width.max(height) {
        _ if texels.memory == Memory::Linear => 0,
        65537.. => 2,
        8193.. => 1,
        _ => is_deep(texels).into(),
    }
}

/// The H100's limit was measured to lie between 2050 and 2304.
fn is_deep(texels: &Texels) -> bool {
    texels.geometry == Geometry::Volume && texels.size()[2] > 2304
}

/// The H100 cuts a colour to four more bits than it needs, and then rounds with ties down.
fn encode_fraction(colour: f32, bits: u32) -> u32 {
    let fixed = (colour.clamp(0.0, 1.0) * (16u32 << bits) as f32) as u32;
    (fixed - (fixed >> bits) + 7) >> 4
}

fn encode_srgb(colour: f32) -> u8 {
    let colour = f64::from(colour);
    let encoded =
        if colour <= 0.003_130_8 { 12.92 * colour } else { 1.055 * colour.powf(1.0 / 2.4) - 0.055 };
    (255.0 * encoded).round() as u8
}

fn truncate_to_half(colour: f32) -> u16 {
    let nearest = f16::from_f32(colour);
    nearest.to_bits() - u16::from(nearest.to_f32().abs() > colour.abs())
}
