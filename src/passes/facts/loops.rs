//! The facts of the values that go round loops.
//!
//! This is abstract interpretation with widening and narrowing, as in Cousot and Cousot's "Abstract
//! Interpretation". It starts by assuming that no loop repeats, and sweeps each nest of loops until
//! its parameters cover what their back edges bring. Counters skip that, and are bounded by the
//! number of trips. A sweep takes in only the values that a header's parameters depend on.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::induction::{self, Arrival, Counter, Guard};
use super::{Fact, Facts, cycles, transfer};
use crate::ir::cfg::{Cfg, Dominators};
use crate::ir::float::Format;
use crate::ir::{Block, Def, Function, Inst, InstData, Op, Value};

/// From this sweep on, a loop's parameter that still grows is widened.
const WIDEN_FROM: u8 = 2;
/// From this sweep on, it keeps only its lowest bits, or nothing if those change.
const FORGET_FROM: u8 = 8;
/// In this sweep, nothing is kept of any loop's parameter.
const LAST_SWEEP: u8 = 16;

pub fn solve(func: &Function, facts: &mut Facts, cfg: &Cfg, dominators: &Dominators) {
    if cfg.order.iter().any(|&block| cfg.is_header(block)) {
        Solver::new(func, facts, cfg, dominators).solve();
    }
}

/// For each block that has parameters, the edges to it.
type Arrivals<'a> = SecondaryMap<Block, Vec<Arrival<'a>>>;

/// What the parameters of headers depend on.
struct Slice {
    /// The block that defines each value, in the slice or not.
    homes: SecondaryMap<Value, Option<Block>>,
    /// By their places among the block's.
    params: SecondaryMap<Block, Vec<usize>>,
    insts: SecondaryMap<Block, Vec<Inst>>,
}

impl Slice {
    fn new(func: &Function, cfg: &Cfg, arrivals: &Arrivals) -> Self {
        let mut is_needed = func.value_table(false);
        for &header in cfg.order.iter().filter(|&&block| cfg.is_header(block)) {
            let arrivals = &arrivals[header];
            let tested = arrivals.iter().flat_map(|it| &it.guards).flat_map(|guard| guard.args);
            tested.for_each(|value| is_needed[value] = true);
            for (index, &param) in func.blocks[header].params.iter().enumerate() {
                // Most of a matrix kernel's parameters are sums, of which nothing can be known.
                let args = arrivals.iter().map(|it| it.args[index]);
                if !args.clone().any(|arg| !is_needed[arg] && is_opaque(func, arg)) {
                    args.chain([param]).for_each(|value| is_needed[value] = true);
                }
            }
        }
        let mut slice = Self {
            homes: func.value_table(None),
            params: func.block_table(Vec::new()),
            insts: func.block_table(Vec::new()),
        };
        for &block in cfg.order.iter().rev() {
            for &inst in func.blocks[block].insts.iter().rev() {
                let data = &func.insts[inst];
                for &result in &data.results {
                    slice.homes[result] = Some(block);
                }
                if let [result] = data.results[..]
                    && is_needed[result]
                {
                    slice.insts[block].push(inst);
                    if transfer::reads_arguments(data.op) {
                        data.args.iter().for_each(|&arg| is_needed[arg] = true);
                    }
                }
            }
            slice.insts[block].reverse();
            for (index, &param) in func.blocks[block].params.iter().enumerate() {
                slice.homes[param] = Some(block);
                if is_needed[param] {
                    slice.params[block].push(index);
                    arrivals[block].iter().for_each(|it| is_needed[it.args[index]] = true);
                }
            }
        }
        slice
    }
}

/// Whether nothing is ever known of a value.
fn is_opaque(func: &Function, value: Value) -> bool {
    matches!(func.def(value), Def::Result(inst) if func.insts[inst].results.len() > 1)
        || matches!(func.producer(value), Some((Op::Float(op), _)) if op.format == Format::F32)
}

struct Solver<'a> {
    func: &'a Function,
    facts: &'a mut Facts,
    cfg: &'a Cfg,
    dominators: &'a Dominators,
    arrivals: Arrivals<'a>,
    slice: Slice,
    counters: FxHashMap<Value, (usize, Counter)>,
    /// Facts that are exact from the start.
    cyclic: FxHashMap<Value, Fact>,
    /// The sweep in which each value's fact last changed.
    changed_in: SecondaryMap<Value, u8>,
    sweep: u8,
}

impl<'a> Solver<'a> {
    fn new(
        func: &'a Function,
        facts: &'a mut Facts,
        cfg: &'a Cfg,
        dominators: &'a Dominators,
    ) -> Self {
        let mut arrivals = func.block_table(Vec::new());
        for &from in &cfg.order {
            let edges = func.blocks[from].terminator.edges().iter().enumerate();
            for (index, edge) in edges.filter(|(_, edge)| !edge.args.is_empty()) {
                let is_back = cfg.is_back_edge(from, edge.block);
                let guards = if is_back && dominators.dominates(edge.block, from) {
                    induction::guards(func, (cfg, dominators), edge.block, (from, index))
                } else {
                    SmallVec::new()
                };
                arrivals[edge.block].push(Arrival { args: &edge.args, is_back, guards });
            }
        }
        let slice = Slice::new(func, cfg, &arrivals);
        let (mut counters, mut cyclic) = (FxHashMap::default(), FxHashMap::default());
        for &block in cfg.order.iter().filter(|&&block| cfg.is_header(block)) {
            for &index in &slice.params[block] {
                let param = func.blocks[block].params[index];
                if let Some(counter) = Counter::find(func, param, index, &arrivals[block]) {
                    counters.insert(param, (index, counter));
                } else if let Some(facts) = cycles::find(func, param, index, &arrivals[block]) {
                    cyclic.extend(facts);
                }
            }
        }
        Self {
            func,
            facts,
            cfg,
            dominators,
            slice,
            arrivals,
            counters,
            cyclic,
            changed_in: func.value_table(0),
            sweep: 0,
        }
    }

