//! Finds where the threads of a warp may be in different rounds of the scheduler.
//!
//! Threads fall out of step when only some of them block. They are in step again after a barrier or a
//! collective that all of them reach, provided that the scheduler gathers them for it.

use cranelift_entity::EntitySet;

use crate::ir::cfg::{self, Cfg};
use crate::ir::sync::Collective;
use crate::ir::{Function, Inst, Op};

/// The instructions that lanes may come to in different rounds.
pub(super) fn out_of_step(
    func: &Function,
    cfg: &Cfg,
    parts: impl Fn(Inst) -> bool,
    gathers: impl Fn(Inst) -> bool,
) -> EntitySet<Inst> {
    let after = |is_apart: u32, inst: Inst| match parts(inst) {
        true => 1,
        false if gathers(inst) => 0,
        false => is_apart,
    };
    let at_start = cfg::propagate(func, cfg, false, |block, is_apart| {
        func.blocks[block].insts.iter().copied().fold(is_apart, after)
    });
    let mut found = EntitySet::new();
    for &block in &cfg.order {
        let mut is_apart = at_start[block];
        for &inst in &func.blocks[block].insts {
            found.extend((is_apart != 0).then_some(inst));
            is_apart = after(is_apart, inst);
        }
    }
    found
}

/// Whether the instruction waits for every lane anyway.
pub(super) fn gathers_warp(func: &Function, inst: Inst) -> bool {
    match func.insts[inst].op {
        Op::Collective(Collective::ActiveMask) => false,
        Op::Collective(_) => func.as_const(func.insts[inst].args[0]) == Some(u32::MAX.into()),
        op => matches!(op, Op::Barrier(_)),
    }
}
