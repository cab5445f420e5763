//! Stops the driver from changing the results of float arithmetic.

use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op as Glsl, Op};

use super::editor::Editor;
use crate::target::Finishing;

pub(super) fn finish(editor: &mut Editor, finishing: &Finishing) {
    let glsl = |op: Glsl| Operand::LiteralExtInstInteger(op as u32);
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
    for id in exact {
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
