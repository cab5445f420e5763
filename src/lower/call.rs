//! Calls, which are all inlined.
//!
//! A call makes an [`Activation`]: a copy of the callee, to be lowered later. Functions that call
//! one another in a cycle get one copy each for every call into the cycle. A call within the cycle
//! jumps to that copy, with the caller's registers saved on the [stack](super::stack), and `ret`
//! switches on the call site.

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use super::argument::Role;
use super::call_graph::inlines_too_much;
use super::declaration::Declaration;
use super::link::{FunctionId, FunctionInfo};
use super::scope::{Binding, Place, Register};
use super::{Context, Result, builtin};
use crate::ir::{Block, FaultKind, Terminator, Type, Values, Var};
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
    /// The activation through which its cycle was entered, which may be itself.
    cycle: ActivationId,
    /// Which of `returns` the running call goes back to.
    pub return_site: Var,
    returns: Vec<Block>,
}

#[derive(Default)]
pub struct Calls {
    pub activations: PrimaryMap<ActivationId, Activation>,
    pub current: ActivationId,
    by_cycle: FxHashMap<(ActivationId, FunctionId), ActivationId>,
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
        Some(callee) if links.functions[callee].body.is_some() => cx.inline(callee, &site),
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
        cycle: Option<ActivationId>,
    ) -> Result<ActivationId> {
        if !self.calls.activations.is_empty() {
            self.calls.inlined_statements += self.graph.body(function).len() + formals.len() + 1;
        }
        if self.calls.inlined_statements > MAX_STATEMENTS {
            return Err(inlines_too_much(self.span));
        }
        let id = self.calls.activations.next_key();
        let cycle = cycle.unwrap_or(id);
        self.calls.by_cycle.insert((cycle, function), id);
        let (entry, exit) = (self.func.add_block(), self.func.add_block());
        let (return_site, returns) = (self.var(Type::B32), Vec::new());
        let activation = Activation { function, formals, entry, exit, cycle, return_site, returns };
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

    /// Compares the pointer with each function that could be meant.
    fn call_indirectly(&mut self, site: &CallSite<'_, 'a>) -> Result {
        let pointer = self.integer_value(site.name, site.name_span)?;
        let after = self.func.add_block();
        for callee in self.graph.candidates(site) {
            let function = &self.program.links.functions[callee];
            let mut pairs =
                site.operands().zip(function.results.iter().chain(&function.parameters));
            if !pairs.all(|(operand, declared)| self.could_pass(operand, declared)) {
                continue;
            }
            let (chosen, other) = (self.func.add_block(), self.func.add_block());
            let is_chosen = self.eq(pointer, callee.address());
            self.branch(is_chosen, chosen, other);
            self.block = chosen;
            self.inline(callee, site)?;
            self.jump(after);
            self.block = other;
        }
        self.abort(FaultKind::BadTarget);
        self.block = after;
        Ok(())
    }

    fn activation_for(&mut self, callee: FunctionId, reenters: bool) -> Result<ActivationId> {
        let cycle = reenters.then_some(self.activation().cycle);
        if let Some(&id) = cycle.and_then(|cycle| self.calls.by_cycle.get(&(cycle, callee))) {
            return Ok(id);
        }
        let function = &self.program.links.functions[callee];
        let formals = function.results.iter().chain(&function.parameters).map(|&declared| {
            let binding = if declared.space == StateSpace::Reg {
                Binding::Register(Register::new(self.func, declared.ty, declared.lanes))
            } else {
                let base = self.var(Type::B32);
                Binding::Memory(declared.at(Place::Indirect { base, offset: 0 }))
            };
            Formal { declared, binding }
        });
        let formals = formals.collect();
        self.activate(callee, formals, cycle)
    }

    fn inline(&mut self, callee: FunctionId, site: &CallSite<'_, 'a>) -> Result {
        if !site.fits(&self.program.links.functions[callee]) {
            return Err(self.error(format!("these operands are not those of `{}`", site.name)));
        }
        let reenters = self.graph.calls_back(self.activation().function, callee);
        let id = self.activation_for(callee, reenters)?;
        let formals = self.calls.activations[id].formals.clone();

        // Everything is read before anything is set, since a caller may be its own callee.
        let mut inputs = Vec::new();
        let mut homes = Vec::new();
        for (index, (operand, formal)) in site.operands().zip(&formals).enumerate() {
            let role = match site.results.iter().any(|result| result.kind == operand.kind) {
                _ if index < site.results.len() => Role::Result,
                true => Role::OverwrittenArgument,
                false => Role::Argument,
            };
            homes.push(self.pass(operand, formal, role, &mut inputs)?);
        }
        let [save, enter, back, restore, after] = [(); 5].map(|()| self.func.add_block());
        self.jump(save);
        self.block = save;
        self.jump(enter);
        self.block = enter;
        let Activation { entry, return_site, ref mut returns, .. } = self.calls.activations[id];
        let number = returns.len() as u32;
        returns.push(back);
        inputs.into_iter().for_each(|(var, value)| self.set(var, value));
        self.set(return_site, number);
        self.jump(entry);

        self.block = back;
        let outputs: Vec<Values> = (formals[..site.results.len()].iter())
            .map(|formal| match formal.binding {
                Binding::Register(register) => register.vars().map(|var| self.get(var)).collect(),
                Binding::Memory(_) => Values::new(),
            })
            .collect();
        self.jump(restore);
        self.block = restore;
        self.jump(after);
        self.block = after;
        let reentrant = reenters.then_some(self.span);
        self.stack.note_call(save, restore, reentrant);
        for (((operand, formal), home), values) in
            site.operands().zip(&formals).zip(homes).zip(outputs)
        {
            let Declaration { ty, lanes, .. } = formal.declared;
            match (formal.binding, home) {
                (Binding::Register(_), _) => self.write_result(operand, ty, &values)?,
                (_, Some(temporary)) => {
                    let values = self.load_variable(temporary, ty, lanes)?;
                    self.write_result(operand, ty, &values)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
