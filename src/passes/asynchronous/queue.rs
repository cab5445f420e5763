//! Requests that wait in shared memory for the scheduler's next meeting.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::bulk::{self, Team};
use super::expression::Expression;
use crate::ir::asynchronous::{Async, Bulk, Request, Route};
use crate::ir::memory::Scope;
use crate::ir::sync::{Collective, WARP_SIZE};
use crate::ir::{Block, Builder, Function, Inst, Op, Special, Type, Value, Values};
use crate::passes::warps::Words;
use crate::target::Target;

/// A thread that finds this many requests waiting lets them be served first.
const CAPACITY: u32 = 16;

/// How the block learns an argument of a request.
pub(super) enum Argument {
    /// Each thread works it out. A constant so stays one, and a pointer can still be traced.
    Rebuilt(Expression),
    Passed(Type),
}

impl Argument {
    pub fn new(func: &Function, value: Value, expression: Option<Expression>) -> Self {
        expression.map_or(Self::Passed(func.ty(value)), Self::Rebuilt)
    }

    /// The words that passing these takes.
    pub fn words(arguments: &[Self]) -> u32 {
        let words = |argument: &Self| match argument {
            Self::Rebuilt(_) => 0,
            Self::Passed(ty) => ty.bits().div_ceil(32),
        };
        arguments.iter().map(words).sum()
    }
}

/// An array in which each entry is a tag and the passed arguments of a request.
#[derive(Clone, Copy)]
pub(super) struct Record {
    words: Words,
    entries: u32,
}

impl Record {
    pub fn new(func: &mut Function, entries: u32, argument_words: u32) -> Self {
        Self { words: Words::new(func, entries * (1 + argument_words)), entries }
    }

    pub fn tag(self, b: &mut Builder, entry: Value) -> Value {
        self.words.get(b, entry)
    }

    pub fn set_tag(self, b: &mut Builder, entry: Value, tag: Value) {
        self.words.set(b, entry, tag);
    }

    pub fn write(self, b: &mut Builder, entry: Value, arguments: &[Argument], values: &[Value]) {
        let mut index = entry;
        for (argument, &value) in arguments.iter().zip(values) {
            let words: Values = match argument {
                Argument::Rebuilt(_) => continue,
                Argument::Passed(Type::Pred) => smallvec![b.select32(value, 1, 0)],
                Argument::Passed(Type::B32) => smallvec![value],
                Argument::Passed(Type::B64) => smallvec![b.low(value), b.high(value)],
            };
            for word in words {
                index = b.add(index, self.entries);
                self.words.set(b, index, word);
            }
        }
    }

    /// All the arguments, as `thread` gave them.
    pub fn read(
        self,
        b: &mut Builder,
        entry: Value,
        arguments: &[Argument],
        thread: Value,
    ) -> Values {
        let mut index = entry;
        let mut next = |b: &mut Builder| {
            index = b.add(index, self.entries);
            self.words.get(b, index)
        };
        let value = |argument: &Argument| match argument {
            Argument::Rebuilt(expression) => expression.rebuild(b, thread),
            Argument::Passed(Type::B32) => next(b),
            Argument::Passed(Type::Pred) => {
                let word = next(b);
                b.ne(word, 0)
            }
            Argument::Passed(Type::B64) => {
                let (low, high) = (next(b), next(b));
                b.pack(low, high)
            }
        };
        arguments.iter().map(value).collect()
    }
}

/// A block in which a whole warp can wait for room, just before some of its lanes may post. They
/// then never wait alone, which would put the warp out of step.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub block: Block,
    /// The most threads that may post at the instruction.
    pub threads: u32,
}

pub(super) struct Queue {
    /// The instructions that post here. An entry's tag is its place in this list.
    sites: Vec<(Inst, Vec<Argument>)>,
    tags: FxHashMap<Inst, usize>,
    has_gates: bool,
    /// The tickets taken, which the scheduler clears before its first round.
    length: Words,
    record: Record,
}

impl Queue {
    /// `gates` has one for each site, or none at all.
    pub fn new(func: &mut Function, sites: &[Inst], gates: &[Gate]) -> Self {
        let argument = |&value: &Value| {
            let expression = Expression::new(func, value, |_| false);
            let is_common = expression.is_complete && !expression.reads_thread(func);
            Argument::new(func, value, is_common.then_some(expression))
        };
        let tags = sites.iter().copied().zip(0..).collect();
        let sites: Vec<(Inst, Vec<Argument>)> = sites
            .iter()
            .map(|&it| (it, func.insts[it].args.iter().map(argument).collect()))
            .collect();
        let words = sites.iter().map(|(_, arguments)| Argument::words(arguments)).max();
        // Those that have passed a gate post even if the queue has filled since.
        let entries = CAPACITY + gates.iter().map(|gate| gate.threads).sum::<u32>();
        let record = Record::new(func, entries, words.unwrap_or(0));
        let has_gates = !gates.is_empty();
        let queue = Self { sites, tags, has_gates, length: Words::new(func, 1), record };
        let mut built = FxHashSet::default();
        for gate in gates.iter().filter(|gate| built.insert(gate.block)) {
            Builder::append(func, gate.block, |b| queue.wait_for_room(b));
        }
        queue
    }

