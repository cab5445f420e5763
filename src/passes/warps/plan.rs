//! Decides which form a kernel's barriers, collectives and waits need.

use std::cell::LazyCell;

use cranelift_entity::EntitySet;

use super::scheduler::{Extent, Service};
use super::{
    Machine, early_exits, insts_with_blocks, involves_others, native, pairing, scheduler, steps,
};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::Cfg;
use crate::ir::sync::{Barrier, Collective, WARP_SIZE};
use crate::ir::{Block, Builder, Function, Inst, Op, Value};
use crate::passes::facts::Facts;
use crate::passes::uniformity::{Group, Uniformity};
use crate::syntax::Span;
use crate::target::{Force, Target};

/// Why a kernel needs a form, and where.
pub(super) type Reason = (&'static str, Span);

/// How a kernel's threads will work together.
#[derive(Default)]
pub(super) struct Plan {
    pub scheduler: Option<Reason>,
    /// The scheduler makes this needless.
    pub lockstep: Option<Reason>,
    /// Whether collectives may be subgroup operations, and whether all of them can.
    allows_native: bool,
    pub native_collectives: bool,
    /// The instructions that a whole warp runs together.
    pub warp_converged: EntitySet<Inst>,
    /// The instructions that a warp's lanes may come to in different rounds of the scheduler.
    out_of_step: EntitySet<Inst>,
    /// The code that the scheduler runs.
    pub scheduled: Extent,
}

/// How a collective is built.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Native,
    /// The same, once the scheduler has brought any lanes that are missing.
    Gathered,
    /// Native where no lane is missing, and otherwise scheduled.
    Attempted,
    Exchange,
    Scheduled,
}

struct Survey<'a> {
    func: &'a Function,
    machine: Machine,
    target: &'a Target,
    cfg: Cfg,
    facts: Facts,
    warp: Uniformity,
    block: Uniformity,
    unpaired: EntitySet<Inst>,
}

impl Survey<'_> {
    fn is_whole(&self, count: Value) -> bool {
        let all = self.machine.warps() * WARP_SIZE;
        self.func.as_const(count).is_some_and(|count| count == 0 || count == all.into())
    }

    /// Why an instruction cannot take one of the cheap forms as it stands.
    fn obstacle(&self, home: Block, inst: Inst) -> Option<&'static str> {
        let (op, args) = (self.func.insts[inst].op, &self.func.insts[inst].args);
        let whole_block = self.block.is_converged(home);
        let is_for_warpgroups =
            |number| self.facts.unsigned(number).0 >= Barrier::FIRST_FOR_WARPGROUPS.into();
        Some(match op {
            Op::Async(Async::Serving) => "a request that only part of the block reaches",
            Op::Yield(_) => "a loop that waits for another thread",
            Op::Suspend => "loops that may be suspended",
            Op::Async(Async::Await) if self.func.peers > 1 => "an mbarrier that peers can reach",
            Op::Async(Async::Await)
                if !whole_block || args.iter().any(|&arg| !self.block.is_uniform(arg)) =>
            {
                "an mbarrier that part of the block waits on"
            }
            Op::Barrier(Barrier::Arrive) => "a barrier that threads arrive at without waiting",
            Op::Barrier(_) if whole_block && is_for_warpgroups(args[0]) => return None,
            Op::Barrier(_) if !self.is_whole(args[1]) || !self.block.is_uniform(args[0]) => {
                "a barrier among part of the block"
            }
            Op::Barrier(_) if !whole_block => "a barrier that not all threads reach together",
            Op::Fence(_) if !whole_block && !self.target.divergent_fence => {
                "a fence in divergent code"
            }
            Op::Collective(Collective::ActiveMask) if self.warp.is_converged(home) => return None,
            Op::Collective(_)
                if self.unpaired.contains(inst)
                    || !(self.machine.subgroup.is_some() || whole_block) =>
            {
                "a warp operation in divergent code"
            }
            _ => return None,
        })
    }

    /// A bit for each number that a barrier may have.
    fn numbers(&self, barrier: Inst) -> u32 {
        match self.facts.unsigned(self.func.insts[barrier].args[0]) {
            (least, greatest @ ..32) => u32::MAX << least & u32::MAX >> (31 - greatest),
            _ => u32::MAX,
        }
    }
}

impl Plan {
    pub fn new(func: &Function, machine: Machine, target: &Target, force: &Force) -> Self {
        let (cfg, facts) = (Cfg::new(func), Facts::new(func, machine.threads));
        let [warp, block] =
            [Group::Warp, Group::Block].map(|it| Uniformity::new(func, &cfg, &facts, it));
        let unpaired = pairing::uncertain(func, &cfg, &warp);
        let survey = Survey { func, machine, target, cfg, facts, warp, block, unpaired };
        let Survey { cfg, facts, warp, block, unpaired, .. } = &survey;
        let remaining = LazyCell::new(|| early_exits::among_remaining(func, cfg, facts, block));

        let forced = (force.scheduler || force.suspend).then_some(("ANYWARP_FORCE", func.span));
        let allows_native = machine.subgroup.is_some() && forced.is_none();
        let mut plan = Self { scheduler: forced, allows_native, ..Self::default() };
        plan.native_collectives = allows_native;
        // The instructions at which only some lanes of a warp may block.
        let mut partings = EntitySet::new();
        for (home, inst) in insts_with_blocks(func, cfg) {
            let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
            plan.warp_converged.extend(warp.is_converged(home).then_some(inst));
            let Some(reason) = survey.obstacle(home, inst) else { continue };
            let waits_apart = op == Op::Async(Async::Await)
                && (func.peers > 1 || !args.iter().all(|&arg| warp.is_uniform(arg)));
            partings.extend((!warp.is_converged(home) || waits_apart).then_some(inst));
            if plan.scheduler.is_none() {
                let is_enough_to_idle = match op {
                    Op::Barrier(Barrier::Sync | Barrier::Count) if survey.is_whole(args[1]) => {
                        remaining
                            .as_ref()
                            .is_some_and(|it| it.is_converged(home) && it.is_uniform(args[0]))
                    }
                    Op::Collective(_) => !unpaired.contains(inst),
                    _ => matches!(op, Op::Fence(_)),
                };
                let form = if is_enough_to_idle { &mut plan.lockstep } else { &mut plan.scheduler };
                form.get_or_insert((reason, func.insts[inst].span));
            }
        }
        if plan.scheduler.is_some() {
            plan.lockstep = None;
            plan.find_warp_steps(func, cfg, &partings);
            plan.scheduled = plan.find_extent(&survey, forced.is_some());
        }
        plan
    }

