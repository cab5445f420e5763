//! The part of a round in which the block meets.
//!
//! Each thread *publishes* what it waits for. After a barrier, each *resolves* its own wait from what
//! all have published. A meeting has only the parts that its region's waits need.
//!
//! Where threads only yield, they publish nothing but [`Event`]s, whose words take turns. Any other
//! meeting starts with a barrier too, so that a thread that resumes can still read its partners' words.

use smallvec::smallvec;

use super::barriers::Barriers;
use super::collectives::Collectives;
use super::patience::Standing;
use super::service::Service;
use super::suspend::for_each_word;
use super::wait::{Attendee, Wait};
use crate::ir::memory::{Access, AtomicOp, Scope, Space, status};
use crate::ir::{Builder, FaultKind, Function, Input, Op, Special, Type, Value, Var, mbarrier};
use crate::passes::accesses::status_word;
use crate::passes::warps::exchange::{Exchange, Words, barrier};
use crate::passes::warps::{Machine, writes_global};

/// Something that one thread or more may do in a round. It has a word for even rounds and one for
/// odd ones, each with the last such round.
#[derive(Clone, Copy)]
enum Event {
    /// It has neither exited nor gathered.
    Lives,
    Aborts,
    WaitsForGrid,
    WaitsForPhase,
    Suspends,
}

/// What all of a kernel's meetings share. It starts as zero, so a lane that does not exist has exited.
pub(super) struct Board {
    machine: Machine,
    stores_globally: bool,
    round: Var,
    events: Words,
    /// The last round in which a thread ran.
    last_run: Words,
    /// Where threads have gathered, in even and in odd rounds.
    exits: Words,
    /// Not zero once a thread has aborted that will come to no meeting.
    deserted: Words,
    has_deserters: bool,
    barriers: Option<Barriers>,
    collectives: Option<Collectives>,
    exchange: Exchange,
    /// Exchange space is cleared up to here, which takes in the queue of requests.
    cleared_bytes: u32,
}

impl Board {
    pub fn new(func: &mut Function, machine: Machine, arrivals: Option<Var>) -> Self {
        let has_collectives = func.any_op(|op| matches!(op, Op::Collective(_)));
        let has_barriers = func.any_op(|op| matches!(op, Op::Barrier(_)));
        Self {
            machine,
            stores_globally: func.any_op(writes_global),
            round: func.vars.push(Type::B32),
            events: Words::new(func, 2 * (Event::Suspends as u32 + 1)),
            last_run: Words::new(func, 1),
            exits: Words::new(func, 2),
            deserted: Words::new(func, 1),
            has_deserters: false,
            barriers: has_barriers.then(|| Barriers::new(func, machine, arrivals)),
            collectives: has_collectives.then(|| Collectives::new(func, machine)),
            exchange: Exchange::new(machine),
            cleared_bytes: func.exchange_bytes,
        }
    }

    /// Tells the next meeting of an abort, for a thread that will not be there.
    pub fn desert(&mut self, b: &mut Builder) {
        self.has_deserters = true;
        self.deserted.set(b, 0, 1);
    }

    /// Clears it on the way out of the entry block, which a block that resumes does not take.
    pub fn clear_at_entry(&self, func: &mut Function) {
        let (entry, clearing) = (func.entry, func.add_block());
        Builder::append(func, entry, |b| {
            b.jump(clearing);
            b.block = clearing;
            let zero = b.b32(0);
            for_each_word(b, self.machine, self.cleared_bytes, |b, at| {
                b.store(Access::weak(Space::Exchange, 4), at, &[zero])
            });
            barrier(b, false);
        });
    }
}

/// What a meeting found, which is the same for all threads.
pub(super) struct Outcome {
    /// Whether all have gathered or exited.
    pub is_settled: Value,
    pub has_failed: Value,
    /// Where they have settled.
    pub resume_point: Value,
    pub standing: Standing,
}

pub(super) struct Meeting {
    pub can_run: Var,
    pub resume_point: Var,
    wait: Var,
    pub key: Var,
    /// The threads that a barrier waits for.
    count: Var,
    /// That of one of the region's barriers, if any is a constant. It often is that of all.
    likely_count: u64,
    /// The lanes that took part in a collective, or a barrier's votes.
    pub answer: Var,
    offered: Vec<Var>,
    /// A bit for each wait that the region has.
    waits: u32,
    /// Whether threads leave their fences to the meeting.
    pub has_fences: bool,
    /// The code of a deadlock at the first resume point.
    first_fault: u32,
}

impl Meeting {
    pub fn new(func: &mut Function, first_fault: u32) -> Self {
        let [resume_point, wait, key, count, answer] = [(); 5].map(|()| func.vars.push(Type::B32));
        Self {
            can_run: func.vars.push(Type::Pred),
            resume_point,
            wait,
            key,
            count,
            likely_count: 0,
            answer,
            offered: Vec::new(),
            waits: 0,
            has_fences: false,
            first_fault,
        }
    }

