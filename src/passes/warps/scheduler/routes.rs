//! Leads a block that resumes from the entry back to where it suspended.
//!
//! It goes by the header of each loop and the branch of each arm around that place, and skips all
//! else. A jump straight there would give loops a second entry, and lift the place out of its arm, so
//! that the registers of arms that exclude one another would add up.

use rustc_hash::FxHashMap;

use super::extent::is_dead_end;
use crate::ir::cfg::{self, Cfg, Dominators, Loops};
use crate::ir::{Block, Builder, Edge, Function, Terminator, Type, Value};

/// No place has this number.
pub(super) const NOWHERE: u32 = 0;

/// A block on the way, at whose start a block that is resuming skips on.
#[derive(Clone, Copy)]
struct Stop {
    block: Block,
    /// For the start of an arm, the block that holds only its branch. Otherwise it is entered at once.
    fork: Option<Block>,
}

pub(super) struct Route(Vec<Stop>);

/// A route to the end of each of these blocks.
pub(super) fn find(func: &mut Function, homes: &[Block]) -> Vec<Route> {
    let cfg = Cfg::new(func);
    let (loops, dominators) = (Loops::new(&cfg), Dominators::new(&cfg));
    let route = |&home: &Block| {
        // A block that suspends between two trips comes back to that loop from outside.
        let is_entered = |header: Block| {
            loops.contains(header, home) && !cfg::successors(func, home).eq([header])
        };
        let stop = |block: Block| match cfg.predecessors[block][..] {
            _ if loops.is_header(block) => is_entered(block).then_some(Stop { block, fork: None }),
            [fork] if func.blocks[fork].terminator.condition().is_some() => {
                let is_choice = !cfg::successors(func, fork).any(|it| is_dead_end(func, it));
                (is_choice && loops.around(fork).all(is_entered))
                    .then_some(Stop { block, fork: Some(fork) })
            }
            _ => None,
        };
        let mut stops: Vec<Stop> = dominators.ancestors(home).filter_map(stop).collect();
        stops.reverse();
        Route(stops)
    };
    let mut routes: Vec<Route> = homes.iter().map(route).collect();

    let mut branches = FxHashMap::default();
    for fork in routes.iter_mut().flat_map(|route| &mut route.0).filter_map(|it| it.fork.as_mut()) {
        *fork = *branches.entry(*fork).or_insert_with_key(|&fork| {
            let branch = func.add_block();
            let jump = Terminator::Jump(branch.into());
            func.blocks[branch].terminator =
                std::mem::replace(&mut func.blocks[fork].terminator, jump);
            branch
        });
    }
    routes
}

/// Builds each route from the cursor on to its block. The first is taken if `number` is one above
/// [`NOWHERE`], and so on. With none of those numbers, threads exit.
pub(super) fn build(b: &mut Builder, number: Value, routes: Vec<(Route, Block)>) {
    let (wanted, start) = (b.var(Type::B32), b.block);
    b.set(wanted, number);
    // The block in which the next test goes, by the stop whose tests those are.
    let mut tests = FxHashMap::from_iter([(start, start)]);
    let mut bodies = Vec::new();
    for (number, (Route(stops), resumed)) in (NOWHERE + 1..).zip(routes) {
        let is_wanted = |b: &mut Builder| {
            let wanted = b.get(wanted);
            b.eq(wanted, number)
        };
        let mut from = start;
        for Stop { block, fork } in stops.into_iter().chain([Stop { block: resumed, fork: None }]) {
            let (next, otherwise) = (fork.unwrap_or(block), b.func.add_block());
            b.block = tests.insert(from, otherwise).unwrap_or(from);
            let params = b.func.blocks[next].params.clone();
            let args = params.into_iter().map(|param| b.like(param, 0)).collect();
            let skips = is_wanted(b);
            b.branch(skips, Edge { block: next, args }, otherwise);

            if let Some(fork) = fork
                && let Terminator::Branch { condition, edges: [first, second] } =
                    b.func.blocks[fork].terminator.clone()
            {
                b.block = fork;
                let (skips, is_first) = (is_wanted(b), b.pred(first.block == block));
                let condition = b.select(skips, is_first, condition);
                b.branch(condition, first, second);
            }
            tests.entry(block).or_insert_with(|| {
                let data = &mut b.func.blocks[block];
                bodies.push((block, std::mem::take(&mut data.insts), data.terminator.clone()));
                block
            });
            from = block;
        }
    }
    for (block, insts, terminator) in bodies {
        b.block = tests[&block];
        b.set(wanted, NOWHERE);
        b.func.blocks[b.block].insts.extend(insts);
        b.terminate(terminator);
    }
}
