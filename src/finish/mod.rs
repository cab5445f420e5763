//! The last step on naga's SPIR-V, for Vulkan: what naga has no way to say.
//!
//! Finishing adds decorations and modes, narrows the views that stand for bytes, and swaps the
//! bodies of the functions in `shaders/native.wgsl`. It knows nothing of PTX.

mod conversions;
mod editor;
mod floats;
mod matrix;
mod ordering;
mod pointers;
mod tiles;
mod views;

use rspirv::binary::Assemble;
use rspirv::spirv::ExecutionMode;

use self::editor::Editor;
use crate::target::Finishing;

/// Writes a module that has one entry point as finished SPIR-V.
pub fn spirv(module: &naga::Module, finishing: &Finishing) -> Result<Vec<u32>, String> {
    // Workgroup variables with an explicit layout need 1.4.
    let version = (1, if finishing.aliased_workgroup { 4 } else { 3 });
    let words = crate::emit::write::spirv_version(module, version)?;
    let mut editor = Editor::new(rspirv::dr::load_words(words).map_err(|error| error.to_string())?);
    views::finish(&mut editor);
    tiles::finish(&mut editor);
    let has_matrices = matrix::finish(&mut editor, finishing.direct_matrices)
        .map_err(|error| error.to_string())?;
    pointers::finish(&mut editor, has_matrices).map_err(|error| error.to_string())?;
    conversions::finish(&mut editor).map_err(|error| error.to_string())?;
    floats::finish(&mut editor, finishing);
    ordering::finish(&mut editor, has_matrices);
    if finishing.maximal_reconvergence {
        editor.require_extension("SPV_KHR_maximal_reconvergence");
        editor.add_mode(ExecutionMode::MaximallyReconvergesKHR, &[]);
    }
    Ok(editor.into_module().assemble())
}
