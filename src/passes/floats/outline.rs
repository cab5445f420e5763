//! Writes a long, rarely run sequence once for a kernel, and calls it from each operation.
//!
//! Written out at every operation, these would be most of a shader and of the time to compile it.

use smallvec::smallvec;

use super::bounds::Table;
use super::{Legalizer, guard};
use crate::ir::{Builder, Edge, Function, Input, Op, Routine, Value, Values};

impl Legalizer<'_> {
    /// What `build` gives for `args`. The routine takes those, and then [`Input::Zero`].
    pub(super) fn outlined(
        &mut self,
        routine: &'static Routine,
        args: &[Value],
        build: impl FnOnce(&mut Legalizer, &[Value]) -> Value,
    ) -> Value {
        if self.func.body_of(routine).is_none() {
            let body = self.routine_body(routine, build);
            self.func.routines.push((routine, body));
        }
        // The body's guards cannot know where its operands come from.
        let mut args: Values = args.iter().map(|&arg| self.hidden(arg)).collect();
        args.push(self.input(Input::Zero));
        self.call(routine, &args)
    }

    fn routine_body(
        &self,
        routine: &Routine,
        build: impl FnOnce(&mut Legalizer, &[Value]) -> Value,
    ) -> Function {
        let mut body = Function::new(self.span);
        let (entry, exit) = (body.entry, body.add_block());
        let params: Values = routine.params.iter().map(|&ty| body.add_param(entry, ty)).collect();
        let (&zero, operands) = params.split_last().expect("a routine takes the zero");
        let builder = Builder::new(&mut body, entry);
        let mut it = Legalizer { builder, device: self.device, table: &mut Table::default() };
        let result = build(&mut it, operands);
        it.jump(Edge { block: exit, args: vec![result] });
        guard::place(&mut body, self.device);
        Builder::rewrite(&mut body, |_, _, inst| {
            (inst.op == Op::Input(Input::Zero)).then(|| smallvec![zero])
        });
        body
    }
}
