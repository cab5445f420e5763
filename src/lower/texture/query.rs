//! `txq`, `suq` and `istypep`.

use std::mem::offset_of;

use super::descriptor::Handle;
use crate::ir::texture::{Descriptor, Level, Opaque, mode};
use crate::ir::{Builder, Value};
use crate::lower::{Context, Result, Ty};

#[derive(Clone, Copy)]
enum Query {
    /// The word at this offset in a level.
    Size(usize),
    /// The descriptor's word at this offset.
    Word(usize),
    /// This field of the mode.
    Field(u32),
    AddressMode(usize),
    /// CUDA has no textures of several samples.
    Samples,
}

const SIZES: [(&str, Query); 3] = [
    ("width", Query::Size(offset_of!(Level, size))),
    ("height", Query::Size(offset_of!(Level, reported))),
    ("depth", Query::Size(offset_of!(Level, reported) + 4)),
];

const SHAPE: [(&str, Query); 3] = [
    ("channel_data_type", Query::Word(offset_of!(Descriptor, channel_codes))),
    ("channel_order", Query::Word(offset_of!(Descriptor, channel_codes) + 4)),
    ("array_size", Query::Word(offset_of!(Descriptor, layers))),
];

const SAMPLING: [(&str, Query); 8] = [
    ("num_mipmap_levels", Query::Word(offset_of!(Descriptor, level_count))),
    ("num_samples", Query::Samples),
    ("normalized_coords", Query::Field(mode::NORMALIZED)),
    ("force_unnormalized_coords", Query::Field(mode::FORCE_UNNORMALIZED)),
    ("filter_mode", Query::Field(mode::LINEAR)),
    ("addr_mode_0", Query::AddressMode(0)),
    ("addr_mode_1", Query::AddressMode(1)),
    ("addr_mode_2", Query::AddressMode(2)),
];

pub fn txq(cx: &mut Context, ty: Ty) -> Result {
    match cx.take("level") {
        true => query(cx, ty, &SIZES, true),
        false => query(cx, ty, &[&SIZES[..], &SHAPE, &SAMPLING].concat(), false),
    }
}

pub fn suq(cx: &mut Context, ty: Ty) -> Result {
    let layout = ("memory_layout", Query::Word(offset_of!(Descriptor, is_linear)));
    query(cx, ty, &[&SIZES[..], &SHAPE, &[layout]].concat(), false)
}

fn query(cx: &mut Context, ty: Ty, choices: &[(&str, Query)], has_level: bool) -> Result {
    let (query, [d, a]) = (cx.require(choices)?, cx.operands()?);
    let object = cx.handle(a)?;
    let level = if has_level { cx.source(Ty::S32)? } else { cx.b32(0) };
    let value = answer(cx, object, query, level);
    cx.write(d, ty, value)
}

fn answer(b: &mut Builder, object: Handle, query: Query, level: Value) -> Value {
    match query {
        Query::Size(offset) => object.record(b, level).word(b, offset),
        Query::Word(offset) => object.word(b, offset),
        Query::Field(field) => object.mode(b).field(b, field),
        Query::AddressMode(axis) => {
            // PTX numbers wrap, clamp, mirror and border 0, 3, 1 and 4.
            let (numbers, mode) = (b.b32(0x4130), object.mode(b).field(b, mode::ADDRESS[axis]));
            let shift = b.shl(mode, 2);
            let number = b.shr_u(numbers, shift);
            b.and(number, 0xf)
        }
        Query::Samples => b.b32(0),
    }
}

pub fn istypep(cx: &mut Context) -> Result {
    let (wanted, d) = (cx.require(&Opaque::NAMED)?, cx.operand()?);
    let opaque = Handle(cx.source(Ty::U64)?).word(cx, offset_of!(Descriptor, opaque));
    let is_it = cx.eq(opaque, wanted as u32);
    cx.write(d, Ty::Pred, is_it)
}
