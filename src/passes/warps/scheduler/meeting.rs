//! The part of a round in which the block meets.
//!
//! Between two barriers each thread *publishes* what it waits for. After the second, each *resolves*
//! its own wait from what all have published. Nothing is written again until the next meeting, so a
//! thread that resumes can still read its partners' words.

use smallvec::smallvec;

use super::barriers::Barriers;
use super::suspend::for_each_word;
use crate::ir::asynchronous::Async;
use crate::ir::memory::{Access, AtomicOp, Scope, Space, status};
use crate::ir::sync::WARP_SIZE;
use crate::ir::{Builder, Function, Op, Special, Type, Value, Values, Var, mbarrier};
use crate::passes::accesses::status_word;
use crate::passes::warps::exchange::{Exchange, Words, barrier, warp_index};
use crate::passes::warps::{Machine, lanes, writes_global};

/// The rounds that a block spends waiting for other blocks before it makes way for them.
const PATIENCE: u32 = 512;
/// The rounds between suspensions, when they are forced.
const FORCED_PATIENCE: u32 = 4;

/// What a thread waits for. Its *key* says more.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Exited,
    Aborted,
    /// For the lanes in the key to wait with the same key.
    Collective,
    /// For its warp to stand still, with no lane at a lower key.
    Converge,
    /// For an mbarrier, whose address is the key, to leave the phase with the key's low bit.
    Phase,
    /// The key is a request, as [`Barriers`] reads it.
    Barrier,
    /// The same, for one round only.
    Arrive,
    /// For one round.
    Yield,
    /// For one round, in a loop that may be waiting for another block.
    YieldToGrid,
}

/// The words of [`Meeting::block`].
#[derive(Clone, Copy)]
enum BlockWord {
    ExitedWarps,
    Aborted,
    /// The last round in which a thread ran.
    LastRun,
    /// The last round in which a thread waited for another block.
    LastGridWait,
}

pub(super) struct Outcome {
    pub is_done: Value,
    pub should_suspend: Value,
}

pub(super) struct Meeting {
    pub can_run: Var,
    pub resume_point: Var,
    pub wait: Var,
    pub key: Var,
    /// The lanes that took part in a collective, or a barrier's votes.
    pub answer: Var,
    round: Var,
    /// Rounds spent waiting for other blocks.
    waited: Var,
    offered: Vec<Var>,

    machine: Machine,
    orders_global: bool,
    has_fences: bool,
    has_mbarriers: bool,
    exchange: Exchange,
    block: Words,
    /// For each warp, how many lanes have exited, and the last round in which one moved on.
    exited_lanes: Words,
    last_move: Words,
    /// For each thread, its wait and its key. Only collectives need them.
    states: Option<[Words; 2]>,
    barriers: Option<Barriers>,
}

/// Whether `wait` is one of the waits from `first` through `last`.
fn is_among(b: &mut Builder, wait: Value, first: Wait, last: Wait) -> Value {
    let place = b.sub(wait, first as u32);
    b.le_u(place, last as u32 - first as u32)
}

impl Meeting {
    pub fn new(func: &mut Function, machine: Machine) -> Self {
        let [resume_point, wait, key, answer, round, waited] =
            [(); 6].map(|()| func.vars.push(Type::B32));
        let has_collectives = func.any_op(|op| matches!(op, Op::Collective(_)));
        let has_barriers = func.any_op(|op| matches!(op, Op::Barrier(_)));
        Self {
            can_run: func.vars.push(Type::Pred),
            resume_point,
            wait,
            key,
            answer,
            round,
            waited,
            offered: Vec::new(),
            machine,
            orders_global: func.any_op(writes_global),
            has_fences: func.any_op(|op| matches!(op, Op::Fence(_))),
            has_mbarriers: func.any_op(|op| op == Op::Async(Async::Await)),
            exchange: Exchange::new(machine),
            block: Words::new(func, 4),
            exited_lanes: Words::new(func, machine.warps()),
            last_move: Words::new(func, machine.warps()),
            states: has_collectives
                .then(|| [(); 2].map(|()| Words::new(func, machine.warps() * WARP_SIZE))),
            barriers: has_barriers.then(|| Barriers::new(func, machine)),
        }
    }