    /// Takes the blocks in the shortest runs that no back edge leaves.
    fn solve(mut self) {
        let cfg = self.cfg;
        let (mut start, mut last_latch) = (0, None);
        for (position, &block) in cfg.order.iter().enumerate() {
            last_latch = last_latch.max(cfg.latches(block).map(|it| cfg.position[it]).max());
            if last_latch.is_none_or(|last| last == position) {
                self.solve_run(&cfg.order[start..=position], last_latch.take().is_some());
                start = position + 1;
            }
        }
    }

    fn solve_run(&mut self, blocks: &[Block], has_loops: bool) {
        self.sweep = 0;
        self.sweep(blocks, Step::Enter);
        if !has_loops {
            return;
        }
        while self.sweep < LAST_SWEEP {
            self.sweep += 1;
            if !self.sweep(blocks, Step::Grow) {
                break;
            }
        }
        self.sweep += 1;
        self.sweep(blocks, Step::Shrink);
    }

    /// Returns whether any parameter's fact changed.
    fn sweep(&mut self, blocks: &[Block], step: Step) -> bool {
        let (func, mut changed) = (self.func, false);
        for &block in blocks {
            let trips = if step == Step::Enter { None } else { self.trips(block) };
            for place in 0..self.slice.params[block].len() {
                let index = self.slice.params[block][place];
                let param = func.blocks[block].params[index];
                let is_stale =
                    |it: &Arrival| it.is_back || self.changed_in[it.args[index]] == self.sweep;
                let is_due = match step {
                    Step::Enter => true,
                    Step::Grow if self.facts.get(param).is_any() && self.cfg.is_header(block) => {
                        false
                    }
                    _ => self.arrivals[block].iter().any(is_stale),
                };
                if is_due {
                    changed |= self.record(param, self.param(block, index, step, trips));
                }
            }
            for index in 0..self.slice.insts[block].len() {
                let InstData { op, args, results, .. } =
                    &func.insts[self.slice.insts[block][index]];
                let is_stale = |&arg: &Value| self.changed_in[arg] == self.sweep;
                if step == Step::Enter || args.iter().any(is_stale) {
                    self.record(results[0], self.facts.of_op(func, *op, func.ty(results[0]), args));
                }
            }
        }
        changed
    }

    fn record(&mut self, value: Value, fact: Fact) -> bool {
        let fact = self.cyclic.get(&value).copied().unwrap_or(fact);
        let changed = self.facts.get(value) != fact;
        if changed {
            self.facts.set(value, fact);
            self.changed_in[value] = self.sweep;
        }
        changed
    }

    /// What the forward or the back edges bring to a parameter, if any of them can be taken.
    fn arriving(&self, block: Block, index: usize, is_back: bool) -> Option<Fact> {
        let arrivals = self.arrivals[block].iter().filter(|arrival| arrival.is_back == is_back);
        let facts = arrivals.filter_map(|Arrival { args, guards, .. }| {
            let refine =
                |fact, guard: &Guard| guard.refine(self.facts, self.func, args[index], fact);
            guards.iter().try_fold(self.facts.get(args[index]), refine)
        });
        facts.reduce(Fact::join)
    }

    fn param(&self, block: Block, index: usize, step: Step, trips: Option<i128>) -> Fact {
        let param = self.func.blocks[block].params[index];
        let old = self.facts.get(param);
        let start = self.arriving(block, index, false).unwrap_or(old);
        if step == Step::Enter || !self.arrivals[block].last().is_some_and(|last| last.is_back) {
            return start;
        }
        let all = self.arriving(block, index, true).map_or(start, |back| start.join(back));
        match (self.counters.get(&param), trips) {
            _ if step == Step::Shrink => old.meet(all).settle(),
            _ if self.sweep == LAST_SWEEP => Fact::any(old.ty()),
            (Some((_, counter)), Some(trips)) => counter.fact(start, trips),
            _ if self.sweep < WIDEN_FROM || old.join(all) == old => old.join(all),
            _ if self.sweep < FORGET_FROM => old.widen(all),
            _ if old.join(all).residue() == old.residue() => old.residue(),
            _ => Fact::any(old.ty()),
        }
    }

    /// The most times that a loop goes back to `header` once it is entered.
    fn trips(&self, header: Block) -> Option<i128> {
        let arrivals = &self.arrivals[header];
        let counter = |param: Value| {
            let (index, counter) = *self.counters.get(&param)?;
            let only = matches!(&arrivals[..], [_, second, ..] if second.is_back);
            let start = only.then(|| arrivals[0].args.get(index).copied()).flatten();
            (self.slice.homes[param] == Some(header))
                .then(|| Some((counter, start, self.arriving(header, index, false)?)))?
        };
        let is_invariant = |value| {
            self.slice.homes[value].is_none_or(|home| !self.dominators.dominates(header, home))
        };
        let mut back = arrivals.iter().filter(|arrival| arrival.is_back);
        let (Some(only), None) = (back.next(), back.next()) else { return None };
        let trips = |guard: &Guard| guard.trips(self.facts, self.func, counter, is_invariant);
        only.guards.iter().filter_map(trips).min()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Ignores back edges.
    Enter,
    Grow,
    /// Starts from facts that hold, and wins back some of what widening lost.
    Shrink,
}
