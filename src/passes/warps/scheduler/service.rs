//! The arm of a kernel in which the block serves its queued requests, which becomes part of a meeting.

use cranelift_entity::EntitySet;

use crate::ir::asynchronous::Async;
use crate::ir::{Block, Builder, Edge, Function, Inst, Op, Terminator, cfg};

pub(in crate::passes::warps) struct Service {
    /// The block that branches to the arm, and the edges to the arm and to the kernel.
    fork: Block,
    edges: [Edge; 2],
}

impl Service {
    pub fn find(func: &Function) -> Option<Self> {
        cfg::reverse_postorder(func).into_iter().find_map(|fork| {
            let Terminator::Branch { condition, edges } = &func.blocks[fork].terminator else {
                return None;
            };
            let is_fork = func.producer(*condition)?.0 == Op::Async(Async::Serving);
            is_fork.then(|| Self { fork, edges: edges.clone() })
        })
    }

    pub fn blocks(&self, func: &Function) -> Vec<Block> {
        cfg::reverse_postorder_from([self.edges[0].block], |block| cfg::successors(func, block))
    }

    /// The arm's instructions, which the whole block runs together and the scheduler never cuts.
    pub fn insts(&self, func: &Function) -> EntitySet<Inst> {
        let mut insts = EntitySet::new();
        insts
            .extend(self.blocks(func).iter().flat_map(|&it| func.blocks[it].insts.iter().copied()));
        insts
    }

    /// Leaves the function with the kernel alone.
    pub(super) fn detach(&self, func: &mut Function) {
        let Function { blocks, insts, .. } = func;
        blocks[self.fork].insts.retain(|&inst| insts[inst].op != Op::Async(Async::Serving));
        blocks[self.fork].terminator = Terminator::Jump(self.edges[1].clone());
    }

    /// Puts the arm at the cursor.
    pub(super) fn attach(&self, b: &mut Builder) {
        b.jump(self.edges[0].clone());
        for block in self.blocks(b.func) {
            let is_end = |&inst: &Inst| b.func.insts[inst].op == Op::Async(Async::Served);
            if let Some(end) = b.func.blocks[block].insts.iter().position(is_end) {
                b.func.blocks[block].insts.truncate(end);
                b.block = block;
            }
        }
    }
}
