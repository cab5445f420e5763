//! The Driver API's structures for arrays, textures and surfaces, without their reserved tails.

/// A `CUarray_format` and a number of channels.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ArrayFormat {
    pub code: u32,
    pub channels: u32,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Array2d {
    pub extent: [usize; 2],
    pub format: ArrayFormat,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`. An axis that the array lacks has an extent of zero.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Array3d {
    pub extent: [usize; 3],
    pub format: ArrayFormat,
    pub flags: u32,
}

/// `CUDA_RESOURCE_DESC`, and with its own kind of format `cudaResourceDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Resource<F = ArrayFormat> {
    pub kind: u32,
    /// An array's handle, or an address. Only an address comes with the fields below.
    pub memory: u64,
    pub format: F,
    /// The bytes of linear memory, or the width, height and pitch of pitched memory.
    pub extent: [usize; 3],
}

impl Resource {
    pub const ARRAY: u32 = 0;
    pub const MIPMAPPED: u32 = 1;
    pub const LINEAR: u32 = 2;
    pub const PITCHED: u32 = 3;
}

/// `CUDA_TEXTURE_DESC`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Sampling {
    pub address_modes: [u32; 3],
    pub filter: u32,
    pub flags: u32,
    pub anisotropy: u32,
    pub levels: LevelSampling,
    pub border: [f32; 4],
}

/// What both APIs' texture descriptions say of mipmaps.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct LevelSampling {
    pub filter: u32,
    pub bias: f32,
    pub range: [f32; 2],
}

impl Sampling {
    pub const AS_INTEGER: u32 = 0x01;
    pub const NORMALIZED: u32 = 0x02;
    pub const SRGB: u32 = 0x10;
    pub const EXACT_TRILINEAR: u32 = 0x20;
    pub const SEAMLESS: u32 = 0x40;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// `CUDA_RESOURCE_VIEW_DESC` and `cudaResourceViewDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct View {
    pub format: u32,
    pub extent: [usize; 3],
    /// The first and the last.
    pub levels: [u32; 2],
    pub layers: [u32; 2],
}

impl View {
    /// The format that the view names, unless it names none or a compressed one.
    pub fn array_format(self) -> Option<ArrayFormat> {
        let index = self.format.checked_sub(1)?;
        let &(code, ..) = ArrayFormat::PLAIN.get(index as usize / 3)?;
        Some(ArrayFormat { code, channels: 1 << (index % 3) })
    }
}

/// The numbers in a texel, as `cudaChannelFormatKind` tells them apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    Signed,
    Unsigned,
    Float,
}

impl ArrayFormat {
    /// The code, the numbers and the bits of each format that leaves the channels open.
    pub const PLAIN: [(u32, Numbers, u32); 8] = [
        (0x01, Numbers::Unsigned, 8),
        (0x08, Numbers::Signed, 8),
        (0x02, Numbers::Unsigned, 16),
        (0x09, Numbers::Signed, 16),
        (0x03, Numbers::Unsigned, 32),
        (0x0a, Numbers::Signed, 32),
        (0x10, Numbers::Float, 16),
        (0x20, Numbers::Float, 32),
    ];

    /// The formats that are always read as fractions: for each of the first four plain formats,
    /// unsigned ones first, a code for 1, 2 and 4 channels.
    pub const NORMALIZED: std::ops::Range<u32> = 0xc0..0xcc;

    /// The format's numbers and their bits, unless it is for video or compressed, or unknown.
    pub fn component(self) -> Option<(Numbers, u32)> {
        if !Self::NORMALIZED.contains(&self.code) {
            let plain = Self::PLAIN.into_iter().find(|plain| plain.0 == self.code);
            return plain.map(|(_, numbers, bits)| (numbers, bits));
        }
        let index = self.code - Self::NORMALIZED.start;
        let numbers = if index < 6 { Numbers::Unsigned } else { Numbers::Signed };
        Some((numbers, 8 << (index / 3 % 2)))
    }

    pub fn texel_bytes(self) -> Option<usize> {
        Some(self.component()?.1 as usize / 8 * self.channels as usize)
    }
}
