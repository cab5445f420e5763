//! Memory with a format and a shape.

use std::ops::RangeInclusive;

use super::{Format, Geometry, invalid};
use crate::runtime::buffer::Buffer;
use crate::runtime::error::{Error, Result};
use crate::runtime::stream::Stream;

/// The shape of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArrayLayout {
    /// What each texel holds.
    pub format: Format,
    /// Which axes it has.
    pub geometry: Geometry,
    /// The width, the height and the number of slices: the depth of a volume, or else the layers,
    /// of which a cube takes six. It is one along an axis that the geometry lacks.
    pub size: [u32; 3],
    /// For a mipmap, the number of levels, each half as large as the one before. There is at least
    /// one, and none after that of a single texel.
    pub levels: Option<u32>,
    /// Whether rows start at multiples of 16 bytes, which lets a surface's accesses be wider than
    /// its texels. Otherwise there are no gaps between them.
    pub pads_rows: bool,
}

/// The memory behind a texture or a surface. Clones share it.
#[derive(Clone, Debug)]
pub struct Texels {
    format: Format,
    pub(super) geometry: Geometry,
    pub(super) memory: Memory,
    pub(super) levels: Vec<Level>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    Linear,
    Pitched,
    Array,
    Mipmap,
}

impl Memory {
    pub fn is_array(self) -> bool {
        matches!(self, Self::Array | Self::Mipmap)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Level {
    pub buffer: Buffer<u8>,
    pub size: [u32; 3],
    /// In texels.
    pub pitch: u32,
}

impl Geometry {
    /// The largest size, which is an H100's.
    pub const fn max_size(self) -> [u32; 3] {
        match self {
            Self::Line => [131_072, 1, 1],
            Self::Plane => [131_072, 65536, 1],
            Self::Volume => [16384; 3],
            Self::Lines => [32768, 1, 2048],
            Self::Planes => [32768, 32768, 2048],
            Self::Cube => [32768, 32768, 6],
            Self::Cubes => [32768, 32768, 2046],
        }
    }

    fn check(self, size: [u32; 3]) -> Result<()> {
        let limits = self.max_size();
        if !size.into_iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(&extent)) {
            return Err(invalid(format!("{size:?} is not between [1, 1, 1] and {limits:?}")));
        }
        if self.is_cube() && (size[0] != size[1] || !size[2].is_multiple_of(6)) {
            return Err(invalid(format!("a cube has six square faces, and {size:?} has not")));
        }
        Ok(())
    }
}

impl Level {
    fn bytes(format: Format, [width, height, slices]: [u32; 3], pitch: u32) -> Result<usize> {
        let rows = u64::from(height) * u64::from(slices);
        let texels = (rows - 1) * u64::from(pitch) + u64::from(width);
        // Shaders number texels with 32 bits.
        if texels > 1 << 32 {
            return Err(Error::Unsupported(format!("{texels} texels are more than 2^32")));
        }
        Ok(texels as usize * format.bytes() as usize)
    }

    fn over(buffer: &Buffer<u8>, format: Format, size: [u32; 3], pitch: u32) -> Result<Self> {
        if !buffer.address().is_multiple_of(16) {
            return Err(invalid("a texture must start at a multiple of 16 bytes"));
        }
        Ok(Self { buffer: buffer.slice(..Self::bytes(format, size, pitch)?)?, size, pitch })
    }
}

impl Texels {
    /// The most texels of [`Self::linear`].
    pub const MAX_LINEAR_WIDTH: u32 = 1 << 28;

    /// A buffer as one row. Its texels are fetched by number, and what lies outside reads as zero.
    pub fn linear(buffer: &Buffer<u8>, format: Format) -> Result<Self> {
        let width = buffer.size_in_bytes() / u64::from(format.bytes());
        if width > Self::MAX_LINEAR_WIDTH.into() {
            return Err(invalid(format!(
                "linear memory holds at most 2^28 texels, and not {width}"
            )));
        }
        let levels = vec![Level::over(buffer, format, [width as u32, 1, 1], width as u32)?];
        Ok(Self { format, geometry: Geometry::Line, memory: Memory::Linear, levels })
    }

