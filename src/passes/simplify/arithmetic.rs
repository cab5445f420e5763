//! Rules for sums, products, quotients and extremes.

use cranelift_entity::SecondaryMap;

use super::Simplifier;
use crate::ir::Binary::{self, *};
use crate::ir::{Block, Function, Op, Type, Unary, Value};
use crate::passes::facts::Sign;

/// The values that addresses are sums of. `order` has definitions before uses.
pub fn address_terms(func: &Function, order: &[Block]) -> SecondaryMap<Value, bool> {
    let mut terms = func.value_table(false);
    for &inst in order.iter().flat_map(|&block| &func.blocks[block].insts).rev() {
        let data = &func.insts[inst];
        match data.op {
            Op::Binary(Add | Sub | Mul | Shl | Or) | Op::Unary(_) | Op::Pack
                if terms[data.results[0]] =>
            {
                data.args.iter().for_each(|&arg| terms[arg] = true);
            }
            op if op.access().is_some() => terms[data.args[0]] = true,
            _ => {}
        }
    }
    terms
}

impl Simplifier<'_> {
    /// `value` as a sum with a constant. An `Or` of separate bits is one too.
    fn as_sum(&self, value: Value) -> Option<(Value, u64)> {
        let separate = |&(base, bits): &(Value, u64)| self.fact(base).possible() & bits == 0;
        self.with_const(Add, value).or_else(|| self.with_const(Or, value).filter(separate))
    }

    /// Takes the constant addend off `value`, reaching through an extension if the sum cannot wrap.
    ///
    /// This costs an addition if the sum has other uses, which only an address repays.
    fn take_addend(&mut self, value: Value) -> Option<(Value, u64)> {
        if !self.is_address {
            return None;
        }
        let (outer, word) = match self.func.producer(value)? {
            (Op::Unary(Unary::ZeroExtend), &[word]) => (Sign::Unsigned, word),
            (Op::Unary(Unary::SignExtend), &[word]) => (Sign::Signed, word),
            _ => return self.as_sum(value),
        };
        let (base, addend) = self.as_sum(word)?;
        let addend = Sign::Signed.read(Type::B32, addend);
        let inner = [Sign::Unsigned, Sign::Signed].into_iter().find(|&inner| {
            let (low, high) = self.fact(base).range(inner);
            outer.holds(Type::B32, (low + addend, high + addend))
        })?;
        Some((self.unary(inner.extension(), base), addend as u64))
    }

    /// `a + b` or `a - b`, with the constant addends of both added last.
    fn float_addends(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let (first, second) = (self.take_addend(a), self.take_addend(b));
        first.or(second)?;
        let ((a, x), (b, y)) = (first.unwrap_or((a, 0)), second.unwrap_or((b, 0)));
        let variable = self.binary(op, a, b);
        Some(self.binary(
            Add,
            variable,
            if op == Add { x.wrapping_add(y) } else { x.wrapping_sub(y) },
        ))
    }

    pub(super) fn simplify_add(&mut self, a: Value, b: Value) -> Option<Value> {
        if let Some(addend) = self.func.as_const(b) {
            if addend == 0 {
                return Some(a);
            }
            if let Some((minuend, subtrahend)) = self.as_binary(Sub, a)
                && self.func.as_const(minuend).is_some()
            {
                let minuend = self.binary(Add, minuend, b);
                return Some(self.binary(Sub, minuend, subtrahend));
            }
            let (base, inner) = self.as_sum(a).or_else(|| self.take_addend(a))?;
            return Some(self.binary(Add, base, inner.wrapping_add(addend)));
        }
        for (difference, other) in [(a, b), (b, a)] {
            match self.as_binary(Sub, difference) {
                Some((minuend, subtrahend)) if subtrahend == other => return Some(minuend),
                Some((minuend, subtrahend))
                    if self.func.as_const(minuend).is_some_and(|c| c == 0 || self.is_address) =>
                {
                    let variable = self.binary(Sub, other, subtrahend);
                    return Some(self.binary(Add, variable, minuend));
                }
                _ => {}
            }
        }
        let carries = self.fact(a).possible() & self.fact(b).possible() != 0;
        let halves = if carries { None } else { self.combine_halves(Or, a, b) };
        halves.or_else(|| self.float_addends(Add, a, b))
    }

    pub(super) fn simplify_sub(&mut self, a: Value, b: Value) -> Option<Value> {
        if a == b {
            return Some(self.like(a, 0));
        }
        if let Some(subtrahend) = self.func.as_const(b) {
            return Some(self.binary(Add, a, subtrahend.wrapping_neg()));
        }
        if let Some(rest) = self.other_argument(Add, a, b) {
            return Some(rest);
        }
        if let Some((_, subtrahend)) = self.as_binary(Sub, b).filter(|&(minuend, _)| minuend == a) {
            return Some(subtrahend);
        }
        if let Some((_, mask)) = self.with_const(And, b).filter(|&(masked, _)| masked == a) {
            return Some(self.binary(And, a, !mask));
        }
        self.float_addends(Sub, a, b)
    }

    pub(super) fn simplify_mul(&mut self, a: Value, b: Value) -> Option<Value> {
        let factor = self.func.as_const(b)?;
        if factor.is_power_of_two() {
            return Some(self.binary(Shl, a, factor.ilog2()));
        }
        if let Some((base, amount)) = self.with_const(Shl, a) {
            return Some(self.binary(Mul, base, factor.unbounded_shl(amount as u32)));
        }
        self.simplify_scaled(a, factor)
    }

    /// Rules that a product with a constant shares with a left shift.
    pub(super) fn simplify_scaled(&mut self, a: Value, factor: u64) -> Option<Value> {
        if let Some((base, inner)) = self.with_const(Mul, a) {
            return Some(self.binary(Mul, base, inner.wrapping_mul(factor)));
        }
        let (base, addend) = self.take_addend(a)?;
        let scaled = self.binary(Mul, base, factor);
        Some(self.binary(Add, scaled, addend.wrapping_mul(factor)))
    }

    pub(super) fn simplify_division(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let (dividend, divisor) = (self.fact(a), self.fact(b));
        if matches!(op, DivS | RemS) && dividend.signed.0 >= 0 && divisor.signed.0 >= 0 {
            return Some(self.binary(if op == DivS { DivU } else { RemU }, a, b));
        }
        if op == RemU && dividend.unsigned.1 < divisor.unsigned.0 {
            return Some(a);
        }
        let power = self.func.as_const(b).filter(|divisor| divisor.is_power_of_two())?;
        let (amount, width) = (power.ilog2(), dividend.ty().bits());
        match op {
            DivU => Some(self.binary(ShrU, a, amount)),
            RemU => Some(self.binary(And, a, power - 1)),
            _ if amount == width - 1 => None,
            _ => {
                // A shift rounds down, so a negative dividend is first moved up.
                let sign = self.binary(ShrS, a, width - 1);
                let bias = self.binary(And, sign, power - 1);
                let biased = self.binary(Add, a, bias);
                Some(if op == DivS {
                    self.binary(ShrS, biased, amount)
                } else {
                    let multiple = self.binary(And, biased, power.wrapping_neg());
                    self.binary(Sub, a, multiple)
                })
            }
        }
    }

    pub(super) fn simplify_extreme(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let sign = if matches!(op, MinU | MaxU) { Sign::Unsigned } else { Sign::Signed };
        let (lesser, greater) = [(a, b), (b, a)]
            .into_iter()
            .find(|&(x, y)| x == y || self.fact(x).range(sign).1 <= self.fact(y).range(sign).0)?;
        Some(if matches!(op, MinU | MinS) { lesser } else { greater })
    }
}
