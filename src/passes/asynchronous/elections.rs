//! Folds the collectives that kernels use to pick a thread, so that analyses see which one it is.
//!
//! In a converged warp, `elect` picks lane 0, and a shuffle of the warp's own number changes nothing.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use crate::ir::cfg::Cfg;
use crate::ir::sync::{Collective, WARP_SIZE};
use crate::ir::{Builder, Function, Inst, Op, Value};
use crate::passes::exits;
use crate::passes::uniformity::{Group, Uniformity};

/// Returns whether any was folded.
pub fn run(func: &mut Function, threads: u32) -> bool {
    let may_pick = |op| matches!(op, Op::Collective(Collective::Ballot | Collective::Shuffle));
    if !threads.is_multiple_of(WARP_SIZE) || !func.any_op(may_pick) {
        return false;
    }
    exits::unify(func);
    let cfg = Cfg::new(func);
    let warp = Uniformity::of(func, &cfg, threads, Group::Warp);
    // The argument that is each such instruction's result.
    let mut answers = SecondaryMap::<Inst, Option<usize>>::new();
    for &block in cfg.order.iter().filter(|&&block| warp.is_converged(block)) {
        for &inst in &func.blocks[block].insts {
            let is_full = |mask: Value| func.as_const(mask) == Some(u32::MAX.into());
            answers[inst] = match (func.insts[inst].op, &func.insts[inst].args[..]) {
                (Op::Collective(Collective::Ballot), &[mask, vote]) if is_full(mask) => {
                    (func.as_const(vote) == Some(1)).then_some(0)
                }
                (Op::Collective(Collective::Shuffle), &[mask, value, _]) if is_full(mask) => {
                    warp.is_uniform(value).then_some(1)
                }
                _ => None,
            };
        }
    }
    Builder::rewrite_where(func, may_pick, |_, inst, data| {
        answers[inst].map(|index| smallvec![data.args[index]])
    });
    answers.values().any(Option::is_some)
}
