//! The bits and the range that each value is known to have, wherever it is computed.
//!
//! This is abstract interpretation with widening and narrowing, as in Cousot and Cousot's "Abstract
//! Interpretation". It starts by assuming that no loop repeats, and sweeps each nest of loops until
//! its parameters cover what their back edges bring. Counters skip that, and are bounded by the
//! number of trips.

mod cycles;
mod fact;
mod induction;
mod transfer;

use cranelift_entity::{SecondaryMap, packed_option::PackedOption};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::cfg::{Cfg, Dominators};
use crate::ir::{Binary, Block, Def, Function, Inst, Op, Type, Value};
pub(super) use fact::{Fact, HighWord, Sign, fill_down, low_bits};
use induction::{Arrival, Counter, Guard};

/// From this sweep on, a loop's parameter that still grows is widened.
const WIDEN_FROM: u8 = 2;
/// From this sweep on, it keeps only its lowest bits, or nothing if those change.
const FORGET_FROM: u8 = 8;
/// In this sweep, nothing is kept of any loop's parameter.
const LAST_SWEEP: u8 = 16;

/// `value` as another value plus a constant, which may be zero. The sum wraps.
pub fn split_addend(func: &Function, value: Value) -> (Value, i64) {
    if let Some((Op::Binary(Binary::Add), &[base, addend])) = func.producer(value)
        && let Some(addend) = func.as_const(addend)
    {
        return (base, func.ty(value).signed(addend));
    }
    (value, 0)
}

/// Asking about a value that is newer than the analysis needs [`Facts::update`] first.
pub struct Facts {
    threads: u32,
    facts: Vec<Fact>,
}

impl Facts {
    /// `threads` is the number of threads in a block, or a bound on it.
    pub fn new(func: &Function, threads: u32) -> Self {
        let cfg = Cfg::new(func);
        Self::with_graph(func, threads, &cfg, &Dominators::new(&cfg))
    }

    pub(super) fn with_graph(func: &Function, threads: u32, cfg: &Cfg, tree: &Dominators) -> Self {
        // With room for the values that simplifying makes.
        let mut facts = Self { threads, facts: Vec::with_capacity(func.value_count() * 5 / 4) };
        facts.extend(func);
        Solver::new(func, &mut facts, cfg, tree).solve();
        facts
    }

    /// The bits of the value's type that are always clear.
    pub fn zeros(&self, value: Value) -> u64 {
        self.get(value).zeros
    }

    /// The bits that are always set.
    pub fn ones(&self, value: Value) -> u64 {
        self.get(value).ones
    }

    /// Inclusive bounds.
    pub fn unsigned(&self, value: Value) -> (u64, u64) {
        self.get(value).unsigned
    }

    /// Inclusive bounds.
    pub fn signed(&self, value: Value) -> (i64, i64) {
        self.get(value).signed
    }

    /// Takes in the values that were made since the analysis, or since the last call.
    pub fn update(&mut self, func: &Function) {
        let first = self.facts.len();
        if first == func.value_count() {
            return;
        }
        self.extend(func);
        for value in (first..self.facts.len()).map(|index| Value::from_u32(index as u32)) {
            if let Def::Result(inst) = func.def(value) {
                self.set(value, self.of_result(func, inst, value));
            }
        }
    }

    pub(super) fn get(&self, value: Value) -> Fact {
        self.facts[value.as_u32() as usize]
    }

    /// What would be known of the result of an operation.
    pub(super) fn of_op(&self, func: &Function, op: Op, ty: Type, args: &[Value]) -> Fact {
        transfer::result(func, self.threads, op, ty, |index| self.get(args[index]))
    }

