//! Keeps values in variables, so that a pass may rewire the edges between definition and use.

use cranelift_entity::SecondaryMap;

use crate::ir::{Builder, Function, Value, Var, cfg};

#[derive(Default)]
pub(super) struct Variables(SecondaryMap<Value, Option<Var>>);

impl Variables {
    /// Gives the value a variable, unless it has one.
    pub fn add(&mut self, func: &mut Function, value: Value) -> Var {
        let ty = func.ty(value);
        *self.0[value].get_or_insert_with(|| func.vars.push(ty))
    }

    pub fn read(&self, b: &mut Builder, value: Value) -> Value {
        self.0[value].map_or(value, |var| b.get(var))
    }

    /// Makes `contents` stand for the value from here on.
    pub fn write(&self, b: &mut Builder, value: Value, contents: Value) {
        self.0[value].into_iter().for_each(|var| b.set(var, contents));
    }

    /// Makes each definition write its variable, and each use read it.
    pub fn install(&self, func: &mut Function) {
        for block in cfg::reverse_postorder(func) {
            let data = &mut func.blocks[block];
            let (params, insts) = (data.params.clone(), std::mem::take(&mut data.insts));
            let mut terminator = std::mem::take(&mut data.terminator);
            let mut b = Builder::new(func, block);
            params.iter().for_each(|&param| self.write(&mut b, param, param));
            for inst in insts {
                let data = b.func.insts[inst].clone();
                b.func.insts[inst].args =
                    data.args.iter().map(|&arg| self.read(&mut b, arg)).collect();
                b.func.blocks[block].insts.push(inst);
                data.results.iter().for_each(|&result| self.write(&mut b, result, result));
            }
            terminator.map_uses(|value| self.read(&mut b, value));
            b.terminate(terminator);
        }
    }
}
