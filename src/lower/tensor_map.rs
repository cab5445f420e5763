//! Tensor maps that a kernel writes for itself.

use super::warp::sync_whole_warp;
use super::{Context, Family, Result, Ty, immediate, plain, typed};
use crate::ir::memory::{Access, Space};
use crate::ir::sync::WARP_SIZE;
use crate::ir::tensor_map::{BYTES, Element, MAX_RANK, field};

pub static FAMILY: Family = Family {
    title: "Tensor maps",
    entries: &[
        typed("tensormap.replace.tile.b1024", &[Ty::B32, Ty::B64], replace),
        plain("tensormap.cp_fenceproxy.global.shared::cta", publish),
    ],
};

#[derive(Clone, Copy)]
enum Field {
    Scalar(u32, Ty),
    /// An array of this many entries.
    Array(u32, Ty, usize),
    /// A constant, which must be one of those that are supported.
    Choice(Option<u32>, fn(u64) -> bool),
}

const FIELDS: &[(&str, Field)] = &[
    ("global_address", Field::Scalar(field::ADDRESS, Ty::B64)),
    ("rank", Field::Scalar(field::RANK, Ty::B32)),
    ("box_dim", Field::Array(field::BOX, Ty::B32, MAX_RANK)),
    ("global_dim", Field::Array(field::DIMS, Ty::B32, MAX_RANK)),
    ("global_stride", Field::Array(field::STRIDES, Ty::B64, MAX_RANK - 1)),
    ("element_stride", Field::Array(field::STEPS, Ty::B32, MAX_RANK)),
    ("elemtype", Field::Choice(Some(field::ELEMENT), |it| it < Element::ALL.len() as u64)),
    ("interleave_layout", Field::Choice(None, |it| it == 0)),
    ("swizzle_mode", Field::Choice(Some(field::SWIZZLE), |it| it <= 3)),
    ("swizzle_atomicity", Field::Choice(Some(field::ATOMICITY), |it| matches!(it, 0 | 1 | 3))),
    ("fill_mode", Field::Choice(Some(field::FILL), |it| it <= 1)),
];

fn replace(cx: &mut Context, ty: Ty) -> Result {
    let (field, named) = (cx.require(FIELDS)?, cx.take_segment());
    let map = cx.operand()?;
    let (segment, map) = cx.address(map, named)?;
    if !segment.is_common() {
        return Err(cx.error("a tensor map can change only in global and shared memory"));
    }
    let (offset, value) = match field {
        Field::Scalar(offset, wanted) if wanted == ty => (Some(offset), cx.source(ty)?),
        Field::Array(offset, wanted, length) if wanted == ty => {
            let axis = immediate(cx.operand()?)?;
            if axis >= MAX_RANK as u64 {
                return Err(cx.error("a tensor has at most five axes"));
            }
            // Programs set a stride for the last axis too, which nothing reads.
            let is_kept = axis < length as u64;
            (is_kept.then_some(offset + ty.bytes() * axis as u32), cx.source(ty)?)
        }
        Field::Choice(offset, is_supported) if ty == Ty::B32 => {
            let choice = immediate(cx.operand()?)?;
            if !is_supported(choice) {
                return Err(cx.error(format!("the value {choice} is not supported for this field")));
            }
            (offset, cx.b32(choice))
        }
        _ => return Err(cx.error(format!("this field is not a {ty}"))),
    };
    if let Some(offset) = offset {
        let (address, words) = (cx.add(map, offset), cx.join_words(&[value], ty));
        cx.store(Access::weak(segment.space(), ty.bytes() as u8), address, &words);
    }
    Ok(())
}

/// Each lane copies a word of the map.
fn publish(cx: &mut Context) -> Result {
    ["tensormap::generic", "release", "sync", "aligned"].iter().try_for_each(|it| cx.expect(it))?;
    cx.require_scope()?;
    let (to, from) = (cx.global_operand()?, cx.shared_operand()?);
    if immediate(cx.operand()?)? != BYTES as u64 {
        return Err(cx.error("a tensor map has 128 bytes"));
    }
    let lane = cx.lane();
    let offset = cx.mul(lane, BYTES as u32 / WARP_SIZE);
    let (from, offset) = (cx.add(from, offset), cx.zero_extend(offset));
    let to = cx.add(to, offset);
    sync_whole_warp(cx);
    let word = cx.load(Access::weak(Space::Shared, 4), from);
    cx.store(Access::weak(Space::Global, 4), to, &word);
    sync_whole_warp(cx);
    Ok(())
}
