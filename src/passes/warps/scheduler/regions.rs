//! Groups the code between [`Op::Part`] and [`Op::Gather`] into *regions*, each of which gets a loop.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;

use super::extent::is_dead_end;
use crate::ir::cfg::{self, Cfg};
use crate::ir::{Block, Builder, Function, Inst, Op, Value, Values};
use crate::passes::warps::carry::{self, Crossing};
use crate::passes::warps::involves_others;
use crate::target::Target;

pub(super) struct Region {
    pub blocks: Vec<Block>,
    /// The instructions at which the whole block comes in.
    pub entries: Vec<Inst>,
}

impl Region {
    /// The instructions at which threads block, other than to leave, and those at which they gather.
    pub fn points(&self, func: &Function, target: &Target) -> (Vec<Inst>, Vec<Inst>) {
        let insts = self.blocks.iter().flat_map(|&block| &func.blocks[block].insts);
        let points = insts.filter(|&&inst| involves_others(func.insts[inst].op, target));
        points.partition(|&&inst| func.insts[inst].op != Op::Gather)
    }
}

/// With `as_one`, all such code is one region, even if it is not connected.
pub(super) fn find(func: &mut Function, as_one: bool) -> Vec<Region> {
    let is_border = |op| matches!(op, Op::Part | Op::Gather);
    Builder::rewrite_where(func, is_border, |b, _, inst| {
        b.inst(inst.op, &[]);
        let next = b.func.add_block();
        b.jump(next);
        b.block = next;
        Some(Values::new())
    });
    let (func, cfg) = (&*func, Cfg::new(func));
    let ending = |block: Block, op: Op| {
        func.blocks[block].insts.last().copied().filter(|&inst| func.insts[inst].op == op)
    };
    let mut dead_ends = EntitySet::new();
    dead_ends.extend(cfg.order.iter().copied().filter(|&it| is_dead_end(func, it)));
    let neighbours = |block: Block| {
        let goes_on = ending(block, Op::Gather).is_none();
        let after = cfg::successors(func, block).filter(move |_| goes_on);
        let before = cfg.predecessors[block].iter().copied();
        let before = before.filter(|&it| ending(it, Op::Part).is_none());
        after.chain(before).filter(|&it| !dead_ends.contains(it))
    };

    let (mut regions, mut number) = (Vec::<Region>::new(), SecondaryMap::<_, Option<usize>>::new());
    for &block in &cfg.order {
        let Some(entry) = ending(block, Op::Part) else { continue };
        let first = func.blocks[block].terminator.edges()[0].block;
        let index = number[first].unwrap_or(if as_one { 0 } else { regions.len() });
        if index == regions.len() {
            regions.push(Region { blocks: Vec::new(), entries: Vec::new() });
        }
        regions[index].entries.push(entry);
        let mut work = vec![first];
        while let Some(block) = work.pop() {
            if number[block].replace(index).is_none() {
                work.extend(neighbours(block));
            }
        }
    }
    for &block in &cfg.order {
        if dead_ends.contains(block) && number[block].is_none() {
            let inside =
                |&from: &Block| number[from].filter(|_| ending(from, Op::Gather).is_none());
            let mut from = cfg.predecessors[block].iter().map(inside);
            number[block] = from.next().flatten().filter(|&it| from.all(|to| to == Some(it)));
        }
        number[block].into_iter().for_each(|index| regions[index].blocks.push(block));
    }
    regions
}

/// The values that must go through the regions' loops, at each entry and blocking point.
///
/// A value from before a region stays where it is. But one that is dead by the first meeting would
/// then hold its register to the last, so that is handed in at the entry.
pub(super) fn crossings(func: &Function, regions: &[Region], target: &Target) -> Vec<Crossing> {
    let mut home = SecondaryMap::<Value, Option<usize>>::new();
    let (mut points, mut region_of) = (EntitySet::new(), SecondaryMap::<Inst, usize>::new());
    for (number, region) in regions.iter().enumerate() {
        for data in region.blocks.iter().map(|&block| &func.blocks[block]) {
            let results = data.insts.iter().flat_map(|&inst| &func.insts[inst].results);
            data.params.iter().chain(results).for_each(|&value| home[value] = Some(number));
        }
        let (waits, exits) = region.points(func, target);
        for &inst in region.entries.iter().chain(&waits).chain(&exits) {
            points.insert(inst);
            region_of[inst] = number;
        }
    }
    let mut crossings = carry::crossings(func, &points);
    let is_entry = |inst: Inst| func.insts[inst].op == Op::Part;
    let mut lasting = FxHashSet::default();
    for Crossing { point, values } in crossings.iter().filter(|it| !is_entry(it.point)) {
        lasting.extend(values.iter().map(|&value| (region_of[*point], value)));
    }
    for Crossing { point, values } in &mut crossings {
        let region = region_of[*point];
        values.retain(|&it| home[it] == Some(region) || !lasting.contains(&(region, it)));
    }
    crossings
}
