//! Calls, which are all inlined.
//!
//! A call makes an [`Activation`]: a copy of the callee, to be lowered later. A call through a
//! pointer or to a recursive function opens a *group*, in which all further such calls share one
//! copy of each function, and `ret` switches on the call site. Virtual functions that call one
//! another would otherwise be copied once for every path among them. Where the callee may run the
//! caller again, the caller's registers are saved on the [stack](super::stack).

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use super::argument::{Passed, Role};
use super::call_graph::inlines_too_much;
use super::declaration::Declaration;
use super::link::{FunctionId, FunctionInfo};
use super::scope::{Binding, Memory, Place, Register};
use super::{Context, Result, builtin};
use crate::ir::{Block, Edge, FaultKind, Terminator, Type, Value, Values, Var};
use crate::syntax::ast::{Operand, OperandKind, StateSpace};
use crate::syntax::{Diagnostic, MAX_STATEMENTS, Span};

/// The operands of a `call`.
pub struct CallSite<'o, 'a> {
    pub results: &'o [Operand<'a>],
    /// Of the function, or of the register that points to it.
    pub name: &'a str,
    name_span: Span,
    pub arguments: &'o [Operand<'a>],
    pub is_indirect: bool,
}

impl<'o, 'a> CallSite<'o, 'a> {
    pub fn new(mut operands: &'o [Operand<'a>], span: Span) -> Result<Self> {
        let take_list = |operands: &mut &'o [Operand<'a>]| match *operands {
            [Operand { kind: OperandKind::List(list), .. }, rest @ ..] => {
                *operands = rest;
                list.as_slice()
            }
            _ => &[],
        };
        let results = take_list(&mut operands);
        let callee = operands.split_off_first();
        let arguments = take_list(&mut operands);
        match (callee, operands) {
            (
                Some(&Operand { kind: OperandKind::Name { name, .. }, span: name_span }),
                [] | [_],
            ) => {
                Ok(Self { results, name, name_span, arguments, is_indirect: !operands.is_empty() })
            }
            _ => Err(Diagnostic::new(span, "expected `call (results), function, (arguments)`")),
        }
    }

    /// Whether the call has as many operands as the function, which may end in an optional array.
    pub fn fits(&self, function: &FunctionInfo) -> bool {
        let optional = function.parameters.last().is_some_and(|last| last.bytes == 0);
        let given = self.arguments.len();
        self.results.len() == function.results.len()
            && (given..=given + usize::from(optional)).contains(&function.parameters.len())
    }

    fn operands(&self) -> impl Iterator<Item = &'o Operand<'a>> + use<'o, 'a> {
        self.results.iter().chain(self.arguments)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ActivationId(u32);
entity_impl!(ActivationId, "activation");

/// Names a group by the block of the call that opened it, or by the kernel's entry if it has only one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Group(Block);

#[derive(Clone, Copy)]
pub struct Formal {
    pub declared: Declaration,
    pub binding: Binding,
}

/// One copy of a function in the kernel.
pub struct Activation {
    pub function: FunctionId,
    /// The results, and then the parameters.
    pub formals: Vec<Formal>,
    pub entry: Block,
    /// Where `ret` leads.
    pub exit: Block,
    group: Option<Group>,
    /// Which of `returns` the running call goes back to.
    pub return_site: Var,
    returns: Vec<Block>,
}

#[derive(Default)]
pub struct Calls {
    pub activations: PrimaryMap<ActivationId, Activation>,
    pub current: ActivationId,
    shared: FxHashMap<(Group, FunctionId), ActivationId>,
    inlined_statements: usize,
}

pub fn call(cx: &mut Context) -> Result {
    cx.take("uni");
    let site = CallSite::new(cx.take_all_operands(), cx.span)?;
    if site.is_indirect {
        return cx.call_indirectly(&site);
    }
    let links = &cx.program.links;
    match links.function(cx.function().file, site.name) {
        Some(callee) if links.functions[callee].is_kernel => {
            Err(cx.error(format!("`{}` is a kernel, which cannot be called", site.name)))
        }
        Some(callee) if links.functions[callee].body.is_some() => {
            let group = cx.graph.is_recursive(callee).then(|| cx.group_here());
            cx.inline(&site, &[callee], None, group)
        }
        _ => builtin::call(cx, &site),
    }
}

impl<'a> Context<'a> {
    pub(super) fn activation(&self) -> &Activation {
        &self.calls.activations[self.calls.current]
    }

    /// The function being lowered.
    pub(super) fn function(&self) -> &'a FunctionInfo {
        &self.program.links.functions[self.activation().function]
    }

    pub(super) fn activate(
        &mut self,
        function: FunctionId,
        formals: Vec<Formal>,
        group: Option<Group>,
    ) -> Result<ActivationId> {
        if !self.calls.activations.is_empty() {
            self.calls.inlined_statements += self.graph.body(function).len() + formals.len() + 1;
        }
        if self.calls.inlined_statements > MAX_STATEMENTS {
            return Err(inlines_too_much(self.span));
        }
        let (entry, exit) = (self.func.add_block(), self.func.add_block());
        let (return_site, returns) = (self.var(Type::B32), Vec::new());
        let activation = Activation { function, formals, entry, exit, group, return_site, returns };
        Ok(self.calls.activations.push(activation))
    }

    /// Ends the block as `ret` does.
    pub(super) fn leave_function(&mut self) {
        let exit = self.activation().exit;
        if self.function().is_kernel { self.terminate(Terminator::Exit) } else { self.jump(exit) }
    }

    /// Leads each activation's exit back to its callers, once all are known.
    pub(super) fn connect_returns(&mut self) {
        for activation in std::mem::take(&mut self.calls.activations).values() {
            if !activation.returns.is_empty() {
                self.block = activation.exit;
                let site = self.get(activation.return_site);
                self.switch(site, &activation.returns);
            }
        }
    }

    /// Compares the pointer with each function that could be meant. Those that declare their
    /// parameters alike share the code before and after the call.
    fn call_indirectly(&mut self, site: &CallSite<'_, 'a>) -> Result {
        let pointer = self.integer_value(site.name, site.name_span)?;
        let (group, after) = (self.group_here(), self.func.add_block());
        let functions = &self.program.links.functions;
        let form = |&callee: &FunctionId| {
            let formals = functions[callee].formals();
            Vec::from_iter(
                formals.map(|it| (it.space == StateSpace::Reg, it.ty, it.lanes, it.bytes)),
            )
        };
        let mut candidates = self.graph.candidates(site);
        candidates.retain(|&callee| {
            let mut pairs = site.operands().zip(functions[callee].formals());
            pairs.all(|(operand, declared)| self.could_pass(operand, declared))
        });
        candidates.sort_by_cached_key(form);
        for callees in candidates.chunk_by(|a, b| form(a) == form(b)) {
            let is_among = callees.iter().fold(self.pred(false), |found, callee| {
                let is_this = self.eq(pointer, callee.address());
                self.or(found, is_this)
            });
            let other = self.go_on_if(is_among);
            self.inline(site, callees, Some(pointer), Some(group))?;
            self.jump(after);
            self.block = other;
        }
        self.abort(FaultKind::BadTarget);
        self.block = after;
        Ok(())
    }

    /// Branches, goes on where the condition holds, and returns the block where it does not.
    fn go_on_if(&mut self, condition: Value) -> Block {
        let (then, otherwise) = (self.func.add_block(), self.func.add_block());
        self.branch(condition, then, otherwise);
        self.block = then;
        otherwise
    }

    /// The group that a call from here joins, or else opens.
    fn group_here(&self) -> Group {
        let opener = if self.graph.needs_one_group() { self.func.entry } else { self.block };
        self.activation().group.unwrap_or(Group(opener))
    }

    /// The copy of `callee` that a group shares, or else one for this call alone.
    fn activation_for(&mut self, callee: FunctionId, group: Option<Group>) -> Result<ActivationId> {
        let key = group.map(|group| (group, callee));
        if let Some(&id) = key.and_then(|key| self.calls.shared.get(&key)) {
            return Ok(id);
        }
        let function = &self.program.links.functions[callee];
        let formals = function.formals().map(|&declared| {
            let binding = if declared.space == StateSpace::Reg {
                Binding::Register(Register::new(self.func, declared.ty, declared.lanes))
            } else {
                let base = self.var(Type::B32);
                Binding::Memory(declared.at(Place::Indirect { base, offset: 0 }))
            };
            Formal { declared, binding }
        });
        let formals = formals.collect();
        let id = self.activate(callee, formals, group.or(self.activation().group))?;
        self.calls.shared.extend(key.map(|key| (key, id)));
        Ok(id)
    }

    /// Calls the one of `callees` that `pointer` names. All of them declare their parameters alike.
    fn inline(
        &mut self,
        site: &CallSite<'_, 'a>,
        callees: &[FunctionId],
        pointer: Option<Value>,
        group: Option<Group>,
    ) -> Result {
        let function = &self.program.links.functions[callees[0]];
        if !site.fits(function) {
            return Err(self.error(format!("these operands are not those of `{}`", site.name)));
        }
        // Everything is read before anything is set, since a caller may be its own callee.
        let mut passed = Vec::new();
        for (index, (operand, declared)) in site.operands().zip(function.formals()).enumerate() {
            let role = match site.results.iter().any(|result| result.kind == operand.kind) {
                _ if index < site.results.len() => Role::Result,
                true => Role::OverwrittenArgument,
                false => Role::Argument,
            };
            passed.push(self.pass(operand, declared, role)?);
        }

        let [save, enter, restore, after] = [(); 4].map(|()| self.func.add_block());
        self.contents.end_run();
        self.jump(save);
        self.block = save;
        self.jump(enter);
        self.block = enter;
        for (index, &callee) in callees.iter().enumerate() {
            let other = pointer.filter(|_| index + 1 < callees.len()).map(|pointer| {
                let is_this = self.eq(pointer, callee.address());
                self.go_on_if(is_this)
            });
            let id = self.activation_for(callee, group)?;
            let results = self.run_activation(id, &passed, site.results.len());
            self.jump(Edge { block: restore, args: results });
            self.block = other.unwrap_or(restore);
        }
        self.jump(after);
        self.block = after;
        let caller = self.activation().function;
        let reenters = callees.iter().any(|&callee| self.graph.calls_back(caller, callee));
        let reentrant = reenters.then_some(self.span);
        self.stack.note_call(save, restore, reentrant);

        for ((operand, declared), passed) in site.results.iter().zip(&function.results).zip(passed)
        {
            let Declaration { space, ty, lanes, .. } = *declared;
            let values: Values = match passed.temporary {
                Some(temporary) => self.load_variable(temporary, ty, lanes)?,
                None if space == StateSpace::Reg => {
                    let parts = 0..lanes as usize * ty.parts();
                    parts.map(|_| self.func.add_param(restore, ty.ir())).collect()
                }
                None => continue,
            };
            self.write_result(operand, ty, &values)?;
        }
        Ok(())
    }

    /// Jumps to an activation, and goes on where it returns to. Gives the contents of those of its
    /// first `results` formals that are registers.
    fn run_activation(
        &mut self,
        id: ActivationId,
        passed: &[Passed],
        results: usize,
    ) -> Vec<Value> {
        let back = self.func.add_block();
        let activation = &mut self.calls.activations[id];
        let Activation { entry, return_site, .. } = *activation;
        let (formals, number) = (activation.formals.clone(), activation.returns.len() as u32);
        activation.returns.push(back);
        for (formal, passed) in formals.iter().zip(passed) {
            let vars = match formal.binding {
                Binding::Register(register) => register.vars().collect(),
                Binding::Memory(Memory { place: Place::Indirect { base, .. }, .. }) => vec![base],
                Binding::Memory(_) => Vec::new(),
            };
            vars.into_iter().zip(&passed.inputs).for_each(|(var, &input)| self.set(var, input));
        }
        self.set(return_site, number);
        self.jump(entry);
        self.block = back;
        result_vars(&formals[..results]).map(|var| self.get(var)).collect()
    }
}

/// The variables of those results that are registers.
pub fn result_vars(results: &[Formal]) -> impl Iterator<Item = Var> {
    let registers = results.iter().filter_map(|formal| match formal.binding {
        Binding::Register(register) => Some(register),
        Binding::Memory(_) => None,
    });
    registers.flat_map(Register::vars)
}
