//! Tests a run of f32 arithmetic for subnormals once, on a device that flushes them.
//!
//! Tiny numbers are rare, and a few [`assumptions`](super::assumptions) about a run's operands prove
//! that it meets no subnormal. Each run so becomes a branch between the device's own instructions
//! and the careful ones. A thread that has broken an assumption takes the careful arm from then on.
//! That lets what was proved hold across blocks, so that a loop need not test its sums on every trip.
//!
//! A loop that only reads and computes is one run. It has no branch inside, so the driver can unroll
//! it, and a thread that broke an assumption goes through it again with care.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::Device;
use super::assumptions::{Assumption, Assumptions, Shortcut, any_broken};
use super::bounds::Table;
use crate::ir::float::{Format, Kind, Rounding};
use crate::ir::{
    Block, BlockData, Builder, Def, Edge, Function, Inst, Op, Replacements, Terminator, Type,
    Value, Values, Var, cfg, map_values,
};
use crate::passes::{branches, params, ssa};

/// Fewer operations are cheaper to test one by one.
const MIN_SHORTCUTS: usize = 4;
/// A run's operands all stay in registers until its branch.
const MAX_SHORTCUTS: usize = 32;

/// Returns the bounds that hold on either arm, which the branches would otherwise hide.
pub(super) fn run(func: &mut Function, device: Device) -> Table {
    if device.keeps_subnormals(Format::F32) || !device.fuses(Format::F32) {
        return Table::default();
    }
    let order = cfg::reverse_postorder(func);
    let mut known = Table::default();
    let mut needs_care = EntitySet::new();
    let mut count = 0;
    for inst in func.reachable_insts() {
        if Shortcut::of(func, &known, device, inst).is_some() {
            needs_care.insert(inst);
            count += 1;
        }
        known.record_inst(func, &func.insts[inst]);
    }
    if count < MIN_SHORTCUTS {
        return Table::default();
    }

    let sums = carried_sums(func, &order, &needs_care);
    let mut speculator = Speculator {
        device,
        assumptions: Assumptions::new(sums.iter()),
        sums,
        known,
        merged: Table::default(),
        has_failed: func.vars.push(Type::Pred),
        run: Run::default(),
        replacements: Replacements::default(),
    };
    for block in order {
        let has_shortcuts = func.blocks[block].insts.iter().any(|&inst| needs_care.contains(inst));
        match RepeatableLoop::at(func, block).filter(|_| has_shortcuts) {
            Some(repeatable) => speculator.whole_loop(func, repeatable),
            None => speculator.block(func, block),
        }
    }
    speculator.replacements.apply(func);
    ssa::run(func);
    speculator.merged
}

/// The block parameters that become addends. What flows into them is tested on the way.
fn carried_sums(
    func: &Function,
    order: &[Block],
    needs_care: &EntitySet<Inst>,
) -> EntitySet<Value> {
    let incoming = params::incoming(func, order);
    let addends = |inst: Inst| match (func.insts[inst].op, &func.insts[inst].args[..]) {
        (Op::Float(op), terms) if op.kind == Kind::Add => terms,
        (Op::Float(op), [_, _, addend]) if op.kind == Kind::Fma => std::slice::from_ref(addend),
        _ => &[],
    };
    let mut work: Vec<Value> = needs_care.iter().flat_map(addends).copied().collect();
    let mut sums = EntitySet::new();
    while let Some(value) = work.pop() {
        if matches!(func.def(value), Def::Param(_)) && sums.insert(value) {
            work.extend(&incoming[value]);
        }
    }
    sums
}

type Step = (Inst, Option<Shortcut>);

/// Instructions that wait for their branch: those with a shortcut, and what follows from them.
#[derive(Default)]
struct Run {
    steps: Vec<Step>,
    shortcuts: usize,
    /// The step that gives each value.
    positions: FxHashMap<Value, usize>,
}

struct Speculator<'a> {
    device: Device<'a>,
    known: Table,
    /// What is known of the results of the branches.
    merged: Table,
    assumptions: Assumptions,
    sums: EntitySet<Value>,
    has_failed: Var,
    run: Run,
    replacements: Replacements,
}

