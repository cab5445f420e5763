//! Bulk copies and reductions, of runs of bytes and of tiles of tensors. Each is one request.

use smallvec::smallvec;

use super::address::Segment;
use super::atomic::{Cell, Update};
use super::copy::mark;
use super::memory::Ordering;
use super::tensor::take_group;
use super::{Context, Family, Result, Ty, immediate, plain, typed};
use crate::ir::asynchronous::{Async, Bulk, Combine, Extent, Request, Route};
use crate::ir::float::Kind;
use crate::ir::memory::{Access, AtomicOp, Order, Scope, Space};
use crate::ir::tensor_map::{Element, MapValues};
use crate::ir::{Builder, Op, Value, Values};
use crate::syntax::Diagnostic;
use crate::syntax::ast::OperandKind;

const TYPES: &[Ty] = {
    use Ty::*;
    &[B32, B64, U32, U64, S32, S64, F16, Bf16, F32, F64]
};

const MAX_CLEARED_BYTES: u32 = 1 << 24;

pub static FAMILY: Family = Family {
    title: "Bulk and tensor copies",
    entries: &[
        plain("cp.async.bulk", |cx| transfer(cx, None, Shape::Run(Element::U8))),
        plain("cp.async.bulk.tensor", |cx| transfer(cx, None, Shape::Tensor)),
        typed("cp.reduce.async.bulk", TYPES, reduce_run),
        plain("cp.reduce.async.bulk.tensor", reduce_tensor),
        plain("cp.async.bulk.commit_group", |_| Ok(())),
        plain("cp.async.bulk.wait_group", wait_group),
        plain("cp.async.bulk.prefetch.L2.global", prefetch_run),
        plain("cp.async.bulk.prefetch.tensor.L2.global", prefetch_tensor),
        plain("st.bulk", clear),
    ],
};

#[derive(Clone, Copy)]
enum Shape {
    Run(Element),
    Tensor,
}

/// The type that atomics give an element, if it can be combined in this way.
fn atomic_form(combine: Combine, element: Element) -> Option<(Ty, Update)> {
    use Element::*;
    let ty = match element {
        U32 => Ty::U32,
        I32 => Ty::S32,
        U64 => Ty::U64,
        I64 => Ty::S64,
        F16 => Ty::F16,
        Bf16 => Ty::Bf16,
        F32 | F32Ftz | Tf32 | Tf32Ftz => Ty::F32,
        F64 => Ty::F64,
        U8 | U16 | U4 => return None,
    };
    let by_sign = |signed, unsigned| Update::Native(if ty.is_signed() { signed } else { unsigned });
    let update = match combine {
        Combine::Add if ty.is_float() => Update::Float(Kind::Add),
        Combine::Min if ty.bits() == 16 => Update::Float(Kind::Min),
        Combine::Max if ty.bits() == 16 => Update::Float(Kind::Max),
        _ if ty.is_float() => return None,
        Combine::Add => Update::Native(AtomicOp::Add),
        Combine::Min => by_sign(AtomicOp::MinS, AtomicOp::MinU),
        Combine::Max => by_sign(AtomicOp::MaxS, AtomicOp::MaxU),
        Combine::Increment if ty == Ty::U32 => Update::Increment,
        Combine::Decrement if ty == Ty::U32 => Update::Decrement,
        Combine::Increment | Combine::Decrement => return None,
        Combine::And => Update::Native(AtomicOp::And),
        Combine::Or => Update::Native(AtomicOp::Or),
        Combine::Xor => Update::Native(AtomicOp::Xor),
    };
    Some((ty, update))
}

pub fn combinable(combine: Combine, element: Element) -> bool {
    atomic_form(combine, element).is_some()
}

/// Combines one element, which must be [`combinable`], into global or shared memory.
pub fn combine(
    b: &mut Builder,
    (combine, element): (Combine, Element),
    (space, address): (Space, Value),
    operand: Value,
) {
    let segment = if space == Space::Shared { Segment::Shared } else { Segment::Global };
    let ordering = Ordering::unfenced(Order::Relaxed(Scope::Device));
    if let Some((ty, update)) = atomic_form(combine, element) {
        Cell { segment, address, ordering, ty }.apply(b, update, &[operand]);
    }
}

fn take_combine(cx: &mut Context) -> Result<Combine> {
    use Combine::*;
    let arithmetic = [("add", Add), ("min", Min), ("max", Max), ("inc", Increment)];
    cx.require(&[arithmetic, [("dec", Decrement), ("and", And), ("or", Or), ("xor", Xor)]].concat())
}

fn reduce_run(cx: &mut Context, ty: Ty) -> Result {
    let element = match ty {
        Ty::B32 | Ty::U32 => Element::U32,
        Ty::B64 | Ty::U64 => Element::U64,
        Ty::S32 => Element::I32,
        Ty::S64 => Element::I64,
        Ty::F16 => Element::F16,
        Ty::Bf16 => Element::Bf16,
        Ty::F32 => Element::F32,
        _ => Element::F64,
    };
    let combine = take_combine(cx)?;
    if !combinable(combine, element) {
        return Err(cx.error(format!("this reduction does not take {ty}")));
    }
    if ty.bits() == 16 {
        cx.take("noftz");
    }
    transfer(cx, Some(combine), Shape::Run(element))
}

