//! Finds the collectives whose lanes may not arrive together.
//!
//! PTX pairs collectives by kind and mask, so lanes on the two sides of a branch may meet at
//! different instructions, or at one instruction on different trips of a loop. A subgroup operation
//! cannot wait for them. That can happen only if both sides reach a collective of one kind with no
//! barrier on the way; otherwise the lanes that a mask names are all on the same side.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use crate::ir::cfg::{self, Cfg};
use crate::ir::sync::{Barrier, Collective};
use crate::ir::{Block, Def, Function, Inst, Op};
use crate::passes::uniformity::Uniformity;

/// The `activemask` instruction that gave a collective its mask.
fn mask_source(func: &Function, inst: Inst) -> Option<Inst> {
    let Def::Result(source) = func.def(*func.insts[inst].args.first()?) else { return None };
    (func.insts[source].op == Op::Collective(Collective::ActiveMask)).then_some(source)
}

/// A bit for the kind of collective, if the instruction may wait for lanes that are elsewhere.
/// Those whose mask comes from `activemask` have bits of their own.
fn kind(func: &Function, inst: Inst) -> u32 {
    let Op::Collective(collective) = func.insts[inst].op else { return 0 };
    let kind = match collective {
        // Every lane must run the same matrix instruction.
        Collective::ActiveMask | Collective::Mma(_) | Collective::Distribute(_) => 0,
        Collective::Sync => 1,
        Collective::Shuffle => 2,
        Collective::Ballot => 4,
        Collective::Match => 8,
        Collective::Reduce(_) => 16,
    };
    if mask_source(func, inst).is_some() { kind << 8 } else { kind }
}

pub(super) fn uncertain(func: &Function, cfg: &Cfg, warp: &Uniformity) -> EntitySet<Inst> {
    let before = |block: Block, after: u32| {
        func.blocks[block].insts.iter().rev().fold(after, |ahead, &inst| {
            match func.insts[inst].op {
                Op::Barrier(Barrier::Sync | Barrier::Count) => 0,
                _ => ahead | kind(func, inst),
            }
        })
    };
    let ahead = cfg::propagate(func, cfg, true, before);
    let mut uncertain = EntitySet::new();
    for &(fork, join) in &warp.forks {
        let sides = || cfg::successors(func, fork);
        let on_both = sides().fold(u32::MAX, |kinds, side| kinds & before(side, ahead[side]));
        if on_both == 0 {
            continue;
        }
        let is_apart = |block: &Block| Some(*block) != join;
        let onward = |block| cfg::successors(func, block).filter(is_apart);
        let apart = cfg::reverse_postorder_from(sides().filter(is_apart), onward);
        let mut since_fork = FxHashSet::default();
        for inst in apart.into_iter().flat_map(|block| func.blocks[block].insts.iter().copied()) {
            // A mask that was taken after the lanes parted names only those on one side.
            if kind(func, inst) & on_both != 0
                && mask_source(func, inst).is_none_or(|source| !since_fork.contains(&source))
            {
                uncertain.insert(inst);
            }
            since_fork.insert(inst);
        }
        // One is enough to send every collective through the scheduler.
        if !uncertain.is_empty() {
            break;
        }
    }
    uncertain
}
