//! Native floating-point operations.

use naga::{BinaryOperator, Expression, MathFunction, Scalar, ScalarKind, UnaryOperator};

use super::builder::Expr;
use super::{Emitter, Exprs};
use crate::ir::Value;
use crate::ir::float::{Estimate, FloatOp, Format, Int, Kind, Relation, Rounding};

fn float_scalar(format: Format) -> Scalar {
    if format == Format::F64 { Scalar::F64 } else { Scalar::F32 }
}

fn int_scalar(int: Int) -> Scalar {
    let kind = if int.signed { ScalarKind::Sint } else { ScalarKind::Uint };
    Scalar { kind, width: (int.ty.bits() / 8) as u8 }
}

impl Emitter<'_> {
    pub(super) fn float(&mut self, op: FloatOp, args: &[Value]) -> Expr {
        let scalar = float_scalar(op.format);
        match (op.kind, op.format) {
            (Kind::Convert(from), to) => self.convert_float(from, to, args),
            (Kind::FromInt(int), _) => {
                let whole = self.value_as(args[0], int_scalar(int));
                self.b.convert(whole, scalar)
            }
            (Kind::ToInt(int), _) => {
                let number = self.value_as(args[0], scalar);
                self.b.convert(number, int_scalar(int))
            }
            (Kind::BareToInt(int), _) => {
                let name = if int.signed { "native_f32_to_i32" } else { "native_f32_to_u32" };
                let bits = self.bits(args[0]);
                self.call_stand_in(name, &[(bits, 1)], (Scalar::U32, 1))
            }
            (_, Format::F16x2) => {
                let pair = |&arg: &Value| {
                    let bits = self.bits(arg);
                    self.b.bitcast_vector(bits, Scalar::F16, 2)
                };
                let pairs: Exprs = args.iter().map(pair).collect();
                let result = self.float_arithmetic(op, &pairs);
                self.b.bitcast(result, Scalar::U32)
            }
            _ => {
                let mut numbers = Exprs::new();
                args.iter().for_each(|&arg| numbers.push(self.value_as(arg, scalar)));
                self.float_arithmetic(op, &numbers)
            }
        }
    }

    fn convert_float(&mut self, from: Format, to: Format, args: &[Value]) -> Expr {
        if from == Format::F16 {
            let bits = self.bits(args[0]);
            let pair = self.repack(MathFunction::Unpack2x16float, bits, Scalar::F32);
            return self.b.component(pair, 0);
        }
        let first = self.value_as(args[0], float_scalar(from));
        let second = match to {
            Format::F16 => self.b.constant(Scalar::F32, 0),
            Format::F16x2 => self.value_as(args[1], Scalar::F32),
            _ => return self.b.convert(first, float_scalar(to)),
        };
        let pair = self.b.compose(&[first, second]);
        self.repack(MathFunction::Pack2x16float, pair, Scalar::U32)
    }

    fn repack(&mut self, fun: MathFunction, value: Expr, result: Scalar) -> Expr {
        let math = Expression::Math { fun, arg: value.handle, arg1: None, arg2: None, arg3: None };
        self.b.expr(math, result, &[value])
    }

    fn float_arithmetic(&mut self, op: FloatOp, args: &[Expr]) -> Expr {
        let function = match op.kind {
            Kind::Add => return self.b.binary(BinaryOperator::Add, args[0], args[1]),
            Kind::Mul => return self.b.binary(BinaryOperator::Multiply, args[0], args[1]),
            Kind::Div => return self.b.binary(BinaryOperator::Divide, args[0], args[1]),
            Kind::Neg => return self.b.unary(UnaryOperator::Negate, args[0]),
            Kind::Compare(relation) => return self.relate(relation, args[0], args[1]),
            Kind::Estimate(Estimate::Rcp) => {
                let one = self.b.constant(Scalar::F32, 1f32.to_bits().into());
                return self.b.binary(BinaryOperator::Divide, one, args[0]);
            }
            Kind::Fma => MathFunction::Fma,
            Kind::Abs => MathFunction::Abs,
            Kind::Min => MathFunction::Min,
            Kind::Max => MathFunction::Max,
            Kind::Integral => match op.rounding {
                Rounding::Nearest => MathFunction::Round,
                Rounding::Zero => MathFunction::Trunc,
                Rounding::Down => MathFunction::Floor,
                Rounding::Up => MathFunction::Ceil,
            },
            Kind::Sqrt | Kind::Estimate(Estimate::Sqrt) => MathFunction::Sqrt,
            Kind::Estimate(Estimate::Rsqrt) => MathFunction::InverseSqrt,
            Kind::Estimate(Estimate::Exp2) => MathFunction::Exp2,
            Kind::Estimate(Estimate::Log2) => MathFunction::Log2,
            Kind::Estimate(Estimate::Sin) => MathFunction::Sin,
            Kind::Estimate(Estimate::Cos) => MathFunction::Cos,
            kind => unreachable!("the passes left {kind:?}"),
        };
        self.b.math(function, args)
    }

    fn relate(&mut self, relation: Relation, a: Expr, b: Expr) -> Expr {
        let operator = match relation {
            Relation::Eq => BinaryOperator::Equal,
            // Only SPIR-V's is false for a NaN, but unfinished code tests for those apart.
            Relation::Ne => BinaryOperator::NotEqual,
            Relation::Lt => BinaryOperator::Less,
            Relation::Le => BinaryOperator::LessEqual,
            Relation::Ordered => {
                let [a, b] = [a, b].map(|it| self.b.binary(BinaryOperator::Equal, it, it));
                return self.b.binary(BinaryOperator::LogicalAnd, a, b);
            }
        };
        self.b.binary(operator, a, b)
    }
}
