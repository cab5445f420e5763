//! Calls, to the functions in `shaders/` and to those that the passes built.

use std::mem::{replace, take};

use naga::Handle;

use super::{Emitter, Exprs, Place, bits_of};
use crate::ir::{Function, Routine, Value};

impl<'a> Emitter<'a> {
    pub(super) fn call_routine(&mut self, routine: &Routine, args: &[Value]) -> Exprs {
        let Some(body) = self.func.body_of(routine) else {
            return self.call(routine.name, args, routine.results);
        };
        let is_named = |it: &naga::Function| it.name.as_deref() == Some(routine.name);
        let function = self.b.module.functions.fetch_if(is_named);
        let function = function.unwrap_or_else(|| self.define_routine(routine.name, body));
        let args: Exprs = args.iter().map(|&arg| self.bits(arg)).collect();
        let result = self.b.call(function, &args, bits_of(routine.results[0]));
        self.b.components(result, 1)
    }

    fn define_routine(&mut self, name: &str, body: &'a Function) -> Handle<naga::Function> {
        let caller = (replace(&mut self.func, body), take(&mut self.values));
        let outer = self.b.open_function();
        let block = &body.blocks[body.entry];
        for &param in &block.params {
            self.values[param] =
                Place::Expression(self.b.argument(bits_of(body.ty(param)), 1, None));
        }
        for inst in block.insts.iter().map(|&inst| &body.insts[inst]) {
            for (&result, expr) in inst.results.iter().zip(self.instruction(inst)) {
                self.values[result] = Place::Expression(expr);
            }
        }
        let result = self.bits(block.terminator.edges()[0].args[0]);
        (self.func, self.values) = caller;
        self.b.close_function(outer, name, result)
    }
}
