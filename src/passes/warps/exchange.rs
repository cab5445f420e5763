//! Collectives through workgroup memory, in code that the whole block runs together.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::{Machine, lanes};
use crate::ir::memory::{Access, AtomicOp, Space};
use crate::ir::sync::{Barrier, Collective, SubgroupOp, WARP_SIZE};
use crate::ir::{Builder, Function, Inst, Op, Operand, Special, Value, Values, cfg};

/// An array of words in the compiler's own shared memory.
#[derive(Clone, Copy)]
pub(in crate::passes) struct Words(Access);

impl Words {
    pub fn new(func: &mut Function, count: u32) -> Self {
        let access = Access { offset: func.exchange_bytes, ..Access::weak(Space::Exchange, 4) };
        func.exchange_bytes += 4 * count;
        Self(access)
    }

    fn address(b: &mut Builder, index: impl Operand) -> Value {
        let index = b.b32(index);
        b.shl(index, 2)
    }

    pub fn get(self, b: &mut Builder, index: impl Operand) -> Value {
        let address = Self::address(b, index);
        b.load(self.0, address)[0]
    }

    pub fn set(self, b: &mut Builder, index: impl Operand, value: impl Operand) {
        let (address, value) = (Self::address(b, index), b.b32(value));
        b.store(self.0, address, &[value]);
    }

    /// Adds one atomically, and returns the old value.
    pub fn increment(self, b: &mut Builder, index: impl Operand) -> Value {
        let (address, one) = (Self::address(b, index), b.b32(1));
        b.atomic(AtomicOp::Add, self.0, address, &[one])
    }

    /// Reads the word of a lane in the caller's warp, from an array that has one for each thread.
    pub fn of_lane(self, b: &mut Builder, lane: Value) -> Value {
        let thread = b.special(Special::ThreadIndex);
        let first = b.and(thread, !(WARP_SIZE - 1));
        let index = b.or(first, lane);
        self.get(b, index)
    }
}

pub(super) fn barrier(b: &mut Builder, global: bool) {
    b.inst(Op::Subgroup(SubgroupOp::WorkgroupBarrier { global }), &[]);
}

/// Keeps a thread that is not active out of the result of a barrier or collective that it runs.
pub(super) fn exclude_idle(b: &mut Builder, inst: Inst, is_active: Value) {
    const BALLOT: Op = Op::Collective(Collective::Ballot);
    let (mut data, full) = (b.func.insts[inst].clone(), b.b32(u32::MAX));
    match data.op {
        Op::Barrier(Barrier::Count) | BALLOT => {
            let vote = data.args.len() - 1;
            data.args[vote] = b.and(data.args[vote], is_active);
        }
        Op::Collective(Collective::ActiveMask) => {
            (data.op, data.args) = (BALLOT, smallvec![full, is_active]);
        }
        Op::Collective(Collective::Match | Collective::Reduce(_)) => {
            let active = b.value(BALLOT, &[full, is_active]);
            data.args[0] = b.and(data.args[0], active);
        }
        _ => {}
    }
    b.func.insts[inst] = data;
}

/// The arrays that all such collectives share.
pub(super) struct Exchange {
    machine: Machine,
    published: Vec<Words>,
    counter: Option<Words>,
    votes: Option<Words>,
    turns: FxHashMap<Inst, Turn>,
}

/// A run of shuffles uses two arrays in turn, so that only the last needs a second barrier.
#[derive(Clone, Copy)]
struct Turn {
    array: usize,
    is_last: bool,
}

impl Exchange {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            published: Vec::new(),
            counter: None,
            votes: None,
            turns: FxHashMap::default(),
        }
    }

    /// Finds the runs among the collectives that `uses_exchange` picks.
    pub fn find_runs(&mut self, func: &Function, uses_exchange: impl Fn(Inst) -> bool) {
        let is_shuffle = |inst: Inst| func.insts[inst].op == Op::Collective(Collective::Shuffle);
        for block in cfg::reverse_postorder(func) {
            let mut insts = func.blocks[block].insts.clone();
            insts.retain(|&it| matches!(func.insts[it].op, Op::Collective(_)) && uses_exchange(it));
            for run in insts.split(|&inst| !is_shuffle(inst)) {
                let turn =
                    |index: usize| Turn { array: index % 2, is_last: index + 1 == run.len() };
                self.turns.extend(run.iter().enumerate().map(|(index, &inst)| (inst, turn(index))));
            }
        }
    }

    /// The first `count` arrays that have a word for each thread.
    pub fn arrays(&mut self, func: &mut Function, count: usize) -> &[Words] {
        while self.published.len() < count {
            self.published.push(Words::new(func, self.machine.warps() * WARP_SIZE));
        }
        &self.published[..count]
    }

    pub fn collective(
        &mut self,
        b: &mut Builder,
        inst: Inst,
        op: Collective,
        args: &[Value],
        global: bool,
    ) -> Values {
        if op == Collective::Sync {
            barrier(b, global);
            return Values::new();
        }
        let Turn { array: first, is_last } =
            self.turns.get(&inst).copied().unwrap_or(Turn { array: 0, is_last: true });
        let (words, thread) = (lanes::published(b, op, args), b.special(Special::ThreadIndex));
        let participants = match op {
            Collective::Shuffle | Collective::Mma(_) | Collective::Distribute(_) => args[0],
            _ => {
                let existing = lanes::existing(b, self.machine);
                b.and(existing, args[0])
            }
        };
        if op == Collective::Ballot {
            let warp = b.warp();
            let [votes] = self.ballots(b, args[1], [warp]);
            return smallvec![b.and(votes, participants)];
        }
        let arrays = &self.arrays(b.func, first + words.len())[first..];
        arrays.iter().zip(words).for_each(|(array, word)| array.set(b, thread, word));
        barrier(b, false);
        let results = lanes::results(b, op, args, participants, &|b, word, lane| {
            arrays[word].of_lane(b, lane)
        });
        if is_last {
            barrier(b, false);
        }
        results
    }

    /// The votes of these warps. Each lane flips its bit of its warp's word, which so needs no clearing.
    pub fn ballots<const N: usize>(
        &mut self,
        b: &mut Builder,
        predicate: Value,
        warps: [Value; N],
    ) -> [Value; N] {
        let votes = *self.votes.get_or_insert_with(|| Words::new(b.func, self.machine.warps()));
        let (warp, lane, vote) = (b.warp(), b.lane(), b.select32(predicate, 1, 0));
        let (address, bit) = (Words::address(b, warp), b.shl(vote, lane));
        let before = warps.map(|warp| votes.get(b, warp));
        barrier(b, false);
        b.atomic(AtomicOp::Xor, votes.0, address, &[bit]);
        barrier(b, false);
        std::array::from_fn(|index| {
            let after = votes.get(b, warps[index]);
            b.xor(after, before[index])
        })
    }

    /// A barrier that counts the threads whose predicate holds.
    pub fn count(&mut self, b: &mut Builder, predicate: Value, global: bool) -> Value {
        let counter = *self.counter.get_or_insert_with(|| Words::new(b.func, 1));
        // The counter only grows, so it needs no clearing: the count is the difference.
        let before = counter.get(b, 0);
        barrier(b, false);
        b.if_then(predicate, |b| _ = counter.increment(b, 0));
        barrier(b, global);
        let after = counter.get(b, 0);
        b.sub(after, before)
    }
}
