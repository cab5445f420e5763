//! Functions that stand in for instructions that naga lacks, until finishing gives them their bodies.
//! They are called only for targets that have those instructions.

use naga::{Handle, Scalar, Statement};

use super::Emitter;
use super::builder::Expr;

/// A value, with the number of its components.
pub(super) type Operand = (Expr, usize);

impl Emitter<'_> {
    /// Calls one that gives `count` components of `scalar`.
    pub(super) fn call_stand_in(
        &mut self,
        name: &str,
        args: &[Operand],
        (scalar, count): (Scalar, usize),
    ) -> Expr {
        let function = self.stand_in(name, args, scalar, count);
        self.b.call(function, &Vec::from_iter(args.iter().map(|arg| arg.0)), scalar)
    }

    /// Calls one that gives nothing.
    pub(super) fn run_stand_in(&mut self, name: &str, args: &[Operand]) {
        let function = self.stand_in(name, args, Scalar::U32, 0);
        let arguments = args.iter().map(|arg| arg.0.handle).collect();
        self.b.statement(Statement::Call { function, arguments, result: None });
    }

    fn stand_in(
        &mut self,
        name: &str,
        args: &[Operand],
        scalar: Scalar,
        count: usize,
    ) -> Handle<naga::Function> {
        if let Some(&declared) = self.stand_ins.get(name) {
            return declared;
        }
        let outer = self.b.open_function();
        args.iter().for_each(|&(arg, count)| _ = self.b.argument(arg.scalar, count, None));
        let zeros: Vec<_> = (0..count).map(|_| self.b.constant(scalar, 0)).collect();
        let function = self.b.close_function(outer, name, &zeros);
        self.stand_ins.insert(name.to_owned(), function);
        function
    }
}
