//! Lets a block save its whole state in scratch and stop, to be dispatched again.
//!
//! A block that waits for another cannot count on that one running at the same time. By now the whole
//! block comes to each [`Op::Suspend`] together. It notes the number of that place, and in the
//! next dispatch takes one of the [`routes`] back there.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::patience;
use super::routes::{self, NOWHERE};
use crate::ir::cfg::Cfg;
use crate::ir::memory::{Access, Space, status};
use crate::ir::{Builder, Function, Input, Op, Special, Terminator, Type, Value};
use crate::passes::warps::carry::{self, Crossing};
use crate::passes::warps::exchange::barrier;
use crate::passes::warps::variables::Variables;
use crate::passes::warps::{Machine, insts_with_blocks};
use crate::passes::{exits, ssa};

/// Has the block's threads share out the words of `bytes`.
pub(super) fn for_each_word(
    b: &mut Builder,
    machine: Machine,
    bytes: u32,
    visit: impl FnOnce(&mut Builder, Value),
) {
    let thread = b.special(Special::ThreadIndex);
    let first = b.shl(thread, 2);
    let end = b.b32(bytes);
    b.for_range(first, end, 4 * machine.threads, visit);
}

/// Moves a block's state in one direction, and lays out the scratch as it goes.
#[derive(Clone, Copy)]
struct Transfer {
    machine: Machine,
    saves: bool,
    end: u32,
}

impl Transfer {
    fn reserve(&mut self, bytes: u32) -> Access {
        let access = Access { offset: self.end, ..Access::weak(Space::Scratch, 4) };
        self.end += bytes;
        access
    }

    fn copy(&self, b: &mut Builder, live: (Access, Value), saved: (Access, Value)) {
        let (from, to) = if self.saves { (live, saved) } else { (saved, live) };
        let word = b.load(from.0, from.1);
        b.store(to.0, to.1, &word);
    }

    /// Saves a word of each thread, or restores one in its place.
    fn word(&mut self, b: &mut Builder, word: Value) -> Value {
        let (access, thread) =
            (self.reserve(4 * self.machine.threads), b.special(Special::ThreadIndex));
        let address = b.shl(thread, 2);
        if self.saves {
            b.store(access, address, &[word]);
            return word;
        }
        b.load(access, address)[0]
    }

    fn register(&mut self, b: &mut Builder, value: Value) -> Value {
        match b.ty(value) {
            Type::B32 => self.word(b, value),
            Type::B64 => {
                let [low, high] = [b.low(value), b.high(value)].map(|half| self.word(b, half));
                b.pack(low, high)
            }
            Type::Pred => {
                let word = b.select32(value, 1, 0);
                let word = self.word(b, word);
                b.ne(word, 0)
            }
        }
    }

    /// Moves all memory and the registers in `values`, and returns those.
    fn state(&mut self, b: &mut Builder, values: &[Value]) -> Vec<Value> {
        // The memory that a cluster shares is in scratch already.
        let shared_bytes = if b.func.peers > 1 { 0 } else { b.func.shared_bytes };
        for (space, bytes) in
            [(Space::Shared, shared_bytes), (Space::Exchange, b.func.exchange_bytes)]
        {
            if bytes > 0 {
                let (live, saved) = (Access::weak(space, 4), self.reserve(bytes));
                for_each_word(b, self.machine, bytes, |b, at| {
                    self.copy(b, (live, at), (saved, at))
                });
            }
        }
        let local_bytes = b.func.local_bytes;
        if local_bytes > 0 {
            let saved = self.reserve(local_bytes * self.machine.threads);
            b.fold(local_bytes / 4, &[], |b, word, _| {
                let (row, thread) =
                    (b.mul(word, self.machine.threads), b.special(Special::ThreadIndex));
                let index = b.add(row, thread);
                let (local, at) = (b.shl(word, 2), b.shl(index, 2));
                self.copy(b, (Access::weak(Space::Local, 4), local), (saved, at));
                smallvec![]
            });
        }
        values.iter().map(|&value| self.register(b, value)).collect()
    }
}

