//! Collectives as subgroup operations. A subgroup wider than 32 holds several warps side by side.
//!
//! The code for a wide subgroup is right for a narrower one too, down to 32, since a driver may choose.

use smallvec::smallvec;

use super::{Machine, direct, lanes};
use crate::ir::memory::Scope;
use crate::ir::sync::{Collective, SubgroupOp, WARP_SIZE};
use crate::ir::{Binary, Builder, Function, Inst, Op, Special, Value, Values};
use crate::passes::tile_loads;

/// With `global`, a synchronisation orders global memory too.
pub(super) fn collective(
    b: &mut Builder,
    machine: Machine,
    collective: Collective,
    args: &[Value],
    global: bool,
) -> Values {
    if let Collective::Mma(mma) = collective
        && let Some(sums) = direct::multiply(b, machine.direct_matrices, mma, &args[1..])
    {
        return sums;
    }
    if let Collective::Distribute(tiles) = collective
        && let Some(words) = tile_loads::join(b, tiles, &args[1..])
    {
        return words;
    }
    let size = machine.subgroup.unwrap_or(WARP_SIZE);
    let lane =
        if size > WARP_SIZE { b.value(Op::Subgroup(SubgroupOp::Lane), &[]) } else { b.b32(0) };
    let first_lane = b.and(lane, size - WARP_SIZE);
    let ballot = |b: &mut Builder, predicate: Value| {
        let words = b.inst(Op::Subgroup(SubgroupOp::Ballot), &[predicate]);
        (1..size / WARP_SIZE).fold(words[0], |word, warp| {
            let is_here = b.eq(first_lane, warp * WARP_SIZE);
            b.select(is_here, words[warp as usize], word)
        })
    };
    let always = b.pred(true);
    let is_whole_subgroup = size == WARP_SIZE
        && args.first().and_then(|&mask| b.func.as_const(mask)) == Some(u32::MAX.into());
    match collective {
        Collective::Sync if machine.subgroup_barrier => {
            b.inst(Op::Subgroup(SubgroupOp::SubgroupBarrier { global }), &[])
        }
        Collective::Sync => b.inst(Op::Fence(Scope::Block), &[]),
        Collective::ActiveMask => smallvec![ballot(b, always)],
        Collective::Ballot => {
            let votes = ballot(b, args[1]);
            smallvec![b.and(votes, args[0])]
        }
        Collective::Reduce(reduction) if is_whole_subgroup => {
            b.inst(Op::Subgroup(SubgroupOp::Reduce(reduction)), &args[1..])
        }
        _ => {
            let words = lanes::published(b, collective, args);
            let read = |b: &mut Builder, word: usize, lane: Value| {
                let (op, operand) = match butterfly(b.func, lane) {
                    Some(flipped) => (SubgroupOp::ShuffleXor, flipped),
                    None => (SubgroupOp::Shuffle, b.or(first_lane, lane)),
                };
                b.value(Op::Subgroup(op), &[words[word], operand])
            };
            let participants = match collective {
                Collective::Match | Collective::Reduce(_) => {
                    let active = ballot(b, always);
                    b.and(active, args[0])
                }
                _ => args[0],
            };
            lanes::results(b, collective, args, participants, &read)
        }
    }
}

/// A bit for each lane of the caller's warp that runs this and whose predicate holds.
pub(super) fn ballot(b: &mut Builder, machine: Machine, predicate: Value) -> Value {
    let full = b.b32(u32::MAX);
    collective(b, machine, Collective::Ballot, &[full, predicate], false)[0]
}

/// Whether each lane in the mask runs this with the caller.
fn are_all_here(b: &mut Builder, machine: Machine, mask: Value) -> Value {
    let (always, existing) = (b.pred(true), lanes::existing(b, machine));
    let (present, named) = (ballot(b, machine, always), b.and(mask, existing));
    let found = b.and(named, present);
    b.eq(found, named)
}

/// Blocks in the scheduler until the lanes in the mask are here, unless they are already.
pub(super) fn gather(b: &mut Builder, machine: Machine, mask: Value) {
    let are_here = are_all_here(b, machine, mask);
    let must_wait = b.not(are_here);
    b.if_then(must_wait, |b| drop(b.inst(Op::Collective(Collective::Sync), &[mask])));
}

/// The native form if the lanes have come together after all, as they mostly do. Otherwise the
/// collective is left to the scheduler.
pub(super) fn attempt(
    b: &mut Builder,
    machine: Machine,
    op: Collective,
    args: &[Value],
    global: bool,
) -> Values {
    let are_here = are_all_here(b, machine, args[0]);
    let native = |b: &mut Builder| collective(b, machine, op, args, global);
    b.if_else(are_here, native, |b| b.inst(Op::Collective(op), args))
}

/// Replaces the butterfly shuffles whose partners share even a subgroup narrower than a warp.
pub(super) fn near_butterflies(
    func: &mut Function,
    subgroup_size: u32,
    lanes_arrive_together: impl Fn(Inst) -> bool,
) {
    Builder::rewrite(func, |b, inst, data| {
        (data.op == Op::Collective(Collective::Shuffle) && lanes_arrive_together(inst))
            .then_some(())?;
        let flipped = butterfly(b.func, data.args[2])?;
        let is_near = b.func.as_const(flipped)? < subgroup_size.into();
        is_near.then(|| b.inst(Op::Subgroup(SubgroupOp::ShuffleXor), &[data.args[1], flipped]))
    });
}

/// The constant of a lane number that is the caller's own, xor that constant.
fn butterfly(func: &Function, lane: Value) -> Option<Value> {
    let is_index =
        |value| matches!(func.producer(value), Some((Op::Special(Special::ThreadIndex), _)));
    let is_own = |value| match func.producer(value) {
        Some((Op::Binary(Binary::And), &[index, mask])) => {
            is_index(index) && func.as_const(mask) == Some((WARP_SIZE - 1).into())
        }
        _ => false,
    };
    match func.producer(lane)? {
        (Op::Binary(Binary::Xor), &[own, flipped]) if is_own(own) => {
            func.as_const(flipped).map(|_| flipped)
        }
        _ => None,
    }
}
