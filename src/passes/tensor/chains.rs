//! Joins a thread's consecutive products into one accumulator, so that they are one request.
//!
//! The block then meets once for the chain, and loads and stores its sums once.

use super::work;
use crate::ir::cfg::{self, Cfg};
use crate::ir::tensor::{Field, Operands, Work};
use crate::ir::{Block, Function, Inst, InstData, Terminator};

const MAX_STEPS: usize = 16;

/// Returns whether it joined any guards, which leaves blocks to be joined and so more chains.
pub fn run(func: &mut Function) -> bool {
    let cfg = Cfg::new(func);
    let mut changed = false;
    for &block in cfg.order.iter().rev() {
        changed |= join_guards(func, &cfg, block).is_some();
    }
    for block in cfg::reverse_postorder(func) {
        join_products(func, block);
    }
    changed
}

/// The arm of `if condition { product }` at the end of a block, and the block that follows.
fn guarded_product(func: &Function, cfg: &Cfg, block: Block) -> Option<(Block, Block)> {
    let [then, otherwise] = func.blocks[block].terminator.edges() else { return None };
    let arm = &func.blocks[then.block];
    let has_product = arm.insts.iter().any(|&it| work(func.insts[it].op).is_some());
    (has_product && cfg.predecessors[then.block].len() == 1 && arm.params.is_empty())
        .then_some((then.block, otherwise.block))
}

/// Each instruction has a guard of its own. Makes one `if` of two with only arithmetic between.
fn join_guards(func: &mut Function, cfg: &Cfg, block: Block) -> Option<()> {
    let (first, between) = guarded_product(func, cfg, block)?;
    let (second, _) = guarded_product(func, cfg, between)?;
    let middle = &func.blocks[between];
    let is_plain = func.blocks[first].terminator == Terminator::Jump(between.into())
        && cfg.predecessors[between].len() == 2
        && middle.insts.iter().all(|&inst| func.insts[inst].op.is_pure());
    if !is_plain || middle.terminator.condition() != func.blocks[block].terminator.condition() {
        return None;
    }
    let (skip, arithmetic) = (middle.terminator.edges()[1].clone(), middle.insts.clone());
    func.blocks[between].insts.clear();
    func.blocks[block].insts.extend(arithmetic);
    func.blocks[block].terminator.edges_mut()[1] = skip;
    func.blocks[first].terminator = Terminator::Jump(second.into());
    Some(())
}

fn join_products(func: &mut Function, block: Block) {
    let mut last: Option<Inst> = None;
    let mut joined = Vec::new();
    for &inst in &func.blocks[block].insts {
        if func.insts[inst].op.is_pure() {
            continue;
        }
        // The later product takes the earlier one's place in the chain, since its arguments come later.
        if let Some(earlier) = last.filter(|&it| continues(&func.insts[it], &func.insts[inst])) {
            let steps = func.insts[earlier].args.clone();
            func.insts[inst].args.insert_from_slice(0, &steps);
            joined.push(earlier);
        }
        last = Some(inst);
    }
    let mut joined = joined.into_iter().peekable();
    func.blocks[block].insts.retain(|inst| joined.next_if_eq(inst).is_none());
}

fn continues(earlier: &InstData, later: &InstData) -> bool {
    let sums = |inst: &InstData| {
        [Field::D, Field::Rows, Field::Columns].map(|field| inst.args[field as usize])
    };
    matches!(work(earlier.op), Some(Work::Multiply(_)))
        && earlier.op == later.op
        && earlier.args.len() + later.args.len() <= MAX_STEPS * Operands::COUNT
        && sums(earlier) == sums(later)
}
