//! Finds the barriers that all threads reach together, but for those that are on their way out.
//!
//! A barrier does not wait for a thread that has exited, so such a thread may as well idle through it.

use cranelift_entity::EntitySet;

use crate::ir::cfg::{self, Cfg, Dominators};
use crate::ir::memory::Space;
use crate::ir::{Block, Function, Op};
use crate::passes::facts::Facts;
use crate::passes::uniformity::{Group, Uniformity};

const SHARED_STORE: u32 = 1;
const MEETING: u32 = 2;

/// Uniformity among the threads that may yet come to a barrier. `None` if what another stores on its
/// way out might be put off until after a barrier, which should have waited for it.
pub(super) fn among_remaining(
    func: &Function,
    cfg: &Cfg,
    facts: &Facts,
    among_all: &Uniformity,
) -> Option<Uniformity> {
    let ops = |block: Block| func.blocks[block].insts.iter().map(|&inst| func.insts[inst].op);
    let surviving = cfg.surviving(func);
    let has_barrier =
        |&it: &Block| surviving.contains(it) && ops(it).any(|op| matches!(op, Op::Barrier(_)));
    let barriers = cfg.order.iter().copied().filter(has_barrier);
    let mut staying = EntitySet::new();
    staying
        .extend(cfg::reverse_postorder_from(barriers, |it| cfg.predecessors[it].iter().copied()));
    let uniformity = Uniformity::among(func, cfg, facts, Group::Block, staying.clone());

    let parts = |&block: &Block| {
        let condition = func.blocks[block].terminator.condition();
        cfg::successors(func, block).any(|next| staying.contains(next))
            && condition
                .is_some_and(|it| !uniformity.is_uniform(it) || !uniformity.is_converged(block))
    };
    let sides = cfg.order.iter().copied().filter(parts).flat_map(|it| cfg::successors(func, it));
    let ways_out = sides.filter(|&side| !staying.contains(side));
    let step = |block, ahead| ops(block).fold(ahead, |ahead, op| ahead | effect(op));
    let (ahead, dominators) = (cfg::propagate(func, cfg, true, step), Dominators::new(cfg));
    // Code waits for its turn if it holds a meeting, or if later threads may come to it too.
    let stores_late = |&block: &Block| {
        let effects = step(block, ahead[block]);
        let is_shared = among_all.is_converged(block)
            || (cfg.predecessors[block].len() > 1
                && dominators.parent(block).is_some_and(|it| staying.contains(it)));
        effects & SHARED_STORE != 0 && (is_shared || effects & MEETING != 0)
    };
    let on_the_way = cfg::reverse_postorder_from(ways_out, |it| cfg::successors(func, it));
    (!on_the_way.iter().any(stores_late)).then_some(uniformity)
}

fn effect(op: Op) -> u32 {
    match op {
        Op::Store(access) | Op::Atomic(_, access) if access.space == Space::Shared => SHARED_STORE,
        Op::Collective(_) | Op::Fence(_) => MEETING,
        _ => 0,
    }
}
