//! Bitwise logic and shifts.

use std::sync::LazyLock;

use super::Ty::{B16, B32, B64, Pred, S16, S32, S64, U16, U32, U64};
use super::{Context, Family, Result, Ty, immediate, split_pair, typed};
use crate::ir::{Binary, Builder, Value};
use crate::syntax::Diagnostic;

const BITS: &[Ty] = &[B16, B32, B64];
const LOGICAL: &[Ty] = &[Pred, B16, B32, B64];

pub static FAMILY: Family = Family {
    title: "Logic and shifts",
    entries: &[
        typed("and", LOGICAL, |cx, ty| bitwise(cx, ty, Binary::And)),
        typed("or", LOGICAL, |cx, ty| bitwise(cx, ty, Binary::Or)),
        typed("xor", LOGICAL, |cx, ty| bitwise(cx, ty, Binary::Xor)),
        typed("not", LOGICAL, not),
        typed("cnot", BITS, cnot),
        typed("lop3", &[B32], lop3),
        typed("shl", BITS, |cx, ty| shift(cx, ty, Binary::Shl)),
        typed("shr", &[B16, B32, B64, U16, U32, U64, S16, S32, S64], |cx, ty| {
            shift(cx, ty, if ty.is_signed() { Binary::ShrS } else { Binary::ShrU })
        }),
        typed("shf", &[B32], shf),
    ],
};

fn bitwise(cx: &mut Context, ty: Ty, op: Binary) -> Result {
    let d = cx.operand()?;
    let [x, y] = cx.sources(ty)?;
    let result = cx.binary(op, x, y);
    cx.write(d, ty, result)
}

fn not(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let x = cx.source(ty)?;
    let result = cx.not(x);
    cx.write(d, ty, result)
}

fn cnot(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let x = cx.source(ty)?;
    let is_zero = cx.eq(x, 0);
    let result = cx.select32(is_zero, 1, 0);
    cx.write(d, ty, result)
}

fn shift(cx: &mut Context, ty: Ty, op: Binary) -> Result {
    let d = cx.operand()?;
    let (x, amount) = (cx.source(ty)?, cx.source(U32)?);
    let x = cx.extend(x, ty);
    let result = clamped_shift(cx, op, x, amount);
    cx.write(d, ty, result)
}

/// A shift as PTX has it: from the type's width upward, every bit is shifted out.
pub fn clamped_shift(b: &mut Builder, op: Binary, x: Value, amount: Value) -> Value {
    let last = b.ty(x).bits() - 1;
    if b.func.as_const(amount).is_some_and(|amount| amount <= last.into()) {
        return b.binary(op, x, amount);
    }
    if op == Binary::ShrS {
        let amount = b.min_u(amount, last);
        return b.shr_s(x, amount);
    }
    let (in_range, shifted) = (b.le_u(amount, last), b.binary(op, x, amount));
    b.select(in_range, shifted, 0)
}

/// What an instruction does with a count of bits above 31.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excess {
    Clamp,
    Wrap,
}

impl Excess {
    pub fn take(cx: &mut Context) -> Result<Self> {
        cx.require(&[("clamp", Self::Clamp), ("wrap", Self::Wrap)])
    }

    /// The count that is used, which is at most 32.
    pub fn limit(self, b: &mut Builder, count: Value) -> Value {
        match self {
            Self::Clamp => b.min_u(count, 32),
            Self::Wrap => b.and(count, 31),
        }
    }
}

/// Two 32-bit shifts and an or, which is the shape that drivers know as a rotate or a funnel.
fn shf(cx: &mut Context, ty: Ty) -> Result {
    let is_left = cx.require(&[("l", true), ("r", false)])?;
    let excess = Excess::take(cx)?;
    let d = cx.operand()?;
    let [low, high, amount] = cx.sources(ty)?;
    let (amount, width) = (excess.limit(cx, amount), cx.b32(32));
    let remainder = cx.sub(width, amount);
    let (up, down) = if is_left { (amount, remainder) } else { (remainder, amount) };
    let upper = clamped_shift(cx, Binary::Shl, high, up);
    let lower = clamped_shift(cx, Binary::ShrU, low, down);
    let result = cx.or(upper, lower);
    cx.write(d, ty, result)
}

fn lop3(cx: &mut Context, ty: Ty) -> Result {
    let combine = cx.choose(&[("and", Binary::And), ("or", Binary::Or)]);
    let destination = cx.operand()?;
    let inputs = cx.sources(ty)?;
    // A table written with `~` has ones above its low byte.
    let table = immediate(cx.operand()?)? as u8;
    let result = build_formula(cx, table, inputs);
    let Some(op) = combine else { return cx.write(destination, ty, result) };
    let (d, Some(p)) = split_pair(destination) else {
        return Err(Diagnostic::new(destination.span, "expected `d|p`"));
    };
    let (other, nonzero) = (cx.source(Pred)?, cx.ne(result, 0));
    let predicate = cx.binary(op, nonzero, other);
    cx.write(d, ty, result)?;
    cx.write(p, Pred, predicate)
}

/// The outermost step of a formula in three inputs. Its parts are named by their truth tables.
#[derive(Clone, Copy)]
enum Formula {
    Constant(i32),
    Input(usize),
    Not(u8),
    Binary(Binary, u8, u8),
}

/// A formula with the fewest operations for each truth table, found in order of size.
static FORMULAS: LazyLock<[Formula; 256]> = LazyLock::new(|| {
    let mut formulas = [None; 256];
    let mut by_size: Vec<Vec<u8>> = Vec::new();
    let mut candidates = vec![
        (0x00, Formula::Constant(0)),
        (0xff, Formula::Constant(-1)),
        (0xf0, Formula::Input(0)),
        (0xcc, Formula::Input(1)),
        (0xaa, Formula::Input(2)),
    ];
    while formulas.iter().any(Option::is_none) {
        let mut found = Vec::new();
        for (table, formula) in candidates.drain(..) {
            formulas[usize::from(table)].get_or_insert_with(|| {
                found.push(table);
                formula
            });
        }
        candidates.extend(found.iter().map(|&x: &u8| (!x, Formula::Not(x))));
        by_size.push(found);
        for (left, right) in by_size.iter().zip(by_size.iter().rev()) {
            for (x, y) in left.iter().flat_map(|&x| right.iter().map(move |&y| (x, y))) {
                let steps = [(x & y, Binary::And), (x | y, Binary::Or), (x ^ y, Binary::Xor)];
                candidates.extend(steps.map(|(table, op)| (table, Formula::Binary(op, x, y))));
            }
        }
    }
    formulas.map(|formula| formula.expect("the search ends when every table has a formula"))
});

fn build_formula(b: &mut Builder, table: u8, inputs: [Value; 3]) -> Value {
    match FORMULAS[usize::from(table)] {
        Formula::Constant(bits) => b.b32(bits),
        Formula::Input(index) => inputs[index],
        Formula::Not(x) => {
            let x = build_formula(b, x, inputs);
            b.not(x)
        }
        Formula::Binary(op, x, y) => {
            let (x, y) = (build_formula(b, x, inputs), build_formula(b, y, inputs));
            b.binary(op, x, y)
        }
    }
}
