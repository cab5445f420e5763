//! Loops whose trips an idle thread can count too, so that they need no vote after each.
//!
//! Such a loop has one way out, on a condition that follows by arithmetic alone from values that the
//! whole block has.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::Regions;
use crate::ir::cfg::{self, Cfg, Dominators, Loops};
use crate::ir::{Block, Builder, Def, Function, Op, Special, Value, Values};
use crate::passes::branches::may_speculate;
use crate::passes::uniformity::Uniformity;

/// The most values that a condition may follow from. It bounds the recursion of copying them.
const MAX_VALUES: usize = 64;

pub(super) struct Count {
    condition: Value,
    /// Whether the loop ends when the condition holds.
    ends_if: bool,
    counters: Vec<Param>,
    /// The results that must be computed again, for idle threads.
    computed: FxHashSet<Value>,
}

/// A parameter of the header, with its value on the first trip and on the next.
struct Param {
    value: Value,
    first: Value,
    next: Value,
}

impl Count {
    pub fn params(&self) -> impl Iterator<Item = Value> {
        self.counters.iter().map(|it| it.value)
    }

    pub fn first_values(&self, b: &mut Builder) -> Vec<Value> {
        let mut copies = FxHashMap::default();
        self.counters.iter().map(|it| self.copy(b, &mut copies, it.first)).collect()
    }

    /// Also returns whether there is another trip.
    pub fn next_values(&self, b: &mut Builder) -> (Value, Vec<Value>) {
        let mut copies = FxHashMap::default();
        let condition = self.copy(b, &mut copies, self.condition);
        let goes_on = if self.ends_if { b.not(condition) } else { condition };
        (goes_on, self.counters.iter().map(|it| self.copy(b, &mut copies, it.next)).collect())
    }

    fn copy(&self, b: &mut Builder, copies: &mut FxHashMap<Value, Value>, value: Value) -> Value {
        let producer = b.func.producer(value).filter(|_| self.computed.contains(&value));
        let Some((op, args)) = producer else { return value };
        if !copies.contains_key(&value) {
            let args = Values::from_slice(args);
            let args: Values = args.iter().map(|&arg| self.copy(b, copies, arg)).collect();
            copies.insert(value, b.value(op, &args));
        }
        copies[&value]
    }
}

pub(super) struct Counter<'a> {
    pub func: &'a Function,
    pub cfg: &'a Cfg,
    pub loops: &'a Loops,
    pub regions: &'a Regions,
    pub home: &'a SecondaryMap<Value, Option<Block>>,
    pub uniformity: &'a Uniformity,
}

impl Counter<'_> {
    /// Those of these loops that are counted.
    pub fn count(&self, headers: &EntitySet<Block>) -> FxHashMap<Block, Count> {
        let mut ways_out = SecondaryMap::<Block, Vec<(Block, usize)>>::new();
        for &block in &self.cfg.order {
            for (index, to) in cfg::successors(self.func, block).enumerate() {
                let is_left = |&header: &Block| {
                    !self.loops.contains(header, to) && !self.regions.dead_ends.contains(to)
                };
                let left = self.loops.around(block).take_while(is_left);
                left.for_each(|header| ways_out[header].push((block, index)));
            }
        }
        let (dominators, mut counts) = (Dominators::new(self.cfg), FxHashMap::default());
        for &header in self.cfg.order.iter().filter(|&&it| headers.contains(it)) {
            if let [(test, edge)] = ways_out[header][..]
                && self.loops.innermost(test) == Some(header)
                && self.cfg.latches(header).all(|latch| dominators.dominates(test, latch))
                && let Some(condition) = self.func.blocks[test].terminator.condition()
                && let Some(count) = self.follow(&counts, header, condition, edge == 0)
            {
                counts.insert(header, count);
            }
        }
        counts
    }

    fn follow(
        &self,
        outer: &FxHashMap<Block, Count>,
        header: Block,
        condition: Value,
        ends_if: bool,
    ) -> Option<Count> {
        let mut count =
            Count { condition, ends_if, counters: Vec::new(), computed: FxHashSet::default() };
        let (mut work, mut seen) = (vec![condition], FxHashSet::default());
        while let Some(value) = work.pop() {
            if !seen.insert(value) {
                continue;
            }
            let top = self.home[value].and_then(|home| self.regions.top[home]);
            let is_known = match self.func.def(value) {
                _ if seen.len() > MAX_VALUES => false,
                _ if top != self.regions.top[header] => self.uniformity.is_uniform(value),
                Def::Param(block) if block == header => {
                    let param = self.param(header, value)?;
                    work.extend([param.first, param.next]);
                    count.counters.push(param);
                    true
                }
                Def::Param(block) => {
                    self.loops.contains(block, header)
                        && outer.get(&block)?.params().any(|it| it == value)
                }
                _ => {
                    let (op, args) = self.func.producer(value)?;
                    work.extend(args);
                    count.computed.insert(value);
                    may_speculate(op) && op != Op::Special(Special::ThreadIndex)
                }
            };
            is_known.then_some(())?;
        }
        Some(count)
    }

    /// `None` unless the edges into the loop agree, and the back edges too.
    fn param(&self, header: Block, value: Value) -> Option<Param> {
        let index = self.func.blocks[header].params.iter().position(|&it| it == value)?;
        let [first, next] = [false, true].map(|is_back| {
            let from = self.cfg.predecessors[header].iter();
            let from = from.filter(|&&from| self.cfg.is_back_edge(from, header) == is_back);
            let edges = from.flat_map(|&from| self.func.blocks[from].terminator.edges());
            let mut args = edges.filter(|edge| edge.block == header).map(|edge| edge.args[index]);
            args.next().filter(|&first| args.all(|arg| arg == first))
        });
        Some(Param { value, first: first?, next: next? })
    }
}
