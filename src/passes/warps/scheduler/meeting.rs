//! The part of a round in which the block meets.
//!
//! Between two barriers each thread *publishes* what it waits for. After the second, each *resolves*
//! its own wait from what all have published. Nothing is written again until the next meeting, so a
//! thread that resumes can still read its partners' words. A meeting has only the parts that the
//! kernel's waits need.

use smallvec::smallvec;

use super::barriers::Barriers;
use super::collectives::Collectives;
use super::patience::Standing;
use super::suspend::for_each_word;
use super::wait::{Attendee, Wait};
use crate::ir::memory::{Access, AtomicOp, Scope, Space, status};
use crate::ir::{Builder, Function, Input, Op, Special, Type, Value, Var, mbarrier};
use crate::passes::accesses::status_word;
use crate::passes::warps::exchange::{Exchange, Words, barrier};
use crate::passes::warps::{Machine, writes_global};

/// Something that one thread or more may do in a round. Its word has the last such round.
#[derive(Clone, Copy)]
enum Event {
    Ran,
    /// It has neither exited nor gathered.
    Lives,
    Aborts,
    WaitsForGrid,
    WaitsForPhase,
    Suspends,
}

pub(super) struct Meeting {
    pub can_run: Var,
    pub resume_point: Var,
    wait: Var,
    pub key: Var,
    /// The lanes that took part in a collective, or a barrier's votes.
    pub answer: Var,
    pub barriers: Option<Barriers>,
    round: Var,
    offered: Vec<Var>,

    machine: Machine,
    /// A bit for each wait that the kernel has.
    waits: u32,
    stores_globally: bool,
    /// Whether threads leave their fences to the meeting.
    pub has_fences: bool,
    exchange: Exchange,
    events: Words,
    collectives: Option<Collectives>,
    /// Exchange space starts as zero up to here, which takes in the queue of requests.
    cleared_bytes: u32,
}

impl Meeting {
    /// `points` are the operations at which threads block.
    pub fn new(
        func: &mut Function,
        machine: Machine,
        points: &[Op],
        arrivals: Option<Var>,
    ) -> Self {
        let [resume_point, wait, key, answer, round] = [(); 5].map(|()| func.vars.push(Type::B32));
        let has_collectives = points.iter().any(|op| matches!(op, Op::Collective(_)));
        let has_barriers = points.iter().any(|op| matches!(op, Op::Barrier(_)));
        Self {
            can_run: func.vars.push(Type::Pred),
            resume_point,
            wait,
            key,
            answer,
            round,
            offered: Vec::new(),
            machine,
            waits: 0,
            stores_globally: func.any_op(writes_global),
            has_fences: false,
            exchange: Exchange::new(machine),
            events: Words::new(func, Event::Suspends as u32 + 1),
            collectives: has_collectives.then(|| Collectives::new(func, machine)),
            barriers: has_barriers.then(|| Barriers::new(func, machine, arrivals)),
            cleared_bytes: func.exchange_bytes,
        }
    }

    pub fn wait_for(&mut self, b: &mut Builder, wait: Wait) {
        self.waits |= 1 << wait as u32;
        b.set(self.wait, wait as u32);
    }

    fn has(&self, wait: Wait) -> bool {
        self.waits >> wait as u32 & 1 != 0
    }

    /// Tells the next meeting of an abort, for a thread that will not be there.
    pub fn leave_aborted(&mut self, b: &mut Builder) {
        self.wait_for(b, Wait::Aborted);
        self.events.set(b, Event::Aborts as u32, 1);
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
        let zero = b.b32(0);
        for_each_word(b, self.machine, self.cleared_bytes, |b, at| {
            b.store(Access::weak(Space::Exchange, 4), at, &[zero])
        });
        barrier(b, false);
        b.set(self.can_run, true);
    }

