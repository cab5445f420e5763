//! Loads of tiles, as cooperative matrices with a stride of zero and a pointer for each lane.
//!
//! Vulkan wants one pointer for the subgroup. A driver that builds the load on `ldmatrix` has each
//! lane supply a row anyway, and then takes each lane's own. Only a probe can show that.

use rspirv::spirv::{CooperativeMatrixLayout as Layout, CooperativeMatrixUse as Use, Op, Word};
use rustc_hash::{FxHashMap, FxHashSet};

use super::editor::Editor;
use super::matrix::{element_types, matrix_type};
use crate::emit::native_tiles;
use crate::ir::matrix::{Mma, Tiles};

/// The stand-ins that the module has, with the form of each.
pub(super) fn functions(editor: &Editor) -> Vec<(Word, Tiles)> {
    let find = |tiles| Some((*editor.named(|name| name == native_tiles(tiles)).first()?, tiles));
    Tiles::ALL.into_iter().filter_map(find).collect()
}

/// Replaces each call, and the load that gave it its argument.
pub(super) fn finish(editor: &mut Editor) {
    for (function, tiles) in functions(editor) {
        let ([half, _], word) = (element_types(editor, Mma::F16), editor.type_int(32, 0));
        let pair = editor.type_vector(half, 2);
        let (shape, role) = match tiles.count {
            2 => ([16, 8], Use::MatrixBKHR),
            _ => ([16, 16], Use::MatrixAKHR),
        };
        let ty = matrix_type(editor, half, shape, role);
        let layout = match (role == Use::MatrixAKHR) == tiles.transposed {
            true => Layout::ColumnMajorKHR,
            false => Layout::RowMajorKHR,
        };
        let [layout, zero] = [layout as u32, 0].map(|it| editor.u32_constant(it));
        let row_of = |instruction: (Op, &[Word])| match instruction {
            (Op::FunctionCall, &[_, _, callee, row]) if callee == function => Some(row),
            _ => None,
        };
        let rows: FxHashSet<Word> = editor.code(&[Op::FunctionCall]).filter_map(row_of).collect();
        let mut pointers = FxHashMap::default();
        editor.rewrite(&[Op::Load, Op::FunctionCall], |editor, op, operands, code| {
            match (op, operands) {
                (Op::Load, &[_, row, pointer]) if rows.contains(&row) => {
                    pointers.insert(row, pointer);
                }
                (Op::FunctionCall, &[result_type, result, callee, row]) if callee == function => {
                    let mut add = |op, ty, operands: &[Word]| {
                        let id = editor.id();
                        code.push(op, &[&[ty, id], operands].concat());
                        id
                    };
                    let matrix =
                        add(Op::CooperativeMatrixLoadKHR, ty, &[pointers[&row], layout, zero]);
                    let mut words = [zero; 4];
                    for (index, register) in (0..Word::from(tiles.count)).zip(&mut words) {
                        let halves = [0, 1]
                            .map(|it| add(Op::CompositeExtract, half, &[matrix, 2 * index + it]));
                        let both = add(Op::CompositeConstruct, pair, &halves);
                        *register = add(Op::Bitcast, word, &[both]);
                    }
                    code.push(
                        Op::CompositeConstruct,
                        &[&[result_type, result], &words[..]].concat(),
                    );
                }
                _ => code.push(op, operands),
            }
        });
    }
}
