//! Appends instructions to a function.

mod control;
mod reuse;
mod rewrite;

use smallvec::{SmallVec, smallvec};

pub(super) use self::reuse::Hints;
use super::float::FloatOp;
use super::memory::{Access, AtomicOp};
use super::{
    Binary, Block, Compare, Function, Half, Input, Op, Routine, Special, Type, Unary, Value,
    Values, Var, copy_values,
};
use crate::syntax::Span;

/// A value, or a number that becomes a constant of whichever type is needed.
pub trait Operand: Copy {
    fn value(self, func: &mut Function, ty: Type) -> Value;
}

impl Operand for Value {
    fn value(self, _: &mut Function, _: Type) -> Value {
        self
    }
}

macro_rules! number_operands {
    ($($number:ty)*) => {$(
        impl Operand for $number {
            fn value(self, func: &mut Function, ty: Type) -> Value {
                func.constant(ty, i128::from(self) as u64)
            }
        }
    )*};
}
number_operands!(bool i32 u32 i64 u64);

macro_rules! unary_methods {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&mut self, a: Value) -> Value {
            self.value(Op::Unary(Unary::$op), &[a])
        }
    )*};
}

macro_rules! two_operand_methods {
    ($method:ident $kind:ident: $($name:ident $op:ident),*) => {$(
        pub fn $name(&mut self, a: Value, b: impl Operand) -> Value {
            self.$method($kind::$op, a, b)
        }
    )*};
}

macro_rules! swapped_comparisons {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&mut self, a: Value, b: impl Operand) -> Value {
            let b = self.like(a, b);
            self.compare(Compare::$op, b, a)
        }
    )*};
}

/// A cursor at the end of a block.
pub struct Builder<'f> {
    pub func: &'f mut Function,
    pub block: Block,
    /// Given to each new instruction.
    pub span: Span,
}

impl<'f> Builder<'f> {
    pub fn new(func: &'f mut Function, block: Block) -> Self {
        Self { span: func.span, func, block }
    }

    /// Appends an instruction, just as it is given.
    pub fn inst(&mut self, op: Op, args: &[Value]) -> Values {
        let inst = self.func.add_inst(op, args, self.span);
        self.func.blocks[self.block].insts.push(inst);
        copy_values(&self.func.insts[inst].results)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.func.ty(value)
    }

    pub fn pred(&mut self, value: bool) -> Value {
        self.func.constant(Type::Pred, value.into())
    }

    pub fn b32(&mut self, value: impl Operand) -> Value {
        value.value(self.func, Type::B32)
    }

    pub fn b64(&mut self, value: impl Operand) -> Value {
        value.value(self.func, Type::B64)
    }

    /// `operand` with the type of `model`.
    pub fn like(&mut self, model: Value, operand: impl Operand) -> Value {
        let ty = self.ty(model);
        operand.value(self.func, ty)
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: impl Operand) -> Value {
        let b = if op.is_shift() { self.b32(b) } else { self.like(a, b) };
        self.value(Op::Binary(op), &[a, b])
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: impl Operand) -> Value {
        let b = self.like(a, b);
        self.value(Op::Compare(op), &[a, b])
    }

    unary_methods!(
        not Not, count_ones CountOnes, leading_zeros LeadingZeros, reverse_bits ReverseBits,
        zero_extend ZeroExtend, sign_extend SignExtend, low Low, high High
    );
    two_operand_methods!(binary Binary:
        add Add, sub Sub, mul Mul, div_u DivU, div_s DivS, rem_u RemU, rem_s RemS,
        min_u MinU, min_s MinS, max_u MaxU, max_s MaxS,
        and And, or Or, xor Xor, shl Shl, shr_u ShrU, shr_s ShrS
    );
    two_operand_methods!(compare Compare: eq Eq, ne Ne, lt_u LtU, lt_s LtS, le_u LeU, le_s LeS);
    swapped_comparisons!(gt_u LtU, gt_s LtS, ge_u LeU, ge_s LeS);

    pub fn neg(&mut self, a: Value) -> Value {
        let zero = self.like(a, 0);
        self.sub(zero, a)
    }

    /// `a` if `condition` holds, else `b`.
    pub fn select(&mut self, condition: Value, a: Value, b: impl Operand) -> Value {
        let b = self.like(a, b);
        self.value(Op::Select, &[condition, a, b])
    }

    /// [`Self::select`] between B32s, either of which may be a number.
    pub fn select32(&mut self, condition: Value, a: impl Operand, b: impl Operand) -> Value {
        let a = self.b32(a);
        self.select(condition, a, b)
    }

