//! `suld`, `sust` and `sured`.

use smallvec::smallvec;

use super::descriptor::Mode;
use super::{GEOMETRIES, Site};
use crate::ir::float::{Format, Kind, Rounding};
use crate::ir::memory::{Access, AtomicOp, Space};
use crate::ir::texture::mode;
use crate::ir::{Builder, FaultKind, Value, Values};
use crate::lower::{Context, Result, Ty};

/// What becomes of an access outside the surface.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Trap,
    Clamp,
    Zero,
}

/// An instruction's operand in memory.
struct Surface {
    site: Site,
    mode: Mode,
    outside: Outside,
}

impl Surface {
    fn take(cx: &mut Context) -> Result<Self> {
        let geometry = cx.require(&GEOMETRIES[..5])?;
        let choices = [("trap", Outside::Trap), ("clamp", Outside::Clamp), ("zero", Outside::Zero)];
        let outside = cx.require(&choices)?;
        cx.take_any(&["ca", "cg", "cs", "cv", "wb", "wt"]);
        let site = cx.take_site(geometry, Ty::S32)?;
        if site.sampler.is_some() {
            return Err(cx.error("a surface takes no sampler"));
        }
        Ok(Self { mode: site.object.mode(cx), site, outside })
    }

    /// The first coordinate, where it counts bytes, in units of `1 << shift` of them.
    fn aligned_column(&self, b: &mut Builder, shift: u32) -> Value {
        let excess = b.and(self.site.coordinates[0], (1u32 << shift) - 1);
        let is_misaligned = b.ne(excess, 0);
        b.fault_if(is_misaligned, FaultKind::Misaligned);
        b.shr_s(self.site.coordinates[0], shift)
    }

    /// Builds an access of `1 << shift` bytes, which `column` counts in. It gives zeros if it does
    /// not take place.
    fn access(
        &self,
        b: &mut Builder,
        (column, shift): (Value, Value),
        access: impl FnOnce(&mut Builder, Value) -> Values,
        results: usize,
    ) -> Values {
        let Site { geometry, object, layer, coordinates, .. } = &self.site;
        let (level, texel_shift, zero) =
            (object.first_level(b), self.mode.texel_shift(b), b.b32(0));
        let row_bytes = b.shl(level.size[0], texel_shift);
        let size = [b.shr_u(row_bytes, shift), level.size[1], level.size[2]];
        // The H100 reads only the low half of a layer's number.
        let mut place = [column, zero, b.and(*layer, u32::from(u16::MAX))];
        place[1..geometry.axes()].copy_from_slice(&coordinates[1..geometry.axes()]);

        let mut is_inside = b.pred(true);
        for (axis, (at, size)) in place.iter_mut().zip(size).enumerate() {
            if self.outside == Outside::Clamp {
                let last = b.sub(size, 1);
                let positive = if axis < geometry.axes() { b.max_s(*at, 0) } else { *at };
                *at = b.min_u(positive, last);
            }
            let is_within = b.lt_u(*at, size);
            is_inside = b.and(is_inside, is_within);
        }
        let inside = |b: &mut Builder| {
            let (row, offset) =
                (level.texel(b, self.mode, [zero, place[1], place[2]]), b.shl(place[0], shift));
            let offset = b.zero_extend(offset);
            let address = b.add(row, offset);
            access(b, address)
        };
        b.if_else(is_inside, inside, |b| {
            if self.outside == Outside::Trap {
                b.fault(FaultKind::SurfaceAddress);
            }
            smallvec![zero; results]
        })
    }

    /// The column and the shift of an access of `bytes`, where the first coordinate counts bytes.
    fn by_bytes(&self, b: &mut Builder, bytes: u8) -> (Value, Value) {
        (self.aligned_column(b, bytes.ilog2()), b.b32(bytes.ilog2()))
    }
}

/// The access of a vector of `ty`, and its number of elements.
fn take_access(cx: &mut Context, ty: Ty) -> Result<(Access, usize)> {
    let lanes = cx.take_vector();
    let bytes = ty.bytes() as usize * lanes;
    if lanes > 4 || bytes > 16 {
        return Err(cx.error("a surface moves at most four elements and 16 bytes at once"));
    }
    Ok((Access::weak(Space::Global, bytes as u8), lanes))
}

pub fn load(cx: &mut Context, ty: Ty) -> Result {
    let (d, (access, lanes)) = (cx.operand()?, take_access(cx, ty)?);
    let surface = Surface::take(cx)?;
    let column = surface.by_bytes(cx, access.bytes);
    let words = surface.access(cx, column, |b, address| b.load(access, address), access.words());
    let values = cx.split_words(&words, ty, lanes);
    let elements = cx.elements(d, lanes)?;
    elements.iter().zip(values).try_for_each(|(element, it)| cx.write_relaxed(element, ty, it))
}

