//! Walks the statements of a kernel, and of each function that it calls.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashSet;

use super::call::{ActivationId, Formal};
use super::call_graph::CallGraph;
use super::declaration::Declaration;
use super::dispatch::dispatch;
use super::link::FunctionId;
use super::scope::{Binding, Label, Place, Register, Scopes};
use super::{Context, Program, Result, Signature, Ty};
use crate::ir::{Block, Function};
use crate::syntax::ast::{Instruction, Name, Operand, OperandKind};
use crate::syntax::ast::{StateSpace, Statement, Variable};
use crate::syntax::{Diagnostic, SourceMap, Span};
use crate::target::Target;

pub fn lower_kernel(
    program: &Program,
    sources: &SourceMap,
    target: &Target,
    kernel: FunctionId,
    signature: &Signature,
    stack_limit: u64,
) -> Result<Function> {
    let graph = CallGraph::new(program, sources, kernel)?;
    let info = &program.links.functions[kernel];
    let mut func = Function::new(info.name);
    func.reserve(graph.body(kernel).len());
    func.param_bytes = signature.parameter_bytes() as u32;
    let mut cx = Context::new(&mut func, program, &graph, target);
    for declared in &program.data.per_thread {
        let binding = cx.private_variable(declared)?;
        cx.per_thread.insert(declared.name, binding);
    }
    cx.stack.first_saved = cx.func.vars.next_key();

    let formals = info.parameters.iter().zip(&signature.parameters).map(|(declared, parameter)| {
        let memory = declared.at(Place::Parameter(parameter.offset));
        Formal { declared: *declared, binding: Binding::Memory(memory) }
    });
    let first = cx.activate(kernel, formals.collect(), None)?;
    // Calls add activations to the end of the list, so nothing here recurses.
    let mut next = first;
    while cx.calls.activations.is_valid(next) {
        cx.lower_activation(sources, next)?;
        next = ActivationId::new(next.index() + 1);
    }

    cx.span = info.name;
    cx.place_writes();
    cx.save_registers_across_calls();
    let start = cx.calls.activations[first].entry;
    cx.connect_returns();
    cx.block = cx.func.entry;
    cx.finish_shared_memory();
    cx.finish_stack(stack_limit);
    cx.jump(start);
    drop(cx);
    Ok(func)
}

fn declared_twice(name: Name) -> Diagnostic {
    Diagnostic::new(name.span, format!("`{}` is declared twice in this scope", name.text))
}

/// The labels and target lists of each scope, in the order that the scopes open.
fn labels_by_scope<'b, 'a>(body: &'b [Statement<'a>]) -> Vec<Vec<&'b Statement<'a>>> {
    let mut scopes = vec![Vec::new()];
    let (mut current, mut outer) = (0, Vec::new());
    for statement in body {
        match statement {
            Statement::OpenScope => {
                outer.push(std::mem::replace(&mut current, scopes.len()));
                scopes.push(Vec::new());
            }
            Statement::CloseScope => current = outer.pop().unwrap_or_default(),
            Statement::Label(_) | Statement::BranchTargets { .. } => {
                scopes[current].push(statement)
            }
            _ => {}
        }
    }
    scopes
}

/// The names of the labels that may be branched to.
fn branch_targets<'a>(body: &'a [Statement]) -> FxHashSet<&'a str> {
    let mut names = FxHashSet::default();
    for statement in body {
        match statement {
            Statement::Instruction(Instruction { opcode: "bra", operands, .. })
                if let [Operand { kind: OperandKind::Name { name, .. }, .. }, ..] =
                    operands[..] =>
            {
                names.insert(name);
            }
            Statement::BranchTargets { labels, .. } => {
                names.extend(labels.iter().map(|(name, _)| name.as_str()));
            }
            _ => {}
        }
    }
    names
}

