//! Removes the instructions and block parameters that no effect or branch depends on.

use cranelift_entity::SecondaryMap;

use super::params;
use crate::ir::{Block, Def, Function, InstData, Value, cfg};

type Live = SecondaryMap<Value, bool>;

pub fn run(func: &mut Function) {
    let order = cfg::reverse_postorder(func);
    let mut live = func.value_table(false);
    walk_backward(func, &order, &mut live);
    follow_back_edges(func, &order, &mut live);
    for &block in &order {
        func.blocks[block].insts.retain(|&inst| is_needed(&func.insts[inst], &live));
    }
    params::retain(func, &order, |param| live[param]);
}

#[inline]
fn is_needed(inst: &InstData, live: &Live) -> bool {
    inst.results.iter().any(|&result| live[result]) || !inst.op.is_removable()
}

/// Finds all that is live, except what only a later trip of a loop needs.
fn walk_backward(func: &Function, order: &[Block], live: &mut Live) {
    for data in order.iter().rev().map(|&block| &func.blocks[block]) {
        data.terminator.condition().into_iter().for_each(|condition| live[condition] = true);
        for (param, arg) in params::passed(func, data) {
            live[arg] |= live[param];
        }
        for inst in data.insts.iter().rev().map(|&inst| &func.insts[inst]) {
            if is_needed(inst, live) {
                inst.args.iter().for_each(|&arg| live[arg] = true);
            }
        }
    }
}

fn follow_back_edges(func: &Function, order: &[Block], live: &mut Live) {
    let passed = order.iter().flat_map(|&block| params::passed(func, &func.blocks[block]));
    let missed = passed.filter(|&(param, arg)| live[param] && !live[arg]);
    let mut work: Vec<Value> = missed.map(|(_, arg)| arg).collect();
    let incoming = std::cell::LazyCell::new(|| params::incoming(func, order));
    while let Some(value) = work.pop() {
        match func.def(value) {
            _ if std::mem::replace(&mut live[value], true) => {}
            Def::Result(inst) => work.extend_from_slice(&func.insts[inst].args),
            Def::Param(_) => work.extend_from_slice(&incoming[value]),
            Def::Const(_) => {}
        }
    }
}
