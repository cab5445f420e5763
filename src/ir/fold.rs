//! The value of an operation on constants.

use super::{Binary, Compare, Function, Op, Type, Unary, Value};

/// `ty` is the type of the first argument. Where the IR leaves a result open, this gives zero.
pub fn evaluate(op: Op, ty: Type, args: &[u64]) -> Option<u64> {
    match (op, args) {
        (Op::Unary(op), &[a]) => Some(unary(op, ty, a)),
        (Op::Binary(op), &[a, b]) => Some(binary(op, ty, a, b)),
        (Op::Compare(op), &[a, b]) => Some(compare(op, ty, a, b).into()),
        (Op::Select, &[condition, a, b]) => Some(if condition != 0 { a } else { b }),
        (Op::Pack, &[low, high]) => Some(low | high << 32),
        (Op::Float(op), _) => op.fold(args),
        _ => None,
    }
}

/// The value of an operation, if `value_of` knows all its arguments.
pub fn evaluate_known(
    func: &Function,
    op: Op,
    args: &[Value],
    value_of: impl Fn(Value) -> Option<u64>,
) -> Option<u64> {
    // Nothing that folds takes more.
    let mut bits = [0; 3];
    let bits = bits.get_mut(..args.len())?;
    for (bits, &arg) in bits.iter_mut().zip(args) {
        *bits = value_of(arg)?;
    }
    evaluate(op, func.ty(*args.first()?), bits)
}

fn unary(op: Unary, ty: Type, a: u64) -> u64 {
    let word = a as u32;
    match op {
        Unary::Not => !a & ty.mask(),
        Unary::CountOnes => word.count_ones().into(),
        Unary::LeadingZeros => word.leading_zeros().into(),
        Unary::ReverseBits => word.reverse_bits().into(),
        Unary::ZeroExtend | Unary::Low => word.into(),
        Unary::SignExtend => ty.signed(a) as u64,
        Unary::High => a >> 32,
    }
}

/// Whether the IR leaves the result open for this second argument.
pub fn is_undefined(op: Binary, ty: Type, b: u64) -> bool {
    match op {
        Binary::DivU | Binary::DivS | Binary::RemU | Binary::RemS => b == 0,
        _ => op.is_shift() && b >= ty.bits().into(),
    }
}

pub fn binary(op: Binary, ty: Type, a: u64, b: u64) -> u64 {
    let (signed_a, signed_b) = (ty.signed(a), ty.signed(b));
    let bits = match op {
        _ if is_undefined(op, ty, b) => 0,
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::DivU => a / b,
        Binary::DivS => signed_a.wrapping_div(signed_b) as u64,
        Binary::RemU => a % b,
        Binary::RemS => signed_a.wrapping_rem(signed_b) as u64,
        Binary::MinU => a.min(b),
        Binary::MinS => signed_a.min(signed_b) as u64,
        Binary::MaxU => a.max(b),
        Binary::MaxS => signed_a.max(signed_b) as u64,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << b,
        Binary::ShrU => a >> b,
        Binary::ShrS => (signed_a >> b) as u64,
    };
    bits & ty.mask()
}

pub fn compare(op: Compare, ty: Type, a: u64, b: u64) -> bool {
    match op {
        Compare::Eq => a == b,
        Compare::Ne => a != b,
        Compare::LtU => a < b,
        Compare::LtS => ty.signed(a) < ty.signed(b),
        Compare::LeU => a <= b,
        Compare::LeS => ty.signed(a) <= ty.signed(b),
    }
}

/// The comparison of `b` with `a` that holds exactly when `op` of `a` with `b` does not.
pub fn opposite(op: Compare) -> Compare {
    match op {
        Compare::Eq => Compare::Ne,
        Compare::Ne => Compare::Eq,
        Compare::LtU => Compare::LeU,
        Compare::LtS => Compare::LeS,
        Compare::LeU => Compare::LtU,
        Compare::LeS => Compare::LtS,
    }
}
