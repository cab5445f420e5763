//! Which values, and which control flow, are the same for a whole warp or a whole block.
//!
//! The analysis tracks the bits of each value that may differ between threads, so that it sees
//! through `tid >> 5` and `tid < 64`. A branch on a varying condition makes everything up to its
//! immediate postdominator divergent. The function must have one exit.

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::SmallVec;

use super::facts::{Facts, split_addend};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg, Dominators, Loops};
use crate::ir::memory::Space;
use crate::ir::sync::{Barrier, Collective, WARP_SIZE};
use crate::ir::{
    Binary, Block, Compare, Function, Inst, InstData, Op, Special, Terminator, Unary, Value,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Warp,
    Block,
}

pub struct Uniformity {
    varying: SecondaryMap<Value, u64>,
    divergent: EntitySet<Block>,
    /// Where threads that took different ways meet again.
    joins: EntitySet<Block>,
    /// Each block that ends in a divergent branch, with the block where its threads meet.
    pub forks: Vec<(Block, Option<Block>)>,
}

struct Analysis<'a> {
    func: &'a Function,
    cfg: &'a Cfg,
    facts: &'a Facts,
    group: Group,
    result: Uniformity,
    staying: EntitySet<Block>,
    postdominators: Option<Dominators>,
    /// The join toward which each divergent block's postdominators were last followed.
    followed: SecondaryMap<Block, Option<Option<Block>>>,
    /// The instructions in whose results all that can vary does.
    settled: EntitySet<Inst>,
}

/// Every bit from the lowest one in `bits` upward, which is where a carry can go.
fn and_above(bits: u64) -> u64 {
    bits | bits.wrapping_neg()
}

/// Every bit from the highest one in `bits` downward.
fn and_below(bits: u64) -> u64 {
    u64::MAX.checked_shr(bits.leading_zeros()).unwrap_or(0)
}

/// Postdominators, as if each loop could be skipped from its header. Threads that go round a loop
/// again do not catch up with those still in the last trip, so nothing in it joins the two.
///
/// Only the threads that stay count, so a loop that none of them leaves is given a way to the exit.
fn postdominators(func: &Function, cfg: &Cfg, staying: &EntitySet<Block>) -> Option<Dominators> {
    let is_exit = |&block: &Block| func.blocks[block].terminator == Terminator::Exit;
    let (exit, loops) = (cfg.order.iter().copied().find(is_exit)?, Loops::new(cfg));
    let [mut onward, mut back] =
        [(); 2].map(|()| SecondaryMap::<Block, SmallVec<[Block; 2]>>::new());
    let mut has_way_out = EntitySet::new();
    for &block in cfg.order.iter().rev() {
        onward[block] = cfg::successors(func, block).collect();
        if onward[block].iter().any(|&next| staying.contains(next)) {
            onward[block].retain(|&mut next| staying.contains(next));
        }
        for &next in &onward[block] {
            has_way_out.extend(loops.around(block).take_while(|&it| !loops.contains(it, next)));
        }
        if loops.is_header(block) && staying.contains(block) && !has_way_out.contains(block) {
            onward[block].push(exit);
        }
        onward[block].iter().for_each(|&next| back[next].push(block));
    }
    let backward = cfg::reverse_postorder_from([exit], |block| back[block].iter().copied());
    let plain = Dominators::of_graph(&backward, |block| onward[block].iter().copied());
    for &header in backward.iter().filter(|&&block| loops.is_header(block)) {
        onward[header].extend(plain.ancestors(header).find(|&it| !loops.contains(header, it)));
    }
    Some(Dominators::of_graph(&backward, |block| onward[block].iter().copied()))
}

impl Uniformity {
    /// The threads that fail the launch do not count.
    pub fn new(func: &Function, cfg: &Cfg, facts: &Facts, group: Group) -> Self {
        Self::among(func, cfg, facts, group, cfg.surviving(func))
    }

    /// The same, for a caller that has no other use for the facts.
    pub fn of(func: &Function, cfg: &Cfg, threads: u32, group: Group) -> Self {
        Self::new(func, cfg, &Facts::new(func, threads), group)
    }

