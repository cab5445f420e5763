//! Reads and blends texels. The arithmetic is in `shaders/texture`, and only the loads are here.
//!
//! Each channel has its own calls, so those that a kernel ignores are dropped. So is each branch on
//! the mode that no texture takes.

use std::mem::offset_of;

use smallvec::smallvec;

use super::descriptor::{Handle, Level, Mode, load_invariant};
use super::footprint::{Tap, project};
use super::level::Detail;
use super::{Site, routine};
use crate::ir::texture::{Descriptor, FRACTION_BITS, Geometry, mode};
use crate::ir::{Builder, Edge, Op, Routine, Type, Value, Values};

static DECODE: Routine = routine("texture_decode", 2, 1);
static ACCUMULATE: Routine = routine("texture_accumulate", 9 + SUM_WORDS, SUM_WORDS);
static ROUND: Routine = routine("texture_round", 1 + SUM_WORDS, 1);

/// The words of a channel's weighted sum, which start as zero.
const SUM_WORDS: usize = 4;

/// A place in a texture. A cube's direction has become a face and two coordinates on it.
pub struct Request {
    pub geometry: Geometry,
    pub object: Handle,
    pub mode: Mode,
    pub layer: Value,
    pub face: Value,
    pub coordinates: [Value; 3],
    pub offsets: [Value; 3],
    /// The coordinates as the instruction gave them.
    pub given: [Value; 3],
}

impl Request {
    pub fn new(b: &mut Builder, site: Site, offsets: [Value; 3]) -> Self {
        let Site { geometry, object, sampler, layer, coordinates: given } = site;
        let mode = object.sampling_mode(b, sampler);
        let (face, coordinates) =
            if geometry.is_cube() { project(b, given) } else { (b.b32(0), given) };
        // The H100 reads a line as the edge of a plane, so the border above it shows in a blend.
        let geometry = if geometry == Geometry::Line { Geometry::Plane } else { geometry };
        Self { geometry, object, mode, layer, face, coordinates, offsets, given }
    }

    /// The four channels at integer coordinates, or zeros if there is no such texel.
    pub fn fetch(&self, b: &mut Builder, detail: &Detail) -> Values {
        let (number, clamps) = match *detail {
            Detail::Level(number) => (number, true),
            _ => (b.b32(0), false),
        };
        let level = self.object.level(b, number);
        let (tap, exists) = self.numbered_tap(b, &level, clamps);
        b.if_else(exists, |b| self.read(b, &level, &tap), |b| smallvec![b.b32(0); 4])
    }

    /// The four channels at float coordinates.
    pub fn sample(&self, b: &mut Builder, detail: &Detail) -> Values {
        let (number, next_share) = self.choose_level(b, detail);
        let blends = self.mode.has(b, mode::LINEAR | mode::LINEAR_LEVELS | mode::ANISOTROPIC);
        let nearest = |b: &mut Builder| {
            let level = self.object.level(b, number);
            let tap = self.nearest_tap(b, &level);
            self.read(b, &level, &tap)
        };
        b.if_else(blends, |b| self.blend(b, number, next_share), nearest)
    }

    /// One channel of the four texels that a linear filter would blend.
    pub fn gather(mut self, b: &mut Builder, channel: u32) -> Values {
        self.mode = Mode(b.or(self.mode.0, mode::LINEAR));
        let (level, near) = (self.object.first_level(b), b.pred(false));
        let footprint = self.footprint(b, &level, near);
        let bits =
            footprint.taps.each_ref().map(|tap| self.components(b, &level, tap)[channel as usize]);
        let mut values = bits.map(|bits| self.finish(b, &DECODE, channel, &[bits]));
        if let Some(corner) = footprint.corner {
            // The mean of the other three stands for the texel beyond a cube's corner.
            let is_tap = [0, 1, 2, 3].map(|tap| b.eq(corner, tap));
            let alone = is_tap.map(|is_it| b.select32(is_it, 1 << FRACTION_BITS, 0));
            let (weights, format) = (footprint.without_corner(b, &alone), self.format(b, channel));
            let zero = b.b32(0);
            let sum = b.inst(
                Op::Call(&ACCUMULATE),
                &[&[format][..], &[zero; SUM_WORDS], &bits, &weights].concat(),
            );
            let mean = self.finish(b, &ROUND, channel, &sum);
            values = [0, 1, 2, 3].map(|tap| b.select(is_tap[tap], mean, values[tap]));
        }
        [2, 3, 1, 0].map(|tap| values[tap]).into()
    }

    fn read(&self, b: &mut Builder, level: &Level, tap: &Tap) -> Values {
        let components = self.components(b, level, tap).into_iter().zip(0..);
        components.map(|(bits, channel)| self.finish(b, &DECODE, channel, &[bits])).collect()
    }

