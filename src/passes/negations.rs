//! Hides the zero in each integer negation that may wrap at 16 bits or more.
//!
//! NVIDIA's compiler takes a magnitude to be positive, and extends the sign of a negated half before
//! it negates. Both are wrong for the most negative number.

use super::facts::Facts;
use crate::ir::{Binary, Builder, Function, InstData, Op};

const SUB: Op = Op::Binary(Binary::Sub);

pub fn run(func: &mut Function, threads: u32) {
    let negates = |func: &Function, inst: &InstData| {
        inst.op == SUB && func.as_const(inst.args[0]) == Some(0)
    };
    if !func.reachable_insts().any(|inst| negates(func, &func.insts[inst])) {
        return;
    }
    let facts = Facts::new(func, threads);
    let is_small = |bound: i64| bound.unsigned_abs() <= i16::MAX as u64;
    Builder::rewrite_where(
        func,
        |op| op == SUB,
        |b, inst, data| {
            let (least, most) = facts.signed(data.args[1]);
            if negates(b.func, data) && !(is_small(least) && is_small(most)) {
                b.func.insts[inst].args[0] = b.hidden(data.args[0]);
            }
            None
        },
    );
}
