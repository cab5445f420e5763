//! Operations on integers and predicates.

use naga::{BinaryOperator, MathFunction, Scalar, ScalarKind, UnaryOperator};

use super::builder::Expr;
use super::{Emitter, bits_of};
use crate::ir::{Binary, Compare, Op, Type, Unary, Value};

impl Emitter<'_> {
    fn integer(&mut self, value: Value, signed: bool) -> Expr {
        let unsigned = bits_of(self.func.ty(value));
        let kind = if signed { ScalarKind::Sint } else { unsigned.kind };
        self.value_as(value, Scalar { kind, ..unsigned })
    }

    fn negates(&self, a: Value, b: Value) -> bool {
        matches!(self.func.producer(a), Some((Op::Binary(Binary::Sub), &[zero, negated]))
            if negated == b && self.func.as_const(zero) == Some(0))
    }

    pub(super) fn unary(&mut self, op: Unary, arg: Value) -> Expr {
        let a = self.integer(arg, op == Unary::SignExtend);
        match op {
            Unary::Not if a.scalar == Scalar::BOOL => self.b.unary(UnaryOperator::LogicalNot, a),
            Unary::Not => self.b.unary(UnaryOperator::BitwiseNot, a),
            Unary::CountOnes => self.b.math(MathFunction::CountOneBits, &[a]),
            Unary::LeadingZeros => self.b.math(MathFunction::CountLeadingZeros, &[a]),
            Unary::ReverseBits => self.b.math(MathFunction::ReverseBits, &[a]),
            Unary::ZeroExtend => self.b.convert(a, Scalar::U64),
            Unary::SignExtend => self.b.convert(a, Scalar::I64),
            Unary::Low => self.b.convert(a, Scalar::U32),
            Unary::High => self.high_word(a),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, left: Value, right: Value) -> Expr {
        use Binary::*;
        // NVIDIA's compiler can get `max(x, -x)` wrong, and is right about `abs`.
        if op == MaxS && (self.negates(left, right) || self.negates(right, left)) {
            let number = self.integer(left, true);
            return self.b.math(MathFunction::Abs, &[number]);
        }
        let signed = matches!(op, DivS | RemS | MinS | MaxS | ShrS);
        let a = self.integer(left, signed);
        let b = self.integer(right, signed && !op.is_shift());
        let logical = self.func.ty(left) == Type::Pred;
        let operator = match op {
            MinU | MinS => return self.b.math(MathFunction::Min, &[a, b]),
            MaxU | MaxS => return self.b.math(MathFunction::Max, &[a, b]),
            Add => BinaryOperator::Add,
            Sub => BinaryOperator::Subtract,
            Mul => BinaryOperator::Multiply,
            DivU | DivS => BinaryOperator::Divide,
            RemU | RemS => BinaryOperator::Modulo,
            And if logical => BinaryOperator::LogicalAnd,
            Or if logical => BinaryOperator::LogicalOr,
            Xor if logical => BinaryOperator::NotEqual,
            And => BinaryOperator::And,
            Or => BinaryOperator::InclusiveOr,
            Xor => BinaryOperator::ExclusiveOr,
            Shl => BinaryOperator::ShiftLeft,
            ShrU | ShrS => BinaryOperator::ShiftRight,
        };
        // naga rejects these constants. They stand in code that never runs, or whose result is
        // unspecified, so any value will do.
        let rejected = self.func.as_const(right).is_some_and(|constant| match op {
            DivU | DivS | RemU | RemS => constant == 0,
            _ => op.is_shift() && constant >= self.func.ty(left).bits().into(),
        });
        if rejected { a } else { self.b.binary(operator, a, b) }
    }

    pub(super) fn compare(&mut self, op: Compare, left: Value, right: Value) -> Expr {
        let signed = matches!(op, Compare::LtS | Compare::LeS);
        let (a, b) = (self.integer(left, signed), self.integer(right, signed));
        let operator = match op {
            Compare::Eq => BinaryOperator::Equal,
            Compare::Ne => BinaryOperator::NotEqual,
            Compare::LtU | Compare::LtS => BinaryOperator::Less,
            Compare::LeU | Compare::LeS => BinaryOperator::LessEqual,
        };
        self.b.binary(operator, a, b)
    }

    /// Selects between integers, so that no driver takes it for a float minimum or maximum.
    pub(super) fn select(&mut self, condition: Value, accept: Value, reject: Value) -> Expr {
        let [condition, accept, reject] = [condition, accept, reject].map(|it| self.bits(it));
        self.b.select(condition, accept, reject)
    }

    fn high_word(&mut self, wide: Expr) -> Expr {
        let amount = self.b.u32(32);
        let high = self.b.binary(BinaryOperator::ShiftRight, wide, amount);
        self.b.convert(high, Scalar::U32)
    }

    pub(super) fn split_words(&mut self, wide: Expr) -> [Expr; 2] {
        [self.b.convert(wide, Scalar::U32), self.high_word(wide)]
    }

    pub(super) fn pack(&mut self, low: Value, high: Value) -> Expr {
        let halves = [self.bits(low), self.bits(high)];
        self.join_words(halves)
    }

    pub(super) fn join_words(&mut self, halves: [Expr; 2]) -> Expr {
        // naga's HLSL back end has no cast from a vector to 64 bits.
        if self.target.finishing.is_some() {
            let vector = self.b.compose(&halves);
            return self.b.bitcast_vector(vector, Scalar::U64, 1);
        }
        let [low, high] = halves.map(|half| self.b.convert(half, Scalar::U64));
        let amount = self.b.u32(32);
        let high = self.b.binary(BinaryOperator::ShiftLeft, high, amount);
        self.b.binary(BinaryOperator::InclusiveOr, low, high)
    }
}
