//! Runs threads that block on one another, on a device that promises them no progress.
//!
//! The kernel becomes the body of one loop that the whole block goes round together. In each *round*,
//! every thread that can run goes from its resume point to its next blocking point, and says what it
//! waits for. The block then meets, and each thread works out whether its wait is over. Barriers
//! match by number and count, and collectives by mask, never by instruction.
//!
//! Meetings are held only where threads may be apart. From the start, and from each barrier that
//! gathers them all, the block runs in its cheaper forms until it next parts.
//!
//! This file cuts the kernel at its blocking points; [`meeting`] builds the rest of a round.

mod barriers;
mod collectives;
mod meeting;
mod patience;
mod service;
mod suspend;
mod wait;

pub(super) use barriers::barrier_request;
pub(super) use service::Service;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use self::meeting::Meeting;
use self::patience::Patience;
use self::wait::Wait;
use super::carry::{self, Carrier};
use super::exchange::barrier;
use super::plan::Plan;
use super::{Machine, involves_others, lanes};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::memory::{Scope, status};
use crate::ir::sync::{Barrier, Collective};
use crate::ir::{
    Block, Builder, FaultKind, Function, Inst, InstData, Op, Terminator, Value, Values,
};
use crate::passes::ssa;
use crate::target::{Force, Target};

pub(super) fn may_suspend(func: &Function, force: &Force) -> bool {
    let waits_for_peer = |op| op == Op::Async(Async::Await) && func.peers > 1;
    force.suspend
        || func
            .any_op(|op| matches!(op, Op::Yield(Scope::Device) | Op::Suspend) || waits_for_peer(op))
}

pub(super) fn run(
    func: &mut Function,
    machine: Machine,
    plan: &Plan,
    target: &Target,
    force: &Force,
) {
    let service = Service::find(func);
    service.iter().for_each(|service| service.detach(func));
    let entry = hoist_invariants(func);
    let arrivals = barriers::defer_arrivals(func, machine, plan);
    let ranks = rank_convergence_points(func);
    let may_suspend = may_suspend(func, force);
    let [header, meet, onward, round_again, done, suspended] = [(); 6].map(|()| func.add_block());

    let blocks = |&inst: &Inst| {
        involves_others(func.insts[inst].op, target) && !plan.together.contains(inst)
    };
    // Resume point 0 is the start. Those at which the whole block resumes come next.
    let resumes_together =
        |&inst: &Inst| func.insts[inst].op == Op::Gather || plan.pauses.contains(inst);
    let (together, apart): (Vec<Inst>, Vec<Inst>) =
        func.reachable_insts().filter(blocks).partition(resumes_together);
    let first_apart = if plan.meets_unscheduled { 1 + together.len() } else { 0 };
    let (order, mut points) = ([together, apart].concat(), EntitySet::new());
    points.extend(order.iter().copied());
    let first_deadlock = func.faults.len() as u32 + 1;
    order.iter().for_each(|&inst| _ = func.add_fault(FaultKind::Deadlock, func.insts[inst].span));
    let ops: Vec<Op> = order.iter().map(|&inst| func.insts[inst].op).collect();
    let mut cutter = Cutter {
        plan,
        carrier: Carrier::new(func, &points),
        meeting: Meeting::new(func, machine, &ops, arrivals),
        resume_points: vec![func.entry; 1 + order.len()],
        numbers: order.into_iter().zip(1..).collect(),
        cuts: Vec::new(),
    };
    for block in cfg::reverse_postorder(func) {
        cutter.end_thread(&mut Builder::new(func, block), meet, done);
    }
    Builder::rewrite(func, |b, inst, data| {
        points.contains(inst).then(|| cutter.cut(b, inst, data, ranks.get(&inst).copied()))
    });
    // Rewriting follows the edges, so the kernel stays joined until it is done.
    let Cutter { meeting, resume_points, cuts, .. } = cutter;
    cuts.into_iter().for_each(|block| Builder::new(func, block).jump(meet));

    func.entry = entry;
    let mut b = Builder::new(func, entry);
    meeting.start(&mut b);
    let preheader = b.block;
    b.jump(header);
    b.block = header;
    dispatch(&mut b, &meeting, resume_points.split_at(first_apart), meet);

    b.block = meet;
    barrier(&mut b, false);
    service.iter().for_each(|service| service.attach(&mut b));
    let (is_done, standing) = meeting.meet(&mut b, first_deadlock);
    b.branch(is_done, done, onward);
    b.block = round_again;
    b.jump(header);
    b.block = onward;
    if !may_suspend {
        b.jump(round_again);
        ssa::repair(func);
        return carry::make_reducible(func, &[header]);
    }
    let (patience, suspending) = (Patience::new(b.func), b.func.add_block());
    let runs_out = patience.runs_out(&mut b, standing, force.suspend);
    b.branch(runs_out, suspending, round_again);
    b.block = suspending;
    patience.suspend(&mut b, standing);
    b.jump(suspended);
    // This edge gives the suspension every value that the next round would have had.
    b.block = suspended;
    b.jump(header);
    b.block = done;
    if b.func.peers > 1 {
        let moved = b.b32(status::MOVED);
        patience::report(&mut b, moved);
    }
    let done = b.block;
    ssa::repair(func);
    suspend::run(func, machine, &suspend::Blocks { preheader, suspended, done });
    carry::make_reducible(func, &[header]);
}

