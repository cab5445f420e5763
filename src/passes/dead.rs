//! Removes the instructions and block parameters that no effect or branch depends on.

use super::params;
use crate::ir::{Def, Function, Value, cfg};

pub fn run(func: &mut Function) {
    let order = cfg::reverse_postorder(func);
    let incoming = params::incoming(func, &order);
    let mut live = func.value_table(false);
    let mut work = Vec::with_capacity(func.value_count());
    let mut uses = |work: &mut Vec<Value>, values: &[Value]| {
        for &value in values {
            if !std::mem::replace(&mut live[value], true) {
                work.push(value);
            }
        }
    };
    for data in order.iter().map(|&block| &func.blocks[block]) {
        for inst in data.insts.iter().map(|&inst| &func.insts[inst]) {
            if !inst.op.is_removable() {
                uses(&mut work, &inst.args);
            }
        }
        uses(&mut work, data.terminator.condition().as_slice());
    }
    while let Some(value) = work.pop() {
        match func.def(value) {
            Def::Result(inst) => uses(&mut work, &func.insts[inst].args),
            Def::Param(_) => uses(&mut work, &incoming[value]),
            Def::Const(_) => {}
        }
    }
    for &block in &order {
        func.blocks[block].insts.retain(|&inst| {
            let data = &func.insts[inst];
            data.results.iter().any(|&result| live[result]) || !data.op.is_removable()
        });
    }
    params::retain(func, &order, |param| live[param]);
}
