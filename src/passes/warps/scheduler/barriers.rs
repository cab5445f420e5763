//! The scheduler's numbered barriers.
//!
//! As in hardware, a barrier counts warps. A warp's lanes first gather, and then one of them takes a
//! ticket. Tickets are served in order, as many at a time as the barrier needs, so any number of
//! uses of one barrier can overlap.

use smallvec::smallvec;

use super::wait::{Attendee, Wait};
use crate::ir::memory::Scope;
use crate::ir::sync::{Barrier, WARP_SIZE};
use crate::ir::{Builder, Function, Inst, Op, Type, Value, Values, Var};
use crate::passes::warps::exchange::Words;
use crate::passes::warps::plan::Plan;
use crate::passes::warps::{Machine, lanes};

const BARRIERS: u32 = Barrier::RESERVED + 1;

/// What stands for a barrier's number, given the lanes that are `present` and those that vote.
///
/// The number gains two fields, which [`Barriers`] reads: whether this lane speaks for the warp, and
/// how many of its lanes' predicates hold.
pub fn barrier_request(b: &mut Builder, number: Value, present: Value, votes: Value) -> Value {
    let lane = b.lane();
    let from_here = b.shr_u(present, lane);
    let is_last = b.eq(from_here, 1);
    let (number, speaks) = (b.and(number, BARRIERS - 1), b.select32(is_last, SPEAKS, 0));
    let (request, votes) = (b.or(number, speaks), b.count_ones(votes));
    let votes = b.shl(votes, VOTES_SHIFT);
    b.or(request, votes)
}

const SPEAKS: u32 = BARRIERS;
const VOTES_SHIFT: u32 = 8;

/// Lets a warp that is in step go on from an arrival, and take its ticket at the next meeting. Returns
/// the variable that has a bit for each barrier where it has yet to.
///
/// Only waiters serve tickets, so every barrier must need the same count.
pub(super) fn defer_arrivals(func: &mut Function, machine: Machine, plan: &Plan) -> Option<Var> {
    let mut barriers: Vec<Inst> = func.reachable_insts().collect();
    barriers.retain(|&inst| matches!(func.insts[inst].op, Op::Barrier(_)));
    let count = func.as_const(func.insts[*barriers.first()?].args[1])?;
    let is_regular =
        barriers.iter().all(|&it| func.as_const(func.insts[it].args[1]) == Some(count));
    let has_waiters = barriers.iter().any(|&it| func.insts[it].op != Op::Barrier(Barrier::Arrive));
    if !is_regular || !has_waiters || !machine.threads.is_multiple_of(WARP_SIZE) {
        return None;
    }
    let mut arrivals = None;
    Builder::rewrite(func, |b, inst, data| {
        (data.op == Op::Barrier(Barrier::Arrive) && plan.is_in_step(inst)).then(|| {
            let arrivals = *arrivals.get_or_insert_with(|| b.var(Type::B32));
            let (number, one) = (b.and(data.args[0], BARRIERS - 1), b.b32(1));
            let (bit, earlier) = (b.shl(one, number), b.get(arrivals));
            let repeated = b.and(earlier, bit);
            let is_repeated = b.ne(repeated, 0);
            b.if_then(is_repeated, |b| drop(b.inst(Op::Yield(Scope::Block), &[])));
            let earlier = b.get(arrivals);
            let with_this = b.or(earlier, bit);
            b.set(arrivals, with_this);
            Values::new()
        })
    });
    arrivals
}

pub(super) struct Barriers {
    machine: Machine,
    counts_votes: bool,
    /// For each barrier, the tickets taken and the tickets served.
    taken: Words,
    served: Words,
    /// For each warp, its last ticket, the request that took it, and how many lanes have exited.
    tickets: Words,
    requests: Words,
    exited_lanes: Words,
    exited_warps: Words,
    /// From [`defer_arrivals`].
    arrivals: Option<Var>,
    /// What this thread must write to `served` when the block next meets, and one more than the
    /// barrier's number. That is zero if there is nothing to write.
    now_served: Var,
    updated: Var,
}

impl Barriers {
    pub fn new(func: &mut Function, machine: Machine, arrivals: Option<Var>) -> Self {
        let [now_served, updated] = [(); 2].map(|()| func.vars.push(Type::B32));
        Self {
            machine,
            counts_votes: func.any_op(|op| op == Op::Barrier(Barrier::Count)),
            taken: Words::new(func, BARRIERS),
            served: Words::new(func, BARRIERS),
            tickets: Words::new(func, machine.warps()),
            requests: Words::new(func, machine.warps()),
            exited_lanes: Words::new(func, machine.warps()),
            exited_warps: Words::new(func, 1),
            arrivals,
            now_served,
            updated,
        }
    }

    pub fn defers_arrivals(&self) -> bool {
        self.arrivals.is_some()
    }

    /// A region's last meeting leaves nothing to write.
    pub fn start(&self, b: &mut Builder) {
        let vars = [self.now_served, self.updated].into_iter().chain(self.arrivals);
        vars.for_each(|var| b.set(var, 0));
    }

