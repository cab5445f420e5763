//! What an instruction's lowering works with: the builder, and its own modifiers and operands.

use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::address::SharedLayout;
use super::call::Calls;
use super::call_graph::CallGraph;
use super::contents::Contents;
use super::link::Item;
use super::scope::{Binding, Memory, Place, Scopes};
use super::stack::Stack;
use super::{Program, Result, Ty};
use crate::ir::{Builder, Function, Type, Var};
use crate::syntax::ast::{Instruction, Operand};
use crate::syntax::{Diagnostic, Span};
use crate::target::Target;

/// The lowering of one kernel, standing at one instruction. It derefs to the IR builder.
///
/// Modifiers and operands are *taken*. Any that an instruction leaves are an error, so nothing is
/// ignored by accident.
pub struct Context<'a> {
    builder: Builder<'a>,
    pub target: &'a Target,
    /// The carry flag of the extended-precision instructions, a predicate.
    pub carry: Var,
    /// The thread's count of cycles, a B64.
    pub(super) clock: Var,
    pub(super) program: &'a Program,
    pub(super) graph: &'a CallGraph<'a>,
    pub(super) scopes: Scopes<'a>,
    pub(super) contents: Contents,
    /// The module's own registers and local variables, by the span of each one's name.
    pub(super) per_thread: FxHashMap<Span, Binding>,
    pub(super) shared: SharedLayout,
    pub(super) calls: Calls,
    pub(super) stack: Stack,
    cursor: Cursor<'a>,
}

/// What has not yet been taken of the current instruction.
#[derive(Default)]
struct Cursor<'a> {
    opcode: &'a str,
    modifiers: SmallVec<[&'a str; 4]>,
    operands: &'a [Operand<'a>],
    whole: Option<&'a Instruction<'a>>,
}

impl<'a> Deref for Context<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        &self.builder
    }
}

