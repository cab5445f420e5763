//! Stops the driver from changing the results of float arithmetic.

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op as Glsl, Op, Word};
use rustc_hash::FxHashSet;

use super::editor::Editor;
use crate::target::Finishing;

fn glsl(op: Glsl) -> Operand {
    Operand::LiteralExtInstInteger(op as u32)
}

/// Writes each f32 fma as a product and a sum, which alone may then be contracted. Returns them.
fn split_fmas(editor: &mut Editor) -> FxHashSet<Word> {
    let single = Some(editor.type_float(32, None));
    let mut halves = FxHashSet::default();
    editor.rewrite(|editor, instruction, code| match &instruction.operands[..] {
        [_, function, a, b, c]
            if *function == glsl(Glsl::Fma) && instruction.result_type == single =>
        {
            let (product, sum) = (editor.id(), instruction.result_id);
            halves.extend(sum.into_iter().chain([product]));
            code.push(Instruction::new(
                Op::FMul,
                single,
                Some(product),
                vec![a.clone(), b.clone()],
            ));
            code.push(Instruction::new(
                Op::FAdd,
                single,
                sum,
                vec![Operand::IdRef(product), c.clone()],
            ));
        }
        _ => code.push(instruction),
    });
    halves
}

pub(super) fn finish(editor: &mut Editor, finishing: &Finishing) {
    let fusable = if finishing.split_fma { split_fmas(editor) } else { FxHashSet::default() };
    let mut exact = Vec::new();
    for instruction in editor.code() {
        match instruction.class.opcode {
            Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FNegate => {
                exact.extend(instruction.result_id);
            }
            Op::ExtInst => {
                let function = &mut instruction.operands[1];
                if *function == glsl(Glsl::Fma) {
                    exact.extend(instruction.result_id);
                }
                // These give the other operand for a NaN, as PTX does.
                for (open, defined) in [(Glsl::FMin, Glsl::NMin), (Glsl::FMax, Glsl::NMax)] {
                    if *function == glsl(open) {
                        *function = glsl(defined);
                    }
                }
            }
            _ => {}
        }
    }
    for id in exact.into_iter().filter(|id| !fusable.contains(id)) {
        editor.decorate(id, Decoration::NoContraction, []);
    }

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
