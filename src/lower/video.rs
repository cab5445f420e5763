//! The video instructions, on parts of words.
//!
//! Operands are extended to a type that holds every result exactly, and treated as signed from
//! then on: a B64 for the scalar instructions and a B32 for the SIMD ones.

use super::Ty::U32;
use super::compare::Relation;
use super::integer::absolute;
use super::lanes::Lane;
use super::logic::Excess;
use super::multiply::{WORDS, widen};
use super::{Context, Family, Result, Ty, typed};
use crate::ir::{Binary, Builder, Value};
use crate::syntax::Diagnostic;
use crate::syntax::ast::{Operand, OperandKind};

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
                // The manual's intermediate result has 34 bits.
                let shifted = b.binary(op, x, amount);
                let raised = b.shl(shifted, 64 - 34);
                b.shr_s(raised, 64 - 34)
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

fn shift(cx: &mut Context, ty: Ty, op: Binary) -> Result {
    let excess = Excess::take(cx)?;
    scalar(cx, ty, Operation::Shift(op, excess))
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

/// An operand, and the lanes that a selector on it names, lowest first: `r.b31` gives 1 and 3.
struct Selected<'a> {
    operand: Operand<'a>,
    lanes: Option<Vec<Lane>>,
}

impl<'a> Selected<'a> {
    fn new(operand: &Operand<'a>) -> Self {
        let OperandKind::Name { name, selector: Some(selector) } = operand.kind else {
            return Self { operand: operand.clone(), lanes: None };
        };
        let lanes = [('b', 8), ('h', 16)].into_iter().find_map(|(letter, bits)| {
            let digits = selector.strip_prefix(letter).filter(|digits| !digits.is_empty())?;
            digits.chars().rev().map(|c| Some(Lane { bits, index: c.to_digit(10)? })).collect()
        });
        let selector = lanes.is_none().then_some(selector);
        Self { operand: Operand { kind: OperandKind::Name { name, selector }, ..*operand }, lanes }
    }

    fn error(&self, wanted: &str) -> Diagnostic {
        Diagnostic::new(self.operand.span, format!("expected {wanted}"))
    }

    /// The one lane of a scalar instruction's operand.
    fn part(&self) -> Result<Lane> {
        match self.lanes.as_deref() {
            None => Ok(Lane::WORD),
            Some(&[lane]) if lane.index < 32 / lane.bits => Ok(lane),
            Some(_) => Err(self.error("one of `.b0` to `.b3`, `.h0` and `.h1`")),
        }
    }

    /// The number in that lane, as a B64.
    fn read_part(&self, cx: &mut Context<'a>, signed: bool) -> Result<Value> {
        let word = cx.read(&self.operand, U32)?;
        let part = self.part()?.extract(cx, word, signed);
        Ok(widen(cx, part, signed))
    }

    /// What feeds each lane of a SIMD instruction: which source, and which lane of it. With no
    /// selector these are the lanes of the operand's `own` source.
    fn feeds(&self, bits: u32, own: usize) -> Result<Vec<(usize, Lane)>> {
        let count = 32 / bits;
        let Some(lanes) = &self.lanes else {
            return Ok(Lane::all(bits).map(|lane| (own, lane)).collect());
        };
        let is_valid = |lane: &Lane| lane.bits == bits && lane.index < 2 * count;
        if lanes.len() != count as usize || !lanes.iter().all(is_valid) {
            return Err(self.error(&format!("a selector of {count} lanes below {}", 2 * count)));
        }
        let feed =
            |lane: &Lane| ((lane.index / count) as usize, Lane { bits, index: lane.index % count });
        Ok(lanes.iter().map(feed).collect())
    }

    /// The lanes that a SIMD instruction's destination takes.
    fn mask(&self, bits: u32) -> Result<Vec<Lane>> {
        let all: Vec<_> = Lane::all(bits).collect();
        let Some(lanes) = &self.lanes else { return Ok(all) };
        let ascends = lanes.is_sorted_by(|low, high| low.index < high.index);
        if !ascends || !lanes.iter().all(|lane| all.contains(lane)) {
            return Err(self.error(&format!("a mask of lanes below {}, highest first", all.len())));
        }
        Ok(lanes.clone())
    }
}

fn scalar(cx: &mut Context, b_ty: Ty, operation: Operation) -> Result {
    let signs = Signs::take(cx, b_ty, operation)?;
    let [d, a, b] = cx.operands()?.map(Selected::new);
    let (x, y) = (a.read_part(cx, signs.a)?, b.read_part(cx, signs.b)?);
    let (lane, mut result) = (d.part()?, operation.apply(cx, x, y));
    if signs.saturates {
        result = lane.saturate(cx, result, signs.d);
    }
    if lane != Lane::WORD {
        let (c, part) = (cx.source(U32)?, cx.low(result));
        result = lane.insert(cx, c, part);
    } else if let Some(second) = cx.choose(&[("add", ADD), ("min", MIN), ("max", MAX)]) {
        let c = cx.source(U32)?;
        let c = widen(cx, c, signs.d);
        result = second.apply(cx, result, c);
    }
    cx.write(&d.operand, U32, result)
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

/// The destination's type plays no part: the result is signed if anything that makes it is.
fn vmad(cx: &mut Context, b_ty: Ty) -> Result {
    let signs = Signs::take(cx, b_ty, ADD)?;
    let plus_one = cx.take("po");
    let scale = cx.choose(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
    let d = cx.operand()?;
    let [(a, minus_a), (b, minus_b), (c, minus_c)] =
        cx.operands()?.map(|operand| match &operand.kind {
            OperandKind::Minus(negated) => (&**negated, true),
            _ => (operand, false),
        });
    let minus_product = minus_a != minus_b;
    if u8::from(plus_one) + u8::from(minus_product) + u8::from(minus_c) > 1 {
        return Err(cx.error("`vmad` takes only one of `.po`, a negated product and a negated sum"));
    }
    let signed = signs.a || signs.b || minus_product || minus_c;
    let x = Selected::new(a).read_part(cx, signs.a)?;
    let y = Selected::new(b).read_part(cx, signs.b)?;
    let mut product = cx.mul(x, y);
    if signs.saturates && !signs.a && !signs.b {
        // A product this large saturates at any scale, and the sum then stays within an `.s64`.
        product = cx.min_u(product, 1_u64 << 62);
    }
    let c = cx.read(c, U32)?;
    let c = widen(cx, c, signed);
    let sum = match (minus_product, minus_c) {
        (true, _) => cx.sub(c, product),
        (_, true) => cx.sub(product, c),
        _ => cx.add(product, c),
    };
    let sum = cx.add(sum, plus_one);
    let mut result = cx.shr_s(sum, scale);
    if signs.saturates {
        result = Lane::WORD.saturate(cx, result, signed);
    }
    cx.write(d, U32, result)
}
