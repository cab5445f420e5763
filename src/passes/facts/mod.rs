//! The bits and the range that each value is known to have, wherever it is computed.
//!
//! This is abstract interpretation with widening and narrowing, as in Cousot and Cousot's "Abstract
//! Interpretation". It starts by assuming that no loop repeats, and sweeps the function until the
//! loops' parameters cover what their back edges bring. Counters skip that, and are bounded by the
//! number of trips.

mod cycles;
mod fact;
mod induction;
mod transfer;

use cranelift_entity::SecondaryMap;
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
        let mut facts = Self { threads, facts: Vec::with_capacity(func.value_count()) };
        facts.extend(func);
        Solver::new(func, &mut facts).solve();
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
    cfg: Cfg,
    dominators: Dominators,
    arrivals: SecondaryMap<Block, Vec<Arrival<'a>>>,
    counters: SecondaryMap<Value, Option<(usize, Counter)>>,
    /// Facts that are exact from the start.
    cyclic: SecondaryMap<Value, Option<Fact>>,
    homes: SecondaryMap<Inst, Option<Block>>,
    /// The sweep in which each value's fact last changed.
    changed_in: SecondaryMap<Value, u8>,
    sweep: u8,
}

impl<'a> Solver<'a> {
    fn new(func: &'a Function, facts: &'a mut Facts) -> Self {
        let cfg = Cfg::new(func);
        let dominators = Dominators::new(&cfg);
        let mut arrivals = SecondaryMap::<Block, Vec<Arrival>>::new();
        let mut homes = SecondaryMap::new();
        for &from in &cfg.order {
            func.blocks[from].insts.iter().for_each(|&inst| homes[inst] = Some(from));
            for (index, edge) in func.blocks[from].terminator.edges().iter().enumerate() {
                let is_back = cfg.is_back_edge(from, edge.block);
                let guards = if is_back && dominators.dominates(edge.block, from) {
                    induction::guards(func, (&cfg, &dominators), edge.block, (from, index))
                } else {
                    SmallVec::new()
                };
                arrivals[edge.block].push(Arrival { args: &edge.args, is_back, guards });
            }
        }
        let (mut counters, mut cyclic) = (SecondaryMap::new(), SecondaryMap::new());
        for &block in &cfg.order {
            for (index, &param) in func.blocks[block].params.iter().enumerate() {
                if let Some(counter) = Counter::find(func, param, index, &arrivals[block]) {
                    counters[param] = Some((index, counter));
                } else if let Some(facts) = cycles::find(func, param, index, &arrivals[block]) {
                    facts.into_iter().for_each(|(value, fact)| cyclic[value] = Some(fact));
                }
            }
        }
        let changed_in = SecondaryMap::new();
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

    fn solve(mut self) {
        self.sweep(Step::Enter);
        if !self.arrivals.values().flatten().any(|arrival| arrival.is_back) {
            return;
        }
        while self.sweep < LAST_SWEEP {
            self.sweep += 1;
            if !self.sweep(Step::Grow) {
                break;
            }
        }
        self.sweep += 1;
        self.sweep(Step::Shrink);
    }

    /// Returns whether any parameter's fact changed.
    fn sweep(&mut self, step: Step) -> bool {
        let (func, mut changed) = (self.func, false);
        for position in 0..self.cfg.order.len() {
            let block = self.cfg.order[position];
            let trips = if step == Step::Enter { None } else { self.trips(block) };
            for (index, &param) in func.blocks[block].params.iter().enumerate() {
                changed |= self.record(param, self.param(block, index, step, trips));
            }
            for &inst in &func.blocks[block].insts {
                let data = &func.insts[inst];
                let stale = data.args.iter().any(|&arg| self.changed_in[arg] == self.sweep);
                if stale || step == Step::Enter {
                    for &result in &data.results {
                        self.record(result, self.facts.of_result(func, inst, result));
                    }
                }
            }
        }
        changed
    }

    fn record(&mut self, value: Value, fact: Fact) -> bool {
        let fact = self.cyclic[value].unwrap_or(fact);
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
        match (self.counters[param], trips) {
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
            let (index, counter) = self.counters[param]?;
            let only = matches!(&arrivals[..], [_, second, ..] if second.is_back);
            let start = only.then(|| arrivals[0].args.get(index).copied()).flatten();
            (self.func.def(param) == Def::Param(header))
                .then(|| Some((counter, start, self.arriving(header, index, false)?)))?
        };
        let is_invariant = |def| match def {
            Def::Const(_) => true,
            Def::Param(home) => !self.dominators.dominates(header, home),
            Def::Result(inst) => {
                self.homes[inst].is_some_and(|home| !self.dominators.dominates(header, home))
            }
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