    /// The `bits` of a B32 from bit `start` upward, which are fewer than 32.
    pub fn field(&mut self, word: Value, start: u32, bits: u32) -> Value {
        let lowered = self.shr_u(word, start);
        self.and(lowered, (1u32 << bits) - 1)
    }

    pub fn pack(&mut self, low: impl Operand, high: impl Operand) -> Value {
        let halves = [self.b32(low), self.b32(high)];
        self.value(Op::Pack, &halves)
    }

    pub fn float(&mut self, op: FloatOp, args: &[Value]) -> Value {
        self.value(Op::Float(op), args)
    }

    /// Calls a routine that has one result.
    pub fn call(&mut self, routine: &'static Routine, args: &[Value]) -> Value {
        self.value(Op::Call(routine), args)
    }

    pub fn special(&mut self, special: Special) -> Value {
        self.value(Op::Special(special), &[])
    }

    /// The thread's lane in its warp.
    pub fn lane(&mut self) -> Value {
        let index = self.special(Special::ThreadIndex);
        self.and(index, super::sync::WARP_SIZE - 1)
    }

    /// The number of the thread's warp in its block.
    pub fn warp(&mut self) -> Value {
        let index = self.special(Special::ThreadIndex);
        self.shr_u(index, super::sync::WARP_SIZE.ilog2())
    }

    /// The number of the thread's warp in its warpgroup.
    pub fn warp_in_group(&mut self) -> Value {
        let index = self.special(Special::ThreadIndex);
        self.field(index, super::sync::WARP_SIZE.ilog2(), 2)
    }

    pub fn input(&mut self, input: Input) -> Value {
        self.value(Op::Input(input), &[])
    }

    /// The B64 made of an input's two halves.
    pub fn input64(&mut self, input: impl Fn(Half) -> Input) -> Value {
        let (low, high) = (self.input(input(Half::Low)), self.input(input(Half::High)));
        self.pack(low, high)
    }

    /// The same B32 or B64, behind an xor with a zero that no driver's optimiser can know.
    pub fn hidden(&mut self, value: Value) -> Value {
        let zero = self.unknown_zero(value);
        self.xor(value, zero)
    }

    /// [`Self::hidden`], for a value that its users may hide again. Two xors would cancel.
    pub fn hidden_at_source(&mut self, value: Value) -> Value {
        let zero = self.unknown_zero(value);
        self.or(value, zero)
    }

    fn unknown_zero(&mut self, like: Value) -> Value {
        let zero = self.input(Input::Zero);
        if self.ty(like) == Type::B64 { self.zero_extend(zero) } else { zero }
    }

    pub fn var(&mut self, ty: Type) -> Var {
        self.func.vars.push(ty)
    }

    pub fn get(&mut self, var: Var) -> Value {
        self.value(Op::GetVar(var), &[])
    }

    pub fn set(&mut self, var: Var, value: impl Operand) {
        let ty = self.func.vars[var];
        let value = value.value(self.func, ty);
        self.inst(Op::SetVar(var), &[value]);
    }

    pub fn load(&mut self, access: Access, address: Value) -> Values {
        self.inst(Op::Load(access), &[address])
    }

    pub fn store(&mut self, access: Access, address: Value, words: &[Value]) {
        self.inst(Op::Store(access), &after(address, words));
    }

    /// An atomic of at most 8 bytes. Returns the old contents.
    pub fn atomic(
        &mut self,
        op: AtomicOp,
        access: Access,
        address: Value,
        args: &[Value],
    ) -> Value {
        self.value(Op::Atomic(op, access), &after(address, args))
    }

    /// Loads what an atomic of at most 8 bytes would give.
    pub fn load_operand(&mut self, access: Access, address: Value) -> Value {
        match *self.load(access, address) {
            [low, high] => self.pack(low, high),
            ref word => word[0],
        }
    }

    /// Atomically replaces up to 8 bytes with what `change` makes of them, and returns the old ones.
    pub fn update(
        &mut self,
        access: Access,
        address: Value,
        change: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Value {
        let first = self.load_operand(access, address);
        self.repeat(&[first], |b, carried| {
            let (expected, new) = (carried[0], change(b, carried[0]));
            let seen = b.atomic(AtomicOp::CompareExchange, access, address, &[expected, new]);
            (b.ne(seen, expected), Values::from_elem(seen, 1))
        })[0]
    }
}

fn after(first: Value, rest: &[Value]) -> SmallVec<[Value; 5]> {
    let mut all = smallvec![first];
    all.extend_from_slice(rest);
    all
}