impl Speculator<'_> {
    fn block(&mut self, func: &mut Function, block: Block) {
        let insts = std::mem::take(&mut func.blocks[block].insts);
        let terminator = std::mem::take(&mut func.blocks[block].terminator);
        let mut b = Builder::new(func, block);
        for inst in insts {
            self.visit(&mut b, inst);
        }
        self.close(&mut b);
        terminator.edges().iter().for_each(|edge| self.expect_sums(b.func, edge));
        let assumptions = self.assumptions.take_untested();
        if !assumptions.is_empty() {
            test(&mut b, self.has_failed, &assumptions, &Copies::default());
        }
        self.assumptions.leave_block();
        b.terminate(terminator);
    }

    fn expect_sums(&mut self, func: &Function, edge: &Edge) {
        let pairs = func.blocks[edge.block].params.iter().zip(&edge.args);
        for (_, &arg) in pairs.filter(|&(&param, _)| self.sums.contains(param)) {
            self.assumptions.expect_addend(func, arg);
        }
    }

    /// An instruction's shortcut, with the assumptions made that it needs.
    fn shortcut(&mut self, func: &Function, inst: Inst) -> Option<Shortcut> {
        let shortcut = Shortcut::of(func, &self.known, self.device, inst)
            .filter(|&shortcut| self.assumptions.allow(func, shortcut, &func.insts[inst]));
        if shortcut.is_none() {
            self.assumptions.record(func, &func.insts[inst]);
        }
        shortcut
    }

    fn whole_loop(&mut self, func: &mut Function, repeatable: RepeatableLoop) {
        let block = repeatable.block;
        let insts = func.blocks[block].insts.iter();
        let steps: Vec<Step> = insts.map(|&inst| (inst, self.shortcut(func, inst))).collect();
        func.blocks[block].terminator.edges().iter().for_each(|edge| self.expect_sums(func, edge));
        let assumptions = self.assumptions.take_untested();
        self.assumptions.leave_block();

        let BlockData { params, insts, .. } = std::mem::take(&mut func.blocks[block]);
        let results = insts.iter().flat_map(|&inst| &func.insts[inst].results);
        let defined: Values = params.iter().chain(results).copied().collect();
        let initial: Values = params.iter().map(|&it| func.add_param(block, func.ty(it))).collect();
        let flag = self.has_failed;
        let version = |b: &mut Builder, is_quick: bool| -> Values {
            let mut copies = Copies::default();
            b.repeat(&initial, |b, carried| {
                copies.0.extend(params.iter().copied().zip(carried.iter().copied()));
                steps.iter().for_each(|&(inst, it)| copies.add(b, (inst, it.filter(|_| is_quick))));
                let mut again = b.xor(copies.of(repeatable.condition), !repeatable.repeats_if);
                if is_quick {
                    let has_failed = test(b, flag, &assumptions, &copies);
                    if repeatable.ends_by_floats {
                        let is_right = b.not(has_failed);
                        again = b.and(again, is_right);
                    }
                }
                (again, repeatable.next.iter().map(|&it| copies.of(it)).collect())
            });
            defined.iter().map(|&it| copies.of(it)).collect()
        };
        let mut b = Builder::new(func, block);
        let quick = version(&mut b, true);
        let has_failed = b.get(flag);
        let merged = b.if_else(has_failed, |b| version(b, false), |_| quick);
        self.merge(b.func, defined, merged);
        b.jump(repeatable.exit);
    }

    fn merge(&mut self, func: &Function, originals: Values, merged: Values) {
        for (original, merged) in originals.into_iter().zip(merged) {
            self.merged.set(merged, self.known.get(func, original));
            self.replacements.insert(original, merged);
        }
    }

    fn visit(&mut self, b: &mut Builder, inst: Inst) {
        let (shortcut, data) = (self.shortcut(b.func, inst), &b.func.insts[inst]);
        let follows = data.args.iter().any(|arg| self.run.positions.contains_key(arg));
        if shortcut.is_some() || (follows && is_small(data.op)) {
            self.run.positions.insert(data.results[0], self.run.steps.len());
            self.run.steps.push((inst, shortcut));
            self.run.shortcuts += usize::from(shortcut.is_some());
            if self.run.shortcuts == MAX_SHORTCUTS {
                self.close(b);
            }
            return;
        }
        // Arithmetic that hides the wait for a load must stay ahead of the store that ends it.
        if follows || !data.op.is_removable() {
            self.close(b);
        }
        b.func.blocks[b.block].insts.push(inst);
    }

    /// Builds the run's branch.
    fn close(&mut self, b: &mut Builder) {
        let Run { steps, positions, .. } = std::mem::take(&mut self.run);
        let Some(&(first, _)) = steps.first() else { return };
        b.span = b.func.insts[first].span;
        let assumptions = self.assumptions.take_untested();

        // Only what the tests read comes before the branch, so that sums can be updated in place.
        let mut is_early = vec![false; steps.len()];
        let mut work: Vec<_> = assumptions.iter().map(|it| it.value).collect();
        while let Some(value) = work.pop() {
            if let Some(&position) = positions.get(&value)
                && !std::mem::replace(&mut is_early[position], true)
            {
                work.extend(&b.func.insts[steps[position].0].args);
            }
        }
        let mut quick = Copies::default();
        let part = |early| steps.iter().zip(&is_early).filter(move |(_, it)| **it == early);
        part(true).for_each(|(&step, _)| quick.add(b, step));
        let has_failed = test(b, self.has_failed, &assumptions, &quick);

        let results: Values = steps.iter().map(|step| b.func.insts[step.0].results[0]).collect();
        let careful_arm = |b: &mut Builder| {
            let mut careful = Copies::default();
            steps.iter().for_each(|&(inst, _)| careful.add(b, (inst, None)));
            results.iter().map(|&result| careful.of(result)).collect()
        };
        let quick_arm = |b: &mut Builder| {
            part(false).for_each(|(&step, _)| quick.add(b, step));
            results.iter().map(|&result| quick.of(result)).collect()
        };
        let merged = b.if_else(has_failed, careful_arm, quick_arm);
        self.merge(b.func, results, merged);
    }
}

