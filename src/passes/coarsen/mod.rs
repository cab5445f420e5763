//! Lets each invocation of a large launch run a *team* of PTX threads in lockstep.
//!
//! A team of neighbours turns their narrow accesses into wide ones, and needs fewer workgroups. A
//! team that takes one lane from each of several warps does only once what those warps all do, and
//! nothing for those that the launch leaves idle.
//!
//! Threads that never wait for one another may run in any order, so the result is the same.

mod cost;
mod lockstep;
mod spread;

use self::spread::{Spread, Spreads};
use super::facts::Facts;
use super::{Shape, exits, merge_accesses, optimize};
use crate::ir::memory::Space;
use crate::ir::sync::{Barrier, Collective, WARP_SIZE};
use crate::ir::{Function, InstData, Op};
use crate::target::Force;

const WIDEST_ACCESS: u64 = 16;
/// Beyond this cost for a whole team, a kernel is busy with more than its accesses.
const MAX_NEIGHBOURS_COST: u64 = 1500;
const MAX_WARPS: u32 = 4;
/// A multiprocessor holds only a few dozen workgroups, so smaller ones would leave it part empty.
const MIN_INVOCATIONS: u32 = 64;
/// Bounds the time that a team takes to compile.
const MAX_INSTRUCTIONS: usize = 3000;
const MAX_REGISTERS: u32 = 128;

/// Member `k` of a team is the thread whose index is `k * distance` past the first member's.
#[derive(Clone, Copy)]
struct Team {
    size: u32,
    distance: u32,
}

impl Team {
    fn are_neighbours(self) -> bool {
        self.distance == 1
    }
}

/// What a workgroup of the coarsened kernel is.
#[derive(Clone, Copy)]
pub struct Workgroup {
    pub invocations: u32,
    /// How many consecutive blocks along x it runs.
    pub blocks: u32,
}

/// When it is forced, any team that is right is formed, whether or not it gains.
pub fn run(func: &mut Function, shape: &Shape, force: &Force) -> Workgroup {
    let forced = force.teams;
    let threads: u32 = shape.block.iter().product();
    let limit = if forced { MAX_WARPS } else { shape.max_team };
    let unchanged = Workgroup { invocations: threads, blocks: 1 };
    if limit == 1
        || force.no_opt
        || shape.cluster.is_some()
        || func.reachable_insts().count() > MAX_INSTRUCTIONS
    {
        return unchanged;
    }
    let Some(cooperates) = cooperation(func) else { return unchanged };
    exits::unify(func);
    let facts = Facts::new(func, threads);
    let sizes = |limit: u32| (1..=limit.ilog2()).rev().map(|power| 1 << power);

    let neighbours =
        sizes(limit).filter(|&size| !cooperates && shape.block[0].is_multiple_of(size));
    let mut plans =
        neighbours.filter_map(|size| Spreads::new(func, &facts, Team { size, distance: 1 }));
    if let Some(spreads) = plans.find(|it| forced || widens_accesses(func, it)) {
        let blocks = spreads.team.size;
        lockstep::of_neighbours(func, &spreads, shape);
        func.note("teams", format!("an invocation runs {blocks} neighbours"), func.span);
        tidy(func, threads);
        return Workgroup { blocks, ..unchanged };
    }

    let fewest = if forced { WARP_SIZE } else { MIN_INVOCATIONS };
    let warps = sizes(limit.min(MAX_WARPS))
        .filter(|size| threads.is_multiple_of(size * WARP_SIZE) && threads / size >= fewest);
    let mut plans = warps
        .filter_map(|size| Spreads::new(func, &facts, Team { size, distance: threads / size }));
    let fits = |it: &Spreads| forced || cost::registers(func, it) <= MAX_REGISTERS;
    let Some(spreads) = plans.find(fits) else { return unchanged };
    let Team { size, distance: invocations } = spreads.team;
    let mut team = func.clone();
    lockstep::of_warps(&mut team, &spreads);
    tidy(&mut team, invocations);
    // The gain must make up for the warps that no longer hide one another's latency.
    if !forced && 3 * cost::time(&team) > 2 * u64::from(size) * cost::time(func) {
        return unchanged;
    }
    *func = team;
    func.note("teams", format!("an invocation runs a lane of {size} warps"), func.span);
    Workgroup { invocations, ..unchanged }
}

fn tidy(func: &mut Function, invocations: u32) {
    optimize::run(func, invocations);
    if merge_accesses::run(func, invocations) {
        optimize::run(func, invocations);
    }
}

/// Whether a block's threads work together, or `None` if they may wait for one another in a way
/// that lockstep would change.
fn cooperation(func: &Function) -> Option<bool> {
    let insts = || func.reachable_insts().map(|inst| &func.insts[inst]);
    let terminators = func.blocks.values().flat_map(|block| block.terminator.uses());
    let mut used = cranelift_entity::EntitySet::new();
    used.extend(insts().flat_map(|inst| inst.args.iter().copied()).chain(terminators));
    insts().try_fold(false, |cooperates, InstData { op, args, results, .. }| {
        let space = op.access().map(|access| access.space);
        let is_allowed = match *op {
            _ if space == Some(Space::Local) || space == Some(Space::Tensor) => false,
            Op::Load(access) | Op::Store(access) => access.is_plain(),
            Op::Atomic(..) => !results.iter().any(|&old| used.contains(old)),
            Op::Barrier(Barrier::Sync) => args.iter().all(|&arg| func.as_const(arg) == Some(0)),
            Op::Collective(Collective::Mma(_) | Collective::ActiveMask) => false,
            Op::Collective(_) => func.as_const(args[0]) == Some(u32::MAX.into()),
            _ => op.is_pure(),
        };
        let meets = space.map_or(!op.is_pure(), |space| space == Space::Shared);
        is_allowed.then_some(cooperates || meets)
    })
}

/// Whether a team's stores each become one access, and its loads stay close together.
fn widens_accesses(func: &Function, spreads: &Spreads) -> bool {
    let size = u64::from(spreads.team.size);
    let (mut wide, mut scattered) = (0, 0);
    for InstData { op, args, .. } in func.reachable_insts().map(|inst| &func.insts[inst]) {
        let Some(access) = op.access() else { continue };
        let bytes = u64::from(access.bytes);
        let base = super::facts::split_addend(func, args[0]).0;
        match (op, spreads.of(base)) {
            (Op::Atomic(..), _) => return false,
            (_, Spread::Step { step: 0, .. }) => {}
            (_, Spread::Step { step, zeros }) if step == bytes => {
                if size * bytes > WIDEST_ACCESS {
                    return false;
                }
                let is_aligned = zeros >= (size * bytes).ilog2();
                *if is_aligned { &mut wide } else { &mut scattered } += 1;
                if !is_aligned && matches!(op, Op::Store(_)) {
                    return false;
                }
            }
            (Op::Load(_), Spread::Step { step, .. }) if step <= 4 * WIDEST_ACCESS / size => {}
            (Op::Load(_), Spread::Any) => scattered += 1,
            _ => return false,
        }
    }
    wide > 0 && wide >= scattered && size * cost::time(func) <= MAX_NEIGHBOURS_COST
}