    /// Sums a square of texels on each trip of a loop: one for each slice of each level.
    fn blend(&self, b: &mut Builder, first_level: Value, next_share: Value) -> Values {
        let (never, has_two_levels) = (b.pred(false), b.ne(next_share, 0));
        let start = [&[never; 2][..], &[b.b32(0); 4 * SUM_WORDS]].concat();
        let end = b.repeat(&start, |b, carried| {
            let (is_next_level, is_far, sums) = (carried[0], carried[1], &carried[2..]);
            let next_level = b.add(first_level, 1);
            let number = b.select(is_next_level, next_level, first_level);
            let level = self.object.level(b, number);
            let footprint = self.footprint(b, &level, is_far);

            let whole = b.b32(1 << FRACTION_BITS);
            let of_level = split(b, whole, next_share, is_next_level);
            let of_slice = split(b, of_level, footprint.fractions[2], is_far);
            let weights = footprint.weights(b, of_slice);
            let texels = footprint.taps.each_ref().map(|tap| self.components(b, &level, tap));

            let (is_near, has_two_slices) = (b.not(is_far), b.ne(footprint.fractions[2], 0));
            let goes_far = b.and(is_near, has_two_slices);
            let is_first_level = b.not(is_next_level);
            let has_level_left = b.and(is_first_level, has_two_levels);
            let mut next: Values = smallvec![b.select(goes_far, is_next_level, true), goes_far];
            for (channel, sum) in sums.chunks(SUM_WORDS).enumerate() {
                let (format, bits) = (self.format(b, channel as u32), texels.map(|it| it[channel]));
                next.extend(
                    b.inst(Op::Call(&ACCUMULATE), &[&[format], sum, &bits, &weights].concat()),
                );
            }
            (b.or(goes_far, has_level_left), next)
        });
        let sums = end[2..].chunks(SUM_WORDS).zip(0..);
        sums.map(|(sum, channel)| self.finish(b, &ROUND, channel, sum)).collect()
    }

    /// Each component of a texel, in the low bits of a word.
    fn components(&self, b: &mut Builder, level: &Level, tap: &Tap) -> [Value; 4] {
        let address = level.texel(b, self.mode, tap.place);
        let words = self.load_texel(b, address);
        let border = self.object.words(b, offset_of!(Descriptor, border), 4);
        let width = self.mode.field(b, mode::WIDTH);
        [0, 1, 2, 3].map(|channel: u32| {
            let offset = b.b32(channel);
            let offset = b.shl(offset, width);
            let word = (1..=channel).fold(words[0], |word, index| {
                let is_reached = b.ge_u(offset, 4 * index);
                b.select(is_reached, words[index as usize], word)
            });
            let byte = b.and(offset, 3);
            let shift = b.shl(byte, 3);
            let bits = b.shr_u(word, shift);
            b.select(tap.is_outside, border[channel as usize], bits)
        })
    }

    /// The words that hold a texel, and then zeros.
    fn load_texel(&self, b: &mut Builder, address: Value) -> Values {
        let (shift, merge) = (self.mode.texel_shift(b), b.func.add_block());
        let arms = [(); 5].map(|()| b.func.add_block());
        b.switch(shift, &arms);
        for (shift, arm) in arms.into_iter().enumerate() {
            b.block = arm;
            let mut words = load_invariant(b, address, 1 << shift);
            words.resize(4, b.b32(0));
            b.jump(Edge { block: merge, args: words.to_vec() });
        }
        b.block = merge;
        (0..4).map(|_| b.func.add_param(merge, Type::B32)).collect()
    }

    /// How to read a channel. The last of two or four is alpha, which is never sRGB.
    fn format(&self, b: &mut Builder, channel: u32) -> Value {
        let is_colour =
            if channel == 0 { b.pred(true) } else { self.mode.has_channel(b, channel + 1) };
        let kept = b.select32(is_colour, mode::COMPONENT, mode::COMPONENT & !mode::SRGB);
        b.and(self.mode.0, kept)
    }

    /// What a routine makes of a channel, or zero if the format lacks it.
    fn finish(
        &self,
        b: &mut Builder,
        routine: &'static Routine,
        channel: u32,
        args: &[Value],
    ) -> Value {
        let format = self.format(b, channel);
        let (value, exists) =
            (b.call(routine, &[&[format], args].concat()), self.mode.has_channel(b, channel));
        b.select(exists, value, 0)
    }
}

/// A `fraction` of a share for the second of two things, with ties rounded down, or the rest for the first.
fn split(b: &mut Builder, share: Value, fraction: Value, is_second: Value) -> Value {
    let product = b.mul(share, fraction);
    let rounded = b.add(product, (1 << (FRACTION_BITS - 1)) - 1);
    let second = b.shr_u(rounded, FRACTION_BITS);
    let first = b.sub(share, second);
    b.select(is_second, second, first)
}
