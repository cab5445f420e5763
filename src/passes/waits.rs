//! Finds the loops in which a thread waits for another, and makes each trip yield.
//!
//! No device promises that the other thread runs meanwhile, and in the same subgroup it cannot.

use super::loop_exits::{Follow, LoopExits};
use crate::ir::cfg::Dominators;
use crate::ir::memory::{AtomicOp, Scope, Space};
use crate::ir::{Block, Builder, Function, Inst, Op, cfg};

pub fn run(func: &mut Function) {
    let exits = LoopExits::new(func);
    let dominators = Dominators::new(&exits.cfg);
    let mut waits = Vec::new();
    for header in exits.headers() {
        let mut polls = exits.deciding_reads(header);
        polls.retain(|&read| is_poll(&exits, &dominators, header, read));
        let scope = |&poll: &Inst| match func.insts[poll].op.access().map(|it| it.space) {
            Some(Space::Global) => Scope::Device,
            _ => Scope::Block,
        };
        if let Some(poll) = polls.into_iter().max_by_key(scope) {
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
fn is_poll(exits: &LoopExits, dominators: &Dominators, header: Block, read: Inst) -> bool {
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
    let insts = exits.members[header].iter().flat_map(|&block| &func.blocks[block].insts);
    let on_same_address = |&inst: &Inst| {
        matches!(func.insts[inst].op, Op::Atomic(..)) && func.insts[inst].args[0] == args[0]
    };
    let atomics: Vec<Inst> = insts.copied().filter(on_same_address).collect();
    // A counter that hands out work moves on each trip, unless the loop also puts it back.
    let takes_ticket = matches!(op, Op::Atomic(AtomicOp::Add, _))
        && func.as_const(args[1]) != Some(0)
        && atomics.len() == 1;
    !takes_ticket && !atomics.into_iter().any(is_retry)
}
