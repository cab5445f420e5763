//! The staged tier of the matrix primitive: fragments go through workgroup memory to a matrix unit
//! whose own layout is unknown.
//!
//! Lanes write their operands, the team meets, its subgroups do a *batch* of work, and it meets
//! again. Those meetings are ordinary barriers or collectives, which then take any warp form.

mod area;
mod chains;
mod emulated;

use rustc_hash::FxHashMap;

use self::area::{Area, Team, Work};
use self::chains::{Carried, Chain, addends};
use super::{Machine, insts_with_blocks, scheduler};
use crate::ir::cfg::{self, Cfg};
use crate::ir::matrix::Mma;
use crate::ir::memory::Scope;
use crate::ir::sync::{Barrier, Collective, WARP_SIZE};
use crate::ir::{Block, Builder, Function, Inst, Op, Terminator, Type, Value, Values, Var};
use crate::passes::facts::Facts;
use crate::passes::ssa;
use crate::passes::uniformity::{Group, Uniformity};
use crate::target::{Force, MatrixTier, MatrixUnit, Target};

const PRODUCT: Op = Op::Collective(Collective::Mma(Mma::F16));

/// What is built in the place of one product.
#[derive(Default)]
struct Step {
    /// The arguments to write to each panel.
    factors: Vec<(u32, std::ops::Range<usize>)>,
    puts_sums: bool,
    /// The batch that ends here, if one does.
    batch: Vec<(u32, Work)>,
    gets_sums: bool,
}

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
    let Some(team) = team(func, machine.threads, unit, target) else { return };
    let Some(area) = Area::new(unit.side, machine.warps(), team, target.max_shared_bytes) else {
        return;
    };
    let cfg = Cfg::new(func);
    let uniformity = matches!(team, Team::Block { .. })
        .then(|| Uniformity::new(func, &cfg, &Facts::new(func, machine.threads), Group::Block));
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
    let steps = plan(func, area, &chains, &blocks, &products);
    let emulates = force.matrix == Some(MatrixTier::Emulated);
    let (side, emulated) = (unit.side, if emulates { ", emulated" } else { "" });
    func.note(
        "matrix tier",
        format!("staged, for f16, in {side}x{side} tiles{emulated}"),
        func.insts[first].span,
    );
    func.staging = Some(area.arrays());
    keep_across_loops(func, area, &chains);
    Builder::rewrite(func, |b, inst, data| {
        let step = steps.get(&inst)?;
        for (panel, args) in &step.factors {
            area.put_factors(b, *panel, &data.args[args.clone()]);
        }
        let sums = Values::from(addends(b.func, inst));
        if step.puts_sums {
            area.put_sums(b, &sums);
        }
        if !step.batch.is_empty() {
            run_batch(b, area, &step.batch);
        }
        // Sums that stay in matrix form have no real use.
        Some(if step.gets_sums {
            area.get_sums(b)
        } else {
            Values::from_elem(b.b32(0), sums.len())
        })
    });
    if let (true, Team::Warp { subgroup }) = (emulates, team) {
        emulated::run(func, unit.side, subgroup);
    }
    ssa::run(func);
}

/// `None` if some subgroup might not be full, or the kernel might be using the block's barrier.
fn team(func: &Function, threads: u32, unit: MatrixUnit, target: &Target) -> Option<Team> {
    let widest = target.subgroup_size.unwrap_or(unit.widest_subgroup);
    match target.subgroup_size {
        _ if !threads.is_multiple_of(widest.max(WARP_SIZE)) => None,
        Some(subgroup @ ..=WARP_SIZE) => Some(Team::Warp { subgroup }),
        _ if func.any_op(|op| op == Op::Barrier(Barrier::Arrive)) => None,
        _ => Some(Team::Block { subgroups: threads / widest }),
    }
}

fn run_batch(b: &mut Builder, area: Area, work: &[(u32, Work)]) {
    area.sync(b);
    area.run(b, work);
    area.sync(b);
}

fn are_zeros(func: &Function, sums: &[Value]) -> bool {
    sums.iter().all(|&sum| func.as_const(sum) == Some(0))
}