    /// A thread counts while it is in the blocks of `staying`, which hold all that leads to them.
    pub fn among(
        func: &Function,
        cfg: &Cfg,
        facts: &Facts,
        group: Group,
        staying: EntitySet<Block>,
    ) -> Self {
        let mut analysis = Analysis {
            func,
            cfg,
            facts,
            group,
            result: Self {
                varying: func.value_table(0),
                divergent: EntitySet::new(),
                joins: EntitySet::new(),
                forks: Vec::new(),
            },
            postdominators: postdominators(func, cfg, &staying),
            staying,
            followed: SecondaryMap::new(),
            settled: EntitySet::with_capacity(func.insts.len()),
        };
        let mut forked = EntitySet::new();
        // Only a back edge can change what has been visited.
        let first_loop = cfg.order.iter().take_while(|&&block| !cfg.is_header(block)).count();
        let (mut blocks, mut changed) = (&cfg.order[..], true);
        while std::mem::take(&mut changed) {
            for &block in std::mem::replace(&mut blocks, &cfg.order[first_loop..]) {
                changed |= analysis.visit(block);
                let condition = func.blocks[block].terminator.condition();
                if condition.is_some_and(|it| !analysis.result.is_uniform(it))
                    && forked.insert(block)
                {
                    analysis.fork(block);
                    changed = true;
                }
            }
        }
        analysis.result
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        self.varying[value] == 0
    }

    /// Whether the group's threads all run the block together, or none does.
    pub fn is_converged(&self, block: Block) -> bool {
        !self.divergent.contains(block)
    }
}

