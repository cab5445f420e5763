//! Decides which form a kernel's barriers, collectives and waits need.

use std::cell::LazyCell;

use cranelift_entity::EntitySet;

use super::{Machine, early_exits, insts_with_blocks, native, pairing, scheduler, steps};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::Cfg;
use crate::ir::sync::{Barrier, Collective, WARP_SIZE};
use crate::ir::{Builder, Function, Inst, Op, Value};
use crate::passes::facts::Facts;
use crate::passes::uniformity::{Group, Uniformity};
use crate::syntax::Span;
use crate::target::{Force, Target};

/// Why a kernel needs a form, and where.
type Reason = (&'static str, Span);

/// How a kernel's threads will work together.
pub(super) struct Plan {
    pub scheduler: Option<Reason>,
    /// The scheduler makes this needless.
    pub lockstep: Option<Reason>,
    /// The instructions that a warp's lanes may come to in different rounds of the scheduler.
    pub out_of_step: EntitySet<Inst>,
    pub native_collectives: bool,
    /// The instructions that a whole warp runs together.
    pub warp_converged: EntitySet<Inst>,
}

impl Plan {
    pub fn new(func: &Function, machine: Machine, target: &Target, force: &Force) -> Self {
        let (cfg, facts) = (Cfg::new(func), Facts::new(func, machine.threads));
        let [warp, block] =
            [Group::Warp, Group::Block].map(|it| Uniformity::new(func, &cfg, &facts, it));
        let unpaired = pairing::uncertain(func, &cfg, &warp);
        let remaining = LazyCell::new(|| early_exits::among_remaining(func, &cfg, &facts, &block));
        let is_native = machine.subgroup.is_some();
        let is_for_warpgroups =
            |number| facts.unsigned(number).0 >= Barrier::FIRST_FOR_WARPGROUPS.into();
        let is_whole = |count| {
            func.as_const(count)
                .is_some_and(|count| count == 0 || count == (machine.warps() * WARP_SIZE).into())
        };

        let forced = (force.scheduler || force.suspend).then_some(("ANYWARP_FORCE", func.span));
        let mut plan = Self {
            scheduler: forced,
            lockstep: None,
            out_of_step: EntitySet::new(),
            native_collectives: is_native && forced.is_none(),
            warp_converged: EntitySet::new(),
        };
        // The instructions at which only some lanes of a warp may block.
        let mut partings = EntitySet::new();
        for (home, inst) in insts_with_blocks(func, &cfg) {
            let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
            let (whole_warp, whole_block) = (warp.is_converged(home), block.is_converged(home));
            if whole_warp {
                plan.warp_converged.insert(inst);
            }
            let reason = match op {
                Op::Async(Async::Serving) => Some("a request that only part of the block reaches"),
                Op::Yield(_) => Some("a loop that waits for another thread"),
                Op::Async(Async::Await)
                    if !whole_block || args.iter().any(|&arg| !block.is_uniform(arg)) =>
                {
                    Some("an mbarrier that part of the block waits on")
                }
                Op::Barrier(Barrier::Arrive) => {
                    Some("a barrier that threads arrive at without waiting")
                }
                Op::Barrier(_) if whole_block && is_for_warpgroups(args[0]) => None,
                Op::Barrier(_) if !is_whole(args[1]) || !block.is_uniform(args[0]) => {
                    Some("a barrier among part of the block")
                }
                Op::Barrier(_) if !whole_block => {
                    Some("a barrier that not all threads reach together")
                }
                Op::Fence(_) if !whole_block && !target.divergent_fence => {
                    Some("a fence in divergent code")
                }
                Op::Collective(Collective::ActiveMask) if whole_warp => None,
                Op::Collective(_) if unpaired.contains(inst) || !(is_native || whole_block) => {
                    Some("a warp operation in divergent code")
                }
                _ => None,
            };
            if let (Some(reason), None) = (reason, plan.scheduler) {
                let is_enough_to_idle = match op {
                    Op::Barrier(Barrier::Sync | Barrier::Count) if is_whole(args[1]) => remaining
                        .as_ref()
                        .is_some_and(|it| it.is_converged(home) && it.is_uniform(args[0])),
                    Op::Collective(_) => !unpaired.contains(inst),
                    _ => matches!(op, Op::Fence(_)),
                };
                let form = if is_enough_to_idle { &mut plan.lockstep } else { &mut plan.scheduler };
                form.get_or_insert((reason, func.insts[inst].span));
            }
            let waits_apart =
                op == Op::Async(Async::Await) && !args.iter().all(|&arg| warp.is_uniform(arg));
            partings.extend((reason.is_some() && (!whole_warp || waits_apart)).then_some(inst));
        }
        if plan.scheduler.is_some() {
            plan.lockstep = None;
            plan.find_steps(func, &cfg, &partings);
        }
        plan
    }

    /// Collectives stay native if their lanes are in step, or can be gathered just before them.
    fn find_steps(&mut self, func: &Function, cfg: &Cfg, partings: &EntitySet<Inst>) {
        let converged = &self.warp_converged;
        let is_collective = |inst: Inst| matches!(func.insts[inst].op, Op::Collective(_));
        self.out_of_step = steps::out_of_step(func, cfg, converged, |it| partings.contains(it));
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
            self.out_of_step = steps::out_of_step(func, cfg, converged, parts);
        }
    }

    /// Whether a whole warp runs the instruction, in one round of the scheduler.
    pub fn is_in_step(&self, inst: Inst) -> bool {
        self.warp_converged.contains(inst) && !self.out_of_step.contains(inst)
    }

    /// Gathers the warp for a scheduled barrier, unless it is in step anyway.
    pub fn barrier_request(&self, b: &mut Builder, machine: Machine, inst: Inst) -> Value {
        let (args, full, always) = (b.func.insts[inst].args.clone(), b.b32(u32::MAX), b.pred(true));
        let in_step = self.is_in_step(inst);
        let ballot = |b: &mut Builder, vote: Value| match in_step && self.native_collectives {
            true => native::collective(b, machine, Collective::Ballot, &[full, vote], false)[0],
            false => b.value(Op::Collective(Collective::Ballot), &[full, vote]),
        };
        let present = if in_step { b.b32(1) } else { ballot(b, always) };
        let votes = args.get(2).map_or(b.b32(0), |&vote| ballot(b, vote));
        scheduler::barrier_request(b, args[0], present, votes)
    }
}
