//! Choices and tests of bits that a driver would turn into float operations, which may flush a
//! subnormal or change the sign of a zero.

use crate::ir::float::{FloatOp, Kind};
use crate::ir::{Binary, Function, Op, Value};
use crate::passes::floats::bounds::{format_of, layout_of};
use crate::passes::floats::{Device, negation_of, operand_of, signed_form_of};

/// How many logical operations may lie between a comparison and a choice.
const MAX_LOGIC: u32 = 2;

/// The operand to hide in a choice between the floats that it compares, which would become a minimum,
/// a maximum or a copy.
pub fn arm_of_choice(func: &Function, device: Device, args: &[Value]) -> Option<usize> {
    if device.fast_math || !compares(func, args[0], [args[1], args[2]], MAX_LOGIC) {
        return None;
    }
    let format = format_of(func.ty(args[1]));
    let may_flush = device.may_flush(format);
    // A clamp to a normal number is harmless where NaNs and subnormals pass through it.
    let is_exact = !may_flush && device.respects_specials(format);
    let is_exposed = |bits| !is_exact || !format.layout().is_normal(bits);
    let constant = (1..3).find(|&arm| func.as_const(args[arm]).is_some_and(is_exposed));
    constant.or(may_flush.then_some(1))
}

fn compares(func: &Function, condition: Value, [x, y]: [Value; 2], depth: u32) -> bool {
    let is = |a, b| differ_in_sign_alone(func, a, b);
    match func.producer(condition) {
        Some((Op::Float(_), &[a, b])) => (is(a, x) && is(b, y)) || (is(a, y) && is(b, x)),
        Some((Op::Unary(_) | Op::Binary(_), terms)) if depth > 0 => {
            terms.iter().any(|&term| compares(func, term, [x, y], depth - 1))
        }
        _ => false,
    }
}

/// The constant to hide in an integer comparison that asks whether all the bits but a sign are zero.
/// LLVM would ask whether the float is.
pub fn bound_of_zero_test(func: &Function, device: Device, args: &[Value]) -> Option<usize> {
    let bound = args.iter().position(|&arg| func.as_const(arg).is_some_and(|it| it <= 2))?;
    let tested = args[1 - bound];
    let drops_sign = operand_of(func, tested, Binary::Shl, 1).is_some()
        || signed_form_of(func, layout_of(func, tested), tested).is_some();
    (drops_sign && device.may_flush(format_of(func.ty(tested)))).then_some(bound)
}

pub fn differ_in_sign_alone(func: &Function, a: Value, b: Value) -> bool {
    without_sign(func, a) == without_sign(func, b)
}

fn without_sign(func: &Function, mut value: Value) -> Value {
    let layout = layout_of(func, value);
    let inner_of = |value| match func.producer(value)? {
        (Op::Float(FloatOp { kind: Kind::Neg | Kind::Abs, .. }), &[inner]) => Some(inner),
        _ => negation_of(func, layout, value).or_else(|| signed_form_of(func, layout, value)),
    };
    while let Some(inner) = inner_of(value) {
        value = inner;
    }
    value
}
