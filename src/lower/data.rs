//! Lays out a program's variables, and works out their initial contents.
//!
//! The `.const` and `.global` variables share one block of global memory. The constants come first,
//! so that an address in the constant space is an offset in that block.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::declaration::{self, Declaration};
use super::link::{FunctionId, Item, Links};
use super::scope::{Memory, Place};
use super::texture::{initial_descriptor, opaque_type};
use super::{Result, Symbol, Ty};
use crate::syntax::ast::{Initializer, StateSpace, Variable};
use crate::syntax::{Diagnostic, Span};

/// Bytes of the data that hold all or part of an address in it.
struct Relocation {
    run: usize,
    /// Where in the run the bytes go.
    at: usize,
    /// The offset whose address is meant.
    target: u64,
    /// Which bytes of the little-endian address are written.
    bytes: Range<usize>,
}

#[derive(Default)]
pub struct Data {
    pub bytes: u64,
    pub const_bytes: u64,
    pub symbols: Vec<Symbol>,
    /// By the span of each one's name.
    pub variables: FxHashMap<Span, Memory>,
    /// Registers and local variables outside any function, which old PTX allows.
    pub per_thread: Vec<Declaration>,
    /// The functions whose addresses the initialisers take.
    pub function_pointers: Vec<FunctionId>,
    /// The initialised bytes, as offsets and contents.
    runs: Vec<(u64, Vec<u8>)>,
    relocations: Vec<Relocation>,
}

impl Data {
    /// Takes each variable with the number of its file.
    pub fn new(links: &Links, mut variables: Vec<(usize, &Variable)>) -> Result<Self> {
        let mut data = Self::default();
        variables.sort_by_key(|(_, variable)| variable.space != StateSpace::Const);
        for (_, variable) in &variables {
            data.place(variable)?;
        }
        for (file, variable) in variables {
            data.initialise(variable, |name| links.resolve(file, name))?;
        }
        Ok(data)
    }

    /// The initialised runs, when the block lies at `address`.
    pub fn contents(&self, address: u64) -> Vec<(u64, Vec<u8>)> {
        let mut runs = self.runs.clone();
        for Relocation { run, at, target, bytes } in &self.relocations {
            let pointer = address.wrapping_add(*target).to_le_bytes();
            runs[*run].1[*at..][..bytes.len()].copy_from_slice(&pointer[bytes.clone()]);
        }
        runs
    }

    fn place(&mut self, variable: &Variable) -> Result {
        let declared = Declaration::new(variable)?;
        let memory = match declared.space {
            StateSpace::Shared => declared.in_shared_memory(variable.linkage),
            StateSpace::Const => {
                let offset = self.append(variable, &declared);
                self.const_bytes = self.bytes;
                declared.at(Place::Const(offset))
            }
            StateSpace::Global => declared.at(Place::Global(self.append(variable, &declared))),
            _ => {
                self.per_thread.push(declared);
                return Ok(());
            }
        };
        self.variables.insert(declared.name, memory);
        Ok(())
    }

    fn append(&mut self, variable: &Variable, declared: &Declaration) -> u64 {
        let offset = declared.append_to(&mut self.bytes);
        let opaque = opaque_type(variable).filter(|_| declared.space == StateSpace::Global);
        let name = variable.name.text.to_owned();
        self.symbols.push(Symbol { name, offset, bytes: declared.bytes, opaque });
        offset
    }

    fn offset(&self, name: Span) -> Option<u64> {
        match self.variables.get(&name)?.place {
            Place::Global(offset) | Place::Const(offset) => Some(offset),
            _ => None,
        }
    }

