//! The functions that the passes built. Each is emitted at its first call.

use std::mem::{replace, take};

use cranelift_entity::SecondaryMap;
use naga::Handle;

use super::{Emitter, Exprs, bits_of};
use crate::ir::{Callee, Function, Subroutine, SubroutineData, Value};
use crate::passes::structurize;

pub(super) struct Subroutines<'a> {
    kernel: &'a Function,
    emitted: SecondaryMap<Subroutine, Option<Handle<naga::Function>>>,
}

impl<'a> Subroutines<'a> {
    pub fn new(kernel: &'a Function) -> Self {
        Self { kernel, emitted: SecondaryMap::new() }
    }
}

impl<'a> Emitter<'a> {
    pub(super) fn invoke(&mut self, callee: Callee, args: &[Value]) -> Exprs {
        let Callee { subroutine, ty, results } = callee;
        let function = self.subroutines.emitted[subroutine]
            .unwrap_or_else(|| self.subroutine(&self.subroutines.kernel.subroutines[subroutine]));
        self.subroutines.emitted[subroutine] = Some(function);
        let args: Exprs = args.iter().map(|&arg| self.bits(arg)).collect();
        let result = self.b.call(function, &args, bits_of(ty));
        self.b.components(result, results.into())
    }

    fn subroutine(&mut self, data: &'a SubroutineData) -> Handle<naga::Function> {
        let caller = (replace(&mut self.func, &data.body), take(&mut self.values));
        let outer = self.b.open_function();
        self.body(&structurize::run(&data.body).expect("a subroutine has no loop"));
        let results: Exprs = data.results().iter().map(|&result| self.bits(result)).collect();
        (self.func, self.values) = caller;
        self.b.close_function(outer, &data.name, &results)
    }
}