    pub fn wait_for(&mut self, b: &mut Builder, wait: Wait, resume_point: usize) {
        self.waits |= 1 << wait as u32;
        b.set(self.wait, wait as u32);
        b.set(self.resume_point, resume_point as u32);
    }

    pub fn set_count(&mut self, b: &mut Builder, count: Value) {
        self.likely_count = b.func.as_const(count).unwrap_or(self.likely_count);
        b.set(self.count, count);
    }

    pub fn has(&self, wait: Wait) -> bool {
        self.waits >> wait as u32 & 1 != 0
    }

    fn has_collectives(&self) -> bool {
        self.has(Wait::Collective) || self.has(Wait::Converge)
    }

    fn barriers<'a>(&self, board: &'a Board) -> Option<&'a Barriers> {
        let has_any = self.has(Wait::Barrier) || self.has(Wait::Arrive);
        board.barriers.as_ref().filter(|it| has_any || it.defers_arrivals())
    }

    /// Keeps words for the next meeting to publish, and returns the arrays that they will be in.
    pub fn offer(&mut self, b: &mut Builder, board: &mut Board, words: &[Value]) -> Vec<Words> {
        while self.offered.len() < words.len() {
            self.offered.push(b.var(Type::B32));
        }
        self.offered.iter().zip(words).for_each(|(&var, &word)| b.set(var, word));
        board.exchange.arrays(b.func, words.len()).to_vec()
    }

    /// Readies a thread for the first round. Nothing of an earlier visit then holds a register.
    pub fn start(&self, b: &mut Builder, board: &Board) {
        let vars = [self.wait, self.key, self.answer];
        vars.iter().chain(&self.offered).for_each(|&var| b.set(var, 0));
        self.barriers(board).into_iter().for_each(|barriers| barriers.start(b));
        b.set(self.count, self.likely_count);
        b.set(self.can_run, true);
    }

    pub fn meet(
        &self,
        b: &mut Builder,
        board: &mut Board,
        service: Option<&Service>,
        has_exits: bool,
    ) -> Outcome {
        let may_stall =
            self.barriers(board).is_some() || self.has_collectives() || self.has(Wait::Phase);
        if may_stall || self.has_fences || service.is_some() {
            barrier(b, false);
        }
        service.into_iter().for_each(|service| service.attach(b));
        let [ran, wait, key, round, mut resume_point] =
            [self.can_run, self.wait, self.key, board.round, self.resume_point].map(|it| b.get(it));
        let own = Attendee { ran, wait, key, round: b.add(round, 1) };
        b.set(board.round, own.round);
        let turn = b.and(own.round, 1);
        self.publish(b, board, own);
        if may_stall {
            b.if_then(own.ran, |b| board.last_run.set(b, 0, own.round));
        }
        if has_exits {
            let is_settled = b.le_u(own.wait, Wait::Gather as u32);
            b.if_then(is_settled, |b| board.exits.set(b, turn, resume_point));
        }
        let has_passed = self.test_phase(b, own);
        if self.has_fences {
            b.inst(Op::Fence(Scope::Device), &[]);
        }
        barrier(b, board.stores_globally && may_stall);

        let idle_rounds = match may_stall {
            true => {
                let last_run = board.last_run.get(b, 0);
                b.sub(own.round, last_run)
            }
            false => b.b32(0),
        };
        let [lives, aborts, polls, waits_for_peer, is_spent] =
            Event::ALL.map(|event| self.happened(b, board, own, event));
        // The first idle round ends the waits that wait for stillness. After a second, none can end.
        // A peer may still complete a phase, until as many dispatches have been idle too.
        let mut idle = idle_rounds;
        if self.may_happen(b.func, Event::WaitsForPhase) {
            let resumed = b.input(Input::Resumed);
            let resumed = b.max_u(resumed, 1);
            let idle_dispatches = b.sub(resumed, 1);
            let least = b.min_u(idle_rounds, idle_dispatches);
            idle = b.select(waits_for_peer, least, idle_rounds);
        }
        let (stalled, is_deadlocked) = (b.ne(idle, 0), b.gt_u(idle, 1));
        self.resolve(b, board, own, stalled, has_passed);
        if may_stall {
            b.if_then(is_deadlocked, |b| self.report_deadlock(b, own));
        }

        let mut has_failed = b.or(is_deadlocked, aborts);
        if board.has_deserters {
            let deserted = board.deserted.get(b, 0);
            let deserted = b.ne(deserted, 0);
            has_failed = b.or(has_failed, deserted);
        }
        if has_exits {
            resume_point = board.exits.get(b, turn);
        }
        let (has_moved, is_idle) = (b.eq(idle_rounds, 0), b.ne(idle_rounds, 0));
        let waits_for_peer = b.and(waits_for_peer, is_idle);
        let suspending = [Event::WaitsForGrid, Event::WaitsForPhase, Event::Suspends];
        let standing = Standing {
            may_suspend: suspending.into_iter().any(|event| self.may_happen(b.func, event)),
            has_moved,
            waits_for_others: b.or(polls, waits_for_peer),
            is_spent,
        };
        Outcome { is_settled: b.not(lives), has_failed, resume_point, standing }
    }

    fn may_happen(&self, func: &Function, event: Event) -> bool {
        match event {
            Event::Lives => true,
            Event::Aborts => self.has(Wait::Aborted),
            Event::WaitsForGrid => self.has(Wait::YieldToGrid),
            Event::WaitsForPhase => self.has(Wait::Phase) && func.peers > 1,
            Event::Suspends => self.has(Wait::Suspend),
        }
    }

    fn happened(&self, b: &mut Builder, board: &Board, own: Attendee, event: Event) -> Value {
        if !self.may_happen(b.func, event) {
            return b.pred(false);
        }
        let word = event.word(b, own);
        let last = board.events.get(b, word);
        b.eq(last, own.round)
    }

    fn publish(&self, b: &mut Builder, board: &mut Board, own: Attendee) {
        for event in Event::ALL {
            if self.may_happen(b.func, event) {
                let (happens, word) = (event.holds_for(b, own), event.word(b, own));
                b.if_then(happens, |b| board.events.set(b, word, own.round));
            }
        }
        self.barriers(board).into_iter().for_each(|barriers| barriers.publish(b, own));
        if let Some(collectives) = board.collectives.as_ref().filter(|_| self.has_collectives()) {
            let arrays = board.exchange.arrays(b.func, self.offered.len());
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
    fn resolve(
        &self,
        b: &mut Builder,
        board: &Board,
        own: Attendee,
        stalled: Value,
        has_passed: Value,
    ) {
        let waits_one_round = b.ge_u(own.wait, Wait::Arrive as u32);
        let can_run = b.or(waits_one_round, has_passed);
        b.set(self.can_run, can_run);
        let decide = |b: &mut Builder, [is_over, answer]: [Value; 2]| {
            let can_run = b.or(is_over, waits_one_round);
            b.set(self.can_run, can_run);
            b.set(self.answer, answer);
        };
        if let Some(barriers) = self.barriers(board) {
            let applies = own.waits_among(b, Wait::Barrier, Wait::Arrive);
            b.if_then(applies, |b| {
                let count = b.get(self.count);
                let decision = barriers.resolve(b, own.key, count, stalled);
                decide(b, decision);
            });
        }
        if let Some(collectives) = board.collectives.as_ref().filter(|_| self.has_collectives()) {
            let applies = own.waits_among(b, Wait::Collective, Wait::Converge);
            let decision = collectives.resolve(b, own, applies);
            b.if_then(applies, |b| decide(b, decision));
        }
    }

    fn report_deadlock(&self, b: &mut Builder, own: Attendee) {
        let (is_waiting, resume_point) =
            (b.ne(own.wait, Wait::Exited as u32), b.get(self.resume_point));
        let earlier = b.func.faults.iter().take_while(|it| it.kind != FaultKind::Deadlock).count();
        b.if_then(is_waiting, |b| {
            let code = b.add(resume_point, self.first_fault);
            b.inst(Op::Fault, &[code]);
            let place = b.sub(code, earlier as u32 + 1);
            let has_bit = b.lt_u(place, 32 * status::DEADLOCK.len() as u32);
            b.if_then(has_bit, |b| {
                let (word, shift, one) = (b.shr_u(place, 5), b.and(place, 31), b.b32(1));
                let (address, bit) = (b.shl(word, 2), b.shl(one, shift));
                b.atomic(AtomicOp::Or, status_word(status::DEADLOCK.start), address, &[bit]);
            });
        });
    }
}

impl Event {
    const ALL: [Self; 5] =
        [Self::Lives, Self::Aborts, Self::WaitsForGrid, Self::WaitsForPhase, Self::Suspends];

    fn holds_for(self, b: &mut Builder, own: Attendee) -> Value {
        match self {
            Self::Lives => b.gt_u(own.wait, Wait::Gather as u32),
            Self::Aborts => own.waits_for(b, Wait::Aborted),
            Self::WaitsForGrid => own.waits_for(b, Wait::YieldToGrid),
            Self::WaitsForPhase => own.waits_for(b, Wait::Phase),
            Self::Suspends => own.waits_for(b, Wait::Suspend),
        }
    }

    fn word(self, b: &mut Builder, own: Attendee) -> Value {
        let turn = b.and(own.round, 1);
        b.add(turn, 2 * self as u32)
    }
}
