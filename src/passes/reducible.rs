//! Makes the graph reducible, by giving each loop that has several entries one header.
//!
//! Every edge to an entry notes where it was going and jumps to the header, which dispatches. No
//! code is copied. Loops are found from the outside in, as strongly connected components, as in
//! Steensgaard's "Sequentializing Program Dependence Graphs for Irreducible Programs".

use cranelift_entity::{EntitySet, SecondaryMap};

use super::ssa;
use super::structurize::{MAX_LOOP_DEPTH, check_depth, too_deep};
use crate::ir::cfg::{self, Cfg, Dominators, Loops};
use crate::ir::{Block, Builder, Edge, Function, Type, Var};
use crate::syntax::Diagnostic;

pub fn run(func: &mut Function) {
    reduce(func, usize::MAX);
}

/// The same for a kernel as it was written. The work of later passes grows with the depth of its
/// loops, so the limit on that applies from here on.
pub fn within_limit(func: &mut Function) -> Result<(), Diagnostic> {
    let cfg = reduce(func, MAX_LOOP_DEPTH).ok_or_else(|| too_deep(func.span))?;
    check_depth(func, &cfg, &Loops::new(&cfg))
}

/// Gives up where loops that have several entries lie deeper than `depth`.
fn reduce(func: &mut Function, mut depth: usize) -> Option<Cfg> {
    let mut cfg = Cfg::new(func);
    if is_reducible(func, &cfg) {
        return Some(cfg);
    }
    let mut headers = EntitySet::new();
    while !is_reducible(func, &cfg) {
        depth = depth.checked_sub(1)?;
        for entries in outermost_loops(func, &cfg, &headers) {
            headers.insert(match entries[..] {
                [header] => header,
                _ => add_header(func, &cfg, &entries),
            });
        }
        cfg = Cfg::new(func);
    }
    ssa::repair(func);
    Some(cfg)
}

pub(super) fn is_reducible(func: &Function, cfg: &Cfg) -> bool {
    let dominators = Dominators::new(cfg);
    cfg.order.iter().all(|&from| {
        cfg::successors(func, from)
            .all(|to| !cfg.is_back_edge(from, to) || dominators.dominates(to, from))
    })
}

/// The entries of each loop that is left when the edges to `headers` are cut, by Kosaraju's
/// algorithm.
fn outermost_loops(func: &Function, cfg: &Cfg, headers: &EntitySet<Block>) -> Vec<Vec<Block>> {
    let order = cfg::reverse_postorder_from(cfg.order.iter().copied(), |block| {
        cfg::successors(func, block).filter(|&next| !headers.contains(next))
    });
    let mut component = SecondaryMap::<Block, Option<Block>>::new();
    let mut loops = Vec::new();
    for root in order {
        if component[root].is_some() {
            continue;
        }
        component[root] = Some(root);
        if headers.contains(root) {
            continue;
        }
        let (mut work, mut entries, mut is_loop) = (vec![root], Vec::new(), false);
        while let Some(block) = work.pop() {
            for &from in &cfg.predecessors[block] {
                if component[from].is_none() {
                    component[from] = Some(root);
                    work.push(from);
                }
                if component[from] == Some(root) {
                    is_loop = true;
                } else if entries.last() != Some(&block) {
                    entries.push(block);
                }
            }
        }
        if is_loop {
            loops.push(entries);
        }
    }
    loops
}

/// Sends every edge to one of `entries` through a new block, and returns it.
fn add_header(func: &mut Function, cfg: &Cfg, entries: &[Block]) -> Block {
    let header = func.add_block();
    let mut b = Builder::new(func, header);
    let choice = b.var(Type::B32);
    let mut landings = Vec::new();
    for (index, &entry) in entries.iter().enumerate() {
        let params = b.func.blocks[entry].params.clone();
        let vars: Vec<Var> = params.iter().map(|&param| b.var(b.ty(param))).collect();
        for &from in &cfg.predecessors[entry] {
            let mut terminator = std::mem::take(&mut b.func.blocks[from].terminator);
            for edge in terminator.edges_mut().iter_mut().filter(|edge| edge.block == entry) {
                b.block = b.func.add_block();
                let args = std::mem::replace(edge, b.block.into()).args;
                vars.iter().zip(args).for_each(|(&var, arg)| b.set(var, arg));
                b.set(choice, index as u32);
                b.jump(header);
            }
            b.func.blocks[from].terminator = terminator;
        }
        b.block = b.func.add_block();
        let args = vars.iter().map(|&var| b.get(var)).collect();
        b.jump(Edge { block: entry, args });
        landings.push(b.block);
    }
    b.block = header;
    let index = b.get(choice);
    b.switch(index, &landings);
    header
}
