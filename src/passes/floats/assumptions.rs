//! What must hold of an f32 operation's operands for it to meet no subnormal.
//!
//! Sums and products of multiples of the least normal number are such multiples too, and so are
//! never subnormal. A number that is not tiny has no bits far down, so one test of its size is enough.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Device;
use super::bounds::{Bounds, Table};
use crate::ir::float::{Estimate, FloatOp, Format, Kind, Layout, Mode, Rounding};
use crate::ir::{Builder, Function, Inst, InstData, Op, Value};

const LAYOUT: Layout = Layout::F32;
/// The exponent of the least normal number.
const NORMAL: i32 = f32::MIN_EXP - 1;
const FRACTION_BITS: i32 = LAYOUT.fraction_bits as i32;
/// From this exponent up, a number is a multiple of the least normal one.
const COARSE: i32 = NORMAL + FRACTION_BITS;
/// Numbers below this exponent are rare enough to bet against.
const RARE: i32 = -30;
/// Divisors lie within this many binades of one.
const DIVISOR_RANGE: i32 = 40;
/// Two to a power below this is zero on every device.
const VANISHING_POWER: f32 = -160.0;

/// An operation that is one or two of the device's instructions, if it meets no subnormal.
#[derive(Clone, Copy)]
pub(super) struct Shortcut(FloatOp);

impl Shortcut {
    /// The shortcut for an instruction, unless `known` shows that it needs no care anyway.
    pub fn of(func: &Function, known: &Table, device: Device, inst: Inst) -> Option<Self> {
        let InstData { op: Op::Float(op), ref args, .. } = func.insts[inst] else { return None };
        let floats = device.target.floats;
        let may_be_subnormal = || args.iter().any(|&arg| known.get(func, arg).floor < NORMAL);
        let helps = (op.format, op.mode, op.rounding)
            == (Format::F32, Mode::Exact, Rounding::Nearest)
            && match op.kind {
                Kind::Add | Kind::Mul | Kind::Fma => !known.rules_out_subnormals(func, op, args),
                Kind::Estimate(Estimate::Sqrt | Estimate::Rsqrt) => may_be_subnormal(),
                Kind::Min | Kind::Max => floats.exact_min_max && may_be_subnormal(),
                Kind::Estimate(Estimate::Log2) => floats.accurate_log2 && may_be_subnormal(),
                Kind::Estimate(Estimate::Exp2) => floats.accurate_exp2,
                Kind::Estimate(Estimate::Rcp | Estimate::Div | Estimate::QuickDiv) => true,
                _ => false,
            };
        helps.then_some(Self(op))
    }

