//! 64-bit integers as pairs of words, for devices that have no such type.
//!
//! This works on the finished naga module, so that it serves the routines from `shaders/` as well as
//! the kernel. The types become `vec2<u32>`, on which moves, selections and bitwise operations mean
//! what they did. Every other expression becomes the result of a call into `shaders/pairs.wgsl`, and
//! keeps its handle.

use naga::valid::{Capabilities, FunctionInfo, ValidationFlags, Validator};
use naga::{
    Arena, BinaryOperator, Block, Constant, Expression, Function, Handle, Literal, MathFunction,
    Module, Range, Scalar, ScalarKind, Span, Statement, SwizzleComponent, TypeInner, VectorSize,
};
use rustc_hash::FxHashMap;

use super::library::Importer;

const PREFIX: &str = "pair_";
const PAIR: TypeInner = TypeInner::Vector { size: VectorSize::Bi, scalar: Scalar::U32 };

/// The functions of `shaders/pairs.wgsl` in a module.
pub(super) struct Pairs(FxHashMap<&'static str, Handle<Function>>);

/// What takes the place of an expression.
enum Replacement {
    Constant(u64),
    Expression(Expression),
    Call(Handle<Function>, Vec<Handle<Expression>>),
}

type Plan = FxHashMap<Handle<Expression>, Replacement>;

fn is_wide(scalar: Scalar) -> bool {
    scalar == Scalar::U64 || scalar == Scalar::I64
}

impl Pairs {
    /// This comes before any other function, since naga wants callees ahead of their callers.
    pub fn import(library: &mut Importer, module: &mut Module) -> Self {
        let names = Importer::names(PREFIX).map(|name| (name, &name[PREFIX.len()..]));
        Self(names.map(|(name, short)| (short, library.import(name, module))).collect())
    }

    /// Leaves no 64-bit integer in the module.
    pub fn split(&self, module: &mut Module) {
        let mut validator = Validator::new(ValidationFlags::empty(), Capabilities::all());
        let info = validator.validate(module).expect("every expression has a type");
        let routines = module.functions.iter().map(|(handle, it)| (it, &info[handle]));
        let entry_point = (&module.entry_points[0].function, info.get_entry_point(0));
        let functions = routines.chain([entry_point]);
        let plans: Vec<_> = functions.map(|(it, info)| self.plan(module, it, info)).collect();

        let wide = module.types.iter().filter_map(|(handle, ty)| match ty.inner {
            TypeInner::Scalar(scalar) if is_wide(scalar) => Some(handle),
            _ => None,
        });
        for handle in wide.collect::<Vec<_>>() {
            // Types are a set, so each needs a name of its own.
            let name = Some(format!("Pair{}", handle.index()));
            module.types.replace(handle, naga::Type { name, inner: PAIR });
        }

        let Module { types, constants, global_expressions, functions, entry_points, .. } = module;
        let ty = types.insert(naga::Type { name: None, inner: PAIR }, Span::UNDEFINED);
        let mut constant = |bits: u64| {
            let mut append = |it| global_expressions.append(it, Span::UNDEFINED);
            let words = [bits as u32, (bits >> 32) as u32].map(Literal::U32);
            let components = words.map(|word| append(Expression::Literal(word))).into();
            let init = append(Expression::Compose { ty, components });
            constants.append(Constant { name: None, ty, init }, Span::UNDEFINED)
        };
        let functions = functions.iter_mut().map(|(_, function)| function);
        for (function, plan) in functions.chain([&mut entry_points[0].function]).zip(plans) {
            insert_calls(&mut function.body, &plan);
            replace(&mut function.expressions, plan, &mut constant);
        }
        naga::compact::compact(module, naga::compact::KeepUnused::No);
    }

    fn plan(&self, module: &Module, function: &Function, info: &FunctionInfo) -> Plan {
        let scalar_of = |it: Handle<Expression>| match *info[it].ty.inner_with(&module.types) {
            TypeInner::Scalar(scalar) => Some(scalar),
            _ => None,
        };
        let replacement = |(handle, expression)| {
            let gives_wide = scalar_of(handle).is_some_and(is_wide);
            Some((handle, self.replacement(expression, gives_wide, scalar_of)?))
        };
        function.expressions.iter().filter_map(replacement).collect()
    }

    fn replacement(
        &self,
        expression: &Expression,
        gives_wide: bool,
        scalar_of: impl Fn(Handle<Expression>) -> Option<Scalar>,
    ) -> Option<Replacement> {
        let call = |name: &str, args: &[_]| Replacement::Call(self.0[name], args.to_vec());
        let takes_wide = |operand| scalar_of(operand).is_some_and(is_wide);
        let by_sign = |name: &str, args: &[Handle<Expression>]| {
            let is_signed = scalar_of(args[0]).is_some_and(|it| it.kind == ScalarKind::Sint);
            call(&format!("{name}_{}", if is_signed { "signed" } else { "unsigned" }), args)
        };
        let unchanged = |vector| {
            let (size, pattern) = (VectorSize::Bi, SwizzleComponent::XYZW);
            Replacement::Expression(Expression::Swizzle { size, vector, pattern })
        };
        Some(match *expression {
            Expression::Literal(Literal::U64(bits)) => Replacement::Constant(bits),
            Expression::Literal(Literal::I64(bits)) => Replacement::Constant(bits.cast_unsigned()),
            Expression::Bitcast { expr, .. } if gives_wide || takes_wide(expr) => unchanged(expr),
            Expression::As { expr, target } if takes_wide(expr) => match target {
                Scalar::U64 | Scalar::I64 => unchanged(expr),
                Scalar::U32 => {
                    Replacement::Expression(Expression::AccessIndex { base: expr, index: 0 })
                }
                _ => unreachable!("no pair converts to {target:?}"),
            },
            Expression::As { expr, .. } if gives_wide => match scalar_of(expr) {
                Some(Scalar::BOOL) => call("from_bool", &[expr]),
                _ => by_sign("from", &[expr]),
            },
            Expression::Math { fun, arg, arg1, .. } if gives_wide => match (fun, arg1) {
                (MathFunction::Abs, _) => call("abs", &[arg]),
                (MathFunction::Min, Some(other)) => by_sign("min", &[arg, other]),
                (MathFunction::Max, Some(other)) => by_sign("max", &[arg, other]),
                _ => unreachable!("pairs have no {fun:?}"),
            },
            Expression::Binary { op, left, right } if takes_wide(left) => match op {
                BinaryOperator::Add => call("add", &[left, right]),
                BinaryOperator::Subtract => call("subtract", &[left, right]),
                BinaryOperator::Multiply => call("multiply", &[left, right]),
                BinaryOperator::Divide => by_sign("divide", &[left, right]),
                BinaryOperator::Modulo => by_sign("remainder", &[left, right]),
                BinaryOperator::Equal => call("equal", &[left, right]),
                BinaryOperator::NotEqual => call("not_equal", &[left, right]),
                BinaryOperator::Less => by_sign("less", &[left, right]),
                BinaryOperator::LessEqual => by_sign("at_most", &[left, right]),
                BinaryOperator::Greater => by_sign("less", &[right, left]),
                BinaryOperator::GreaterEqual => by_sign("at_most", &[right, left]),
                BinaryOperator::ShiftLeft => call("shift_left", &[left, right]),
                BinaryOperator::ShiftRight => by_sign("shift_right", &[left, right]),
                _ => return None,
            },
            _ => return None,
        })
    }
}

fn replace(
    expressions: &mut Arena<Expression>,
    mut plan: Plan,
    constant: &mut impl FnMut(u64) -> Handle<Constant>,
) {
    for (handle, expression) in expressions.iter_mut() {
        *expression = match plan.remove(&handle) {
            Some(Replacement::Constant(bits)) => Expression::Constant(constant(bits)),
            Some(Replacement::Expression(new)) => new,
            Some(Replacement::Call(function, _)) => Expression::CallResult(function),
            None => continue,
        };
    }
}

/// Puts each call where its expression was evaluated.
fn insert_calls(block: &mut Block, plan: &Plan) {
    for (mut statement, span) in std::mem::take(block).span_into_iter() {
        if let Statement::Emit(range) = statement {
            let statements = range.map(|handle| match plan.get(&handle) {
                Some(Replacement::Call(function, arguments)) => Statement::Call {
                    function: *function,
                    arguments: arguments.clone(),
                    result: Some(handle),
                },
                _ => Statement::Emit(Range::new_from_bounds(handle, handle)),
            });
            statements.for_each(|it| block.push(it, span));
        } else {
            super::library::inner_blocks(&mut statement).for_each(|it| insert_calls(it, plan));
            block.push(statement, span);
        }
    }
}
