//! Keeps a warp together round a fence that only some of its lanes make, where fences block.
//!
//! The others would run on meanwhile, which in hardware they do not: they wait where the branch
//! joins. PTX does not promise that, but the tiles of NVIDIA's cooperative groups rely on it.

use cranelift_entity::EntitySet;

use super::scheduler::Service;
use super::{insts_with_blocks, involves_others, steps};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg, Dominators};
use crate::ir::sync::Collective;
use crate::ir::{Block, Builder, Function, Inst, Op};
use crate::passes::uniformity::{Group, Uniformity};
use crate::target::Target;

/// Synchronises the warp at each such join. Returns whether there was any.
pub(super) fn run(func: &mut Function, threads: u32, target: &Target) -> bool {
    let is_fence = |op| matches!(op, Op::Fence(_));
    if target.divergent_fence || !func.any_op(is_fence) {
        return false;
    }
    let cfg = Cfg::new(func);
    let (warp, dominators) =
        (Uniformity::of(func, &cfg, threads, Group::Warp), Dominators::new(&cfg));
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
    let fenced_arms = |&(fork, join): &(Block, Option<Block>)| {
        let join = join.filter(|_| warp.is_converged(fork))?;
        let onward = |block| cfg::successors(func, block).filter(move |&next| next != join);
        let mut blocks = cfg::reverse_postorder_from([fork], onward);
        blocks.retain(|&block| cfg::successors(func, block).next().is_some());
        let insts = || blocks[1..].iter().flat_map(|&block| &func.blocks[block].insts).copied();
        let fence = insts().find(|&inst| is_fence(func.insts[inst].op))?;
        let is_safe = !serving.contains(fence)
            && blocks.iter().all(|&block| dominators.dominates(fork, block))
            && !insts().any(|inst| waits(inst) || behind_waits.contains(inst));
        is_safe.then_some((blocks, join, func.insts[fence].span))
    };
    let found: Vec<_> = warp.forks.iter().filter_map(fenced_arms).collect();
    for &(ref blocks, join, span) in &found {
        let block = cfg::split_edges(func, blocks, join);
        let mut b = Builder { func, block, span };
        let everyone = b.b32(u32::MAX);
        b.inst(Op::Collective(Collective::Sync), &[everyone]);
    }
    !found.is_empty()
}
