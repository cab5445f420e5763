//! The direct matrix tier: a lane's registers become the elements of cooperative matrices.
//!
//! Vulkan does not say which lane holds which element, so a probe must pass before this is used.

use rspirv::dr::Error;
use rspirv::spirv::{
    Capability, CooperativeMatrixOperands as Signs, CooperativeMatrixUse as Use, FPEncoding, Scope,
    Word,
};

use super::editor::Editor;
use crate::emit::native_mma;
use crate::ir::matrix::Mma;
use crate::target::{DirectLayout, DirectMatrices};

/// Swaps the bodies of the library's matrix functions.
pub(super) fn finish(editor: &mut Editor, unit: DirectMatrices) -> Result<(), Error> {
    for (mma, layout) in Mma::DIRECT.into_iter().zip(unit) {
        let Some(layout) = layout else { continue };
        editor.replace_body(&native_mma(mma), |editor, it| multiply(editor, mma, layout, it))?;
    }
    Ok(())
}

/// The types of a factor and of a sum.
pub(super) fn element_types(editor: &mut Editor, mma: Mma) -> [Word; 2] {
    editor.require_extension("SPV_KHR_cooperative_matrix");
    editor.require(Capability::CooperativeMatrixKHR);
    let factor = match mma {
        Mma::F16 => {
            editor.require(Capability::Float16);
            editor.type_float(16, None)
        }
        Mma::Bf16 => {
            editor.require_extension("SPV_KHR_bfloat16");
            editor.require(Capability::BFloat16TypeKHR);
            editor.require(Capability::BFloat16CooperativeMatrixKHR);
            editor.type_float(16, Some(FPEncoding::BFloat16KHR))
        }
        _ => {
            editor.require(Capability::Int8);
            return [8, 32].map(|bits| editor.type_int(bits, (mma == Mma::S8).into()));
        }
    };
    [factor, editor.type_float(32, None)]
}

/// `operands` are vectors of the words of A, B and C.
fn multiply(
    editor: &mut Editor,
    mma: Mma,
    layout: DirectLayout,
    operands: &[Word],
) -> Result<(), Error> {
    let ([factor, sum], word) = (element_types(editor, mma), editor.type_int(32, 0));
    let (run, depth) = (u32::BITS / mma.bits(), mma.depth());
    let columns = if layout.is_wide { 16 } else { 8 };
    let a = elements(editor, operands[0], 4, factor, run)?;
    let b = elements(editor, operands[1], 2, factor, run)?;
    let c = elements(editor, operands[2], 4, sum, 1)?;

    let tiles = |operand: usize| match (layout.is_wide || operand == 0, layout.swapped[operand]) {
        (true, true) => &[0, 2, 1, 3][..],
        (true, false) => &[0, 1, 2, 3],
        (false, _) => &[0, 1],
    };
    let mut build = |ty, shape, role, given: &[Word], run: u32, tiles: &[u32]| {
        let zero = editor.constant_null(ty);
        let places = tiles.iter().flat_map(|tile| tile * run..(tile + 1) * run);
        let elements: Vec<_> =
            places.map(|it| given.get(it as usize).copied().unwrap_or(zero)).collect();
        matrix(editor, ty, shape, role, &elements)
    };
    let (_, a) = build(factor, [16, depth], Use::MatrixAKHR, &a, run, tiles(0))?;
    let (_, b) = build(factor, [depth, columns], Use::MatrixBKHR, &b, run, tiles(1))?;
    let (ty, c) = build(sum, [16, columns], Use::MatrixAccumulatorKHR, &c, 2, tiles(2))?;
    let signed = Signs::MATRIX_A_SIGNED_COMPONENTS_KHR
        | Signs::MATRIX_B_SIGNED_COMPONENTS_KHR
        | Signs::MATRIX_C_SIGNED_COMPONENTS_KHR
        | Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR;
    let d = editor.cooperative_matrix_mul_add_khr(
        ty,
        None,
        a,
        b,
        c,
        (mma == Mma::S8).then_some(signed),
    )?;
    let mut results = Vec::new();
    // Swapping is its own inverse.
    for index in tiles(2)[..2].iter().flat_map(|tile| [2 * tile, 2 * tile + 1]) {
        let element = editor.composite_extract(sum, None, d, [index])?;
        results.push(cast(editor, sum, word, element)?);
    }
    let words = editor.type_vector(word, 4);
    let results = editor.composite_construct(words, None, results)?;
    editor.ret_value(results)
}

/// The elements in a vector of words, each of which holds `run` of this type.
fn elements(
    editor: &mut Editor,
    vector: Word,
    words: u32,
    ty: Word,
    run: u32,
) -> Result<Vec<Word>, Error> {
    let (word, mut elements) = (editor.type_int(32, 0), Vec::new());
    for index in 0..words {
        let register = editor.composite_extract(word, None, vector, [index])?;
        if run == 1 {
            elements.push(cast(editor, word, ty, register)?);
            continue;
        }
        let packed = editor.type_vector(ty, run);
        let packed = editor.bitcast(packed, None, register)?;
        for index in 0..run {
            elements.push(editor.composite_extract(ty, None, packed, [index])?);
        }
    }
    Ok(elements)
}

fn cast(editor: &mut Editor, from: Word, to: Word, value: Word) -> Result<Word, Error> {
    if from == to { Ok(value) } else { editor.bitcast(to, None, value) }
}

/// The type and value of a matrix of which this lane holds `elements`.
fn matrix(
    editor: &mut Editor,
    element: Word,
    shape: [u32; 2],
    role: Use,
    elements: &[Word],
) -> Result<(Word, Word), Error> {
    let ty = matrix_type(editor, element, shape, role);
    let mut matrix = editor.composite_construct(ty, None, [elements[0]])?;
    for (index, &element) in (0..).zip(elements).skip(1) {
        matrix = editor.composite_insert(ty, None, element, matrix, [index])?;
    }
    Ok((ty, matrix))
}

pub(super) fn matrix_type(editor: &mut Editor, element: Word, shape: [u32; 2], role: Use) -> Word {
    let [scope, rows, columns, role] = [Scope::Subgroup as u32, shape[0], shape[1], role as u32]
        .map(|value| editor.u32_constant(value));
    editor.type_cooperative_matrix_khr(element, scope, rows, columns, role)
}
