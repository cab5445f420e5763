//! Runs threads that block on one another, on a device that promises them no progress.
//!
//! The kernel becomes the body of one loop that the whole block goes round together. In each *round*,
//! every thread that can run goes from its resume point to its next blocking point, and says what it
//! waits for. The block then meets, and each thread works out whether its wait is over. Barriers
//! match by number and count, and collectives by mask, never by instruction.
//!
//! This file cuts the kernel at its blocking points; [`meeting`] builds the rest of a round.

mod barriers;
mod meeting;
mod service;
mod suspend;

pub(super) use barriers::barrier_request;
pub(super) use service::Service;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use self::meeting::{Meeting, Wait};
use super::carry::{self, Carrier};
use super::exchange::barrier;
use super::{Machine, lanes};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::memory::Scope;
use crate::ir::sync::{Barrier, Collective};
use crate::ir::{
    Block, Builder, FaultKind, Function, Inst, InstData, Op, Terminator, Value, Values,
};
use crate::passes::ssa;
use crate::target::{Force, Target};

pub(super) fn may_suspend(func: &Function, force: &Force) -> bool {
    force.suspend || func.any_op(|op| op == Op::Yield(Scope::Device))
}

pub(super) fn run(func: &mut Function, machine: Machine, target: &Target, force: &Force) {
    let service = Service::find(func);
    service.iter().for_each(|service| service.detach(func));
    let entry = hoist_invariants(func);
    let ranks = rank_convergence_points(func);
    let may_suspend = may_suspend(func, force);
    let blocks = |op| match op {
        Op::Fence(_) => !target.divergent_fence,
        _ => matches!(op, Op::Barrier(_) | Op::Collective(_) | Op::Yield(_) | Op::Async(_)),
    };
    let mut cutter = Cutter {
        carrier: Carrier::new(func, blocks),
        meeting: Meeting::new(func, machine),
        meet: func.add_block(),
        resume_points: vec![func.entry],
        first_deadlock: func.faults.len() as u32 + 1,
    };
    let ends: Vec<Block> = cfg::reverse_postorder(func);
    for block in ends {
        cutter.end_thread(func, block);
    }
    let mut cuts = Vec::new();
    Builder::rewrite(func, |b, inst, data| {
        blocks(data.op).then(|| cutter.cut(b, inst, data, ranks.get(&inst).copied(), &mut cuts))
    });
    // Rewriting follows the edges, so the kernel stays joined until it is done.
    for block in cuts {
        Builder::new(func, block).jump(cutter.meet);
    }

    let Cutter { meeting, meet, resume_points, first_deadlock, .. } = cutter;
    let [header, dispatch, done, suspended] = [(); 4].map(|()| func.add_block());
    func.entry = entry;
    let mut b = Builder::new(func, entry);
    meeting.start(&mut b);
    let preheader = b.block;
    b.jump(header);
    b.block = header;
    let can_run = b.get(meeting.can_run);
    b.branch(can_run, dispatch, meet);
    b.block = dispatch;
    let resume_point = b.get(meeting.resume_point);
    b.switch(resume_point, &resume_points);

    b.block = meet;
    barrier(&mut b, false);
    service.iter().for_each(|service| service.attach(&mut b));
    let outcome = meeting.meet(&mut b, first_deadlock, !target.divergent_fence, force.suspend);
    let onward = b.func.add_block();
    b.branch(outcome.is_done, done, onward);
    b.block = onward;
    let round_again = b.func.add_block();
    match may_suspend {
        true => b.branch(outcome.should_suspend, suspended, round_again),
        false => b.jump(round_again),
    }
    // This edge gives the suspension every value that the next round would have had.
    Builder::new(func, suspended).jump(header);
    Builder::new(func, round_again).jump(header);
    ssa::repair(func);
    if may_suspend {
        suspend::run(func, machine, &suspend::Blocks { preheader, suspended, done });
    }
    carry::make_reducible(func, &[header]);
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

struct Cutter {
    carrier: Carrier,
    meeting: Meeting,
    meet: Block,
    resume_points: Vec<Block>,
    /// The fault code for a deadlock at the first blocking point. The others follow it.
    first_deadlock: u32,
}

impl Cutter {
    /// A thread that has ended still comes to every meeting.
    fn end_thread(&self, func: &mut Function, block: Block) {
        let wait = match func.blocks[block].terminator {
            Terminator::Exit => Wait::Exited,
            Terminator::Abort => Wait::Aborted,
            _ => return,
        };
        let mut b = Builder::new(func, block);
        b.set(self.meeting.wait, wait as u32);
        b.jump(self.meet);
    }

    /// Ends the block at a blocking point, and goes on in the block that resumes after it.
    fn cut(
        &mut self,
        b: &mut Builder,
        point: Inst,
        inst: &InstData,
        rank: Option<u32>,
        cuts: &mut Vec<Block>,
    ) -> Values {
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
                self.meeting.expect_threads(b, args[1]);
                (if barrier == Barrier::Arrive { Wait::Arrive } else { Wait::Barrier }, args[0])
            }
            Op::Async(Async::Await) => {
                let parity = b.and(args[1], 1);
                (Wait::Phase, b.or(args[0], parity))
            }
            Op::Yield(Scope::Device) => (Wait::YieldToGrid, b.b32(0)),
            _ => (Wait::Yield, b.b32(0)),
        };
        let arrays = self.meeting.offer(b, &words);
        b.set(self.meeting.wait, wait as u32);
        b.set(self.meeting.key, key);
        b.set(self.meeting.resume_point, self.resume_points.len() as u32);
        b.func.add_fault(FaultKind::Deadlock, inst.span);

        cuts.push(b.block);
        let (args, answer) = (&self.carrier.cut(b, point), b.get(self.meeting.answer));
        self.resume_points.push(b.block);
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
