//! Finds the collectives whose lanes may not arrive together.
//!
//! PTX pairs collectives by kind and mask, so lanes on the two sides of a branch may meet at
//! different instructions, or at one instruction on different trips of a loop. A subgroup operation
//! cannot wait for them. That can happen only if both sides reach a collective of one kind with no
//! barrier on the way; otherwise the lanes that a mask names are all on the same side.

use cranelift_entity::EntitySet;

use crate::ir::cfg::{self, Cfg};
use crate::ir::sync::{Barrier, Collective};
use crate::ir::{Block, Function, Inst, Op};
use crate::passes::uniformity::Uniformity;

/// A bit for the kind of collective, if the instruction may wait for lanes that are elsewhere.
fn kind(func: &Function, inst: Inst) -> u32 {
    let Op::Collective(collective) = func.insts[inst].op else { return 0 };
    let mask = func.insts[inst].args.first().and_then(|&mask| func.producer(mask));
    match collective {
        _ if matches!(mask, Some((Op::Collective(Collective::ActiveMask), _))) => 0,
        // Every lane must run the same `mma` instruction.
        Collective::ActiveMask | Collective::Mma(_) => 0,
        Collective::Sync => 1,
        Collective::Shuffle => 2,
        Collective::Ballot => 4,
        Collective::Match => 8,
        Collective::Reduce(_) => 16,
    }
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
        for block in cfg::reverse_postorder_from(sides().filter(is_apart), onward) {
            let insts = func.blocks[block].insts.iter().copied();
            uncertain.extend(insts.filter(|&inst| kind(func, inst) & on_both != 0));
        }
        // One is enough to send every collective through the scheduler.
        if !uncertain.is_empty() {
            break;
        }
    }
    uncertain
}
