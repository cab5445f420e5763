//! Makes the views of one memory overlap, and gives the views of bytes their real element.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Capability, Decoration, Op, StorageClass, Word};
use rustc_hash::{FxHashMap, FxHashSet};

use super::editor::{Editor, id_at, is_decoration};
use crate::emit::{BYTE_VIEW_SUFFIX, SHARED_VIEW_PREFIX};

pub(super) fn finish(editor: &mut Editor) {
    let variables = [StorageClass::StorageBuffer, StorageClass::Workgroup]
        .map(|class| editor.variables(class))
        .concat();
    // A function's name may end in the same way.
    let mut byte_views = editor.named(|name| name.ends_with(BYTE_VIEW_SUFFIX));
    byte_views.retain(|view| variables.contains(view));
    overlap_buffers(editor);
    let wrapped = overlap_workgroup(editor, &byte_views);
    for &view in &byte_views {
        if !wrapped.contains(&view) {
            editor.require(Capability::StorageBuffer8BitAccess);
            editor.require_extension("SPV_KHR_8bit_storage");
            let byte = byte_type(editor);
            declare_as_block(editor, view, StorageClass::StorageBuffer, byte, None);
        }
    }
    redirect_accesses(editor, &wrapped, &byte_views);
    skip_zeroing_local_arrays(editor);
    drop_workgroup_strides(editor);
}

pub(super) fn byte_type(editor: &mut Editor) -> Word {
    editor.require(Capability::Int8);
    editor.type_int(8, 0)
}

/// Puts all the views of a buffer on its one binding.
fn overlap_buffers(editor: &mut Editor) {
    let mut by_binding = FxHashMap::<u32, Vec<Word>>::default();
    let read_only = editor.decorated(Decoration::NonWritable);
    for annotation in &mut editor.module_mut().annotations {
        if is_decoration(annotation, Decoration::DescriptorSet) {
            annotation.operands[2] = Operand::LiteralBit32(0);
        } else if is_decoration(annotation, Decoration::Binding) {
            let binding = annotation.operands[2].unwrap_literal_bit32();
            by_binding.entry(binding).or_default().push(id_at(annotation, 0));
        }
    }
    // What a read-only view shows never changes, so it may ignore stores through the others.
    for mut views in by_binding.into_values() {
        views.retain(|view| !read_only.contains(view));
        if views.len() > 1 {
            views.into_iter().for_each(|view| editor.decorate(view, Decoration::Aliased, []));
        }
    }
}

/// Turns the views of shared memory into blocks, which all start at the same address. Returns them.
fn overlap_workgroup(editor: &mut Editor, byte_views: &[Word]) -> Vec<Word> {
    let shared = editor.named(|name| name.starts_with(SHARED_VIEW_PREFIX));
    let mut wrapped = Vec::new();
    let is_narrow = |editor: &Editor, &view: &Word| size_of(editor, array_of(editor, view).1) < 4;
    // Tiles are loaded from the one kind of variable that was probed.
    let has_tiles = !super::tiles::functions(editor).is_empty();
    if has_tiles || shared.len() > 1 || shared.iter().any(|view| is_narrow(editor, view)) {
        editor.require_extension("SPV_KHR_workgroup_memory_explicit_layout");
        editor.require(Capability::WorkgroupMemoryExplicitLayoutKHR);
        wrapped = shared;
    }
    for &view in &wrapped {
        let (array, mut element) = array_of(editor, view);
        if byte_views.contains(&view) {
            editor.require(Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR);
            element = byte_type(editor);
        } else if size_of(editor, element) == 2 {
            editor.require(Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR);
        }
        let length = id_at(editor.global(array), 1);
        declare_as_block(editor, view, StorageClass::Workgroup, element, Some(length));
        editor.decorate(view, Decoration::Aliased, []);
    }
    wrapped
}

/// The array type of a workgroup variable, and its element.
fn array_of(editor: &Editor, variable: Word) -> (Word, Word) {
    let pointer = editor.global(variable).result_type.unwrap_or_default();
    let array = id_at(editor.global(pointer), 1);
    (array, id_at(editor.global(array), 0))
}

/// The bytes of a number or a vector.
fn size_of(editor: &Editor, ty: Word) -> u32 {
    let declared = editor.global(ty);
    match declared.class.opcode {
        Op::TypeVector => {
            size_of(editor, id_at(declared, 0)) * declared.operands[1].unwrap_literal_bit32()
        }
        _ => declared.operands[0].unwrap_literal_bit32() / 8,
    }
}

