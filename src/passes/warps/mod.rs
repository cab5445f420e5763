//! Picks the cheapest right form for barriers, collectives and waits, and builds it.
//!
//! | Operation | Form |
//! |---|---|
//! | a barrier that the whole block reaches together | a workgroup barrier |
//! | a collective, where warps lie within subgroups and its lanes arrive together | [`native`] |
//! | a collective that the whole block reaches together | [`exchange`] |
//! | a barrier after some threads have exited, or an exchange under a divergent guard | [`lockstep`] |
//! | anything else | the [`scheduler`], in the regions that need it |

mod budget;
mod carry;
mod direct;
mod early_exits;
mod emulated;
mod exchange;
mod fenced_arms;
pub mod folding;
mod lanes;
mod lockstep;
mod mma;
mod native;
mod pairing;
mod plan;
mod scheduler;
mod staged;
mod steps;
mod variables;

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::smallvec;

use self::exchange::Exchange;
pub(super) use self::exchange::Words;
use self::plan::{Form, Plan, Reason};
use super::exits;
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg};
use crate::ir::memory::Space;
use crate::ir::sync::{Barrier, Collective, SubgroupOp, WARP_SIZE};
use crate::ir::{Block, Builder, FaultKind, Function, Inst, Op, Special, Value, Values, mbarrier};
use crate::syntax::Diagnostic;
use crate::target::{DirectMatrices, Force, Target};

/// What the forms need to know of the block and the device.
#[derive(Clone, Copy)]
struct Machine {
    threads: u32,
    /// The widest subgroup, if each warp lies within one subgroup.
    subgroup: Option<u32>,
    subgroup_barrier: bool,
    direct_matrices: DirectMatrices,
}

impl Machine {
    fn warps(self) -> u32 {
        self.threads.div_ceil(WARP_SIZE)
    }
}

pub fn run(
    func: &mut Function,
    threads: u32,
    is_suspendable: bool,
    target: &Target,
    force: &Force,
) -> Result<(), Diagnostic> {
    let tiers = target.matrix_tiers(force).map_err(|refusal| {
        Diagnostic::new(func.span, format!("ANYWARP_FORCE asks for {refusal}"))
    })?;
    let machine = Machine {
        threads,
        subgroup: target.subgroup_size.filter(|_| target.has_native_warps()),
        subgroup_barrier: target.subgroup_barrier,
        direct_matrices: tiers.direct,
    };
    if is_suspendable {
        exits::unify(func);
        budget::run(func, threads);
    }
    if !force.scheduler && !force.suspend && !func.any_op(|op| involves_others(op, target)) {
        return Ok(());
    }
    exits::unify(func);
    // An invocation that runs several threads has only one set of the unit's accumulators.
    if let Some(unit) = tiers.staged.filter(|_| threads <= target.max_invocations) {
        staged::run(func, machine, unit, target, force);
    }
    let mut plan = Plan::new(func, machine, target, force);
    if plan.scheduler.is_some() && fenced_arms::run(func, machine, target) {
        plan = Plan::new(func, machine, target, force);
    }
    if let Some((reason, span)) = plan.scheduler {
        func.note("warp form", format!("scheduler, for {reason}"), span);
    }
    if plan.scheduler.is_some() {
        plan.scheduled.mark(func);
    }
    if let Some(size) = target.subgroup_size.filter(|&size| size < WARP_SIZE) {
        native::near_butterflies(func, size, |inst| {
            plan.scheduler.is_none() || plan.is_in_step(inst)
        });
    }
    if let Some(reason) = plan.lockstep {
        run_in_lockstep(func, machine, &plan, target, reason);
    }
    build_forms(func, machine, &plan, target);
    if plan.scheduler.is_some() {
        scheduler::run(func, machine, &plan, target, force);
    }
    if force.subgroup_64 {
        emulated::run(func, machine, target);
    }
    Ok(())
}

/// Whether an operation may need other threads to come to it, or to run meanwhile.
fn involves_others(op: Op, target: &Target) -> bool {
    match op {
        Op::Fence(_) => !target.divergent_fence,
        Op::Barrier(_) | Op::Collective(_) | Op::Async(_) => true,
        _ => matches!(op, Op::Yield(_) | Op::Suspend | Op::Gather),
    }
}

fn run_in_lockstep(
    func: &mut Function,
    machine: Machine,
    plan: &Plan,
    target: &Target,
    (reason, span): Reason,
) {
    let meets = |&inst: &Inst| match func.insts[inst].op {
        Op::Collective(_) if plan.native_collectives => false,
        Op::Collective(Collective::ActiveMask) => !plan.warp_converged.contains(inst),
        op => involves_others(op, target),
    };
    let mut meetings = EntitySet::new();
    meetings.extend(func.reachable_insts().filter(meets));
    if lockstep::run(func, machine.threads, &meetings, exchange::exclude_idle) {
        func.note("warp form", format!("lockstep, for {reason}"), span);
    }
}

