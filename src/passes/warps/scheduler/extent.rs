//! Finds the code in which a block's threads may be in different rounds, and marks its bounds.
//!
//! It runs from each *parting*, at which a thread may block alone, to the next barrier of the whole
//! block, or to the exit. Threads enter it together, so it also takes in the divergent code that leads
//! to a parting. Waiting where branches merely join would not do: a lock is released after that.

use cranelift_entity::EntitySet;

use crate::ir::cfg::{self, Cfg};
use crate::ir::{Block, Builder, Function, Inst, Op, Terminator};
use crate::passes::uniformity::Uniformity;

#[derive(Default)]
pub(in crate::passes::warps) struct Extent {
    insts: EntitySet<Inst>,
    /// The instructions before which the threads part or gather.
    bounds: EntitySet<Inst>,
    /// The blocks whose first and whose last place lie inside.
    starts: EntitySet<Block>,
    ends: EntitySet<Block>,
    /// The blocks that begin with a gathering barrier. Only threads from inside need gather for it.
    landings: EntitySet<Block>,
}

#[derive(Clone, Copy)]
enum Place {
    Start(Block),
    End(Block),
}

/// Whether a block only ends the launch. Edges may go straight to it from inside and outside.
pub(super) fn is_dead_end(func: &Function, block: Block) -> bool {
    let works_alone = |&inst: &Inst| {
        let op = func.insts[inst].op;
        op.is_pure() || op.access().is_some() || op == Op::Fault
    };
    let data = &func.blocks[block];
    data.terminator == Terminator::Abort && data.insts.iter().all(works_alone)
}

impl Extent {
    /// The whole block must come to each of `gatherings` together.
    pub fn new(
        func: &Function,
        cfg: &Cfg,
        uniformity: &Uniformity,
        partings: &EntitySet<Inst>,
        gatherings: &EntitySet<Inst>,
    ) -> Self {
        let step = |is_inside: bool, &inst: &Inst| {
            partings.contains(inst) || (is_inside && !gatherings.contains(inst))
        };
        let insts = |block: Block| func.blocks[block].insts.iter();
        let goes_one_way = |block: Block| {
            let condition = func.blocks[block].terminator.condition();
            uniformity.is_converged(block) && condition.is_none_or(|it| uniformity.is_uniform(it))
        };
        let mut extent = Self::default();
        let seeds = cfg.order.iter().filter(|&&block| insts(block).fold(false, step));
        let mut work: Vec<Place> = seeds.map(|&block| Place::End(block)).collect();
        while let Some(place) = work.pop() {
            match place {
                Place::End(block) if extent.ends.insert(block) => {
                    work.extend((!uniformity.is_converged(block)).then_some(Place::Start(block)));
                    for next in cfg::successors(func, block) {
                        let first = insts(next).find(|&&it| !func.insts[it].op.is_pure());
                        if first.is_some_and(|&it| gatherings.contains(it)) {
                            extent.landings.insert(next);
                        } else if !is_dead_end(func, next) {
                            work.push(Place::Start(next));
                        }
                    }
                }
                Place::Start(block) if extent.starts.insert(block) => {
                    let from = cfg.predecessors[block].iter().copied();
                    work.extend(from.filter(|&it| !goes_one_way(it)).map(Place::End));
                    work.extend(insts(block).fold(true, step).then_some(Place::End(block)));
                }
                _ => {}
            }
        }
        for &block in &cfg.order {
            insts(block).fold(extent.starts.contains(block), |was_inside, inst| {
                let is_inside = step(was_inside, inst);
                extent.insts.extend(is_inside.then_some(*inst));
                extent.bounds.extend((is_inside != was_inside).then_some(*inst));
                is_inside
            });
        }
        extent
    }

    pub fn contains(&self, inst: Inst) -> bool {
        self.insts.contains(inst)
    }

    /// Puts an [`Op::Part`] on each way in, and an [`Op::Gather`] on each way out.
    pub fn mark(&self, func: &mut Function) {
        let cfg = Cfg::new(func);
        for &block in &cfg.order {
            let mut is_inside = self.starts.contains(block);
            let insts = std::mem::take(&mut func.blocks[block].insts);
            let mut b = Builder::new(func, block);
            for inst in insts {
                if self.bounds.contains(inst) {
                    b.span = b.func.insts[inst].span;
                    b.inst(if is_inside { Op::Gather } else { Op::Part }, &[]);
                    is_inside = !is_inside;
                }
                b.func.blocks[block].insts.push(inst);
            }
            if self.ends.contains(block) && !is_inside {
                b.inst(Op::Part, &[]);
            }
        }
        for &block in &cfg.order {
            let (inside, outside): (Vec<Block>, Vec<Block>) =
                cfg.predecessors[block].iter().partition(|&&from| self.ends.contains(from));
            let (from, op) = match self.landings.contains(block) {
                true => (inside, Op::Gather),
                false if self.starts.contains(block) && !outside.is_empty() => (outside, Op::Part),
                false => continue,
            };
            let mut insts = func.blocks[block].insts.iter().map(|&inst| &func.insts[inst]);
            let span = insts.find(|it| !it.op.is_pure()).map_or(func.span, |it| it.span);
            let block = cfg::split_edges(func, &from, block);
            Builder { func, block, span }.inst(op, &[]);
        }
    }
}
