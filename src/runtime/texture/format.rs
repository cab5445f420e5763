//! What a texel holds.

use super::invalid;
use crate::ir::texture::mode;
use crate::runtime::error::Result;

/// The type of each number in a texel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named as its Rust type is")]
pub enum Component {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F16,
    F32,
}

impl Component {
    /// Its size.
    pub fn bytes(self) -> u32 {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
        }
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32)
    }

    pub(super) fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32)
    }
}

/// The type and the number of a texel's components.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub(super) component: Component,
    pub(super) channels: u32,
}

impl Format {
    /// `channels` is 1, 2 or 4.
    pub fn new(component: Component, channels: u32) -> Result<Self> {
        match channels {
            1 | 2 | 4 => Ok(Self { component, channels }),
            _ => Err(invalid(format!("a texel has 1, 2 or 4 channels, and not {channels}"))),
        }
    }

    /// The size of a texel.
    pub fn bytes(self) -> u32 {
        self.component.bytes() * self.channels
    }

    /// OpenCL's numbers for the type and the order of the channels, which are what PTX queries
    /// give.
    pub(super) fn opencl_codes(self, reads_fractions: bool) -> [u32; 2] {
        let width = self.component.bytes().ilog2();
        let ty = match (self.component.is_signed_integer(), reads_fractions) {
            _ if self.component.is_float() => 0x10dc,
            (true, true) => 0x10d0,
            (false, true) => 0x10d2,
            (true, false) => 0x10d7,
            (false, false) => 0x10da,
        };
        [ty + width, [0x10b0, 0x10b2, 0x10b5][self.channels.ilog2() as usize]]
    }

    pub(super) fn mode(self) -> u32 {
        let Self { component, channels } = self;
        mode::put(mode::WIDTH, component.bytes().ilog2())
            | mode::put(mode::CHANNELS, channels.ilog2())
            | mode::put(mode::SIGNED, component.is_signed_integer().into())
            | mode::put(mode::FLOAT, component.is_float().into())
    }
}