    /// A buffer as a plane whose rows start `pitch` bytes apart.
    pub fn pitched(
        buffer: &Buffer<u8>,
        format: Format,
        size: [u32; 2],
        pitch: u32,
    ) -> Result<Self> {
        let (geometry, size) = (Geometry::Plane, [size[0], size[1], 1]);
        geometry.check(size)?;
        if !pitch.is_multiple_of(format.bytes()) || pitch / format.bytes() < size[0] {
            return Err(invalid(format!("a pitch of {pitch} bytes does not hold whole rows")));
        }
        let levels = vec![Level::over(buffer, format, size, pitch / format.bytes())?];
        Ok(Self { format, geometry, memory: Memory::Pitched, levels })
    }

    /// New zeroed texels.
    pub fn array(stream: &Stream, layout: &ArrayLayout) -> Result<Self> {
        let &ArrayLayout { format, geometry, size, levels, pads_rows } = layout;
        geometry.check(size)?;
        let memory = if levels.is_some() { Memory::Mipmap } else { Memory::Array };
        let axes = geometry.axes();
        let longest = size[..axes].iter().fold(1, |longest, &extent| extent.max(longest));
        let levels = (0..levels.unwrap_or(1).clamp(1, longest.ilog2() + 1)).map(|level| {
            let mut size = size;
            size[..axes].iter_mut().for_each(|extent| *extent = (*extent >> level).max(1));
            let pitch = size[0].next_multiple_of(if pads_rows { 16 / format.bytes() } else { 1 });
            let buffer =
                stream.alloc_zeros(Level::bytes(format, [pitch, size[1], size[2]], pitch)?)?;
            Ok(Level { buffer, size, pitch })
        });
        Ok(Self { format, geometry, memory, levels: levels.collect::<Result<_>>()? })
    }

    /// Some of an array's levels and layers, in a format of the same size.
    pub fn view(
        &self,
        format: Format,
        levels: RangeInclusive<u32>,
        layers: RangeInclusive<u32>,
    ) -> Result<Self> {
        let ((first, last), (bottom, top)) = (levels.into_inner(), layers.into_inner());
        let levels = self.levels.get(first as usize..=last as usize).unwrap_or_default();
        if !self.memory.is_array() || format.bytes() != self.format.bytes() {
            return Err(invalid("a view needs an array whose texels have the size of its own"));
        }
        if levels.is_empty() || bottom > top || top >= self.layers() {
            return Err(invalid("the array lacks some of the view's levels or layers"));
        }
        let narrow = |Level { buffer, size: [width, height, slices], pitch }: &Level| {
            let (bytes, slices) = (buffer.len() / self.layers() as usize, slices / self.layers());
            let buffer = buffer.slice(bottom as usize * bytes..(top as usize + 1) * bytes)?;
            Ok(Level {
                buffer,
                size: [*width, *height, (top - bottom + 1) * slices],
                pitch: *pitch,
            })
        };
        Ok(Self { format, levels: levels.iter().map(narrow).collect::<Result<_>>()?, ..*self })
    }

    /// Each level, as an array.
    pub fn levels(&self) -> impl Iterator<Item = Self> {
        let memory = if self.memory.is_array() { Memory::Array } else { self.memory };
        self.levels.iter().map(move |level| Self { memory, levels: vec![level.clone()], ..*self })
    }

    /// The bytes of the first level.
    pub fn buffer(&self) -> &Buffer<u8> {
        &self.levels[0].buffer
    }

    /// The size of the first level.
    pub fn size(&self) -> [u32; 3] {
        self.levels[0].size
    }

    /// The bytes from the start of one of its rows to that of the next.
    pub fn pitch(&self) -> usize {
        self.levels[0].pitch as usize * self.format.bytes() as usize
    }

    /// What each texel holds.
    pub fn format(&self) -> Format {
        self.format
    }

    pub(super) fn layers(&self) -> u32 {
        if self.geometry.is_layered() { self.size()[2] / self.geometry.faces() } else { 1 }
    }
}
