//! Queries and small edits on a SPIR-V module.

use std::ops::{Deref, DerefMut};

use rspirv::binary::{Assemble, ParseState};
use rspirv::dr::{Builder, Error, Instruction, Operand};
use rspirv::spirv::{
    Capability, Decoration, ExecutionMode, FunctionControl, Op, StorageClass, Word,
};

use super::code::{self, Code};

/// rspirv's builder, over a module that exists already.
pub(super) struct Editor {
    /// The declarations, and the functions whose bodies are new.
    builder: Builder,
    /// The other functions.
    functions: Vec<Code>,
}

impl Deref for Editor {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Editor {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

/// The id in an instruction's operand.
pub(super) fn id_at(instruction: &Instruction, index: usize) -> Word {
    instruction.operands[index].id_ref_any().unwrap_or_default()
}

/// Whether the instruction puts this decoration on something.
pub(super) fn is_decoration(instruction: &Instruction, decoration: Decoration) -> bool {
    instruction.class.opcode == Op::Decorate
        && instruction.operands[1] == Operand::Decoration(decoration)
}

impl Editor {
    pub fn new(module: &[Word]) -> Result<Self, ParseState> {
        let (declarations, functions) = code::split(module);
        let builder = Builder::new_from_module(rspirv::dr::load_words(declarations)?);
        Ok(Self { builder, functions })
    }

    pub fn into_words(self) -> Vec<Word> {
        let mut words = self.builder.module().assemble();
        self.functions.iter().for_each(|function| words.extend(function.words()));
        words
    }

    pub fn has(&self, capability: Capability) -> bool {
        let wanted = [Operand::Capability(capability)];
        self.module_ref().capabilities.iter().any(|declared| declared.operands == wanted)
    }

    pub fn require(&mut self, capability: Capability) {
        if !self.has(capability) {
            self.capability(capability);
        }
    }

    pub fn require_extension(&mut self, name: &str) {
        let wanted = [Operand::LiteralString(name.into())];
        if !self.module_ref().extensions.iter().any(|declared| declared.operands == wanted) {
            self.extension(name);
        }
    }

    pub fn add_mode(&mut self, mode: ExecutionMode, parameters: &[u32]) {
        let entry_point = id_at(&self.module_ref().entry_points[0], 1);
        self.execution_mode(entry_point, mode, parameters);
    }

    /// The ids whose names pass `test`.
    pub fn named(&self, test: impl Fn(&str) -> bool) -> Vec<Word> {
        let names = self.module_ref().debug_names.iter();
        let matching = |name: &&Instruction| matches!(&name.operands[..], [_, Operand::LiteralString(text)] if test(text));
        names.filter(matching).map(|name| id_at(name, 0)).collect()
    }

    /// The ids that have a decoration.
    pub fn decorated(&self, decoration: Decoration) -> Vec<Word> {
        let all = self.module_ref().annotations.iter();
        all.filter(|it| is_decoration(it, decoration)).map(|it| id_at(it, 0)).collect()
    }

    /// The declaration of a type, constant or global variable.
    pub fn global(&self, id: Word) -> &Instruction {
        let mut globals = self.module_ref().types_global_values.iter();
        globals.find(|global| global.result_id == Some(id)).expect("naga declares what it uses")
    }

    pub fn variables(&self, class: StorageClass) -> Vec<Word> {
        let globals = self.module_ref().types_global_values.iter();
        let wanted = Operand::StorageClass(class);
        let variables =
            globals.filter(|it| it.class.opcode == Op::Variable && it.operands[0] == wanted);
        variables.filter_map(|variable| variable.result_id).collect()
    }

    /// Sets the addressing model, which is operand 0, or the memory model.
    pub fn set_memory_model(&mut self, operand: usize, model: Operand) {
        if let Some(instruction) = &mut self.module_mut().memory_model {
            instruction.operands[operand] = model;
        }
    }

    /// A new block type that has one member.
    pub fn block_of(&mut self, member: Word) -> Word {
        let block = self.id();
        self.type_struct_id(Some(block), [member]);
        self.decorate(block, Decoration::Block, []);
        self.member_decorate(block, 0, Decoration::Offset, [Operand::LiteralBit32(0)]);
        block
    }

    /// If there is a function of this name, gives it the one block that `build` makes from its
    /// parameters.
    pub fn replace_body(
        &mut self,
        name: &str,
        build: impl FnOnce(&mut Self, &[Word]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(&id) = self.named(|it| it == name).first() else { return Ok(()) };
        let has_id = |it: &Code| matches!(it.find(&[Op::Function]).next(), Some((_, [_, own, ..])) if *own == id);
        let Some(index) = self.functions.iter().position(has_id) else { return Ok(()) };
        let mut parameters = Vec::new();
        let heading = [Op::Function, Op::FunctionParameter];
        for instruction in self.functions.remove(index).find(&heading) {
            match instruction {
                (Op::Function, &[result, _, _, signature]) => {
                    self.begin_function(result, Some(id), FunctionControl::NONE, signature)?;
                }
                (op @ Op::FunctionParameter, &[ty, id]) => {
                    parameters.push(Instruction::new(op, Some(ty), Some(id), Vec::new()));
                }
                _ => break,
            }
        }
        let ids: Vec<_> = parameters.iter().filter_map(|it| it.result_id).collect();
        self.module_mut().functions.last_mut().expect("it has just begun").parameters = parameters;
        self.begin_block(None)?;
        build(self, &ids)?;
        self.end_function()
    }

    pub fn u32_constant(&mut self, value: u32) -> Word {
        let ty = self.type_int(32, 0);
        self.constant_bit32(ty, value)
    }

    /// Every instruction that is one of `ops`, in the functions that naga wrote.
    pub fn code(&self, ops: &[Op]) -> impl Iterator<Item = (Op, &[Word])> {
        self.functions.iter().flat_map(|function| function.find(ops))
    }

    /// Replaces each of those with what `edit` pushes.
    pub fn rewrite(&mut self, ops: &[Op], mut edit: impl FnMut(&mut Self, Op, &[Word], &mut Code)) {
        for old in std::mem::take(&mut self.functions) {
            let new = old.edited(ops, |op, operands, code| edit(self, op, operands, code));
            self.functions.push(new);
        }
    }
}
