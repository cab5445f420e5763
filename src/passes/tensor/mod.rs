//! Tensor memory, in scratch, and the work on it that a block's threads share.
//!
//! [`run`] follows the pass that moves each request to where the whole block runs it.

pub mod chains;
mod held;
mod patch;
mod product;

use cranelift_entity::EntitySet;

use self::patch::Warps;
use self::product::Chain;
use crate::ir::asynchronous::{Async, Request};
use crate::ir::cfg::{Cfg, Loops};
use crate::ir::matrix::{Descriptor, Element, SharedMatrix};
use crate::ir::memory::{Access, Space};
use crate::ir::sync::WARP_SIZE;
use crate::ir::tensor::{COLUMN_BYTES, COLUMNS, Cell, LANES, Operands, Rows, Work};
use crate::ir::{Builder, Function, Op, Special, Value, Values, cluster, mbarrier};
use crate::syntax::Diagnostic;
use crate::target::Target;

pub fn run(func: &mut Function, threads: u32, target: &Target) -> Result<(), Diagnostic> {
    let is_tensor = |op| is_access(op) || is_allocation(op) || work(op).is_some();
    if !func.any_op(is_tensor) {
        return Ok(());
    }
    allocate(func)?;
    let Some(first) = func.reachable_insts().find(|&it| work(func.insts[it].op).is_some()) else {
        return Ok(());
    };
    if !threads.is_multiple_of(WARP_SIZE) {
        let message = "this needs a block of whole warps, which share its work";
        return Err(Diagnostic::new(func.insts[first].span, message));
    }
    let warps = Warps {
        count: threads / WARP_SIZE,
        are_native: target.has_native_warps(),
        multiply_directly: target
            .finishing
            .is_some_and(|it| it.direct_matrices.iter().any(Option::is_some)),
        load_tiles: target.tile_loads().is_some(),
    };
    let held = held::run(func, warps);
    let is_work = |op| work(op).is_some();
    Builder::rewrite_where(func, is_work, |b, inst, data| {
        let args = &data.args[..];
        match work(data.op)? {
            Work::Multiply(form) => {
                let chain = Chain { warps, form, steps: Operands::split(args) };
                match held.get(&inst) {
                    Some(sums) => held::multiply(b, &chain, sums),
                    None => chain.in_memory(b),
                }
            }
            Work::Copy { rows, words, element } => {
                copy(b, threads, (rows, words.into(), element), args);
            }
            Work::Shift => shift(b, threads, args[0]),
            Work::Commit => commit(b, threads, args),
        }
        Some(Values::new())
    });
    super::ssa::run(func);
    Ok(())
}

pub fn is_access(op: Op) -> bool {
    op.access().is_some_and(|it| it.space == Space::Tensor)
}

fn is_allocation(op: Op) -> bool {
    matches!(op, Op::Async(Async::Allocate | Async::Free))
}

fn work(op: Op) -> Option<Work> {
    match op {
        Op::Request(Request::Tensor(work)) => Some(work),
        _ => None,
    }
}

/// Gives each allocating instruction columns of its own, so no allocation ever has to wait.
fn allocate(func: &mut Function) -> Result<(), Diagnostic> {
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    let each = |op: Async| {
        let func = &*func;
        let insts = move |&block| func.blocks[block].insts.iter().map(move |&inst| (block, inst));
        cfg.order.iter().flat_map(insts).filter(move |&(_, it)| func.insts[it].op == Op::Async(op))
    };
    let mut freeing = EntitySet::new();
    freeing.extend(each(Async::Free).flat_map(|(block, _)| loops.around(block)));
    let accumulates = |block| loops.innermost(block).is_some_and(|it| !freeing.contains(it));
    if let Some((_, inst)) = each(Async::Allocate).find(|&(block, _)| accumulates(block)) {
        let message = "allocating tensor memory in a loop that frees none is not supported";
        return Err(Diagnostic::new(func.insts[inst].span, message));
    }
    let mut columns = 0;
    Builder::rewrite_where(func, is_allocation, |b, _, data| {
        if data.op == Op::Async(Async::Allocate) {
            let address = b.b32(columns);
            b.store(Access::weak(Space::Shared, 4), data.args[0], &[address]);
            let asked = b.func.as_const(data.args[1]).map_or(COLUMNS, |it| it as u32);
            columns += asked.min(COLUMNS);
        }
        Some(Values::new())
    });
    // A failed access still needs somewhere to go.
    func.tensor_bytes = columns.clamp(1, u16::MAX.into()) * COLUMN_BYTES;
    Ok(())
}

