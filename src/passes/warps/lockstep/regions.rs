//! Finds the smallest regions to run in lockstep.
//!
//! A region is entered only from its *top*, a block that all threads run together, and left only for
//! other such blocks.

use std::collections::BinaryHeap;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::{Block, Function, Inst, Terminator};
use crate::passes::branches::may_speculate;
use crate::passes::uniformity::Uniformity;

pub(super) struct Regions {
    /// The top of the region that each block is in. A top is in none.
    pub top: SecondaryMap<Block, Option<Block>>,
    /// The blocks that hold the meetings, and nothing else that an idle thread may not run.
    pub open: EntitySet<Block>,
    /// The blocks that only end the launch, which edges may go straight to.
    pub dead_ends: EntitySet<Block>,
}

/// `None` if all threads come to every meeting together anyway.
pub(super) fn find(
    func: &mut Function,
    cfg: &Cfg,
    uniformity: &Uniformity,
    meetings: &EntitySet<Inst>,
) -> Option<Regions> {
    let meets = |block: Block| func.blocks[block].insts.iter().any(|&it| meetings.contains(it));
    let mut regions =
        Regions { top: SecondaryMap::new(), open: EntitySet::new(), dead_ends: EntitySet::new() };
    let is_dead_end = |&it: &Block| func.blocks[it].terminator == Terminator::Abort && !meets(it);
    regions.dead_ends.extend(cfg.order.iter().copied().filter(is_dead_end));
    let mut members = FxHashMap::default();
    for &seed in cfg.order.iter().rev() {
        if regions.top[seed].is_none() && !uniformity.is_converged(seed) && meets(seed) {
            regions.grow(func, cfg, uniformity, &mut members, seed);
        }
    }
    let loops = Loops::new(cfg);
    for &block in &cfg.order {
        if regions.top[block].is_some() {
            regions.pass_arguments_outside(func, &loops, block);
            regions.isolate_meetings(func, meetings, block);
        }
    }
    (!members.is_empty()).then_some(regions)
}

impl Regions {
    /// Takes in all that leads to the seed, and the divergent blocks after that, latest first, until
    /// one converged block is left. It swallows the regions that it touches, of those in `by_top`.
    fn grow(
        &mut self,
        func: &Function,
        cfg: &Cfg,
        uniformity: &Uniformity,
        by_top: &mut FxHashMap<Block, Vec<Block>>,
        seed: Block,
    ) {
        let (mut seen, mut members) = (FxHashSet::default(), Vec::new());
        let (mut found, mut frontier) = (vec![seed], BinaryHeap::new());
        let top = loop {
            while let Some(block) = found.pop() {
                if !self.dead_ends.contains(block) && seen.insert(block) {
                    frontier.push((cfg.position[block], block));
                    found.extend(
                        by_top.remove(&self.top[block].unwrap_or(block)).unwrap_or_default(),
                    );
                    found.extend(
                        cfg::successors(func, block).filter(|&it| !uniformity.is_converged(it)),
                    );
                }
            }
            let (_, block) = frontier.pop().expect("the entry is converged");
            if frontier.is_empty() && uniformity.is_converged(block) {
                break block;
            }
            members.push(block);
            found.extend(&cfg.predecessors[block]);
        };
        members.iter().for_each(|&block| self.top[block] = Some(top));
        by_top.insert(top, members);
    }

    fn add_block(&mut self, func: &mut Function, beside: Block) -> Block {
        let block = func.add_block();
        self.top[block] = self.top[beside];
        block
    }

    /// Arguments that were noted inside a loop would hold registers all round it.
    fn pass_arguments_outside(&mut self, func: &mut Function, loops: &Loops, block: Block) {
        let Some(header) = loops.innermost(block) else { return };
        let mut terminator = std::mem::take(&mut func.blocks[block].terminator);
        for edge in terminator.edges_mut() {
            if !edge.args.is_empty() && !loops.contains(header, edge.block) {
                let middle = self.add_block(func, block);
                let onward = std::mem::replace(edge, middle.into());
                func.blocks[middle].terminator = Terminator::Jump(onward);
            }
        }
        func.blocks[block].terminator = terminator;
    }

    /// Splits a block around each run of meetings that has only harmless instructions between.
    fn isolate_meetings(&mut self, func: &mut Function, meetings: &EntitySet<Inst>, block: Block) {
        let insts = std::mem::take(&mut func.blocks[block].insts);
        let terminator = std::mem::take(&mut func.blocks[block].terminator);
        let meets = |&inst: &Inst| meetings.contains(inst);
        let (mut current, mut rest) = (block, &insts[..]);
        while let Some(start) = rest.iter().position(meets) {
            let is_harmless = |inst: &&Inst| meets(inst) || may_speculate(func.insts[**inst].op);
            let harmless = rest[start..].iter().take_while(is_harmless).count();
            let end = start + rest[start..][..harmless].iter().rposition(meets).unwrap_or(0) + 1;
            let [open, after] = [(); 2].map(|()| self.add_block(func, block));
            for (block, insts, next) in
                [(current, &rest[..start], open), (open, &rest[start..end], after)]
            {
                func.blocks[block].insts = insts.to_vec();
                func.blocks[block].terminator = Terminator::Jump(next.into());
            }
            self.open.insert(open);
            (current, rest) = (after, &rest[end..]);
        }
        func.blocks[current].insts = rest.to_vec();
        func.blocks[current].terminator = terminator;
    }
}