impl Analysis<'_> {
    /// Returns whether a back edge brought anything new.
    fn visit(&mut self, block: Block) -> bool {
        let data = &self.func.blocks[block];
        let mut changed = false;
        let (is_divergent, is_join) =
            (self.result.divergent.contains(block), self.result.joins.contains(block));
        for (index, &param) in data.params.iter().enumerate() {
            if is_divergent || (is_join && self.parted_ways_differ(block, index)) {
                self.widen(param, u64::MAX);
            }
        }
        for (place, inst) in data.insts.iter().map(|&inst| (inst, &self.func.insts[inst])) {
            if self.settled.contains(place) {
                continue;
            }
            let bits = self.varying_results(inst, block);
            self.settled.extend((bits == u64::MAX).then_some(place));
            for &result in &inst.results {
                self.widen(result, bits);
            }
        }
        for edge in data.terminator.edges() {
            let is_back = self.cfg.is_back_edge(block, edge.block);
            for (&param, &arg) in self.func.blocks[edge.block].params.iter().zip(&edge.args) {
                changed |= self.widen(param, self.result.varying[arg]) && is_back;
            }
        }
        changed
    }

    /// Whether threads that parted bring different values for a parameter of their join. An edge
    /// that the whole group takes or leaves does not count.
    fn parted_ways_differ(&self, join: Block, index: usize) -> bool {
        let is_parted = |&&from: &&Block| {
            let condition = self.func.blocks[from].terminator.condition();
            !self.result.is_converged(from)
                || condition.is_some_and(|it| !self.result.is_uniform(it))
        };
        let from = self.cfg.predecessors[join].iter().filter(is_parted);
        let edges = from.flat_map(|&from| self.func.blocks[from].terminator.edges());
        let mut args = edges.filter(|edge| edge.block == join).map(|edge| edge.args[index]);
        args.next().is_some_and(|first| args.any(|arg| arg != first))
    }

    fn widen(&mut self, value: Value, bits: u64) -> bool {
        if bits == 0 {
            return false;
        }
        let unknown =
            self.func.ty(value).mask() & !(self.facts.zeros(value) | self.facts.ones(value));
        let added = bits & unknown & !self.result.varying[value];
        self.result.varying[value] |= added;
        added != 0
    }

    /// Marks what lies between a divergent branch and the place where its threads meet.
    fn fork(&mut self, block: Block) {
        let after = |block| self.postdominators.as_ref().and_then(|it| it.parent(block));
        let mut work: Vec<Block> = cfg::successors(self.func, block).collect();
        let survivors = work.iter().filter(|&&next| self.staying.contains(next)).count();
        let join = (self.postdominators.as_ref().filter(|_| survivors == 2))
            .and_then(|it| it.ancestors(work[0]).find(|&join| it.dominates(join, work[1])));
        if survivors == 1 {
            // The threads that go the other way no longer count.
            work.retain(|&next| !self.staying.contains(next));
        } else {
            self.result.forks.push((block, join));
            self.result.joins.extend(join);
        }
        while let Some(next) = work.pop() {
            if Some(next) == join {
                continue;
            }
            match self.result.divergent.insert(next) {
                true => work.extend(cfg::successors(self.func, next)),
                false if self.followed[next].replace(join) == Some(join) => {}
                // An earlier fork marked everything up to this block's own postdominator.
                false => work.extend(after(next)),
            }
        }
    }

    fn varying_results(&self, inst: &InstData, block: Block) -> u64 {
        let varying = |index: usize| self.result.varying[inst.args[index]];
        let all_if = |condition: bool| if condition { u64::MAX } else { 0 };
        let any_argument = inst.args.iter().any(|&arg| !self.result.is_uniform(arg));
        let is_converged = self.result.is_converged(block);
        let is_whole_warp = self.group == Group::Warp && is_converged;
        match inst.op {
            Op::Special(Special::ThreadIndex) if self.group == Group::Warp => {
                (WARP_SIZE - 1).into()
            }
            Op::Special(Special::ThreadIndex) => u64::MAX,
            Op::Unary(Unary::Not | Unary::Low | Unary::ZeroExtend) => varying(0),
            Op::Unary(Unary::SignExtend) => varying(0) as i32 as u64,
            Op::Unary(Unary::High) => varying(0) >> 32,
            Op::Pack => varying(0) | varying(1) << 32,
            Op::Select if varying(0) == 0 => varying(1) | varying(2),
            Op::Binary(op) if any_argument => self.binary(op, inst.args[0], inst.args[1]),
            Op::Compare(op) if any_argument => all_if(self.comparison_varies(op, &inst.args)),
            Op::Load(access) => {
                all_if(any_argument || !access.is_plain() || access.space == Space::Local)
            }
            Op::Async(Async::Serving) => 0,
            Op::Barrier(Barrier::Count) => {
                all_if(!is_converged || self.func.as_const(inst.args[1]) != Some(0))
            }
            Op::Collective(Collective::ActiveMask) => all_if(!is_whole_warp),
            Op::Collective(Collective::Ballot | Collective::Reduce(_)) => {
                all_if(!is_whole_warp || varying(0) != 0)
            }
            Op::Collective(Collective::Shuffle) => all_if(!is_whole_warp || varying(2) != 0),
            op => all_if(any_argument || !op.is_pure()),
        }
    }

    /// Whether `value` is uniform and has `known` bits wherever `other` varies, and below.
    fn clears(&self, value: Value, known: u64, other: Value) -> bool {
        self.result.is_uniform(value) && and_below(self.result.varying[other]) & !known == 0
    }

    fn binary(&self, op: Binary, a: Value, b: Value) -> u64 {
        let either = self.result.varying[a] | self.result.varying[b];
        let ty = self.func.ty(a);
        let amount = self.func.as_const(b).filter(|&amount| amount < ty.bits().into());
        match (op, amount) {
            (Binary::And | Binary::Or | Binary::Xor, _) => either,
            (Binary::Shl, Some(amount)) => either << amount,
            (Binary::ShrU, Some(amount)) => either >> amount,
            (Binary::ShrS, Some(amount)) => (ty.signed(either) >> amount) as u64,
            (Binary::Add | Binary::Sub, _) if self.clears(b, self.facts.zeros(b), a) => either,
            (Binary::Add, _) if self.clears(a, self.facts.zeros(a), b) => either,
            (Binary::Add | Binary::Sub | Binary::Mul, _) => and_above(either),
            _ => u64::MAX,
        }
    }

    /// nvcc tests `tid / 32 == 0`, for a signed `tid`, as `tid + 31 <= 62`.
    fn is_shifted_bound(&self, op: Compare, a: Value, b: Value) -> bool {
        let (sum, bound, includes) = match (self.func.as_const(a), self.func.as_const(b)) {
            (_, Some(bound)) => (a, bound, op == Compare::LeU),
            (Some(bound), _) => (b, bound, op == Compare::LtU),
            _ => return false,
        };
        let (value, addend) = split_addend(self.func, sum);
        let greatest = self.facts.unsigned(value).1.checked_add_signed(addend);
        let first_beyond = bound.wrapping_add(includes.into()).wrapping_sub(addend as u64);
        addend > 0
            && greatest.is_some_and(|it| it <= self.func.ty(value).mask())
            && first_beyond & and_below(self.result.varying[value]) == 0
    }

    /// A value whose low bits vary stays on one side of a bound that is a multiple of their span.
    fn comparison_varies(&self, op: Compare, args: &[Value]) -> bool {
        let (a, b) = (args[0], args[1]);
        let (zeros, ones) = (|it| self.facts.zeros(it), |it| self.facts.ones(it));
        let sign = 1 << (self.func.ty(a).bits() - 1);
        let stays = match op {
            _ if (self.result.varying[a] | self.result.varying[b]) & sign != 0 => false,
            Compare::LtU | Compare::LeU if self.is_shifted_bound(op, a, b) => true,
            Compare::LtU | Compare::LtS => {
                self.clears(b, zeros(b), a) || self.clears(a, ones(a), b)
            }
            Compare::LeU | Compare::LeS => {
                self.clears(b, ones(b), a) || self.clears(a, zeros(a), b)
            }
            Compare::Eq | Compare::Ne => false,
        };
        !stays
    }
}
