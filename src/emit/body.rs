//! Control flow: the structurizer's tree as naga statements.
//!
//! naga has no block parameters, and an expression is in scope only until the end of the statement
//! that holds it. Parameters, and values that are used further out, go through variables, which
//! every driver turns back into registers.

use cranelift_entity::{EntitySet, SecondaryMap};
use naga::{Expression, Handle, Scalar, Statement, UnaryOperator};
use rustc_hash::FxHashMap;

use super::builder::Expr;
use super::params::Params;
use super::{Emitter, Place, bits_of};
use crate::ir::{Block, Function, Special, Value};
use crate::passes::structurize::{Condition, Flag, Node};

/// Finds the values that are used outside the scope of their definition.
struct Escapes<'a> {
    func: &'a Function,
    /// Whether each scope met so far is still open. Constants lie in the first.
    open: Vec<bool>,
    scope_of: SecondaryMap<Value, usize>,
    escaping: EntitySet<Value>,
}

impl Escapes<'_> {
    fn used(&mut self, values: impl IntoIterator<Item = Value>) {
        for value in values {
            if !self.open[self.scope_of[value]] {
                self.escaping.insert(value);
            }
        }
    }

    fn scope(&mut self, nodes: &[Node]) {
        let (func, scope) = (self.func, self.open.len());
        self.open.push(true);
        for node in nodes {
            match node {
                Node::Block(block) => {
                    let data = &func.blocks[*block];
                    data.params.iter().for_each(|&param| self.scope_of[param] = scope);
                    for inst in data.insts.iter().map(|&inst| &func.insts[inst]) {
                        self.used(inst.args.iter().copied());
                        inst.results.iter().for_each(|&result| self.scope_of[result] = scope);
                    }
                    self.used(data.terminator.uses());
                }
                Node::If { then, otherwise, .. } => {
                    self.scope(then);
                    self.scope(otherwise);
                }
                Node::Loop(body) => self.scope(body),
                _ => {}
            }
        }
        self.open[scope] = false;
    }
}

struct Variables {
    escaping: EntitySet<Value>,
    sharing: Params,
    params: FxHashMap<Value, Handle<Expression>>,
    flags: FxHashMap<Flag, Handle<Expression>>,
    /// Those of values and parameters, in the order in which they were first used.
    declared: Vec<(Handle<Expression>, Scalar)>,
}