/// Sends each thread that can run to its resume point.
///
/// The code that has barriers of its own lies under a branch that the whole block takes or leaves.
/// lavapipe would run one in an untaken arm, for just the subgroups that came to the branch.
fn dispatch(
    b: &mut Builder,
    meeting: &Meeting,
    (together, apart): (&[Block], &[Block]),
    meet: Block,
) {
    let (can_run, resume_point) = (b.get(meeting.can_run), b.get(meeting.resume_point));
    for (first, targets) in [(0, together), (together.len() as u32, apart)] {
        if !targets.is_empty() {
            let [taken, other] = [(); 2].map(|()| b.func.add_block());
            let index = b.sub(resume_point, first);
            let is_among = b.lt_u(index, targets.len() as u32);
            let runs = b.and(can_run, is_among);
            b.branch(runs, taken, other);
            b.block = taken;
            b.switch(index, targets);
            b.block = other;
        }
    }
    b.jump(meet);
}

/// Moves what the kernel's first blocks compute from the thread and the launch alone into a new
/// block, to go before the loop. These values then need not be carried from round to round.
fn hoist_invariants(func: &mut Function) -> Block {
    let (cfg, hoisted) = (Cfg::new(func), func.add_block());
    let mut invariant = EntitySet::new();
    let mut next = Some(func.entry);
    while let Some(block) = next {
        for inst in std::mem::take(&mut func.blocks[block].insts) {
            let data = &func.insts[inst];
            let is_known = |&arg: &Value| func.as_const(arg).is_some() || invariant.contains(arg);
            let moves = data.op.is_pure() && data.args.iter().all(is_known);
            if moves {
                invariant.extend(data.results.iter().copied());
            }
            func.blocks[if moves { hoisted } else { block }].insts.push(inst);
        }
        next = match &func.blocks[block].terminator {
            Terminator::Jump(edge) if cfg.predecessors[edge.block].len() == 1 => Some(edge.block),
            _ => None,
        };
    }
    hoisted
}

struct Cutter<'a> {
    plan: &'a Plan,
    carrier: Carrier,
    meeting: Meeting,
    resume_points: Vec<Block>,
    /// The place in `resume_points` that follows each blocking point.
    numbers: FxHashMap<Inst, usize>,
    /// The blocks that end at a blocking point.
    cuts: Vec<Block>,
}

