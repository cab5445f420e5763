//! Hides operands from a driver's optimiser, behind an xor with a zero that it cannot know.
//!
//! Shader compilers contract, reassociate and cancel float operations unless finishing forbids it.
//! Such a rewrite must see where an operand comes from, or that it is a special constant.
//!
//! A driver that leaves chains of fmas alone needs few guards, since a sum is an fma with a hidden
//! one, and a product an fma with a hidden zero.

mod comparisons;
mod truths;

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::bounds::{constant_exponent, layout_of};
use super::{Device, negation_of};
use crate::ir::float::{Estimate, FloatOp, Format, Kind, Layout, Relation};
use crate::ir::{
    Binary, Builder, Def, Function, Input, Op, Type, Unary, Value, Values, copy_values,
};

/// What a driver can see of a value's origin, from the least harmful up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    #[default]
    Opaque,
    /// An fma, or a block parameter, which unrolling may show to be anything.
    Chain,
    /// Another rounded result, or a constant that has algebraic identities.
    Tempting,
    /// A subroutine's parameter, which inlining may show to be any of these, or zero.
    Unseen,
}

pub fn place(func: &mut Function, device: Device) {
    let may_widen = func.any_op(|op| match op {
        Op::Float(op) => op.kind == Kind::Convert(Format::F16),
        _ => matches!(op, Op::Invoke(_)),
    });
    place_after(func, device, Origin::Opaque, may_widen);
}

/// `arguments` is the most harmful origin that a caller may pass. A subroutine cannot read inputs,
/// so it takes the zero as a last parameter.
pub fn place_in_subroutine(body: &mut Function, device: Device, arguments: Origin) {
    place_after(body, device, arguments, true);
    let zero = body.add_param(body.entry, Type::B32);
    Builder::rewrite_where(
        body,
        |op| op == Op::Input(Input::Zero),
        |_, _, _| Some(smallvec![zero]),
    );
}

fn place_after(func: &mut Function, device: Device, arguments: Origin, may_widen_halves: bool) {
    let mut origins = func.value_table(Origin::Opaque);
    func.blocks[func.entry].params.iter().for_each(|&param| origins[param] = arguments);
    let may_need_guard = |op| shows_origin(op) || matches!(op, Op::Compare(_));
    Builder::rewrite_where(func, may_need_guard, |b, place, inst| {
        let origin_of = |func: &Function, value| origin(func, &origins, value);
        if let Op::Invoke(_) = inst.op {
            let zero = b.input(Input::Zero);
            b.func.insts[place].args.push(zero);
        }
        let exposed = match inst.op {
            Op::Select => comparisons::arm_of_choice(b.func, device, &inst.args),
            Op::Compare(_) => comparisons::bound_of_zero_test(b.func, device, &inst.args),
            Op::Binary(Binary::And) => infinite_mask(b.func, &inst.args),
            _ => None,
        };
        if let Some(index) = exposed {
            b.func.insts[place].args[index] = b.hidden_at_source(inst.args[index]);
        }
        let Op::Float(written) = inst.op else {
            let own = result_origin(b.func, inst.op, &inst.args, origin_of);
            inst.results.iter().for_each(|&result| origins[result] = own);
            return None;
        };
        let (op, mut args) = match as_fma(b, device, written, &inst.args, origin_of) {
            Some(args) => (FloatOp { kind: Kind::Fma, ..written }, args),
            None => (written, copy_values(&inst.args)),
        };
        let own = result_origin(b.func, Op::Float(op), &args, origin_of);
        let threshold = threshold(b.func, device, op, &args);
        let plain = copy_values(&args);
        for (index, arg) in args.iter_mut().enumerate() {
            let seen = origin_of(b.func, *arg);
            // A driver could take the hidden one that two sums share out of both.
            let is_shared = (written.kind, index) == (Kind::Add, 2) && seen >= Origin::Chain;
            let is_tempting = threshold.is_some_and(|threshold| seen >= threshold);
            if is_shared || is_tempting || has_identity(b.func, device, op, &plain, index) {
                *arg = b.hidden(*arg);
            }
        }
        if hides_result(device, op, may_widen_halves) {
            let result = b.float(op, &args);
            return Some(smallvec![b.hidden_at_source(result)]);
        }
        let rebuilt = (args != inst.args).then(|| b.float(op, &args));
        origins[rebuilt.unwrap_or(inst.results[0])] = own;
        rebuilt.map(|result| smallvec![result])
    });
    if !device.fast_math {
        truths::hide(func);
    }
}

