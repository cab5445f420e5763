//! Gives local objects, shared memory and scratch their final addresses.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::spill;
use crate::ir::memory::{Access, LocalObject, Space, Variable};
use crate::ir::{Axis, Builder, Function, Input, Op, Special, Value};
use crate::syntax::Diagnostic;
use crate::target::Target;

/// CUDA's own limit.
const MAX_LOCAL_BYTES: u64 = 512 << 10;

/// NVIDIA's Vulkan driver fails on much more in an invocation, and others take long to compile it.
const MAX_PRIVATE_BYTES: u32 = 12 << 10;

/// Turns the offsets of variables into plain constants, and what `malloc` gives into plain pointers.
pub fn variables(func: &mut Function) {
    let names_object = |op| matches!(op, Op::VariableOffset(_) | Op::Allocated);
    Builder::rewrite_where(func, names_object, |b, _, inst| {
        let Op::VariableOffset(variable) = inst.op else { return Some(smallvec![inst.args[0]]) };
        let offset = match variable {
            Variable::Module { offset, .. } | Variable::Shared { offset, .. } => offset,
            Variable::DynamicShared => b.func.shared_bytes,
        };
        Some(smallvec![b.b32(offset)])
    });
}

/// Lays out the local objects that are still in memory. Returns whether there is any.
pub fn locals(func: &mut Function) -> Result<bool, Diagnostic> {
    let mut addresses = SecondaryMap::<LocalObject, Option<u64>>::new();
    let mut end = 0u64;
    let is_address = |op| matches!(op, Op::LocalAddress(_));
    let has_any = Builder::rewrite_where(func, is_address, |b, _, inst| {
        let Op::LocalAddress(object) = inst.op else { return None };
        let address = *addresses[object].get_or_insert_with(|| {
            let layout = b.func.locals[object];
            let start = end.next_multiple_of(layout.align.max(1).into());
            end = start + u64::from(layout.bytes);
            start
        });
        Some(smallvec![b.b32(address)])
    });
    if end > MAX_LOCAL_BYTES {
        let message = format!("a thread needs {end} bytes of local memory, over {MAX_LOCAL_BYTES}");
        return Err(Diagnostic::new(func.span, message));
    }
    if func.any_op(|op| op.accesses(Space::Local)) {
        func.local_bytes = (end as u32).max(1).next_multiple_of(16);
    }
    Ok(has_any)
}

/// Moves local memory that is too large to scratch, once its accesses are known to stay inside it.
/// The threads' memories are interleaved, so that a warp's accesses at one address are adjacent.
pub fn spill_locals(func: &mut Function, threads: u32, target: &Target) {
    const WIDEST_ACCESS: u32 = 16;
    if func.local_bytes * threads.div_ceil(target.max_invocations) <= MAX_PRIVATE_BYTES {
        return;
    }
    let (start, bytes) = (func.scratch_bytes, std::mem::take(&mut func.local_bytes));
    func.scratch_bytes += bytes * threads;
    func.note("spill", format!("{bytes} bytes of local memory live in storage"), func.span);
    let is_local = |op: Op| op.accesses(Space::Local);
    Builder::rewrite_where(func, is_local, |b, inst, data| {
        let access = data.op.access()?;
        let (address, thread) =
            (b.add(data.args[0], access.offset), b.special(Special::ThreadIndex));
        let (row, byte) = (b.and(address, !(WIDEST_ACCESS - 1)), b.and(address, WIDEST_ACCESS - 1));
        let (row, column) = (b.mul(row, threads), b.mul(thread, WIDEST_ACCESS));
        let cell = b.add(row, column);
        b.func.insts[inst].args[0] = b.add(cell, byte);
        let spilled = Access { space: Space::Scratch, offset: start, ..access };
        b.func.insts[inst].op = data.op.with_access(spilled);
        None
    });
}

/// Fits shared memory into the device's: the compiler's own space first, and then as much of the
/// kernel's as there is room for. The rest spills to scratch, the compiler's too if it cannot fit alone.
pub fn shared(func: &mut Function, threads: u32, target: &Target) {
    let staging = func.staging.map_or(0, |area| area.bytes());
    if func.exchange_bytes + staging > target.max_shared_bytes {
        place_exchange(func);
    }
    let room = (target.max_shared_bytes - staging - func.exchange_bytes) & !15;
    if func.shared_bytes > room {
        spill::run(func, threads, room, target);
    }
    place_exchange(func);

    // As for the heap, this spares each access the driver's own bounds check. What a block's peers
    // write needs a coherent binding.
    let by_address = func.peers == 1
        && target.finishing.is_some_and(|it| it.device_addresses && !it.speculates_uniform_loads);
    let is_scratch = |op: Op| op.accesses(Space::Scratch);
    let mut slices = func.block_table(None);
    Builder::rewrite_where(func, is_scratch, |b, inst, data| {
        let access = data.op.access()?;
        let slice = *slices[b.block].get_or_insert_with(|| {
            let workgroup = workgroup_index(b);
            b.mul(workgroup, b.func.scratch_bytes)
        });
        let mut address = b.add(slice, data.args[0]);
        if by_address && access.is_plain() && !matches!(data.op, Op::Atomic(..)) {
            let (start, offset) = (b.input64(Input::ScratchAddress), b.zero_extend(address));
            address = b.add(start, offset);
            b.func.insts[inst].op = data.op.with_access(Access { space: Space::Device, ..access });
        }
        b.func.insts[inst].args[0] = address;
        None
    });
}

/// Makes the compiler's own space the end of the kernel's shared memory.
fn place_exchange(func: &mut Function) {
    let start = func.shared_bytes;
    func.shared_bytes += std::mem::take(&mut func.exchange_bytes);
    let is_exchange = |op: Op| op.accesses(Space::Exchange);
    Builder::rewrite_where(func, is_exchange, |b, inst, data| {
        let access = data.op.access()?;
        let placed = Access { space: Space::Shared, offset: start + access.offset, ..access };
        b.func.insts[inst].op = data.op.with_access(placed);
        None
    });
}

/// The workgroup's number in its dispatch.
pub(super) fn workgroup_index(b: &mut Builder) -> Value {
    let deepest = b.special(Special::WorkgroupId(Axis::Z));
    [Axis::Y, Axis::X].into_iter().fold(deepest, |outer, axis| {
        let (size, id) = (b.input(Input::DispatchDim(axis)), b.special(Special::WorkgroupId(axis)));
        let start = b.mul(outer, size);
        b.add(start, id)
    })
}
