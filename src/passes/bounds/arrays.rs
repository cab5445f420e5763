//! Checks on shared memory, local memory and parameters, whose sizes are constants.
//!
//! The accesses of a block that lie at constant distances from one another share a check.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::{Faults, is_aligned};
use crate::ir::asynchronous::Async;
use crate::ir::memory::{Access, Space};
use crate::ir::{Builder, FaultKind, Function, Inst, Op, Value, cfg, mbarrier};
use crate::passes::facts::{Facts, split_addend};

struct Group {
    base: Value,
    /// The least and the greatest constant that an access adds to the base.
    first: i64,
    last: i64,
    /// The address of the first, once it has been checked.
    start: Option<Value>,
}

fn limits(func: &Function, space: Space) -> Option<(i64, FaultKind)> {
    let (bytes, kind) = match space {
        Space::Shared => (func.shared_bytes, FaultKind::SharedAddress),
        Space::Tensor => (func.tensor_bytes, FaultKind::TensorAddress),
        Space::Local => (func.local_bytes, FaultKind::LocalAddress),
        Space::Param => (func.param_bytes.max(1).next_multiple_of(16), FaultKind::ParamAddress),
        _ => return None,
    };
    Some((bytes.into(), kind))
}

/// A wait will read the first word of its mbarrier.
fn checked_access(op: Op) -> Option<Access> {
    op.access().or((op == Op::Async(Async::Await)).then_some(mbarrier::WORD))
}

pub(super) fn run(func: &mut Function, facts: &Facts, faults: Faults) {
    let mut groups: Vec<Group> = Vec::new();
    let mut members = SecondaryMap::<Inst, Option<(usize, i64)>>::new();
    for block in cfg::reverse_postorder(func) {
        let mut open = FxHashMap::<_, usize>::default();
        for &inst in &func.blocks[block].insts {
            let Some(access) = checked_access(func.insts[inst].op) else { continue };
            let Some((size, _)) = limits(func, access.space) else { continue };
            let (address, bytes) = (func.insts[inst].args[0], i64::from(access.bytes));
            let (base, constant) = split_addend(func, address);
            let key = (access.space, base, bytes, constant.rem_euclid(bytes));
            let fits = |&index: &usize| {
                groups[index].last.max(constant) - groups[index].first.min(constant) + bytes <= size
            };
            let index = open.get(&key).copied().filter(fits).unwrap_or(groups.len());
            if index == groups.len() {
                groups.push(Group { base, first: constant, last: constant, start: None });
                open.insert(key, index);
            }
            groups[index].first = groups[index].first.min(constant);
            groups[index].last = groups[index].last.max(constant);
            members[inst] = Some((index, constant));
        }
    }

    Builder::rewrite_effects(func, |b, inst, data| {
        let (access, (index, constant)) = (checked_access(data.op)?, members[inst]?);
        let group = &mut groups[index];
        let aligned = is_aligned(facts, data.args[0], access.bytes);
        let start = group.start.unwrap_or_else(|| check(b, facts, faults, group, access, aligned));
        group.start = Some(start);
        let offset = (constant - group.first) as u32;
        b.func.insts[inst].op = data.op.with_access(Access { offset, ..access });
        b.func.insts[inst].args[0] =
            if data.op.access().is_some() { start } else { b.add(start, offset) };
        None
    });
}

/// Returns an address at which the whole group is in bounds.
fn check(
    b: &mut Builder,
    facts: &Facts,
    faults: Faults,
    group: &mut Group,
    access: Access,
    aligned: bool,
) -> Value {
    let (size, kind) = limits(b.func, access.space).expect("only these spaces have groups");
    let bytes = i64::from(access.bytes);
    let (least, greatest) = facts.signed(group.base);
    if aligned && least + group.first >= 0 && greatest + group.last + bytes <= size {
        // Groups in other blocks may share a base that needs no constant added.
        if least >= 0 && group.first > 0 && group.first % bytes == 0 {
            group.first = 0;
        }
        return b.add(group.base, group.first);
    }
    let start = b.add(group.base, group.first);
    let mut passed = b.le_u(start, size - (group.last - group.first + bytes));
    if !aligned {
        let excess = b.and(start, bytes - 1);
        let is_aligned = b.eq(excess, 0);
        passed = b.and(passed, is_aligned);
    }
    faults.note_unless(b, passed, kind);
    b.select(passed, start, 0)
}
