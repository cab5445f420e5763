//! Reads a descriptor, and finds its texels.

use std::mem::offset_of;

use crate::ir::memory::{Access, Order, Space};
use crate::ir::texture::{self, CommonMode, Descriptor, MAX_LEVELS, mode};
use crate::ir::{Builder, Input, Value, Values};

/// The address of a descriptor.
#[derive(Clone, Copy)]
pub struct Handle(pub Value);

/// The bits of a [`mode`].
#[derive(Clone, Copy)]
pub struct Mode(pub Value);

/// One level of a texture.
#[derive(Clone, Copy)]
pub struct Level {
    pub size: [Value; 3],
    pitch: Value,
    address: Value,
}

/// Loads memory that no kernel may change while it reads a texture.
pub fn load_invariant(b: &mut Builder, address: Value, bytes: u8) -> Values {
    b.load(Access { order: Order::Invariant, ..Access::weak(Space::Global, bytes) }, address)
}

impl Handle {
    /// The `count` words at a byte offset.
    pub fn words(self, b: &mut Builder, offset: usize, count: u8) -> Values {
        let address = b.add(self.0, offset as u64);
        load_invariant(b, address, 4 * count)
    }

    pub fn word(self, b: &mut Builder, offset: usize) -> Value {
        self.words(b, offset, 1)[0]
    }

    pub fn mode(self, b: &mut Builder) -> Mode {
        Mode(self.word(b, offset_of!(Descriptor, mode)))
    }

    /// The mode that a texture is sampled in, with all that is known of it built in.
    pub fn sampling_mode(self, b: &mut Builder, sampler: Option<Self>) -> Mode {
        let [set, clear] = [CommonMode::Set, CommonMode::Clear].map(Input::TextureMode);
        let (Mode(stored), set, clear) = (self.mode(b), b.input(set), b.input(clear));
        let possible = b.not(clear);
        let own = b.and(stored, possible);
        let own = b.or(own, set);
        let Some(sampler) = sampler.map(|sampler| sampler.mode(b)) else { return Mode(own) };
        let is_forced = sampler.has(b, mode::FORCE_UNNORMALIZED);
        let kept = b.select32(is_forced, !(mode::SAMPLER | mode::NORMALIZED), !mode::SAMPLER);
        let (kept, supplied) = (b.and(own, kept), sampler.only(b, mode::SAMPLER));
        Mode(b.or(kept, supplied))
    }

    /// Where a level's fields lie, for any number. A level that the texture lacks is all zeros.
    pub fn record(self, b: &mut Builder, number: Value) -> Self {
        let number = b.min_u(number, MAX_LEVELS as u32 - 1);
        let offset = b.mul(number, size_of::<texture::Level>() as u32);
        let offset = b.add(offset, offset_of!(Descriptor, levels) as u32);
        let offset = b.zero_extend(offset);
        Self(b.add(self.0, offset))
    }

    pub fn level(self, b: &mut Builder, number: Value) -> Level {
        let record = self.record(b, number);
        let shape = record.words(b, offset_of!(texture::Level, size), 4);
        let address = record.words(b, offset_of!(texture::Level, address), 2);
        let address = b.pack(address[0], address[1]);
        Level { size: [shape[0], shape[1], shape[2]], pitch: shape[3], address }
    }

    pub fn first_level(self, b: &mut Builder) -> Level {
        let first = b.b32(0);
        self.level(b, first)
    }
}

impl Mode {
    /// These bits alone. A routine takes no others, so that it gets a constant if they are known.
    pub fn only(self, b: &mut Builder, bits: u32) -> Value {
        b.and(self.0, bits)
    }

    /// Whether any of these bits is set.
    pub fn has(self, b: &mut Builder, bits: u32) -> Value {
        let chosen = self.only(b, bits);
        b.ne(chosen, 0)
    }

    pub fn has_all(self, b: &mut Builder, bits: u32) -> Value {
        let chosen = self.only(b, bits);
        b.eq(chosen, bits)
    }

    pub fn field(self, b: &mut Builder, field: u32) -> Value {
        b.field(self.0, field.trailing_zeros(), field.count_ones())
    }

    pub fn has_channel(self, b: &mut Builder, channel: u32) -> Value {
        let channels = self.field(b, mode::CHANNELS);
        b.ge_u(channels, (channel + 1).next_power_of_two().ilog2())
    }

    /// Log2 of the bytes of a texel.
    pub fn texel_shift(self, b: &mut Builder) -> Value {
        let (width, channels) = (self.field(b, mode::WIDTH), self.field(b, mode::CHANNELS));
        b.add(width, channels)
    }
}

impl Level {
    /// The address of a texel that lies inside.
    pub fn texel(&self, b: &mut Builder, mode: Mode, [x, y, slice]: [Value; 3]) -> Value {
        let rows = b.mul(slice, self.size[1]);
        let row = b.add(rows, y);
        let start = b.mul(row, self.pitch);
        let number = b.add(start, x);
        let (number, shift) = (b.zero_extend(number), mode.texel_shift(b));
        let offset = b.shl(number, shift);
        // The mask changes nothing, and tells analyses the alignment.
        let ones = b.b64(u64::MAX);
        let mask = b.shl(ones, shift);
        let first = b.and(self.address, mask);
        b.add(first, offset)
    }
}