    /// Notes the thread count of the barrier that the thread is about to wait at.
    pub fn expect_threads(&self, b: &mut Builder, count: Value) {
        self.barriers.iter().for_each(|barriers| b.set(barriers.count, count));
    }

    /// Keeps words for the next meeting to publish, and returns the arrays that they will be in.
    pub fn offer(&mut self, b: &mut Builder, words: &[Value]) -> Vec<Words> {
        while self.offered.len() < words.len() {
            self.offered.push(b.var(Type::B32));
        }
        self.offered.iter().zip(words).for_each(|(&var, &word)| b.set(var, word));
        self.exchange.arrays(b.func, words.len()).to_vec()
    }

    /// Clears the shared state. A lane that does not exist then counts as exited.
    pub fn start(&self, b: &mut Builder) {
        let (zero, bytes) = (b.b32(0), b.func.exchange_bytes);
        for_each_word(b, self.machine, bytes, |b, at| {
            b.store(Access::weak(Space::Exchange, 4), at, &[zero])
        });
        barrier(b, false);
        b.set(self.can_run, true);
    }

    /// Builds what follows the first barrier.
    pub fn meet(
        mut self,
        b: &mut Builder,
        first_deadlock: u32,
        fences_here: bool,
        forced: bool,
    ) -> Outcome {
        let round = b.get(self.round);
        let round = b.add(round, 1);
        b.set(self.round, round);
        self.publish(b, round);
        let has_passed = self.test_phase(b);
        if fences_here && self.has_fences {
            b.inst(Op::Fence(Scope::Device), &[]);
        }
        barrier(b, self.orders_global);

        let [exited_warps, aborted, last_run, last_grid_wait] = [
            BlockWord::ExitedWarps,
            BlockWord::Aborted,
            BlockWord::LastRun,
            BlockWord::LastGridWait,
        ]
        .map(|word| self.block.get(b, word as u32));
        let idle_rounds = b.sub(round, last_run);
        let stalled = b.ne(idle_rounds, 0);
        self.resolve(b, round, exited_warps, stalled, has_passed);

        // The first idle round ends the waits that wait for stillness. After a second, none can end.
        let is_deadlocked = b.gt_u(idle_rounds, 1);
        b.if_then(is_deadlocked, |b| self.report_deadlock(b, first_deadlock));
        let (all_exited, aborted) = (b.eq(exited_warps, self.machine.warps()), b.ne(aborted, 0));
        let failed = b.or(aborted, is_deadlocked);

        let (waited, waits_for_grid) = (b.get(self.waited), b.eq(last_grid_wait, round));
        let counts = b.or(waits_for_grid, forced);
        let step = b.select32(counts, 1, 0);
        let waited = b.add(waited, step);
        let should_suspend = b.eq(waited, if forced { FORCED_PATIENCE } else { PATIENCE });
        let waited = b.select32(should_suspend, 0, waited);
        b.set(self.waited, waited);
        Outcome { is_done: b.or(all_exited, failed), should_suspend }
    }

    fn publish(&mut self, b: &mut Builder, round: Value) {
        let (ran, wait, key) = (b.get(self.can_run), b.get(self.wait), b.get(self.key));
        let (thread, warp) = (b.special(Special::ThreadIndex), warp_index(b));
        if let Some(barriers) = &self.barriers {
            let at_barrier = is_among(b, wait, Wait::Barrier, Wait::Arrive);
            let arrived = b.and(ran, at_barrier);
            barriers.publish(b, arrived, key);
        }
        let arrays = self.exchange.arrays(b.func, self.offered.len()).to_vec();
        b.if_then(ran, |b| {
            self.block.set(b, BlockWord::LastRun as u32, round);
            for (array, &var) in self
                .states
                .iter()
                .flatten()
                .chain(&arrays)
                .zip([self.wait, self.key].iter().chain(&self.offered))
            {
                let word = b.get(var);
                array.set(b, thread, word);
            }
            let moved = b.lt_u(wait, Wait::Yield as u32);
            b.if_then(moved, |b| self.last_move.set(b, warp, round));
            let waits_for_grid = b.eq(wait, Wait::YieldToGrid as u32);
            b.if_then(waits_for_grid, |b| self.block.set(b, BlockWord::LastGridWait as u32, round));
            let aborted = b.eq(wait, Wait::Aborted as u32);
            b.if_then(aborted, |b| self.block.set(b, BlockWord::Aborted as u32, 1));
            let exited = b.eq(wait, Wait::Exited as u32);
            b.if_then(exited, |b| {
                let (earlier, lanes) =
                    (self.exited_lanes.increment(b, warp), lanes::existing(b, self.machine));
                let (count, lanes) = (b.add(earlier, 1), b.count_ones(lanes));
                let is_last = b.eq(count, lanes);
                b.if_then(is_last, |b| _ = self.block.increment(b, BlockWord::ExitedWarps as u32));
            });
        });
    }

