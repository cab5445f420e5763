//! Keeps every access inside its buffer or array, and reports those that would have left it.
//!
//! A check costs no branch: a failed one redirects the access to a harmless place and notes a fault
//! code in a variable, which the thread reports when it exits. Straight-line code so stays straight,
//! and the driver can still issue its loads together.

mod arrays;
mod global;
mod roots;
mod terms;

use super::facts::Facts;
use super::loop_exits::LoopExits;
use super::{exits, ssa};
use crate::ir::asynchronous::Async;
use crate::ir::heap::HeapShape;
use crate::ir::{Block, Builder, FaultKind, Function, Op, Terminator, Type, Value, Var, cfg};
use crate::target::Target;

/// Returns the number of the heap window that each slot must hold.
pub fn run(func: &mut Function, threads: u32, heap: &HeapShape, target: &Target) -> Vec<u16> {
    let facts = Facts::new(func, threads);
    // After a failed check a load gives rubbish, on which such a loop might never end.
    let exits = LoopExits::new(func);
    let unbounded: Vec<Block> =
        exits.headers().filter(|&header| !exits.deciding_reads(header).is_empty()).collect();

    let faults = Faults { first: func.vars.push(Type::B32) };
    let known_faults = func.faults.len();
    arrays::run(func, &facts, faults);
    let windows = global::run(func, &facts, faults, heap, target);
    if func.faults.len() > known_faults {
        faults.start(func);
        faults.guard_loops(func, &unbounded);
        let exit = exits::unify(func);
        faults.report(&mut Builder::new(func, exit));
        // The arm that serves requests will not lead to the exit.
        Builder::rewrite(func, |b, _, inst| {
            if inst.op == Op::Async(Async::Served) {
                faults.report(b);
            }
            None
        });
        ssa::run(func);
    }
    windows
}

/// A thread's record of failed checks.
#[derive(Clone, Copy)]
struct Faults {
    /// The lowest code noted, which is most often the first, or [`Self::NONE`].
    first: Var,
}

impl Faults {
    const NONE: u32 = u32::MAX;

    fn start(self, func: &mut Function) {
        let entry = func.add_block();
        let old_entry = std::mem::replace(&mut func.entry, entry);
        let mut b = Builder::new(func, entry);
        b.set(self.first, Self::NONE);
        b.jump(old_entry);
    }

    fn note_unless(self, b: &mut Builder, passed: Value, kind: FaultKind) {
        let (first, code) = (b.get(self.first), b.func.add_fault(kind, b.span));
        let lowest = b.min_u(first, code);
        let first = b.select(passed, first, lowest);
        b.set(self.first, first);
    }

    fn noted(self, b: &mut Builder) -> (Value, Value) {
        let code = b.get(self.first);
        (b.ne(code, Self::NONE), code)
    }

    /// Keeps a thread that has failed a check out of these loops, or from going round them again.
    fn guard_loops(self, func: &mut Function, headers: &[Block]) {
        let exits = LoopExits::new(func);
        let notes = |&block: &Block| {
            func.blocks[block].insts.iter().any(|&it| func.insts[it].op == Op::SetVar(self.first))
        };
        let guarded = |&header: &Block| {
            let (has_checks, mut from) =
                (exits.members[header].iter().any(notes), exits.cfg.predecessors[header].clone());
            from.retain(|from| exits.cfg.is_back_edge(*from, header) == has_checks);
            (header, from)
        };
        for (header, from) in headers.iter().map(guarded).collect::<Vec<_>>() {
            let block = cfg::split_edges(func, &from, header);
            self.abort_if_noted(func, block);
        }
    }

    fn report(self, b: &mut Builder) {
        let (noted, code) = self.noted(b);
        b.if_then(noted, |b| drop(b.inst(Op::Fault, &[code])));
    }

    fn abort_if_noted(self, func: &mut Function, block: Block) {
        let onward = func.blocks[block].terminator.edges()[0].clone();
        let failed = func.add_block();
        let mut b = Builder::new(func, block);
        let (noted, code) = self.noted(&mut b);
        b.branch(noted, failed, onward);
        b.block = failed;
        b.inst(Op::Fault, &[code]);
        b.terminate(Terminator::Abort);
    }
}

/// Whether the value is known to be a multiple of `bytes`, a power of two.
fn is_aligned(facts: &Facts, value: Value, bytes: u8) -> bool {
    facts.zeros(value).trailing_ones() >= bytes.ilog2()
}
