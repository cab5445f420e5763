//! Moves each request from the thread that makes it to code that the whole block runs together.
//!
//! | Where the request is made | How it is served |
//! |---|---|
//! | by a few threads, in a branch that the block leaves together | by the block, after the branch |
//! | a bulk copy, by more threads than there are warps | by each thread for itself |
//! | anywhere else | by the block, from a [`queue`](super::queue) |
//!
//! Afterwards a request's arguments are the same in every thread, and barriers stand on both sides.

use rustc_hash::{FxHashMap, FxHashSet};

use super::bulk::{self, Team};
use super::expression::Expression;
use super::queue::{Argument, Gate, Queue, Record};
use crate::ir::asynchronous::{Async, Request};
use crate::ir::cfg::{self, Dominators};
use crate::ir::memory::Scope;
use crate::ir::sync::WARP_SIZE;
use crate::ir::{Block, Builder, Def, Function, Inst, Op, Special, Type, Value, Values, Var};
use crate::passes::facts::Facts;
use crate::passes::loop_exits::LoopExits;
use crate::passes::uniformity::{Group, Uniformity};
use crate::passes::{exits, ssa};
use crate::target::Target;

/// The most threads whose requests at one instruction each get code of their own.
const MAX_UNROLLED: u32 = 4;

/// The threads `first`, `first + step` and so on, which include all that may make a request.
#[derive(Clone, Copy)]
struct Candidates {
    first: u32,
    step: u32,
    count: u32,
}

/// A request that is served where its branch ends.
struct Deferred {
    inst: Inst,
    candidates: Candidates,
    /// The conditions that lead to the request, each with the outcome that does, if every thread
    /// can work them out.
    path: Option<Vec<(Expression, bool)>>,
    arguments: Vec<Argument>,
}

/// A divergent branch of the block, from its fork up to its join.
struct Region {
    blocks: Vec<Block>,
    join: Block,
    requests: Vec<Deferred>,
}

struct Analysis<'a> {
    graph: LoopExits<'a>,
    dominators: Dominators,
    facts: Facts,
    uniformity: Uniformity,
    threads: u32,
}

/// Returns whether there was any request, or any wait for one.
pub fn run(func: &mut Function, threads: u32, target: &Target) -> bool {
    exits::unify(func);
    if !func.any_op(|op| matches!(op, Op::Request(_) | Op::Async(Async::Drain))) {
        return false;
    }
    let analysis = Analysis::new(func, threads);
    let mut solitary = FxHashSet::default();
    let mut sites = Vec::new();
    for &block in &analysis.graph.cfg.order {
        for inst in requests_in(func, block) {
            let is_bulk = matches!(func.insts[inst].op, Op::Request(Request::Bulk(_)));
            if is_bulk && analysis.candidates(block).count > threads.div_ceil(WARP_SIZE) {
                solitary.insert(inst);
            } else {
                sites.push(inst);
            }
        }
    }
    let forks = analysis.uniformity.forks.iter();
    let regions: Vec<Region> =
        forks.filter_map(|&(fork, join)| analysis.region(fork, join?, &solitary)).collect();
    let deferred: FxHashSet<Inst> =
        regions.iter().flat_map(|it| &it.requests).map(|it| it.inst).collect();
    sites.retain(|inst| !deferred.contains(inst));
    let gates = (target.has_native_warps() && !sites.is_empty()).then(|| analysis.gates(&sites));
    let gates = gates.flatten().unwrap_or_default();

    let mut notes = FxHashMap::default();
    for region in &regions {
        let block = cfg::split_edges(func, &region.blocks, region.join);
        Builder::append(func, block, |b| {
            b.synchronize();
            for request in &region.requests {
                notes.insert(request.inst, (request, request.serve(b, target)));
            }
        });
    }
    let queue = (!sites.is_empty()).then(|| Queue::new(func, &sites, &gates));
    Builder::rewrite_effects(func, |b, inst, data| {
        match data.op {
            Op::Async(Async::Drain) if queue.is_some() => {
                drop(b.inst(Op::Yield(Scope::Block), &[]))
            }
            Op::Async(Async::Drain) => {}
            Op::Request(Request::Bulk(copy)) if solitary.contains(&inst) => {
                b.func.note("copies", "each thread does its own bulk copy", b.span);
                let team = Team { index: b.b32(0), size: 1 };
                bulk::serve(b, team, copy, &data.args, target);
            }
            Op::Request(_) => match notes.get(&inst) {
                Some((request, note)) => request.leave_note(b, note, &data.args),
                None => queue.as_ref()?.post(b, inst, &data.args)?,
            },
            _ => return None,
        }
        Some(Values::new())
    });
    if let Some(queue) = queue {
        queue.add_service(func, threads, target);
    }
    ssa::run(func);
    true
}

