//! Gives the kernel's fences at block scope that scope, where finishing can. naga's are all for the
//! device, and wait for memory many times as long.
//!
//! The fences that later passes put round a lock must reach the device, and so stay as they are.

use crate::ir::memory::Scope;
use crate::ir::sync::SubgroupOp;
use crate::ir::{Builder, Function, Op};
use crate::target::Target;

pub fn run(func: &mut Function, target: &Target) {
    if target.finishing.is_some() && target.subgroup_barrier {
        let is_for_block = |op| op == Op::Fence(Scope::Block);
        Builder::rewrite_where(func, is_for_block, |b, _, _| {
            Some(b.inst(Op::Subgroup(SubgroupOp::WorkgroupFence), &[]))
        });
    }
}
