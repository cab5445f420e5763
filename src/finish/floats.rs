//! Stops the driver from changing the results of float arithmetic.

use rspirv::spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op as Glsl, Op, Word};

use super::editor::Editor;
use crate::target::Finishing;

const FMA: Word = Glsl::Fma as Word;
const MIN: Word = Glsl::FMin as Word;
const MAX: Word = Glsl::FMax as Word;

pub(super) fn finish(editor: &mut Editor, finishing: &Finishing) {
    let split_type = finishing.split_fma.then(|| editor.type_float(32, None));
    let arithmetic = [Op::ExtInst, Op::FAdd, Op::FSub, Op::FMul, Op::FDiv, Op::FNegate];
    editor.rewrite(&arithmetic, |editor, op, operands, code| match (op, operands) {
        // These two alone may then be contracted.
        (Op::ExtInst, &[ty, sum, _, FMA, a, b, c]) if Some(ty) == split_type => {
            let product = editor.id();
            code.push(Op::FMul, &[ty, product, a, b]);
            code.push(Op::FAdd, &[ty, sum, product, c]);
        }
        // These give the other operand for a NaN, as PTX does.
        (Op::ExtInst, &[ty, id, set, function @ (MIN | MAX), a, b]) => {
            let defined = if function == MIN { Glsl::NMin } else { Glsl::NMax };
            code.push(op, &[ty, id, set, defined as Word, a, b]);
        }
        (Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FNegate, &[_, id, ..])
        | (Op::ExtInst, &[_, id, _, FMA, ..]) => {
            editor.decorate(id, Decoration::NoContraction, []);
            code.push(op, operands);
        }
        _ => code.push(op, operands),
    });

    let modes = [
        (finishing.denorm_preserve, Capability::DenormPreserve, ExecutionMode::DenormPreserve),
        (
            finishing.special_value_preserve,
            Capability::SignedZeroInfNanPreserve,
            ExecutionMode::SignedZeroInfNanPreserve,
        ),
    ];
    for (allowed, capability, mode) in modes {
        for (width, _) in [16, 32, 64].into_iter().zip(allowed).filter(|&(_, allowed)| allowed) {
            editor.require_extension("SPV_KHR_float_controls");
            editor.require(capability);
            editor.add_mode(mode, &[width]);
        }
    }
}
