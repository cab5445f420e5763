//! A stand-in for a matrix unit, so that a tiling can be tested on a device that lacks its size.

use rustc_hash::FxHashMap;

use super::area::stage;
use crate::ir::matrix::{Staging, StagingArea};
use crate::ir::sync::SubgroupOp;
use crate::ir::{Builder, Function, Op, Special, Type, Value, Values, Var};

/// Each invocation of a subgroup of this size holds neighbouring elements of one row.
pub(super) fn run(func: &mut Function, side: u32, subgroup: u32) {
    let share = side * side / subgroup;
    let mut accumulators = FxHashMap::<_, Vec<Var>>::default();
    Builder::rewrite(func, |b, _, inst| {
        let Op::Subgroup(SubgroupOp::Staging(op)) = inst.op else { return None };
        let (Staging::Clear(name)
        | Staging::Load(name)
        | Staging::Store(name)
        | Staging::MultiplyAdd(name)) = op
        else {
            return None;
        };
        let vars = accumulators
            .entry(name)
            .or_insert_with(|| (0..share).map(|_| b.var(Type::B32)).collect());
        let thread = b.special(Special::ThreadIndex);
        let invocation = b.rem_u(thread, subgroup);
        let first = b.mul(invocation, share);
        let index = |b: &mut Builder, element: u32| {
            let start = b.add(inst.args[0], first);
            b.add(start, element)
        };
        let old: Values = vars.iter().map(|&var| b.get(var)).collect();
        let new = match op {
            Staging::Clear(_) => Values::from_elem(b.b32(0), old.len()),
            Staging::MultiplyAdd(_) => multiply_add(b, side, first, &inst.args, &old),
            Staging::Load(_) => (0..share)
                .flat_map(|element| {
                    let index = index(b, element);
                    stage(b, Staging::GetSum, &[index])
                })
                .collect(),
            _ => {
                for (element, &sum) in (0..).zip(&old) {
                    let index = index(b, element);
                    stage(b, Staging::PutSum, &[index, sum]);
                }
                old
            }
        };
        vars.iter().zip(new).for_each(|(&var, sum)| b.set(var, sum));
        Some(Values::new())
    });
}

/// `sums` are the elements of the matrix from number `first` on.
fn multiply_add(
    b: &mut Builder,
    side: u32,
    first: Value,
    starts: &[Value],
    sums: &[Value],
) -> Values {
    let (row, column) = (b.div_u(first, side), b.rem_u(first, side));
    b.fold(side, sums, |b, inner, sums| {
        let factor = |b: &mut Builder, start: Value, line: Value, skip: u32| {
            let (line, start) = (b.add(line, skip), b.add(start, inner));
            let offset = b.mul(line, StagingArea::DEPTH);
            let index = b.add(start, offset);
            stage(b, Staging::GetFactor, &[index])[0]
        };
        let left = factor(b, starts[0], row, 0);
        let accumulate = |(skip, &sum)| {
            let right = factor(b, starts[1], column, skip);
            b.fma_f32(left, right, sum)
        };
        (0..).zip(sums).map(accumulate).collect()
    })
}
