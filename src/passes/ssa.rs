//! Turns variables into values and block parameters.
//!
//! This is Cytron et al.'s "Efficiently Computing Static Single Assignment Form and the Control
//! Dependence Graph". Two cheap tests keep most useless parameters from being placed, and the rest
//! are removed afterwards, so no table of blocks by variables is needed.

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::SmallVec;

use super::branches::may_speculate;
use super::{dead, params};
use crate::ir::cfg::{Cfg, Dominators};
use crate::ir::{Block, Builder, Function, Op, Replacements, Value, Var, copy_values, map_values};

type Blocks = SmallVec<[Block; 2]>;

/// The blocks that a search for a variable's live range may visit, for each that uses it.
const LIVENESS_BUDGET: usize = 32;

/// The depth of the expressions that are computed again rather than kept in a register.
const RECOMPUTE_DEPTH: u32 = 3;

pub fn run(func: &mut Function) {
    if !func.any_op(|op| matches!(op, Op::GetVar(_) | Op::SetVar(_))) {
        return;
    }
    let cfg = Cfg::new(func);
    let dominators = Dominators::new(&cfg);
    let accesses = find_accesses(func, &cfg);
    let merges = place_params(func, &cfg, &dominators, &accesses);
    rename(func, &cfg, &dominators, &merges);
    dead::run(func);
    params::remove_trivial(func);
}

/// Restores SSA form after edges were rewired, so that each use sees the value that its definition
/// last had, if it has had one. Then does as [`run`] does.
pub fn repair(func: &mut Function) {
    let cfg = Cfg::new(func);
    let dominators = Dominators::new(&cfg);
    let mut home = SecondaryMap::<Value, Option<Block>>::new();
    let mut demoted = SecondaryMap::<Value, Option<Var>>::new();
    for &block in &cfg.order {
        let mut b = Builder::new(func, block);
        let mut reload = |b: &mut Builder, home: &SecondaryMap<_, Option<_>>, value| {
            let in_scope = home[value].is_some_and(|home| dominators.dominates(home, block));
            if in_scope || b.func.as_const(value).is_some() {
                return value;
            }
            if is_recomputed(b.func, value) {
                return recompute(b, value);
            }
            let var = *demoted[value].get_or_insert_with(|| b.var(b.ty(value)));
            b.get(var)
        };
        b.func.blocks[block].params.iter().for_each(|&param| home[param] = Some(block));
        for inst in std::mem::take(&mut b.func.blocks[block].insts) {
            let args = std::mem::take(&mut b.func.insts[inst].args);
            b.func.insts[inst].args = map_values(&args, |arg| reload(&mut b, &home, arg));
            b.func.blocks[block].insts.push(inst);
            b.func.insts[inst].results.iter().for_each(|&result| home[result] = Some(block));
        }
        let mut terminator = std::mem::take(&mut b.func.blocks[block].terminator);
        terminator.map_uses(|value| reload(&mut b, &home, value));
        b.terminate(terminator);
    }

    // Every reload of a value is outside the block that defines it, so the end of that block will do.
    for (value, &var) in demoted.iter() {
        if let (Some(var), Some(block)) = (var, home[value]) {
            Builder::new(func, block).set(var, value);
        }
    }
    run(func);
}

/// Whether [`repair`] computes a value again where it is out of scope.
pub fn is_recomputed(func: &Function, value: Value) -> bool {
    is_recomputable(func, value, RECOMPUTE_DEPTH)
}

/// Whether the value is a few cheap operations on what never changes, such as a parameter.
fn is_recomputable(func: &Function, value: Value, depth: u32) -> bool {
    func.as_const(value).is_some()
        || func.producer(value).is_some_and(|(op, args)| {
            depth > 0
                && may_speculate(op)
                && args.iter().all(|&arg| is_recomputable(func, arg, depth - 1))
        })
}

fn recompute(b: &mut Builder, value: Value) -> Value {
    let Some((op, args)) = b.func.producer(value) else { return value };
    let args = map_values(&copy_values(args), |arg| recompute(b, arg));
    b.value(op, &args)
}

