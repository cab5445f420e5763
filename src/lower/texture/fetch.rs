//! The operands of `tex` and `tld4`.

use super::level::Detail;
use super::sample::Request;
use super::{GEOMETRIES, dimensions};
use crate::ir::float::{Format, Kind};
use crate::ir::texture::Geometry;
use crate::ir::{Value, Values};
use crate::lower::{Context, Result, Ty, split_pair};
use crate::syntax::ast::{Operand, OperandKind};

pub fn tex(cx: &mut Context, coordinate: Ty) -> Result {
    if cx.take_any(&["2dms", "a2dms"]) {
        return Err(cx.error("textures of several samples are not supported"));
    }
    let geometry = cx.require(&GEOMETRIES)?;
    if geometry.is_cube() && coordinate != Ty::F32 {
        return Err(cx.error("a cube's coordinates are `.f32`"));
    }
    let ty = cx.take_type(&[Ty::U32, Ty::S32, Ty::F32, Ty::F16, Ty::F16x2])?;
    cx.expect(if ty == Ty::F16x2 { "v2" } else { "v4" })?;
    let (d, site) = (cx.operand()?, cx.take_site(geometry, coordinate)?);
    let detail = if cx.take("level") {
        Detail::Level(cx.source(coordinate)?)
    } else if cx.take("grad") {
        let count = dimensions(geometry);
        Detail::Gradients([take_vector(cx, Ty::F32, count)?, take_vector(cx, Ty::F32, count)?])
    } else {
        cx.take("base");
        Detail::Base
    };
    let offsets = take_offsets(cx, geometry, 4)?;
    let request = Request::new(cx, site, offsets);
    let texel = match coordinate {
        Ty::F32 => request.sample(cx, &detail),
        _ => request.fetch(cx, &detail),
    };
    write(cx, d, ty, &texel)
}

pub fn tld4(cx: &mut Context, coordinate: Ty) -> Result {
    let channel = cx.require(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)])?;
    let flat = Vec::from_iter(GEOMETRIES.into_iter().filter(|(_, it)| it.axes() == 2));
    let (geometry, ty) = (cx.require(&flat)?, cx.take_type(&[Ty::U32, Ty::S32, Ty::F32])?);
    cx.expect("v4")?;
    let (d, site) = (cx.operand()?, cx.take_site(geometry, coordinate)?);
    let offsets = take_offsets(cx, geometry, 6)?;
    let texels = Request::new(cx, site, offsets).gather(cx, channel);
    write(cx, d, ty, &texels)
}

fn take_vector(cx: &mut Context, ty: Ty, count: usize) -> Result<[Value; 3]> {
    let vector = cx.operand()?;
    let elements = cx.leading_elements(vector, count)?;
    cx.read_padded(&elements, ty)
}

/// Takes the last operands: the offsets, of which only some low bits count, and the depth to compare
/// with. CUDA makes no depth textures, and the H100 ignores that operand for any other.
fn take_offsets(cx: &mut Context, geometry: Geometry, bits: u32) -> Result<[Value; 3]> {
    let mut offsets = [cx.b32(0); 3];
    if let Some(next) = cx.remaining_operands().first()
        && !geometry.is_cube()
        && (matches!(next.kind, OperandKind::Vector(_)) || cx.lanes(next).is_some_and(|it| it > 1))
    {
        offsets = take_vector(cx, Ty::S32, geometry.axes())?.map(|given| {
            let raised = cx.shl(given, 32 - bits);
            cx.shr_s(raised, 32 - bits)
        });
    }
    if geometry != Geometry::Volume && !cx.remaining_operands().is_empty() {
        cx.source(Ty::F32)?;
    }
    Ok(offsets)
}

fn write<'a>(cx: &mut Context<'a>, d: &Operand<'a>, ty: Ty, words: &[Value]) -> Result {
    let (d, is_resident) = split_pair(d);
    let narrow = |to: Format| to.op(Kind::Convert(Format::F32));
    let values: Values = match ty {
        Ty::F16 => words.iter().map(|&word| cx.float(narrow(Format::F16), &[word])).collect(),
        Ty::F16x2 => words.chunks(2).map(|pair| cx.float(narrow(Format::F16x2), pair)).collect(),
        _ => words.into(),
    };
    cx.write_vector(d, ty, &values)?;
    // No array is sparse.
    let always = cx.pred(true);
    is_resident.map_or(Ok(()), |predicate| cx.write(predicate, Ty::Pred, always))
}