fn requests_in(func: &Function, block: Block) -> impl Iterator<Item = Inst> {
    let insts = func.blocks[block].insts.iter().copied();
    insts.filter(|&inst| matches!(func.insts[inst].op, Op::Request(_)))
}

impl<'a> Analysis<'a> {
    fn new(func: &'a Function, threads: u32) -> Self {
        let graph = LoopExits::new(func);
        let facts = Facts::new(func, threads);
        let uniformity = Uniformity::new(func, &graph.cfg, &facts, Group::Block);
        Self { dominators: Dominators::new(&graph.cfg), graph, facts, uniformity, threads }
    }

    /// The condition that alone leads to a block from its dominator, with the outcome that does.
    fn guard(&self, block: Block) -> Option<(Value, bool)> {
        let [from] = self.graph.cfg.predecessors[block][..] else { return None };
        let terminator = &self.graph.func.blocks[from].terminator;
        Some((terminator.condition()?, terminator.edges()[0].block == block))
    }

    fn candidates(&self, block: Block) -> Candidates {
        let func = self.graph.func;
        let mut threads: Vec<u32> = (0..self.threads).collect();
        for (condition, outcome) in self.dominators.ancestors(block).filter_map(|it| self.guard(it))
        {
            if !self.uniformity.is_uniform(condition) {
                let condition =
                    Expression::new(func, condition, |it| self.uniformity.is_uniform(it));
                threads.retain(|&it| condition.evaluate(func, it) != Some((!outcome).into()));
            }
        }
        let (first, last) = (*threads.first().unwrap_or(&0), *threads.last().unwrap_or(&0));
        let distances = threads.iter().fold(0, |bits, thread| bits | (thread - first));
        let step = 1 << distances.trailing_zeros().min(self.threads.ilog2() + 1);
        Candidates { first, step, count: (last - first) / step + 1 }
    }

    /// A gate for each site, if each has one.
    fn gates(&self, sites: &[Inst]) -> Option<Vec<Gate>> {
        let LoopExits { func, cfg, loops, home, .. } = &self.graph;
        let warp = Uniformity::new(func, cfg, &self.facts, Group::Warp);
        let gate = |&site: &Inst| {
            let home = home[site]?;
            let block =
                self.dominators.ancestors(home).skip(1).find(|&it| warp.is_converged(it))?;
            let threads = self.candidates(home).count;
            let is_once = loops.innermost(block) == loops.innermost(home);
            (is_once && threads <= self.threads.div_ceil(WARP_SIZE))
                .then_some(Gate { block, threads })
        };
        sites.iter().map(gate).collect()
    }

    /// The branch at `fork`, if it has requests and they can all wait until `join`.
    fn region(&self, fork: Block, join: Block, solitary: &FxHashSet<Inst>) -> Option<Region> {
        let func = self.graph.func;
        if !self.uniformity.is_converged(fork) {
            return None;
        }
        let onward = |block| cfg::successors(func, block).filter(move |&next| next != join);
        let blocks = cfg::reverse_postorder_from([fork], onward);
        let (mut requests, mut is_drained) = (Vec::new(), false);
        for &block in &blocks[1..] {
            let is_repeated = self.graph.loops.innermost(block) != self.graph.loops.innermost(fork)
                && self.graph.loops.around(block).any(|header| blocks.contains(&header));
            if !self.dominators.dominates(fork, block) {
                return None;
            }
            for &inst in &func.blocks[block].insts {
                match func.insts[inst].op {
                    Op::Request(_) if !solitary.contains(&inst) => {
                        requests.push(self.defer(fork, block, inst).filter(|_| !is_repeated)?);
                    }
                    op if op.is_pure() => {}
                    Op::Async(Async::Drain) => is_drained |= !requests.is_empty(),
                    // A thread that waits here, on either side, may be waiting for a request.
                    Op::Barrier(_) | Op::Async(Async::Await | Async::Test) => return None,
                    op if is_repeated && op.access().is_some_and(|it| !it.is_plain()) => {
                        return None;
                    }
                    _ if is_drained => return None,
                    _ => {}
                }
            }
        }
        (!requests.is_empty()).then_some(Region { blocks, join, requests })
    }

