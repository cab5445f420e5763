//! The scheduler's collectives: finds the lanes that wait with a thread, and whether any is missing.

use smallvec::smallvec;

use super::wait::{Attendee, Wait};
use crate::ir::sync::{Collective, WARP_SIZE};
use crate::ir::{Builder, Function, Special, Value};
use crate::passes::warps::exchange::Words;
use crate::passes::warps::{Machine, lanes, native};

pub(super) struct Collectives {
    machine: Machine,
    /// For each warp, the last round in which a lane moved on.
    last_move: Words,
    /// For each thread, its wait and its key, unless subgroup operations can fetch them.
    states: Option<[Words; 2]>,
}

impl Collectives {
    pub fn new(func: &mut Function, machine: Machine) -> Self {
        let mut states = || [(); 2].map(|()| Words::new(func, machine.warps() * WARP_SIZE));
        let states = machine.subgroup.is_none().then(&mut states);
        Self { machine, states, last_move: Words::new(func, machine.warps()) }
    }

    /// For a thread that has just run.
    pub fn publish(&self, b: &mut Builder, own: Attendee) {
        let (thread, warp) = (b.special(Special::ThreadIndex), b.warp());
        for (array, word) in self.states.iter().flatten().zip([own.wait, own.key]) {
            array.set(b, thread, word);
        }
        let moved = b.lt_u(own.wait, Wait::Yield as u32);
        let suspends = own.waits_for(b, Wait::Suspend);
        let moved = b.or(moved, suspends);
        b.if_then(moved, |b| self.last_move.set(b, warp, own.round));
    }

    /// For a thread that this `applies` to: whether its wait is over, and the lanes that take part.
    pub fn resolve(&self, b: &mut Builder, own: Attendee, applies: Value) -> [Value; 2] {
        let [live, same, earlier] = match self.states {
            Some(states) => read_lanes(b, own, applies, states),
            None => ask_lanes(b, own, applies, self.machine),
        };
        let (awaited, absent) = (b.and(own.key, live), b.not(same));
        let (missing, warp) = (b.and(awaited, absent), b.warp());
        let last_move = self.last_move.get(b, warp);
        let (is_still, is_first) = (b.ne(last_move, own.round), b.eq(earlier, 0));
        let (has_converged, is_complete) = (b.and(is_still, is_first), b.eq(missing, 0));
        let converges = own.waits_for(b, Wait::Converge);
        [b.select(converges, has_converged, is_complete), b.select(converges, same, awaited)]
    }
}

/// Whether another lane's wait is the thread's own, and whether it is that with a lower key.
fn compare(b: &mut Builder, own: Attendee, wait: Value, key: Value) -> [Value; 2] {
    let is_alike = b.eq(wait, own.wait);
    [b.eq(key, own.key), b.lt_u(key, own.key)].map(|holds| b.and(is_alike, holds))
}

/// The lanes that have not exited, and those that pass each test of [`compare`].
fn read_lanes(b: &mut Builder, own: Attendee, applies: Value, states: [Words; 2]) -> [Value; 3] {
    let test = |b: &mut Builder, lane| {
        let [wait, key] = states.map(|array| array.of_lane(b, lane));
        let [is_same, is_earlier] = compare(b, own, wait, key);
        [b.ne(wait, Wait::Exited as u32), is_same, is_earlier]
    };
    let none = b.b32(0);
    let read = |b: &mut Builder| lanes::select_lanes(b, test)[..].into();
    let masks = b.if_else(applies, read, |_| smallvec![none; 3]);
    [masks[0], masks[1], masks[2]]
}

/// The same by subgroup operations, with a trip for each group of lanes that wait alike.
fn ask_lanes(b: &mut Builder, own: Attendee, applies: Value, machine: Machine) -> [Value; 3] {
    let (full, none) = (b.b32(u32::MAX), b.b32(0));
    let is_live = b.ne(own.wait, Wait::Exited as u32);
    let [live, waiting] = [is_live, applies].map(|it| native::ballot(b, machine, it));
    let step = |b: &mut Builder, masks: &[Value]| {
        let above = b.leading_zeros(masks[0]);
        let lane = b.xor(above, WARP_SIZE - 1);
        let [wait, key] = [own.wait, own.key].map(|word| {
            native::collective(b, machine, Collective::Shuffle, &[full, word, lane], false)[0]
        });
        let [is_same, is_earlier] = compare(b, own, wait, key);
        let group = native::ballot(b, machine, is_same);
        let rest = b.xor(masks[0], group);
        let (same, earlier) = (b.select(is_same, group, masks[1]), b.select(is_earlier, group, 0));
        (b.ne(rest, 0), smallvec![rest, same, b.or(masks[2], earlier)])
    };
    let is_any = b.ne(waiting, 0);
    let masks =
        b.if_else(is_any, |b| b.repeat(&[waiting, none, none], step), |_| smallvec![none; 3]);
    [live, masks[1], masks[2]]
}