    pub fn build(self, b: &mut Builder, args: &[Value]) -> Value {
        let native = |kind| Format::F32.op(kind).native();
        match self.0.kind {
            Kind::Estimate(Estimate::Div | Estimate::QuickDiv) => {
                let reciprocal = b.float(native(Kind::Estimate(Estimate::Rcp)), &args[1..]);
                b.float(native(Kind::Mul), &[args[0], reciprocal])
            }
            kind => b.float(native(kind), args),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Assumption {
    pub value: Value,
    claim: Claim,
}

#[derive(Clone, Copy)]
enum Claim {
    /// It is zero, or its magnitude is at least two to this power.
    NotBelow(i32),
    /// See [`DIVISOR_RANGE`].
    Moderate,
    /// Two to its power is zero, or [`COARSE`].
    CoarsePower,
}

/// Tests assumptions, on the copy of each value that `copy` gives.
pub(super) fn any_broken(
    b: &mut Builder,
    assumptions: &[Assumption],
    copy: impl Fn(Value) -> Value,
) -> Value {
    let mut is_broken = b.pred(false);
    // Values that share a floor share a comparison. Less one, a zero is the greatest of them.
    let mut least_by_floor = BTreeMap::new();
    let mut has_floor = FxHashSet::default();
    // A value's later floor is its higher one.
    for &Assumption { value, claim } in assumptions.iter().rev() {
        let value = copy(value);
        let fails = match claim {
            Claim::NotBelow(floor) => {
                if has_floor.insert(value) {
                    let doubled = b.shl(value, 1);
                    let size = b.sub(doubled, 1);
                    least_by_floor
                        .entry(floor)
                        .and_modify(|it| *it = b.min_u(*it, size))
                        .or_insert(size);
                }
                continue;
            }
            Claim::Moderate => {
                let range = LAYOUT.power(-DIVISOR_RANGE)..LAYOUT.power(DIVISOR_RANGE);
                let holds = b.magnitude_within(LAYOUT, value, range);
                b.not(holds)
            }
            Claim::CoarsePower => {
                let [start, end] = [(COARSE + 1) as f32, VANISHING_POWER].map(f32::to_bits);
                let offset = b.sub(value, start);
                b.lt_u(offset, end - start)
            }
        };
        is_broken = b.or(is_broken, fails);
    }
    least_by_floor.into_iter().fold(is_broken, |is_broken, (floor, least)| {
        let is_below = b.lt_u(least, 2 * LAYOUT.power(floor) - 1);
        b.or(is_broken, is_below)
    })
}

/// The bounds that hold for a thread that has broken no assumption.
pub(super) struct Assumptions {
    table: Table,
    untested: Vec<Assumption>,
    /// The bounds that values had before this block made assumptions about them.
    earlier: Vec<(Value, Bounds)>,
}

impl Assumptions {
    /// Whatever reaches one of `sums` must pass through [`Self::expect_addend`].
    pub fn new(sums: impl Iterator<Item = Value>) -> Self {
        let mut table = Table::default();
        sums.for_each(|sum| table.set(sum, Bounds::multiple_of(NORMAL)));
        Self { table, untested: Vec::new(), earlier: Vec::new() }
    }

    /// The assumptions made since the last call, which the caller must test.
    pub fn take_untested(&mut self) -> Vec<Assumption> {
        std::mem::take(&mut self.untested)
    }

    pub fn leave_block(&mut self) {
        for (value, bounds) in self.earlier.drain(..).rev() {
            self.table.set(value, bounds);
        }
    }

    /// Follows an instruction that takes no shortcut.
    pub fn record(&mut self, func: &Function, inst: &InstData) {
        self.table.record_inst(func, inst);
    }

    /// Assumes what an instruction's shortcut needs, unless that would often be false.
    pub fn allow(&mut self, func: &Function, Shortcut(op): Shortcut, inst: &InstData) -> bool {
        let args = &inst.args[..];
        let coarse = Bounds { floor: COARSE, ..Bounds::UNKNOWN };
        let result = match op.kind {
            Kind::Estimate(Estimate::Exp2) => {
                self.untested.push(Assumption { value: args[0], claim: Claim::CoarsePower });
                coarse
            }
            Kind::Estimate(Estimate::Rcp) => {
                self.untested.push(Assumption { value: args[0], claim: Claim::Moderate });
                Bounds { floor: -DIVISOR_RANGE - 1, ..Bounds::UNKNOWN }
            }
            Kind::Estimate(Estimate::Div | Estimate::QuickDiv) => {
                self.expect_floor(func, args[0], COARSE + DIVISOR_RANGE + 1);
                self.untested.push(Assumption { value: args[1], claim: Claim::Moderate });
                coarse
            }
            Kind::Estimate(_) | Kind::Min | Kind::Max => {
                args.iter().for_each(|&arg| self.expect_floor(func, arg, NORMAL));
                self.table.of_result(func, op, args)
            }
            _ if self.allow_arithmetic(func, op, args) => self.table.of_result(func, op, args),
            _ => return false,
        };
        self.table.set(inst.results[0], result);
        true
    }

    fn allow_arithmetic(&mut self, func: &Function, op: FloatOp, args: &[Value]) -> bool {
        if self.table.rules_out_subnormals(func, op, args) {
            return true;
        }
        let is_tiny = |&arg: &Value| self.table.get(func, arg).floor < COARSE;
        if args.iter().filter(|&&arg| func.as_const(arg).is_some()).any(is_tiny) {
            return false;
        }
        if op.kind == Kind::Add {
            args.iter().for_each(|&term| self.expect_addend(func, term));
            return true;
        }
        let floors = if op.kind == Kind::Mul {
            self.factor_floors(func, args, COARSE, |bounds| bounds.floor, 0)
        } else if func.as_const(args[2]).is_some()
            && self.table.of_result(func, op, args).floor >= NORMAL
        {
            [None; 2]
        } else {
            self.factor_floors(func, args, NORMAL, |bounds| bounds.grain, FRACTION_BITS)
        };
        if floors.into_iter().flatten().any(|floor| floor > RARE) {
            return false;
        }
        for (&factor, floor) in args.iter().zip(floors) {
            self.expect_floor(func, factor, floor.unwrap_or(NORMAL).max(NORMAL));
        }
        args[2..].iter().for_each(|&addend| self.expect_addend(func, addend));
        true
    }

    /// The floors that two factors need for the sum of their `measure`s to reach `total`. A floor
    /// assures a measure that is `margin` below it.
    fn factor_floors(
        &self,
        func: &Function,
        factors: &[Value],
        total: i32,
        measure: fn(Bounds) -> i32,
        margin: i32,
    ) -> [Option<i32>; 2] {
        let measures = [0, 1].map(|index| measure(self.table.get(func, factors[index])));
        // A constant, or a factor that has its half already, leaves the rest to the other.
        let is_fixed = |index: usize| func.as_const(factors[index]).is_some();
        let settled =
            (0..2).find(|&it| is_fixed(it)).or((0..2).find(|&it| measures[it] >= total / 2));
        [0, 1].map(|own| {
            let needed = settled.map_or(total / 2, |settled| total - measures[settled]);
            (settled != Some(own) && measures[own] < needed).then_some(needed + margin)
        })
    }

    /// Assumes that a value is a multiple of the least normal number.
    pub fn expect_addend(&mut self, func: &Function, value: Value) {
        if self.table.get(func, value).grain < NORMAL {
            self.expect_floor(func, value, COARSE);
        }
    }

    fn expect_floor(&mut self, func: &Function, value: Value, floor: i32) {
        let bounds = self.table.get(func, value);
        if bounds.floor < floor {
            self.untested.push(Assumption { value, claim: Claim::NotBelow(floor) });
            self.earlier.push((value, bounds));
            self.table.set(value, Bounds { floor, ..bounds });
        }
    }
}
