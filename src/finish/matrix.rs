//! The direct matrix tier: a lane's registers become the elements of cooperative matrices.
//!
//! Vulkan does not say which lane holds which element, so a probe must pass before this is used.

use half::f16;
use rspirv::dr::Error;
use rspirv::spirv::{Capability, CooperativeMatrixUse as Use, Scope, Word};

use super::editor::Editor;
use crate::emit::NATIVE_MMA;
use crate::ir::matrix::Mma;
use crate::ir::sync::WARP_SIZE;
use crate::target::Finishing;

/// Swaps the body of the library's matrix function, and returns whether the module has it.
pub(super) fn finish(editor: &mut Editor) -> Result<bool, Error> {
    let Some(registers) = editor.begin_new_body(NATIVE_MMA)? else { return Ok(false) };
    editor.require_extension("SPV_KHR_cooperative_matrix");
    editor.require(Capability::CooperativeMatrixKHR);
    editor.require(Capability::Float16);

    let (word, half, single) =
        (editor.type_int(32, 0), editor.type_float(16, None), editor.type_float(32, None));
    let (pair, words) = (editor.type_vector(half, 2), editor.type_vector(word, 4));
    let halves = |editor: &mut Editor, order: &[usize]| -> Result<Vec<Word>, Error> {
        let mut elements = Vec::new();
        for &register in order {
            let both = editor.bitcast(pair, None, registers[register])?;
            for index in 0..2 {
                elements.push(editor.composite_extract(half, None, both, [index])?);
            }
        }
        Ok(elements)
    };
    let a = halves(editor, &[0, 2, 1, 3])?;
    let b = halves(editor, &[4, 5])?;
    let c = registers[6..].iter().map(|&register| editor.bitcast(single, None, register));
    let c = c.collect::<Result<Vec<_>, _>>()?;

    let (_, a) = matrix(editor, half, [16, 16], Use::MatrixAKHR, &a)?;
    let (_, b) = matrix(editor, half, [16, 8], Use::MatrixBKHR, &b)?;
    let (ty, c) = matrix(editor, single, [16, 8], Use::MatrixAccumulatorKHR, &c)?;
    let d = editor.cooperative_matrix_mul_add_khr(ty, None, a, b, c, None)?;
    let mut results = Vec::new();
    for index in 0..4 {
        let element = editor.composite_extract(single, None, d, [index])?;
        results.push(editor.bitcast(word, None, element)?);
    }
    let results = editor.composite_construct(words, None, results)?;
    editor.ret_value(results)?;
    editor.select_function(None)?;
    Ok(true)
}

/// The type and value of a matrix of which this lane holds `elements`.
fn matrix(
    editor: &mut Editor,
    element: Word,
    shape: [u32; 2],
    role: Use,
    elements: &[Word],
) -> Result<(Word, Word), Error> {
    let [scope, rows, columns, role] = [Scope::Subgroup as u32, shape[0], shape[1], role as u32]
        .map(|value| editor.u32_constant(value));
    let ty = editor.type_cooperative_matrix_khr(element, scope, rows, columns, role);
    let mut matrix = editor.composite_construct(ty, None, [elements[0]])?;
    for (index, &element) in (0..).zip(elements).skip(1) {
        matrix = editor.composite_insert(ty, None, element, matrix, [index])?;
    }
    Ok((ty, matrix))
}

/// The words that each lane gives the probe: A, B and C. It leaves D in place of C.
const PROBE_WORDS: usize = 10;

/// A shader of one warp that multiplies the fragments in the buffer at binding 0.
pub fn matrix_probe(finishing: &Finishing) -> Result<Vec<u32>, String> {
    let source = concat!(
        include_str!("../../shaders/native.wgsl"),
        include_str!("../../shaders/probes/matrix.wgsl")
    );
    let module = naga::front::wgsl::parse_str(source).map_err(|it| it.emit_to_string(source))?;
    super::spirv(&module, finishing)
}

/// Small scattered integers, so that every sum is exact and a misplaced element shows.
fn probe_element(operand: usize, (row, column): (u32, u32)) -> f32 {
    let seed = (operand as u32 * 16 + row) * 16 + column;
    (seed.wrapping_mul(seed + 7).wrapping_mul(0x9e37_79b9) >> 27) as f32 - 16.0
}

pub fn matrix_probe_input() -> Vec<u32> {
    let mut words = Vec::new();
    for lane in 0..WARP_SIZE {
        let element =
            |it: usize, index| probe_element(it, Mma::F16.fragments()[it].place(lane, index));
        for (fragment, registers) in [(0, 4), (1, 2)] {
            let half = |index| u32::from(f16::from_f32(element(fragment, index)).to_bits());
            words.extend((0..registers).map(|it| half(2 * it) | half(2 * it + 1) << 16));
        }
        words.extend((0..4).map(|index| element(2, index).to_bits()));
    }
    words
}

/// Whether the buffer holds the product that `mma.sync` gives.
pub fn matrix_probe_passed(output: &[u32]) -> bool {
    (0..WARP_SIZE).all(|lane| {
        (0..4).all(|index| {
            let (row, column) = Mma::F16.fragments()[2].place(lane, index);
            let term = |k| probe_element(0, (row, k)) * probe_element(1, (column, k));
            let expected = (0..16).map(term).sum::<f32>() + probe_element(2, (row, column));
            let at = (lane as usize + 1) * PROBE_WORDS - 4 + index as usize;
            output.get(at).map(|&bits| f32::from_bits(bits)) == Some(expected)
        })
    })
}
