//! Loads, stores and atomic sums by device address.
//!
//! Through a binding, NVIDIA's driver checks bounds on every access, whether asked to or not, and
//! folds no constant into one. Our shaders have made their own checks.

use rspirv::dr::{Error, Operand};
use rspirv::spirv::{
    AddressingModel, Capability, Decoration, MemoryAccess, Scope, StorageClass, Word,
};

use super::editor::Editor;
use super::views::byte_type;
use crate::emit::Transfer;

pub(super) fn finish(editor: &mut Editor, vulkan_model: bool) -> Result<(), Error> {
    for transfer in Transfer::ALL {
        for bytes in [1, 2, 4, 8, 16] {
            editor.replace_body(&transfer.function(bytes), |editor, parameters| {
                body(editor, transfer, bytes.into(), parameters, vulkan_model)
            })?;
        }
    }
    Ok(())
}

fn body(
    editor: &mut Editor,
    transfer: Transfer,
    bytes: u32,
    parameters: &[Word],
    vulkan_model: bool,
) -> Result<(), Error> {
    editor.require_extension("SPV_KHR_physical_storage_buffer");
    editor.require(Capability::PhysicalStorageBufferAddresses);
    editor.set_memory_model(0, AddressingModel::PhysicalStorageBuffer64.into());

    let word = editor.type_int(32, 0);
    let element = match bytes {
        _ if transfer == Transfer::AddFloat => editor.type_float(64, None),
        1 => {
            editor.require_extension("SPV_KHR_8bit_storage");
            editor.require(Capability::StorageBuffer8BitAccess);
            byte_type(editor)
        }
        2 => {
            editor.require(Capability::Int16);
            editor.require(Capability::StorageBuffer16BitAccess);
            editor.type_int(16, 0)
        }
        4 => word,
        _ => editor.type_vector(word, bytes / 4),
    };
    let block = editor.block_of(element);
    let mut access = MemoryAccess::ALIGNED;
    match transfer {
        Transfer::LoadInvariant => editor.member_decorate(block, 0, Decoration::NonWritable, []),
        _ => access.set(MemoryAccess::NON_PRIVATE_POINTER, vulkan_model),
    }
    let [to_block, to_element] = [block, element]
        .map(|ty| editor.type_pointer(None, StorageClass::PhysicalStorageBuffer, ty));
    let first = editor.u32_constant(0);
    let base = editor.convert_u_to_ptr(to_block, None, parameters[0])?;
    let pointer = editor.access_chain(to_element, None, base, [first])?;
    let alignment = [Operand::LiteralBit32(bytes)];

    if transfer == Transfer::AddFloat {
        editor.require_extension("SPV_EXT_shader_atomic_float_add");
        editor.require(Capability::Float64);
        editor.require(Capability::AtomicFloat64AddEXT);
        let [scope, relaxed] = [Scope::Device as u32, 0].map(|it| editor.u32_constant(it));
        let (operand, bits) =
            (editor.bitcast(element, None, parameters[1])?, editor.type_int(64, 0));
        let old = editor.atomic_f_add_ext(element, None, pointer, scope, relaxed, operand)?;
        let old = editor.bitcast(bits, None, old)?;
        return editor.ret_value(old);
    }
    if transfer == Transfer::Store {
        let value =
            if bytes < 4 { editor.u_convert(element, None, parameters[1])? } else { parameters[1] };
        editor.store(pointer, value, Some(access), alignment)?;
        return editor.ret();
    }
    let loaded = editor.load(element, None, pointer, Some(access), alignment)?;
    let loaded = if bytes < 4 { editor.u_convert(word, None, loaded)? } else { loaded };
    editor.ret_value(loaded)
}
