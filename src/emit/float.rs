//! Floating-point operations.

use naga::{BinaryOperator, Scalar};

use super::Emitter;
use super::builder::Expr;
use crate::ir::Value;
use crate::ir::float::FloatOp;

impl Emitter<'_> {
    pub(super) fn float(&mut self, _op: FloatOp, args: &[Value]) -> Expr {
        let (a, b) = (self.value_as(args[0], Scalar::F32), self.value_as(args[1], Scalar::F32));
        self.b.binary(BinaryOperator::Add, a, b)
    }
}