/// Moves tensor memory into scratch, once its accesses are known to stay inside it.
pub fn place(func: &mut Function) {
    let (start, mut is_used) = (func.scratch_bytes, false);
    for inst in func.reachable_insts().collect::<Vec<_>>() {
        let op = &mut func.insts[inst].op;
        if let Some(access) = op.access().filter(|it| it.space == Space::Tensor) {
            let offset = start + access.offset;
            *op = op.with_access(Access { space: Space::Scratch, offset, ..access });
            is_used = true;
        }
    }
    if is_used {
        func.scratch_bytes += func.tensor_bytes;
        let text = format!("{} bytes of tensor memory live in storage", func.tensor_bytes);
        func.note("spill", text, func.span);
    }
}

/// Has the block's threads share out the numbers below `count`.
fn share(b: &mut Builder, threads: u32, count: u32, visit: impl FnOnce(&mut Builder, Value)) {
    let (thread, end) = (b.special(Special::ThreadIndex), b.b32(count));
    if count > threads {
        return b.for_range(thread, end, threads, visit);
    }
    let has_one = b.lt_u(thread, end);
    b.if_then(has_one, |b| visit(b, thread));
}

fn commit(b: &mut Builder, threads: u32, args: &[Value]) {
    let (barrier, peers) = (args[0], b.func.peers);
    match args.get(1).filter(|_| peers > 1) {
        None => share(b, threads, 1, |b, _| mbarrier::arrive(b, barrier, 1)),
        Some(&mask) => share(b, threads, peers, |b, rank| {
            let (bits, barrier) = (b.shr_u(mask, rank), cluster::in_block(b, barrier, rank));
            let bit = b.and(bits, 1);
            let is_named = b.ne(bit, 0);
            b.if_then(is_named, |b| mbarrier::arrive(b, barrier, 1));
        }),
    }
}

fn copy(b: &mut Builder, threads: u32, shape: (Rows, u32, Element), args: &[Value]) {
    let (rows, words, element) = shape;
    let lanes = if rows == Rows::Four { 4 } else { LANES };
    share(b, threads, lanes * words, |b, index| {
        let (index, word) = (b.rem_u(index, lanes), b.div_u(index, lanes));
        let (lane, row) = match rows {
            Rows::Four => (b.mul(index, WARP_SIZE), index),
            Rows::Quarters(sources) => {
                let (table, quarter) = (b.b32(u32::from_le_bytes(sources)), b.shr_u(index, 5));
                let shift = b.mul(quarter, 8);
                let source = b.shr_u(table, shift);
                let (source, within) = (b.and(source, 3), b.and(index, WARP_SIZE - 1));
                let first = b.mul(source, WARP_SIZE);
                (index, b.add(first, within))
            }
        };
        let descriptor = Descriptor([args[1], args[2], args[3]]);
        let bits = SharedMatrix::new(b, descriptor, element, false, [row, word]).load(b, 0, 0);
        Cell::at(b, args[0]).moved(b, lane, word).store(b, bits);
    });
}

/// A thread moves one column of one quarter, so that no two touch the same cell.
fn shift(b: &mut Builder, threads: u32, address: Value) {
    const WIDTH: u32 = 8;
    share(b, threads, LANES / WARP_SIZE * WIDTH, |b, index| {
        let (quarter, column) = (b.div_u(index, WIDTH), b.rem_u(index, WIDTH));
        let (first_lane, address) = (b.mul(quarter, WARP_SIZE), b.and(address, 0xffff));
        let first = Cell::at(b, address).moved(b, first_lane, column);
        b.fold(WARP_SIZE - 1, &[], |b, lane, _| {
            let cell = first.moved(b, lane, 0);
            let next = cell.moved(b, 1, 0).load(b);
            cell.store(b, next);
            Values::new()
        });
    });
}