    fn wait_for_room(&self, b: &mut Builder) {
        b.repeat(&[], |b, _| {
            let (length, everyone) = (self.length.get(b, 0), b.b32(u32::MAX));
            let is_full = b.ge_u(length, CAPACITY);
            let lanes = b.value(Op::Collective(Collective::Ballot), &[everyone, is_full]);
            let is_full = b.ne(lanes, 0);
            b.if_then(is_full, |b| drop(b.inst(Op::Yield(Scope::Block), &[])));
            (is_full, Values::new())
        });
    }

    /// Builds what a request becomes, or gives `None` if it is not one of the queue's.
    pub fn post(&self, b: &mut Builder, inst: Inst, args: &[Value]) -> Option<()> {
        let tag = *self.tags.get(&inst)?;
        b.func.note("copies", "the block serves requests from a queue when it meets", b.span);
        let entry = match self.has_gates {
            true => self.length.increment(b, 0),
            false => self.draw_entry(b),
        };
        self.record.write(b, entry, &self.sites[tag].1, args);
        let tag = b.b32(tag as u32);
        self.record.set_tag(b, entry, tag);
        Some(())
    }

    fn draw_entry(&self, b: &mut Builder) -> Value {
        let none = b.b32(0);
        b.repeat(&[none], |b, _| {
            let ticket = self.length.increment(b, 0);
            let is_full = b.ge_u(ticket, CAPACITY);
            b.if_then(is_full, |b| drop(b.inst(Op::Yield(Scope::Block), &[])));
            (is_full, smallvec![ticket])
        })[0]
    }

    /// Gives the function a new entry, with the arm that serves and empties the queue.
    pub fn add_service(self, func: &mut Function, threads: u32, target: &Target) {
        let [entry, service] = [(); 2].map(|()| func.add_block());
        let kernel = std::mem::replace(&mut func.entry, entry);
        let mut b = Builder::new(func, entry);
        b.span = b.func.insts[self.sites[0].0].span;
        let is_serving = b.value(Op::Async(Async::Serving), &[]);
        b.branch(is_serving, service, kernel);

        b.block = service;
        let (zero, tickets) = (b.b32(0), self.length.get(&mut b, 0));
        let (has_any, length) = (b.ne(tickets, 0), b.min_u(tickets, self.record.entries));
        b.if_then(has_any, |b| {
            b.for_range(zero, length, 1, |b, entry| self.serve(b, entry, threads, target));
            b.synchronize();
            let thread = b.special(Special::ThreadIndex);
            let is_first = b.eq(thread, 0);
            b.if_then(is_first, |b| self.length.set(b, 0, 0));
        });
        b.inst(Op::Async(Async::Served), &[]);
    }

    fn serve(&self, b: &mut Builder, entry: Value, threads: u32, target: &Target) {
        let arms: Vec<Block> = self.sites.iter().map(|_| b.func.add_block()).collect();
        let (done, tag, nobody) = (b.func.add_block(), self.record.tag(b, entry), b.b32(0));
        let has_loads = self.sites.iter().any(|&(inst, _)| as_load(b.func, inst).is_some());
        b.switch(tag, &arms);
        for (arm, &(inst, ref arguments)) in arms.into_iter().zip(&self.sites) {
            (b.block, b.span) = (arm, b.func.insts[inst].span);
            let args = self.record.read(b, entry, arguments, nobody);
            if let Some(load) = as_load(b.func, inst) {
                let (team, is_member) = half_for(b, entry, threads);
                b.if_then(is_member, |b| bulk::serve(b, team, load, &args, target));
            } else {
                if has_loads {
                    b.synchronize();
                }
                b.inst(b.func.insts[inst].op, &args);
                b.synchronize();
            }
            b.jump(done);
        }
        b.block = done;
    }
}

/// The copy, if it is a load whose order among other loads no thread can see.
fn as_load(func: &Function, inst: Inst) -> Option<Bulk> {
    match func.insts[inst].op {
        Op::Request(Request::Bulk(bulk)) if bulk.route == Route::Load && func.peers == 1 => {
            Some(bulk)
        }
        _ => None,
    }
}

/// The block's halves take loads in turn, so that two wait for memory at once. Also returns whether
/// the thread is in this entry's.
fn half_for(b: &mut Builder, entry: Value, threads: u32) -> (Team, Value) {
    let size = threads / (2 * WARP_SIZE) * WARP_SIZE;
    if size == 0 {
        return (Team::block(b, threads), b.pred(true));
    }
    let (thread, half) = (b.special(Special::ThreadIndex), b.and(entry, 1));
    let first = b.mul(half, size);
    let index = b.sub(thread, first);
    (Team { index, size }, b.lt_u(index, size))
}
