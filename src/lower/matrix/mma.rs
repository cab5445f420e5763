//! `mma`: dense, sparse and block-scaled.

use super::{Context, Form, Result, quad_pairs, register_type};
use crate::ir::Value;
use crate::ir::matrix::{Element, Fragment, ScaleType, Scales, TILE_LINES, sparse};
use crate::lower::{Ty, immediate};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    F8f6f4,
    Mxf8f6f4,
    Mxf4,
    Mxf4nvf4,
}

pub(super) fn dense(cx: &mut Context) -> Result {
    mma(cx, false)
}

pub(super) fn sparse(cx: &mut Context) -> Result {
    mma(cx, true)
}

fn mma(cx: &mut Context, is_sparse: bool) -> Result {
    let kind = cx.choose(&[
        ("kind::f8f6f4", Kind::F8f6f4),
        ("kind::mxf8f6f4", Kind::Mxf8f6f4),
        ("kind::mxf4", Kind::Mxf4),
        ("kind::mxf4nvf4", Kind::Mxf4nvf4),
    ]);
    let form = Form::take(cx, !matches!(kind, Some(Kind::Mxf4 | Kind::Mxf4nvf4)))?;
    let scaling = take_scaling(cx, kind)?;
    let (product, [m, n, k]) = (form.product, form.shape);
    if product.a == Element::F16 && form.shape == [8, 8, 4] && !is_sparse && kind.is_none() {
        let narrows = form.d.bits() < form.c.bits();
        return if narrows { Err(form.unknown(cx)) } else { quad_pairs::mma(cx, form) };
    }
    let depth = Fragment::factor(1, k, product.a.bits()).stacks;
    let stored_depth = depth >> u32::from(is_sparse);
    let has_shape = match (m, product.a) {
        (8, a) => depth == 1 && !is_sparse && (a.is_integer() || a == Element::F64),
        (16, Element::F64) => !is_sparse && matches!(depth, 1 | 2 | 4),
        (16, Element::B1) => !is_sparse && matches!(depth, 1 | 2),
        (16, _) => stored_depth == 2 || (stored_depth == 1 && kind.is_none()),
        _ => false,
    };
    let has_types = match kind {
        None => [product.a, product.b].iter().all(|it| !it.needs_kind()),
        Some(Kind::F8f6f4) => product.a.small_float().is_some(),
        Some(Kind::Mxf8f6f4) => product.a.small_float().is_some() && form.d == Element::F32,
        Some(_) => product.a == Element::E2m1 && form.d == Element::F32,
    };
    if !has_shape || n != TILE_LINES || !has_types || form.row_major != [true, false] {
        return Err(form.unknown(cx));
    }

    let [d, a, b, c] = cx.operands()?;
    let (ty, tiles) = (register_type(product.a), m / TILE_LINES);
    let mut left = cx.read_vector(a, ty, (tiles * stored_depth) as usize)?;
    let right = cx.read_vector(b, ty, depth as usize)?;
    let sums = form.read_sums(cx, c)?;
    if is_sparse {
        let (metadata, selector) = take_sparsity(cx, product.a, left.len())?;
        left = sparse::expand(cx, product.a, &left, metadata, selector);
    }
    let sums = match scaling {
        Some((ty, blocks)) => {
            let (rows, columns) = (row_scales(cx)?, column_scales(cx)?);
            product.apply_scaled(cx, &left, &right, &sums, Scales { ty, blocks, rows, columns })
        }
        None if tiles == 1 => product.apply_to_tile(cx, left[0], right[0], &sums),
        None => product.apply(cx, &left, &right, &sums),
    };
    form.write_sums(cx, d, &sums)
}

/// Takes the metadata and the selector, for A in this many registers.
pub(super) fn take_sparsity(cx: &mut Context, a: Element, stored: usize) -> Result<(Value, u32)> {
    let (metadata, selector) = (cx.source(Ty::B32)?, immediate(cx.operand()?)?);
    let selectors = sparse::selectors(a, stored);
    if selector >= selectors.into() {
        return Err(cx.error(format!("this sparsity selector must be less than {selectors}")));
    }
    Ok((metadata, selector as u32))
}

/// The type of the scales and the number of blocks, if the kind has them.
fn take_scaling(cx: &mut Context, kind: Option<Kind>) -> Result<Option<(ScaleType, u32)>> {
    let blocks = match kind {
        None | Some(Kind::F8f6f4) => return Ok(None),
        Some(Kind::Mxf8f6f4) => cx.choose(&[("scale_vec::1X", 1)]).unwrap_or(1),
        Some(Kind::Mxf4) => cx.choose(&[("scale_vec::2X", 2)]).unwrap_or(2),
        Some(Kind::Mxf4nvf4) => cx.require(&[("scale_vec::2X", 2), ("scale_vec::4X", 4)])?,
    };
    cx.expect("block_scale")?;
    let types = [("ue8m0", ScaleType::Ue8m0), ("ue4m3", ScaleType::Ue4m3)];
    Ok(Some((cx.require(&types[..if blocks == 4 { 2 } else { 1 }])?, blocks)))
}

/// Takes `data, {byte, thread}`, and gives the data from that byte upward, and the thread.
fn take_scale_data(cx: &mut Context) -> Result<(Value, Value)> {
    let (data, selector) = (cx.source(Ty::B32)?, cx.operand()?);
    let selector = cx.read_vector(selector, Ty::U16, 2)?;
    let byte = cx.and(selector[0], 3);
    let shift = cx.mul(byte, 8);
    Ok((cx.shr_u(data, shift), selector[1]))
}

/// A pair of lanes in each quad holds the scales of that quad's two rows.
fn row_scales(cx: &mut Context) -> Result<[Value; 2]> {
    let ((data, pair), (quad, _)) = (take_scale_data(cx)?, cx.quad_place());
    let pair = cx.and(pair, 1);
    let first = cx.mul(pair, 2);
    Ok([0, 1].map(|row| {
        let member = cx.add(first, row);
        let lane = cx.quad_lane(quad, member);
        cx.shuffle(data, lane)
    }))
}

/// One lane in each quad holds the scales of the column that the quad holds of B.
fn column_scales(cx: &mut Context) -> Result<[Value; 2]> {
    let (data, member) = take_scale_data(cx)?;
    let (member, (_, first)) = (cx.and(member, 3), Fragment::sums(2, TILE_LINES).first_place(cx));
    Ok([0, 1].map(|skip| {
        let column = cx.add(first, skip);
        let lane = cx.quad_lane(column, member);
        cx.shuffle(data, lane)
    }))
}
