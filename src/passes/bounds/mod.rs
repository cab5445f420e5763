//! Keeps every access inside its buffer or array, and reports those that would have left it.
//!
//! A check costs no branch: a failed one redirects the access to a harmless place and notes a fault
//! code in a variable, which the thread reports when it exits. Straight-line code so stays straight,
//! and the driver can still issue its loads together.

mod arrays;
mod global;
mod loops;
mod reach;
mod roots;
mod terms;

use self::reach::{Prover, Walks};
use super::facts::Facts;
use super::{Shape, exits, ssa};
use crate::ir::asynchronous::Async;
use crate::ir::heap::Rooms;
use crate::ir::{Builder, FaultKind, Function, Op, Type, Value, Var};
use crate::target::Target;

/// Returns the number of the heap window that each slot must hold, and the room that pointers need.
pub fn run(func: &mut Function, threads: u32, shape: &Shape, target: &Target) -> (Vec<u16>, Rooms) {
    let walks = if shape.rooms.is_empty() { Walks::default() } else { Walks::measure(func) };
    let mut facts = Facts::new(func, threads);
    let guards = loops::Guards::plan(func, &facts);
    let faults = Faults { code: func.vars.push(Type::B32) };
    let known_faults = func.faults.len();
    arrays::run(func, &facts, faults);
    facts.update(func);
    let mut prover = Prover { facts: &facts, shape, walks, needed: Rooms::new() };
    let windows = global::run(func, &mut prover, faults, target);
    if func.faults.len() > known_faults {
        faults.start(func);
        guards.build(func, faults);
        let exit = exits::unify(func);
        faults.report(&mut Builder::new(func, exit));
        // The arm that serves requests will not lead to the exit.
        let is_served = |op| matches!(op, Op::Async(Async::Served));
        Builder::rewrite_where(func, is_served, |b, _, _| {
            faults.report(b);
            None
        });
        ssa::run(func);
    }
    (windows, prover.needed)
}

/// A thread's record of failed checks.
#[derive(Clone, Copy)]
struct Faults {
    /// The code of a failed check, or [`Self::NONE`].
    code: Var,
}

impl Faults {
    const NONE: u32 = u32::MAX;

    fn start(self, func: &mut Function) {
        let entry = func.add_block();
        let old_entry = std::mem::replace(&mut func.entry, entry);
        let mut b = Builder::new(func, entry);
        b.set(self.code, Self::NONE);
        b.jump(old_entry);
    }

    fn note_unless(self, b: &mut Builder, passed: Value, kind: FaultKind) {
        let (noted, code) = (b.get(self.code), b.func.add_fault(kind, b.span));
        let noted = b.select(passed, noted, code);
        b.set(self.code, noted);
    }

    /// For a check on a pointer, which may be rubbish from a load that failed: that one's code stays.
    fn note_first_unless(self, b: &mut Builder, passed: Value, kind: FaultKind) {
        let (noted, code) = (b.get(self.code), b.func.add_fault(kind, b.span));
        let earliest = b.min_u(noted, code);
        let noted = b.select(passed, noted, earliest);
        b.set(self.code, noted);
    }

    fn report(self, b: &mut Builder) {
        let (noted, code) = self.noted(b);
        b.if_then(noted, |b| drop(b.inst(Op::Fault, &[code])));
    }

    fn noted(self, b: &mut Builder) -> (Value, Value) {
        let code = b.get(self.code);
        (b.ne(code, Self::NONE), code)
    }
}

/// Whether the value is known to be a multiple of `bytes`, a power of two.
fn is_aligned(facts: &Facts, value: Value, bytes: u8) -> bool {
    facts.zeros(value).trailing_ones() >= bytes.ilog2()
}
