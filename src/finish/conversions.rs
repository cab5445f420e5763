//! Conversions to integers without naga's clamp, for devices whose own instruction saturates.

use rspirv::dr::Error;

use super::editor::Editor;

pub(super) fn finish(editor: &mut Editor) -> Result<(), Error> {
    for (name, signed) in [("native_f32_to_i32", true), ("native_f32_to_u32", false)] {
        let Some(parameters) = editor.begin_new_body(name)? else { continue };
        let (float, word) = (editor.type_float(32, None), editor.type_int(32, 0));
        let number = editor.bitcast(float, None, parameters[0])?;
        let whole = match signed {
            true => editor.convert_f_to_s(word, None, number)?,
            false => editor.convert_f_to_u(word, None, number)?,
        };
        editor.ret_value(whole)?;
    }
    Ok(())
}
