//! Built-in values, and the words that the runtime supplies.

use naga::{BuiltIn, Expression, Handle, Scalar, StructMember, TypeInner};
use rustc_hash::FxHashMap;

use super::Emitter;
use super::builder::Expr;
use crate::ir::memory::{Access, Space};
use crate::ir::{Input, Special};

/// What has been declared so far.
#[derive(Default)]
pub(super) struct Inputs {
    built_ins: FxHashMap<BuiltIn, Expr>,
    immediates: Option<Handle<Expression>>,
    positions: FxHashMap<Input, usize>,
}

impl Emitter<'_> {
    pub(super) fn built_in(&mut self, built_in: BuiltIn, components: usize) -> Expr {
        let declare = || self.b.built_in(built_in, components);
        *self.inputs.built_ins.entry(built_in).or_insert_with(declare)
    }

    pub(super) fn special(&mut self, special: Special) -> Expr {
        match special {
            Special::ThreadIndex => self.built_in(BuiltIn::LocalInvocationIndex, 1),
            Special::WorkgroupId(axis) => {
                let id = self.built_in(BuiltIn::WorkGroupId, 3);
                self.b.component(id, axis as u32)
            }
            _ => unreachable!("the passes left {special:?}"),
        }
    }

    pub(super) fn input(&mut self, input: Input) -> Expr {
        if self.inputs.positions.is_empty() {
            self.inputs.positions = self.interface.inputs.iter().copied().zip(0..).collect();
        }
        let position = self.inputs.positions[&input];
        let pointer = match position.checked_sub(self.interface.immediates) {
            None => {
                let base = self.immediates();
                self.b.append(Expression::AccessIndex { base, index: position as u32 })
            }
            Some(overflow) => {
                let offset = self.func.param_bytes.next_multiple_of(16) + 4 * overflow as u32;
                let access = Access::weak(Space::Param, 4);
                let address = self.b.u32(offset);
                let view = self.view(access);
                self.element(view, address, 0)
            }
        };
        self.b.load(pointer, Scalar::U32)
    }

    fn immediates(&mut self) -> Handle<Expression> {
        if let Some(pointer) = self.inputs.immediates {
            return pointer;
        }
        let word = self.b.vector_ty(Scalar::U32, 1);
        let count = self.interface.immediates as u32;
        let member = |index| StructMember {
            name: Some(format!("word{index}")),
            ty: word,
            binding: None,
            offset: 4 * index,
        };
        let members = (0..count).map(member).collect();
        let ty = self.b.ty(TypeInner::Struct { members, span: 4 * count });
        let pointer = self.b.global(naga::GlobalVariable {
            name: Some("inputs".into()),
            space: naga::AddressSpace::Immediate,
            binding: None,
            ty,
            init: None,
            memory_decorations: naga::MemoryDecorations::empty(),
        });
        *self.inputs.immediates.insert(pointer)
    }
}
