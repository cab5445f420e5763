//! Loads, stores, atomics and fences.

use naga::{
    AtomicFunction, BinaryOperator, Block, Expression, Handle, PredeclaredType, Scalar, ScalarKind,
    Statement,
};

use super::builder::Expr;
use super::stand_ins::Operand;
use super::views::Element;
use super::{Emitter, Exprs};
use crate::ir::Value;
use crate::ir::memory::{Access, AtomicOp, Order, Space};

/// An access by device address, which is a call to a function that finishing fills in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    /// A narrow one zero-extends.
    Load,
    /// Of memory that does not change while the shader runs.
    LoadInvariant,
    Store,
    /// Adds to an f64 atomically, and gives the old bits.
    AddFloat,
}

impl Transfer {
    pub const ALL: [Self; 4] = [Self::Load, Self::LoadInvariant, Self::Store, Self::AddFloat];

    pub fn function(self, bytes: u8) -> String {
        match self {
            Self::Load => format!("native_load_{bytes}"),
            Self::LoadInvariant => format!("native_load_invariant_{bytes}"),
            Self::Store => format!("native_store_{bytes}"),
            Self::AddFloat => format!("native_add_float_{bytes}"),
        }
    }
}

impl Emitter<'_> {
    fn device_address(&mut self, access: Access, address: Value) -> Operand {
        let (base, offset) =
            (self.bits(address), self.b.constant(Scalar::U64, access.offset.into()));
        (self.b.binary(BinaryOperator::Add, base, offset), 1)
    }

    pub(super) fn load(&mut self, access: Access, address: Value) -> Exprs {
        if access.space == Space::Device {
            let is_invariant = access.order == Order::Invariant;
            let transfer = if is_invariant { Transfer::LoadInvariant } else { Transfer::Load };
            let (name, address) =
                (transfer.function(access.bytes), self.device_address(access, address));
            let loaded = self.call_stand_in(&name, &[address], (Scalar::U32, access.words()));
            return self.b.components(loaded, access.words());
        }
        let (view, address) = (self.view(access), self.bits(address));
        let (bytes, scalar) = (view.element.bytes(), view.element.scalar());
        let mut words = Exprs::new();
        if bytes > access.bytes {
            for within in (0..access.bytes.into()).step_by(4) {
                let pointer = self.word(view, address, access.offset + within);
                words.push(self.b.load(pointer, scalar));
            }
            return words;
        }
        for within in (0..access.bytes.into()).step_by(bytes.into()) {
            let pointer = self.element(view, address, access.offset + within);
            let loaded = if self.needs_update(scalar) {
                let (zero, ty) = (self.b.constant(scalar, 0), self.b.vector_ty(scalar, 1));
                self.read_modify_write(pointer, AtomicFunction::InclusiveOr, zero, ty)
            } else {
                self.b.load(pointer, scalar)
            };
            match scalar {
                Scalar::U16 => words.push(self.b.convert(loaded, Scalar::U32)),
                Scalar::U64 => words.extend(self.split_words(loaded)),
                _ => words.extend(self.b.components(loaded, bytes.div_ceil(4).into())),
            }
        }
        if words.len() > access.words() {
            words = words.chunks(2).map(|halves| self.join_halves(halves[0], halves[1])).collect();
        }
        words
    }

    /// Whether an element is loaded and stored by atomic updates. Only atomic views have 64-bit
    /// elements, and naga's HLSL for plain accesses to those calls the 32-bit functions.
    fn needs_update(&self, element: Scalar) -> bool {
        element == Scalar::U64 && self.target.finishing.is_none()
    }

    fn join_halves(&mut self, low: Expr, high: Expr) -> Expr {
        let amount = self.b.u32(16);
        let high = self.b.binary(BinaryOperator::ShiftLeft, high, amount);
        self.b.binary(BinaryOperator::InclusiveOr, low, high)
    }

    pub(super) fn store(&mut self, access: Access, address: Value, words: &[Value]) -> Exprs {
        let words: Exprs = words.iter().map(|&word| self.bits(word)).collect();
        if access.space == Space::Device {
            let args =
                [self.device_address(access, address), (self.b.compose(&words), words.len())];
            self.run_stand_in(&Transfer::Store.function(access.bytes), &args);
            return Exprs::new();
        }
        let (view, address) = (self.view(access), self.bits(address));
        let bytes = view.element.bytes();
        for (index, words) in (0..).zip(words.chunks(bytes.div_ceil(4).into())) {
            let value = match view.element.scalar() {
                Scalar::U16 => self.b.convert(words[0], Scalar::U16),
                Scalar::U64 => self.join_words([words[0], words[1]]),
                _ => self.b.compose(words),
            };
            let pointer = self.element(view, address, access.offset + index * u32::from(bytes));
            if self.needs_update(value.scalar) {
                let ty = self.b.vector_ty(value.scalar, 1);
                self.read_modify_write(
                    pointer,
                    AtomicFunction::Exchange { compare: None },
                    value,
                    ty,
                );
            } else {
                self.b.store(pointer, value);
            }
        }
        Exprs::new()
    }

    pub(super) fn atomic(
        &mut self,
        op: AtomicOp,
        access: Access,
        address: Value,
        operands: &[Value],
    ) -> Expr {
        if access.space == Space::Device {
            let args = [self.device_address(access, address), (self.bits(operands[0]), 1)];
            let name = Transfer::AddFloat.function(access.bytes);
            return self.call_stand_in(&name, &args, (Scalar::U64, 1));
        }
        let kind = match op {
            AtomicOp::MinS | AtomicOp::MaxS => ScalarKind::Sint,
            AtomicOp::AddFloat(_) => ScalarKind::Float,
            _ => ScalarKind::Uint,
        };
        let scalar = Scalar { kind, width: access.bytes };
        let view = self.view_of(access.space, Element::Atomic(scalar), false);
        let address = self.bits(address);
        let pointer = self.element(view, address, access.offset);
        let operands: Exprs = operands.iter().map(|&it| self.value_as(it, scalar)).collect();
        let fun = match op {
            AtomicOp::Add | AtomicOp::AddFloat(_) => AtomicFunction::Add,
            AtomicOp::MinU | AtomicOp::MinS => AtomicFunction::Min,
            AtomicOp::MaxU | AtomicOp::MaxS => AtomicFunction::Max,
            AtomicOp::And => AtomicFunction::And,
            AtomicOp::Or => AtomicFunction::InclusiveOr,
            AtomicOp::Xor => AtomicFunction::ExclusiveOr,
            AtomicOp::Exchange => AtomicFunction::Exchange { compare: None },
            AtomicOp::CompareExchange => {
                return self.compare_exchange(pointer, operands[0], operands[1]);
            }
        };
        let ty = self.b.vector_ty(scalar, 1);
        self.read_modify_write(pointer, fun, operands[0], ty)
    }

    fn read_modify_write(
        &mut self,
        pointer: Handle<Expression>,
        fun: AtomicFunction,
        value: Expr,
        ty: Handle<naga::Type>,
    ) -> Expr {
        let comparison = matches!(fun, AtomicFunction::Exchange { compare: Some(_) });
        self.b.statement_with(Expression::AtomicResult { ty, comparison }, value.scalar, |result| {
            Statement::Atomic { pointer, fun, value: value.handle, result: Some(result) }
        })
    }

    fn compare_exchange(&mut self, pointer: Handle<Expression>, expected: Expr, new: Expr) -> Expr {
        let outcome = PredeclaredType::AtomicCompareExchangeWeakResult(new.scalar);
        let ty = self.b.module.generate_predeclared_type(outcome);
        let fun = AtomicFunction::Exchange { compare: Some(expected.handle) };
        if self.target.finishing.is_some() {
            let outcome = self.read_modify_write(pointer, fun, new, ty);
            return self.b.component(outcome, 0);
        }

        // Metal's exchange is weak: it may fail though the values were equal.
        let result = self.b.scalar_variable(new.scalar);
        let outer = self.b.open();
        let outcome = self.read_modify_write(pointer, fun, new, ty);
        let old = self.b.component(outcome, 0);
        self.b.store(result, old);
        let exchanged = Expression::AccessIndex { base: outcome.handle, index: 1 };
        let exchanged = self.b.expr(exchanged, Scalar::BOOL, &[]);
        let differed = self.b.binary(BinaryOperator::NotEqual, old, expected);
        let condition = self.b.binary(BinaryOperator::LogicalOr, exchanged, differed).handle;
        let accept = Block::from_vec(vec![Statement::Break]);
        self.b.statement(Statement::If { condition, accept, reject: Block::new() });
        let body = self.b.close(outer);
        self.b.statement(Statement::Loop { body, continuing: Block::new(), break_if: None });
        self.b.load(result, new.scalar)
    }

    /// naga orders storage only at the scope of the device, which covers a block too.
    pub(super) fn fence(&mut self) -> Exprs {
        let memory = naga::Barrier::WORK_GROUP | naga::Barrier::STORAGE;
        self.b.statement(Statement::MemoryBarrier(memory));
        Exprs::new()
    }
}
