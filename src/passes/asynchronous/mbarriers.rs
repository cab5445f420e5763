//! Turns loops that test an mbarrier into waits, and expands the tests that are left.
//!
//! A wait needs no loop and no fences: it is a barrier or a meeting of the scheduler.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use crate::ir::asynchronous::Async;
use crate::ir::cfg::{Cfg, Loops};
use crate::ir::memory::Scope;
use crate::ir::sync::Collective;
use crate::ir::{Block, Builder, Function, Inst, Op, Value, Values, fold, mbarrier};
use crate::passes::exits;
use crate::passes::uniformity::{Group, Uniformity};
use crate::target::Target;

/// A thread that does more than this between two tests is not just waiting.
const MAX_IDLE_BLOCKS: usize = 32;

const TEST: Op = Op::Async(Async::Test);

/// Makes a wait of each test whose failure leads only to the same test again, or to a fault.
/// Returns whether there was any.
pub fn find_waits(func: &mut Function) -> bool {
    if !func.any_op(|op| op == TEST) {
        return false;
    }
    let mut waits = FxHashSet::default();
    let cfg = Cfg::new(func);
    let surviving = cfg.surviving(func);
    for &block in &cfg.order {
        for (index, &inst) in func.blocks[block].insts.iter().enumerate() {
            if func.insts[inst].op == TEST && only_retries(func, &surviving, block, index) {
                waits.insert(inst);
            }
        }
    }
    Builder::rewrite_effects(func, |b, inst, data| {
        waits.contains(&inst).then(|| {
            b.inst(Op::Async(Async::Await), &data.args);
            smallvec![b.pred(true)]
        })
    });
    !waits.is_empty()
}

/// Follows every path from a failed test. What a path changes on the way, such as a count of tries
/// or a delay, is as it would be had the first test succeeded, which it is always free to do late.
fn only_retries(func: &Function, surviving: &EntitySet<Block>, home: Block, index: usize) -> bool {
    let test = &func.insts[func.blocks[home].insts[index]];
    let failed = FxHashMap::from_iter([(test.results[0], 0)]);
    let mut work = vec![(home, index + 1, failed, FxHashSet::default())];
    let (mut steps, mut retries) = (0, false);
    'paths: while let Some((block, start, mut known, mut changed)) = work.pop() {
        steps += 1;
        if steps > MAX_IDLE_BLOCKS {
            return false;
        }
        let value_of = |known: &FxHashMap<Value, u64>, value: Value| {
            func.as_const(value).or(known.get(&value).copied())
        };
        for inst in func.blocks[block].insts[start..].iter().map(|&inst| &func.insts[inst]) {
            // The same names must mean the same values, though a path may compute them again.
            let is_changed = inst.args.iter().any(|arg| changed.contains(arg));
            if inst.op == TEST && inst.args == test.args && !is_changed {
                retries = true;
                continue 'paths;
            }
            if !inst.op.is_pure() {
                return false;
            }
            changed.extend(inst.results.iter().copied().filter(|_| is_changed));
            let result = fold::evaluate_known(func, inst.op, &inst.args, |it| value_of(&known, it));
            known.extend(result.map(|bits| (inst.results[0], bits)));
        }
        let terminator = &func.blocks[block].terminator;
        let edges = match terminator.condition().and_then(|it| value_of(&known, it)) {
            Some(holds) => std::slice::from_ref(&terminator.edges()[usize::from(holds == 0)]),
            None => terminator.edges(),
        };
        if edges.is_empty() {
            return false;
        }
        for edge in edges.iter().filter(|edge| surviving.contains(edge.block)) {
            let (mut next, mut changed) = (known.clone(), changed.clone());
            for (&param, &arg) in func.blocks[edge.block].params.iter().zip(&edge.args) {
                changed.extend((param != arg).then_some(param));
                next.remove(&param);
                next.extend(value_of(&known, arg).map(|bits| (param, bits)));
            }
            work.push((edge.block, 0, next, changed));
        }
    }
    retries
}

/// Expands tests into loads, and fences where any are needed.
pub fn expand(func: &mut Function, threads: u32, target: &Target) {
    if !func.any_op(|op| matches!(op, Op::Async(Async::Test | Async::Await | Async::Release))) {
        return;
    }
    let by_warps =
        if target.has_native_warps() { warp_tests(func, threads) } else { EntitySet::new() };
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    let repeated = cfg.order.iter().filter(|&&block| loops.innermost(block).is_some());
    let repeated: FxHashSet<Inst> =
        repeated.flat_map(|&block| func.blocks[block].insts.iter().copied()).collect();
    let polls = func.peers > 1 || func.any_op(|op| op == TEST);
    let test = |b: &mut Builder, inst: Inst, args: &[Value], yields: bool| {
        let mut has_passed = mbarrier::has_passed(b, args[0], args[1]);
        b.inst(Op::Fence(Scope::Block), &[]);
        // With one answer for all its lanes, a warp stays in step.
        if by_warps.contains(inst) {
            let (everyone, has_failed) = (b.b32(u32::MAX), b.not(has_passed));
            let failures = b.value(Op::Collective(Collective::Ballot), &[everyone, has_failed]);
            has_passed = b.eq(failures, 0);
        }
        if yields {
            let has_failed = b.not(has_passed);
            b.if_then(has_failed, |b| drop(b.inst(Op::Yield(Scope::Block), &[])));
        }
        has_passed
    };
    Builder::rewrite_effects(func, |b, inst, data| match data.op {
        Op::Async(Async::Release) if polls => Some(b.inst(Op::Fence(Scope::Block), &[])),
        Op::Async(Async::Release) => Some(Values::new()),
        // However a loop is written, it may be going round until the test holds.
        TEST => Some(smallvec![test(b, inst, &data.args, repeated.contains(&inst))]),
        // What a peer wrote is not ordered by the meeting that ends the wait.
        Op::Async(Async::Await) if b.func.peers > 1 => {
            b.inst(data.op, &data.args);
            Some(b.inst(Op::Fence(Scope::Block), &[]))
        }
        _ => None,
    });
}

/// The tests that a whole warp makes of one barrier.
fn warp_tests(func: &mut Function, threads: u32) -> EntitySet<Inst> {
    let mut tests = EntitySet::new();
    if func.any_op(|op| op == TEST) {
        exits::unify(func);
        let cfg = Cfg::new(func);
        let warp = Uniformity::of(func, &cfg, threads, Group::Warp);
        let converged = cfg.order.iter().filter(|&&block| warp.is_converged(block));
        tests.extend(converged.flat_map(|&block| func.blocks[block].insts.clone()).filter(|&it| {
            func.insts[it].op == TEST && func.insts[it].args.iter().all(|&arg| warp.is_uniform(arg))
        }));
    }
    tests
}
