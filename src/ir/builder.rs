//! Appends instructions and control flow to a function.

use cranelift_entity::SecondaryMap;

use super::float::FloatOp;
use super::memory::{Access, AtomicOp};
use super::{
    Binary, Block, Compare, Edge, FaultKind, Function, Half, Input, Inst, InstData, Op, Routine,
    Special, Terminator, Type, Unary, Value, Values, Var, cfg, copy_values,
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

    /// Visits each reachable instruction, definitions before uses, with a builder in its place.
    ///
    /// `visit` returns `None` to keep the instruction after whatever it built, or the values that
    /// replace its results. It may build control flow: the rest of the block follows the cursor.
    /// The arguments that it sees have had earlier replacements applied.
    pub fn rewrite(
        func: &mut Function,
        mut visit: impl FnMut(&mut Builder, Inst, &InstData) -> Option<Values>,
    ) {
        let mut replacements: SecondaryMap<Value, _> =
            SecondaryMap::with_default(None::<Value>.into());
        for block in cfg::reverse_postorder(func) {
            let insts = std::mem::take(&mut func.blocks[block].insts);
            let terminator = std::mem::take(&mut func.blocks[block].terminator);
            func.blocks[block].insts.reserve(insts.len());
            let mut b = Builder::new(func, block);
            for inst in insts {
                for arg in &mut b.func.insts[inst].args {
                    let replacement: cranelift_entity::packed_option::PackedOption<Value> =
                        replacements[*arg];
                    *arg = replacement.expand().unwrap_or(*arg);
                }
                let data = b.func.insts[inst].clone();
                b.span = data.span;
                match visit(&mut b, inst, &data) {
                    None => b.func.blocks[b.block].insts.push(inst),
                    Some(values) => {
                        debug_assert_eq!(values.len(), data.results.len());
                        for (&old, new) in data.results.iter().zip(values) {
                            replacements[old] = new.into();
                        }
                    }
                }
            }
            b.terminate(terminator);
        }
        if !replacements.is_empty() {
            func.replace_uses(&replacements);
        }
    }

    pub fn inst(&mut self, op: Op, args: &[Value]) -> Values {
        let inst = self.func.add_inst(op, args, self.span);
        self.func.blocks[self.block].insts.push(inst);
        copy_values(&self.func.insts[inst].results)
    }

    /// Appends an instruction that has one result.
    pub fn value(&mut self, op: Op, args: &[Value]) -> Value {
        self.inst(op, args)[0]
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
        let zero = self.input(Input::Zero);
        let zero = if self.ty(value) == Type::B64 { self.zero_extend(zero) } else { zero };
        self.xor(value, zero)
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
        self.inst(Op::Store(access), &[&[address], words].concat());
    }

    /// An atomic of at most 8 bytes. Returns the old contents.
    pub fn atomic(
        &mut self,
        op: AtomicOp,
        access: Access,
        address: Value,
        args: &[Value],
    ) -> Value {
        self.value(Op::Atomic(op, access), &[&[address], args].concat())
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

    pub fn terminate(&mut self, terminator: Terminator) {
        self.func.blocks[self.block].terminator = terminator;
    }

    pub fn jump(&mut self, to: impl Into<Edge>) {
        self.terminate(Terminator::Jump(to.into()));
    }

    pub fn branch(&mut self, condition: Value, then: impl Into<Edge>, otherwise: impl Into<Edge>) {
        self.terminate(Terminator::Branch { condition, edges: [then.into(), otherwise.into()] });
    }

    /// Ends the block with a jump to `targets[index]`, as a tree of branches. An index past the end
    /// takes the last target.
    pub fn switch(&mut self, index: Value, targets: &[Block]) {
        let mut work = vec![(self.block, 0, targets.len())];
        while let Some((block, start, end)) = work.pop() {
            self.block = block;
            if end - start == 1 {
                self.jump(targets[start]);
                continue;
            }
            let middle = usize::midpoint(start, end);
            let (below, above) = (self.func.add_block(), self.func.add_block());
            let is_below = self.lt_u(index, middle as u32);
            self.branch(is_below, below, above);
            work.extend([(below, start, middle), (above, middle, end)]);
        }
    }

    /// Builds both arms, and returns the values of the one that ran.
    pub fn if_else(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Values,
        otherwise: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let [first, second, merge] = [(); 3].map(|()| self.func.add_block());
        self.branch(condition, first, second);
        self.block = first;
        let values = then(self);
        self.jump(Edge { block: merge, args: values.to_vec() });
        self.block = second;
        let args = otherwise(self).to_vec();
        self.jump(Edge { block: merge, args });
        self.block = merge;
        values.iter().map(|&value| self.func.add_param(merge, self.func.ty(value))).collect()
    }

    pub fn if_then(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        let (body, merge) = (self.func.add_block(), self.func.add_block());
        self.branch(condition, body, merge);
        self.block = body;
        then(self);
        self.jump(merge);
        self.block = merge;
    }

    /// A loop that runs at least once. `body` takes the carried values, and returns whether to go
    /// round again and their next values. Returns the values of the last trip.
    pub fn repeat(
        &mut self,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> (Value, Values),
    ) -> Values {
        let (header, after) = (self.func.add_block(), self.func.add_block());
        self.jump(Edge { block: header, args: initial.to_vec() });
        self.block = header;
        let carried: Values =
            initial.iter().map(|&value| self.func.add_param(header, self.func.ty(value))).collect();
        let (again, next) = body(self, &carried);
        self.branch(again, Edge { block: header, args: next.to_vec() }, after);
        self.block = after;
        next
    }

    /// A loop over the numbers below `count`, which is not zero, that carries values from trip to trip.
    pub fn fold(
        &mut self,
        count: u32,
        initial: &[Value],
        step: impl FnOnce(&mut Self, Value, &[Value]) -> Values,
    ) -> Values {
        let initial = [initial, &[self.b32(0)]].concat();
        let mut last = self.repeat(&initial, |b, carried| {
            let (values, index) = (&carried[..carried.len() - 1], carried[carried.len() - 1]);
            let (mut values, next) = (step(b, index, values), b.add(index, 1));
            values.push(next);
            (b.lt_u(next, count), values)
        });
        last.pop();
        last
    }

    /// Runs `body` for each `step`th B32 from `start` up to `end`, which must be far from wrapping.
    pub fn for_range(
        &mut self,
        start: Value,
        end: Value,
        step: u32,
        body: impl FnOnce(&mut Self, Value),
    ) {
        let bounds = self.func.as_const(start).zip(self.func.as_const(end));
        if bounds.is_some_and(|(start, end)| start < end && end - start <= step.into()) {
            return body(self, start);
        }
        let has_any = self.lt_u(start, end);
        self.if_then(has_any, |b| {
            b.repeat(&[start], |b, at| {
                body(b, at[0]);
                let next = b.add(at[0], step);
                (b.lt_u(next, end), Values::from_elem(next, 1))
            });
        });
    }

    /// Reports a fault, and lets the thread go on.
    pub fn fault(&mut self, kind: FaultKind) {
        let code = self.func.add_fault(kind, self.span);
        let code = self.b32(code);
        self.inst(Op::Fault, &[code]);
    }

    pub fn fault_if(&mut self, condition: Value, kind: FaultKind) {
        self.if_then(condition, |b| b.fault(kind));
    }

    /// Ends the block by reporting a fault and stopping the thread.
    pub fn abort(&mut self, kind: FaultKind) {
        self.fault(kind);
        self.terminate(Terminator::Abort);
    }

    pub fn abort_if(&mut self, condition: Value, kind: FaultKind) {
        let (failed, passed) = (self.func.add_block(), self.func.add_block());
        self.branch(condition, failed, passed);
        self.block = failed;
        self.abort(kind);
        self.block = passed;
    }
}
