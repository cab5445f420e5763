//! Atomic sums of floats: the device's own instruction, or else a loop around a compare-exchange.
//!
//! Such a loop takes time with the square of the threads that contend, so the lanes of a subgroup
//! that all add to one address make one exchange between them.

use smallvec::smallvec;

use crate::ir::float::{FloatOp, Format, Kind, Mode};
use crate::ir::memory::{Access, AtomicOp, Space};
use crate::ir::sync::{Reduction, SubgroupOp};
use crate::ir::{Builder, Function, Input, Op, Special, Type, Value};
use crate::target::Target;

pub fn run(func: &mut Function, target: &Target) {
    let is_sum = |op| matches!(op, Op::Atomic(AtomicOp::AddFloat(_), _));
    Builder::rewrite_where(func, is_sum, |b, _, inst| {
        let Op::Atomic(AtomicOp::AddFloat(mode), access) = inst.op else { return None };
        let (address, operand) = (inst.args[0], inst.args[1]);
        let format = if access.bytes == 8 { Format::F64 } else { Format::F32 };
        let add = FloatOp { mode, ..format.op(Kind::Add) };
        let sum = Sum { add, access, address, operand };
        let native = AtomicOp::AddFloat(Mode::Native);
        Some(smallvec![match (access.space, format) {
            (Space::Window(_), Format::F32) if target.f32_atomic_add && mode == Mode::Flush => {
                b.atomic(native, access, address, &[operand])
            }
            (Space::Window(slot), Format::F64)
                if target.finishing.is_some_and(|it| it.f64_atomic_add) =>
            {
                let (window, offset) =
                    (b.input64(|half| Input::DeviceAddress(slot, half)), b.zero_extend(address));
                let address = b.add(window, offset);
                b.atomic(native, Access { space: Space::Device, ..access }, address, &[operand])
            }
            (Space::Window(_), _) if target.subgroup_size.is_some() => {
                let ends = [Reduction::MinU, Reduction::MaxU].map(|end| reduce(b, end, address));
                let is_common = b.eq(ends[0], ends[1]);
                b.if_else(is_common, |b| smallvec![sum.together(b)], |b| smallvec![sum.alone(b)])[0]
            }
            _ => sum.alone(b),
        }])
    });
}

#[derive(Clone, Copy)]
struct Sum {
    add: FloatOp,
    access: Access,
    address: Value,
    operand: Value,
}

impl Sum {
    fn alone(self, b: &mut Builder) -> Value {
        b.update(self.access, self.address, |b, old| b.float(self.add, &[old, self.operand]))
    }

    /// The lanes add in turn, so each sees a total that it could have found in memory.
    fn together(self, b: &mut Builder) -> Value {
        let own = b.special(Special::ThreadIndex);
        let first = reduce(b, Reduction::MinU, own);
        let (leads, guess) = (b.eq(own, first), b.load_operand(self.access, self.address));
        let guess = broadcast(b, leads, guess);
        b.repeat(&[guess, guess], |b, carried| {
            let expected = carried[0];
            let totals = b.repeat(&[expected, expected, first], |b, carried| {
                let (total, has_turn) = (carried[0], b.eq(own, carried[2]));
                let seen = b.select(has_turn, total, carried[1]);
                let operand = broadcast(b, has_turn, self.operand);
                let waits = b.gt_u(own, carried[2]);
                let waiting = b.select(waits, own, u32::MAX);
                let next = reduce(b, Reduction::MinU, waiting);
                (b.ne(next, u32::MAX), smallvec![b.float(self.add, &[total, operand]), seen, next])
            });
            let exchange = Op::Atomic(AtomicOp::CompareExchange, self.access);
            let exchange = |b: &mut Builder| b.inst(exchange, &[self.address, expected, totals[0]]);
            let found = b.if_else(leads, exchange, |_| smallvec![expected])[0];
            let found = broadcast(b, leads, found);
            (b.ne(found, expected), smallvec![found, totals[1]])
        })[1]
    }
}

fn reduce(b: &mut Builder, reduction: Reduction, word: Value) -> Value {
    b.value(Op::Subgroup(SubgroupOp::Reduce(reduction)), &[word])
}

/// The value of the one lane that `is_source`, wherever that lane lies in its subgroup.
fn broadcast(b: &mut Builder, is_source: Value, value: Value) -> Value {
    let value = b.select(is_source, value, 0);
    if b.ty(value) == Type::B32 {
        return reduce(b, Reduction::Or, value);
    }
    let [low, high] = [b.low(value), b.high(value)].map(|half| reduce(b, Reduction::Or, half));
    b.pack(low, high)
}