/// Where a variable is used. Both lists are in reverse postorder.
#[derive(Clone, Default)]
struct Accesses {
    writers: Blocks,
    /// The blocks that read it before they write it.
    readers: Blocks,
}

fn find_accesses(func: &Function, cfg: &Cfg) -> SecondaryMap<Var, Accesses> {
    let mut accesses = SecondaryMap::<Var, Accesses>::new();
    accesses.resize(func.vars.len());
    for &block in &cfg.order {
        for &inst in &func.blocks[block].insts {
            let op = func.insts[inst].op;
            let (Op::GetVar(var) | Op::SetVar(var)) = op else { continue };
            let Accesses { writers, readers } = &mut accesses[var];
            if writers.last() != Some(&block) {
                let list = if matches!(op, Op::GetVar(_)) { readers } else { writers };
                if list.last() != Some(&block) {
                    list.push(block);
                }
            }
        }
    }
    accesses
}

/// The dominance frontiers, less each join that is in the frontier of another member, its *relay*.
/// Written out in full they would grow with the square of the depth of a nest of loops, or of the
/// length of a run of cases that fall into one another.
#[derive(Default)]
struct Frontiers {
    joins: SecondaryMap<Block, Blocks>,
    relays: EntitySet<Block>,
    /// The header of a loop that is in a block's frontier.
    headers: SecondaryMap<Block, Option<Block>>,
}

impl Frontiers {
    fn new(cfg: &Cfg, dominators: &Dominators) -> Self {
        let mut frontiers = Self::default();
        // Inner loops relay for outer ones, and earlier joins for later ones.
        for &join in cfg.order.iter().rev() {
            cfg.latches(join).for_each(|from| frontiers.add_edge(dominators, from, join));
        }
        let mut depth = SecondaryMap::<Block, u32>::new();
        for &join in &cfg.order {
            depth[join] = dominators.parent(join).map_or(0, |parent| depth[parent] + 1);
            let mut sources = cfg.predecessors[join].clone();
            sources.retain(|from| !cfg.is_back_edge(*from, join));
            sources.sort_unstable_by_key(|&from| depth[from]);
            sources.into_iter().for_each(|from| frontiers.add_edge(dominators, from, join));
        }
        frontiers
    }

    fn add_edge(&mut self, dominators: &Dominators, from: Block, join: Block) {
        let Some(top) = dominators.parent(join) else { return };
        let mut block = from;
        while block != top && self.joins[block].last() != Some(&join) {
            if let Some(header) = self.headers[block].filter(|&it| !dominators.dominates(it, top)) {
                self.relays.insert(header);
                block = header;
                continue;
            }
            match self.joins[block].last() {
                Some(&relay) if self.joins[relay].last() == Some(&join) => {
                    self.relays.insert(relay);
                    block = relay;
                }
                _ => {
                    self.joins[block].push(join);
                    if block != join && dominators.dominates(join, block) {
                        self.headers[block] = Some(join);
                    }
                }
            }
            block = dominators.parent(block).unwrap_or(top);
        }
    }
}

/// The live range of one variable after another. Each block holds the last that marked it.
struct Liveness {
    writes: SecondaryMap<Block, Option<Var>>,
    live: SecondaryMap<Block, Option<Var>>,
}

impl Liveness {
    /// Marks the blocks on entry to which a variable is live. Gives up if they are too many to be
    /// worth finding.
    fn mark(
        &mut self,
        cfg: &Cfg,
        var: Var,
        Accesses { writers, readers }: &Accesses,
    ) -> Option<()> {
        writers.iter().for_each(|&block| self.writes[block] = Some(var));
        readers.iter().for_each(|&block| self.live[block] = Some(var));
        let mut budget = LIVENESS_BUDGET * (writers.len() + readers.len());
        let mut work = readers.to_vec();
        while let Some(block) = work.pop() {
            budget = budget.checked_sub(cfg.predecessors[block].len())?;
            for &from in &cfg.predecessors[block] {
                if self.writes[from] != Some(var) && self.live[from].replace(var) != Some(var) {
                    work.push(from);
                }
            }
        }
        Some(())
    }
}

