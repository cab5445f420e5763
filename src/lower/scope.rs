//! What the names in a function's body stand for.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::Ty;
use crate::ir::memory::LocalObject;
use crate::ir::{Block, Function, Var};
use crate::syntax::Span;

/// A scalar or vector register, held in consecutive variables.
#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub ty: Ty,
    pub lanes: u32,
    first: Var,
}

impl Register {
    pub fn new(func: &mut Function, ty: Ty, lanes: u32) -> Self {
        let register = Self { ty, lanes, first: func.vars.next_key() };
        for _ in register.vars() {
            func.vars.push(ty.ir());
        }
        register
    }

    pub fn lane(self, lane: usize) -> Self {
        Self { lanes: 1, first: Var::new(self.first.index() + lane * self.ty.parts()), ..self }
    }

    /// The variable of a scalar of at most 64 bits.
    pub fn var(self) -> Var {
        self.first
    }

    /// Every variable, lowest bits first.
    pub fn vars(self) -> impl Iterator<Item = Var> {
        (self.first.index()..).take(self.lanes as usize * self.ty.parts()).map(Var::new)
    }
}

/// Where a variable in memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// At an offset in the module's data.
    Global(u64),
    /// The same, with that offset as its address.
    Const(u64),
    /// In shared memory, once a kernel uses it. The declaration's span tells variables apart.
    Shared {
        declaration: Span,
        align: u32,
    },
    DynamicShared {
        align: u32,
    },
    /// At an offset in the kernel's parameters.
    Parameter(u32),
    Local(LocalObject),
    /// In local memory, at an offset from the address that a variable holds.
    Indirect {
        base: Var,
        offset: u32,
    },
}

/// A variable in memory.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub place: Place,
    pub bytes: u64,
    pub element_bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Binding {
    Register(Register),
    Memory(Memory),
}

#[derive(Clone, Copy, Debug)]
pub enum Label<'a> {
    Block(Block),
    /// Nothing branches to it. Debug information has many of these.
    Unused,
    /// `.branchtargets`.
    Targets(&'a [(String, Span)]),
}

/// `%r<N>`. Its registers are made as they are used, so that `N` costs nothing.
struct Range {
    count: u32,
    ty: Ty,
    lanes: u32,
    used: FxHashMap<u32, Register>,
}

/// Names with the depth of the scope that declared each, innermost last.
struct Table<'a, T> {
    entries: FxHashMap<&'a str, Vec<(usize, T)>>,
    declared: Vec<(usize, &'a str)>,
}

impl<T> Default for Table<'_, T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), declared: Vec::new() }
    }
}

impl<'a, T> Table<'a, T> {
    /// Returns whether the name is new in its scope.
    fn insert(&mut self, depth: usize, name: &'a str, value: T) -> bool {
        let shadowed = self.entries.entry(name).or_default();
        let fresh = shadowed.last().is_none_or(|outer| outer.0 < depth);
        shadowed.push((depth, value));
        self.declared.push((depth, name));
        fresh
    }

    fn get(&self, name: &str) -> Option<&(usize, T)> {
        self.entries.get(name)?.last()
    }

    fn close(&mut self, depth: usize) {
        while let Some((_, name)) = self.declared.pop_if(|last| last.0 == depth) {
            self.entries.entry(name).or_default().pop();
        }
    }
}

/// The open scopes of one function. Each `declare` returns whether the name is new in its scope.
#[derive(Default)]
pub struct Scopes<'a> {
    depth: usize,
    variables: Table<'a, Binding>,
    /// Each prefix's place in `ranges`.
    prefixes: Table<'a, usize>,
    ranges: Vec<Range>,
    labels: Table<'a, Label<'a>>,
    /// Whether any range's prefix has ended in a digit, which few do.
    has_numbered_prefix: bool,
}

impl<'a> Scopes<'a> {
    pub fn open(&mut self) {
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.variables.close(self.depth);
        self.prefixes.close(self.depth);
        self.labels.close(self.depth);
        self.depth -= 1;
    }

    pub fn declare(&mut self, name: &'a str, binding: Binding) -> bool {
        self.variables.insert(self.depth, name, binding)
    }

    pub fn declare_range(&mut self, prefix: &'a str, count: u32, ty: Ty, lanes: u32) -> bool {
        self.ranges.push(Range { count, ty, lanes, used: FxHashMap::default() });
        self.has_numbered_prefix |= prefix.ends_with(|it: char| it.is_ascii_digit());
        self.prefixes.insert(self.depth, prefix, self.ranges.len() - 1)
    }

    pub fn declare_label(&mut self, name: &'a str, label: Label<'a>) -> bool {
        self.labels.insert(self.depth, name, label)
    }

    pub fn label(&self, name: &str) -> Option<Label<'a>> {
        self.labels.get(name).map(|entry| entry.1)
    }

    pub fn lookup(&mut self, func: &mut Function, name: &'a str) -> Option<Binding> {
        let plain = self.variables.get(name).copied();
        match self.find_range(name) {
            Some((depth, index, range)) if plain.is_none_or(|plain| plain.0 < depth) => {
                let Range { ty, lanes, used, .. } = &mut self.ranges[range];
                let register =
                    used.entry(index).or_insert_with(|| Register::new(func, *ty, *lanes));
                Some(Binding::Register(*register))
            }
            _ => plain.map(|plain| plain.1),
        }
    }

    /// The innermost range that holds `name`: its depth, the register's index, and the range's
    /// place. A prefix may itself end in digits.
    fn find_range(&self, name: &str) -> Option<(usize, u32, usize)> {
        let split_at = |split| {
            let (prefix, index) = name.split_at(split);
            let index: u32 = index.parse().ok()?;
            let mut ranges = self.prefixes.entries.get(prefix)?.iter();
            let &(depth, range) = ranges.rfind(|(_, range)| index < self.ranges[*range].count)?;
            Some((depth, index, range))
        };
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).take(10).count();
        if !self.has_numbered_prefix {
            return split_at(name.len() - digits);
        }
        (name.len() - digits..name.len()).filter_map(split_at).max_by_key(|it| (it.0, it.1))
    }
}
