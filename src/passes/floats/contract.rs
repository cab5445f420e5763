//! Fuses a product into the sums that use it, where PTX gave neither a rounding mode.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use crate::ir::float::{FloatOp, Kind};
use crate::ir::{Block, Builder, Function, Op, Value, cfg};

/// A product is fused only if that leaves it no other use, and only within its block.
pub fn contract(func: &mut Function) {
    let unfusable = unfusable(func);
    let is_sum = |op| matches!(op, Op::Float(FloatOp { kind: Kind::Add, fusable: true, .. }));
    Builder::rewrite_where(func, is_sum, |b, _, inst| {
        let Op::Float(sum @ FloatOp { kind: Kind::Add, fusable: true, .. }) = inst.op else {
            return None;
        };
        let (factors, negated, addend) =
            [(0, 1), (1, 0)].into_iter().find_map(|(term, other)| {
                let (product, negated) = match b.func.float_producer(inst.args[term])? {
                    (op, args) if op == sum.format.op(Kind::Neg) => (args[0], true),
                    _ => (inst.args[term], false),
                };
                let (op, factors) = b.func.float_producer(product)?;
                let fuses = op == FloatOp { kind: Kind::Mul, ..sum } && !unfusable[product];
                fuses.then(|| ([factors[0], factors[1]], negated, inst.args[other]))
            })?;
        let first =
            if negated { b.float(sum.format.op(Kind::Neg), &factors[..1]) } else { factors[0] };
        let fma = FloatOp { kind: Kind::Fma, fusable: false, ..sum };
        Some(smallvec![b.float(fma, &[first, factors[1], addend])])
    });
}

/// The values that have a use other than a fusable sum, negated or not, in their own block.
fn unfusable(func: &Function) -> SecondaryMap<Value, bool> {
    let mut unfusable = SecondaryMap::new();
    let mut used_in = SecondaryMap::<Value, Option<Block>>::new();
    // Uses come before definitions.
    for block in cfg::reverse_postorder(func).into_iter().rev() {
        let data = &func.blocks[block];
        data.terminator.uses().for_each(|value| unfusable[value] = true);
        for inst in data.insts.iter().rev().map(|&inst| &func.insts[inst]) {
            for &result in &inst.results {
                unfusable[result] |= used_in[result] != Some(block);
            }
            let absorbs = match inst.op {
                Op::Float(op) if op.kind == Kind::Neg => !unfusable[inst.results[0]],
                Op::Float(op) => op.kind == Kind::Add && op.fusable,
                _ => false,
            };
            for &arg in &inst.args {
                let elsewhere = used_in[arg].replace(block).is_some_and(|other| other != block);
                unfusable[arg] |= elsewhere || !absorbs;
            }
        }
    }
    unfusable
}
