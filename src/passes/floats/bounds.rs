//! What is known of the magnitudes of F32 and F64 values, chiefly that many cannot be subnormal.

use rustc_hash::FxHashMap;

use crate::ir::float::{Estimate, FloatOp, Format, Kind, Layout, Mode};
use crate::ir::{Function, InstData, Op, Type, Value};

/// An exponent beyond every format's, and beyond them still when any of theirs is added.
const FAR: i32 = 1 << 14;

/// Exponents of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    /// A finite value is a multiple of this power.
    pub grain: i32,
    /// A value other than zero is at least this power.
    pub floor: i32,
    /// The value is at most this power. Only a bound beyond the format admits infinities and NaNs.
    pub ceiling: i32,
}

impl Bounds {
    pub const UNKNOWN: Self = Self::multiple_of(-FAR);

    pub const fn multiple_of(grain: i32) -> Self {
        Self { grain, floor: grain, ceiling: FAR }
    }

    fn of_constant(layout: Layout, bits: u64) -> Self {
        let magnitude = bits & layout.nan();
        let floor = layout.exponent_of(bits);
        if magnitude == 0 {
            Self { ceiling: floor, ..Self::multiple_of(FAR) }
        } else if magnitude >= layout.infinity() {
            Self::multiple_of(FAR)
        } else {
            let zeros = magnitude.trailing_zeros().min(layout.fraction_bits);
            let grain = floor - (layout.fraction_bits - zeros) as i32;
            Self { grain, floor, ceiling: floor + 1 }
        }
    }

    /// Of the product before it is rounded.
    pub fn times(self, other: Self) -> Self {
        Self {
            grain: self.grain + other.grain,
            floor: self.floor + other.floor,
            ceiling: self.ceiling + other.ceiling,
        }
    }

    fn either(self, other: Self) -> Self {
        Self {
            grain: self.grain.min(other.grain),
            floor: self.floor.min(other.floor),
            ceiling: self.ceiling.max(other.ceiling),
        }
    }

    /// Adds what follows from being a value of this layout.
    fn within(self, layout: Layout) -> Self {
        let fraction_bits = layout.fraction_bits as i32;
        let finest = layout.min_exponent() - fraction_bits;
        let grain = self.grain.max(self.floor - fraction_bits).clamp(finest, FAR);
        let overflows = self.ceiling > layout.max_exponent();
        let ceiling = if overflows { FAR } else { self.ceiling.max(finest) };
        Self { grain, floor: self.floor.clamp(grain, FAR), ceiling }
    }
}

/// The float with as many bits as this type.
pub fn format_of(ty: Type) -> Format {
    if ty == Type::B64 { Format::F64 } else { Format::F32 }
}

pub fn layout_of(func: &Function, value: Value) -> Layout {
    format_of(func.ty(value)).layout()
}

/// The exponent of a constant that is not zero.
pub fn constant_exponent(func: &Function, value: Value) -> Option<i32> {
    let layout = layout_of(func, value);
    let bits = func.as_const(value).filter(|bits| bits & layout.nan() != 0)?;
    Some(layout.exponent_of(bits))
}

/// The bounds of the values seen so far, each read as the float of its width.
#[derive(Default)]
pub struct Table(FxHashMap<Value, Bounds>);

impl Table {
    pub fn get(&self, func: &Function, value: Value) -> Bounds {
        let layout = layout_of(func, value);
        let bounds = match func.as_const(value) {
            Some(bits) => Bounds::of_constant(layout, bits),
            None => self.0.get(&value).copied().unwrap_or(Bounds::UNKNOWN),
        };
        bounds.within(layout)
    }

    pub fn set(&mut self, value: Value, bounds: Bounds) {
        self.0.insert(value, bounds);
    }

    pub fn record_inst(&mut self, func: &Function, inst: &InstData) {
        match (inst.op, &inst.args[..]) {
            (Op::Float(op), args) => self.record(func, op, args, inst.results[0]),
            (Op::Select, &[_, a, b]) => {
                self.set(inst.results[0], self.get(func, a).either(self.get(func, b)));
            }
            _ => {}
        }
    }

    /// Whether flushing subnormals would change nothing in a sum, a product or an fma.
    pub fn rules_out_subnormals(&self, func: &Function, op: FloatOp, args: &[Value]) -> bool {
        let is_normal = |bounds: Bounds| bounds.floor >= op.format.layout().min_exponent();
        // A sum that cannot underflow has a term that dwarfs any subnormal.
        is_normal(self.of_result(func, op, args))
            && (op.kind == Kind::Add || args.iter().all(|&arg| is_normal(self.get(func, arg))))
    }

    pub fn record(&mut self, func: &Function, op: FloatOp, args: &[Value], result: Value) {
        let gives_float = !matches!(op.kind, Kind::Compare(_) | Kind::ToInt(_));
        // An operand that comes back as the result keeps its own bounds.
        if gives_float && matches!(op.format, Format::F32 | Format::F64) && !args.contains(&result)
        {
            self.0.insert(result, self.of_result(func, op, args));
        }
    }

    pub fn of_result(&self, func: &Function, op: FloatOp, args: &[Value]) -> Bounds {
        let layout = op.format.layout();
        let arg = |index: usize| self.get(func, args[index]);
        // A term that could cancel a constant is near it, so has no bits far below it.
        let sum = |terms: Bounds, addends: &[Value], term_bits: i32| {
            let constant = addends.iter().find_map(|&addend| constant_exponent(func, addend));
            let grain = constant.map_or(-FAR, |exponent| exponent - term_bits - 2);
            Bounds { ceiling: terms.ceiling + 1, ..Bounds::multiple_of(terms.grain.max(grain)) }
        };
        let mut bounds = match op.kind {
            Kind::Add => sum(arg(0).either(arg(1)), args, layout.precision()),
            Kind::Mul => arg(0).times(arg(1)),
            Kind::Fma => {
                sum(arg(0).times(arg(1)).either(arg(2)), &args[2..], 2 * layout.precision())
            }
            Kind::Neg | Kind::Abs | Kind::Flush | Kind::Convert(Format::F32 | Format::F64) => {
                arg(0)
            }
            Kind::Min | Kind::Max => arg(0).either(arg(1)),
            Kind::Saturate => Bounds { ceiling: 0, ..arg(0).either(Bounds::multiple_of(0)) },
            Kind::Integral => Bounds::multiple_of(0),
            Kind::FromInt(int) => {
                Bounds { ceiling: int.ty.bits() as i32, ..Bounds::multiple_of(0) }
            }
            Kind::Convert(Format::F16) => Bounds::multiple_of(Layout::F16.exponent_of(1)),
            Kind::Sqrt | Kind::Estimate(Estimate::Sqrt | Estimate::Rsqrt) => {
                Bounds { floor: layout.exponent_of(1) / 2 - 1, ..Bounds::UNKNOWN }
            }
            _ => Bounds::UNKNOWN,
        };
        if op.mode == Mode::Flush || op.kind == Kind::Flush {
            bounds.floor = bounds.floor.max(layout.min_exponent());
        }
        bounds.within(layout)
    }
}
