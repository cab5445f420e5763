//! Makes explicit what old warp-synchronous code relies on.
//!
//! Before Volta a warp ran in lockstep, and lanes passed values through volatile shared memory with
//! no barrier. Where a kernel does so, the warp synchronises between a store and a load, in
//! whichever order, at a place where it is converged.

use super::uniformity::{Group, Uniformity};
use crate::ir::cfg::{self, Cfg};
use crate::ir::memory::{Order, Space};
use crate::ir::sync::Collective;
use crate::ir::{Block, Function, Inst, Op, Type};

const LOAD: u32 = 1;
const STORE: u32 = 2;

/// Adds an operation to the set of volatile accesses that no barrier has ordered yet.
fn step(unordered: u32, op: Op) -> u32 {
    match op {
        Op::Barrier(_) | Op::Collective(Collective::Sync) => 0,
        Op::Load(access) | Op::Store(access)
            if access.order == Order::Volatile && access.space == Space::Shared =>
        {
            unordered | if matches!(op, Op::Load(_)) { LOAD } else { STORE }
        }
        _ => unordered,
    }
}

fn conflict(earlier: u32, later: u32) -> bool {
    (earlier & STORE != 0 && later & LOAD != 0) || (earlier & LOAD != 0 && later & STORE != 0)
}

pub fn run(func: &mut Function, threads: u32) {
    if !func.any_op(|op| step(0, op) == STORE) {
        return;
    }
    let cfg = Cfg::new(func);
    let uniformity = Uniformity::of(func, &cfg, threads, Group::Warp);
    let ops = |block: Block| func.blocks[block].insts.iter().map(|&inst| func.insts[inst].op);
    let before = cfg::propagate(func, &cfg, false, |block, set| ops(block).fold(set, step));
    let after = cfg::propagate(func, &cfg, true, |block, set| ops(block).rev().fold(set, step));

    let mut places: Vec<(Block, usize, Option<Inst>)> = Vec::new();
    let mut passes_values = false;
    for &block in cfg.order.iter().filter(|&&block| uniformity.is_converged(block)) {
        let insts = &func.blocks[block].insts;
        let later = ops(block).map(|op| step(0, op)).chain([after[block]]);
        let mut earlier = before[block];
        for (index, later) in later.enumerate() {
            let inst = insts.get(index).copied();
            if conflict(earlier, later) {
                passes_values |= earlier & STORE != 0 && later & LOAD != 0;
                places.push((block, index, inst.or(insts.last().copied())));
                earlier = 0;
            }
            earlier = inst.map_or(earlier, |inst| step(earlier, func.insts[inst].op));
        }
    }
    if !passes_values {
        return;
    }
    let full = func.constant(Type::B32, u64::MAX);
    for (block, index, near) in places.into_iter().rev() {
        let span = near.map_or(func.span, |inst| func.insts[inst].span);
        let sync = func.add_inst(Op::Collective(Collective::Sync), &[full], span);
        func.blocks[block].insts.insert(index, sync);
    }
}
