//! What each register is known to hold, so that few of a kernel's reads and writes reach the IR.
//!
//! A *run* is a stretch of instructions with no branch target or call among them. The block in which
//! an instruction starts dominates the rest of its run, so a value that a register has there can be used
//! as it is.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::Context;
use crate::ir::{Block, Op, Value, Var};

#[derive(Default)]
pub struct Contents {
    /// Each variable's latest value, and the block that read or wrote it.
    latest: SecondaryMap<Var, Option<(Block, Value)>>,
    /// For each block in which an instruction starts, its run.
    runs: SecondaryMap<Block, Option<u32>>,
    run: u32,
    writes: Vec<(Block, Var, Value)>,
}

impl Contents {
    pub fn start_instruction(&mut self, block: Block) {
        self.runs[block] = Some(self.run);
    }

    /// The next instruction must start in a new block.
    pub fn end_run(&mut self) {
        self.run += 1;
    }
}

impl Context<'_> {
    pub(super) fn contents_of(&mut self, register: Var) -> Value {
        let Contents { latest, runs, run, .. } = &self.contents;
        if let Some((block, value)) = latest[register]
            && (runs[block] == Some(*run) || block == self.block)
        {
            return value;
        }
        let value = self.get(register);
        self.contents.latest[register] = Some((self.block, value));
        value
    }

    pub(super) fn assign(&mut self, register: Var, value: Value) {
        let block = self.block;
        self.contents.latest[register] = Some((block, value));
        self.contents.writes.push((block, register, value));
    }

    /// Ends each block with its writes to the variables that are read somewhere.
    pub(super) fn place_writes(&mut self) {
        let mut read = EntitySet::new();
        read.extend(self.func.insts.values().filter_map(|inst| match inst.op {
            Op::GetVar(var) => Some(var),
            _ => None,
        }));
        for (block, var, value) in std::mem::take(&mut self.contents.writes) {
            if read.contains(var) {
                self.block = block;
                self.set(var, value);
            }
        }
    }
}
