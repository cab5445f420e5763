//! Builds the code that runs a team.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::spread::{Region, Spread, Spreads};
use crate::ir::{
    Axis, Block, Builder, Edge, Function, Input, InstData, Op, Special, Terminator, Value, Values,
    cfg,
};
use crate::passes::Shape;
use crate::passes::specialize::divide;

/// A workgroup keeps its size, and runs as many blocks as a team has members. A team that disagrees
/// on a test of its place has had no effect yet, so its members start again, one after another, in
/// the code as it was.
pub fn of_neighbours(func: &mut Function, spreads: &Spreads, shape: &Shape) {
    let (size, width) = (spreads.team.size, shape.block[0]);
    let (original, order) = (func.entry, cfg::reverse_postorder(func));
    let [entry, together, again, alone, next, exit] = [(); 6].map(|()| func.add_block());
    let mut b = Builder::new(func, entry);
    let (invocation, workgroup) =
        (b.special(Special::ThreadIndex), b.special(Special::BlockId(Axis::X)));
    let (row, column) = divide(&mut b, invocation, width);
    let (within, team) = divide(&mut b, column, width / size);
    let (row_start, x, first_block) =
        (b.mul(row, width), b.mul(team, size), b.mul(workgroup, size));
    let place = Place { thread: b.add(row_start, x), block: Some(b.add(first_block, within)) };
    let is_whole = shape.value_of(Input::GridDim(Axis::X)).is_some_and(|it| it % size == 0);
    let blocks = b.input(Input::GridDim(Axis::X));
    let exists = if is_whole { b.pred(true) } else { b.lt_u(place.block.unwrap(), blocks) };
    b.branch(exists, together, exit);
    b.block = together;
    Copier::new(b, spreads, place, again).copy(&order, exit);

    let mut b = Builder::new(func, again);
    let zero = b.b32(0);
    b.jump(Edge { block: alone, args: vec![zero] });
    b.block = alone;
    let member = b.func.add_param(alone, b.ty(zero));
    let own = Place { thread: b.add(place.thread, member), ..place };
    b.jump(original);
    Builder::rewrite(func, |_, _, inst| own.answer(inst.op).map(|value| smallvec![value]));
    let mut b = Builder::new(func, next);
    let following = b.add(member, 1);
    let is_member = b.lt_u(following, size);
    b.branch(is_member, Edge { block: alone, args: vec![following] }, exit);
    for block in order {
        if func.blocks[block].terminator == Terminator::Exit {
            Builder::new(func, block).jump(next);
        }
    }
    func.entry = entry;
}

/// A workgroup runs one block, with as many invocations as lie between a team's members.
pub fn of_warps(func: &mut Function, spreads: &Spreads) {
    let order = cfg::reverse_postorder(func);
    let [entry, exit] = [(); 2].map(|()| func.add_block());
    let mut b = Builder::new(func, entry);
    let place = Place { thread: b.special(Special::ThreadIndex), block: None };
    Copier::new(b, spreads, place, exit).copy(&order, exit);
    func.entry = entry;
}

/// A thread's index, and its block's along x if that is not the workgroup's.
#[derive(Clone, Copy)]
struct Place {
    thread: Value,
    block: Option<Value>,
}

impl Place {
    fn answer(self, op: Op) -> Option<Value> {
        match op {
            Op::Special(Special::ThreadIndex) => Some(self.thread),
            Op::Special(Special::BlockId(Axis::X)) => self.block,
            _ => None,
        }
    }
}

struct Copier<'a> {
    b: Builder<'a>,
    spreads: &'a Spreads,
    /// The first member's.
    place: Place,
    /// Where a team goes that disagrees on a [`Spread::Mostly`].
    again: Block,
    /// Each member's copy of a value. One that has steps is kept for the first member alone.
    copies: FxHashMap<(Value, u32), Value>,
}

type Blocks = SecondaryMap<Block, Option<Block>>;

impl<'a> Copier<'a> {
    fn new(b: Builder<'a>, spreads: &'a Spreads, place: Place, again: Block) -> Self {
        Self { b, spreads, place, again, copies: FxHashMap::default() }
    }

    fn holders(&self, value: Value) -> std::ops::Range<u32> {
        let has_steps = matches!(self.spreads.of(value), Spread::Step { .. });
        0..if has_steps { 1 } else { self.spreads.team.size }
    }

    fn get(&mut self, value: Value, member: u32) -> Value {
        match self.spreads.of(value) {
            _ if self.b.func.as_const(value).is_some() => value,
            Spread::Step { step, .. } => {
                let (first, offset) = (self.copies[&(value, 0)], step.wrapping_mul(member.into()));
                if offset == 0 { first } else { self.b.add(first, offset) }
            }
            _ => self.copies[&(value, member)],
        }
    }

