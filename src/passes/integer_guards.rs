//! Hides the integer operands from which NVIDIA's compiler draws wrong conclusions.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::facts::Facts;
use crate::ir::{Binary, Builder, Function, InstData, Op, Unary};

pub fn run(func: &mut Function, threads: u32) {
    let facts = OnceCell::new();
    let facts = || facts.get_or_init(|| Facts::new(func, threads));
    let exposure = |inst| Some((inst, exposed_operand(func, &func.insts[inst], facts)?));
    let exposed: FxHashMap<_, _> = func.reachable_insts().filter_map(exposure).collect();
    if exposed.is_empty() {
        return;
    }
    Builder::rewrite(func, |b, inst, data| {
        let &index = exposed.get(&inst)?;
        b.func.insts[inst].args[index] = b.hidden(data.args[index]);
        None
    });
}

fn exposed_operand<'a>(
    func: &Function,
    inst: &InstData,
    facts: impl Fn() -> &'a Facts,
) -> Option<usize> {
    match (inst.op, &inst.args[..]) {
        // It takes a magnitude to be positive, and extends the sign of a half before it negates.
        // Both are wrong for the most negative number.
        (Op::Binary(Binary::Sub), &[zero, negated]) if func.as_const(zero) == Some(0) => {
            let is_small = matches!(facts().signed(negated), (-0x7fff.., ..=0x7fff));
            (!is_small).then_some(0)
        }
        // It counts in a half whose upper bits it has not cleared.
        (Op::Unary(Unary::CountOnes | Unary::LeadingZeros), &[counted]) => {
            (facts().unsigned(counted).1 <= u16::MAX.into()).then_some(0)
        }
        _ => None,
    }
}
