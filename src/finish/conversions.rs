//! Conversions that naga lacks: to integers without its clamp, and to bf16.

use rspirv::dr::Error;
use rspirv::spirv::{Capability, FPEncoding, Word};

use super::editor::Editor;

pub(super) fn finish(editor: &mut Editor) -> Result<(), Error> {
    editor.replace_body("native_f32_to_i32", |editor, args| to_integer(editor, args[0], true))?;
    editor.replace_body("native_f32_to_u32", |editor, args| to_integer(editor, args[0], false))?;
    editor.replace_body("native_f32_to_bf16", |editor, args| to_bf16(editor, args[0]))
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

fn to_bf16(editor: &mut Editor, bits: Word) -> Result<(), Error> {
    editor.require(Capability::Int16);
    let (float, half) = (editor.type_float(32, None), bf16_type(editor));
    let (short, word) = (editor.type_int(16, 0), editor.type_int(32, 0));
    let number = editor.bitcast(float, None, bits)?;
    let rounded = editor.f_convert(half, None, number)?;
    let narrow = editor.bitcast(short, None, rounded)?;
    let widened = editor.u_convert(word, None, narrow)?;
    editor.ret_value(widened)
}

pub(super) fn bf16_type(editor: &mut Editor) -> Word {
    editor.require_extension("SPV_KHR_bfloat16");
    editor.require(Capability::BFloat16TypeKHR);
    editor.type_float(16, Some(FPEncoding::BFloat16KHR))
}