impl Emitter<'_> {
    pub(super) fn body(&mut self, nodes: &[Node]) {
        let mut escapes = Escapes {
            func: self.func,
            open: Vec::new(),
            scope_of: self.func.value_table(0),
            escaping: EntitySet::new(),
        };
        escapes.scope(nodes);
        let (escaping, sharing) = (escapes.escaping, Params::new(self.func));
        let (params, flags, declared) = Default::default();
        self.nodes(nodes, &mut Variables { escaping, sharing, params, flags, declared });
    }

    fn nodes(&mut self, nodes: &[Node], variables: &mut Variables) {
        for node in nodes {
            let statement = match node {
                Node::Block(block) => {
                    self.block(*block, variables);
                    continue;
                }
                Node::Arguments { from, edge } => {
                    self.pass_arguments(*from, *edge, variables);
                    continue;
                }
                Node::Set(flag, value) => {
                    let pointer = self.flag(*flag, variables);
                    let value = self.b.constant(Scalar::BOOL, (*value).into()).handle;
                    Statement::Store { pointer, value }
                }
                Node::If { condition, then, otherwise } => {
                    let mut condition = self.condition(*condition, variables);
                    let mut arms = [then, otherwise].map(|arm| self.nested(arm, variables));
                    if arms[0].is_empty() {
                        condition = self.b.unary(UnaryOperator::LogicalNot, condition);
                        arms.reverse();
                    }
                    let [mut accept, mut reject] = arms;
                    if self.target.is_slowed_by_else && !reject.is_empty() {
                        let first = condition.handle;
                        condition = self.b.unary(UnaryOperator::LogicalNot, condition);
                        let none = naga::Block::new();
                        self.b.statement(Statement::If { condition: first, accept, reject: none });
                        accept = std::mem::take(&mut reject);
                    }
                    Statement::If { condition: condition.handle, accept, reject }
                }
                Node::Loop(body) => {
                    let mut whole = self.unused_exit();
                    whole.extend_block(self.loop_body(body, variables));
                    Statement::Loop { body: whole, continuing: naga::Block::new(), break_if: None }
                }
                Node::Break => Statement::Break,
                Node::Continue => Statement::Continue,
                Node::Return => Statement::Return { value: None },
            };
            self.b.statement(statement);
        }
    }

    fn nested(&mut self, nodes: &[Node], variables: &mut Variables) -> naga::Block {
        let outer = self.b.open();
        self.nodes(nodes, variables);
        self.b.close(outer)
    }

    /// A variable that a loop is the first to use holds nothing from one trip to the next. Behind flags
    /// a driver cannot see that, and would give it a register all round, so each trip clears it.
    fn loop_body(&mut self, nodes: &[Node], variables: &mut Variables) -> naga::Block {
        let earlier = variables.declared.len();
        let body = self.nested(nodes, variables);
        let tests_flags = matches!(nodes.first(), Some(Node::Set(_, false)));
        if !tests_flags {
            return body;
        }
        let outer = self.b.open();
        for &(pointer, scalar) in &variables.declared[earlier..] {
            let zero = self.b.constant(scalar, 0);
            self.b.store(pointer, zero);
        }
        let mut cleared = self.b.close(outer);
        cleared.extend_block(body);
        cleared
    }

    /// A second way out of a loop, for a driver that otherwise loses lanes' values after it.
    fn unused_exit(&mut self) -> naga::Block {
        let outer = self.b.open();
        if self.target.loses_loop_results {
            let (index, none) = (self.special(Special::ThreadIndex), self.b.u32(u32::MAX));
            let condition = self.b.binary(naga::BinaryOperator::Equal, index, none).handle;
            let accept = naga::Block::from_vec(vec![Statement::Break]);
            self.b.statement(Statement::If { condition, accept, reject: naga::Block::new() });
        }
        self.b.close(outer)
    }

    fn declare(
        &mut self,
        scalar: Scalar,
        declared: &mut Vec<(Handle<Expression>, Scalar)>,
    ) -> Handle<Expression> {
        let pointer = self.b.scalar_variable(scalar);
        declared.push((pointer, scalar));
        pointer
    }

    fn flag(&mut self, flag: Flag, variables: &mut Variables) -> Handle<Expression> {
        *variables.flags.entry(flag).or_insert_with(|| self.b.scalar_variable(Scalar::BOOL))
    }

    fn param(&mut self, param: Value, variables: &mut Variables) -> Handle<Expression> {
        let scalar = bits_of(self.func.ty(param));
        let owner = variables.sharing.owner(param);
        *variables
            .params
            .entry(owner)
            .or_insert_with(|| self.declare(scalar, &mut variables.declared))
    }

    fn condition(&mut self, condition: Condition, variables: &mut Variables) -> Expr {
        match condition {
            Condition::Value(value) => self.bits(value),
            Condition::Flag(flag) => {
                let pointer = self.flag(flag, variables);
                self.b.load(pointer, Scalar::BOOL)
            }
        }
    }

    fn block(&mut self, block: Block, variables: &mut Variables) {
        let func = self.func;
        for &param in &func.blocks[block].params {
            let scalar = bits_of(func.ty(param));
            let expr = if block == func.entry {
                self.b.argument(scalar, 1, None)
            } else {
                let pointer = self.param(param, variables);
                self.b.load(pointer, scalar)
            };
            self.define(param, expr, variables);
        }
        for inst in func.blocks[block].insts.iter().map(|&inst| &func.insts[inst]) {
            for (&result, &expr) in inst.results.iter().zip(&self.instruction(inst)) {
                self.define(result, expr, variables);
            }
        }
    }

    fn define(&mut self, value: Value, expr: Expr, variables: &mut Variables) {
        self.values[value] = if variables.escaping.contains(value) {
            let pointer = self.declare(expr.scalar, &mut variables.declared);
            self.b.store(pointer, expr);
            Place::Variable(pointer, expr.scalar)
        } else {
            Place::Expression(expr)
        };
    }

    fn pass_arguments(&mut self, from: Block, edge: usize, variables: &mut Variables) {
        let func = self.func;
        let edge = &func.blocks[from].terminator.edges()[edge];
        let pairs = func.blocks[edge.block].params.iter().zip(&edge.args);
        for (&param, &arg) in pairs {
            if !variables.sharing.holds(func, from, param, arg) {
                let (pointer, value) = (self.param(param, variables), self.bits(arg));
                self.b.store(pointer, value);
            }
        }
    }
}
