//! After a failed check a load gives rubbish, on which a loop might never end. This ends it.

use cranelift_entity::EntitySet;

use super::Faults;
use crate::ir::cfg::{self, Dominators};
use crate::ir::{Block, Builder, Edge, Function, Op, Terminator, Value};
use crate::passes::facts::Facts;
use crate::passes::loop_exits::LoopExits;
use crate::passes::uniformity::{Group, Uniformity};

pub(super) struct Guards {
    /// The loops whose end depends on what they read.
    headers: Vec<Block>,
    /// The conditions that already differ within a warp.
    varying: EntitySet<Value>,
}

enum Guard {
    /// Sends the thread along this edge of a branch that every trip comes to.
    Leave(Block, usize),
    /// Stops it on the edges from these blocks to the header.
    Abort(Vec<Block>),
}

impl Guards {
    pub fn plan(func: &Function, facts: &Facts) -> Self {
        let exits = LoopExits::new(func);
        let headers: Vec<Block> =
            exits.headers().filter(|&it| !exits.deciding_reads(it).is_empty()).collect();
        let mut varying = EntitySet::new();
        if !headers.is_empty() {
            let warp = Uniformity::new(func, &exits.cfg, facts, Group::Warp);
            varying.extend(
                warp.forks.iter().filter_map(|&(fork, _)| func.blocks[fork].terminator.condition()),
            );
        }
        Self { headers, varying }
    }

    pub fn build(self, func: &mut Function, faults: Faults) {
        let exits = LoopExits::new(func);
        let dominators = Dominators::new(&exits.cfg);
        let guards: Vec<_> =
            self.headers.iter().map(|&it| (it, self.choose(&exits, &dominators, it))).collect();
        for (header, guard) in guards {
            match guard {
                Guard::Leave(block, edge) => {
                    leave_if_noted(&mut Builder::new(func, block), faults, edge)
                }
                Guard::Abort(latches) => {
                    let block = cfg::split_edges(func, &latches, header);
                    abort_if_noted(&mut Builder::new(func, block), faults);
                }
            }
        }
    }

    /// Leaving is cheaper, since a driver takes all that follows an early return for divergent. But
    /// it would make a uniform loop diverge.
    fn choose(&self, exits: &LoopExits, dominators: &Dominators, header: Block) -> Guard {
        let latches: Vec<Block> = exits.cfg.latches(header).collect();
        let way_out = |&block: &Block| {
            let terminator = &exits.func.blocks[block].terminator;
            let leaves = |edge: &Edge| !exits.loops.contains(header, edge.block);
            let edge = terminator.edges().iter().position(leaves)?;
            let on_every_trip = latches.iter().all(|&latch| dominators.dominates(block, latch));
            (on_every_trip && self.varying.contains(terminator.condition()?))
                .then_some(Guard::Leave(block, edge))
        };
        let leave = exits.members[header].iter().find_map(way_out);
        leave.unwrap_or(Guard::Abort(latches))
    }
}

fn leave_if_noted(b: &mut Builder, faults: Faults, edge: usize) {
    let Terminator::Branch { condition, edges } = b.func.blocks[b.block].terminator.clone() else {
        return;
    };
    let (noted, _) = faults.noted(b);
    let sound = b.not(noted);
    let condition = if edge == 0 { b.or(condition, noted) } else { b.and(condition, sound) };
    b.terminate(Terminator::Branch { condition, edges });
}

fn abort_if_noted(b: &mut Builder, faults: Faults) {
    let (onward, failed) =
        (b.func.blocks[b.block].terminator.edges()[0].clone(), b.func.add_block());
    let (noted, code) = faults.noted(b);
    b.branch(noted, failed, onward);
    b.block = failed;
    b.inst(Op::Fault, &[code]);
    b.terminate(Terminator::Abort);
}
