//! The staged tier of the matrix primitive: fragments go through workgroup memory to a matrix unit
//! whose own layout is unknown.
//!
//! Lanes write their operands, the team meets, its subgroups do a *batch* of work, and it meets
//! again. Those meetings are ordinary barriers or collectives, which then take any warp form.

mod area;
mod chains;
mod emulated;
mod plan;

use rustc_hash::FxHashMap;

use self::area::{Area, SUMS, Team, Work};
use self::chains::{Carried, addends};
use self::plan::{Batch, Track, are_zeros};
use super::{Machine, insts_with_blocks, scheduler};
use crate::ir::cfg::{self, Cfg};
use crate::ir::matrix::Mma;
use crate::ir::memory::Scope;
use crate::ir::sync::{Collective, WARP_SIZE};
use crate::ir::{Block, Builder, Function, Inst, Op, Terminator, Type, Value, Values, Var};
use crate::passes::ssa;
use crate::passes::uniformity::{Group, Uniformity};
use crate::target::{Force, MatrixTier, MatrixUnit, Target};

const PRODUCT: Op = Op::Collective(Collective::Mma(Mma::F16));

/// Replaces the products that the unit can do. The others are left for the shuffle tier.
pub(super) fn run(
    func: &mut Function,
    machine: Machine,
    unit: MatrixUnit,
    target: &Target,
    force: &Force,
) {
    // Neither the area nor an accumulator outlives a suspension. Without finishing, a shader that
    // has matrices cannot have coherent memory.
    if !func.any_op(|op| op == PRODUCT)
        || scheduler::may_suspend(func, force)
        || (target.finishing.is_none() && func.any_op(|op| op == Op::Fence(Scope::Device)))
    {
        return;
    }
    let Some(team) = team(machine.threads, unit, target) else { return };
    let bytes = [target.max_shared_bytes, func.shared_bytes + func.exchange_bytes];
    let Some(area) = Area::new(unit.side, machine.warps(), team, bytes) else {
        return;
    };
    let cfg = Cfg::new(func);
    let uniformity = matches!(team, Team::Block { .. })
        .then(|| Uniformity::of(func, &cfg, machine.threads, Group::Block));
    // A meeting serves requests while other warps may be in the middle of a batch.
    let serving = scheduler::Service::find(func).map(|it| it.insts(func)).unwrap_or_default();
    let is_contested =
        func.reachable_insts().any(|it| func.insts[it].op == PRODUCT && !serving.contains(it));
    let (blocks, products): (Vec<Block>, Vec<Inst>) = insts_with_blocks(func, &cfg)
        .filter(|&(block, inst)| {
            func.insts[inst].op == PRODUCT
                && !(is_contested && serving.contains(inst))
                && uniformity.as_ref().is_none_or(|it| it.is_converged(block))
        })
        .unzip();
    let Some(&first) = products.first() else { return };

    let chains = chains::find(func, &cfg, &products, !force.no_opt);
    let tracks = plan::tracks(func, chains, &blocks, area.is_wide());
    let steps = plan::steps(func, area, &tracks, blocks.into_iter().zip(products));
    let emulates = force.matrix == Some(MatrixTier::Emulated);
    let (side, emulated) = (unit.side, if emulates { ", emulated" } else { "" });
    func.note(
        "matrix tier",
        format!("staged, for f16, in {side}x{side} tiles{emulated}"),
        func.insts[first].span,
    );
    func.staging = Some(area.arrays());
    keep_across_loops(func, area, &tracks);
    let mut results = FxHashMap::<Inst, Values>::default();
    Builder::rewrite(func, |b, inst, _| {
        let Some(step) = steps.get(&inst) else { return results.remove(&inst) };
        for (panel, registers) in &step.factors {
            area.put_factors(b, *panel, registers);
        }
        let sums: Values =
            step.products.iter().flat_map(|&it| addends(b.func, it)).copied().collect();
        if step.puts_sums {
            area.put_sums(b, &sums);
        }
        run_batch(b, area, &step.batch);
        // Sums that stay in matrix form have no real use.
        let sums = match step.gets_sums {
            true => area.get_sums(b, step.products.len()),
            false => Values::from_elem(b.b32(0), sums.len()),
        };
        results.extend(
            step.products.iter().copied().zip(sums.chunks(SUMS as usize).map(Values::from)),
        );
        results.remove(&inst)
    });
    if let (true, Team::Warp { subgroup }) = (emulates, team) {
        emulated::run(func, unit.side, subgroup);
    }
    ssa::run(func);
}

