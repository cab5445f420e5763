//! Runs a block that has more threads than a workgroup may have invocations.
//!
//! By now threads meet only at barriers that the whole block reaches together. Between two of them,
//! each invocation runs its threads in *turns*, as in Stratton, Stone and Hwu's "MCUDA". A turn takes
//! whole subgroups, so their operations stay as they are.

use cranelift_entity::EntitySet;
use smallvec::smallvec;

use super::carry::{self, Carrier};
use super::exchange::barrier;
use crate::ir::cfg;
use crate::ir::memory::Space;
use crate::ir::sync::{SubgroupOp, WARP_SIZE};
use crate::ir::{Block, Builder, Def, Function, Op, Special, Terminator, Type, Value, Values, Var};
use crate::passes::ssa;
use crate::target::Target;

/// The place where threads start. None comes back to it, so it also stands for the end.
const START: u32 = 0;

/// Returns the number of invocations.
pub fn run(func: &mut Function, threads: u32, target: &Target) -> u32 {
    if threads <= target.max_invocations {
        return threads;
    }
    let granule = target.subgroup_size.unwrap_or(0).max(WARP_SIZE).min(target.max_invocations);
    let turns = threads.div_ceil(target.max_invocations / granule * granule);
    let invocations = threads.div_ceil(turns).next_multiple_of(granule);
    let text = format!("{threads} threads take {turns} turns on {invocations} invocations");
    func.note("warp form", text, func.span);

    let cuts = Cuts::new(func, target);
    let [entry, meeting, turn_start, dispatch, turns_done, onward, exit] =
        [(); 7].map(|()| func.add_block());
    func.entry = entry;
    let mut b = Builder::new(func, entry);
    let [place, turn] = [(); 2].map(|()| b.var(Type::B32));
    b.jump(meeting);

    b.block = meeting;
    let next_place = b.get(cuts.next_place);
    b.set(place, next_place);
    b.set(turn, 0);
    b.jump(turn_start);

    b.block = turn_start;
    let (number, invocation) = (b.get(turn), b.special(Special::ThreadIndex));
    let first = b.mul(number, invocations);
    let thread = b.add(first, invocation);
    let exists = b.lt_u(thread, threads);
    b.branch(exists, dispatch, cuts.turn_end);
    b.block = dispatch;
    let current = b.get(place);
    b.switch(current, &cuts.places);

    b.block = cuts.turn_end;
    cuts.carrier.slots().iter().for_each(|&slot| rotate(&mut b, slot, turns));
    let number = b.add(number, 1);
    b.set(turn, number);
    let has_more = b.lt_u(number, turns);
    b.branch(has_more, turn_start, turns_done);

    b.block = turns_done;
    let next_place = b.get(cuts.next_place);
    let has_ended = b.eq(next_place, START);
    b.branch(has_ended, exit, onward);
    b.block = onward;
    cuts.fence.iter().for_each(|&fence| drop(b.inst(fence, &[])));
    barrier(&mut b, cuts.orders_global);
    b.jump(meeting);

    ssa::repair(func);
    carry::make_reducible(func, &[meeting, turn_start]);
    take_identity(func, invocation, [first, thread], invocations);
    func.local_bytes *= turns;
    invocations
}

/// The kernel, cut where its threads meet.
struct Cuts {
    carrier: Carrier,
    /// Where a turn may start.
    places: Vec<Block>,
    /// Where each turn ends, with the number of the place that the thread has come to.
    turn_end: Block,
    next_place: Var,
    orders_global: bool,
    /// The widest of the fences that are meetings too.
    fence: Option<Op>,
}

impl Cuts {
    fn new(func: &mut Function, target: &Target) -> Self {
        let meets = |op| match op {
            Op::Fence(_) => !target.divergent_fence,
            _ => matches!(op, Op::Subgroup(SubgroupOp::WorkgroupBarrier { .. })),
        };
        let mut points = EntitySet::new();
        points.extend(func.reachable_insts().filter(|&inst| meets(func.insts[inst].op)));
        let scopes = points.iter().filter_map(|inst| match func.insts[inst].op {
            Op::Fence(scope) => Some(scope),
            _ => None,
        });
        let global = Op::Subgroup(SubgroupOp::WorkgroupBarrier { global: true });
        let crossings = carry::crossings(func, &points);
        let mut cuts = Self {
            fence: scopes.max().map(Op::Fence),
            orders_global: func.any_op(|op| op == global),
            carrier: Carrier::new(func, crossings),
            places: vec![func.entry],
            turn_end: func.add_block(),
            next_place: func.vars.push(Type::B32),
        };
        let mut ends = Vec::new();
        Builder::rewrite(func, |b, inst, _| {
            points.contains(inst).then(|| {
                b.set(cuts.next_place, cuts.places.len() as u32);
                ends.push(b.block);
                cuts.carrier.cut(b, inst);
                cuts.places.push(b.block);
                Values::new()
            })
        });
        for block in cfg::reverse_postorder(func) {
            if func.blocks[block].terminator == Terminator::Exit {
                Builder::new(func, block).set(cuts.next_place, START);
                ends.push(block);
            }
        }
        ends.into_iter().for_each(|block| Builder::new(func, block).jump(cuts.turn_end));
        cuts
    }
}

/// Parks a slot's contents for this many turns, and fills it with those of the next thread.
fn rotate(b: &mut Builder, slot: Var, turns: u32) {
    let (parked, mut emptied) = (b.get(slot), slot);
    for _ in 1..turns {
        let next = b.var(b.ty(parked));
        let contents = b.get(next);
        b.set(emptied, contents);
        emptied = next;
    }
    b.set(emptied, parked);
}

/// Gives the kernel the index and the local memory of the thread whose turn it is. The turn
/// follows from its `first` thread, which leaves a driver in no doubt that all invocations share it.
fn take_identity(
    func: &mut Function,
    invocation: Value,
    [first, thread]: [Value; 2],
    invocations: u32,
) {
    Builder::rewrite(func, |b, inst, data| {
        if data.op.access().is_some_and(|access| access.space == Space::Local) {
            let turn = b.div_u(first, invocations);
            let start = b.mul(turn, b.func.local_bytes);
            b.func.insts[inst].args[0] = b.add(start, data.args[0]);
        }
        let is_kernels = b.func.def(invocation) != Def::Result(inst);
        (data.op == Op::Special(Special::ThreadIndex) && is_kernels).then(|| smallvec![thread])
    });
}