/// In a shader that divides 64-bit integers, NVIDIA's compiler can change a mask that reads as an
/// infinity.
fn infinite_mask(func: &Function, args: &[Value]) -> Option<usize> {
    let is_infinite = |bits| bits & !Layout::F32.sign() == Layout::F32.infinity();
    args.iter()
        .position(|&arg| func.ty(arg) == Type::B32 && func.as_const(arg).is_some_and(is_infinite))
}

/// The operands of an fma that equals an f32 sum or product, where that spares guards.
fn as_fma(
    b: &mut Builder,
    device: Device,
    op: FloatOp,
    args: &[Value],
    origin_of: impl Fn(&Function, Value) -> Origin,
) -> Option<Values> {
    let is_guarded = device.target.finishing.is_none() && !device.fast_math;
    if !is_guarded || !device.keeps_chains(op.format) {
        return None;
    }
    let hidden_number = |b: &mut Builder, number: f32| {
        let bits = b.b32(number.to_bits());
        b.hidden(bits)
    };
    match (op.kind, args) {
        (Kind::Mul, &[x, y]) => Some(smallvec![x, y, hidden_number(b, -0.0)]),
        (Kind::Add, &[x, y]) => {
            let negated = |term| negation_of(b.func, op.format.layout(), term);
            // The factor is the better hidden term, and its negation costs nothing.
            let rank = |term| (negated(term).is_some(), origin_of(b.func, term) == Origin::Chain);
            let (term, addend) = if rank(x) >= rank(y) { (x, y) } else { (y, x) };
            let (factor, one) = negated(term).map_or((term, 1.0), |inner| (inner, -1.0));
            Some(smallvec![factor, hidden_number(b, one), addend])
        }
        _ => None,
    }
}

fn origin(func: &Function, origins: &SecondaryMap<Value, Origin>, value: Value) -> Origin {
    match func.def(value) {
        Def::Const(bits) if layout_of(func, value).is_normal(bits) => Origin::Opaque,
        Def::Const(_) => Origin::Tempting,
        Def::Param(block) if block != func.entry => Origin::Chain,
        _ => origins[value],
    }
}

/// Whether the result may be anything but [`Origin::Opaque`].
fn shows_origin(op: Op) -> bool {
    use Binary::{And, Or, Shl, ShrU, Xor};
    matches!(
        op,
        Op::Float(_)
            | Op::Invoke(_)
            | Op::Select
            | Op::Binary(And | Or | Xor | Shl | ShrU)
            | Op::Unary(Unary::Low | Unary::High)
            | Op::Pack
    )
}

fn result_origin(
    func: &Function,
    op: Op,
    args: &[Value],
    origin_of: impl Fn(&Function, Value) -> Origin,
) -> Origin {
    let variable = || {
        let variables = args.iter().filter(|&&arg| func.as_const(arg).is_none());
        variables.map(|&arg| origin_of(func, arg)).max().unwrap_or_default()
    };
    match op {
        Op::Float(op) => match op.kind {
            Kind::Add | Kind::Mul | Kind::Convert(Format::F32 | Format::F64) => Origin::Tempting,
            Kind::Estimate(Estimate::Rcp) => Origin::Tempting,
            Kind::Fma => Origin::Chain,
            Kind::Neg | Kind::Abs | Kind::Min | Kind::Max => variable(),
            _ => Origin::Opaque,
        },
        Op::Invoke(_) => Origin::Tempting,
        Op::Compare(_) => Origin::Opaque,
        Op::Select => origin_of(func, args[1]).max(origin_of(func, args[2])),
        // A negated chain can cancel against its own terms.
        Op::Binary(Binary::Xor) if variable() == Origin::Chain => Origin::Tempting,
        _ => variable(),
    }
}

