//! Rules for bitwise logic and shifts.

use super::Simplifier;
use crate::ir::Binary::{self, *};
use crate::ir::{Op, Unary, Value, fold};
use crate::passes::facts::{fill_down, low_bits};

impl Simplifier<'_> {
    /// An argument of `value` that agrees with it on the `wanted` bits.
    fn bypass(&self, value: Value, wanted: u64) -> Option<Value> {
        let (Op::Binary(op), &[a, b]) = self.func.producer(value)? else { return None };
        let is_neutral = |other: Value| match op {
            And => wanted & !self.fact(other).ones == 0,
            Or | Xor => wanted & self.fact(other).possible() == 0,
            Add => fill_down(wanted) & self.fact(other).possible() == 0,
            _ => false,
        };
        is_neutral(b).then_some(a).or(is_neutral(a).then_some(b))
    }

    pub(super) fn simplify_logic(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let ty = self.func.ty(a);
        if a == b {
            return Some(if op == Xor { self.like(a, 0) } else { a });
        }
        for (x, y) in [(a, b), (b, a)] {
            let is_neutral = match op {
                And => self.fact(x).possible() & !self.fact(y).ones == 0,
                Or => self.fact(y).possible() & !self.fact(x).ones == 0,
                _ => self.fact(y).possible() == 0,
            };
            if is_neutral {
                return Some(x);
            }
            if self.as_unary(Unary::Not, x) == Some(y) {
                return Some(self.like(a, if op == And { 0 } else { -1 }));
            }
            if let Some(rest) = self.other_argument(op, x, y) {
                return Some(if op == Xor { rest } else { x });
            }
        }
        let Some(bits) = self.func.as_const(b) else {
            return self.join_masks(op, a, b).or_else(|| self.combine_halves(op, a, b));
        };
        if let Some((base, inner)) = self.with_const(op, a) {
            return Some(self.binary(op, base, fold::binary(op, ty, inner, bits)));
        }
        match op {
            And => {
                let source = self.bypass(a, bits).or_else(|| self.add_within_field(a, bits))?;
                Some(self.binary(And, source, b))
            }
            Xor if bits == ty.mask() => Some(self.unary(Unary::Not, a)),
            _ => None,
        }
    }

    /// A sum without the parts of its constant that are for other fields than `wanted`. Kernels step
    /// through a matrix by adding to its whole descriptor.
    fn add_within_field(&mut self, sum: Value, wanted: u64) -> Option<Value> {
        let (base, constant) = self.with_const(Add, sum)?;
        let (fact, below) = (self.fact(base), low_bits(wanted.trailing_zeros()));
        let mut own = if fact.possible() & below == 0 { constant & !below } else { constant };
        if fact.unsigned.1.saturating_add(own & fill_down(wanted)) <= wanted {
            own &= fill_down(wanted);
        }
        (own != constant).then(|| self.binary(Add, base, own))
    }

    /// Two masked copies of one value, combined.
    fn join_masks(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let ((source, first), (other, second)) =
            (self.with_const(And, a)?, self.with_const(And, b)?);
        let mask = fold::binary(op, self.func.ty(a), first, second);
        (source == other).then(|| self.binary(And, source, mask))
    }

    pub(super) fn simplify_shift(&mut self, op: Binary, a: Value, amount: u32) -> Option<Value> {
        let ty = self.func.ty(a);
        let (lower, upper) = (ty.mask() >> amount, ty.mask() & !low_bits(amount));
        if amount == 0 {
            return Some(a);
        }
        if op == ShrS && self.fact(a).signed.0 >= 0 {
            return Some(self.binary(ShrU, a, amount));
        }
        if let Some((base, inner)) = self.with_const(op, a) {
            // Past the width, the other shifts give the zero that folding picks.
            let total = amount + inner as u32;
            return Some(self.binary(
                op,
                base,
                if op == ShrS { total.min(ty.bits() - 1) } else { total },
            ));
        }
        let undone = if op == Shl { [ShrU, ShrS] } else { [Shl; 2] };
        if let Some((base, inner)) = undone.iter().find_map(|&undone| self.with_const(undone, a))
            && inner == u64::from(amount)
        {
            let (least, greatest) = self.fact(base).signed;
            match op {
                Shl => return Some(self.binary(And, base, upper)),
                ShrU => return Some(self.binary(And, base, lower)),
                _ if (!least).max(greatest) as u64 <= lower >> 1 => return Some(base),
                _ => {}
            }
        }
        if op == Shl
            && let Some((lowered, constant)) = self.with_const(Add, a)
            && self.with_const(ShrU, lowered).is_some_and(|(_, inner)| inner == u64::from(amount))
        {
            let base = self.binary(Shl, lowered, amount);
            return Some(self.binary(Add, base, constant << amount));
        }
        if let Some(source) = self.bypass(a, if op == Shl { lower } else { upper }) {
            return Some(self.binary(op, source, amount));
        }
        self.shift_halves(op, a, amount)
            .or_else(|| if op == Shl { self.simplify_scaled(a, 1 << amount) } else { None })
    }
}