    fn initialise(
        &mut self,
        variable: &Variable,
        resolve: impl Fn(&str) -> Option<Item>,
    ) -> Result {
        let place = self.variables.get(&variable.name.span).map(|memory| memory.place);
        if let (Some(opaque), Some(Place::Global(start))) = (opaque_type(variable), place) {
            let descriptor = initial_descriptor(opaque, variable)?;
            self.runs.push((start, bytemuck::bytes_of(&descriptor).to_vec()));
            return Ok(());
        }
        let (Some(root), Some(start)) = (&variable.initializer, self.offset(variable.name.span))
        else {
            return Ok(());
        };
        let error = |message: &str| Diagnostic::new(variable.name.span, message);
        let Declaration { ty, bytes, .. } = Declaration::new(variable)?;
        let shape = declaration::shape(variable);
        // Each initialiser, with its offset, its depth and the bytes that it may fill.
        let mut work = vec![(root, start, 0, bytes)];
        while let Some((initializer, at, depth, room)) = work.pop() {
            match *initializer {
                Initializer::List(ref items) => {
                    let nested = matches!(items.first(), Some(Initializer::List(_)));
                    let stride = match shape.get(depth) {
                        Some(&length) if nested => room / length.max(1),
                        _ => ty.bytes().into(),
                    };
                    if stride.saturating_mul(items.len() as u64) > room {
                        return Err(error("the initialiser has too many elements"));
                    }
                    let items = items.iter().enumerate().rev();
                    work.extend(
                        items.map(|(n, it)| (it, at + n as u64 * stride, depth + 1, stride)),
                    );
                }
                _ if room < ty.bytes().into() => return Err(error("this array has no elements")),
                Initializer::Number(literal) => {
                    let bits = ty.literal(literal);
                    self.write(at, ty, bits.ok_or_else(|| error("expected integers"))?);
                }
                Initializer::Address { name, offset, generic, mask } => {
                    let item = resolve(name.text);
                    let pointer = self.pointer(item, generic).ok_or_else(|| {
                        Diagnostic::new(name.span, "no function or module variable has this name")
                    })?;
                    let bytes = match mask {
                        None => 0..ty.bytes().min(8) as usize,
                        Some(mask) => masked_byte(mask)
                            .ok_or_else(|| Diagnostic::new(name.span, "a mask selects one byte"))?,
                    };
                    self.write_pointer(at, ty, pointer, offset, bytes);
                }
                Initializer::Fields(_) => return Err(error("only an opaque type has fields")),
            }
        }
        Ok(())
    }

    fn pointer(&mut self, item: Option<Item>, generic: bool) -> Option<Pointer> {
        match item? {
            Item::Function(function) => {
                self.function_pointers.push(function);
                Some(Pointer::Known(function.address()))
            }
            Item::Variable(name) => match self.variables.get(&name)?.place {
                Place::Const(offset) if !generic => Some(Pointer::Known(offset)),
                _ => self.offset(name).map(Pointer::IntoData),
            },
        }
    }

    fn write_pointer(&mut self, at: u64, ty: Ty, to: Pointer, offset: i64, bytes: Range<usize>) {
        match to {
            Pointer::Known(address) => {
                let selected = address.wrapping_add_signed(offset) >> (8 * bytes.start);
                self.write(at, ty, selected & u64::MAX >> (64 - 8 * bytes.len()));
            }
            Pointer::IntoData(target) => {
                self.write(at, ty, 0);
                let (run, target) = (self.runs.len() - 1, target.wrapping_add_signed(offset));
                let at = (at - self.runs[run].0) as usize;
                self.relocations.push(Relocation { run, at, target, bytes });
            }
        }
    }

    fn write(&mut self, at: u64, ty: Ty, bits: u64) {
        let bytes = &u128::from(bits).to_le_bytes()[..ty.bytes() as usize];
        match self.runs.last_mut() {
            Some((start, run)) if *start + run.len() as u64 == at => run.extend(bytes),
            _ => self.runs.push((at, bytes.to_vec())),
        }
    }
}

enum Pointer {
    Known(u64),
    /// To this offset in the data, whose address is not known yet.
    IntoData(u64),
}

fn masked_byte(mask: u64) -> Option<Range<usize>> {
    (0..8).find(|byte| mask == 0xff << (8 * byte)).map(|byte| byte..byte + 1)
}