impl Cutter<'_> {
    /// A thread that has ended still comes to every meeting, if that is where the others go.
    fn end_thread(&mut self, b: &mut Builder, meet: Block, done: Block) {
        let wait = match b.func.blocks[b.block].terminator {
            Terminator::Exit if self.plan.ends_together => return b.jump(done),
            Terminator::Exit => Wait::Exited,
            Terminator::Abort if self.plan.meets_unscheduled => {
                return self.meeting.leave_aborted(b);
            }
            Terminator::Abort => Wait::Aborted,
            _ => return,
        };
        self.meeting.wait_for(b, wait);
        b.jump(meet);
    }

    /// Ends the block at a blocking point, and goes on in the block that resumes after it.
    fn cut(&mut self, b: &mut Builder, point: Inst, inst: &InstData, rank: Option<u32>) -> Values {
        let args = &inst.args[..];
        let mut words = Values::new();
        let (wait, key): (Wait, Value) = match inst.op {
            Op::Collective(Collective::ActiveMask) => {
                (Wait::Converge, b.b32(rank.unwrap_or_default()))
            }
            Op::Collective(collective) => {
                words = lanes::published(b, collective, args);
                (Wait::Collective, args[0])
            }
            Op::Barrier(barrier) => {
                self.meeting.barriers.iter().for_each(|barriers| b.set(barriers.count, args[1]));
                (if barrier == Barrier::Arrive { Wait::Arrive } else { Wait::Barrier }, args[0])
            }
            Op::Async(Async::Await) => {
                let parity = b.and(args[1], 1);
                (Wait::Phase, b.or(args[0], parity))
            }
            Op::Yield(Scope::Device) => (Wait::YieldToGrid, b.b32(0)),
            Op::Suspend => (Wait::Suspend, b.b32(0)),
            Op::Gather => (Wait::Gather, b.b32(0)),
            _ => (Wait::Yield, b.b32(0)),
        };
        let arrays = self.meeting.offer(b, &words);
        self.meeting.has_fences |= matches!(inst.op, Op::Fence(_));
        self.meeting.wait_for(b, wait);
        b.set(self.meeting.key, key);
        b.set(self.meeting.resume_point, self.numbers[&point] as u32);

        self.cuts.push(b.block);
        let (args, answer) = (&self.carrier.cut(b, point), b.get(self.meeting.answer));
        self.resume_points[self.numbers[&point]] = b.block;
        match inst.op {
            Op::Collective(collective) => {
                let read = |b: &mut Builder, word: usize, lane| arrays[word].of_lane(b, lane);
                lanes::results(b, collective, args, answer, &read)
            }
            Op::Barrier(Barrier::Count) => smallvec![answer],
            _ => Values::new(),
        }
    }
}

/// Numbers the `activemask` instructions in the order in which a converged warp would come to them.
///
/// Lanes that wait at the lowest number go first, and so catch up with the others, as they would
/// reconverge in hardware. A loop that holds such an instruction gets one more on its back edge, so
/// that no lane starts a trip while others are in the one before.
fn rank_convergence_points(func: &mut Function) -> FxHashMap<Inst, u32> {
    let op = Op::Collective(Collective::ActiveMask);
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    let path = |block: Block, last: [usize; 2]| {
        let mut path: Vec<usize> = loops.around(block).map(|it| cfg.position[it]).collect();
        path.reverse();
        path.extend(last);
        path
    };
    let (mut points, mut headers) = (Vec::new(), EntitySet::new());
    for &block in &cfg.order {
        for (index, &inst) in func.blocks[block].insts.iter().enumerate() {
            if func.insts[inst].op == op {
                points.push((path(block, [cfg.position[block], index]), inst));
                headers.extend(loops.around(block));
            }
        }
    }
    for header in headers.iter() {
        let latches: Vec<Block> = cfg.latches(header).collect();
        let (block, inst) =
            (cfg::split_edges(func, &latches, header), func.add_inst(op, &[], func.span));
        func.blocks[block].insts.push(inst);
        points.push((path(header, [usize::MAX; 2]), inst));
    }
    points.sort();
    points.into_iter().map(|(_, inst)| inst).zip(0..).collect()
}
