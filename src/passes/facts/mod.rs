//! The bits and the range that each value is known to have, wherever it is computed.
//!
//! Each follows from those of its arguments, and [`loops`] solves for the ones that depend on
//! themselves.

mod cycles;
mod fact;
mod induction;
mod loops;
mod transfer;

use crate::ir::cfg::{Cfg, Dominators};
use crate::ir::{Binary, Def, Function, Inst, Op, Type, Value};
pub(super) use fact::{Fact, HighWord, Sign, fill_down, low_bits};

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
        let mut facts = Self::of_loops(func, threads, &cfg, &Dominators::new(&cfg));
        let mut arriving = func.block_table(Vec::new());
        for &block in &cfg.order {
            let data = &func.blocks[block];
            for (&param, &fact) in data.params.iter().zip(&std::mem::take(&mut arriving[block])) {
                facts.sharpen(param, fact);
            }
            data.insts.iter().for_each(|&inst| facts.learn(func, inst));
            for edge in data.terminator.edges().iter().filter(|it| !cfg.is_header(it.block)) {
                let (all, own) =
                    (&mut arriving[edge.block], edge.args.iter().map(|&arg| facts.get(arg)));
                match all.is_empty() {
                    true => all.extend(own),
                    false => all.iter_mut().zip(own).for_each(|(all, own)| *all = all.join(own)),
                }
            }
        }
        facts
    }

    /// Knows only the constants, the parameters of loops' headers, and the values that those depend on.
    pub(super) fn of_loops(func: &Function, threads: u32, cfg: &Cfg, tree: &Dominators) -> Self {
        // With room for the values that simplifying makes.
        let mut facts = Self { threads, facts: Vec::with_capacity(func.value_count() * 5 / 4) };
        facts.extend(func);
        loops::solve(func, &mut facts, cfg, tree);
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
                self.learn(func, inst);
            }
        }
    }

    #[inline]
    pub(super) fn get(&self, value: Value) -> Fact {
        self.facts[value.as_u32() as usize]
    }

    /// What would be known of the result of an operation.
    #[inline]
    pub(super) fn of_op(&self, func: &Function, op: Op, ty: Type, args: &[Value]) -> Fact {
        transfer::result(func, self.threads, op, ty, |index| self.get(args[index]))
    }

    /// Takes in the one value that was made since the last update.
    pub(super) fn push(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    /// Adds to what is known of a value.
    #[inline]
    pub(super) fn sharpen(&mut self, value: Value, fact: Fact) {
        let old = &mut self.facts[value.as_u32() as usize];
        if old.is_any() {
            *old = fact;
        } else if fact != *old {
            *old = fact.meet(*old).settle();
        }
    }

    /// Adds what an instruction's arguments imply of its results.
    #[inline]
    fn learn(&mut self, func: &Function, inst: Inst) {
        let data = &func.insts[inst];
        if let [result] = data.results[..] {
            self.sharpen(result, self.of_op(func, data.op, func.ty(result), &data.args));
        }
    }

    pub(super) fn set(&mut self, value: Value, fact: Fact) {
        self.facts[value.as_u32() as usize] = fact;
    }

    fn extend(&mut self, func: &Function) {
        let values = (self.facts.len()..func.value_count()).map(|at| Value::from_u32(at as u32));
        self.facts.extend(values.map(|value| match func.as_const(value) {
            Some(bits) => Fact::constant(func.ty(value), bits),
            None => Fact::any(func.ty(value)),
        }));
    }
}
