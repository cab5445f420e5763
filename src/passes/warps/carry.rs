//! Carries a thread's values across the points where it blocks, in as few variables as it can.
//!
//! Whatever crosses a blocking point is live round the whole loop that resumes it. A thread waits at one
//! point at a time, so all points share a set of *slots*, and the registers that the loop holds are
//! those of the fullest point, instead of the sum over all.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::variables::Variables;
use crate::ir::cfg::Cfg;
use crate::ir::{Block, Builder, Function, Inst, Op, Replacements, Value, Values, Var};
use crate::passes::{dead, reducible, ssa};

pub(super) struct Carrier {
    /// For each blocking point, the values that outlive it, with the slot of each.
    carried: FxHashMap<Inst, Vec<(Value, Var)>>,
    /// What stands for each such value within a round.
    current: Variables,
    slots: Vec<Var>,
    /// The arguments that each blocking point had.
    args: FxHashMap<Inst, Values>,
}

/// A blocking point, with values that are defined before it and used after it.
pub(super) struct Crossing {
    pub point: Inst,
    pub values: Vec<Value>,
}

impl Carrier {
    /// Makes the function read each of these values from a variable.
    pub fn new(func: &mut Function, crossings: Vec<Crossing>) -> Self {
        let cfg = Cfg::new(func);
        let mut carrier = Self {
            carried: FxHashMap::default(),
            current: Variables::default(),
            slots: Vec::new(),
            args: FxHashMap::default(),
        };
        let (slots, mut last_slot) = (&mut carrier.slots, FxHashMap::default());
        let kin = kinship(func, &cfg);
        let family = |value: Value| kin[value].unwrap_or(value);
        for Crossing { point: inst, values: live } in crossings {
            // A value that stays in its slot needs no move.
            let (mut taken, mut slot_of) = (FxHashSet::default(), FxHashMap::default());
            let stays = |&value: &Value| {
                let slot = last_slot.get(&family(value)).copied().filter(|&it| taken.insert(it));
                slot_of.extend(slot.map(|slot| (value, slot)));
                slot.is_some()
            };
            let moving: Vec<Value> = live.iter().copied().partition::<Vec<_>, _>(stays).1;
            let mut free: Vec<Var> =
                slots.iter().rev().copied().filter(|it| !taken.contains(it)).collect();
            for value in moving {
                let ty = func.ty(value);
                let slot = match free.iter().rposition(|&slot| func.vars[slot] == ty) {
                    Some(index) => free.remove(index),
                    None => {
                        slots.push(func.vars.push(ty));
                        slots[slots.len() - 1]
                    }
                };
                last_slot.insert(family(value), slot);
                slot_of.insert(value, slot);
            }
            live.iter().for_each(|&value| _ = carrier.current.add(func, value));
            carrier.carried.insert(inst, live.iter().map(|it| (*it, slot_of[it])).collect());
            carrier.args.insert(inst, func.insts[inst].args.clone());
        }
        carrier.current.install(func);
        carrier
    }

    pub fn slots(&self) -> &[Var] {
        &self.slots
    }

    /// Fills the slots, and goes on in a new block that empties them, for the thread to resume in.
    /// Returns the arguments as they are there, if `inst` is a collective.
    pub fn cut(&self, b: &mut Builder, inst: Inst) -> Values {
        for &(value, slot) in &self.carried[&inst] {
            let value = self.current.read(b, value);
            b.set(slot, value);
        }
        let resumed = b.func.add_block();
        b.jump(resumed);
        b.block = resumed;
        for &(value, slot) in &self.carried[&inst] {
            let kept = b.get(slot);
            self.current.write(b, value, kept);
            // Otherwise the old contents would hold a register until the next blocking point.
            b.set(slot, 0);
        }
        let args = needed_after(b.func.insts[inst].op, &self.args[&inst]);
        args.iter().map(|&arg| self.current.read(b, arg)).collect()
    }
}

