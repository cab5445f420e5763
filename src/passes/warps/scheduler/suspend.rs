//! Lets a block save its whole state in scratch and stop, to be dispatched again.
//!
//! A block that waits for another cannot count on that one running at the same time. Between rounds
//! of the scheduler, a thread's registers are just the parameters of the loop's header.

use smallvec::smallvec;

use crate::ir::memory::{Access, Space};
use crate::ir::{Block, Builder, Edge, Function, Input, Special, Terminator, Type, Value};
use crate::passes::warps::Machine;
use crate::passes::warps::exchange::barrier;

pub(super) struct Blocks {
    /// Jumps to the header for the first round.
    pub preheader: Block,
    /// Jumps to the header where the block should stop instead.
    pub suspended: Block,
    /// Where the block has finished.
    pub done: Block,
}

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

pub(super) fn run(func: &mut Function, machine: Machine, blocks: &Blocks) {
    func.note("warp form", "blocks suspend while they wait for others", func.span);
    let edge_from = |block: Block| func.blocks[block].terminator.edges()[0].clone();
    let (first_round, next_round) = (edge_from(blocks.preheader), edge_from(blocks.suspended));
    let mut layout = Transfer { machine, saves: true, end: func.scratch_bytes };
    let is_unfinished = layout.reserve(4);
    let mut restore = Transfer { saves: false, ..layout };

    let mut b = Builder::new(func, blocks.suspended);
    let (zero, one) = (b.b32(0), b.b32(1));
    layout.state(&mut b, &next_round.args);
    b.store(is_unfinished, zero, &[one]);
    b.terminate(Terminator::Exit);
    b.block = blocks.done;
    b.store(is_unfinished, zero, &[zero]);

    b.block = blocks.preheader;
    let [resumed, unfinished, finished] = [(); 3].map(|()| b.func.add_block());
    let is_resumed = b.input(Input::Resumed);
    let is_resumed = b.ne(is_resumed, 0);
    b.branch(is_resumed, resumed, first_round.clone());
    b.block = resumed;
    let flag = b.load(is_unfinished, zero)[0];
    let flag = b.ne(flag, 0);
    b.branch(flag, unfinished, finished);
    b.block = unfinished;
    let args = restore.state(&mut b, &first_round.args);
    barrier(&mut b, false);
    b.jump(Edge { args, ..first_round });
    func.scratch_bytes = layout.end.next_multiple_of(16);
}
