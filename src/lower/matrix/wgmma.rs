//! `wgmma`: each of a warpgroup's four warps multiplies its own 16 rows, at once.

use super::form::{take_shape_if, take_sync};
use super::{Context, Result, register_type};
use crate::ir::matrix::{Descriptor, Element, Product, SharedFragments, TILE_LINES, sparse};
use crate::ir::sync::{Barrier, WARPGROUP_SIZE};
use crate::ir::{Builder, Op, Special, Value, Values};
use crate::lower::{Ty, immediate};
use crate::syntax::ast::OperandKind;

/// The sums that a lane holds of each tile of columns.
const SUMS: usize = 4;

pub(super) fn dense(cx: &mut Context) -> Result {
    multiply(cx, false)
}

pub(super) fn sparse(cx: &mut Context) -> Result {
    multiply(cx, true)
}

pub(super) fn fence(cx: &mut Context) -> Result {
    take_sync(cx)
}

/// In hardware the four warps finish together, and kernels let any one of them give the operands'
/// memory back. So a group ends only when all have read theirs.
pub(super) fn commit_group(cx: &mut Context) -> Result {
    let thread = cx.special(Special::ThreadIndex);
    let warpgroup = cx.shr_u(thread, WARPGROUP_SIZE.ilog2());
    let args = [cx.or(warpgroup, Barrier::FIRST_FOR_WARPGROUPS), cx.b32(WARPGROUP_SIZE)];
    cx.inst(Op::Barrier(Barrier::Sync), &args);
    take_sync(cx)
}

pub(super) fn wait_group(cx: &mut Context) -> Result {
    immediate(cx.operand()?)?;
    take_sync(cx)
}

/// The product, the type of the sums, and the tiles of columns. B has `depth` registers a tile.
fn take_form(cx: &mut Context, depth: u32) -> Result<(Product, Element, u32)> {
    use Element::{B1, Bf16, E4m3, E5m2, F16, F32, S8, S32, Tf32, U8};
    take_sync(cx)?;
    let [m, n, k] = take_shape_if(cx, |side| side > 0 && side.is_multiple_of(8))?;
    let types: Vec<_> = std::iter::from_fn(|| cx.take_with(Element::parse)).collect();
    let form = match types[..] {
        [d @ S32, a @ B1, b] if depth == 2 => Product::new(a, b).zip(Some(d)),
        [d @ (F16 | F32), a @ (F16 | E4m3 | E5m2), b @ (F16 | E4m3 | E5m2)]
        | [d @ F32, a @ (Bf16 | Tf32), b]
        | [d @ S32, a @ (S8 | U8), b] => Product::new(a, b).zip(Some(d)),
        _ => None,
    };
    let (mut product, d) = form.ok_or_else(|| cx.error("`wgmma` does not take these types"))?;
    if m != 64 || n > 256 || k * product.a.bits() != depth * 128 {
        return Err(cx.error("`wgmma` has no such shape for these types"));
    }
    if product.a == B1 {
        cx.expect("and")?;
        cx.expect("popc")?;
    }
    product.saturates = matches!(product.a, S8 | U8) && cx.take("satfinite");
    Ok((product, d, n / TILE_LINES))
}

fn take_descriptor(cx: &mut Context) -> Result<Descriptor> {
    let bits = cx.source(Ty::B64)?;
    let (low, high) = (cx.low(bits), cx.high(bits));
    let high = cx.and(high, !Descriptor::WIDE_PIECES);
    Ok(Descriptor::new(cx, low, high))
}

/// Takes a constant that must be one of two, and tells whether it is the second.
fn take_switch(cx: &mut Context, [off, on]: [i64; 2]) -> Result<bool> {
    match immediate(cx.operand()?)? as i64 {
        value if value == off || value == on => Ok(value == on),
        value => Err(cx.error(format!("expected {off} or {on}, not {value}"))),
    }
}

enum Left {
    Registers(Values),
    Shared(Descriptor),
}

fn multiply(cx: &mut Context, is_sparse: bool) -> Result {
    let depth = if is_sparse { 4 } else { 2 };
    let (product, d_type, tiles) = take_form(cx, depth)?;
    let d = cx.operand()?;
    let left = match cx.remaining_operands().first().map(|it| &it.kind) {
        Some(OperandKind::Vector(_)) => {
            let a = cx.operand()?;
            Left::Registers(cx.read_vector(a, Ty::B32, 4)?)
        }
        _ => Left::Shared(take_descriptor(cx)?),
    };
    let right = take_descriptor(cx)?;
    let sparsity = is_sparse.then(|| super::mma::take_sparsity(cx, product.a, 4)).transpose()?;
    let adds = cx.source(Ty::Pred)?;
    let negates = !product.a.is_integer() && take_switch(cx, [1, -1])? != take_switch(cx, [1, -1])?;
    let may_transpose = product.a.bits() == 16;
    let transposes_a = may_transpose && matches!(left, Left::Shared(_)) && take_switch(cx, [0, 1])?;
    let transposes_b = may_transpose && take_switch(cx, [0, 1])?;

    let columns = SharedFragments {
        descriptor: right,
        element: product.b,
        transposed: transposes_b,
        first_line: cx.b32(0),
        stack: 1,
        depth,
        by_rows: cx.target.tile_loads().is_some(),
    };
    let mut left = match left {
        Left::Registers(registers) => registers,
        Left::Shared(descriptor) => {
            let warp = cx.warp_in_group();
            let (element, transposed) = (product.a, transposes_a);
            let (first_line, stack, depth) = (cx.mul(warp, 2 * TILE_LINES), 2, 2);
            SharedFragments { descriptor, element, transposed, first_line, stack, depth, ..columns }
                .load(cx, 0..1)
        }
    };
    if negates {
        left.iter_mut().for_each(|word| *word = cx.xor(*word, product.a.signs()));
    }
    if let Some((metadata, selector)) = sparsity {
        left = sparse::expand(cx, product.a, &left, metadata, selector);
    }

    let (ty, tile_registers) = (register_type(d_type), SUMS * d_type.bits() as usize / 32);
    let registers = cx.read_vector(d, ty, tiles as usize * tile_registers)?;
    let registers: Values = registers.iter().map(|&it| cx.select(adds, it, 0)).collect();
    let multiply_tile = |b: &mut Builder, columns: &[Value], registers: &[Value]| {
        let sums = d_type.unpack_sums(b, registers);
        let sums = product.apply(b, &left, columns, &sums);
        d_type.pack_sums(b, &sums)
    };
    let results = if cx.target.has_native_warps() {
        let mut results = Values::new();
        for (first, registers) in (0..).step_by(2).zip(registers.chunks(2 * tile_registers)) {
            let columns = columns.load(cx, first..tiles.min(first + 2));
            for (columns, sums) in
                columns.chunks(depth as usize).zip(registers.chunks(tile_registers))
            {
                results.extend(multiply_tile(cx, columns, sums));
            }
        }
        results
    } else {
        // An emulated warp's product is long, so one serves every tile, as the registers rotate.
        cx.fold(tiles, &registers, |b, tile, registers| {
            let first_line = b.mul(tile, TILE_LINES);
            let columns = SharedFragments { first_line, ..columns }.load(b, 0..1);
            let (current, others) = registers.split_at(tile_registers);
            others.iter().copied().chain(multiply_tile(b, &columns, current)).collect()
        })
    };
    cx.write_vector(d, ty, &results)
}
