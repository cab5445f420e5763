//! Brings the whole block to operations that only some of its threads come to.
//!
//! The divergent code around such a *meeting* is cut into [`units`], which the block goes through in
//! one order, as a vector machine would. Each thread notes which unit it wants next, and idles through
//! the others, so one that has exited idles to the end. A loop that holds a meeting goes round until
//! no thread wants another trip, which takes a vote unless the loop is [`counted`].
//!
//! Threads meet exactly where they would have reconverged. The caller must know that this is enough.

mod counted;
mod regions;
mod units;
mod vote;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use self::counted::Count;
use self::units::Units;
use self::vote::Votes;
use super::variables::Variables;
use crate::ir::cfg::Cfg;
use crate::ir::{
    Block, Builder, Edge, Function, Inst, Op, Replacements, Terminator, Type, Value, Var,
};
use crate::passes::ssa;
use crate::passes::uniformity::{Group, Uniformity};

/// `exclude_idle` is given each meeting that idle threads now run too, with a builder before it and
/// whether the thread is active. The function must have one exit. Returns whether there was any.
pub(super) fn run(
    func: &mut Function,
    threads: u32,
    meetings: &EntitySet<Inst>,
    mut exclude_idle: impl FnMut(&mut Builder, Inst, Value),
) -> bool {
    let cfg = Cfg::new(func);
    let uniformity = Uniformity::of(func, &cfg, threads, Group::Block);
    let Some(regions) = regions::find(func, &cfg, &uniformity, meetings) else { return false };
    let units = Units::new(func, regions, &uniformity);
    let mut stepper = Stepper {
        units: &units,
        wanted: func.vars.push(Type::B32),
        arguments: FxHashMap::default(),
        votes: None,
        trip_starts: FxHashMap::default(),
        counters: Replacements::default(),
        opened: Vec::new(),
    };
    let crossing = units.crossing_values(func);
    for (top, leaders) in units.in_order() {
        stepper.region(func, top, &leaders);
    }

    stepper.counters.apply(func);
    let mut variables = Variables::default();
    for (value, forgetful_loops) in crossing {
        let var = variables.add(func, value);
        // Otherwise an idle thread's old value would hold a register all round the loop.
        for header in forgetful_loops {
            Builder::new(func, stepper.trip_starts[&header]).set(var, 0);
        }
    }
    variables.install(func);
    for (block, is_active) in stepper.opened {
        let insts = std::mem::take(&mut func.blocks[block].insts);
        let mut b = Builder::new(func, block);
        for inst in insts {
            b.span = b.func.insts[inst].span;
            if let Op::SetVar(var) = b.func.insts[inst].op {
                let (new, old) = (b.func.insts[inst].args[0], b.get(var));
                b.func.insts[inst].args[0] = b.select(is_active, new, old);
            } else if meetings.contains(inst) {
                exclude_idle(&mut b, inst, is_active);
            }
            b.func.blocks[block].insts.push(inst);
        }
    }
    ssa::repair(func);
    true
}

struct Stepper<'a> {
    units: &'a Units,
    /// The number of the block that the thread wants to run next.
    wanted: Var,
    /// What the thread will pass to that block.
    arguments: FxHashMap<Block, Vec<Var>>,
    votes: Option<Votes>,
    /// For each loop, a block that all threads run at the start of each trip.
    trip_starts: FxHashMap<Block, Block>,
    /// The whole block's copy of each parameter that counts trips.
    counters: Replacements,
    /// The blocks that idle threads run too, and whether the thread is active there.
    opened: Vec<(Block, Value)>,
}

/// A loop that is being built.
struct Loop<'a> {
    header: Block,
    count: Option<&'a Count>,
    again: Block,
    after: Block,
}

