//! Drops the barriers that order nothing.
//!
//! Serving a request takes a barrier on each side, and kernels put their own between requests. A
//! pipeline's loop so comes to a dozen, of which it needs two or three.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::ir::asynchronous::{Async, Request, Route};
use crate::ir::cfg::{self, Cfg, Dominators};
use crate::ir::memory::{Access, Order, Space};
use crate::ir::sync::Barrier;
use crate::ir::{Binary, Block, Builder, Compare, Function, Inst, Op, Special, Value, Values};
use crate::passes::exits;
use crate::passes::facts::Facts;
use crate::passes::uniformity::{Group, Uniformity};

/// A set of kinds of access. Each memory has a bit for reading and the one above for writing.
type Kinds = u32;

const READ: Kinds = 1;
const WRITE: Kinds = 2;
/// Where those bits lie. `WORDS` is the part of shared memory that holds the mbarriers.
const SHARED: u32 = 0;
const WORDS: u32 = 2;
const STORAGE: u32 = 4;
const READS: Kinds = READ << SHARED | READ << WORDS | READ << STORAGE;
const ANY: Kinds = READS | READS << 1;
/// The first thread's accesses to `WORDS`, which need no barrier among themselves.
const LONE: Kinds = 1 << 6;
/// A bulk load's writes. PTX leaves those unordered until their mbarrier is awaited.
const LANDING: Kinds = 1 << 7;

/// The kinds that a barrier must keep apart from these.
fn conflicts(kinds: Kinds) -> Kinds {
    let when = |these: Kinds, those: Kinds| if kinds & these != 0 { those } else { 0 };
    let (reads, writes) = (kinds & READS, kinds & READS << 1);
    let [words, shared] = [WORDS, SHARED].map(|memory| (READ | WRITE) << memory);
    (reads << 1 | writes | writes >> 1)
        | (when(words, LONE) | when(LONE, words))
        | (when(shared | words, LANDING) | when(LANDING, shared | words))
}

pub fn run(func: &mut Function, threads: u32) {
    let is_unpaired = |op| matches!(op, Op::Barrier(Barrier::Arrive) | Op::Async(Async::Serving));
    if func.peers > 1 || func.any_op(is_unpaired) || !func.any_op(|it| matches!(it, Op::Request(_)))
    {
        return;
    }
    exits::unify(func);
    let (cfg, facts) = (Cfg::new(func), Facts::new(func, threads));
    let uniformity = Uniformity::new(func, &cfg, &facts, Group::Block);
    let kinds = classify(func, &cfg, &facts);
    let is_whole = |args: &[Value]| {
        let is_for_warpgroups = facts.unsigned(args[0]).0 >= Barrier::FIRST_FOR_WARPGROUPS.into();
        let counts_all = func.as_const(args[1]).is_some_and(|it| it == 0 || it == threads.into());
        is_for_warpgroups || (counts_all && uniformity.is_uniform(args[0]))
    };
    let mut barriers = EntitySet::new();
    for &block in &cfg.order {
        for &inst in &func.blocks[block].insts {
            match func.insts[inst].op {
                // Threads may pair different barriers, or rely on a partial one's number.
                Op::Barrier(_) if !uniformity.is_converged(block) => return,
                Op::Barrier(_) if !is_whole(&func.insts[inst].args) => return,
                Op::Barrier(Barrier::Sync) => _ = barriers.insert(inst),
                _ => {}
            }
        }
    }

    let until_barrier =
        |ahead: Kinds, &inst: &Inst| if barriers.contains(inst) { 0 } else { ahead | kinds[inst] };
    let at_end = cfg::propagate(func, &cfg, true, |block, ahead| {
        func.blocks[block].insts.iter().rev().fold(ahead, until_barrier)
    });
    let mut after = SecondaryMap::<Inst, Kinds>::new();
    for &block in &cfg.order {
        func.blocks[block].insts.iter().rev().fold(at_end[block], |ahead, inst| {
            after[*inst] = ahead;
            until_barrier(ahead, inst)
        });
    }

    // What has happened since the last barrier that stays only grows, and so do those barriers.
    let (mut before, mut kept) = (SecondaryMap::<Block, Kinds>::new(), EntitySet::new());
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in &cfg.order {
            let mut behind = before[block];
            for &inst in &func.blocks[block].insts {
                if barriers.contains(inst) && conflicts(behind) & after[inst] != 0 {
                    kept.insert(inst);
                }
                behind = if kept.contains(inst) { 0 } else { behind | kinds[inst] };
            }
            for next in cfg::successors(func, block) {
                changed |= behind & !before[next] != 0;
                before[next] |= behind;
            }
        }
    }
    Builder::rewrite_effects(func, |_, inst, _| {
        (barriers.contains(inst) && !kept.contains(inst)).then(Values::new)
    });
}