/// Resuming within a loop gives it several entries. Joining those makes values seem to come round
/// the loops with these headers, along paths that no thread takes, and they would each hold a register.
pub(super) fn make_reducible(func: &mut Function, headers: &[Block]) {
    let params = |func: &Function| -> FxHashSet<Value> {
        headers.iter().flat_map(|&header| &func.blocks[header].params).copied().collect()
    };
    let carried = params(func);
    reducible::run(func);
    let mut zeros = Replacements::default();
    for &param in params(func).difference(&carried) {
        zeros.insert(param, func.constant(func.ty(param), 0));
    }
    zeros.apply(func);
    dead::run(func);
}

/// For a value that a loop passes round to one of its parameters, that parameter.
fn kinship(func: &Function, cfg: &Cfg) -> SecondaryMap<Value, Option<Value>> {
    let mut kin = SecondaryMap::new();
    for &block in &cfg.order {
        let edges = func.blocks[block].terminator.edges().iter();
        for edge in edges.filter(|edge| cfg.is_back_edge(block, edge.block)) {
            for (&param, &arg) in func.blocks[edge.block].params.iter().zip(&edge.args) {
                kin[arg] = Some(param);
            }
        }
    }
    kin
}

/// A collective works out its results from its arguments once the thread resumes.
fn needed_after(op: Op, args: &[Value]) -> &[Value] {
    if matches!(op, Op::Collective(_)) { args } else { &[] }
}

/// Each blocking point, with all its values but those that are cheap to compute again.
pub(super) fn crossings(func: &Function, blocking: &EntitySet<Inst>) -> Vec<Crossing> {
    let cfg = Cfg::new(func);
    let mut home = SecondaryMap::<Value, Option<Block>>::new();
    let mut uses = Vec::new();
    for &block in &cfg.order {
        let data = &func.blocks[block];
        let insts = || data.insts.iter().map(|&inst| &func.insts[inst]);
        let defined = data.params.iter().chain(insts().flat_map(|inst| &inst.results));
        let kept = defined.filter(|&&value| !ssa::is_recomputed(func, value));
        kept.for_each(|&value| home[value] = Some(block));
        let used = insts().flat_map(|inst| inst.args.iter().copied()).chain(data.terminator.uses());
        uses.extend(
            used.filter(|&it| home[it].is_some_and(|it| it != block)).map(|it| (it, block)),
        );
    }

    // A value is live from each use back to its definition.
    uses.sort_unstable();
    let has_point = |block: Block| func.blocks[block].insts.iter().any(|&it| blocking.contains(it));
    let mut live_out = SecondaryMap::<Block, Option<FxHashSet<Value>>>::new();
    cfg.order
        .iter()
        .filter(|&&it| has_point(it))
        .for_each(|&it| live_out[it] = Some(FxHashSet::default()));
    let mut visited = SecondaryMap::<Block, Option<Value>>::new();
    for (value, block) in uses {
        let mut work = vec![block];
        while let Some(block) = work.pop() {
            if home[value] != Some(block) && visited[block].replace(value) != Some(value) {
                for &from in &cfg.predecessors[block] {
                    live_out[from].iter_mut().for_each(|live| _ = live.insert(value));
                    work.push(from);
                }
            }
        }
    }

    let mut points = Vec::new();
    for &block in &cfg.order {
        let Some(mut live) = live_out[block].take() else { continue };
        let (data, first) = (&func.blocks[block], points.len());
        let is_computed = |value: &Value| home[*value].is_some();
        live.extend(data.terminator.uses().filter(is_computed));
        for &inst in data.insts.iter().rev() {
            let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
            func.insts[inst].results.iter().for_each(|result| _ = live.remove(result));
            if blocking.contains(inst) {
                live.extend(needed_after(op, args).iter().copied().filter(is_computed));
                let mut values: Vec<Value> = live.iter().copied().collect();
                values.sort_unstable();
                points.push(Crossing { point: inst, values });
            }
            live.extend(args.iter().copied().filter(is_computed));
        }
        points[first..].reverse();
    }
    points
}