/// `None` if some subgroup might not be full.
fn team(threads: u32, unit: MatrixUnit, target: &Target) -> Option<Team> {
    let widest = target.subgroup_size.unwrap_or(unit.widest_subgroup);
    match target.subgroup_size {
        _ if !threads.is_multiple_of(widest.max(WARP_SIZE)) => None,
        Some(subgroup @ ..=WARP_SIZE) => Some(Team::Warp { subgroup }),
        _ => Some(Team::Block { subgroups: threads / widest }),
    }
}

/// Meets before and after, unless the batch leaves memory alone.
fn run_batch(b: &mut Builder, area: Area, batch: &Batch) {
    let moves_sums = batch.work.iter().any(|(_, work)| matches!(work, Work::Load | Work::Store));
    if moves_sums || !batch.fetches.is_empty() {
        area.sync(b);
        area.run(b, batch);
        area.sync(b);
    } else if !batch.work.is_empty() {
        area.run(b, batch);
    }
}

/// Loads the accumulators of carried chains on the way into their loops, and reads them on the way
/// out, for whatever uses the last product's results there.
fn keep_across_loops(func: &mut Function, area: Area, tracks: &[Track]) {
    let mut ends = FxHashMap::<(Block, Block), Block>::default();
    let mut after = FxHashMap::<Value, Var>::default();
    let mut on_edge =
        |func: &mut Function, edge: (Block, Block), build: &mut dyn FnMut(&mut Builder)| {
            let end = ends.entry(edge).or_insert_with(|| block_on_edge(func, edge));
            *end = Builder::append(func, *end, build);
        };
    let carried = || {
        (0..).zip(tracks).filter_map(|(number, it)| Some((number, it, it.0[0].carried.as_ref()?)))
    };
    let only = |number, work| Batch { work: vec![(number, work)], ..Batch::default() };
    // One loop's way out may be the next one's way in.
    for (number, track, Carried { exit, .. }) in carried() {
        let last = || track.at(track.steps() - 1).map(|it| &func.insts[it]);
        let results: Values = last().flat_map(|it| it.results.clone()).collect();
        let span = func.insts[track.0[0].products[track.steps() - 1]].span;
        func.note("matrix tier", "sums stay in matrix form across a loop", span);
        on_edge(func, *exit, &mut |b| {
            run_batch(b, area, &only(number, Work::Store));
            for (&result, sum) in results.iter().zip(area.get_sums(b, track.0.len())) {
                let var = *after.entry(result).or_insert_with(|| b.var(Type::B32));
                b.set(var, sum);
            }
        });
    }
    for (number, track, Carried { entry, header, .. }) in carried() {
        let loops = track.0.iter().flat_map(|it| &it.carried);
        let initial: Values = loops.flat_map(|it| it.initial.clone()).collect();
        on_edge(func, (*entry, *header), &mut |b| {
            let work = if are_zeros(b.func, &initial) { Work::Clear } else { Work::Load };
            if work == Work::Load {
                area.put_sums(b, &initial);
            }
            run_batch(b, area, &only(number, work));
        });
    }
    read_from_vars(func, &after);
}

/// A new block on an edge. It passes the edge's arguments on itself, after whatever it is given.
fn block_on_edge(func: &mut Function, (from, to): (Block, Block)) -> Block {
    let middle = func.add_block();
    let edge = func.blocks[from].terminator.edges_mut().iter_mut().find(|it| it.block == to);
    let onward = std::mem::replace(edge.expect("the edge exists"), middle.into());
    func.blocks[middle].terminator = Terminator::Jump(onward);
    middle
}

/// Makes each use of these values read a variable.
fn read_from_vars(func: &mut Function, vars: &FxHashMap<Value, Var>) {
    let read = |b: &mut Builder, value: Value| vars.get(&value).map_or(value, |&var| b.get(var));
    Builder::rewrite(func, |b, inst, data| {
        b.func.insts[inst].args = data.args.iter().map(|&arg| read(b, arg)).collect();
        None
    });
    for block in cfg::reverse_postorder(func) {
        let mut terminator = std::mem::take(&mut func.blocks[block].terminator);
        let mut b = Builder::new(func, block);
        terminator.map_uses(|value| read(&mut b, value));
        b.terminate(terminator);
    }
}
