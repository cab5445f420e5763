//! Replaces [`Aligned`] operations with collectives, or where it can with nothing of the kind.
//!
//! The addresses that `ldmatrix` hands round are nearly always arithmetic on the thread's index and
//! on values that its warp shares. A lane can then work out another's, which takes no exchange,
//! keeps what is known of the address, and lets most of the work leave the loop.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::exits;
use super::facts::Facts;
use super::uniformity::{Group, Uniformity};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg};
use crate::ir::memory::Space;
use crate::ir::sync::{Aligned, Barrier, Collective, WARP_SIZE};
use crate::ir::{Builder, Function, Inst, InstData, Op, Special, Value, Values, map_values};

/// The most operations that are repeated for one address.
const MAX_STEPS: usize = 64;

/// Returns whether anything changed.
pub fn run(func: &mut Function, threads: u32) -> bool {
    if !func.any_op(|op| matches!(op, Op::Aligned(_))) {
        return false;
    }
    exits::unify(func);
    let cfg = Cfg::new(func);
    let uniformity = Uniformity::new(func, &cfg, &Facts::new(func, threads), Group::Warp);
    let mut needed = beside_stores(func, &cfg, false);
    needed.extend(beside_stores(func, &cfg, true).iter());
    let mut recipes = FxHashMap::default();
    for inst in func.reachable_insts() {
        if func.insts[inst].op == Op::Aligned(Aligned::Address) {
            recipes.insert(inst, recipe(func, &uniformity, func.insts[inst].args[0]));
        }
    }

    Builder::rewrite_effects(func, |b, inst, data| match data.op {
        Op::Aligned(Aligned::SyncShared) if needed.contains(inst) => {
            let everyone = b.b32(u32::MAX);
            Some(b.inst(Op::Collective(Collective::Sync), &[everyone]))
        }
        Op::Aligned(Aligned::SyncShared) => Some(Values::new()),
        Op::Aligned(Aligned::Address) => Some(smallvec![match &recipes[&inst] {
            Some(steps) => recompute(b, steps, data.args[0], data.args[1]),
            None => b.shuffle(data.args[0], data.args[1]),
        }]),
        _ => None,
    });
    true
}

/// The synchronisations that follow a store to shared memory with no other between, or with
/// `backward` precede one. Any two accesses that conflict have one of these between them.
fn beside_stores(func: &Function, cfg: &Cfg, backward: bool) -> EntitySet<Inst> {
    let step = |stored: u32, inst: Inst| {
        let InstData { op, args, .. } = &func.insts[inst];
        match op {
            Op::Store(access) | Op::Atomic(_, access) if access.space == Space::Shared => 1,
            Op::Async(Async::WaitGroups(_) | Async::WaitAll) if !backward => 1,
            Op::Aligned(Aligned::SyncShared) | Op::Barrier(Barrier::Sync | Barrier::Count) => 0,
            Op::Collective(Collective::Sync) if func.as_const(args[0]) == Some(u32::MAX.into()) => {
                0
            }
            _ => stored,
        }
    };
    let insts = |block| {
        let mut insts = func.blocks[block].insts.clone();
        if backward {
            insts.reverse();
        }
        insts
    };
    let at_start = cfg::propagate(func, cfg, backward, |block, stored| {
        insts(block).into_iter().fold(stored, step)
    });
    let mut found = EntitySet::new();
    for &block in &cfg.order {
        insts(block).into_iter().fold(at_start[block], |stored, inst| {
            if stored != 0 {
                found.insert(inst);
            }
            step(stored, inst)
        });
    }
    found
}

/// The values that make `goal` from the thread's index and uniform values, each after its operands.
fn recipe(func: &Function, uniformity: &Uniformity, goal: Value) -> Option<Vec<Value>> {
    let (mut steps, mut work) = (Vec::new(), vec![goal]);
    while let Some(&value) = work.last() {
        if steps.len() + work.len() > MAX_STEPS {
            return None;
        }
        if uniformity.is_uniform(value) {
            break;
        }
        let (_, args) =
            func.producer(value).filter(|(op, _)| op.is_pure() && !matches!(op, Op::Call(_)))?;
        match args.iter().find(|arg| !uniformity.is_uniform(**arg) && !steps.contains(*arg)) {
            Some(&arg) => work.push(arg),
            None => steps.extend(work.pop()),
        }
    }
    Some(steps)
}

fn recompute(b: &mut Builder, steps: &[Value], goal: Value, lane: Value) -> Value {
    let mut theirs = FxHashMap::default();
    for &value in steps {
        let (op, args) = b.func.producer(value).expect("a recipe holds results");
        let args = map_values(args, |arg| *theirs.get(&arg).unwrap_or(&arg));
        let new = if op == Op::Special(Special::ThreadIndex) {
            let first = b.and(value, !(WARP_SIZE - 1));
            b.add(first, lane)
        } else {
            b.value(op, &args)
        };
        theirs.insert(value, new);
    }
    *theirs.get(&goal).unwrap_or(&goal)
}