/// Returns whether the thread has broken these assumptions, or any before.
fn test(b: &mut Builder, flag: Var, assumptions: &[Assumption], copies: &Copies) -> Value {
    let (earlier, is_broken) = (b.get(flag), any_broken(b, assumptions, |it| copies.of(it)));
    let has_failed = b.or(earlier, is_broken);
    b.set(flag, has_failed);
    has_failed
}

/// A loop of one block that has no effects, and so may run twice.
struct RepeatableLoop {
    block: Block,
    condition: Value,
    repeats_if: bool,
    /// The parameters of the next trip.
    next: Vec<Value>,
    exit: Edge,
    /// Whether a wrong float might keep it from ending.
    ends_by_floats: bool,
}

impl RepeatableLoop {
    fn at(func: &Function, block: Block) -> Option<Self> {
        let BlockData { params, insts, terminator } = &func.blocks[block];
        let Terminator::Branch { condition, edges } = terminator.clone() else { return None };
        let repeats_if = edges[0].block == block;
        let [first, second] = edges;
        let (back, exit) = if repeats_if { (first, second) } else { (second, first) };
        let has_effects = insts.iter().any(|&inst| !func.insts[inst].op.is_removable());
        if back.block != block || exit.block == block || has_effects {
            return None;
        }
        let mut sources = FxHashMap::from_iter(params.iter().copied().zip(back.args.chunks(1)));
        for inst in insts.iter().map(|&inst| &func.insts[inst]) {
            sources.extend(inst.results.iter().map(|&result| (result, &inst.args[..])));
        }
        let (mut work, mut ends_by_floats) = (vec![condition], false);
        while let Some(value) = work.pop() {
            if let Some(operands) = sources.remove(&value) {
                ends_by_floats |= func.float_producer(value).is_some();
                work.extend(operands);
            }
        }
        Some(Self { block, condition, repeats_if, next: back.args, exit, ends_by_floats })
    }
}

/// Whether an operation is cheap enough to stand in both arms.
fn is_small(op: Op) -> bool {
    match op {
        Op::Float(op) if op.format == Format::F64 => false,
        Op::Float(op) if op.rounding != Rounding::Nearest && op.kind != Kind::Integral => {
            matches!(op.kind, Kind::ToInt(_))
        }
        _ => branches::may_speculate(op),
    }
}

/// One arm's version of each value of a run.
#[derive(Default)]
struct Copies(FxHashMap<Value, Value>);

impl Copies {
    fn of(&self, value: Value) -> Value {
        self.0.get(&value).copied().unwrap_or(value)
    }

    fn add(&mut self, b: &mut Builder, (inst, shortcut): Step) {
        let data = b.func.insts[inst].clone();
        let args = map_values(&data.args, |arg| self.of(arg));
        b.span = data.span;
        let copies = match shortcut {
            Some(shortcut) => smallvec![shortcut.build(b, &args)],
            None => b.inst(data.op, &args),
        };
        self.0.extend(data.results.into_iter().zip(copies));
    }
}
