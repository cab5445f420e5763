//! Conversions to integers without naga's clamp, for devices whose own instruction saturates.

use rspirv::dr::Error;
use rspirv::spirv::Word;

use super::editor::Editor;

pub(super) fn finish(editor: &mut Editor) -> Result<(), Error> {
    editor.replace_body("native_f32_to_i32", |editor, args| to_integer(editor, args[0], true))?;
    editor.replace_body("native_f32_to_u32", |editor, args| to_integer(editor, args[0], false))
}

fn to_integer(editor: &mut Editor, bits: Word, signed: bool) -> Result<(), Error> {
    let (float, word) = (editor.type_float(32, None), editor.type_int(32, 0));
    let number = editor.bitcast(float, None, bits)?;
    let whole = match signed {
        true => editor.convert_f_to_s(word, None, number)?,
        false => editor.convert_f_to_u(word, None, number)?,
    };
    editor.ret_value(whole)
}
