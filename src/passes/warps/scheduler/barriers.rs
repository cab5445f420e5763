//! The scheduler's numbered barriers.
//!
//! As in hardware, a barrier counts warps. A warp's lanes first gather, and then one of them takes a
//! ticket. Tickets are served in order, as many at a time as the barrier needs, so any number of
//! uses of one barrier can overlap.

use smallvec::smallvec;

use crate::ir::sync::{Barrier, WARP_SIZE};
use crate::ir::{Builder, Function, Op, Type, Value, Var};
use crate::passes::warps::Machine;
use crate::passes::warps::exchange::{Words, warp_index};

const BARRIERS: u32 = 2 * Barrier::FIRST_FOR_WARPGROUPS;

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

pub(super) struct Barriers {
    machine: Machine,
    counts_votes: bool,
    /// For each barrier, the tickets taken and the tickets served.
    taken: Words,
    served: Words,
    /// For each warp, its last ticket and the request that took it.
    tickets: Words,
    requests: Words,
    /// The thread count that this thread waits for.
    pub count: Var,
    /// What this thread must write to `served` when the block next meets, and where.
    update: [Var; 2],
    has_update: Var,
}

impl Barriers {
    pub fn new(func: &mut Function, machine: Machine) -> Self {
        let [taken, served] = [(); 2].map(|()| Words::new(func, BARRIERS));
        let [tickets, requests] = [(); 2].map(|()| Words::new(func, machine.warps()));
        let [count, number, value] = [(); 3].map(|()| func.vars.push(Type::B32));
        let counts_votes = func.any_op(|op| op == Op::Barrier(Barrier::Count));
        let (update, has_update) = ([number, value], func.vars.push(Type::Pred));
        Self { machine, counts_votes, taken, served, tickets, requests, count, update, has_update }
    }

    /// Writes what changed in the last round, and the request of a thread that has just `arrived`.
    pub fn publish(&self, b: &mut Builder, arrived: Value, request: Value) {
        let has_update = b.get(self.has_update);
        b.if_then(has_update, |b| {
            let [number, value] = self.update.map(|var| b.get(var));
            self.served.set(b, number, value);
            b.set(self.has_update, false);
        });
        let speaks = b.and(request, SPEAKS);
        let speaks = b.ne(speaks, 0);
        let takes_ticket = b.and(arrived, speaks);
        b.if_then(takes_ticket, |b| {
            let (number, warp) = (b.and(request, BARRIERS - 1), warp_index(b));
            let ticket = self.taken.increment(b, number);
            self.tickets.set(b, warp, ticket);
            self.requests.set(b, warp, request);
        });
    }

    /// Returns whether the thread's ticket is served, and the votes of the warps served with it.
    pub fn resolve(
        &self,
        b: &mut Builder,
        request: Value,
        exited_warps: Value,
        stalled: Value,
    ) -> [Value; 2] {
        let (number, count, warp) =
            (b.and(request, BARRIERS - 1), b.get(self.count), warp_index(b));
        let (is_whole_block, count) = (b.eq(count, 0), b.add(count, WARP_SIZE - 1));
        let named = b.div_u(count, WARP_SIZE);
        let needed = b.select32(is_whole_block, self.machine.warps(), named);
        // A barrier with a count gives up on exited warps only when nothing else can run.
        let excuses_exited = b.or(is_whole_block, stalled);
        let excused = b.select(excuses_exited, exited_warps, 0);
        let needed = b.sub(needed, excused);
        let needed = b.max_s(needed, 1);

        let (taken, served) = (self.taken.get(b, number), self.served.get(b, number));
        let round_down = |b: &mut Builder, ticket: Value| {
            let waiting = b.sub(ticket, served);
            let excess = b.rem_u(waiting, needed);
            b.sub(ticket, excess)
        };
        let (now_served, ticket) = (round_down(b, taken), self.tickets.get(b, warp));
        let (first, has_update) = (round_down(b, ticket), b.ne(now_served, served));
        b.set(self.has_update, has_update);
        b.set(self.update[0], number);
        b.set(self.update[1], now_served);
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
