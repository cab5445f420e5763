//! Loads of tiles, as cooperative matrices with a stride of zero and a pointer for each lane.
//!
//! Vulkan wants one pointer for the subgroup. A driver that builds the load on `ldmatrix` has each
//! lane supply a row anyway, and then takes each lane's own. Only a probe can show that.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{CooperativeMatrixLayout as Layout, CooperativeMatrixUse as Use, Op, Word};

use super::editor::{Editor, id_at};
use super::matrix::{element_types, matrix_type};
use crate::emit::native_tiles;
use crate::ir::matrix::{Mma, Tiles};

/// The library's functions that the module has, with the form of each.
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
        editor.rewrite(|editor, call, code| {
            if call.class.opcode != Op::FunctionCall || id_at(&call, 0) != function {
                return code.push(call);
            }
            let load = code.iter().rposition(|it| it.result_id == Some(id_at(&call, 1)));
            let pointer = id_at(&code.remove(load.expect("a row is loaded in the call")), 0);
            let mut add = |op, ty, operands: &[Operand]| {
                let id = editor.id();
                code.push(Instruction::new(op, Some(ty), Some(id), operands.to_vec()));
                Operand::IdRef(id)
            };
            let operands = [pointer, layout, zero].map(Operand::IdRef);
            let matrix = add(Op::CooperativeMatrixLoadKHR, ty, &operands);
            let register = |index: u32| {
                let halves = [0, 1].map(|it| {
                    add(Op::CompositeExtract, half, &[matrix.clone(), (2 * index + it).into()])
                });
                let both = add(Op::CompositeConstruct, pair, &halves);
                add(Op::Bitcast, word, &[both])
            };
            let mut words: Vec<_> = (0..tiles.count.into()).map(register).collect();
            words.resize(4, Operand::IdRef(zero));
            let compose = Op::CompositeConstruct;
            code.push(Instruction::new(compose, call.result_type, call.result_id, words));
        });
    }
}
