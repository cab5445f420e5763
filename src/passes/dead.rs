//! Removes the instructions and block parameters that no effect or branch depends on.

use cranelift_entity::EntitySet;

use super::params;
use crate::ir::{Def, Function, Value, cfg};

pub fn run(func: &mut Function) {
    let order = cfg::reverse_postorder(func);
    let incoming = params::incoming(func, &order);
    let mut work = Vec::new();
    for data in order.iter().map(|&block| &func.blocks[block]) {
        let insts = data.insts.iter().map(|&inst| &func.insts[inst]);
        work.extend(insts.filter(|inst| !inst.op.is_removable()).flat_map(|inst| &inst.args));
        work.extend(data.terminator.condition());
    }
    let mut live = EntitySet::<Value>::with_capacity(func.value_count());
    while let Some(value) = work.pop() {
        if live.insert(value) {
            match func.def(value) {
                Def::Result(inst) => work.extend_from_slice(&func.insts[inst].args),
                Def::Param(_) => work.extend_from_slice(&incoming[value]),
                Def::Const(_) => {}
            }
        }
    }
    for &block in &order {
        func.blocks[block].insts.retain(|&inst| {
            let data = &func.insts[inst];
            !data.op.is_removable() || data.results.iter().any(|&result| live.contains(result))
        });
    }
    params::retain(func, &order, |param| live.contains(param));
}