impl<'a> Stepper<'a> {
    fn region(&mut self, func: &mut Function, top: Block, leaders: &[Block]) {
        let mut exits = Vec::new();
        let start = self.end_unit(func, top, &mut exits);
        let mut b = Builder::new(func, start);
        let mut loops: Vec<Loop> = Vec::new();
        for &leader in leaders {
            while let Some(done) = loops.pop_if(|it| !self.units.is_within(leader, it.header)) {
                done.close(&mut b);
            }
            if self.units.is_stepped(leader) {
                loops.push(self.open(&mut b, leader));
            }
            let (is_active, edge) = (self.wants(&mut b, leader), self.edge_to(&mut b, leader));
            if self.units.is_open(leader) {
                self.opened.push((leader, is_active));
                b.jump(edge);
                b.block = leader;
                let after = b.func.add_block();
                b.jump(after);
                b.block = after;
            } else {
                let after = self.end_unit(b.func, leader, &mut exits);
                b.branch(is_active, edge, after);
                b.block = after;
            }
        }
        loops.into_iter().rev().for_each(|done| done.close(&mut b));

        // All threads have converged on one of these.
        exits.sort_unstable();
        exits.dedup();
        let Some(last) = exits.pop() else { return b.terminate(Terminator::Abort) };
        for exit in exits {
            let (is_taken, edge) = (self.wants(&mut b, exit), self.edge_to(&mut b, exit));
            let other = b.func.add_block();
            b.branch(is_taken, edge, other);
            b.block = other;
        }
        let edge = self.edge_to(&mut b, last);
        b.jump(edge);
    }

    fn wants(&self, b: &mut Builder, block: Block) -> Value {
        let wanted = b.get(self.wanted);
        b.eq(wanted, self.units.number(block))
    }

    fn arguments(&mut self, func: &mut Function, block: Block) -> Vec<Var> {
        let declare = || {
            let params = func.blocks[block].params.clone();
            params.into_iter().map(|param| func.vars.push(func.ty(param))).collect()
        };
        self.arguments.entry(block).or_insert_with(declare).clone()
    }

    /// Takes the arguments out of their variables, which then hold no register.
    fn edge_to(&mut self, b: &mut Builder, block: Block) -> Edge {
        let vars = self.arguments(b.func, block);
        let args = vars.iter().map(|&var| b.get(var)).collect();
        vars.iter().for_each(|&var| b.set(var, 0));
        Edge { block, args }
    }

    /// Makes each edge out of a unit note where it led, and go to a new block, which is returned.
    fn end_unit(&mut self, func: &mut Function, leader: Block, exits: &mut Vec<Block>) -> Block {
        let after = func.add_block();
        for &block in self.units.blocks(leader) {
            let mut terminator = std::mem::take(&mut func.blocks[block].terminator);
            let edges = terminator.edges_mut().iter_mut();
            for edge in edges.filter(|edge| self.units.leaves(leader, edge.block)) {
                let middle = func.add_block();
                let Edge { block: target, args } = std::mem::replace(edge, middle.into());
                let vars = self.arguments(func, target);
                let mut b = Builder::new(func, middle);
                vars.into_iter().zip(args).for_each(|(var, arg)| b.set(var, arg));
                b.set(self.wanted, self.units.number(target));
                b.jump(after);
                exits.extend(self.units.is_exit(leader, target).then_some(target));
            }
            func.blocks[block].terminator = terminator;
        }
        after
    }

    fn open(&mut self, b: &mut Builder, header: Block) -> Loop<'a> {
        let count = self.units.count(header);
        let [again, trip, body, after] = [(); 4].map(|()| b.func.add_block());
        if count.is_none() {
            b.jump(again);
            b.block = again;
        }
        let is_wanted = self.wants(b, header);
        let by_any = self.votes.get_or_insert_with(|| Votes::new(b.func)).any(b, is_wanted);
        match count {
            None => b.branch(by_any, trip, after),
            Some(count) => {
                let args = count.first_values(b);
                b.branch(by_any, Edge { block: again, args }, after);
                for param in count.params() {
                    self.counters.insert(param, b.func.add_param(again, b.func.ty(param)));
                }
                b.block = again;
                b.jump(trip);
            }
        }
        self.trip_starts.insert(header, trip);
        b.block = trip;
        b.jump(body);
        b.block = body;
        Loop { header, count, again, after }
    }
}

impl Loop<'_> {
    fn close(self, b: &mut Builder) {
        match self.count {
            None => b.jump(self.again),
            Some(count) => {
                let (goes_on, args) = count.next_values(b);
                b.branch(goes_on, Edge { block: self.again, args }, self.after);
            }
        }
        b.block = self.after;
    }
}
