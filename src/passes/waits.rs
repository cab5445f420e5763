//! Finds the loops in which a thread waits for another, and makes them yield.
//!
//! No device promises that the other thread runs meanwhile, and in the same subgroup it cannot.

use rustc_hash::FxHashMap;

use super::loop_exits::{Follow, LoopExits};
use super::ssa;
use crate::ir::cfg::Dominators;
use crate::ir::memory::{Access, AtomicOp, Order, Scope, Space};
use crate::ir::{Block, Builder, Edge, Function, Inst, Op, Type, Value, cfg};

/// A loop whose polls move from place to place is more likely a search that will soon end, such as
/// one of a hash table. It yields only once in this many trips.
const TRIPS_BETWEEN_YIELDS: u32 = 32;
/// The trips that a thread makes in all, of a loop that only looks, before it starts to yield. Most
/// such waits are short, and are for a thread that does run meanwhile. Their lanes then stay together.
const SPINS: u32 = 64;

/// When a waiting loop yields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    EachTrip,
    AfterSpinning,
    NowAndThen,
}

struct Wait {
    header: Block,
    /// The blocks that lead to the header from outside the loop, and from inside.
    entries: Vec<Block>,
    latches: Vec<Block>,
    poll: Inst,
    pace: Pace,
}

pub fn run(func: &mut Function) {
    if !func.any_op(may_wait) {
        return;
    }
    let exits = LoopExits::new(func);
    let dominators = Dominators::new(&exits.cfg);
    let only_claims = only_claims(func);
    let waits: Vec<Wait> =
        exits.headers().filter_map(|it| Wait::find(&exits, &dominators, only_claims, it)).collect();
    waits.iter().for_each(|wait| wait.give_way(func));
    if waits.iter().any(|wait| wait.pace != Pace::EachTrip) {
        ssa::run(func);
    }
}

impl Wait {
    fn find(
        exits: &LoopExits,
        dominators: &Dominators,
        only_claims: bool,
        header: Block,
    ) -> Option<Self> {
        let (func, mut reads) = (exits.func, deciding_reads(exits, header));
        let (mut atomics, mut has_fence) = (FxHashMap::<Value, Vec<Inst>>::default(), false);
        for &inst in exits.members[header].iter().flat_map(|&block| &func.blocks[block].insts) {
            has_fence |= func.insts[inst].op == Op::Fence(Scope::Device);
            if matches!(func.insts[inst].op, Op::Atomic(..)) {
                atomics.entry(func.insts[inst].args[0]).or_default().push(inst);
            }
        }
        let moves = |read: Inst| exits.changes_each_trip(header, func.insts[read].args[0]);
        // A search for a free place, where none is ever freed, gains nothing by waiting.
        let is_search = |read: Inst| {
            only_claims && atomics.contains_key(&func.insts[read].args[0]) && moves(read)
        };
        reads.retain(|&it| func.insts[it].op.access().is_some_and(|it| sees_others(it, has_fence)));
        reads.sort_by_key(|&read| scope(func, read));
        let poll = (reads.into_iter())
            .rfind(|&it| is_poll(exits, dominators, header, &atomics, it) && !is_search(it))?;
        let pace = match atomics.is_empty() {
            _ if moves(poll) => Pace::NowAndThen,
            true => Pace::AfterSpinning,
            false => Pace::EachTrip,
        };
        let from = exits.cfg.predecessors[header].iter();
        let (latches, entries) = from.partition(|&&it| exits.cfg.is_back_edge(it, header));
        Some(Self { header, entries, latches, poll, pace })
    }

    fn give_way(&self, func: &mut Function) {
        let (block, span) =
            (cfg::split_edges(func, &self.latches, self.header), func.insts[self.poll].span);
        let (op, mut b) = (Op::Yield(scope(func, self.poll)), Builder { func, block, span });
        if self.pace == Pace::EachTrip {
            return drop(b.inst(op, &[]));
        }
        let trips = b.var(Type::B32);
        let earlier = b.get(trips);
        let count = b.add(earlier, 1);
        b.set(trips, count);
        let is_due = match self.pace {
            Pace::AfterSpinning => b.gt_u(count, SPINS),
            _ => {
                let phase = b.and(count, TRIPS_BETWEEN_YIELDS - 1);
                b.eq(phase, 0)
            }
        };
        // A thread that has yielded comes in from outside, which leaves the spinning a loop of its own.
        let (again, yielding) =
            (b.func.blocks[block].terminator.edges()[0].clone(), b.func.add_block());
        let outside =
            Edge { block: cfg::split_edges(b.func, &self.entries, self.header), ..again.clone() };
        b.branch(is_due, yielding, again);
        b.block = yielding;
        b.inst(op, &[]);
        b.jump(outside);
    }
}

/// The threads that a read may be waiting for.
fn scope(func: &Function, read: Inst) -> Scope {
    if func.insts[read].op.accesses(Space::Global) { Scope::Device } else { Scope::Block }
}

/// Whether all that threads do to one another is to claim free places, by compare-exchange with the
/// one constant that those hold.
fn only_claims(func: &Function) -> bool {
    let mut free = None;
    for inst in func.reachable_insts().map(|inst| &func.insts[inst]) {
        match (inst.op, &inst.args[..]) {
            (Op::Atomic(AtomicOp::CompareExchange, _), &[_, expected, new])
                if func.as_const(expected).is_some()
                    && new != expected
                    && *free.get_or_insert(expected) == expected => {}
            (Op::Atomic(..) | Op::Fence(_), _) => return false,
            (Op::Store(access), _) if !access.is_plain() => return false,
            _ => {}
        }
    }
    true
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
