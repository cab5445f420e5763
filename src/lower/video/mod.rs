//! The video instructions, on parts of words.
//!
//! Operands are extended to a type that holds every result exactly, and treated as signed from
//! then on: a B64 for the scalar instructions and a B32 for the SIMD ones.

mod scalar;
mod selector;

use scalar::{scalar, shift, vmad};
use selector::Selected;

use super::Ty::U32;
use super::compare::Relation;
use super::integer::absolute;
use super::logic::Excess;
use super::multiply::WORDS;
use super::{Context, Family, Result, Ty, typed};
use crate::ir::{Binary, Builder, Value};

use Operation::{Average, Distance, Plain};

const ADD: Operation = Plain(Binary::Add);
const SUB: Operation = Plain(Binary::Sub);
const MIN: Operation = Plain(Binary::MinS);
const MAX: Operation = Plain(Binary::MaxS);

pub static FAMILY: Family = Family {
    title: "Video",
    entries: &[
        typed("vadd", WORDS, |cx, ty| scalar(cx, ty, ADD)),
        typed("vsub", WORDS, |cx, ty| scalar(cx, ty, SUB)),
        typed("vabsdiff", WORDS, |cx, ty| scalar(cx, ty, Distance)),
        typed("vmin", WORDS, |cx, ty| scalar(cx, ty, MIN)),
        typed("vmax", WORDS, |cx, ty| scalar(cx, ty, MAX)),
        typed("vshl", &[U32], |cx, ty| shift(cx, ty, Binary::Shl)),
        typed("vshr", &[U32], |cx, ty| shift(cx, ty, Binary::ShrS)),
        typed("vset", WORDS, |cx, ty| comparison(cx).and_then(|test| scalar(cx, ty, test))),
        typed("vmad", WORDS, vmad),
        typed("vadd2", WORDS, |cx, ty| simd(cx, ty, 16, ADD)),
        typed("vsub2", WORDS, |cx, ty| simd(cx, ty, 16, SUB)),
        typed("vavrg2", WORDS, |cx, ty| simd(cx, ty, 16, Average)),
        typed("vabsdiff2", WORDS, |cx, ty| simd(cx, ty, 16, Distance)),
        typed("vmin2", WORDS, |cx, ty| simd(cx, ty, 16, MIN)),
        typed("vmax2", WORDS, |cx, ty| simd(cx, ty, 16, MAX)),
        typed("vset2", WORDS, |cx, ty| comparison(cx).and_then(|test| simd(cx, ty, 16, test))),
        typed("vadd4", WORDS, |cx, ty| simd(cx, ty, 8, ADD)),
        typed("vsub4", WORDS, |cx, ty| simd(cx, ty, 8, SUB)),
        typed("vavrg4", WORDS, |cx, ty| simd(cx, ty, 8, Average)),
        typed("vabsdiff4", WORDS, |cx, ty| simd(cx, ty, 8, Distance)),
        typed("vmin4", WORDS, |cx, ty| simd(cx, ty, 8, MIN)),
        typed("vmax4", WORDS, |cx, ty| simd(cx, ty, 8, MAX)),
        typed("vset4", WORDS, |cx, ty| comparison(cx).and_then(|test| simd(cx, ty, 8, test))),
    ],
};

#[derive(Clone, Copy)]
enum Operation {
    Plain(Binary),
    Distance,
    /// Halves round away from zero.
    Average,
    Shift(Binary, Excess),
    Compare(Relation),
}

impl Operation {
    fn apply(self, b: &mut Builder, x: Value, y: Value) -> Value {
        match self {
            Self::Plain(op) => b.binary(op, x, y),
            Self::Distance => {
                let difference = b.sub(x, y);
                absolute(b, difference)
            }
            Self::Average => {
                let sum = b.add(x, y);
                let (is_negative, raised) = (b.lt_s(sum, 0), b.add(sum, 1));
                let rounded = b.select(is_negative, sum, raised);
                b.shr_s(rounded, 1)
            }
            Self::Shift(op, excess) => {
                let amount = b.low(y);
                let amount = excess.limit(b, amount);
                b.binary(op, x, amount)
            }
            Self::Compare(relation) => {
                let (holds, one) = (relation.holds(b, x, y, true), b.like(x, 1));
                b.select(holds, one, 0)
            }
        }
    }
}

fn comparison(cx: &mut Context) -> Result<Operation> {
    cx.require(Relation::NAMES).map(Operation::Compare)
}

/// Which of an instruction's operands are signed, and whether its result is clamped.
struct Signs {
    d: bool,
    a: bool,
    b: bool,
    saturates: bool,
}

impl Signs {
    /// A comparison names no type for its result, which is unsigned.
    fn take(cx: &mut Context, b_ty: Ty, operation: Operation) -> Result<Self> {
        let compares = matches!(operation, Operation::Compare(_));
        let d = !compares && cx.take_type(WORDS)?.is_signed();
        let a = cx.take_type(WORDS)?.is_signed();
        Ok(Self { d, a, b: b_ty.is_signed(), saturates: !compares && cx.take("sat") })
    }
}

fn simd(cx: &mut Context, b_ty: Ty, bits: u32, operation: Operation) -> Result {
    let signs = Signs::take(cx, b_ty, operation)?;
    let accumulates = !signs.saturates && cx.take("add");
    let [d, a, b] = cx.operands()?.map(Selected::new);
    let words = [cx.read(&a.operand, U32)?, cx.read(&b.operand, U32)?];
    let sides = [(a.feeds(bits, 0)?, signs.a), (b.feeds(bits, 1)?, signs.b)];
    let mut result = cx.source(U32)?;
    for lane in d.mask(bits)? {
        let [x, y] = sides.each_ref().map(|(feeds, signed)| {
            let (word, from) = feeds[lane.index as usize];
            from.extract(cx, words[word], *signed)
        });
        let mut value = operation.apply(cx, x, y);
        if signs.saturates {
            value = lane.saturate(cx, value, signs.d);
        }
        result = if accumulates { cx.add(result, value) } else { lane.insert(cx, result, value) };
    }
    cx.write(&d.operand, U32, result)
}