/// The least origin that an operation's operands must not show.
fn threshold(func: &Function, device: Device, op: FloatOp, args: &[Value]) -> Option<Origin> {
    let has_constant = |args: &[Value], least: i32| {
        args.iter().any(|&arg| constant_exponent(func, arg).is_some_and(|it| it >= least))
    };
    // Only the hardware saturates. An optimiser takes the operand to be in range, whether it folds
    // a constant or cancels a conversion from an integer.
    if matches!(op.kind, Kind::BareToInt(_)) {
        return Some(Origin::Opaque);
    }
    if device.fast_math {
        // Adding a huge constant and taking it away is how libraries round to a whole number.
        // Without the guard they do not lose a bit or two but give nonsense.
        let rounds = op.kind == Kind::Add && has_constant(args, op.format.layout().precision() - 2);
        return (rounds && device.target.finishing.is_none()).then_some(Origin::Chain);
    }
    match op.kind {
        // lavapipe merges this with a conversion from an integer, and loses a rounding. It finds
        // the two through loops and memory as well.
        Kind::Convert(from) if [from, op.format].contains(&Format::F64) => Some(Origin::Opaque),
        Kind::Add | Kind::Mul | Kind::Fma if device.target.finishing.is_some() => {
            Some(Origin::Unseen)
        }
        _ if device.target.finishing.is_some() => None,
        // The probe does not show what a driver does where constants would fold.
        Kind::Fma if device.keeps_chains(op.format) && !has_constant(&args[..2], i32::MIN) => {
            Some(Origin::Tempting)
        }
        Kind::Add | Kind::Mul | Kind::Fma | Kind::Convert(_) | Kind::Compare(_) => {
            Some(Origin::Chain)
        }
        _ => None,
    }
}

/// Drivers cancel a conversion against its inverse, which they find through loops and memory too.
/// What is left neither rounds nor saturates, and keeps the sign of a zero.
fn hides_result(device: Device, op: FloatOp, may_widen_halves: bool) -> bool {
    match (op.kind, op.format) {
        (Kind::BareToInt(_), _) => true,
        (Kind::ToInt(_), _) => !device.fast_math,
        (Kind::Convert(_), Format::F16 | Format::F16x2) => may_widen_halves && !device.fast_math,
        _ => false,
    }
}

/// Whether an operand makes the operation look trivial: `x - x`, or `x + 0` and `x * 0`, which some
/// drivers simplify even in finished code.
fn has_identity(
    func: &Function,
    device: Device,
    op: FloatOp,
    args: &[Value],
    index: usize,
) -> bool {
    // A driver that rules out NaNs drops an infinite bound, and makes a clamp of two others.
    // Mesa takes a bound of -0 for +0, even in finished code.
    if matches!(op.kind, Kind::Min | Kind::Max) {
        let is_trusted =
            |bound| device.respects_specials(op.format) && bound != op.format.layout().sign();
        return func.as_const(args[index]).is_some_and(|bound| !is_trusted(bound));
    }
    let arg = args[index];
    let is_zero = func.as_const(arg).is_some() && constant_exponent(func, arg).is_none();
    if matches!(op.kind, Kind::Compare(relation) if relation != Relation::Ordered) {
        // LLVM compares with zero on the bits, which flushes nothing, and so `x` with `-x` too.
        let is_mirror = index == 0 && comparisons::differ_in_sign_alone(func, arg, args[1]);
        return !device.keeps_subnormals(op.format) && (is_zero || is_mirror);
    }
    if device.fast_math || !matches!(op.kind, Kind::Add | Kind::Mul | Kind::Fma) {
        return false;
    }
    let is_negation = |&other: &Value| match func.producer(other) {
        Some((Op::Binary(Binary::Xor), terms)) => terms[0] == arg,
        _ => false,
    };
    let is_unfinished_fma = op.kind == Kind::Fma && device.target.finishing.is_none();
    // A driver would round their product as it folds it.
    let has_constant_factors = (op.kind, index) == (Kind::Fma, 0)
        && args[..2].iter().all(|&it| func.as_const(it).is_some());
    is_zero
        || has_constant_factors
        || (op.kind == Kind::Add && args.iter().any(is_negation))
        || (is_unfinished_fma && simplifies_fma(func, op.format, args, index))
}

/// Whether an operand is a factor of one, which leaves a sum whose terms may cancel, or an addend
/// that is also a factor, which could be taken out of both terms.
fn simplifies_fma(func: &Function, format: Format, args: &[Value], index: usize) -> bool {
    let layout = format.layout();
    if index < 2 {
        return func.as_const(args[index]).is_some_and(|it| it & layout.nan() == layout.power(0));
    }
    let unsigned = |value| negation_of(func, layout, value).unwrap_or(value);
    let addends = match func.producer(unsigned(args[2])) {
        Some((Op::Select, &[_, first, second])) => [first, second],
        _ => [args[2]; 2],
    };
    args[..2].iter().any(|&factor| addends.map(unsigned).contains(&unsigned(factor)))
}
