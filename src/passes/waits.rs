//! Finds the loops in which a thread waits for another, and makes them yield.
//!
//! No device promises that the other thread runs meanwhile, and in the same subgroup it cannot.

use rustc_hash::FxHashMap;

use super::loop_exits::{Follow, LoopExits};
use super::ssa;
use crate::ir::cfg::Dominators;
use crate::ir::memory::{Access, AtomicOp, Order, Scope, Space};
use crate::ir::{Block, Builder, Function, Inst, Op, Type, Value, cfg};

/// A loop whose polls move from place to place is more likely a search that will soon end, such as
/// one of a hash table. It yields only once in this many trips.
const TRIPS_BETWEEN_YIELDS: u32 = 32;

pub fn run(func: &mut Function) {
    if !func.any_op(may_wait) {
        return;
    }
    let exits = LoopExits::new(func);
    let dominators = Dominators::new(&exits.cfg);
    let mut waits = Vec::new();
    for header in exits.headers() {
        let mut reads = deciding_reads(&exits, header);
        let (mut atomics, mut has_fence) = (FxHashMap::<Value, Vec<Inst>>::default(), false);
        for &inst in exits.members[header].iter().flat_map(|&block| &func.blocks[block].insts) {
            has_fence |= func.insts[inst].op == Op::Fence(Scope::Device);
            if matches!(func.insts[inst].op, Op::Atomic(..)) {
                atomics.entry(func.insts[inst].args[0]).or_default().push(inst);
            }
        }
        let scope = |&poll: &Inst| match func.insts[poll].op.access().map(|it| it.space) {
            Some(Space::Global) => Scope::Device,
            _ => Scope::Block,
        };
        reads.retain(|&it| func.insts[it].op.access().is_some_and(|it| sees_others(it, has_fence)));
        reads.sort_by_key(scope);
        if let Some(poll) =
            reads.into_iter().rfind(|&it| is_poll(&exits, &dominators, header, &atomics, it))
        {
            let moves = exits.changes_each_trip(header, func.insts[poll].args[0]);
            let latches: Vec<Block> = exits.cfg.latches(header).collect();
            waits.push((header, latches, scope(&poll), moves, func.insts[poll].span));
        }
    }
    let counts_trips = waits.iter().any(|&(.., moves, _)| moves);
    for (header, latches, scope, moves, span) in waits {
        let block = cfg::split_edges(func, &latches, header);
        let onward = std::mem::take(&mut func.blocks[block].terminator);
        let mut b = Builder { func, block, span };
        let give_way = |b: &mut Builder| drop(b.inst(Op::Yield(scope), &[]));
        if moves {
            now_and_then(&mut b, give_way)
        } else {
            give_way(&mut b)
        }
        b.terminate(onward);
    }
    if counts_trips {
        ssa::run(func);
    }
}

fn now_and_then(b: &mut Builder, build: impl FnOnce(&mut Builder)) {
    let trips = b.var(Type::B32);
    let earlier = b.get(trips);
    let count = b.add(earlier, 1);
    b.set(trips, count);
    let phase = b.and(count, TRIPS_BETWEEN_YIELDS - 1);
    let is_due = b.eq(phase, 0);
    b.if_then(is_due, build);
}

/// One thread may poll for all, and hand on what it saw through shared memory.
fn deciding_reads(exits: &LoopExits, header: Block) -> Vec<Inst> {
    let (func, mut reads) = (exits.func, exits.deciding_reads(header));
    let is_shared =
        |inst: Inst| func.insts[inst].op.access().is_some_and(|it| it.space == Space::Shared);
    if reads.iter().any(|&read| is_shared(read)) {
        let insts = exits.members[header].iter().flat_map(|&block| &func.blocks[block].insts);
        let stores =
            insts.filter(|&&it| is_shared(it) && matches!(func.insts[it].op, Op::Store(_)));
        let stored = stores.flat_map(|&store| func.insts[store].args[1..].iter().copied());
        let sources = exits.slice(header, stored, Follow::Arithmetic).reads;
        reads.extend(sources.into_iter().filter(|&read| !is_shared(read)));
    }
    reads
}

/// Whether a kernel that has this operation may have a wait.
fn may_wait(op: Op) -> bool {
    let polls = !matches!(op, Op::Store(_)) && op.access().is_some_and(|it| sees_others(it, false));
    polls || op == Op::Fence(Scope::Device)
}

/// Old code polls with a plain load, which a fence in the loop makes it repeat.
fn sees_others(access: Access, is_fenced: bool) -> bool {
    match access.space {
        Space::Global => !access.is_plain() || (is_fenced && access.order == Order::Weak),
        space => space == Space::Shared && !access.is_plain(),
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
    if exits.advances(header, args[0]) {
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