    /// Collectives stay native if their lanes are in step, or can be gathered just before them.
    fn find_warp_steps(&mut self, func: &Function, cfg: &Cfg, partings: &EntitySet<Inst>) {
        let converged = &self.warp_converged;
        let is_collective = |inst: Inst| matches!(func.insts[inst].op, Op::Collective(_));
        let gathers = |inst| converged.contains(inst) && steps::gathers_warp(func, inst);
        self.out_of_step = steps::out_of_step(func, cfg, |it| partings.contains(it), gathers);
        let can_be_native = |inst: Inst| match converged.contains(inst) {
            true if func.insts[inst].op == Op::Collective(Collective::ActiveMask) => true,
            true if steps::gathers_warp(func, inst) => true,
            _ => !self.out_of_step.contains(inst) && !partings.contains(inst),
        };
        self.native_collectives &=
            func.reachable_insts().filter(|&it| is_collective(it)).all(can_be_native);
        if !self.native_collectives {
            let parts =
                |it| partings.contains(it) || (is_collective(it) && !converged.contains(it));
            self.out_of_step = steps::out_of_step(func, cfg, parts, gathers);
        }
    }

    /// Confines the scheduler to the code between a parting and the next barrier of the block.
    fn find_extent(&self, survey: &Survey, is_forced: bool) -> Extent {
        let Survey { func, cfg, block, target, .. } = survey;
        let serving = Service::find(func).map(|it| it.insts(func)).unwrap_or_default();
        let (mut partings, mut barriers) = (EntitySet::new(), Vec::new());
        // Threads at a barrier with one of these numbers may pair with others that are elsewhere.
        let mut contested = 0;
        for (home, inst) in insts_with_blocks(func, cfg).filter(|it| !serving.contains(it.1)) {
            let (op, is_converged) = (func.insts[inst].op, block.is_converged(home));
            let parts = match op {
                Op::Async(Async::Serving) => false,
                _ if is_forced => involves_others(op, target),
                Op::Suspend => !is_converged,
                Op::Collective(_) if !is_converged && !self.native_collectives => true,
                _ => survey.obstacle(home, inst).is_some(),
            };
            partings.extend(parts.then_some(inst));
            if matches!(op, Op::Barrier(_)) {
                let numbers = survey.numbers(inst);
                contested |= if parts || numbers.count_ones() > 1 { numbers } else { 0 };
                barriers.push(inst);
            }
        }
        let mut gatherings = EntitySet::new();
        for inst in barriers {
            if survey.numbers(inst) & contested != 0 {
                partings.insert(inst);
            } else if survey.is_whole(func.insts[inst].args[1]) {
                gatherings.insert(inst);
            }
        }
        Extent::new(func, cfg, block, &partings, &gatherings)
    }

    /// Whether a whole warp runs the instruction, in one round of the scheduler.
    pub fn is_in_step(&self, inst: Inst) -> bool {
        self.warp_converged.contains(inst) && !self.out_of_step.contains(inst)
    }

    pub fn form_of(&self, machine: Machine, inst: Inst, collective: Collective) -> Form {
        let is_scheduled = self.scheduled.contains(inst);
        match collective {
            _ if !self.allows_native && is_scheduled => Form::Scheduled,
            _ if machine.subgroup.is_none() => Form::Exchange,
            _ if !is_scheduled || self.is_in_step(inst) => Form::Native,
            _ if self.native_collectives && !self.out_of_step.contains(inst) => Form::Native,
            _ if self.native_collectives => Form::Gathered,
            // All lanes must run the same matrix instruction.
            Collective::Mma(_) | Collective::Distribute(_) => Form::Gathered,
            Collective::ActiveMask => Form::Scheduled,
            _ => Form::Attempted,
        }
    }

    /// Gathers the warp for a scheduled barrier, unless it is in step anyway.
    pub fn barrier_request(&self, b: &mut Builder, machine: Machine, inst: Inst) -> Value {
        let (args, full, always) = (b.func.insts[inst].args.clone(), b.b32(u32::MAX), b.pred(true));
        let in_step = self.is_in_step(inst);
        let ballot = |b: &mut Builder, vote: Value| match (self.allows_native, in_step) {
            (true, true) => native::ballot(b, machine, vote),
            (true, false) => {
                native::attempt(b, machine, Collective::Ballot, &[full, vote], false)[0]
            }
            (false, _) => b.value(Op::Collective(Collective::Ballot), &[full, vote]),
        };
        let present = if in_step { b.b32(1) } else { ballot(b, always) };
        let votes = args.get(2).map_or(b.b32(0), |&vote| ballot(b, vote));
        scheduler::barrier_request(b, args[0], present, votes)
    }
}
