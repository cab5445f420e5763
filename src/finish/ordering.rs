//! Gives barriers their true scope, and moves a module to the Vulkan memory model, which
//! cooperative matrices need.

use rspirv::spirv::{
    Capability, Decoration, MemoryAccess, MemoryModel, MemorySemantics, Op, Scope, StorageClass,
    Word,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::editor::{Editor, is_decoration};

pub(super) fn finish(editor: &mut Editor, vulkan_model: bool) {
    let mut finished = FxHashMap::default();
    let mut finish = |editor: &mut Editor, original| {
        *finished.entry(original).or_insert_with(|| semantics(editor, original, vulkan_model))
    };
    editor.rewrite(&[Op::ControlBarrier, Op::MemoryBarrier], |editor, op, operands, code| {
        match (op, operands) {
            // A barrier orders memory among the threads that it stops. naga asks for the device.
            (Op::ControlBarrier, &[scope, _, semantics]) => {
                code.push(op, &[scope, scope, finish(editor, semantics)]);
            }
            // So it does for a fence. Emission marks one that is for the workgroup.
            (Op::MemoryBarrier, &[mut scope, semantics]) => {
                if flags(editor, semantics).contains(MemorySemantics::SUBGROUP_MEMORY) {
                    scope = editor.u32_constant(Scope::Workgroup as u32);
                }
                code.push(op, &[scope, finish(editor, semantics)]);
            }
            _ => code.push(op, operands),
        }
    });
    if vulkan_model {
        use_vulkan_model(editor);
    }
}

fn flags(editor: &mut Editor, semantics: Word) -> MemorySemantics {
    MemorySemantics::from_bits_retain(editor.global(semantics).operands[0].unwrap_literal_bit32())
}

fn semantics(editor: &mut Editor, original: Word, vulkan_model: bool) -> Word {
    let mut semantics = flags(editor, original) - MemorySemantics::SUBGROUP_MEMORY;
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
    let accesses = [
        Op::AccessChain,
        Op::Load,
        Op::Store,
        Op::CooperativeMatrixLoadKHR,
        Op::CooperativeMatrixStoreKHR,
    ];
    editor.rewrite(&accesses, |_, op, operands, code| {
        let (pointer, published) = match (op, operands) {
            (Op::Load | Op::CooperativeMatrixLoadKHR, &[_, _, pointer, ..]) => {
                (pointer, MemoryAccess::MAKE_POINTER_VISIBLE)
            }
            (Op::Store | Op::CooperativeMatrixStoreKHR, &[pointer, ..]) => {
                (pointer, MemoryAccess::MAKE_POINTER_AVAILABLE)
            }
            (Op::AccessChain, &[_, pointer, base, ..]) => {
                for pointers in [&mut common, &mut coherent] {
                    if pointers.contains(&base) {
                        pointers.insert(pointer);
                    }
                }
                return code.push(op, operands);
            }
            _ => return code.push(op, operands),
        };
        let access = MemoryAccess::NON_PRIVATE_POINTER;
        if coherent.contains(&pointer) {
            code.push(op, &[operands, &[(access | published).bits(), device]].concat());
        } else if common.contains(&pointer) {
            code.push(op, &[operands, &[access.bits()]].concat());
        } else {
            code.push(op, operands);
        }
    });
}