/// Fills each batch until the panels run out, the sums are needed twice, or the block ends.
fn plan(
    func: &Function,
    area: Area,
    chains: &[Chain],
    blocks: &[Block],
    products: &[Inst],
) -> FxHashMap<Inst, Step> {
    let mut chain_of = FxHashMap::default();
    for (number, chain) in (0..).zip(chains) {
        chain_of.extend(chain.products.iter().map(|&product| (product, (number, chain))));
    }
    let mut steps: Vec<Step> = Vec::new();
    let (mut batch, mut panels, mut used) = (Vec::new(), FxHashMap::<&[Value], u32>::default(), 0);
    for (index, &product) in products.iter().enumerate() {
        let ((number, chain), args) = (chain_of[&product], &func.insts[product].args);
        let is_own = chain.carried.is_none();
        let starts = is_own && chain.products[0] == product;
        let puts_sums = starts && !are_zeros(func, addends(func, product));
        let gets_sums = is_own && chain.products.last() == Some(&product);

        let operands = [1..1 + Mma::A_WORDS, 1 + Mma::A_WORDS..1 + Mma::A_WORDS + Mma::B_WORDS];
        let new = operands.iter().filter(|&it| !panels.contains_key(&args[it.clone()]));
        let is_full = used + new.map(|it| it.len() as u32 / 2).sum::<u32>() > area.panels
            || (puts_sums && batch.iter().any(|&(_, work)| work == Work::Load));
        if let Some(previous) = steps.last_mut()
            && (is_full || previous.gets_sums || blocks[index - 1] != blocks[index])
        {
            previous.batch = std::mem::take(&mut batch);
            (panels, used) = Default::default();
        }

        let mut step = Step { puts_sums, gets_sums, ..Step::default() };
        let places = operands.map(|range| {
            *panels.entry(&args[range.clone()]).or_insert_with(|| {
                let panel = used;
                used += range.len() as u32 / 2;
                step.factors.push((panel, range));
                panel
            })
        });
        let start = starts.then_some(if puts_sums { Work::Load } else { Work::Clear });
        let work = [start, Some(Work::Multiply(places)), gets_sums.then_some(Work::Store)];
        batch.extend(work.into_iter().flatten().map(|work| (number, work)));
        steps.push(step);
    }
    if let Some(last) = steps.last_mut() {
        last.batch = batch;
    }
    products.iter().copied().zip(steps).collect()
}

/// Loads the accumulators of carried chains on the way into their loops, and reads them on the way
/// out, for whatever uses the last product's results there.
fn keep_across_loops(func: &mut Function, area: Area, chains: &[Chain]) {
    let mut ends = FxHashMap::<(Block, Block), Block>::default();
    let mut after = FxHashMap::<Value, Var>::default();
    let mut on_edge =
        |func: &mut Function, edge: (Block, Block), build: &mut dyn FnMut(&mut Builder)| {
            let end = ends.entry(edge).or_insert_with(|| block_on_edge(func, edge));
            let terminator = std::mem::take(&mut func.blocks[*end].terminator);
            let mut b = Builder::new(func, *end);
            build(&mut b);
            b.terminate(terminator);
            *end = b.block;
        };
    let carried =
        || (0..).zip(chains).filter_map(|(number, it)| Some((number, it, it.carried.as_ref()?)));
    // One loop's way out may be the next one's way in.
    for (number, chain, Carried { exit, .. }) in carried() {
        let last = &func.insts[chain.products[chain.products.len() - 1]];
        let (results, span) = (last.results.clone(), last.span);
        func.note("matrix tier", "sums stay in matrix form across a loop", span);
        on_edge(func, *exit, &mut |b| {
            run_batch(b, area, &[(number, Work::Store)]);
            for (&result, sum) in results.iter().zip(area.get_sums(b)) {
                let var = *after.entry(result).or_insert_with(|| b.var(Type::B32));
                b.set(var, sum);
            }
        });
    }
    for (number, _, Carried { entry, header, initial, .. }) in carried() {
        on_edge(func, (*entry, *header), &mut |b| match are_zeros(b.func, initial) {
            true => area.run(b, &[(number, Work::Clear)]),
            false => {
                area.put_sums(b, initial);
                run_batch(b, area, &[(number, Work::Load)]);
            }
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
