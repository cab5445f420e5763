//! Tidies control flow: skips empty blocks, turns small branches into selections, and joins chains.
//!
//! Nothing with an effect is copied or crosses a branch, and every meeting of threads at which they
//! could tell that they have met stays where it was.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::ir::cfg::Cfg;
use crate::ir::float::Kind;
use crate::ir::{Binary, Block, Builder, Edge, Function, Inst, Op, Replacements, Terminator};

/// The most instructions that an arm may have, if every thread is to run it.
const MAX_ARM: usize = 6;
/// The most selections that may replace a branch.
const MAX_SELECTS: usize = 6;

/// Returns whether any value was made, moved or replaced, which may leave something to simplify.
pub fn run(func: &mut Function) -> bool {
    let cfg = Cfg::new(func);
    let mut tidier = Tidier {
        arrivals: func.block_table(0),
        func,
        headers: EntitySet::new(),
        replacements: Replacements::default(),
        changed_values: false,
    };
    for &block in &cfg.order {
        tidier.arrivals[block] = cfg.predecessors[block].len();
        if cfg.is_header(block) {
            tidier.headers.insert(block);
        }
    }
    for &block in cfg.order.iter().rev() {
        tidier.skip_empty_successors(block);
        tidier.flatten(block);
        // Only small blocks for now, since going backward would copy a long chain again and again.
        while tidier.absorb_successor(block, MAX_ARM) {}
    }
    for &block in &cfg.order {
        while tidier.absorb_successor(block, usize::MAX) {}
    }
    let Tidier { mut replacements, changed_values, .. } = tidier;
    replacements.apply(func);
    changed_values
}

struct Tidier<'f> {
    func: &'f mut Function,
    /// The number of edges that lead to each block.
    arrivals: SecondaryMap<Block, usize>,
    headers: EntitySet<Block>,
    replacements: Replacements,
    changed_values: bool,
}

impl Tidier<'_> {
    fn skip_empty_successors(&mut self, block: Block) {
        for index in 0..self.func.blocks[block].terminator.edges().len() {
            let next = self.func.blocks[block].terminator.edges()[index].block;
            let data = &self.func.blocks[next];
            let Terminator::Jump(onward) = &data.terminator else { continue };
            // Threads that meet just before a header go round the loop together.
            let gathers = self.arrivals[next] > 1 && self.headers.contains(onward.block);
            if !data.insts.is_empty()
                || !data.params.is_empty()
                || gathers
                || self.headers.contains(next)
            {
                continue;
            }
            let onward = onward.clone();
            self.arrivals[next] -= 1;
            if self.arrivals[next] == 0 {
                self.func.blocks[next].terminator = Terminator::Exit;
            } else {
                self.arrivals[onward.block] += 1;
            }
            self.func.blocks[block].terminator.edges_mut()[index] = onward;
        }
    }

    /// Where an edge leads once the block that it enters has run, if any thread may run that block.
    fn past_arm(&self, edge: &Edge) -> Option<&Edge> {
        let data = &self.func.blocks[edge.block];
        let Terminator::Jump(onward) = &data.terminator else { return None };
        let harmless = |&inst: &Inst| may_speculate(self.func.insts[inst].op);
        let small = data.insts.len() <= MAX_ARM && data.insts.iter().all(harmless);
        (small && self.arrivals[edge.block] == 1 && data.params.is_empty()).then_some(onward)
    }

    fn flatten(&mut self, block: Block) {
        let Terminator::Branch { condition, edges } = &self.func.blocks[block].terminator else {
            return;
        };
        let past = edges.each_ref().map(|edge| self.past_arm(edge));
        let [then, otherwise] = [0, 1].map(|side| past[side].unwrap_or(&edges[side]));
        let differing = then.args.iter().zip(&otherwise.args).filter(|(a, b)| a != b);
        if then.block != otherwise.block || differing.count() > MAX_SELECTS {
            return;
        }
        let arms = [0, 1].map(|side| past[side].map(|_| edges[side].block));
        let (condition, mut merged, otherwise) = (*condition, then.clone(), otherwise.args.clone());
        for arm in arms.into_iter().flatten() {
            let insts = std::mem::take(&mut self.func.blocks[arm]).insts;
            self.func.blocks[block].insts.extend(insts);
        }
        let mut b = Builder::new(self.func, block);
        if let Some(&last) = b.func.blocks[block].insts.last() {
            b.span = b.func.insts[last].span;
        }
        for (arg, other) in merged.args.iter_mut().zip(otherwise).filter(|(a, b)| **a != *b) {
            *arg = b.select(condition, *arg, other);
        }
        self.arrivals[merged.block] -= 1;
        b.jump(merged);
        self.changed_values = true;
    }

    /// Appends the next block, if nothing else leads there and it has at most `limit` instructions.
    fn absorb_successor(&mut self, block: Block, limit: usize) -> bool {
        let Terminator::Jump(edge) = &self.func.blocks[block].terminator else { return false };
        let next = edge.block;
        if self.arrivals[next] != 1 || next == block || self.func.blocks[next].insts.len() > limit {
            return false;
        }
        for (&param, &arg) in self.func.blocks[next].params.iter().zip(&edge.args) {
            self.replacements.insert(param, arg);
            self.changed_values = true;
        }
        let data = std::mem::take(&mut self.func.blocks[next]);
        self.func.blocks[block].insts.extend(data.insts);
        self.func.blocks[block].terminator = data.terminator;
        true
    }
}

/// Whether an operation is safe and cheap for a thread that does not need it.
pub fn may_speculate(op: Op) -> bool {
    match op {
        Op::Binary(Binary::DivU | Binary::DivS | Binary::RemU | Binary::RemS) => false,
        Op::Call(_) | Op::Invoke(_) => false,
        Op::Float(op) => !matches!(op.kind, Kind::Div | Kind::Sqrt),
        _ => op.is_pure(),
    }
}