/// Declares `variable` anew, as a block that holds one array.
fn declare_as_block(
    editor: &mut Editor,
    variable: Word,
    class: StorageClass,
    element: Word,
    length: Option<Word>,
) {
    let array = editor.id();
    match length {
        Some(length) => editor.type_array_id(Some(array), element, length),
        None => editor.type_runtime_array_id(Some(array), element),
    };
    let block = editor.block_of(array);
    let stride = size_of(editor, element);
    editor.decorate(array, Decoration::ArrayStride, [Operand::LiteralBit32(stride)]);

    let pointer = editor.type_pointer(None, class, block);
    let globals = &mut editor.module_mut().types_global_values;
    globals.retain(|global| global.result_id != Some(variable));
    let class = vec![Operand::StorageClass(class)];
    globals.push(Instruction::new(Op::Variable, Some(pointer), Some(variable), class));
}

/// Makes accesses agree with the variables' new types.
fn redirect_accesses(editor: &mut Editor, wrapped: &[Word], byte_views: &[Word]) {
    if wrapped.is_empty() && byte_views.is_empty() {
        return;
    }
    let zero = editor.u32_constant(0);
    let byte_pointer_type = |&view: &Word| {
        let (class, byte) =
            (editor.global(view).operands[0].unwrap_storage_class(), byte_type(editor));
        (view, (editor.type_pointer(None, class, byte), byte))
    };
    let byte_views: FxHashMap<_, _> = byte_views.iter().map(byte_pointer_type).collect();
    // naga reaches a buffer's array through a chain of its own, which the next chain absorbs.
    let mut views: FxHashMap<Word, Word> = wrapped.iter().map(|&view| (view, view)).collect();
    // With the type that each points to.
    let mut byte_pointers = FxHashMap::<Word, Word>::default();
    editor.rewrite(&[Op::AccessChain, Op::Load, Op::Store], |editor, op, operands, code| {
        match (op, operands) {
            (Op::AccessChain, &[mut ty, id, base, ref indices @ ..])
                if let Some(&view) = views.get(&base) =>
            {
                if let Some(&(pointer_type, byte)) = byte_views.get(&view) {
                    ty = pointer_type;
                    byte_pointers.insert(id, byte);
                }
                code.push(op, &[&[ty, id, view, zero], indices].concat());
            }
            (Op::AccessChain, &[_, id, base, ..]) if byte_views.contains_key(&base) => {
                views.insert(id, base);
            }
            // The one use of such a load widens it, from whatever width.
            (Op::Load, &[_, id, pointer]) if let Some(&byte) = byte_pointers.get(&pointer) => {
                code.push(op, &[byte, id, pointer]);
            }
            (Op::Store, &[pointer, wide]) if let Some(&byte) = byte_pointers.get(&pointer) => {
                let narrowed = editor.id();
                code.push(Op::UConvert, &[byte, narrowed, wide]);
                code.push(op, &[pointer, narrowed]);
            }
            _ => code.push(op, operands),
        }
    });
}

/// naga gives every array a stride, which Vulkan forbids in workgroup memory that is no block.
fn drop_workgroup_strides(editor: &mut Editor) {
    let pointee = |variable: Word| {
        id_at(editor.global(editor.global(variable).result_type.unwrap_or_default()), 1)
    };
    let mut types: FxHashSet<Word> =
        editor.variables(StorageClass::Workgroup).into_iter().map(pointee).collect();
    let globals = editor.module_ref().types_global_values.iter();
    for member in globals.filter(|it| it.class.opcode == Op::TypeStruct).flat_map(|it| &it.operands)
    {
        types.remove(&member.unwrap_id_ref());
    }
    let annotations = &mut editor.module_mut().annotations;
    annotations.retain(|it| {
        !(is_decoration(it, Decoration::ArrayStride) && types.contains(&id_at(it, 0)))
    });
}

/// Local memory starts undefined, and clearing it would cost each thread a store for every word.
fn skip_zeroing_local_arrays(editor: &mut Editor) {
    let globals = &editor.module_ref().types_global_values;
    let with_opcode = |opcode| globals.iter().filter(move |it| it.class.opcode == opcode);
    let arrays: FxHashSet<_> = with_opcode(Op::TypeArray).map(|it| it.result_id).collect();
    let zeros: FxHashSet<_> = with_opcode(Op::ConstantNull)
        .filter(|zero| arrays.contains(&zero.result_type))
        .filter_map(|zero| zero.result_id)
        .collect();
    if zeros.is_empty() {
        return;
    }
    editor.rewrite(&[Op::Variable], |_, op, operands, code| match (op, operands) {
        (Op::Variable, &[ty, id, class, initial]) if zeros.contains(&initial) => {
            code.push(op, &[ty, id, class]);
        }
        _ => code.push(op, operands),
    });
}
