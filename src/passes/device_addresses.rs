//! Sends plain accesses to the heap by device address, which is faster than through a binding.

use crate::ir::memory::{Access, Scope, Space};
use crate::ir::{Builder, Function, Input, Op};
use crate::target::Target;

pub fn run(func: &mut Function, target: &Target) {
    // Accesses that a fence publishes to other blocks need a coherent binding.
    let is_coherent = func.any_op(|op| op == Op::Fence(Scope::Device));
    if is_coherent || !target.finishing.is_some_and(|it| it.device_addresses) {
        return;
    }
    Builder::rewrite(func, |b, inst, data| {
        if let Op::Load(access) | Op::Store(access) = data.op
            && let Space::Window(slot) = access.space
            && access.is_plain()
        {
            let window = b.input64(|half| Input::DeviceAddress(slot, half));
            let offset = b.zero_extend(data.args[0]);
            b.func.insts[inst].args[0] = b.add(window, offset);
            b.func.insts[inst].op = data.op.with_access(Access { space: Space::Device, ..access });
        }
        None
    });
}
