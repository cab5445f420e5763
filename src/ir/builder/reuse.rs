//! Spares the builder the instructions whose results are already at hand.
//!
//! Expansions can then be written plainly, with no care for constants or repeats, and still leave
//! little for later passes to carry and for the optimiser to clear away.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Builder;
use crate::ir::Binary::{Add, And, DivU, Mul, Or, Shl, ShrS, ShrU, Sub, Xor};
use crate::ir::{Binary, Op, Unary, Value, fold};

const HINTS: usize = 4096;

/// For each hash, the place in its block at which such an instruction was last built. A hint is
/// believed only once the instruction has been seen there, so none is ever out of date.
#[derive(Clone, Debug)]
pub(in crate::ir) struct Hints(Box<[u32; HINTS]>);

impl Default for Hints {
    fn default() -> Self {
        Self(Box::new([u32::MAX; HINTS]))
    }
}

impl Builder<'_> {
    /// The one result of an operation. If that is pure, the value may be a constant, an argument
    /// or the result of an earlier instruction in the block.
    pub fn value(&mut self, op: Op, args: &[Value]) -> Value {
        if !op.is_pure() {
            return self.inst(op, args)[0];
        }
        if let Some(known) = self.known_result(op, args) {
            return known;
        }
        let hint = &mut self.func.hints.0[FxBuildHasher.hash_one((&op, args)) as usize % HINTS];
        let insts = &self.func.blocks[self.block].insts;
        if let Some(earlier) = insts.get(*hint as usize).map(|&inst| &self.func.insts[inst])
            && earlier.args[..] == *args
            && earlier.op == op
        {
            return earlier.results[0];
        }
        *hint = insts.len() as u32;
        self.inst(op, args)[0]
    }

    fn known_result(&mut self, op: Op, args: &[Value]) -> Option<Value> {
        let func = &*self.func;
        match (op, args) {
            (Op::Float(_), _) => return None,
            (Op::Select, &[_, a, b]) if a == b => return Some(a),
            (Op::Select, &[condition, a, b]) => {
                return func.as_const(condition).map(|holds| if holds != 0 { a } else { b });
            }
            // A constant half may be a window's, which must stay in sight.
            (Op::Unary(half @ (Unary::Low | Unary::High)), &[whole])
                if let Some((Op::Pack, halves)) = func.producer(whole) =>
            {
                let half = halves[usize::from(half == Unary::High)];
                return func.as_const(half).is_none().then_some(half);
            }
            (Op::Binary(binary), &[a, b]) => match (func.as_const(a), func.as_const(b)) {
                (None, Some(bits)) => return self.with_constant(binary, a, bits),
                (Some(bits), None) if op.commutes() => return self.with_constant(binary, b, bits),
                (Some(0), None) if binary.is_shift() => return Some(a),
                _ => {}
            },
            _ => {}
        }
        let bits = fold::evaluate_known(func, op, args, |arg| func.as_const(arg))?;
        let ty = op.result_types(func, args)[0];
        Some(self.func.constant(ty, bits))
    }

    /// The result, if a constant second argument leaves nothing to compute.
    fn with_constant(&mut self, op: Binary, a: Value, bits: u64) -> Option<Value> {
        let ty = self.ty(a);
        match (op, bits) {
            (Add | Sub | Or | Xor | Shl | ShrU | ShrS, 0) | (Mul | DivU, 1) => Some(a),
            (And, _) if bits == ty.mask() => Some(a),
            (And | Mul, 0) => Some(self.like(a, 0)),
            _ => fold::is_undefined(op, ty, bits).then(|| self.like(a, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Binary::{DivS, MaxS, MaxU, MinS, MinU, RemS, RemU};
    use crate::ir::{Function, Input, Type};
    use crate::syntax::Span;

    #[test]
    fn a_constant_argument_never_changes_the_result() {
        const UNKNOWN: u64 = 0x8000_0005;
        let mut func = Function::new(Span::default());
        let entry = func.entry;
        let mut b = Builder::new(&mut func, entry);
        let unknown = b.input(Input::LaunchId);
        let arithmetic = [Add, Sub, Mul, DivU, DivS, RemU, RemS, MinU, MinS, MaxU, MaxS];
        for op in arithmetic.into_iter().chain([And, Or, Xor, Shl, ShrU, ShrS]).map(Op::Binary) {
            for constant in [0, 1, 2, 32, u32::MAX].map(|bits| b.b32(bits)) {
                for args in [[unknown, constant], [constant, unknown]] {
                    let result = b.value(op, &args);
                    let bits = |value| b.func.as_const(value).unwrap_or(UNKNOWN);
                    if b.func.producer(result) != Some((op, &args)) {
                        let expected = fold::evaluate(op, Type::B32, &args.map(bits));
                        assert_eq!(Some(bits(result)), expected, "{op} of {:?}", args.map(bits));
                    }
                }
            }
        }
    }

    #[test]
    fn a_result_is_reused_only_while_its_block_holds_it() {
        let mut func = Function::new(Span::default());
        let (entry, other) = (func.entry, func.add_block());
        let mut b = Builder::new(&mut func, entry);
        let first = b.input(Input::LaunchId);
        assert_eq!(b.input(Input::LaunchId), first);
        b.block = other;
        b.input(Input::Zero);
        let second = b.input(Input::LaunchId);
        assert_ne!(second, first);
        b.func.blocks[other].insts.clear();
        assert_ne!(b.input(Input::LaunchId), second);
    }
}