    /// Takes in the one value that was made since the last update.
    pub(super) fn push(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    /// Adds to what is known of a value.
    pub(super) fn sharpen(&mut self, value: Value, fact: Fact) {
        if fact != self.get(value) {
            self.set(value, fact.meet(self.get(value)).settle());
        }
    }

    pub(super) fn set(&mut self, value: Value, fact: Fact) {
        self.facts[value.as_u32() as usize] = fact;
    }

    fn of_result(&self, func: &Function, inst: Inst, result: Value) -> Fact {
        self.of_op(func, func.insts[inst].op, func.ty(result), &func.insts[inst].args)
    }

    fn extend(&mut self, func: &Function) {
        let values = (self.facts.len()..func.value_count()).map(|at| Value::from_u32(at as u32));
        self.facts.extend(values.map(|value| match func.as_const(value) {
            Some(bits) => Fact::constant(func.ty(value), bits),
            None => Fact::any(func.ty(value)),
        }));
    }
}

struct Solver<'a> {
    func: &'a Function,
    facts: &'a mut Facts,
    cfg: &'a Cfg,
    dominators: &'a Dominators,
    /// For the blocks that have parameters.
    arrivals: SecondaryMap<Block, Vec<Arrival<'a>>>,
    counters: FxHashMap<Value, (usize, Counter)>,
    /// Facts that are exact from the start.
    cyclic: FxHashMap<Value, Fact>,
    homes: SecondaryMap<Inst, PackedOption<Block>>,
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
        let mut arrivals = SecondaryMap::<Block, Vec<Arrival>>::new();
        let mut homes = SecondaryMap::new();
        homes.resize(func.insts.len());
        for &from in &cfg.order {
            func.blocks[from].insts.iter().for_each(|&inst| homes[inst] = from.into());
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
        let (mut counters, mut cyclic) = (FxHashMap::default(), FxHashMap::default());
        for &block in cfg.order.iter().filter(|&&block| cfg.latches(block).next().is_some()) {
            for (index, &param) in func.blocks[block].params.iter().enumerate() {
                if let Some(counter) = Counter::find(func, param, index, &arrivals[block]) {
                    counters.insert(param, (index, counter));
                } else if let Some(facts) = cycles::find(func, param, index, &arrivals[block]) {
                    cyclic.extend(facts);
                }
            }
        }
        let mut changed_in = SecondaryMap::new();
        changed_in.resize(func.value_count());
        Self {
            func,
            facts,
            cfg,
            dominators,
            arrivals,
            counters,
            cyclic,
            homes,
            changed_in,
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
            for (index, &param) in func.blocks[block].params.iter().enumerate() {
                let is_stale =
                    |it: &Arrival| it.is_back || self.changed_in[it.args[index]] == self.sweep;
                if step == Step::Enter || self.arrivals[block].iter().any(is_stale) {
                    changed |= self.record(param, self.param(block, index, step, trips));
                }
            }
            for &inst in &func.blocks[block].insts {
                let data = &func.insts[inst];
                let is_stale = |&arg: &Value| self.changed_in[arg] == self.sweep;
                if step == Step::Enter || data.args.iter().any(is_stale) {
                    for &result in &data.results {
                        self.record(result, self.facts.of_result(func, inst, result));
                    }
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
            _ if self.sweep == LAST_SWEEP => Fact::any(old.ty),
            (Some((_, counter)), Some(trips)) => counter.fact(start, trips),
            _ if self.sweep < WIDEN_FROM || old.join(all) == old => old.join(all),
            _ if self.sweep < FORGET_FROM => old.widen(all),
            _ if old.join(all).residue() == old.residue() => old.residue(),
            _ => Fact::any(old.ty),
        }
    }

    /// The most times that a loop goes back to `header` once it is entered.
    fn trips(&self, header: Block) -> Option<i128> {
        let arrivals = &self.arrivals[header];
        let counter = |param: Value| {
            let (index, counter) = *self.counters.get(&param)?;
            let only = matches!(&arrivals[..], [_, second, ..] if second.is_back);
            let start = only.then(|| arrivals[0].args.get(index).copied()).flatten();
            (self.func.def(param) == Def::Param(header))
                .then(|| Some((counter, start, self.arriving(header, index, false)?)))?
        };
        let is_invariant = |def| match def {
            Def::Const(_) => true,
            Def::Param(home) => !self.dominators.dominates(header, home),
            Def::Result(inst) => self.homes[inst]
                .expand()
                .is_some_and(|home| !self.dominators.dominates(header, home)),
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