fn classify(func: &Function, cfg: &Cfg, facts: &Facts) -> SecondaryMap<Inst, Kinds> {
    let reach = |inst: Inst, access: Access| {
        let (least, greatest) = facts.unsigned(func.insts[inst].args[0]);
        least..greatest + u64::from(access.bytes)
    };
    let is_word = |it: &Access| it.space == Space::Shared && !it.is_plain();
    let words = func
        .reachable_insts()
        .filter_map(|inst| Some(reach(inst, func.insts[inst].op.access().filter(is_word)?)));
    let words = words.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();

    let dominators = Dominators::new(cfg);
    let (mut kinds, mut lone) = (SecondaryMap::new(), EntitySet::new());
    for &block in &cfg.order {
        let is_entered_alone = match cfg.predecessors[block][..] {
            [from] if func.blocks[from].terminator.edges()[0].block == block => {
                func.blocks[from].terminator.condition().is_some_and(|it| picks_first(func, it))
            }
            _ => false,
        };
        if is_entered_alone || dominators.parent(block).is_some_and(|it| lone.contains(it)) {
            lone.insert(block);
        }
        for &inst in &func.blocks[block].insts {
            let op = func.insts[inst].op;
            let how = if matches!(op, Op::Load(_)) { READ } else { WRITE };
            kinds[inst] = match op.access() {
                Some(access) if is_word(&access) && lone.contains(block) => LONE,
                Some(access) if is_word(&access) => how << WORDS,
                Some(access @ Access { space: Space::Shared, .. }) => {
                    let reach = reach(inst, access);
                    let meets_words = reach.start < words.end && words.start < reach.end;
                    how << SHARED | if meets_words { how << WORDS } else { 0 }
                }
                Some(Access { space: Space::Exchange, .. }) => how << SHARED,
                Some(Access { space: Space::Local | Space::Param, .. })
                | Some(Access { order: Order::Invariant, .. }) => 0,
                Some(_) => how << STORAGE,
                None => without_access(op),
            };
        }
    }
    kinds
}

fn without_access(op: Op) -> Kinds {
    match op {
        Op::Request(Request::Bulk(bulk)) if bulk.route == Route::Load => {
            LANDING | LONE | READ << STORAGE
        }
        Op::Async(Async::Await | Async::Test) => READ << WORDS,
        Op::Async(Async::Commit | Async::Release) | Op::Barrier(_) | Op::Fault => 0,
        Op::Collective(_) | Op::Fence(_) => 0,
        _ if op.is_pure() => 0,
        _ => ANY,
    }
}

/// Whether the condition holds in no thread but the first.
fn picks_first(func: &Function, condition: Value) -> bool {
    let is_first = |value| match func.producer(value) {
        Some((Op::Compare(Compare::Eq), &[index, zero])) => {
            matches!(func.producer(index), Some((Op::Special(Special::ThreadIndex), _)))
                && func.as_const(zero) == Some(0)
        }
        _ => false,
    };
    match func.producer(condition) {
        Some((Op::Binary(Binary::And), terms)) => terms.iter().copied().any(is_first),
        _ => is_first(condition),
    }
}
