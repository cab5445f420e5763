//! What a shader needs from the runtime.

use serde::{Deserialize, Serialize};

use crate::ir::heap::Rooms;
use crate::ir::memory::{Scope, Space};
use crate::ir::{Fault, FaultKind, Input, Op};
use crate::passes::Legalized;
use crate::target::Target;

/// The name of every shader's entry point.
pub const ENTRY_POINT: &str = "main";

/// A storage buffer that a shader binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resource {
    /// The heap window of this number, whole. The `n`th such binding is slot `n` of
    /// [`Input::WindowBase`]. Where there is no such window, bind a spare buffer of
    /// [`GUARD_BYTES`](crate::ir::heap::GUARD_BYTES) and give its size as zero. Where the target lets
    /// bindings overlap, the last ones may repeat a window.
    Window(u16),
    /// The words of [`status`](crate::ir::memory::status).
    Status,
    /// Read-only: the kernel's parameters, padded to 16 bytes, and then the words of
    /// [`Interface::inputs`] that are not immediates, padded likewise.
    Arguments,
    /// [`Interface::scratch_bytes`] for each workgroup of a dispatch, with any contents.
    Scratch,
}

/// What the runtime must supply to launch a shader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// Binding `n` of group 0 is `bindings[n]`.
    pub bindings: Vec<Resource>,
    pub inputs: Vec<Input>,
    /// How many of the first `inputs` are immediates.
    pub immediates: usize,
    /// The shader is safe only for pointers that have this much room.
    pub rooms: Rooms,
    pub workgroup_size: u32,
    /// How many consecutive blocks along x a workgroup runs. The grid is dispatched narrower by this
    /// factor, rounded up.
    pub blocks_per_workgroup: u32,
    pub scratch_bytes: u32,
    /// Fault code `n` stands for `faults[n - 1]`.
    pub faults: Vec<Fault>,
    /// The fault code that the first bit of [`status::DEADLOCK`](crate::ir::memory::status) stands
    /// for. Later bits stand for the codes after it.
    pub first_deadlock: u32,
    /// Whether blocks may ask to be dispatched again, with the same scratch.
    pub suspends: bool,
    /// Whether a block may look at what others do meanwhile, and so expect them to run beside it.
    pub watches_others: bool,
    /// Whether the scratch must start as zero.
    pub clears_scratch: bool,
}

fn watches_others(op: Op) -> bool {
    match op {
        Op::Load(access) => {
            matches!(access.space, Space::Window(_) | Space::Device) && !access.is_plain()
        }
        _ => op == Op::Fence(Scope::Device),
    }
}

impl Interface {
    pub(super) fn new(kernel: &Legalized, target: &Target) -> Self {
        let Legalized { function: func, windows, .. } = kernel;
        let mut inputs = Vec::new();
        let mut seen = rustc_hash::FxHashSet::default();
        for inst in func.reachable_insts() {
            if let Op::Input(input) = func.insts[inst].op
                && seen.insert(input)
            {
                inputs.push(input);
            }
        }
        let immediates = inputs.len().min(target.max_immediate_bytes as usize / 4);
        let uses = |space| func.any_op(|op| op.access().is_some_and(|it| it.space == space));
        let optional = [
            (Resource::Status, uses(Space::Status)),
            (Resource::Arguments, immediates < inputs.len() || uses(Space::Param)),
            (Resource::Scratch, func.scratch_bytes > 0),
        ];
        let windows = windows.iter().map(|&window| Resource::Window(window));
        let others = optional.into_iter().filter_map(|(resource, used)| used.then_some(resource));
        let first_deadlock = func.faults.iter().position(|it| it.kind == FaultKind::Deadlock);
        Self {
            bindings: windows.chain(others).collect(),
            suspends: seen.contains(&Input::Resumed),
            watches_others: func.any_op(watches_others),
            clears_scratch: func.peers > 1,
            inputs,
            immediates,
            rooms: kernel.rooms.clone(),
            workgroup_size: kernel.threads,
            blocks_per_workgroup: kernel.blocks,
            scratch_bytes: func.scratch_bytes,
            faults: func.faults.clone(),
            first_deadlock: first_deadlock.map_or(0, |index| index as u32 + 1),
        }
    }

    /// The binding that holds a space, if a buffer does.
    pub(super) fn binding(&self, space: Space) -> Option<u32> {
        let resource = match space {
            Space::Window(slot) => return Some(slot.into()),
            Space::Status => Resource::Status,
            Space::Param => Resource::Arguments,
            Space::Scratch => Resource::Scratch,
            _ => return None,
        };
        self.bindings.iter().position(|&bound| bound == resource).map(|index| index as u32)
    }
}
