//! Removes the instructions and block parameters that no effect or branch depends on.

use cranelift_entity::EntitySet;

use super::params;
use crate::ir::{Def, Function, Value, cfg};

pub fn run(func: &mut Function) {
    let order = cfg::reverse_postorder(func);
    let incoming = params::incoming(func, &order);
    let mut live = EntitySet::<Value>::with_capacity(func.value_count());
    let mut work = Vec::new();
    let mut uses = |work: &mut Vec<Value>, values: &[Value]| {
        work.extend(values.iter().filter(|&&value| live.insert(value)));
    };
    for data in order.iter().map(|&block| &func.blocks[block]) {
        let insts = data.insts.iter().map(|&inst| &func.insts[inst]);
        insts.filter(|inst| !inst.op.is_removable()).for_each(|inst| uses(&mut work, &inst.args));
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
            !data.op.is_removable() || data.results.iter().any(|&result| live.contains(result))
        });
    }
    params::retain(func, &order, |param| live.contains(param));
}
