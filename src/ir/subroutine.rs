//! Pure functions that the passes build, for a long sequence that a kernel needs in many places.
//!
//! Drivers inline them, so the kernel runs as it would have. They save our own time and memory.

use cranelift_entity::entity_impl;

use super::{Block, Builder, Edge, Function, Op, Type, Value, Values};
use crate::syntax::Span;

/// One of [`Function::subroutines`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subroutine(u32);
entity_impl!(Subroutine, "subroutine");

/// A subroutine and its results: up to four of one type, or a single B64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Callee {
    pub subroutine: Subroutine,
    pub ty: Type,
    pub results: u8,
}

#[derive(Clone, Debug)]
pub struct SubroutineData {
    pub name: String,
    /// It has no loop, and knows nothing of the thread or the launch. Its entry block takes the
    /// arguments, and it may invoke the kernel's other subroutines.
    pub body: Function,
    /// The last block, whose parameters are the results.
    pub exit: Block,
}

impl SubroutineData {
    /// `build` takes parameters of these types, and gives the results.
    pub fn new(
        name: String,
        span: Span,
        params: &[Type],
        build: impl FnOnce(&mut Builder, &[Value]) -> Values,
    ) -> Self {
        let mut body = Function::new(span);
        let (entry, exit) = (body.entry, body.add_block());
        let params: Values = params.iter().map(|&ty| body.add_param(entry, ty)).collect();
        let mut b = Builder::new(&mut body, entry);
        let args = build(&mut b, &params).to_vec();
        for &result in &args {
            b.func.add_param(exit, b.ty(result));
        }
        b.jump(Edge { block: exit, args });
        Self { name, body, exit }
    }

    pub fn results(&self) -> &[Value] {
        &self.body.blocks[self.exit].params
    }

    /// The operation that calls this, if `subroutine` is its place.
    pub fn invocation(&self, subroutine: Subroutine) -> Op {
        let (ty, results) = (self.body.ty(self.results()[0]), self.results().len() as u8);
        Op::Invoke(Callee { subroutine, ty, results })
    }
}

impl Builder<'_> {
    /// What `build` gives for `args`, by way of the kernel's subroutine of this name. Only the first
    /// call builds it.
    pub fn in_subroutine(
        &mut self,
        name: String,
        args: &[Value],
        build: impl FnOnce(&mut Builder, &[Value]) -> Values,
    ) -> Values {
        let found = self.func.subroutines.iter().find(|(_, data)| data.name == name);
        let subroutine = found.map(|(subroutine, _)| subroutine).unwrap_or_else(|| {
            let params: Vec<_> = args.iter().map(|&arg| self.ty(arg)).collect();
            self.func.subroutines.push(SubroutineData::new(name, self.span, &params, build))
        });
        self.inst(self.func.subroutines[subroutine].invocation(subroutine), args)
    }
}
