//! What a target allows of a kernel's accesses.

use super::Target;
use crate::ir::memory::{Scope, Space};
use crate::ir::sync::SubgroupOp;
use crate::ir::{Function, Op};

impl Target {
    /// Whether a shader may see the space as arrays of several types at once.
    pub fn has_overlapping_views(&self, space: Space) -> bool {
        match space {
            Space::Window(_) => self.finishing.is_some() || self.overlapping_bindings,
            Space::Device | Space::Scratch => self.finishing.is_some(),
            Space::Shared => self.finishing.is_some_and(|it| it.aliased_workgroup),
            _ => false,
        }
    }

    /// Whether plain accesses to storage must be atomic, because the target has no other way to
    /// order them as the function's fences or barriers ask.
    pub fn publishes_by_atomics(&self, func: &Function) -> bool {
        func.any_op(|op| match op {
            Op::Fence(Scope::Device) => !self.coherent_bindings,
            Op::Subgroup(SubgroupOp::SubgroupBarrier { global: true }) => {
                self.bare_subgroup_barrier
            }
            _ => false,
        })
    }
}
