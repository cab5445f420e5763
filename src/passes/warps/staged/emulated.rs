//! A stand-in for a matrix unit, so that a tiling can be tested on a device that lacks its size.

use rustc_hash::FxHashMap;

use super::area::stage;
use crate::ir::matrix::{Accumulator, Factor, Role, Staging, StagingArea};
use crate::ir::sync::SubgroupOp;
use crate::ir::{Builder, Function, Op, Special, Type, Value, Values, Var};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Sums(Accumulator),
    Factor(Role, Factor),
}

/// Each invocation holds `share` neighbouring elements of one row of every matrix.
struct Unit {
    side: u32,
    subgroup: u32,
    share: u32,
    matrices: FxHashMap<Name, Vec<Var>>,
}

pub(super) fn run(func: &mut Function, side: u32, subgroup: u32) {
    let share = side * side / subgroup;
    let mut unit = Unit { side, subgroup, share, matrices: FxHashMap::default() };
    Builder::rewrite(func, |b, _, inst| {
        let Op::Subgroup(SubgroupOp::Staging(op)) = inst.op else { return None };
        let (name, elements) = match op {
            Staging::Clear(name) => (Name::Sums(name), Values::from_elem(b.b32(0), share as usize)),
            Staging::Load(name) => {
                let indices = unit.indices(b, inst.args[0], [side, 1]);
                let get = |index| stage(b, Staging::GetSum, &[index]);
                (Name::Sums(name), indices.into_iter().flat_map(get).collect())
            }
            Staging::Store(name) => {
                let sums = unit.get(b, Name::Sums(name));
                for (index, &sum) in unit.indices(b, inst.args[0], [side, 1]).into_iter().zip(&sums)
                {
                    stage(b, Staging::PutSum, &[index, sum]);
                }
                (Name::Sums(name), sums)
            }
            Staging::Fetch(role, name) => {
                let line = StagingArea::DEPTH;
                let strides = if role == Role::Left { [line, 1] } else { [1, line] };
                let indices = unit.indices(b, inst.args[0], strides);
                let get = |index| stage(b, Staging::GetFactor, &[index]);
                (Name::Factor(role, name), indices.into_iter().flat_map(get).collect())
            }
            Staging::MultiplyAdd(name, factors) => {
                (Name::Sums(name), unit.multiply_add(b, name, factors))
            }
            _ => return None,
        };
        unit.vars(b, name).into_iter().zip(elements).for_each(|(var, it)| b.set(var, it));
        Some(Values::new())
    });
}

impl Unit {
    fn vars(&mut self, b: &mut Builder, name: Name) -> Vec<Var> {
        let new = || (0..self.share).map(|_| b.var(Type::B32)).collect();
        self.matrices.entry(name).or_insert_with(new).clone()
    }

    fn get(&mut self, b: &mut Builder, name: Name) -> Values {
        self.vars(b, name).into_iter().map(|var| b.get(var)).collect()
    }

    /// The caller's row, and the number of its share along that row.
    fn place(&self, b: &mut Builder) -> (Value, Value) {
        let (thread, shares) = (b.special(Special::ThreadIndex), self.side / self.share);
        let invocation = b.rem_u(thread, self.subgroup);
        (b.div_u(invocation, shares), b.rem_u(invocation, shares))
    }

    /// Where the caller's elements lie, given the distances between rows and between columns.
    fn indices(&self, b: &mut Builder, start: Value, [down, across]: [u32; 2]) -> Values {
        let (row, share) = self.place(b);
        let offsets = [b.mul(row, down), b.mul(share, self.share * across)];
        let first = offsets.into_iter().fold(start, |sum, it| b.add(sum, it));
        (0..self.share).map(|element| b.add(first, element * across)).collect()
    }

    fn multiply_add(
        &mut self,
        b: &mut Builder,
        sums: Accumulator,
        [left, right]: [Factor; 2],
    ) -> Values {
        let names =
            [Name::Factor(Role::Left, left), Name::Factor(Role::Right, right), Name::Sums(sums)];
        let [left, right, sums] = names.map(|name| self.get(b, name));
        let ((own_row, own_share), shares) = (self.place(b), self.side / self.share);
        let fetch = |b: &mut Builder, element: Value, row: Value, share: Value| {
            let first = b.mul(row, shares);
            let invocation = b.add(first, share);
            b.value(Op::Subgroup(SubgroupOp::Shuffle), &[element, invocation])
        };
        b.fold(shares, &sums, |b, share, sums| {
            let mut sums = Values::from(sums);
            for (skip, &element) in (0..).zip(&left) {
                let (factor, first) = (fetch(b, element, own_row, share), b.mul(share, self.share));
                let inner = b.add(first, skip);
                for (sum, &element) in sums.iter_mut().zip(&right) {
                    let other = fetch(b, element, inner, own_share);
                    *sum = b.fma_f32(factor, other, *sum);
                }
            }
            sums
        })
    }
}
