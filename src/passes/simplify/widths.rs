//! Rules that take B64s apart and put them together, and that do their work in 32 bits.

use super::Simplifier;
use crate::ir::Binary::{self, *};
use crate::ir::Unary::{self, High, Low, SignExtend, ZeroExtend};
use crate::ir::float::{FloatOp, Int, Kind};
use crate::ir::{Compare, Op, Type, Value, Values};
use crate::passes::facts::{Fact, HighWord, Sign};

impl Simplifier<'_> {
    pub(super) fn simplify_resize(&mut self, op: Unary, a: Value) -> Option<Value> {
        if op == SignExtend && self.fact(a).signed.0 >= 0 {
            return Some(self.unary(ZeroExtend, a));
        }
        if let (Low, true, Some((base, addend))) = (op, self.is_address, self.with_const(Add, a)) {
            let base = self.unary(Low, base);
            return Some(self.binary(Add, base, addend));
        }
        match (op, self.func.producer(a)?) {
            (Low, (Op::Pack | Op::Unary(ZeroExtend | SignExtend), args)) => Some(args[0]),
            (High, (Op::Pack, args)) => Some(args[1]),
            _ => None,
        }
    }

    pub(super) fn simplify_pack(&mut self, low: Value, high: Value) -> Option<Value> {
        if self.func.as_const(high) == Some(0) {
            return Some(self.unary(ZeroExtend, low));
        }
        if self.with_const(ShrS, high) == Some((low, 31)) {
            return Some(self.unary(SignExtend, low));
        }
        self.as_unary(High, high).filter(|&whole| self.unary(Low, whole) == low)
    }

    /// An operation without carries on two B64s whose halves are at hand.
    pub(super) fn combine_halves(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let in_halves = |value| {
            matches!(self.func.producer(value), Some((Op::Pack | Op::Unary(ZeroExtend), _)))
        };
        (in_halves(a) && in_halves(b)).then(|| {
            let halves = [Low, High].map(|half| {
                let (a, b) = (self.unary(half, a), self.unary(half, b));
                self.binary(op, a, b)
            });
            self.emit(Op::Pack, &halves)
        })
    }

    /// A shift of a B64 that only one of its halves survives.
    pub(super) fn shift_halves(&mut self, op: Binary, a: Value, amount: u32) -> Option<Value> {
        if self.func.ty(a) != Type::B64 {
            return None;
        }
        let extension = if op == ShrS { SignExtend } else { ZeroExtend };
        if amount >= 32 {
            let half = self.unary(if op == Shl { Low } else { High }, a);
            let shifted = self.binary(op, half, amount - 32);
            let zero = self.like(half, 0);
            return Some(match op {
                Shl => self.emit(Op::Pack, &[zero, shifted]),
                _ => self.unary(extension, shifted),
            });
        }
        // LLVM extends and scales an index by shifting it up a word and part of the way back.
        (op != Shl && self.fact(a).possible() as u32 == 0).then(|| {
            let high = self.unary(High, a);
            let extended = self.unary(extension, high);
            self.binary(Shl, extended, 32 - amount)
        })
    }

    /// Does a 64-bit operation in 32 bits, where the ranges allow. `fact` holds of its result.
    pub(super) fn narrow(&mut self, op: Op, args: &[Value], fact: Fact) -> Option<Value> {
        let wide = |&&arg: &&Value| self.func.ty(arg) == Type::B64;
        args.iter().find(wide)?;
        let fit = |sign| args.iter().filter(wide).all(|&arg| self.fact(arg).fits_word(sign));
        let high = match op {
            Op::Binary(op) if op.is_shift() && self.fact(args[1]).unsigned.1 >= 32 => return None,
            Op::Binary(Add | Sub | Mul | And | Or | Xor | Shl) | Op::Select => fact.high_word()?,
            Op::Binary(DivU | RemU | MinU | MaxU | ShrU) if fit(Sign::Unsigned) => {
                HighWord::Constant(0)
            }
            // The one quotient that overflows a word.
            Op::Binary(DivS | RemS) if self.fact(args[0]).signed.0 == i64::from(i32::MIN) => {
                return None;
            }
            Op::Binary(DivS | RemS | MinS | MaxS | ShrS) if fit(Sign::Signed) => HighWord::Sign,
            Op::Float(float @ FloatOp { kind: Kind::FromInt(int), .. }) => {
                let signed = !fit(Sign::Unsigned);
                let kind = Kind::FromInt(Int { ty: Type::B32, signed });
                return (!signed || int.signed && fit(Sign::Signed))
                    .then(|| self.on_low_words(Op::Float(FloatOp { kind, ..float }), args));
            }
            Op::Compare(_) if fit(Sign::Signed) => return Some(self.on_low_words(op, args)),
            Op::Compare(compare) if fit(Sign::Unsigned) => {
                let unsigned = match compare {
                    Compare::LtS => Compare::LtU,
                    Compare::LeS => Compare::LeU,
                    _ => compare,
                };
                return Some(self.on_low_words(Op::Compare(unsigned), args));
            }
            _ => return None,
        };
        let low = self.on_low_words(op, args);
        Some(match high {
            HighWord::Sign => self.unary(SignExtend, low),
            HighWord::Constant(high) => {
                let high = self.like(low, high);
                self.emit(Op::Pack, &[low, high])
            }
        })
    }

    fn on_low_words(&mut self, op: Op, args: &[Value]) -> Value {
        let low =
            |&arg: &Value| if self.func.ty(arg) == Type::B64 { self.unary(Low, arg) } else { arg };
        let args: Values = args.iter().map(low).collect();
        self.emit(op, &args)
    }
}