    /// A copy of a block's start, for one member or for all.
    fn open(&mut self, block: Block, only: Option<u32>) -> Block {
        let copy = self.b.func.add_block();
        for param in self.b.func.blocks[block].params.clone() {
            for member in only.map_or(self.holders(param), |it| it..it + 1) {
                let own = self.b.func.add_param(copy, self.b.ty(param));
                self.copies.insert((param, member), own);
            }
        }
        copy
    }

    fn edge(&mut self, edge: &Edge, blocks: &Blocks, only: Option<u32>) -> Edge {
        let mut args = Vec::new();
        for (param, &arg) in
            self.b.func.blocks[edge.block].params.clone().into_iter().zip(&edge.args)
        {
            for member in only.map_or(self.holders(param), |it| it..it + 1) {
                args.push(self.get(arg, member));
            }
        }
        Edge { block: blocks[edge.block].expect("an open block"), args }
    }

    fn run(&mut self, inst: &InstData, member: u32) {
        self.b.span = inst.span;
        let args: Values = inst.args.iter().map(|&arg| self.get(arg, member)).collect();
        let thread = |b: &mut Builder, first| b.add(first, member * self.spreads.team.distance);
        let results = match self.place.answer(inst.op) {
            Some(first) if first == self.place.thread => smallvec![thread(&mut self.b, first)],
            Some(block) => smallvec![block],
            None => self.b.inst(inst.op, &args),
        };
        self.copies.extend(inst.results.iter().map(|&old| (old, member)).zip(results));
    }

    /// Ends the cursor's block as `block` ends, for one member or for a team that agrees.
    fn leave(&mut self, block: Block, blocks: &Blocks, only: Option<u32>) {
        let terminator = self.b.func.blocks[block].terminator.clone();
        let edges: Vec<Edge> =
            terminator.edges().iter().map(|it| self.edge(it, blocks, only)).collect();
        match terminator.condition().map(|it| self.get(it, only.unwrap_or(0))) {
            Some(condition) => self.b.branch(condition, edges[0].clone(), edges[1].clone()),
            None => self.b.jump(edges[0].clone()),
        }
    }

    fn insts(&self, block: Block) -> Vec<InstData> {
        self.b.func.blocks[block].insts.iter().map(|&it| self.b.func.insts[it].clone()).collect()
    }

    fn copy(mut self, order: &[Block], exit: Block) {
        let together = || order.iter().copied().filter(|&it| !self.spreads.apart.contains(it));
        let mut blocks = Blocks::new();
        together().for_each(|block| blocks[block] = Some(self.open(block, None)));
        self.b.jump(blocks[order[0]].expect("an open block"));
        for block in together() {
            self.b.block = blocks[block].expect("an open block");
            for inst in self.insts(block) {
                let is_same = inst.args.iter().all(|&arg| self.spreads.of(arg).is_same());
                let members = match (inst.results.first(), inst.op) {
                    (Some(&result), _) => self.holders(result),
                    _ if is_same => 0..1,
                    _ => 0..self.spreads.team.size,
                };
                members.for_each(|member| self.run(&inst, member));
            }
            let terminator = &self.b.func.blocks[block].terminator;
            match (&self.spreads.regions[block], terminator.condition()) {
                _ if *terminator == Terminator::Exit => self.b.jump(exit),
                (Some(region), _) => self.one_by_one(block, region, &blocks),
                (None, condition) => {
                    condition.inspect(|&it| self.check_agreement(it));
                    self.leave(block, &blocks, None);
                }
            }
        }
    }

    fn check_agreement(&mut self, condition: Value) {
        let (first, mut disagrees) = (self.get(condition, 0), self.b.pred(false));
        for member in self.holders(condition).skip(1) {
            let own = self.get(condition, member);
            let differs = self.b.xor(first, own);
            disagrees = self.b.or(disagrees, differs);
        }
        let agreed = self.b.func.add_block();
        self.b.branch(disagrees, self.again, agreed);
        self.b.block = agreed;
    }

    fn one_by_one(&mut self, fork: Block, region: &Region, together: &Blocks) {
        let params = self.b.func.blocks[region.join].params.clone();
        let (mut blocks, mut arrived) = (Blocks::new(), Vec::new());
        for member in 0..self.spreads.team.size {
            let join = self.b.func.add_block();
            let types: Vec<_> = params.iter().map(|&param| self.b.ty(param)).collect();
            arrived
                .push(Vec::from_iter(types.into_iter().map(|ty| self.b.func.add_param(join, ty))));
            blocks[region.join] = Some(join);
            region.blocks.iter().for_each(|&it| blocks[it] = Some(self.open(it, Some(member))));
            self.leave(fork, &blocks, Some(member));
            for &block in &region.blocks {
                self.b.block = blocks[block].expect("an open block");
                self.insts(block).iter().for_each(|inst| self.run(inst, member));
                self.leave(block, &blocks, Some(member));
            }
            self.b.block = join;
        }
        let args = (0..params.len()).flat_map(|index| arrived.iter().map(move |own| own[index]));
        self.b.jump(Edge {
            block: together[region.join].expect("an open block"),
            args: args.collect(),
        });
    }
}