impl<'a> Context<'a> {
    fn lower_activation(&mut self, sources: &'a SourceMap, id: ActivationId) -> Result {
        self.calls.current = id;
        self.scopes = Scopes::default();
        for Formal { declared, binding } in &self.calls.activations[id].formals {
            self.scopes.declare(sources.text(declared.name), *binding);
        }
        let body = self.graph.body(self.activation().function);
        let (mut labels, targets) = (labels_by_scope(body).into_iter(), branch_targets(body));
        let start = self.func.add_block();
        self.block = start;
        self.contents.end_run();
        self.begin_frame();
        self.open_scope(labels.next().unwrap_or_default(), &targets)?;
        for statement in body {
            match statement {
                Statement::OpenScope => {
                    self.open_scope(labels.next().unwrap_or_default(), &targets)?
                }
                Statement::CloseScope => {
                    self.scopes.close();
                    self.stack.frame.close_scope();
                }
                Statement::Label(name) if targets.contains(name.text) => {
                    let block = self.block_of(name.text, name.span)?;
                    self.jump(block);
                    self.block = block;
                    self.contents.end_run();
                }
                Statement::Variable(variable) if self.is_parameter(variable) => {}
                Statement::Variable(variable) => self.declare(variable)?,
                Statement::Instruction(instruction) => self.lower_instruction(instruction)?,
                Statement::Label(_)
                | Statement::Loc { .. }
                | Statement::BranchTargets { .. }
                | Statement::CallTargets { .. }
                | Statement::CallPrototype { .. } => {}
            }
        }
        self.leave_function();
        self.span = self.function().name;
        self.end_frame(start);
        Ok(())
    }

    /// A label can be used before it is defined, so a scope declares all of its own as it opens.
    fn open_scope(&mut self, labels: Vec<&'a Statement<'a>>, targets: &FxHashSet<&str>) -> Result {
        self.scopes.open();
        self.stack.frame.open_scope();
        for statement in labels {
            let (name, label) = match statement {
                Statement::Label(name) if !targets.contains(name.text) => (name, Label::Unused),
                Statement::Label(name) => (name, Label::Block(self.func.add_block())),
                Statement::BranchTargets { name, labels } => (name, Label::Targets(labels)),
                _ => continue,
            };
            if !self.scopes.declare_label(name.text, label) {
                return Err(declared_twice(*name));
            }
        }
        Ok(())
    }

    pub(super) fn block_of(&self, label: &str, span: Span) -> Result<Block> {
        match self.scopes.label(label) {
            Some(Label::Block(block)) => Ok(block),
            _ => Err(Diagnostic::new(span, format!("no label `{label}` is in scope"))),
        }
    }

    fn declare(&mut self, variable: &Variable<'a>) -> Result {
        let declared = Declaration::new(variable)?;
        let name = variable.name;
        let fresh = if let Some(count) = variable.range {
            self.scopes.declare_range(name.text, count, declared.ty, declared.lanes)
        } else {
            let binding = match declared.space {
                StateSpace::Shared => Binding::Memory(declared.in_shared_memory(variable.linkage)),
                StateSpace::Global | StateSpace::Const => {
                    let memory = self.program.data.variables.get(&name.span).copied();
                    let misplaced =
                        || Diagnostic::new(name.span, "declare this outside the function");
                    Binding::Memory(memory.ok_or_else(misplaced)?)
                }
                _ => self.private_variable(&declared)?,
            };
            self.scopes.declare(name.text, binding)
        };
        fresh.then_some(()).ok_or_else(|| declared_twice(name))
    }

    /// Whether this is a kernel's parameter that its body declares, as before ISA 1.4.
    fn is_parameter(&self, variable: &Variable) -> bool {
        let parameters = &self.function().parameters;
        parameters.binary_search_by_key(&variable.name.span.start, |it| it.name.start).is_ok()
    }

    /// Makes a register, or a variable in local memory.
    fn private_variable(&mut self, declared: &Declaration) -> Result<Binding> {
        Ok(match declared.space {
            StateSpace::Reg => {
                Binding::Register(Register::new(self.func, declared.ty, declared.lanes))
            }
            _ => Binding::Memory(self.allocate_local(declared)?),
        })
    }

    /// A guarded instruction becomes a small `if`, which the optimiser flattens where that pays.
    fn lower_instruction(&mut self, instruction: &'a Instruction<'a>) -> Result {
        self.begin_instruction(instruction);
        let Some(guard) = instruction.guard else {
            dispatch(self)?;
            return self.end_instruction();
        };
        let kind = OperandKind::Name { name: guard.predicate.text, selector: None };
        let predicate = self.read(&Operand { span: guard.predicate.span, kind }, Ty::Pred)?;
        let (guarded, after) = (self.func.add_block(), self.func.add_block());
        let (then, otherwise) = if guard.negated { (after, guarded) } else { (guarded, after) };
        self.branch(predicate, then, otherwise);
        self.block = guarded;
        dispatch(self)?;
        self.jump(after);
        self.block = after;
        self.end_instruction()
    }
}
