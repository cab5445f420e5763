//! Rules for comparisons, negation and selection.

use super::Simplifier;
use crate::ir::{Binary, Compare, Op, Type, Unary, Value, fold};

impl Simplifier<'_> {
    pub(super) fn simplify_not(&mut self, a: Value) -> Option<Value> {
        match self.func.producer(a)? {
            (Op::Unary(Unary::Not), &[inverse]) => Some(inverse),
            (Op::Compare(op), &[x, y]) => Some(self.emit(Op::Compare(fold::opposite(op)), &[y, x])),
            _ => None,
        }
    }

    pub(super) fn simplify_compare(&mut self, op: Compare, a: Value, b: Value) -> Option<Value> {
        let compare = Op::Compare(op);
        if a == b {
            return Some(self.constant(Type::Pred, fold::compare(op, Type::B32, 0, 0)));
        }
        if compare.commutes() && self.func.as_const(a).is_some() {
            return Some(self.emit(compare, &[b, a]));
        }
        let side = [b, a].iter().position(|&other| self.func.as_const(other).is_some())?;
        if let Some((condition, arms)) = self.as_choice([a, b][side]) {
            let [then, otherwise] =
                arms.map(|arm| self.emit(compare, &if side == 0 { [arm, b] } else { [a, arm] }));
            return Some(self.emit(Op::Select, &[condition, then, otherwise]));
        }
        if compare.commutes() && self.func.as_const(b) == Some(0) {
            let (x, y) = self.as_binary(Binary::Xor, a).or(self.as_binary(Binary::Sub, a))?;
            return Some(self.emit(compare, &[x, y]));
        }
        None
    }

    pub(super) fn simplify_select(
        &mut self,
        condition: Value,
        a: Value,
        b: Value,
    ) -> Option<Value> {
        if let Some(holds) = self.func.as_const(condition) {
            return Some(if holds != 0 { a } else { b });
        }
        if a == b {
            return Some(a);
        }
        if let Some(inverse) = self.as_unary(Unary::Not, condition) {
            return Some(self.emit(Op::Select, &[inverse, b, a]));
        }
        let decided = |arm: Value, index: usize| match self.func.producer(arm) {
            Some((Op::Select, args)) if args[0] == condition => args[index],
            _ => arm,
        };
        let args = [condition, decided(a, 1), decided(b, 2)];
        if args != [condition, a, b] {
            return Some(self.emit(Op::Select, &args));
        }
        if self.func.ty(a) != Type::Pred {
            return None;
        }
        let (op, negated, other) = match (self.func.as_const(a), self.func.as_const(b)) {
            (Some(1), _) => (Binary::Or, false, b),
            (_, Some(0)) => (Binary::And, false, a),
            (Some(_), _) => (Binary::And, true, b),
            (_, Some(_)) => (Binary::Or, true, a),
            (None, None) => return None,
        };
        let condition = if negated { self.unary(Unary::Not, condition) } else { condition };
        Some(self.binary(op, condition, other))
    }
}