fn reduce_tensor(cx: &mut Context) -> Result {
    let combine = take_combine(cx)?;
    transfer(cx, Some(combine), Shape::Tensor)
}

fn transfer(cx: &mut Context, combine: Option<Combine>, shape: Shape) -> Result {
    let spaces = [(); 2].map(|()| cx.take_segment());
    let route = match (spaces, shape, combine) {
        ([Segment::Shared, Segment::Global], _, None) => match cx.take("multicast::cluster") {
            true => Route::Multicast,
            false => Route::Load,
        },
        ([Segment::Global, Segment::Shared], ..) => Route::Store,
        ([Segment::Shared, Segment::Shared], Shape::Run(_), _) => Route::Send,
        _ => return Err(cx.error("this copy does not go between these state spaces")),
    };
    let is_store = route == Route::Store;
    cx.expect(if is_store { "bulk_group" } else { "mbarrier::complete_tx::bytes" })?;
    cx.take("weak");
    if cx.modifiers().iter().any(|word| word.starts_with("cta_group")) {
        take_group(cx)?;
    }

    let destination = (!is_store).then(|| cx.shared_operand()).transpose()?;
    let (extent, mut rest) = match (shape, route) {
        (Shape::Tensor, _) => take_tensor(cx)?,
        (_, Route::Send) => (Extent::Run, smallvec![cx.shared_operand()?]),
        _ => (Extent::Run, smallvec![cx.global_operand()?]),
    };
    let shared = destination.map_or_else(|| cx.shared_operand(), Ok)?;
    if let Shape::Run(element) = shape {
        rest.extend([cx.source(Ty::U32)?, cx.b32(element as u32)]);
    }
    let barrier = if is_store { cx.b32(0) } else { cx.shared_operand()? };
    let mut mask = cx.b32(0xffff);
    if route == Route::Multicast {
        mask = cx.source(Ty::B16)?;
        mark(cx, Async::ReachPeers)?;
    }
    cx.take_cache_hints()?;
    if is_store && cx.take("cp_mask") {
        mask = cx.source(Ty::B16)?;
    }
    let request = Request::Bulk(Bulk { route, extent, combine });
    cx.inst(Op::Request(request), &[&[shared, barrier, mask], &rest[..]].concat());
    Ok(())
}

/// Takes `[map, {x, y}]`, and gives the map's fields and the coordinates.
fn take_tensor(cx: &mut Context) -> Result<(Extent, Values)> {
    let rank = cx.require(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)])?;
    if cx.modifiers().iter().any(|word| word.starts_with("im2col")) {
        return Err(cx.error("im2col copies are not supported"));
    }
    let (extent, count) = match rank == 2 && cx.take_any(&["tile::gather4", "tile::scatter4"]) {
        true => (Extent::Rows, 5),
        false => (Extent::Tile { rank }, rank.into()),
    };
    cx.take("tile");
    let operand = cx.operand()?;
    let malformed = || Diagnostic::new(operand.span, "expected `[map, {coordinates}]`");
    let OperandKind::Coordinates(parts) = &operand.kind else { return Err(malformed()) };
    let [map, coordinates] = &parts[..] else { return Err(malformed()) };
    let map = cx.generic_address(map)?;
    let mut values = MapValues::load(cx, map, rank);
    values.extend(cx.read_vector(coordinates, Ty::S32, count)?);
    Ok((extent, values))
}

/// Requests are served in order, so waiting for some groups may as well wait for all.
fn wait_group(cx: &mut Context) -> Result {
    cx.take("read");
    immediate(cx.operand()?)?;
    mark(cx, Async::Drain)
}

fn prefetch_run(cx: &mut Context) -> Result {
    cx.global_operand()?;
    cx.source(Ty::U32)?;
    cx.take_cache_hints()
}

fn prefetch_tensor(cx: &mut Context) -> Result {
    take_tensor(cx)?;
    cx.take_cache_hints()
}

fn clear(cx: &mut Context) -> Result {
    cx.take("weak");
    let (start, size) = (cx.take_shared_address()?, cx.operand()?);
    let size = cx.read_relaxed(size, Ty::U32)?;
    if immediate(cx.operand()?)? != 0 {
        return Err(cx.error("`st.bulk` stores only zeros"));
    }
    let (zero, size) = (cx.b32(0), cx.min_u(size, MAX_CLEARED_BYTES));
    cx.for_range(zero, size, 8, |b, offset| {
        let address = b.add(start, offset);
        b.store(Access::weak(Space::Shared, 8), address, &[zero; 2]);
    });
    Ok(())
}
