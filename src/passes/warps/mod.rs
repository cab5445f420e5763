//! Picks the cheapest right form for barriers, collectives and waits, and builds it.
//!
//! | Operation | Form |
//! |---|---|
//! | a barrier that the whole block reaches together | a workgroup barrier |
//! | a collective, where warps lie within subgroups and its lanes arrive together | [`native`] |
//! | a collective that the whole block reaches together | [`exchange`] |
//! | anything else | the [`scheduler`] |

mod direct;
mod exchange;
mod lanes;
mod mma;
mod native;
mod pairing;
mod scheduler;
mod staged;
mod steps;

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::smallvec;

use self::exchange::Exchange;
pub(super) use self::exchange::Words;
use super::exits;
use super::facts::Facts;
use super::uniformity::{Group, Uniformity};
use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg};
use crate::ir::memory::Space;
use crate::ir::sync::{Barrier, Collective, SubgroupOp, WARP_SIZE};
use crate::ir::{Block, Builder, FaultKind, Function, Inst, Op, Special, Value, Values, mbarrier};
use crate::syntax::{Diagnostic, Span};
use crate::target::{DirectMatrices, Force, Target};

/// What the forms need to know of the block and the device.
#[derive(Clone, Copy)]
struct Machine {
    threads: u32,
    /// The subgroup size, if each warp lies within one subgroup.
    subgroup: Option<u32>,
    subgroup_barrier: bool,
    direct_matrices: DirectMatrices,
}

impl Machine {
    fn warps(self) -> u32 {
        self.threads.div_ceil(WARP_SIZE)
    }
}

/// How a kernel's threads will work together.
struct Plan {
    /// Why the kernel needs the scheduler, and where.
    scheduler: Option<(&'static str, Span)>,
    /// The instructions that a warp's lanes may come to in different rounds of the scheduler.
    out_of_step: EntitySet<Inst>,
    native_collectives: bool,
    /// The instructions that a whole warp runs together.
    warp_converged: EntitySet<Inst>,
}

pub fn run(
    func: &mut Function,
    threads: u32,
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
    let involves_others = |op| match op {
        Op::Fence(_) => !target.divergent_fence,
        _ => matches!(op, Op::Barrier(_) | Op::Collective(_) | Op::Yield(_) | Op::Async(_)),
    };
    if !force.scheduler && !force.suspend && !func.any_op(involves_others) {
        return Ok(());
    }
    exits::unify(func);
    if let Some(unit) = tiers.staged {
        staged::run(func, machine, unit, target, force);
    }
    let plan = Plan::new(func, machine, target, force);
    if let Some((reason, span)) = plan.scheduler {
        func.note("warp form", format!("scheduler, for {reason}"), span);
    }

    let serving = scheduler::Service::find(func).map(|it| it.insts(func)).unwrap_or_default();
    let stores_anywhere = func.any_op(writes_global);
    let after_stores = after_global_stores(func);
    let mut exchange = Exchange::new(machine);
    let near_butterfly = |func: &Function, inst: Inst| {
        let is_in_step = plan.warp_converged.contains(inst) && !plan.out_of_step.contains(inst);
        let size = target.subgroup_size.filter(|&size| is_in_step && size < WARP_SIZE)?;
        native::near_butterfly(func, inst, size)
    };
    exchange.find_runs(func, |inst| near_butterfly(func, inst).is_none());
    Builder::rewrite(func, |b, inst, data| {
        if let Some(flipped) = near_butterfly(b.func, inst) {
            return Some(b.inst(Op::Subgroup(SubgroupOp::ShuffleXor), &[data.args[1], flipped]));
        }
        let is_serving = serving.contains(inst);
        let global = after_stores.contains(inst) || (is_serving && stores_anywhere);
        match data.op {
            Op::Collective(Collective::ActiveMask) if plan.warp_converged.contains(inst) => {
                Some(smallvec![lanes::existing(b, machine)])
            }
            Op::Collective(op)
                if plan.native_collectives || (is_serving && machine.subgroup.is_some()) =>
            {
                if plan.out_of_step.contains(inst) {
                    b.inst(Op::Collective(Collective::Sync), &data.args[..1]);
                }
                b.func.note("warp form", "native subgroup operations", b.span);
                Some(native::collective(b, machine, op, &data.args, global))
            }
            Op::Barrier(_) if plan.scheduler.is_some() && !is_serving => {
                b.func.insts[inst].args[0] = plan.barrier_request(b, machine, inst);
                None
            }
            _ if plan.scheduler.is_some() && !is_serving => None,
            Op::Collective(op) => {
                b.func.note("warp form", "exchange through workgroup memory", b.span);
                Some(exchange.collective(b, inst, op, &data.args, global))
            }
            Op::Barrier(Barrier::Count) => Some(smallvec![exchange.count(b, data.args[2], global)]),
            Op::Barrier(_) => {
                Some(b.inst(Op::Subgroup(SubgroupOp::WorkgroupBarrier { global }), &[]))
            }
            Op::Async(Async::Await) => Some(await_together(b, &data.args, global)),
            _ => None,
        }
    });
    if plan.scheduler.is_some() {
        scheduler::run(func, machine, target, force);
    }
    Ok(())
}

/// Once the whole block waits for one phase, all that could complete it has been done.
fn await_together(b: &mut Builder, args: &[Value], global: bool) -> Values {
    b.func.note("warp form", "a barrier, for an mbarrier that the whole block waits on", b.span);
    exchange::barrier(b, global);
    let thread = b.special(Special::ThreadIndex);
    let is_first = b.eq(thread, 0);
    b.if_then(is_first, |b| {
        let has_passed = mbarrier::has_passed(b, args[0], args[1]);
        let is_stuck = b.not(has_passed);
        b.fault_if(is_stuck, FaultKind::Deadlock);
    });
    Values::new()
}

impl Plan {
    fn new(func: &Function, machine: Machine, target: &Target, force: &Force) -> Self {
        let (cfg, facts) = (Cfg::new(func), Facts::new(func, machine.threads));
        let [warp, block] =
            [Group::Warp, Group::Block].map(|it| Uniformity::new(func, &cfg, &facts, it));
        let unpaired = pairing::uncertain(func, &cfg, &warp);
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
            plan.scheduler =
                plan.scheduler.or(reason.map(|reason| (reason, func.insts[inst].span)));
            let waits_apart =
                op == Op::Async(Async::Await) && !args.iter().all(|&arg| warp.is_uniform(arg));
            partings.extend((reason.is_some() && (!whole_warp || waits_apart)).then_some(inst));
        }
        if plan.scheduler.is_some() {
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

    /// Gathers the warp for a scheduled barrier, unless it is in step anyway.
    fn barrier_request(&self, b: &mut Builder, machine: Machine, inst: Inst) -> Value {
        let (args, full, always) = (b.func.insts[inst].args.clone(), b.b32(u32::MAX), b.pred(true));
        let in_step = self.warp_converged.contains(inst) && !self.out_of_step.contains(inst);
        let ballot = |b: &mut Builder, vote: Value| match in_step && self.native_collectives {
            true => native::collective(b, machine, Collective::Ballot, &[full, vote], false)[0],
            false => b.value(Op::Collective(Collective::Ballot), &[full, vote]),
        };
        let present = if in_step { b.b32(1) } else { ballot(b, always) };
        let votes = args.get(2).map_or(b.b32(0), |&vote| ballot(b, vote));
        scheduler::barrier_request(b, args[0], present, votes)
    }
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