impl DerefMut for Context<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(
        func: &'a mut Function,
        program: &'a Program,
        graph: &'a CallGraph<'a>,
        target: &'a Target,
    ) -> Self {
        let entry = func.entry;
        let mut builder = Builder::new(func, entry);
        Self {
            target,
            carry: builder.var(Type::Pred),
            clock: builder.var(Type::B64),
            program,
            graph,
            scopes: Scopes::default(),
            contents: Contents::default(),
            per_thread: FxHashMap::default(),
            shared: SharedLayout::new(&mut builder),
            calls: Calls::default(),
            stack: Stack::new(&mut builder),
            cursor: Cursor::default(),
            builder,
        }
    }

    /// The register or variable that a name stands for here.
    pub(super) fn lookup(&mut self, name: &'a str) -> Option<Binding> {
        if let Some(binding) = self.scopes.lookup(self.builder.func, name) {
            return Some(binding);
        }
        match self.program.links.resolve(self.function().file, name) {
            Some(Item::Variable(declaration)) => {
                let memory = self.program.data.variables.get(&declaration).copied();
                memory.map(Binding::Memory).or_else(|| self.per_thread.get(&declaration).copied())
            }
            None if name == "__dynamic_shared_memory__" => {
                let place = Place::DynamicShared { align: 1 };
                Some(Binding::Memory(Memory { place, bytes: 0, element_bytes: 1 }))
            }
            _ => None,
        }
    }

    pub(super) fn begin_instruction(&mut self, instruction: &'a Instruction<'a>) {
        let Instruction { span, opcode, modifiers, operands, .. } = instruction;
        self.span = *span;
        self.contents.start_instruction(self.builder.block);
        let modifiers = SmallVec::from_slice(modifiers);
        self.cursor = Cursor { opcode, modifiers, operands, whole: Some(instruction) };
    }

    pub(super) fn end_instruction(&self) -> Result {
        let Cursor { opcode, modifiers, operands, .. } = &self.cursor;
        if let Some(word) = modifiers.first() {
            return Err(self.error(format!("`.{word}` is not supported in this `{opcode}`")));
        }
        match operands.first() {
            Some(extra) => Err(Diagnostic::new(extra.span, "one operand too many")),
            None => Ok(()),
        }
    }

    /// Whether the instruction names this type, and has this operand outside any braces.
    pub(super) fn spells_out(&self, ty: Ty, operand: &Operand) -> bool {
        let spells =
            |it: &Instruction| it.modifiers.contains(&ty.name()) && it.operands.contains(operand);
        self.cursor.whole.is_some_and(spells)
    }

    /// An error that points at the instruction.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span, message)
    }

    pub fn opcode(&self) -> &'a str {
        self.cursor.opcode
    }

    /// The modifiers not yet taken, in order.
    pub fn modifiers(&self) -> &[&'a str] {
        &self.cursor.modifiers
    }

    /// Takes the first modifier that `meaning` understands.
    pub fn take_with<T>(&mut self, mut meaning: impl FnMut(&'a str) -> Option<T>) -> Option<T> {
        let mut words = self.cursor.modifiers.iter().enumerate();
        let (index, found) = words.find_map(|(index, word)| Some((index, meaning(word)?)))?;
        self.cursor.modifiers.remove(index);
        Some(found)
    }

    /// Takes a modifier wherever it stands, and tells whether it was there.
    pub fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier])
    }

    /// Takes one of several modifiers that all mean the same here.
    pub fn take_any(&mut self, modifiers: &[&str]) -> bool {
        self.take_with(|word| modifiers.contains(&word).then_some(())).is_some()
    }

    /// Takes the first modifier that is among `choices`, and gives its meaning.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|word| choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1))
    }

    /// [`Self::choose`] where one of the choices must be present.
    pub fn require<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.choose(choices).ok_or_else(|| self.lacks(choices.iter().map(|choice| choice.0)))
    }

    /// Takes a modifier that must be present.
    pub fn expect(&mut self, modifier: &str) -> Result {
        self.require(&[(modifier, ())])
    }

    /// Takes the first remaining type, which must be among `allowed`.
    pub fn take_type(&mut self, allowed: &[Ty]) -> Result<Ty> {
        let ty = self.take_with(Ty::parse).filter(|ty| allowed.contains(ty));
        ty.ok_or_else(|| self.lacks(allowed.iter().map(|ty| ty.name())))
    }

    pub(super) fn take_last_type(&mut self) {
        let modifiers = &mut self.cursor.modifiers;
        if let Some(index) = modifiers.iter().rposition(|word| Ty::parse(word).is_some()) {
            modifiers.remove(index);
        }
    }

    pub(super) fn lacks<'w>(&self, words: impl Iterator<Item = &'w str>) -> Diagnostic {
        let words: Vec<_> = words.map(|word| format!(".{word}")).collect();
        let choice = if words.len() > 1 { "one of " } else { "" };
        self.error(format!("this `{}` needs {choice}{}", self.opcode(), words.join(", ")))
    }

    /// The operands not yet taken, in order.
    pub fn remaining_operands(&self) -> &'a [Operand<'a>] {
        self.cursor.operands
    }

    pub(super) fn take_all_operands(&mut self) -> &'a [Operand<'a>] {
        std::mem::take(&mut self.cursor.operands)
    }

    /// Takes the next operand, if there is one.
    pub fn optional_operand(&mut self) -> Option<&'a Operand<'a>> {
        self.cursor.operands.split_off_first()
    }

    /// Takes the next operand.
    pub fn operand(&mut self) -> Result<&'a Operand<'a>> {
        self.operands().map(|[operand]| operand)
    }

    /// Takes the next `N` operands.
    pub fn operands<const N: usize>(&mut self) -> Result<[&'a Operand<'a>; N]> {
        let Some((taken, rest)) = self.cursor.operands.split_first_chunk() else {
            return Err(self.error(format!("this `{}` needs more operands", self.opcode())));
        };
        self.cursor.operands = rest;
        Ok(taken.each_ref())
    }
}
