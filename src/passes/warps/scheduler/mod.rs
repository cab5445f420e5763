//! Runs threads that block on one another, on a device that promises them no progress.
//!
//! Each of the [`regions`] in which threads may be apart becomes the body of a loop that the whole
//! block goes round together. In each *round*, every thread that can run goes from its resume point to
//! its next blocking point, and says what it waits for. The block then meets, and each thread works out
//! whether its wait is over. Barriers match by number and count, and collectives by mask, never by
//! instruction. The loop ends when all threads have gathered at a barrier, or exited.
//!
//! No workgroup barrier but a meeting's own lies in such a loop. That matters to lavapipe, which runs
//! a short arm even for a subgroup that has no lane in it, barriers and all.
//!
//! This file cuts a region at its blocking points; [`meeting`] builds the rest of a round.

mod barriers;
mod collectives;
mod convergence;
mod extent;
mod meeting;
mod patience;
mod regions;
mod routes;
mod service;
mod suspend;
mod wait;

pub(super) use barriers::barrier_request;
pub(super) use extent::Extent;
pub(super) use service::Service;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use self::meeting::{Board, Meeting, Outcome};
use self::patience::Patience;
use self::regions::Region;
use self::wait::Wait;
use super::carry::{self, Carrier};
use super::plan::Plan;
use super::{Machine, lanes};
use crate::ir::asynchronous::Async;
use crate::ir::cfg;
use crate::ir::memory::Scope;
use crate::ir::sync::{Barrier, Collective};
use crate::ir::{Block, Builder, FaultKind, Function, Inst, InstData, Op, Terminator, Values};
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
    let patience = may_suspend(func, force).then(|| Patience::new(func, force.suspend));
    suspend::hoist_invariants(func);
    let arrivals = barriers::defer_arrivals(func, machine, plan);
    // There is one copy of the code that serves requests.
    let mut regions = regions::find(func, service.is_some());
    let ranks = convergence::ranks(func, &mut regions);
    let crossings = regions::crossings(func, &regions, target);
    let carrier = Carrier::new(func, crossings);
    let mut board = Board::new(func, machine, arrivals);

    let (done, mut inside) = (func.add_block(), EntitySet::new());
    inside.extend(regions.iter().flat_map(|region| region.blocks.iter().copied()));
    for block in cfg::reverse_postorder(func).into_iter().filter(|&it| !inside.contains(it)) {
        let mut b = Builder::new(func, block);
        match b.func.blocks[block].terminator {
            Terminator::Exit => b.jump(done),
            Terminator::Abort if !regions.is_empty() => board.desert(&mut b),
            _ => {}
        }
    }

    let mut loops: Vec<Loop> = regions.iter().map(|it| Loop::new(func, it, target)).collect();
    let mut numbers = FxHashMap::default();
    for (index, rounds) in loops.iter().enumerate() {
        numbers.extend(rounds.points.iter().zip(0..).map(|(&it, number)| (it, (index, number))));
    }
    Builder::rewrite(func, |b, inst, data| {
        let Some(&(index, number)) = numbers.get(&inst) else {
            if data.op == Op::Suspend {
                patience::report_spent(b);
            }
            return None;
        };
        let rank = ranks.get(&inst).copied().unwrap_or_default();
        Some(loops[index].cut(b, &carrier, &mut board, number, data, rank))
    });
    // Rewriting follows the edges, so the kernel stays joined until it is done.
    let close =
        |rounds: Loop| rounds.close(func, &mut board, service.as_ref(), patience.as_ref(), done);
    let headers: Vec<Block> = loops.into_iter().map(close).collect();
    if !headers.is_empty() {
        board.clear_at_entry(func);
    }
    ssa::repair(func);
    carry::make_reducible(func, &headers);
    if func.any_op(|op| op == Op::Suspend) {
        suspend::run(func, machine);
    }
}

/// A region's loop, while it is being built.
struct Loop {
    meeting: Meeting,
    /// The region's entries, then its blocking points, and from `first_exit` on its gatherings.
    points: Vec<Inst>,
    first_exit: usize,
    /// The block that follows each. A thread's resume point is a place in this list.
    resumes: Vec<Block>,
    /// The blocks that end in going to the loop, and to the meeting.
    entering: Vec<Block>,
    meet: Block,
    cuts: Vec<Block>,
}

