//! Hides a loop's bound from a driver that would draw a wrong count of trips from it.
//!
//! Given `for (p = a; p < a + 7; p++)`, NVIDIA's compiler may unroll it by eight, peel the seven
//! trips that are left over, and then enter the unrolled loop with no test. It is right about a bound
//! of which it knows nothing.
//!
//! Given `while (++i < 6u)` and an unknown start, Mesa takes a start of zero for the longest loop. One
//! that wraps on its first step is longer, and clang makes those of ordinary loops.

use rustc_hash::FxHashMap;

use super::facts::split_addend;
use super::loop_exits::LoopExits;
use crate::ir::{Binary, Block, Builder, Compare, Def, Function, Op, Value};
use crate::target::Target;

pub fn run(func: &mut Function, target: &Target) {
    let exits = LoopExits::new(func);
    let mut bounds = FxHashMap::default();
    for inst in func.reachable_insts() {
        let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
        if !matches!(op, Op::Compare(op) if !matches!(op, Compare::Eq | Compare::Ne)) {
            continue;
        }
        let is_bound = |&side: &usize| {
            let (counter, step) = split_addend(func, args[1 - side]);
            let Def::Param(header) = func.def(counter) else { return false };
            let made_by = func.producer(args[side]).map(|(op, _)| op);
            let is_sum =
                matches!(made_by, Some(Op::Binary(Binary::Add | Binary::Sub | Binary::Or)));
            let may_wrap = step != 0 && matches!(op, Op::Compare(Compare::LtU | Compare::LeU));
            (is_sum || (may_wrap && target.miscounts_trips))
                && exits.home[inst].is_some_and(|home| exits.loops.contains(header, home))
                && !exits.is_inside(header, args[side])
                && !starts_at_constant(&exits, header, counter)
        };
        bounds.extend([0, 1].into_iter().find(is_bound).map(|side| (inst, side)));
    }
    if bounds.is_empty() {
        return;
    }
    Builder::rewrite(func, |b, inst, data| {
        let &side = bounds.get(&inst)?;
        b.func.insts[inst].args[side] = b.hidden(data.args[side]);
        None
    });
}

fn starts_at_constant(exits: &LoopExits, header: Block, counter: Value) -> bool {
    let func = exits.func;
    let index = func.blocks[header].params.iter().position(|&param| param == counter);
    let outside =
        exits.cfg.predecessors[header].iter().filter(|&&it| !exits.loops.contains(header, it));
    let edges = outside.flat_map(|&from| func.blocks[from].terminator.edges());
    let mut entries = edges.filter(|edge| edge.block == header);
    entries.all(|edge| index.is_some_and(|index| func.as_const(edge.args[index]).is_some()))
}