/// The entry block must be from [`hoist_invariants`].
pub(super) fn run(func: &mut Function, machine: Machine) {
    func.note("warp form", "blocks suspend while they wait for others", func.span);
    let (done, entry) = (exits::unify(func), func.entry);
    let mut homes = FxHashMap::default();
    for (block, inst) in insts_with_blocks(func, &Cfg::new(func)) {
        homes.extend((func.insts[inst].op == Op::Suspend).then_some((inst, block)));
    }
    let mut points = EntitySet::new();
    points.extend(homes.keys().copied());
    let (mut crossings, mut variables) = (carry::crossings(func, &points), Variables::default());
    let routes =
        routes::find(func, &crossings.iter().map(|it| homes[&it.point]).collect::<Vec<_>>());

    let invariants = func.blocks[entry].insts.iter().flat_map(|&it| &func.insts[it].results);
    let mut is_invariant = EntitySet::new();
    is_invariant.extend(invariants.copied());
    for Crossing { values, .. } in &mut crossings {
        values.retain(|&value| !is_invariant.contains(value));
        values.iter().for_each(|&value| _ = variables.add(func, value));
    }
    variables.install(func);

    let mut layout = Transfer { machine, saves: true, end: func.scratch_bytes };
    let (place, zero) = (layout.reserve(4), func.constant(Type::B32, 0));
    let mut resumptions = Vec::new();
    for (number, Crossing { point, values }) in (NOWHERE + 1..).zip(crossings) {
        let (home, resumed) = (homes[&point], func.add_block());
        let insts = &mut func.blocks[home].insts;
        let index = insts.iter().position(|&inst| inst == point).expect("it is in its block");
        let rest = insts.split_off(index).split_off(1);
        let onward = std::mem::take(&mut func.blocks[home].terminator);

        let (mut b, mut save) = (Builder::new(func, home), layout);
        barrier(&mut b, false);
        let current: Vec<Value> = values.iter().map(|&it| variables.read(&mut b, it)).collect();
        save.state(&mut b, &current);
        let number = b.b32(number);
        b.store(place, zero, &[number]);
        b.func.scratch_bytes = b.func.scratch_bytes.max(save.end.next_multiple_of(16));

        b.block = resumed;
        let blanks: Vec<Value> = values.iter().map(|&it| b.like(it, 0)).collect();
        let restored = Transfer { saves: false, ..layout }.state(&mut b, &blanks);
        values.iter().zip(restored).for_each(|(&it, kept)| variables.write(&mut b, it, kept));
        barrier(&mut b, false);
        b.func.blocks[b.block].insts.extend(rest);
        b.terminate(onward);
        resumptions.push(resumed);
    }

    let mut b = Builder::new(func, done);
    let finished = b.b32(NOWHERE);
    b.store(place, zero, &[finished]);
    if b.func.peers > 1 {
        let moved = b.b32(status::MOVED);
        patience::report(&mut b, moved);
    }

    let (kernel, resuming) =
        (b.func.blocks[entry].terminator.edges()[0].clone(), b.func.add_block());
    b.block = entry;
    let is_resumed = b.input(Input::Resumed);
    let is_resumed = b.ne(is_resumed, 0);
    b.branch(is_resumed, resuming, kernel);
    b.block = resuming;
    let number = b.load(place, zero)[0];
    routes::build(&mut b, number, routes.into_iter().zip(resumptions).collect());
    ssa::repair(func);
}

/// Moves what the kernel's first blocks compute from the thread and the launch alone into a new entry
/// block. A block that resumes computes it again, and so need not save it.
pub(super) fn hoist_invariants(func: &mut Function) {
    let (cfg, hoisted) = (Cfg::new(func), func.add_block());
    let mut invariant = EntitySet::new();
    let mut next = Some(func.entry);
    while let Some(block) = next {
        for inst in std::mem::take(&mut func.blocks[block].insts) {
            let data = &func.insts[inst];
            let is_known = |&arg: &Value| func.as_const(arg).is_some() || invariant.contains(arg);
            let moves = data.op.is_pure() && data.args.iter().all(is_known);
            if moves {
                invariant.extend(data.results.iter().copied());
            }
            func.blocks[if moves { hoisted } else { block }].insts.push(inst);
        }
        next = match &func.blocks[block].terminator {
            Terminator::Jump(edge) if cfg.predecessors[edge.block].len() == 1 => Some(edge.block),
            _ => None,
        };
    }
    let kernel = std::mem::replace(&mut func.entry, hoisted);
    Builder::new(func, hoisted).jump(kernel);
}
