//! Gives barriers their true scope, and moves a module to the Vulkan memory model, which
//! cooperative matrices need.

use rspirv::dr::Operand;
use rspirv::spirv::{
    Capability, Decoration, MemoryAccess, MemoryModel, MemorySemantics, Op, Scope, StorageClass,
    Word,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::editor::{Editor, id_at, is_decoration};

pub(super) fn finish(editor: &mut Editor, vulkan_model: bool) {
    let mut finished = FxHashMap::default();
    editor.rewrite(|editor, mut instruction, code| {
        let opcode = instruction.class.opcode;
        if opcode == Op::ControlBarrier {
            // A barrier orders memory among the threads that it stops. naga asks for the device.
            instruction.operands[1] = instruction.operands[0].clone();
        }
        if matches!(opcode, Op::ControlBarrier | Op::MemoryBarrier) {
            let last = instruction.operands.len() - 1;
            let id = id_at(&instruction, last);
            let id = finished.entry(id).or_insert_with(|| semantics(editor, id, vulkan_model));
            instruction.operands[last] = Operand::IdMemorySemantics(*id);
        }
        code.push(instruction);
    });
    if vulkan_model {
        use_vulkan_model(editor);
    }
}

fn semantics(editor: &mut Editor, original: Word, vulkan_model: bool) -> Word {
    let bits = editor.global(original).operands[0].unwrap_literal_bit32();
    let mut semantics = MemorySemantics::from_bits_retain(bits) - MemorySemantics::SUBGROUP_MEMORY;
    semantics.set(MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE, vulkan_model);
    editor.u32_constant(semantics.bits())
}

/// In this model a barrier orders only the accesses that say so, and coherence is a property of
/// each access.
fn use_vulkan_model(editor: &mut Editor) {
    editor.require_extension("SPV_KHR_vulkan_memory_model");
    editor.require(Capability::VulkanMemoryModel);
    editor.require(Capability::VulkanMemoryModelDeviceScope);
    editor.set_memory_model(1, MemoryModel::Vulkan.into());

    let mut coherent = FxHashSet::from_iter(editor.decorated(Decoration::Coherent));
    editor.module_mut().annotations.retain(|it| !is_decoration(it, Decoration::Coherent));
    let read_only = editor.decorated(Decoration::NonWritable);
    let mut common: FxHashSet<Word> = [StorageClass::Workgroup, StorageClass::StorageBuffer]
        .into_iter()
        .flat_map(|class| editor.variables(class))
        .filter(|variable| !read_only.contains(variable))
        .collect();
    let device = editor.u32_constant(Scope::Device as u32);
    for instruction in editor.code() {
        let published = match instruction.class.opcode {
            Op::AccessChain => {
                for pointers in [&mut common, &mut coherent] {
                    if pointers.contains(&id_at(instruction, 0)) {
                        pointers.extend(instruction.result_id);
                    }
                }
                continue;
            }
            Op::Load | Op::CooperativeMatrixLoadKHR => MemoryAccess::MAKE_POINTER_VISIBLE,
            Op::Store | Op::CooperativeMatrixStoreKHR => MemoryAccess::MAKE_POINTER_AVAILABLE,
            _ => continue,
        };
        let (pointer, access) = (id_at(instruction, 0), MemoryAccess::NON_PRIVATE_POINTER);
        if coherent.contains(&pointer) {
            instruction.operands.extend([(access | published).into(), Operand::IdScope(device)]);
        } else if common.contains(&pointer) {
            instruction.operands.push(access.into());
        }
    }
}