    /// Writes what changed in the last round, and the request of a thread that has just arrived.
    pub fn publish(&self, b: &mut Builder, own: Attendee) {
        let updated = b.get(self.updated);
        let has_update = b.ne(updated, 0);
        b.if_then(has_update, |b| {
            let (number, value) = (b.sub(updated, 1), b.get(self.now_served));
            self.served.set(b, number, value);
        });
        b.set(self.updated, 0);
        if let Some(var) = self.arrivals {
            // Each lane sees to the barrier of its own number.
            let (arrivals, lane) = (b.get(var), b.lane());
            let bit = b.shr_u(arrivals, lane);
            let bit = b.and(bit, 1);
            let has_arrived = b.ne(bit, 0);
            b.if_then(has_arrived, |b| _ = self.taken.increment(b, lane));
            b.set(var, 0);
        }
        let (at_barrier, speaks) =
            (own.waits_among(b, Wait::Barrier, Wait::Arrive), b.and(own.key, SPEAKS));
        let (arrived, speaks) = (b.and(own.ran, at_barrier), b.ne(speaks, 0));
        let takes_ticket = b.and(arrived, speaks);
        b.if_then(takes_ticket, |b| {
            let (number, warp) = (b.and(own.key, BARRIERS - 1), b.warp());
            let ticket = self.taken.increment(b, number);
            self.tickets.set(b, warp, ticket);
            if self.counts_votes {
                self.requests.set(b, warp, own.key);
            }
        });
        let has_exited = own.waits_for(b, Wait::Exited);
        let exits = b.and(own.ran, has_exited);
        b.if_then(exits, |b| {
            let (warp, lanes) = (b.warp(), lanes::existing(b, self.machine));
            let earlier = self.exited_lanes.increment(b, warp);
            let (count, lanes) = (b.add(earlier, 1), b.count_ones(lanes));
            let ends_warp = b.eq(count, lanes);
            b.if_then(ends_warp, |b| _ = self.exited_warps.increment(b, 0));
        });
    }

    /// Returns whether the thread's ticket is served, and the votes of the warps served with it.
    pub fn resolve(
        &self,
        b: &mut Builder,
        request: Value,
        count: Value,
        stalled: Value,
    ) -> [Value; 2] {
        let (number, warp) = (b.and(request, BARRIERS - 1), b.warp());
        let (is_whole_block, count) = (b.eq(count, 0), b.add(count, WARP_SIZE - 1));
        let named = b.div_u(count, WARP_SIZE);
        let needed = b.select32(is_whole_block, self.machine.warps(), named);
        // A barrier with a count gives up on exited warps only when nothing else can run.
        let excuses_exited = b.or(is_whole_block, stalled);
        let exited_warps = self.exited_warps.get(b, 0);
        let excused = b.select(excuses_exited, exited_warps, 0);
        let needed = b.sub(needed, excused);
        let needed = b.max_s(needed, 1);

        let (taken, served) = (self.taken.get(b, number), self.served.get(b, number));
        let (waiting, ticket) = (b.sub(taken, served), self.tickets.get(b, warp));
        let is_crowded = b.gt_u(waiting, needed);
        let round_down = |b: &mut Builder, ticket: Value| {
            let place = b.sub(ticket, served);
            let excess = b.rem_u(place, needed);
            b.sub(ticket, excess)
        };
        let one_use = |b: &mut Builder| {
            let is_complete = b.eq(waiting, needed);
            smallvec![served, b.select(is_complete, taken, served)]
        };
        let several_uses = |b: &mut Builder| smallvec![round_down(b, ticket), round_down(b, taken)];
        // The first ticket of the thread's own use, and the first that is not served.
        let bounds = b.if_else(is_crowded, several_uses, one_use);
        let (first, now_served) = (bounds[0], bounds[1]);
        let has_update = b.ne(now_served, served);
        let number_plus_one = b.add(number, 1);
        let updated = b.select(has_update, number_plus_one, 0);
        b.set(self.updated, updated);
        b.set(self.now_served, now_served);
        let votes = match self.counts_votes {
            true => self.votes(b, number, first, needed),
            false => b.b32(0),
        };
        [b.ne(first, now_served), votes]
    }

    /// The votes of the warps that hold `count` tickets from `first`.
    fn votes(&self, b: &mut Builder, number: Value, first: Value, count: Value) -> Value {
        let none = b.b32(0);
        b.fold(self.machine.warps(), &[none], |b, warp, total| {
            let (request, ticket) = (self.requests.get(b, warp), self.tickets.get(b, warp));
            let (theirs, place) = (b.and(request, BARRIERS - 1), b.sub(ticket, first));
            let (is_same_barrier, is_same_use) = (b.eq(theirs, number), b.lt_u(place, count));
            let (counts, votes) =
                (b.and(is_same_barrier, is_same_use), b.shr_u(request, VOTES_SHIFT));
            let votes = b.select(counts, votes, 0);
            smallvec![b.add(total[0], votes)]
        })[0]
    }
}