    /// Whether the thread waits for a phase that is complete. It must look while no thread runs.
    fn test_phase(&self, b: &mut Builder) -> Value {
        let never = b.pred(false);
        if !self.has_mbarriers {
            return never;
        }
        let (wait, key) = (b.get(self.wait), b.get(self.key));
        let (applies, barrier) = (b.eq(wait, Wait::Phase as u32), b.and(key, !1));
        let test = |b: &mut Builder| smallvec![mbarrier::has_passed(b, barrier, key)];
        b.if_else(applies, test, |_| smallvec![never])[0]
    }

    /// Decides whether the thread runs in the next round.
    fn resolve(
        &self,
        b: &mut Builder,
        round: Value,
        exited_warps: Value,
        stalled: Value,
        has_passed: Value,
    ) {
        let (wait, key) = (b.get(self.wait), b.get(self.key));
        let waits_one_round = b.ge_u(wait, Wait::Arrive as u32);
        let is_over = b.or(waits_one_round, has_passed);
        b.set(self.can_run, is_over);
        let mut decide = |first, last, decision: &dyn Fn(&mut Builder) -> Values| {
            let applies = is_among(b, wait, first, last);
            b.if_then(applies, |b| {
                let decided = decision(b);
                let can_run = b.or(decided[0], waits_one_round);
                b.set(self.can_run, can_run);
                b.set(self.answer, decided[1]);
            });
        };
        if let Some(barriers) = &self.barriers {
            decide(Wait::Barrier, Wait::Arrive, &|b| {
                barriers.resolve(b, key, exited_warps, stalled)[..].into()
            });
        }
        if let Some([waits, keys]) = self.states {
            decide(Wait::Collective, Wait::Converge, &|b| {
                let [live, same, earlier] = lanes::select_lanes(b, |b, lane| {
                    let (their_wait, their_key) = (waits.of_lane(b, lane), keys.of_lane(b, lane));
                    let is_alike = b.eq(their_wait, wait);
                    let (is_equal, is_lower) = (b.eq(their_key, key), b.lt_u(their_key, key));
                    [
                        b.ne(their_wait, Wait::Exited as u32),
                        b.and(is_alike, is_equal),
                        b.and(is_alike, is_lower),
                    ]
                });
                let (awaited, absent) = (b.and(key, live), b.not(same));
                let missing = b.and(awaited, absent);
                let warp = warp_index(b);
                let last_move = self.last_move.get(b, warp);
                let (is_still, is_first) = (b.ne(last_move, round), b.eq(earlier, 0));
                let (has_converged, is_complete) = (b.and(is_still, is_first), b.eq(missing, 0));
                let converges = b.eq(wait, Wait::Converge as u32);
                smallvec![
                    b.select(converges, has_converged, is_complete),
                    b.select(converges, same, awaited)
                ]
            });
        }
    }

    fn report_deadlock(&self, b: &mut Builder, first_deadlock: u32) {
        let (wait, resume_point) = (b.get(self.wait), b.get(self.resume_point));
        let is_waiting = b.ne(wait, Wait::Exited as u32);
        b.if_then(is_waiting, |b| {
            let place = b.sub(resume_point, 1);
            let code = b.add(place, first_deadlock);
            b.inst(Op::Fault, &[code]);
            let has_bit = b.lt_u(place, 32 * status::DEADLOCK.len() as u32);
            b.if_then(has_bit, |b| {
                let (word, shift, one) = (b.shr_u(place, 5), b.and(place, 31), b.b32(1));
                let (address, bit) = (b.shl(word, 2), b.shl(one, shift));
                b.atomic(AtomicOp::Or, status_word(status::DEADLOCK.start), address, &[bit]);
            });
        });
    }
}
