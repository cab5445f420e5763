//! Finds the loops in which a thread waits for another, and makes each trip yield.
//!
//! No device promises that the other thread runs meanwhile, and in the same subgroup it cannot.

use rustc_hash::FxHashMap;

use super::loop_exits::{Follow, LoopExits};
use crate::ir::cfg::Dominators;
use crate::ir::memory::{AtomicOp, Scope, Space};
use crate::ir::{Block, Builder, Function, Inst, Op, Value, cfg};

pub fn run(func: &mut Function) {
    let exits = LoopExits::new(func);
    let dominators = Dominators::new(&exits.cfg);
    let mut waits = Vec::new();
    for header in exits.headers() {
        let mut reads = exits.deciding_reads(header);
        let mut atomics = FxHashMap::<Value, Vec<Inst>>::default();
        for &inst in exits.members[header].iter().flat_map(|&block| &func.blocks[block].insts) {
            if matches!(func.insts[inst].op, Op::Atomic(..)) {
                atomics.entry(func.insts[inst].args[0]).or_default().push(inst);
            }
        }
        let scope = |&poll: &Inst| match func.insts[poll].op.access().map(|it| it.space) {
            Some(Space::Global) => Scope::Device,
            _ => Scope::Block,
        };
        reads.sort_by_key(scope);
        if let Some(poll) =
            reads.into_iter().rfind(|&it| is_poll(&exits, &dominators, header, &atomics, it))
        {
            let latches: Vec<Block> = exits.cfg.latches(header).collect();
            waits.push((header, latches, scope(&poll), func.insts[poll].span));
        }
    }
    for (header, latches, scope, span) in waits {
        let block = cfg::split_edges(func, &latches, header);
        Builder { func, block, span }.inst(Op::Yield(scope), &[]);
    }
}

/// Whether a read can give the same answer trip after trip until another thread acts.
/// `atomics` has those of the loop, by address.
fn is_poll(
    exits: &LoopExits,
    dominators: &Dominators,
    header: Block,
    atomics: &FxHashMap<Value, Vec<Inst>>,
    read: Inst,
) -> bool {
    let func = exits.func;
    let (op, args) = (func.insts[read].op, &func.insts[read].args);
    let is_shared = |space| matches!(space, Space::Global | Space::Shared);
    if op.access().is_none_or(|access| access.is_plain() || !is_shared(access.space))
        || exits.changes_each_trip(header, args[0])
    {
        return false;
    }
    // An exchange that expects what was last seen fails only because another thread succeeded.
    let is_retry = |inst: Inst| {
        matches!(func.insts[inst].op, Op::Atomic(AtomicOp::CompareExchange, _))
            && !exits.slice(header, [func.insts[inst].args[1]], Follow::Addresses).reads.is_empty()
            && exits.home[inst].is_some_and(|home| {
                exits.cfg.latches(header).all(|latch| dominators.dominates(home, latch))
            })
    };
    let atomics = atomics.get(&args[0]).map_or(&[][..], Vec::as_slice);
    // A counter that hands out work moves on each trip, unless the loop also puts it back.
    let takes_ticket = matches!(op, Op::Atomic(AtomicOp::Add, _))
        && func.as_const(args[1]) != Some(0)
        && atomics.len() == 1;
    !takes_ticket && !atomics.iter().copied().any(is_retry)
}
