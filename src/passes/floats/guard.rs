//! Hides operands from a driver's optimiser, behind an xor with a zero that it cannot know.
//!
//! Shader compilers contract, reassociate and cancel float operations unless finishing forbids it.
//! Such a rewrite must see where an operand comes from, or that it is a special constant.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::Device;
use super::bounds::{constant_exponent, layout_of};
use crate::ir::float::{Estimate, FloatOp, Format, Kind};
use crate::ir::{Binary, Builder, Def, Function, Input, Op, Type, Unary, Value};

/// What a driver can see of a value's origin, from the least harmful up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    #[default]
    Opaque,
    /// An fma, or a block parameter, which unrolling may show to be anything.
    Chain,
    /// Another rounded result, or a constant that has algebraic identities.
    Tempting,
    /// A narrowing conversion, which drivers cancel against a widening one even in finished code.
    Narrowed,
}

pub fn place(func: &mut Function, device: Device) {
    let mut origins = SecondaryMap::<Value, Origin>::new();
    Builder::rewrite(func, |b, _, inst| {
        let seen: Vec<_> = inst.args.iter().map(|&arg| origin(b.func, &origins, arg)).collect();
        let own = result_origin(b.func, inst.op, &inst.args, &seen);
        inst.results.iter().for_each(|&result| origins[result] = own);

        let Op::Float(op) = inst.op else { return None };
        let threshold = threshold(b.func, device, op, &inst.args);
        let mut args = inst.args.clone();
        for (index, arg) in args.iter_mut().enumerate() {
            let is_tempting = threshold.is_some_and(|threshold| seen[index] >= threshold);
            if is_tempting || has_identity(b.func, device, op, &inst.args, index) {
                *arg = hidden(b, *arg);
            }
        }
        (args != inst.args).then(|| {
            let result = b.float(op, &args);
            origins[result] = own;
            smallvec![result]
        })
    });
}

fn origin(func: &Function, origins: &SecondaryMap<Value, Origin>, value: Value) -> Origin {
    match func.def(value) {
        Def::Const(bits) => {
            let layout = layout_of(func, value);
            let is_normal =
                (layout.min_normal()..layout.infinity()).contains(&(bits & layout.nan()));
            if is_normal { Origin::Opaque } else { Origin::Tempting }
        }
        Def::Param(_) => Origin::Chain,
        Def::Result(_) => origins[value],
    }
}

fn result_origin(func: &Function, op: Op, args: &[Value], seen: &[Origin]) -> Origin {
    let variable = || {
        let variables = args.iter().zip(seen).filter(|(arg, _)| func.as_const(**arg).is_none());
        variables.map(|(_, &origin)| origin).max().unwrap_or_default()
    };
    match op {
        Op::Float(op) => match op.kind {
            Kind::Convert(from) if from.layout().precision() > op.format.layout().precision() => {
                Origin::Narrowed
            }
            Kind::Add | Kind::Mul | Kind::Convert(Format::F32) => Origin::Tempting,
            Kind::Estimate(Estimate::Rcp) => Origin::Tempting,
            Kind::Fma => Origin::Chain,
            Kind::Neg | Kind::Abs | Kind::Min | Kind::Max => variable(),
            _ => Origin::Opaque,
        },
        Op::Select => seen[1].max(seen[2]),
        // A negated chain can cancel against its own terms.
        Op::Binary(Binary::Xor) if variable() == Origin::Chain => Origin::Tempting,
        Op::Binary(Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::ShrU)
        | Op::Unary(Unary::Low | Unary::High)
        | Op::Pack => variable(),
        _ => Origin::Opaque,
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
        Kind::Convert(_) if device.target.finishing.is_some() => Some(Origin::Narrowed),
        _ if device.target.finishing.is_some() => None,
        // Nothing is gained by rewriting a chain of fmas, unless constants would fold.
        Kind::Fma if !has_constant(&args[..2], i32::MIN) => Some(Origin::Tempting),
        Kind::Add | Kind::Mul | Kind::Fma | Kind::Convert(_) | Kind::Compare(_) => {
            Some(Origin::Chain)
        }
        _ => None,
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
    if device.fast_math || !matches!(op.kind, Kind::Add | Kind::Mul | Kind::Fma) {
        return false;
    }
    let arg = args[index];
    let is_zero = func.as_const(arg).is_some() && constant_exponent(func, arg).is_none();
    let is_negation = |&other: &Value| match func.producer(other) {
        Some((Op::Binary(Binary::Xor), terms)) => terms[0] == arg,
        _ => false,
    };
    is_zero || (op.kind == Kind::Add && args.iter().any(is_negation))
}

fn hidden(b: &mut Builder, value: Value) -> Value {
    let zero = b.input(Input::Zero);
    let zero = if b.ty(value) == Type::B64 { b.zero_extend(zero) } else { zero };
    b.xor(value, zero)
}
