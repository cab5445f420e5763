//! What decides when each loop ends.

use std::cell::Cell;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::memory::AtomicOp;
use crate::ir::{Binary, Block, Def, Function, Inst, InstData, Op, Unary, Value};

pub struct LoopExits<'a> {
    pub func: &'a Function,
    pub cfg: Cfg,
    pub loops: Loops,
    /// The block of each instruction.
    pub home: SecondaryMap<Inst, Option<Block>>,
    /// The blocks of each loop, with those of the loops inside it.
    pub members: SecondaryMap<Block, Vec<Block>>,
    surviving: EntitySet<Block>,
    /// Each parameter's place among its block's.
    places: SecondaryMap<Value, u32>,
    /// The number of searches so far, and for each value the last that came to it.
    searches: Cell<u32>,
    last_seen: SecondaryMap<Value, Cell<u32>>,
}

/// The values of one loop that some others depend on.
#[derive(Default)]
pub struct Slice {
    /// Loads and atomics.
    pub reads: Vec<Inst>,
    /// The parameters of the loop's header, and of those inside it.
    pub carried: Vec<Value>,
}

/// How far a slice goes. Each takes in what those before it do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    Arithmetic,
    /// The addresses and operands of loads and atomics.
    Addresses,
    /// The conditions that choose between values.
    Branches,
}

/// What a compare-exchange would store has no bearing on whether it does.
fn deciding_args(inst: &InstData) -> &[Value] {
    match inst.op {
        Op::Atomic(AtomicOp::CompareExchange, _) => &inst.args[..inst.args.len().div_ceil(2)],
        _ => &inst.args,
    }
}

