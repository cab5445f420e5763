//! The last step on naga's SPIR-V, for Vulkan: what naga has no way to say.
//!
//! Finishing adds decorations and modes, narrows the views that stand for bytes, and swaps the
//! bodies of the functions that stand in for instructions. It knows nothing of PTX.

mod code;
mod conversions;
mod editor;
mod floats;
mod matrix;
mod ordering;
mod pointers;
mod tiles;
mod views;

use rspirv::spirv::{Capability, ExecutionMode};

use self::editor::Editor;
use crate::target::Finishing;

/// Writes a module that has one entry point as finished SPIR-V.
pub fn spirv(module: &naga::Module, finishing: &Finishing) -> Result<Vec<u32>, String> {
    // Workgroup variables with an explicit layout need 1.4.
    let version = (1, if finishing.aliased_workgroup { 4 } else { 3 });
    let words = crate::emit::write::spirv_version(module, version)?;
    let mut editor = Editor::new(&words).map_err(|error| error.to_string())?;
    edit(&mut editor, finishing).map_err(|error| error.to_string())?;
    Ok(editor.into_words())
}

fn edit(editor: &mut Editor, finishing: &Finishing) -> Result<(), rspirv::dr::Error> {
    views::finish(editor);
    tiles::finish(editor);
    matrix::finish(editor, finishing.direct_matrices)?;
    // Cooperative matrices, ours or naga's, need Vulkan's memory model.
    let vulkan_model = editor.has(Capability::CooperativeMatrixKHR);
    pointers::finish(editor, vulkan_model)?;
    conversions::finish(editor)?;
    floats::finish(editor, finishing);
    ordering::finish(editor, vulkan_model);
    if finishing.maximal_reconvergence {
        editor.require_extension("SPV_KHR_maximal_reconvergence");
        editor.add_mode(ExecutionMode::MaximallyReconvergesKHR, &[]);
    }
    Ok(())
}