    /// Builds what follows the first barrier. Returns whether the block is done, and how it stands.
    pub fn meet(mut self, b: &mut Builder, first_deadlock: u32) -> (Value, Standing) {
        let [ran, wait, key, round] =
            [self.can_run, self.wait, self.key, self.round].map(|it| b.get(it));
        let own = Attendee { ran, wait, key, round: b.add(round, 1) };
        b.set(self.round, own.round);
        self.publish(b, own);
        let has_passed = self.test_phase(b, own);
        if self.has_fences {
            b.inst(Op::Fence(Scope::Device), &[]);
        }
        let orders_memory =
            self.barriers.is_some() || self.collectives.is_some() || self.has(Wait::Phase);
        barrier(b, self.stores_globally && orders_memory);

        let last_run = self.events.get(b, Event::Ran as u32);
        let (idle_rounds, lives) =
            (b.sub(own.round, last_run), self.happened(b, own, Event::Lives));
        // The first idle round ends the waits that wait for stillness. After a second, none can end.
        // A peer may still complete a phase, until as many dispatches have been idle too.
        let waits_for_peer = self.happened(b, own, Event::WaitsForPhase);
        let mut idle = idle_rounds;
        if self.may_happen(b.func, Event::WaitsForPhase) {
            let resumed = b.input(Input::Resumed);
            let resumed = b.max_u(resumed, 1);
            let idle_dispatches = b.sub(resumed, 1);
            let least = b.min_u(idle_rounds, idle_dispatches);
            idle = b.select(waits_for_peer, least, idle_rounds);
        }
        let (stalled, is_deadlocked, is_settled) = (b.ne(idle, 0), b.gt_u(idle, 1), b.not(lives));
        let is_over = b.or(has_passed, is_settled);
        self.resolve(b, own, stalled, is_over);
        b.if_then(is_deadlocked, |b| self.report_deadlock(b, own, first_deadlock));

        let has_exited = own.waits_for(b, Wait::Exited);
        let (all_exited, mut failed) = (b.and(is_settled, has_exited), is_deadlocked);
        if self.has(Wait::Aborted) {
            let aborted = self.events.get(b, Event::Aborts as u32);
            let aborted = b.ne(aborted, 0);
            failed = b.or(failed, aborted);
        }
        let (has_moved, is_idle) = (b.eq(idle_rounds, 0), b.ne(idle_rounds, 0));
        let (polls, waits_for_peer) =
            (self.happened(b, own, Event::WaitsForGrid), b.and(waits_for_peer, is_idle));
        let standing = Standing {
            has_moved,
            waits_for_others: b.or(polls, waits_for_peer),
            is_spent: self.happened(b, own, Event::Suspends),
        };
        (b.or(all_exited, failed), standing)
    }

    fn may_happen(&self, func: &Function, event: Event) -> bool {
        match event {
            Event::Ran | Event::Lives => true,
            Event::Aborts => self.has(Wait::Aborted),
            Event::WaitsForGrid => self.has(Wait::YieldToGrid),
            Event::WaitsForPhase => self.has(Wait::Phase) && func.peers > 1,
            Event::Suspends => self.has(Wait::Suspend),
        }
    }

    fn happened(&self, b: &mut Builder, own: Attendee, event: Event) -> Value {
        if !self.may_happen(b.func, event) {
            return b.pred(false);
        }
        let last = self.events.get(b, event as u32);
        b.eq(last, own.round)
    }

    fn publish(&mut self, b: &mut Builder, own: Attendee) {
        let events = [
            (Event::Ran, own.ran),
            (Event::Lives, b.gt_u(own.wait, Wait::Gather as u32)),
            (Event::Aborts, own.waits_for(b, Wait::Aborted)),
            (Event::WaitsForGrid, own.waits_for(b, Wait::YieldToGrid)),
            (Event::WaitsForPhase, own.waits_for(b, Wait::Phase)),
            (Event::Suspends, own.waits_for(b, Wait::Suspend)),
        ];
        for (event, happens) in events {
            if self.may_happen(b.func, event) {
                b.if_then(happens, |b| self.events.set(b, event as u32, own.round));
            }
        }
        self.barriers.iter().for_each(|barriers| barriers.publish(b, own));
        if let Some(collectives) = &self.collectives {
            let arrays = self.exchange.arrays(b.func, self.offered.len());
            b.if_then(own.ran, |b| {
                collectives.publish(b, own);
                for (array, &var) in arrays.iter().zip(&self.offered) {
                    let (thread, word) = (b.special(Special::ThreadIndex), b.get(var));
                    array.set(b, thread, word);
                }
            });
        }
    }

    /// Whether the thread waits for a phase that is complete. It must look while no thread runs.
    fn test_phase(&self, b: &mut Builder, own: Attendee) -> Value {
        let never = b.pred(false);
        if !self.has(Wait::Phase) {
            return never;
        }
        let (applies, barrier) = (own.waits_for(b, Wait::Phase), b.and(own.key, !1));
        let test = |b: &mut Builder| smallvec![mbarrier::has_passed(b, barrier, own.key)];
        b.if_else(applies, test, |_| smallvec![never])[0]
    }

    /// Decides whether the thread runs in the next round.
    fn resolve(&self, b: &mut Builder, own: Attendee, stalled: Value, is_over: Value) {
        let waits_one_round = b.ge_u(own.wait, Wait::Arrive as u32);
        let can_run = b.or(waits_one_round, is_over);
        b.set(self.can_run, can_run);
        let decide = |b: &mut Builder, [is_over, answer]: [Value; 2]| {
            let can_run = b.or(is_over, waits_one_round);
            b.set(self.can_run, can_run);
            b.set(self.answer, answer);
        };
        if let Some(barriers) = &self.barriers {
            let applies = own.waits_among(b, Wait::Barrier, Wait::Arrive);
            b.if_then(applies, |b| {
                let decision = barriers.resolve(b, own.key, stalled);
                decide(b, decision);
            });
        }
        if let Some(collectives) = &self.collectives {
            let applies = own.waits_among(b, Wait::Collective, Wait::Converge);
            let decision = collectives.resolve(b, own, applies);
            b.if_then(applies, |b| decide(b, decision));
        }
    }

    fn report_deadlock(&self, b: &mut Builder, own: Attendee, first_deadlock: u32) {
        let (is_waiting, resume_point) =
            (b.ne(own.wait, Wait::Exited as u32), b.get(self.resume_point));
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
