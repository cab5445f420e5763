//! A stand-in for subgroups of 64, so that the code for them can be tested on a device that has none.

use cranelift_entity::EntitySet;
use smallvec::smallvec;

use super::exchange::{Exchange, barrier};
use super::{Machine, lockstep};
use crate::ir::sync::{SubgroupOp, WARP_SIZE};
use crate::ir::{Builder, Function, Inst, Op, Special, Value, Values};
use crate::passes::exits;
use crate::target::Target;

const LANES: u32 = Target::EMULATED_SUBGROUP;
/// What a shuffle reads from a lane that is not active.
const RUBBISH: u32 = 0xbad1_a4e5;

pub(super) fn run(func: &mut Function, machine: Machine, target: &Target) {
    let meets = |&inst: &Inst| match func.insts[inst].op {
        Op::Fence(_) => !target.divergent_fence,
        op => matches!(op, Op::Subgroup(op) if op != SubgroupOp::Lane),
    };
    let mut meetings = EntitySet::new();
    meetings.extend(func.reachable_insts().filter(meets));
    exits::unify(func);
    lockstep::run(func, machine.threads, &meetings, exclude_idle);

    let threads = machine.threads.next_multiple_of(LANES);
    let mut exchange = Exchange::new(Machine { threads, ..machine });
    Builder::rewrite(func, |b, _, inst| {
        let Op::Subgroup(op) = inst.op else { return None };
        let thread = b.special(Special::ThreadIndex);
        let (first, lane) = (b.and(thread, !(LANES - 1)), b.and(thread, LANES - 1));
        let source = match op {
            SubgroupOp::Shuffle => inst.args[1],
            SubgroupOp::ShuffleXor => b.xor(lane, inst.args[1]),
            SubgroupOp::Lane => return Some(smallvec![lane]),
            SubgroupOp::Ballot => {
                let lower = b.div_u(first, WARP_SIZE);
                let warps = [lower, b.add(lower, 1)];
                let ([low, high], none) = (exchange.ballots(b, inst.args[0], warps), b.b32(0));
                return Some(smallvec![low, high, none, none]);
            }
            SubgroupOp::SubgroupBarrier { global } => {
                barrier(b, global);
                return Some(Values::new());
            }
            _ => return None,
        };
        b.func.note("warp form", format!("emulated subgroups of {LANES}"), b.span);
        let (words, source) = (exchange.arrays(b.func, 1)[0], b.and(source, LANES - 1));
        words.set(b, thread, inst.args[0]);
        barrier(b, false);
        let index = b.or(first, source);
        let word = words.get(b, index);
        barrier(b, false);
        Some(smallvec![word])
    });
}

fn exclude_idle(b: &mut Builder, inst: Inst, is_active: Value) {
    let Some(&offered) = b.func.insts[inst].args.first() else { return };
    b.func.insts[inst].args[0] = match b.func.insts[inst].op {
        Op::Subgroup(SubgroupOp::Ballot) => b.and(offered, is_active),
        _ => b.select(is_active, offered, RUBBISH),
    };
}