impl<'a> LoopExits<'a> {
    pub fn new(func: &'a Function) -> Self {
        let cfg = Cfg::new(func);
        let loops = Loops::new(&cfg);
        let (mut home, mut members) = (SecondaryMap::new(), SecondaryMap::<Block, Vec<_>>::new());
        let mut places = func.value_table(0);
        home.resize(func.insts.len());
        for &block in &cfg.order {
            func.blocks[block].params.iter().zip(0..).for_each(|(&it, place)| places[it] = place);
            func.blocks[block].insts.iter().for_each(|&inst| home[inst] = Some(block));
            loops.around(block).for_each(|header| members[header].push(block));
        }
        let (searches, last_seen) = (Cell::new(0), func.value_table(Cell::new(0)));
        Self {
            surviving: cfg.surviving(func),
            func,
            cfg,
            loops,
            home,
            members,
            places,
            searches,
            last_seen,
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = Block> {
        self.cfg.order.iter().copied().filter(|&block| self.loops.is_header(block))
    }

    pub fn is_inside(&self, header: Block, value: Value) -> bool {
        let block = match self.func.def(value) {
            Def::Const(_) => None,
            Def::Param(block) => Some(block),
            Def::Result(inst) => self.home[inst],
        };
        block.is_some_and(|block| self.loops.contains(header, block))
    }

    /// The conditions on which the loop ends, other than by a fault.
    fn conditions(&self, header: Block) -> impl Iterator<Item = Value> {
        let leaves =
            move |to: Block| !self.loops.contains(header, to) && self.surviving.contains(to);
        self.members[header]
            .iter()
            .filter(move |&&block| cfg::successors(self.func, block).any(leaves))
            .filter_map(|&block| self.func.blocks[block].terminator.condition())
    }

    /// The values that a parameter is given from inside the loop.
    fn incoming(&self, header: Block, block: Block, param: Value) -> impl Iterator<Item = Value> {
        self.cfg.predecessors[block]
            .iter()
            .filter(move |&&from| self.loops.contains(header, from))
            .flat_map(|&from| self.func.blocks[from].terminator.edges())
            .filter(move |edge| edge.block == block)
            .map(move |edge| edge.args[self.places[param] as usize])
    }

    /// Starts a search. The result says whether it comes to a value for the first time.
    fn search(&self) -> impl Fn(Value) -> bool {
        self.searches.update(|count| count + 1);
        let number = self.searches.get();
        move |value| self.last_seen[value].replace(number) != number
    }

    /// What `roots` depend on inside the loop.
    pub fn slice(
        &self,
        header: Block,
        roots: impl IntoIterator<Item = Value>,
        follow: Follow,
    ) -> Slice {
        let (mut slice, is_new) = (Slice::default(), self.search());
        let mut control = follow == Follow::Branches;
        let mut work: Vec<Value> = roots.into_iter().collect();
        while let Some(value) = work.pop() {
            if !self.is_inside(header, value) || !is_new(value) {
                continue;
            }
            match self.func.def(value) {
                Def::Const(_) => {}
                Def::Result(inst) => {
                    let reads = self.func.insts[inst].op.access().is_some();
                    slice.reads.extend(reads.then_some(inst));
                    if !reads || follow != Follow::Arithmetic {
                        work.extend(deciding_args(&self.func.insts[inst]));
                    }
                }
                Def::Param(block) => {
                    work.extend(self.incoming(header, block, value));
                    slice.carried.extend(self.loops.is_header(block).then_some(value));
                    let is_merge = block != header || self.cfg.latches(header).nth(1).is_some();
                    if is_merge && std::mem::take(&mut control) {
                        let blocks = self.members[header].iter().map(|&it| &self.func.blocks[it]);
                        work.extend(blocks.filter_map(|block| block.terminator.condition()));
                    }
                }
            }
        }
        slice
    }

    /// The loads and atomics that the loop's end may depend on. A loop that ends after a count of
    /// trips, whatever it reads, has none.
    pub fn deciding_reads(&self, header: Block) -> Vec<Inst> {
        let carried = self.slice(header, self.conditions(header), Follow::Arithmetic).carried;
        if carried.iter().any(|&it| self.is_counter(header, it)) {
            return Vec::new();
        }
        self.slice(header, self.conditions(header), Follow::Branches).reads
    }

    /// Whether a value depends on a parameter of the header that no trip hands on as it was.
    pub fn changes_each_trip(&self, header: Block, value: Value) -> bool {
        let carried = self.slice(header, [value], Follow::Addresses).carried;
        let changes = |it| self.func.def(it) == Def::Param(header) && !self.may_keep(header, it);
        carried.into_iter().any(changes)
    }

    /// Whether a value is a counter, scaled and offset, so that it does not come back to where it was.
    pub fn advances(&self, header: Block, mut value: Value) -> bool {
        use {Binary::*, Unary::*};
        loop {
            let (op, args) = match self.func.producer(value) {
                Some(producer) if self.is_inside(header, value) => producer,
                _ => return self.is_counter(header, value),
            };
            let mut moving = args.iter().filter(|&&arg| self.is_inside(header, arg));
            value = match (op, moving.next(), moving.next()) {
                (
                    Op::Binary(Add | Sub | Mul | Shl)
                    | Op::Unary(ZeroExtend | SignExtend | Low)
                    | Op::Pack,
                    Some(&only),
                    None,
                ) => only,
                _ => return false,
            };
        }
    }

    fn may_keep(&self, header: Block, param: Value) -> bool {
        let is_new = self.search();
        let mut work: Vec<Value> = self.incoming(header, header, param).collect();
        while let Some(value) = work.pop() {
            if !self.is_inside(header, value) || !is_new(value) {
                continue;
            }
            match (self.func.def(value), self.func.producer(value)) {
                (Def::Param(block), _) if block != header => {
                    work.extend(self.incoming(header, block, value));
                }
                (_, Some((Op::Select, &[_, a, b]))) => work.extend([a, b]),
                _ => {}
            }
        }
        !is_new(param)
    }

    fn is_counter(&self, header: Block, param: Value) -> bool {
        let steps = |next| match self.func.producer(next) {
            Some((Op::Binary(Binary::Add | Binary::Sub), &[a, b])) => {
                (a == param && !self.is_inside(header, b))
                    || (b == param && !self.is_inside(header, a))
            }
            _ => false,
        };
        self.func.def(param) == Def::Param(header)
            && self.incoming(header, header, param).all(steps)
    }
}