/// Gives each block a parameter for each variable whose definitions may meet there.
fn place_params(
    func: &mut Function,
    cfg: &Cfg,
    dominators: &Dominators,
    accesses: &SecondaryMap<Var, Accesses>,
) -> SecondaryMap<Block, Vec<(Var, Value)>> {
    let frontiers = Frontiers::new(cfg, dominators);
    let mut merges = func.block_table(Vec::new());
    let mut visited = func.block_table(None);
    let mut liveness = Liveness { writes: visited.clone(), live: visited.clone() };
    for (var, accesses) in accesses.iter() {
        let Accesses { writers, readers } = accesses;
        let (Some(&first), false) = (writers.first(), readers.is_empty()) else { continue };
        let below = |above: Block, block| above != block && dominators.dominates(above, block);
        // A write that precedes every read confines the variable to the blocks that it dominates.
        let confined = readers.iter().all(|&reader| below(first, reader));
        if confined && writers.len() == 1 {
            continue;
        }
        let is_marked = liveness.mark(cfg, var, accesses).is_some();
        let mut work = writers.clone();
        while let Some(block) = work.pop() {
            for &join in &frontiers.joins[block] {
                let is_live = !is_marked || liveness.live[join] == Some(var);
                if (!confined || below(first, join))
                    && (is_live || frontiers.relays.contains(join))
                    && visited[join].replace(var) != Some(var)
                {
                    work.push(join);
                    if is_live {
                        merges[join].push((var, func.add_param(join, func.vars[var])));
                    }
                }
            }
        }
    }
    merges
}

/// The definitions of each variable on the way down the dominator tree, the latest last.
struct Definitions<'a> {
    dominators: &'a Dominators,
    stacks: SecondaryMap<Var, SmallVec<[(Block, Value); 1]>>,
}

impl Definitions<'_> {
    fn write(&mut self, var: Var, block: Block, value: Value) {
        match self.stacks[var].last_mut() {
            Some(last) if last.0 == block => last.1 = value,
            _ => self.stacks[var].push((block, value)),
        }
    }

    fn read(&mut self, func: &mut Function, var: Var, block: Block) -> Value {
        while let Some(&(home, value)) = self.stacks[var].last() {
            if self.dominators.dominates(home, block) {
                return value;
            }
            self.stacks[var].pop();
        }
        func.constant(func.vars[var], 0)
    }
}

fn rename(
    func: &mut Function,
    cfg: &Cfg,
    dominators: &Dominators,
    merges: &SecondaryMap<Block, Vec<(Var, Value)>>,
) {
    let mut definitions = Definitions { dominators, stacks: SecondaryMap::new() };
    definitions.stacks.resize(func.vars.len());
    let mut replacements = Replacements::default();
    let mut order = cfg.order.clone();
    order.sort_unstable_by_key(|&block| dominators.preorder(block));
    for block in order {
        for &(var, param) in &merges[block] {
            definitions.write(var, block, param);
        }
        let mut data = std::mem::take(&mut func.blocks[block]);
        data.insts.retain(|&inst| {
            replacements.apply_to(&mut func.insts[inst].args);
            match func.insts[inst].op {
                Op::SetVar(var) => definitions.write(var, block, func.insts[inst].args[0]),
                Op::GetVar(var) => {
                    let value = definitions.read(func, var, block);
                    replacements.insert(func.insts[inst].results[0], value);
                }
                _ => return true,
            }
            false
        });
        data.terminator.map_uses(|value| replacements.resolve(value));
        for edge in data.terminator.edges_mut() {
            let merged = merges[edge.block].iter();
            edge.args.extend(merged.map(|&(var, _)| definitions.read(func, var, block)));
        }
        func.blocks[block] = data;
    }
}
