//! Builds one entry point, and hides naga's rules about when expressions are emitted.

use naga::{
    BinaryOperator, Block, Expression, Handle, Literal, MathFunction, Scalar, ScalarKind, Span,
    Statement, TypeInner, UnaryOperator, VectorSize,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::{ENTRY_POINT, Exprs};

/// The text back ends inline each expression that has one use, and their compilers limit nesting.
const MAX_INLINE_DEPTH: u8 = 24;

/// An expression, with its scalar type or that of its components.
#[derive(Clone, Copy, Debug)]
pub(super) struct Expr {
    pub handle: Handle<Expression>,
    pub scalar: Scalar,
    depth: u8,
}

#[derive(Default)]
pub(super) struct Builder {
    pub module: naga::Module,
    pub function: naga::Function,
    block: Block,
    /// The first expression that no `Emit` statement covers yet.
    unemitted: usize,
    constants: FxHashMap<(Scalar, u64), Handle<Expression>>,
    /// Each cast names a type, and naga's own lookup is slow.
    vector_types: Vec<((Scalar, usize), Handle<naga::Type>)>,
}

impl Builder {
    pub fn finish(mut self, threads: u32) -> naga::Module {
        self.flush();
        self.function.body = self.block;
        self.module.entry_points.push(naga::EntryPoint {
            name: ENTRY_POINT.into(),
            stage: naga::ShaderStage::Compute,
            early_depth_test: None,
            workgroup_size: [threads, 1, 1],
            workgroup_size_overrides: None,
            function: self.function,
            mesh_info: None,
            task_payload: None,
            incoming_ray_payload: None,
        });
        self.module
    }

    /// Starts another function, and returns what [`Self::close_function`] goes back to.
    pub fn open_function(&mut self) -> Self {
        let module = std::mem::take(&mut self.module);
        std::mem::replace(self, Self { module, ..Self::default() })
    }

    pub fn close_function(
        &mut self,
        outer: Self,
        name: &str,
        results: &[Expr],
    ) -> Handle<naga::Function> {
        let value = (!results.is_empty()).then(|| self.compose(results));
        self.statement(Statement::Return { value: value.map(|it| it.handle) });
        let ty = value.map(|it| self.vector_ty(it.scalar, results.len()));
        let Self { module, function, block: body, .. } = std::mem::replace(self, outer);
        let (name, result) =
            (Some(name.into()), ty.map(|ty| naga::FunctionResult { ty, binding: None }));
        self.module = module;
        self.module
            .functions
            .append(naga::Function { name, result, body, ..function }, Span::UNDEFINED)
    }

    pub fn ty(&mut self, inner: TypeInner) -> Handle<naga::Type> {
        self.module.types.insert(naga::Type { name: None, inner }, Span::UNDEFINED)
    }

    /// A scalar for a count of one, else a vector.
    pub fn vector_ty(&mut self, scalar: Scalar, count: usize) -> Handle<naga::Type> {
        if let Some(&(_, ty)) = self.vector_types.iter().find(|it| it.0 == (scalar, count)) {
            return ty;
        }
        let ty = self.ty(match count {
            1 => TypeInner::Scalar(scalar),
            2 => TypeInner::Vector { size: VectorSize::Bi, scalar },
            3 => TypeInner::Vector { size: VectorSize::Tri, scalar },
            _ => TypeInner::Vector { size: VectorSize::Quad, scalar },
        });
        self.vector_types.push(((scalar, count), ty));
        ty
    }

    fn flush(&mut self) {
        let expressions = &self.function.expressions;
        if self.unemitted < expressions.len() {
            self.block
                .push(Statement::Emit(expressions.range_from(self.unemitted)), Span::UNDEFINED);
            self.unemitted = expressions.len();
        }
    }

    /// Adds an expression that is evaluated here.
    pub fn append(&mut self, expression: Expression) -> Handle<Expression> {
        self.function.expressions.append(expression, Span::UNDEFINED)
    }

    /// Adds an expression that no `Emit` may cover: a literal, a variable or a statement's result.
    pub fn declare(&mut self, expression: Expression) -> Handle<Expression> {
        self.flush();
        self.unemitted += 1;
        self.append(expression)
    }

    /// Adds an expression of type `scalar` that is computed from `operands`.
    pub fn expr(&mut self, expression: Expression, scalar: Scalar, operands: &[Expr]) -> Expr {
        let handle = self.append(expression);
        let depth = operands.iter().map(|operand| operand.depth + 1).max().unwrap_or(0);
        if depth == MAX_INLINE_DEPTH {
            self.function.named_expressions.insert(handle, "t".into());
        }
        Expr { handle, scalar, depth: depth % MAX_INLINE_DEPTH }
    }

    pub fn statement(&mut self, statement: Statement) {
        self.flush();
        self.block.push(statement, Span::UNDEFINED);
    }

    /// Adds a statement that gives a result.
    pub fn statement_with(
        &mut self,
        result: Expression,
        scalar: Scalar,
        statement: impl FnOnce(Handle<Expression>) -> Statement,
    ) -> Expr {
        let handle = self.declare(result);
        self.statement(statement(handle));
        Expr { handle, scalar, depth: 0 }
    }

    /// Starts a nested block, and returns the one that [`Self::close`] goes back to.
    pub fn open(&mut self) -> Block {
        self.flush();
        std::mem::take(&mut self.block)
    }

    pub fn close(&mut self, outer: Block) -> Block {
        self.flush();
        std::mem::replace(&mut self.block, outer)
    }

    /// The constant with these bits. A NaN or an infinity, which naga has no literal for, is cast
    /// from an integer.
    pub fn constant(&mut self, scalar: Scalar, bits: u64) -> Expr {
        if let Some(&handle) = self.constants.get(&(scalar, bits)) {
            return Expr { handle, scalar, depth: 0 };
        }
        let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
        let literal = match (scalar.kind, scalar.width) {
            (ScalarKind::Bool, _) => Literal::Bool(bits != 0),
            (ScalarKind::Uint, 4) => Literal::U32(bits as u32),
            (ScalarKind::Sint, 4) => Literal::I32(bits as i32),
            (ScalarKind::Uint, 8) => Literal::U64(bits),
            (ScalarKind::Sint, 8) => Literal::I64(bits as i64),
            (ScalarKind::Float, 4) if single.is_finite() => Literal::F32(single),
            (ScalarKind::Float, 8) if double.is_finite() => Literal::F64(double),
            _ => {
                let integer = self.constant(Scalar { kind: ScalarKind::Uint, ..scalar }, bits);
                return self.bitcast(integer, scalar);
            }
        };
        let handle = self.declare(Expression::Literal(literal));
        self.constants.insert((scalar, bits), handle);
        Expr { handle, scalar, depth: 0 }
    }

    pub fn u32(&mut self, value: u32) -> Expr {
        self.constant(Scalar::U32, value.into())
    }

    /// The same bits as a scalar of the same width.
    pub fn bitcast(&mut self, value: Expr, scalar: Scalar) -> Expr {
        if value.scalar == scalar { value } else { self.bitcast_vector(value, scalar, 1) }
    }

    /// The same bits as `count` components of `scalar`.
    pub fn bitcast_vector(&mut self, value: Expr, scalar: Scalar, count: usize) -> Expr {
        let ty = self.vector_ty(scalar, count);
        self.expr(Expression::Bitcast { expr: value.handle, ty }, scalar, &[value])
    }

    /// The same number in another type. naga widens integers wrongly across signedness.
    pub fn convert(&mut self, value: Expr, target: Scalar) -> Expr {
        self.expr(Expression::As { expr: value.handle, target }, target, &[value])
    }

    pub fn unary(&mut self, op: UnaryOperator, value: Expr) -> Expr {
        self.expr(Expression::Unary { op, expr: value.handle }, value.scalar, &[value])
    }

    pub fn binary(&mut self, op: BinaryOperator, left: Expr, right: Expr) -> Expr {
        use BinaryOperator::{Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual};
        let compares = matches!(op, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual);
        let scalar = if compares { Scalar::BOOL } else { left.scalar };
        let expression = Expression::Binary { op, left: left.handle, right: right.handle };
        self.expr(expression, scalar, &[left, right])
    }

    /// A function whose result has the type of its first argument.
    pub fn math(&mut self, fun: MathFunction, args: &[Expr]) -> Expr {
        let arg = |index: usize| args.get(index).map(|arg| arg.handle);
        let expression =
            Expression::Math { fun, arg: args[0].handle, arg1: arg(1), arg2: arg(2), arg3: arg(3) };
        self.expr(expression, args[0].scalar, args)
    }

    pub fn select(&mut self, condition: Expr, accept: Expr, reject: Expr) -> Expr {
        let expression = Expression::Select {
            condition: condition.handle,
            accept: accept.handle,
            reject: reject.handle,
        };
        self.expr(expression, accept.scalar, &[condition, accept, reject])
    }

    /// A vector of the parts, or the part if there is only one.
    pub fn compose(&mut self, parts: &[Expr]) -> Expr {
        if let [only] = parts {
            return *only;
        }
        let ty = self.vector_ty(parts[0].scalar, parts.len());
        let components = parts.iter().map(|part| part.handle).collect();
        self.expr(Expression::Compose { ty, components }, parts[0].scalar, parts)
    }

    pub fn component(&mut self, vector: Expr, index: u32) -> Expr {
        self.expr(Expression::AccessIndex { base: vector.handle, index }, vector.scalar, &[vector])
    }

    /// The reverse of [`Self::compose`].
    pub fn components(&mut self, vector: Expr, count: usize) -> Exprs {
        match count {
            1 => smallvec![vector],
            _ => (0..count as u32).map(|index| self.component(vector, index)).collect(),
        }
    }

    /// A pointer to a new variable, which starts as zero.
    pub fn variable(&mut self, ty: Handle<naga::Type>) -> Handle<Expression> {
        self.local(naga::LocalVariable { name: None, ty, init: None })
    }

    /// naga would declare a new constant for each variable's zero.
    pub fn scalar_variable(&mut self, scalar: Scalar) -> Handle<Expression> {
        let (ty, zero) = (self.vector_ty(scalar, 1), self.constant(scalar, 0));
        self.local(naga::LocalVariable { name: None, ty, init: Some(zero.handle) })
    }

    fn local(&mut self, variable: naga::LocalVariable) -> Handle<Expression> {
        let variable = self.function.local_variables.append(variable, Span::UNDEFINED);
        self.declare(Expression::LocalVariable(variable))
    }

    /// A pointer to a new global variable.
    pub fn global(&mut self, variable: naga::GlobalVariable) -> Handle<Expression> {
        let variable = self.module.global_variables.append(variable, Span::UNDEFINED);
        self.declare(Expression::GlobalVariable(variable))
    }

    /// A new argument of the entry point.
    pub fn built_in(&mut self, built_in: naga::BuiltIn, components: usize) -> Expr {
        self.argument(Scalar::U32, components, Some(naga::Binding::BuiltIn(built_in)))
    }

    pub fn argument(
        &mut self,
        scalar: Scalar,
        count: usize,
        binding: Option<naga::Binding>,
    ) -> Expr {
        let ty = self.vector_ty(scalar, count);
        let index = self.function.arguments.len() as u32;
        self.function.arguments.push(naga::FunctionArgument { name: None, ty, binding });
        let handle = self.declare(Expression::FunctionArgument(index));
        Expr { handle, scalar, depth: 0 }
    }

    pub fn load(&mut self, pointer: Handle<Expression>, scalar: Scalar) -> Expr {
        self.expr(Expression::Load { pointer }, scalar, &[])
    }

    pub fn store(&mut self, pointer: Handle<Expression>, value: Expr) {
        self.statement(Statement::Store { pointer, value: value.handle });
    }

    pub fn call(
        &mut self,
        function: Handle<naga::Function>,
        args: &[Expr],
        result: Scalar,
    ) -> Expr {
        let arguments = args.iter().map(|arg| arg.handle).collect();
        self.statement_with(Expression::CallResult(function), result, |result| Statement::Call {
            function,
            arguments,
            result: Some(result),
        })
    }
}
