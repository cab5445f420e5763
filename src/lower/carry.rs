//! Extended-precision arithmetic, through the carry flag.
//!
//! NVIDIA's hardware subtracts by adding the complement, so after a subtraction the flag is set
//! when there was *no* borrow. The manual does not show this, but big-number libraries read the
//! flag with `addc` after `sub.cc`, and rely on it.

use super::Ty::{S32, S64, U32, U64};
use super::multiply::{HALVES, product};
use super::{Context, Family, Result, Ty, typed};
use crate::ir::Value;

const TYPES: &[Ty] = &[U32, S32, U64, S64];

pub static FAMILY: Family = Family {
    title: "Extended precision",
    entries: &[
        typed("add.cc", TYPES, |cx, ty| first(cx, ty, Terms::Sum)),
        typed("sub.cc", TYPES, |cx, ty| first(cx, ty, Terms::Difference)),
        typed("mad.cc", TYPES, |cx, ty| first(cx, ty, Terms::Product)),
        typed("addc", TYPES, |cx, ty| later(cx, ty, Terms::Sum)),
        typed("subc", TYPES, |cx, ty| later(cx, ty, Terms::Difference)),
        typed("madc", TYPES, |cx, ty| later(cx, ty, Terms::Product)),
    ],
};

/// How an instruction's operands become the two terms of an addition.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Terms {
    Sum,
    Difference,
    Product,
}

impl Terms {
    fn read(self, cx: &mut Context, ty: Ty) -> Result<[Value; 2]> {
        if self != Self::Product {
            return cx.sources(ty);
        }
        let part = cx.require(HALVES)?;
        Ok([product(cx, ty, part)?, cx.source(ty)?])
    }
}

/// The start of a chain, which only writes the flag.
fn first(cx: &mut Context, ty: Ty, terms: Terms) -> Result {
    let d = cx.operand()?;
    let [x, y] = terms.read(cx, ty)?;
    let (result, carry) = if terms == Terms::Difference {
        (cx.sub(x, y), cx.ge_u(x, y))
    } else {
        let sum = cx.add(x, y);
        (sum, cx.lt_u(sum, x))
    };
    let flag = cx.carry;
    cx.set(flag, carry);
    cx.write(d, ty, result)
}

/// A later link, which reads the flag, and with `.cc` writes it.
fn later(cx: &mut Context, ty: Ty, terms: Terms) -> Result {
    let d = cx.operand()?;
    let [x, y] = terms.read(cx, ty)?;
    let y = if terms == Terms::Difference { cx.not(y) } else { y };
    let flag = cx.carry;
    let (carry_in, one) = (cx.get(flag), cx.like(x, 1));
    let carry_in = cx.select(carry_in, one, 0);
    let partial = cx.add(x, y);
    let sum = cx.add(partial, carry_in);
    if cx.take("cc") {
        let (from_terms, from_carry) = (cx.lt_u(partial, x), cx.lt_u(sum, partial));
        let carry = cx.or(from_terms, from_carry);
        cx.set(flag, carry);
    }
    cx.write(d, ty, sum)
}