    fn defer(&self, fork: Block, home: Block, inst: Inst) -> Option<Deferred> {
        let func = self.graph.func;
        let candidates = self.candidates(home);
        if candidates.count > self.threads.div_ceil(WARP_SIZE) {
            return None;
        }
        let is_at_hand = |value| {
            let home = match func.def(value) {
                Def::Result(inst) => self.graph.home[inst],
                Def::Param(block) => Some(block),
                Def::Const(_) => None,
            };
            self.uniformity.is_uniform(value)
                && home.is_some_and(|home| self.dominators.dominates(home, fork))
        };
        let complete =
            |value| Some(Expression::new(func, value, is_at_hand)).filter(|it| it.is_complete);
        // A block without a guard is reached just as its dominator is, if it is that one's only way on.
        let follows_dominator = |block: Block| {
            let above = self.dominators.parent(block).unwrap_or(block);
            cfg::successors(func, above).eq([block])
                || self.uniformity.forks.contains(&(above, Some(block)))
        };
        let steps = self.dominators.ancestors(home).take_while(|&block| block != fork);
        let guard = |block| {
            let (condition, outcome) = self.guard(block)?;
            Some((complete(condition)?, outcome))
        };
        let path = steps.filter(|&block| !follows_dominator(block)).map(guard).collect();
        let arguments =
            func.insts[inst].args.iter().map(|&arg| Argument::new(func, arg, complete(arg)));
        Some(Deferred { inst, candidates, path, arguments: arguments.collect() })
    }
}

/// Where a thread leaves what the others cannot work out of its request.
struct Note {
    record: Record,
    /// Whether the thread has made the request.
    is_made: Var,
}

impl Deferred {
    /// The thread's place among the candidates.
    fn place(&self, b: &mut Builder) -> Value {
        let thread = b.special(Special::ThreadIndex);
        let distance = b.sub(thread, self.candidates.first);
        b.shr_u(distance, self.candidates.step.ilog2())
    }

    fn leave_note(&self, b: &mut Builder, note: &Note, args: &[Value]) {
        let place = self.place(b);
        note.record.write(b, place, &self.arguments, args);
        b.set(note.is_made, true);
    }

    fn serve(&self, b: &mut Builder, target: &Target) -> Note {
        let (op, Candidates { first, step, count }) = (b.func.insts[self.inst].op, self.candidates);
        b.span = b.func.insts[self.inst].span;
        b.func.note("copies", "the block serves an elected thread's request in place", b.span);
        let record = Record::new(b.func, count, Argument::words(&self.arguments));
        let note = Note { record, is_made: b.var(Type::Pred) };
        let thread_at = |b: &mut Builder, place: Value| {
            let distance = b.mul(place, step);
            b.add(distance, first)
        };
        if self.path.is_none() {
            let (place, thread) = (self.place(b), b.special(Special::ThreadIndex));
            let (candidate, is_made) = (thread_at(b, place), b.get(note.is_made));
            let (is_exact, is_in_range) = (b.eq(candidate, thread), b.lt_u(place, count));
            let (is_candidate, tag) = (b.and(is_exact, is_in_range), b.select32(is_made, 1, 0));
            b.if_then(is_candidate, |b| record.set_tag(b, place, tag));
            b.set(note.is_made, false);
            b.synchronize();
        }
        let serve_one = |b: &mut Builder, place: Value| {
            let thread = thread_at(b, place);
            let is_made = match &self.path {
                Some(path) => path.iter().fold(b.pred(true), |all, (condition, outcome)| {
                    let holds = condition.rebuild(b, thread);
                    let leads_here = b.xor(holds, !outcome);
                    b.and(all, leads_here)
                }),
                None => {
                    let tag = record.tag(b, place);
                    b.ne(tag, 0)
                }
            };
            b.if_then(is_made, |b| {
                let args = record.read(b, place, &self.arguments, thread);
                b.inst(op, &args);
            });
            b.synchronize();
        };
        // A load stays in flight only until its own instruction runs again.
        let unrolls = self.path.is_some() && count <= MAX_UNROLLED && target.has_wide_subgroups();
        let places: Vec<Value> = (0..=count).map(|place| b.b32(place)).collect();
        match unrolls {
            true => places[..count as usize].iter().for_each(|&place| serve_one(b, place)),
            false => b.for_range(places[0], places[count as usize], 1, serve_one),
        }
        note
    }
}