impl Loop {
    fn new(func: &mut Function, region: &Region, target: &Target) -> Self {
        let (waits, exits) = region.points(func, target);
        let first_exit = region.entries.len() + waits.len();
        let points = [&region.entries[..], &waits, &exits].concat();
        let first_fault = func.faults.len() as u32 + 1;
        points.iter().for_each(|&it| _ = func.add_fault(FaultKind::Deadlock, func.insts[it].span));
        let (mut meeting, meet) = (Meeting::new(func, first_fault), func.add_block());

        // A thread that has ended still comes to every meeting.
        for &block in &region.blocks {
            let wait = match func.blocks[block].terminator {
                Terminator::Exit => Wait::Exited,
                Terminator::Abort => Wait::Aborted,
                _ => continue,
            };
            let mut b = Builder::new(func, block);
            meeting.wait_for(&mut b, wait, points.len());
            b.jump(meet);
        }
        let (resumes, entering, cuts) = (vec![meet; points.len()], Vec::new(), Vec::new());
        Self { meeting, points, first_exit, resumes, entering, meet, cuts }
    }

    /// Ends the block at one of the points, and goes on in the block that resumes after it.
    fn cut(
        &mut self,
        b: &mut Builder,
        carrier: &Carrier,
        board: &mut Board,
        number: usize,
        inst: &InstData,
        rank: u32,
    ) -> Values {
        let (args, meeting) = (&inst.args[..], &mut self.meeting);
        let mut arrays = Vec::new();
        let (wait, key) = match inst.op {
            Op::Collective(Collective::ActiveMask) => (Wait::Converge, Some(b.b32(rank))),
            Op::Collective(collective) => {
                let words = lanes::published(b, collective, args);
                arrays = meeting.offer(b, board, &words);
                (Wait::Collective, Some(args[0]))
            }
            Op::Barrier(barrier) => {
                meeting.set_count(b, args[1]);
                let arrives = barrier == Barrier::Arrive;
                (if arrives { Wait::Arrive } else { Wait::Barrier }, Some(args[0]))
            }
            Op::Async(Async::Await) => {
                let parity = b.and(args[1], 1);
                (Wait::Phase, Some(b.or(args[0], parity)))
            }
            Op::Yield(Scope::Device) => (Wait::YieldToGrid, None),
            Op::Suspend => (Wait::Suspend, None),
            Op::Gather => (Wait::Gather, None),
            _ => (Wait::Yield, None),
        };
        if inst.op == Op::Part {
            // What an earlier region left in them would otherwise hold registers until here.
            carrier.slots().iter().for_each(|&slot| b.set(slot, 0));
            b.set(meeting.resume_point, number as u32);
            self.entering.push(b.block);
        } else {
            meeting.has_fences |= matches!(inst.op, Op::Fence(_));
            meeting.wait_for(b, wait, number);
            key.into_iter().for_each(|key| b.set(meeting.key, key));
            self.cuts.push(b.block);
        }

        let (args, answer) = (&carrier.cut(b, self.points[number]), b.get(meeting.answer));
        self.resumes[number] = b.block;
        match inst.op {
            Op::Collective(collective) => {
                let read = |b: &mut Builder, word: usize, lane| arrays[word].of_lane(b, lane);
                lanes::results(b, collective, args, answer, &read)
            }
            Op::Barrier(Barrier::Count) => smallvec![answer],
            _ => Values::new(),
        }
    }

    /// Builds the loop round the pieces, and returns its header.
    fn close(
        self,
        func: &mut Function,
        board: &mut Board,
        service: Option<&Service>,
        patience: Option<&Patience>,
        done: Block,
    ) -> Block {
        let Self { meeting, meet, .. } = self;
        let [preheader, header, dispatch, left, onward] = [(); 5].map(|()| func.add_block());
        self.entering.iter().for_each(|&block| Builder::new(func, block).jump(preheader));
        self.cuts.iter().for_each(|&block| Builder::new(func, block).jump(meet));
        let (resumes, exits) = self.resumes.split_at(self.first_exit);
        let exits = [exits, &[done][..usize::from(meeting.has(Wait::Exited))]].concat();

        let mut b = Builder::new(func, preheader);
        meeting.start(&mut b, board);
        b.jump(header);
        b.block = header;
        let (can_run, resume_point) = (b.get(meeting.can_run), b.get(meeting.resume_point));
        b.branch(can_run, dispatch, meet);
        b.block = dispatch;
        b.switch(resume_point, resumes);

        b.block = meet;
        let Outcome { is_settled, has_failed, resume_point, standing } =
            meeting.meet(&mut b, board, service, exits.len() > 1);
        let is_over = b.or(is_settled, has_failed);
        b.branch(is_over, left, onward);
        b.block = onward;
        match patience.filter(|it| it.is_forced || standing.may_suspend) {
            Some(patience) => patience.go_round(&mut b, standing, header),
            None => b.jump(header),
        }

        b.block = left;
        let gathered = b.func.add_block();
        patience.iter().for_each(|patience| patience.leave(&mut b));
        b.branch(has_failed, done, gathered);
        b.block = gathered;
        let exit = b.sub(resume_point, self.first_exit as u32);
        b.switch(exit, if exits.is_empty() { std::slice::from_ref(&done) } else { &exits });
        header
    }
}
