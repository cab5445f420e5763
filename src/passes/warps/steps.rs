//! Finds where a warp's lanes may be in different rounds of the scheduler.
//!
//! Lanes fall out of step when only some of them block. They are in step again after a barrier or a
//! collective that all of them reach, provided that the scheduler gathers them for it.

use cranelift_entity::EntitySet;

use super::insts_with_blocks;
use crate::ir::cfg::{self, Cfg};
use crate::ir::sync::Collective;
use crate::ir::{Function, Inst, Op};

/// The instructions that lanes may come to out of step, given those that put them so.
pub(super) fn out_of_step(
    func: &Function,
    cfg: &Cfg,
    converged: &EntitySet<Inst>,
    parts_lanes: impl Fn(Inst) -> bool,
) -> EntitySet<Inst> {
    let after = |is_apart: u32, inst: Inst| match parts_lanes(inst) {
        true => 1,
        false if converged.contains(inst) && gathers_warp(func, inst) => 0,
        false => is_apart,
    };
    let mut is_apart = cfg::propagate(func, cfg, false, |block, is_apart| {
        func.blocks[block].insts.iter().copied().fold(is_apart, after)
    });
    let mut insts = EntitySet::new();
    for (block, inst) in insts_with_blocks(func, cfg) {
        insts.extend((is_apart[block] != 0).then_some(inst));
        is_apart[block] = after(is_apart[block], inst);
    }
    insts
}

/// Whether the instruction waits for every lane anyway.
pub(super) fn gathers_warp(func: &Function, inst: Inst) -> bool {
    match func.insts[inst].op {
        Op::Collective(Collective::ActiveMask) => false,
        Op::Collective(_) => func.as_const(func.insts[inst].args[0]) == Some(u32::MAX.into()),
        op => matches!(op, Op::Barrier(_)),
    }
}
