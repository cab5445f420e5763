//! naga's cooperative matrices, and the arrays that they are loaded from.

use naga::diagnostic_filter::{
    DiagnosticFilter, DiagnosticFilterNode, FilterableTriggeringRule, Severity,
    StandardFilterableTriggeringRule,
};
use naga::{
    BinaryOperator, CooperativeData, CooperativeRole, CooperativeSize, Expression, Handle, Scalar,
    Span, Statement, TypeInner,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::{Emitter, Exprs, SHARED_VIEW_PREFIX};
use crate::ir::Value;
use crate::ir::matrix::{Accumulator, Factor, Role, Staging, StagingArea};
use crate::ir::memory::Space;

#[derive(Clone, Copy)]
struct Array {
    variable: Handle<Expression>,
    /// The element that the IR numbers zero.
    first: u32,
}

/// What has been declared.
pub(super) struct Stage {
    side: CooperativeSize,
    factors: Array,
    sums: Array,
    /// The variables that hold matrices, by role and number.
    matrices: FxHashMap<(CooperativeRole, u32), Handle<Expression>>,
}

impl Emitter<'_> {
    pub(super) fn declare_stage(&mut self, area: StagingArea) -> Stage {
        // naga takes every variable for divergent, and would refuse matrices under a test of one.
        let rule = StandardFilterableTriggeringRule::DerivativeUniformity;
        let inner = DiagnosticFilter {
            new_severity: Severity::Off,
            triggering_rule: FilterableTriggeringRule::Standard(rule),
        };
        let filter = DiagnosticFilterNode { inner, parent: None };
        let filter = self.b.module.diagnostic_filters.append(filter, Span::UNDEFINED);
        self.b.function.diagnostic_filter_leaf = Some(filter);

        // Where views overlap, every workgroup variable does, so each starts after the one before.
        let overlaps = self.target.has_overlapping_views(Space::Shared);
        let mut end = self.func.shared_bytes.next_multiple_of(StagingArea::ALIGN);
        let mut declare = |name: &str, scalar: Scalar, count: u32| {
            let stride = u32::from(scalar.width);
            let first = if overlaps { end / stride } else { 0 };
            end += count * stride;
            let length = (first + count).try_into().expect("the area is not empty");
            let (base, size) = (self.b.vector_ty(scalar, 1), naga::ArraySize::Constant(length));
            let ty = self.b.ty(TypeInner::Array { base, size, stride });
            let prefix = if overlaps { SHARED_VIEW_PREFIX } else { "staged" };
            let variable = self.b.global(naga::GlobalVariable {
                name: Some(format!("{prefix}_{name}")),
                space: naga::AddressSpace::WorkGroup,
                binding: None,
                ty,
                init: None,
                memory_decorations: naga::MemoryDecorations::empty(),
            });
            Array { variable, first }
        };
        Stage {
            side: if area.side == 8 { CooperativeSize::Eight } else { CooperativeSize::Sixteen },
            factors: declare("factors", Scalar::F16, area.factors),
            sums: declare("sums", Scalar::F32, area.sums),
            matrices: FxHashMap::default(),
        }
    }

    fn stage(&mut self) -> &mut Stage {
        self.stage.as_mut().expect("a function that stages has an area")
    }

    pub(super) fn staging(&mut self, op: Staging, args: &[Value]) -> Exprs {
        let &mut Stage { side, factors, sums, .. } = self.stage();
        match op {
            Staging::PutFactors => {
                let word = self.bits(args[1]);
                let pair = self.b.bitcast_vector(word, Scalar::F16, 2);
                for half in 0..2 {
                    let pointer = self.staged(factors, args[0], half);
                    let value = self.b.component(pair, half);
                    self.b.store(pointer, value);
                }
            }
            Staging::GetFactor => {
                let pointer = self.staged(factors, args[0], 0);
                let half = self.b.load(pointer, Scalar::F16);
                return smallvec![self.b.convert(half, Scalar::F32)];
            }
            Staging::PutSum => {
                let (pointer, sum) =
                    (self.staged(sums, args[0], 0), self.value_as(args[1], Scalar::F32));
                self.b.store(pointer, sum);
            }
            Staging::GetSum => {
                let pointer = self.staged(sums, args[0], 0);
                return smallvec![self.b.load(pointer, Scalar::F32)];
            }
            Staging::Clear(Accumulator(number)) => {
                let ty = self.matrix_type(CooperativeRole::C);
                let zero = self.b.declare(Expression::ZeroValue(ty));
                self.set_matrix(CooperativeRole::C, number, zero);
            }
            Staging::Load(Accumulator(number)) => {
                let matrix = self.load_matrix(CooperativeRole::C, sums, args[0], side as u32);
                self.set_matrix(CooperativeRole::C, number, matrix);
            }
            Staging::Store(Accumulator(number)) => {
                let data = self.matrix_data(CooperativeRole::C, sums, args[0], side as u32);
                let target = self.get_matrix(CooperativeRole::C, number);
                self.b.statement(Statement::CooperativeStore { target, data });
            }
            Staging::Fetch(role, Factor(number)) => {
                let role = if role == Role::Left { CooperativeRole::A } else { CooperativeRole::B };
                let matrix = self.load_matrix(role, factors, args[0], StagingArea::DEPTH);
                self.set_matrix(role, number, matrix);
            }
            Staging::MultiplyAdd(Accumulator(number), [Factor(left), Factor(right)]) => {
                let a = self.get_matrix(CooperativeRole::A, left);
                let b = self.get_matrix(CooperativeRole::B, right);
                let c = self.get_matrix(CooperativeRole::C, number);
                let d = self.b.append(Expression::CooperativeMultiplyAdd { a, b, c });
                self.set_matrix(CooperativeRole::C, number, d);
            }
        }
        Exprs::new()
    }

    /// A pointer to an element.
    fn staged(&mut self, array: Array, index: Value, skip: u32) -> Handle<Expression> {
        let (index, offset) = (self.bits(index), self.b.u32(array.first + skip));
        let index = self.b.binary(BinaryOperator::Add, index, offset).handle;
        self.b.append(Expression::Access { base: array.variable, index })
    }

    fn matrix_data(
        &mut self,
        role: CooperativeRole,
        array: Array,
        index: Value,
        stride: u32,
    ) -> CooperativeData {
        let (pointer, stride) = (self.staged(array, index, 0), self.b.u32(stride).handle);
        CooperativeData { pointer, stride, row_major: role != CooperativeRole::B }
    }

    fn load_matrix(
        &mut self,
        role: CooperativeRole,
        array: Array,
        index: Value,
        stride: u32,
    ) -> Handle<Expression> {
        let (side, data) = (self.stage().side, self.matrix_data(role, array, index, stride));
        self.b.append(Expression::CooperativeLoad { columns: side, rows: side, role, data })
    }

    fn matrix_type(&mut self, role: CooperativeRole) -> Handle<naga::Type> {
        let side = self.stage().side;
        let scalar = if role == CooperativeRole::C { Scalar::F32 } else { Scalar::F16 };
        self.b.ty(TypeInner::CooperativeMatrix { columns: side, rows: side, scalar, role })
    }

    fn matrix(&mut self, role: CooperativeRole, number: u32) -> Handle<Expression> {
        if let Some(&pointer) = self.stage().matrices.get(&(role, number)) {
            return pointer;
        }
        let ty = self.matrix_type(role);
        let pointer = self.b.variable(ty);
        self.stage().matrices.insert((role, number), pointer);
        pointer
    }

    fn get_matrix(&mut self, role: CooperativeRole, number: u32) -> Handle<Expression> {
        let pointer = self.matrix(role, number);
        self.b.append(Expression::Load { pointer })
    }

    fn set_matrix(&mut self, role: CooperativeRole, number: u32, value: Handle<Expression>) {
        let pointer = self.matrix(role, number);
        self.b.statement(Statement::Store { pointer, value });
    }
}
