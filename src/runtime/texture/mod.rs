//! [`Texels`] are memory with a format and a shape. A [`Sampler`] says how to read them, and the
//! two make a [`Texture`], which kernels take as an argument.
//!
#![doc = include_str!("../../../docs/textures.md")]

mod format;
mod sampler;
mod texels;

use std::sync::Mutex;

use bytemuck::Zeroable;
pub use format::{Component, Format};
pub use sampler::{Filter, Sampler};
pub use texels::{ArrayLayout, Texels};

use super::buffer::{Argument, Buffer};
use super::error::{Error, Result};
use super::lock;
pub use crate::ir::texture::{AddressMode, Geometry, Opaque};
use crate::ir::texture::{Descriptor, Level, mode};

/// A texture object or a surface object. It keeps its texels alive.
#[derive(Clone, Debug)]
pub struct Texture {
    descriptor: Buffer<u8>,
    _texels: Texels,
}

impl Texture {
    /// The memory whose address kernels use as the object. Copying it to a
    /// [`Module::reference`](crate::Module::reference) binds that reference.
    pub fn descriptor(&self) -> &Buffer<u8> {
        &self.descriptor
    }
}

impl Argument for Texture {
    fn bytes(&self) -> &[u8] {
        self.descriptor.bytes()
    }
}

impl Texels {
    /// An object for `tex`, `tld4` and `txq`.
    pub fn texture(&self, sampler: &Sampler) -> Result<Texture> {
        let mut descriptor = self.describe(Opaque::Texture);
        sampler.describe(self, &mut descriptor);
        self.buffer().context().texture_modes.include(descriptor.mode);
        self.upload(&descriptor)
    }

    /// An object for `suld`, `sust`, `sured` and `suq`, which reach the first level of an array.
    pub fn surface(&self) -> Result<Texture> {
        if !self.memory.is_array() {
            return Err(invalid("only an array can be a surface"));
        }
        self.upload(&self.describe(Opaque::Surface))
    }

    fn describe(&self, opaque: Opaque) -> Descriptor {
        let mut descriptor = Descriptor {
            mode: self.format().mode(),
            opaque: opaque as u32,
            layers: if self.geometry.is_layered() { self.layers() } else { 0 },
            is_linear: (!self.memory.is_array()).into(),
            channel_codes: self.format().opencl_codes(false),
            ..Descriptor::zeroed()
        };
        if self.memory == texels::Memory::Mipmap {
            descriptor.mode |= mode::MIPMAPPED;
            descriptor.level_count = self.levels.len() as u32;
        }
        for (place, level) in descriptor.levels.iter_mut().zip(&self.levels) {
            let (address, reported) = (level.buffer.address(), self.reported(level.size, opaque));
            *place = Level { size: level.size, pitch: level.pitch, address, reported };
        }
        descriptor
    }

    /// The height and the depth that an H100 gives.
    fn reported(&self, [_, height, slices]: [u32; 3], opaque: Opaque) -> [u32; 2] {
        let is_surface = opaque == Opaque::Surface;
        match self.geometry {
            Geometry::Line => [(self.memory.is_array() && !is_surface).into(), 0],
            Geometry::Lines => [slices, 0],
            Geometry::Plane => [height, 0],
            Geometry::Cube if !is_surface => [height, 0],
            Geometry::Cubes if !is_surface => [height, self.layers()],
            _ => [height, slices],
        }
    }

    fn upload(&self, descriptor: &Descriptor) -> Result<Texture> {
        let (context, bytes) = (self.buffer().context(), bytemuck::bytes_of(descriptor));
        let descriptor = Buffer::allocate(context, bytes.len())?;
        context.write(descriptor.address(), bytes)?;
        Ok(Texture { descriptor, _texels: self.clone() })
    }
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::InvalidArgument(reason.into())
}

/// The bits that are set, and those that are clear, in the mode of each texture that a device has
/// had. They only ever shrink, so they make a kernel compile again a bounded number of times.
#[derive(Default)]
pub(super) struct CommonModes(Mutex<Option<[u32; 2]>>);

impl CommonModes {
    fn include(&self, mode: u32) {
        let mut common = lock(&self.0);
        let [set, clear] = common.unwrap_or([u32::MAX; 2]);
        *common = Some([set & mode, clear & !mode]);
    }

    pub fn get(&self) -> [u32; 2] {
        lock(&self.0).unwrap_or_default()
    }
}
