//! Keeps a warp together round a fence that only some of its lanes make, where fences block.
//!
//! The others would run on meanwhile, which in hardware they do not: they wait where the branch
//! joins. PTX does not promise that, but the tiles of NVIDIA's cooperative groups rely on it.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use super::scheduler::Service;
use super::{Machine, insts_with_blocks, involves_others, native, steps};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg, Dominators};
use crate::ir::sync::Collective;
use crate::ir::{Block, Builder, Function, Inst, Op, Terminator};
use crate::passes::uniformity::{Group, Uniformity};
use crate::target::Target;

/// Synchronises the lanes at each such join. Returns whether there was any.
pub(super) fn run(func: &mut Function, machine: Machine, target: &Target) -> bool {
    let is_fence = |op| matches!(op, Op::Fence(_));
    if target.divergent_fence || !func.any_op(is_fence) {
        return false;
    }
    let cfg = Cfg::new(func);
    let (warp, dominators) =
        (Uniformity::of(func, &cfg, machine.threads, Group::Warp), Dominators::new(&cfg));
    let mut converged = EntitySet::new();
    converged
        .extend(insts_with_blocks(func, &cfg).filter(|it| warp.is_converged(it.0)).map(|it| it.1));
    let waits = |inst: Inst| match func.insts[inst].op {
        Op::Async(Async::Await) => true,
        op => involves_others(op, target) && !is_fence(op) && !converged.contains(inst),
    };
    // A lane that is still in an earlier wait may need the others to go on, as for a lock.
    let gathers = |inst| converged.contains(inst) && steps::gathers_warp(func, inst);
    let behind_waits = steps::out_of_step(func, &cfg, waits, gathers);

    let serving = Service::find(func).map(|it| it.insts(func)).unwrap_or_default();
    let mut forks = warp.forks.clone();
    forks.sort_unstable_by_key(|&(fork, _)| cfg.position[fork]);
    let (mut found, mut taken) = (Vec::new(), EntitySet::new());
    for (fork, join) in forks {
        let Some(join) = join.filter(|_| !taken.contains(fork)) else { continue };
        let Some(blocks) = arms(func, &dominators, (fork, join), waits) else { continue };
        let mut insts = blocks.iter().flat_map(|&block| &func.blocks[block].insts).copied();
        let Some(fence) = insts.find(|&inst| is_fence(func.insts[inst].op)) else { continue };
        let is_whole = warp.is_converged(fork) && !behind_waits.contains(fence);
        if !serving.contains(fence) && (is_whole || machine.subgroup.is_some()) {
            taken.extend(blocks.iter().copied());
            found.push((fork, blocks, join, is_whole, func.insts[fence].span));
        }
    }
    for &(fork, ref blocks, join, is_whole, span) in &found {
        let mut b = Builder { func, block: fork, span };
        // Failing the whole warp, those that come to the branch together leave it together.
        let always = b.pred(true);
        let mask = if is_whole { b.b32(u32::MAX) } else { native::ballot(&mut b, machine, always) };
        b.block = cfg::split_edges(b.func, &[&[fork], &blocks[..]].concat(), join);
        b.inst(Op::Collective(Collective::Sync), &[mask]);
    }
    !found.is_empty()
}

/// The blocks between a fork and its join, if lanes come there only from the fork, do not come back
/// to it, and wait for nothing.
fn arms(
    func: &Function,
    dominators: &Dominators,
    (fork, join): (Block, Block),
    waits: impl Fn(Inst) -> bool,
) -> Option<Vec<Block>> {
    let onward = |block| cfg::successors(func, block).filter(move |&next| next != join);
    let (mut work, mut seen, mut blocks) =
        (Vec::from_iter(onward(fork)), FxHashSet::default(), Vec::new());
    while let Some(block) = work.pop() {
        let data = &func.blocks[block];
        if data.terminator != Terminator::Abort && seen.insert(block) {
            let is_own = block != fork && dominators.dominates(fork, block);
            (is_own && !data.insts.iter().any(|&inst| waits(inst))).then_some(())?;
            blocks.push(block);
            work.extend(onward(block));
        }
    }
    Some(blocks)
}