pub fn store(cx: &mut Context, ty: Ty) -> Result {
    let ((access, lanes), surface) = (take_access(cx, ty)?, Surface::take(cx)?);
    let source = cx.operand()?;
    let elements = cx.elements(source, lanes)?;
    let values = elements.iter().map(|it| cx.read_relaxed(it, ty)).collect::<Result<Values>>()?;
    let (words, column) = (cx.join_words(&values, ty), surface.by_bytes(cx, access.bytes));
    let store = |b: &mut Builder, address| {
        b.store(access, address, &words);
        smallvec![]
    };
    surface.access(cx, column, store, 0);
    Ok(())
}

/// Converts each element to the surface's format. The channels that it lacks become zero.
pub fn store_texel(cx: &mut Context, ty: Ty) -> Result {
    let ((_, lanes), surface) = (take_access(cx, ty)?, Surface::take(cx)?);
    let source = cx.operand()?;
    let mut values = cx.read_vector(source, ty, lanes)?;
    values.resize(4, cx.b32(0));
    let mode = surface.mode;
    let column = (surface.site.coordinates[0], mode.texel_shift(cx));
    let store = |b: &mut Builder, address| {
        let width = mode.field(b, mode::WIDTH);
        for bytes in [1u8, 2, 4] {
            let is_this_width = b.eq(width, bytes.ilog2());
            b.if_then(is_this_width, |b| {
                for (channel, &value) in (0u32..).zip(&values) {
                    let exists = mode.has_channel(b, channel);
                    b.if_then(exists, |b| {
                        let place = b.add(address, channel * u32::from(bytes));
                        let value = narrow(b, mode, value, bytes);
                        b.store(Access::weak(Space::Global, bytes), place, &[value]);
                    });
                }
            });
        }
        smallvec![]
    };
    surface.access(cx, column, store, 0);
    Ok(())
}

/// A 32-bit number as a component of `bytes`. Integers saturate, and floats are cut short.
fn narrow(b: &mut Builder, mode: Mode, value: Value, bytes: u8) -> Value {
    if bytes == 4 {
        return value;
    }
    let greatest = (1i32 << (8 * bytes - 1)) - 1;
    let (below, unsigned) = (b.min_s(value, greatest), b.min_u(value, 2 * greatest + 1));
    let (signed, is_signed) = (b.max_s(below, -greatest - 1), mode.has(b, mode::SIGNED));
    let integer = b.select(is_signed, signed, unsigned);
    let half =
        b.float(Format::F16.op(Kind::Convert(Format::F32)).rounded(Rounding::Zero), &[value]);
    let is_float = mode.has(b, mode::FLOAT);
    b.select(is_float, half, integer)
}

/// The operation for unsigned numbers, and that for signed ones.
fn take_reduction(cx: &mut Context, names: &[&str]) -> Result<[AtomicOp; 2]> {
    use AtomicOp::*;
    let all = [("add", [Add; 2]), ("min", [MinU, MinS]), ("max", [MaxU, MaxS])];
    let all = all.into_iter().chain([("and", [And; 2]), ("or", [Or; 2])]);
    cx.require(&Vec::from_iter(all.filter(|(name, _)| names.contains(name))))
}

fn reduce_with(b: &mut Builder, op: AtomicOp, ty: Ty, address: Value, operand: Value) -> Values {
    b.atomic(op, Access::relaxed_global(ty.bytes() as u8), address, &[operand]);
    smallvec![]
}

pub fn reduce(cx: &mut Context, ty: Ty) -> Result {
    let names = if ty == Ty::B32 { &["and", "or"][..] } else { &["add", "min", "max"] };
    let op = take_reduction(cx, names)?[usize::from(ty.is_signed())];
    let (surface, operand) = (Surface::take(cx)?, cx.source(ty)?);
    let column = surface.by_bytes(cx, ty.bytes() as u8);
    surface.access(cx, column, |b, address| reduce_with(b, op, ty, address, operand), 0);
    Ok(())
}

/// The first coordinate counts operands, and the surface's format says whether they are signed.
pub fn reduce_texel(cx: &mut Context, ty: Ty) -> Result {
    let names = ["min", "max", "add", "and", "or"];
    let ops = take_reduction(cx, &names[..if ty == Ty::B64 { 2 } else { 5 }])?;
    let (surface, operand) = (Surface::take(cx)?, cx.source(ty)?);
    let column = (surface.site.coordinates[0], cx.b32(ty.bytes().ilog2()));
    let is_signed = surface.mode.has(cx, mode::SIGNED);
    let reduce = |b: &mut Builder, address| {
        let [unsigned, signed] =
            ops.map(|op| move |b: &mut Builder| reduce_with(b, op, ty, address, operand));
        b.if_else(is_signed, signed, unsigned)
    };
    surface.access(cx, column, reduce, 0);
    Ok(())
}
