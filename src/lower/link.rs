//! Decides which definition each module-level name stands for.

use std::collections::hash_map::Entry;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use super::Result;
use super::declaration::Declaration;
use crate::syntax::ast::{self, Linkage, Module, Name, StateSpace};
use crate::syntax::{Diagnostic, Span};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(u32);
entity_impl!(FunctionId, "function");

impl FunctionId {
    /// The value of a pointer to the function. C++ gives the low bits of one a meaning.
    pub fn address(self) -> u64 {
        (self.index() as u64 + 1) * 16
    }
}

pub struct FunctionInfo {
    pub name: Span,
    pub file: usize,
    pub is_kernel: bool,
    pub results: Vec<Declaration>,
    pub parameters: Vec<Declaration>,
    pub directives: Vec<(String, Vec<u32>)>,
    pub body: Option<Span>,
}

impl FunctionInfo {
    /// The results, and then the parameters.
    pub fn formals(&self) -> impl Iterator<Item = &Declaration> {
        self.results.iter().chain(&self.parameters)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    Function(FunctionId),
    /// The variable whose declaration has its name here.
    Variable(Span),
}

/// Of two definitions of a name, the greater wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Declared,
    Weak,
    Common { bytes: u64 },
    Strong,
}

type Names = FxHashMap<String, (Item, Strength)>;

#[derive(Default)]
pub struct Links {
    pub functions: PrimaryMap<FunctionId, FunctionInfo>,
    /// The names that only one file sees, for each file.
    internal: Vec<Names>,
    external: Names,
}

impl Links {
    pub fn new(modules: &[Module]) -> Result<Self> {
        let mut links = Self::default();
        for (file, module) in modules.iter().enumerate() {
            links.internal.push(Names::default());
            for variable in &module.variables {
                links.add_variable(file, variable)?;
            }
            for function in &module.functions {
                links.add_function(file, function)?;
            }
            for &(alias, original) in &module.aliases {
                links.add_alias(file, alias, original)?;
            }
        }
        Ok(links)
    }

    pub fn resolve(&self, file: usize, name: &str) -> Option<Item> {
        self.internal[file].get(name).or_else(|| self.external.get(name)).map(|entry| entry.0)
    }

    pub fn function(&self, file: usize, name: &str) -> Option<FunctionId> {
        match self.resolve(file, name)? {
            Item::Function(function) => Some(function),
            Item::Variable(_) => None,
        }
    }

    fn add_variable(&mut self, file: usize, variable: &ast::Variable) -> Result {
        let strength = match variable.linkage {
            Linkage::Extern if variable.space != StateSpace::Shared => return Ok(()),
            Linkage::Extern => Strength::Declared,
            Linkage::Weak => Strength::Weak,
            Linkage::Common => Strength::Common { bytes: Declaration::new(variable)?.bytes },
            Linkage::Internal | Linkage::Visible => Strength::Strong,
        };
        let internal = (variable.linkage == Linkage::Internal).then_some(file);
        self.define(internal, variable.name, Item::Variable(variable.name.span), strength)
    }

    fn add_function(&mut self, file: usize, function: &ast::Function) -> Result {
        let declare = |list: &[_]| list.iter().map(Declaration::new).collect::<Result<_>>();
        let directives = function.directives.iter();
        let id = self.functions.push(FunctionInfo {
            name: function.name.span,
            file,
            is_kernel: function.is_kernel,
            results: declare(&function.results)?,
            parameters: declare(&function.parameters)?,
            directives: directives.map(|it| (it.name.text.into(), it.values.clone())).collect(),
            body: function.body,
        });
        let (internal, strength) = match (function.body, function.linkage) {
            (None, _) => (None, Strength::Declared),
            (_, Linkage::Internal) => (Some(file), Strength::Strong),
            (_, Linkage::Weak) => (None, Strength::Weak),
            _ => (None, Strength::Strong),
        };
        self.define(internal, function.name, Item::Function(id), strength)
    }

    fn add_alias(&mut self, file: usize, alias: Name, original: Name) -> Result {
        let undefined = || Diagnostic::new(original.span, "no function has this name");
        let item = Item::Function(self.function(file, original.text).ok_or_else(undefined)?);
        self.define(Some(file), alias, item, Strength::Strong)?;
        self.define(None, alias, item, Strength::Weak)
    }

    /// Defines a name for one file, or for all.
    fn define(
        &mut self,
        file: Option<usize>,
        name: Name,
        item: Item,
        strength: Strength,
    ) -> Result {
        let names = file.map_or(&mut self.external, |file| &mut self.internal[file]);
        match names.entry(name.text.to_owned()) {
            Entry::Occupied(rival) if strength.min(rival.get().1) == Strength::Strong => {
                return Err(Diagnostic::new(
                    name.span,
                    format!("`{}` is defined twice", name.text),
                ));
            }
            Entry::Occupied(rival) if rival.get().1 >= strength => {}
            entry => _ = entry.insert_entry((item, strength)),
        }
        Ok(())
    }
}
