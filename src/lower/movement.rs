//! Moves between registers, and conversions between state spaces.

use super::address::{Segment, is_in_window};
use super::{Context, Family, Result, Ty, plain, typed};
use crate::ir::memory::Space;
use crate::ir::{Input, Value, Values};
use crate::ir::{Special, cluster};

const MOVABLE: &[Ty] = {
    use Ty::*;
    &[Pred, B16, B32, B64, B128, U16, U32, U64, S16, S32, S64, F16, F16x2, F32, F64]
};

pub static FAMILY: Family = Family {
    title: "Moves and addresses",
    entries: &[
        typed("mov", MOVABLE, mov),
        typed("cvta", &[Ty::U32, Ty::U64], cvta),
        plain("isspacep", isspacep),
    ],
};

impl Context<'_> {
    /// Takes `.v2`, `.v4` or `.v8`, and gives 1 where there is none.
    pub(super) fn take_vector(&mut self) -> usize {
        self.choose(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// The words that hold values of type `ty`, laid end to end.
    pub(super) fn join_words(&mut self, values: &[Value], ty: Ty) -> Values {
        if ty.bits() > 32 {
            return values.iter().flat_map(|&value| [self.low(value), self.high(value)]).collect();
        }
        let words = values.chunks((32 / ty.bits()) as usize).map(|fields| {
            fields.iter().zip(0..).skip(1).fold(fields[0], |word, (&field, index)| {
                let placed = self.shl(field, index * ty.bits());
                self.or(word, placed)
            })
        });
        words.collect()
    }

    /// The first `count` values of type `ty` in `words`. A `.b128` comes as two.
    pub(super) fn split_words(&mut self, words: &[Value], ty: Ty, count: usize) -> Values {
        if ty.bits() > 32 {
            return words.chunks(2).map(|halves| self.pack(halves[0], halves[1])).collect();
        }
        let fields = (0..count as u32).map(|index| {
            let (word, shift) = (words[(index * ty.bits() / 32) as usize], index * ty.bits() % 32);
            let field = if shift == 0 { word } else { self.shr_u(word, shift) };
            self.resize(field, ty)
        });
        fields.collect()
    }
}

fn mov(cx: &mut Context, ty: Ty) -> Result {
    let lanes = cx.take_vector();
    let [d, a] = cx.operands()?;
    // Without `.v2` or `.v4`, a vector operand holds the fields of one scalar.
    let mut layout = |operand| match cx.lanes(operand) {
        Some(count @ 2..) if lanes == 1 => {
            let field = Ty::of_bits(ty.bits() / count as u32).filter(|_| count.is_power_of_two());
            let error = || cx.error(format!("{ty} does not split into {count} fields"));
            Ok((field.ok_or_else(error)?, count))
        }
        _ => Ok((ty, lanes)),
    };
    let ((to, to_count), (from, from_count)) = (layout(d)?, layout(a)?);
    let mut values = Values::new();
    for element in cx.elements(a, from_count)?.iter() {
        values.extend_from_slice(&cx.read_parts(element, from)?);
    }
    if to != from {
        let words = cx.join_words(&values, from);
        values = cx.split_words(&words, to, to_count);
    }
    let elements = cx.elements(d, to_count)?;
    let mut pairs = elements.iter().zip(values.chunks(to.parts()));
    pairs.try_for_each(|(element, parts)| cx.write_parts(element, to, parts))
}

fn named_segment(cx: &mut Context) -> Result<Segment> {
    match cx.take_segment() {
        Segment::Generic => Err(cx.error(format!("`{}` needs a state space", cx.opcode()))),
        segment => Ok(segment),
    }
}

fn cvta(cx: &mut Context, ty: Ty) -> Result {
    let from_generic = cx.take("to");
    let segment = named_segment(cx)?;
    if ty == Ty::U32 {
        return Err(cx.error("32-bit addressing is not supported"));
    }
    let d = cx.operand()?;
    let address = cx.source(ty)?;
    let converted = match (segment, segment.space().generic_window()) {
        _ if !from_generic => cx.make_generic(segment, address),
        (_, Some(_)) => cx.low(address),
        (Segment::Const, _) => offset_in_data(cx, address),
        _ => address,
    };
    cx.write(d, ty, converted)
}

fn offset_in_data(cx: &mut Context, address: Value) -> Value {
    let data = cx.input64(Input::ModuleData);
    cx.sub(address, data)
}

fn is_const(cx: &mut Context, address: Value) -> Value {
    let (offset, bytes) = (offset_in_data(cx, address), cx.program.data.const_bytes);
    cx.lt_u(offset, bytes)
}

fn isspacep(cx: &mut Context) -> Result {
    let includes_peers = cx.modifiers().contains(&"shared::cluster");
    let segment = named_segment(cx)?;
    let p = cx.operand()?;
    let address = cx.source(Ty::U64)?;
    let inside = match segment {
        Segment::Const => is_const(cx, address),
        // The kernel's parameters count as global too.
        Segment::Global => {
            let elsewhere = [Space::Shared, Space::Local].into_iter();
            let elsewhere = elsewhere.fold(is_const(cx, address), |elsewhere, space| {
                let in_window = is_in_window(cx, address, space);
                cx.or(elsewhere, in_window)
            });
            cx.not(elsewhere)
        }
        Segment::Shared if !includes_peers => {
            let (is_shared, offset) = (is_in_window(cx, address, Space::Shared), cx.low(address));
            let rank = cx.special(Special::ClusterRank);
            let owner = cluster::owner(cx, offset, rank);
            let is_own = cx.eq(owner, rank);
            cx.and(is_shared, is_own)
        }
        _ => is_in_window(cx, address, segment.space()),
    };
    cx.write(p, Ty::Pred, inside)
}