/// Builds the cheap forms, and readies what is left for the scheduler.
fn build_forms(func: &mut Function, machine: Machine, plan: &Plan, target: &Target) {
    let serving = scheduler::Service::find(func).map(|it| it.insts(func)).unwrap_or_default();
    let stores_anywhere = func.any_op(writes_global);
    let after_stores = after_global_stores(func);
    let is_together = |inst| !plan.scheduled.contains(inst);
    let mut exchange = Exchange::new(machine);
    exchange.find_runs(func, is_together);
    let has_others = |op| involves_others(op, target) || matches!(op, Op::Fence(_));
    Builder::rewrite_where(func, has_others, |b, inst, data| {
        let global = after_stores.contains(inst) || (serving.contains(inst) && stores_anywhere);
        let args = &data.args[..];
        match data.op {
            Op::Collective(Collective::ActiveMask) if plan.warp_converged.contains(inst) => {
                Some(smallvec![lanes::existing(b, machine)])
            }
            Op::Collective(op) => match plan.form_of(machine, inst, op) {
                form @ (Form::Native | Form::Gathered) => {
                    if form == Form::Gathered {
                        native::gather(b, machine, args[0]);
                    }
                    b.func.note("warp form", "native subgroup operations", b.span);
                    Some(native::collective(b, machine, op, args, global))
                }
                Form::Attempted => {
                    b.func.note("warp form", "native where the lanes arrive together", b.span);
                    Some(native::attempt(b, machine, op, args, global))
                }
                Form::Exchange => {
                    b.func.note("warp form", "exchange through workgroup memory", b.span);
                    Some(exchange.collective(b, inst, op, args, global))
                }
                Form::Scheduled => None,
            },
            // Barriers order all that the block serves for itself. Where a fence is one, they do
            // as much for its peers, and this one may lie in divergent code.
            Op::Fence(_) if serving.contains(inst) => {
                (b.func.peers == 1 || !target.divergent_fence).then(Values::new)
            }
            Op::Barrier(_) if !is_together(inst) => {
                b.func.insts[inst].args[0] = plan.barrier_request(b, machine, inst);
                None
            }
            _ if !is_together(inst) => None,
            Op::Barrier(Barrier::Count) => Some(smallvec![exchange.count(b, args[2], global)]),
            Op::Barrier(_) => {
                Some(b.inst(Op::Subgroup(SubgroupOp::WorkgroupBarrier { global }), &[]))
            }
            Op::Async(Async::Await) => Some(await_together(b, args, global)),
            _ => None,
        }
    });
}

/// Once the whole block waits for one phase, all that could complete it has been done.
fn await_together(b: &mut Builder, args: &[Value], global: bool) -> Values {
    b.func.note("warp form", "a barrier, for an mbarrier that the whole block waits on", b.span);
    let ops = b.func.blocks[b.block].insts.iter().map(|&it| b.func.insts[it].op);
    let last = ops.rev().find(|it| !it.is_pure());
    if global || !matches!(last, Some(Op::Subgroup(SubgroupOp::WorkgroupBarrier { .. }))) {
        exchange::barrier(b, global);
    }
    let thread = b.special(Special::ThreadIndex);
    let is_first = b.eq(thread, 0);
    b.if_then(is_first, |b| {
        let has_passed = mbarrier::has_passed(b, args[0], args[1]);
        let is_stuck = b.not(has_passed);
        b.fault_if(is_stuck, FaultKind::Deadlock);
    });
    Values::new()
}

fn insts_with_blocks(func: &Function, cfg: &Cfg) -> impl Iterator<Item = (Block, Inst)> {
    cfg.order
        .iter()
        .flat_map(|&block| func.blocks[block].insts.iter().map(move |&inst| (block, inst)))
}

fn writes_global(op: Op) -> bool {
    !matches!(op, Op::Load(_))
        && op
            .access()
            .is_some_and(|it| matches!(it.space, Space::Window(_) | Space::Device | Space::Scratch))
}

/// The instructions that a store to global memory may come before, with no barrier between. Only a
/// barrier among them needs to order that memory, which costs more.
fn after_global_stores(func: &Function) -> EntitySet<Inst> {
    let cfg = Cfg::new(func);
    let step = |stored: u32, &inst: &Inst| match func.insts[inst].op {
        Op::Barrier(_) => 0,
        op => stored | u32::from(writes_global(op)),
    };
    let mut stored: SecondaryMap<Block, u32> =
        cfg::propagate(func, &cfg, false, |block, stored| {
            func.blocks[block].insts.iter().fold(stored, step)
        });
    let after = insts_with_blocks(func, &cfg).filter(|&(block, inst)| {
        let before = stored[block];
        stored[block] = step(before, &inst);
        before != 0
    });
    let mut insts = EntitySet::new();
    insts.extend(after.map(|(_, inst)| inst));
    insts
}
