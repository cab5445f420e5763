//! `atom` and `red`. What devices have no instruction for is a loop around a compare-exchange.

use smallvec::smallvec;

use super::address::{Segment, is_in_window};
use super::float::{each_element, element_format};
use super::memory::Ordering;
use super::{Context, Family, Result, Ty, typed};
use crate::ir::float::{Kind, Mode};
use crate::ir::memory::{Access, AtomicOp, Space};
use crate::ir::{Builder, Op, Value, Values};

const TYPES: &[Ty] = {
    use Ty::*;
    &[B16, B32, B64, B128, U32, U64, S32, S64, F16, F16x2, Bf16, Bf16x2, F32, F64]
};

pub static FAMILY: Family = Family {
    title: "Atomics",
    entries: &[
        typed("atom", TYPES, atomic),
        typed("red", TYPES, atomic),
        typed("red.async", TYPES, |cx, ty| cx.counted_on_mbarrier(ty, atomic)),
    ],
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Update {
    Native(AtomicOp),
    Increment,
    Decrement,
    Float(Kind),
    /// A sum of f32s that keeps subnormals in every state space.
    ExactSum,
}

fn take_update(cx: &mut Context, ty: Ty) -> Result<Update> {
    use AtomicOp::*;
    use Update::{Decrement, ExactSum, Float, Increment, Native};
    let mut choices = match ty {
        Ty::B16 => vec![("cas", Native(CompareExchange))],
        Ty::B128 => vec![("cas", Native(CompareExchange)), ("exch", Native(Exchange))],
        Ty::B32 | Ty::B64 => {
            [("and", And), ("or", Or), ("xor", Xor), ("cas", CompareExchange), ("exch", Exchange)]
                .map(|(name, op)| (name, Native(op)))
                .into()
        }
        Ty::U32 | Ty::U64 => {
            vec![("add", Native(Add)), ("min", Native(MinU)), ("max", Native(MaxU))]
        }
        Ty::S32 | Ty::S64 => {
            vec![("add", Native(Add)), ("min", Native(MinS)), ("max", Native(MaxS))]
        }
        Ty::F32 if cx.take("noftz") => vec![("add", ExactSum)],
        Ty::F32 | Ty::F64 => vec![("add", Float(Kind::Add))],
        _ => {
            cx.expect("noftz")?;
            vec![("add", Float(Kind::Add)), ("min", Float(Kind::Min)), ("max", Float(Kind::Max))]
        }
    };
    if ty == Ty::U32 {
        choices.extend([("inc", Increment), ("dec", Decrement)]);
    }
    cx.require(&choices)
}

/// A vector is atomic element by element.
fn atomic(cx: &mut Context, ty: Ty) -> Result {
    let update = take_update(cx, ty)?;
    let ordering = cx.take_ordering(&["relaxed", "acquire", "release", "acq_rel"]);
    let ordering = ordering.unwrap_or_else(|| cx.take_relaxed());
    let segment = cx.take_segment();
    let lanes = if ty.is_float() { cx.take_vector() } else { 1 };
    let d = if cx.opcode() == "atom" { Some(cx.operand()?) } else { None };
    let [a, b] = cx.operands()?;
    let (segment, address) = cx.address(a, segment)?;
    if !segment.is_common() {
        return Err(cx.error("atomics work on global and shared memory"));
    }
    let mut operands = Vec::new();
    for element in cx.elements(b, lanes)?.iter() {
        operands.push(cx.read_parts(element, ty)?);
    }
    if update == Update::Native(AtomicOp::CompareExchange) {
        let c = cx.operand()?;
        operands[0].extend(cx.read_parts(c, ty)?);
    }
    cx.take_cache_hints()?;

    cx.fence(ordering.release);
    let olds = operands.iter().zip(0..).map(|(operands, index)| {
        let address = cx.displace(address, index * i64::from(ty.bytes()));
        Cell { segment, address, ordering, ty }.apply(cx, update, operands)
    });
    let olds: Vec<_> = olds.collect();
    cx.fence(ordering.acquire);
    let Some(d) = d else { return Ok(()) };
    let elements = cx.elements(d, lanes)?;
    elements.iter().zip(olds).try_for_each(|(element, old)| cx.write_parts(element, ty, &old))
}

/// The memory that an atomic changes.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub segment: Segment,
    pub address: Value,
    pub ordering: Ordering,
    pub ty: Ty,
}

impl Cell {
    fn access(self) -> Access {
        self.ordering.access(self.segment, self.ty.bytes() as usize)
    }

    /// Returns the old contents.
    pub fn apply(self, b: &mut Builder, update: Update, operands: &[Value]) -> Values {
        let operand = operands[0];
        let wraps_as_usual = b.func.as_const(operand) == Some(u32::MAX.into());
        let old = match update {
            Update::Native(op) => {
                return b
                    .inst(Op::Atomic(op, self.access()), &[&[self.address], operands].concat());
            }
            Update::Increment | Update::Decrement if wraps_as_usual => {
                let step = b.b32(if update == Update::Increment { 1 } else { -1 });
                b.atomic(AtomicOp::Add, self.access(), self.address, &[step])
            }
            Update::Increment => self.retry(b, |b, old| {
                let (is_below, next) = (b.lt_u(old, operand), b.add(old, 1));
                b.select(is_below, next, 0)
            }),
            Update::Decrement => self.retry(b, |b, old| {
                let previous = b.sub(old, 1);
                b.min_u(previous, operand)
            }),
            Update::ExactSum => self.add_float(b, Mode::Exact, operand),
            Update::Float(_) if self.ty == Ty::F32 => self.add_f32(b, operand),
            Update::Float(_) if self.ty == Ty::F64 => self.add_float(b, Mode::Exact, operand),
            Update::Float(kind) => {
                let op = element_format(self.ty).op(kind);
                self.retry(b, |b, old| {
                    each_element(b, self.ty, &[old, operand], |b, pair| b.float(op, pair))
                })
            }
        };
        smallvec![old]
    }

    /// Flushes subnormals in global memory, and keeps them in shared memory.
    fn add_f32(self, b: &mut Builder, operand: Value) -> Value {
        match self.segment {
            Segment::Generic => {
                let is_shared = is_in_window(b, self.address, Space::Shared);
                let shared =
                    Self { segment: Segment::Shared, address: b.low(self.address), ..self };
                let global = Self { segment: Segment::Global, ..self };
                b.if_else(
                    is_shared,
                    |b| smallvec![shared.add_f32(b, operand)],
                    |b| smallvec![global.add_f32(b, operand)],
                )[0]
            }
            Segment::Shared => self.add_float(b, Mode::Exact, operand),
            _ => self.add_float(b, Mode::Flush, operand),
        }
    }

    fn add_float(self, b: &mut Builder, mode: Mode, operand: Value) -> Value {
        b.atomic(AtomicOp::AddFloat(mode), self.access(), self.address, &[operand])
    }

    fn retry(self, b: &mut Builder, change: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
        b.update(self.access(), self.address, change)
    }
}
