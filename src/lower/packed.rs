//! Accesses to the fields of a packed struct in a parameter, which nvcc leaves misaligned.

use super::Context;
use super::scope::{Binding, Place};
use crate::ir::memory::Access;
use crate::ir::{Builder, Value, Values};
use crate::syntax::ast::{Operand, OperandKind};

impl<'a> Context<'a> {
    /// Whether the instruction names the space of parameters, and has not yet had that taken.
    pub(super) fn names_param(&self) -> bool {
        self.modifiers().iter().any(|word| word.starts_with("param"))
    }

    /// Whether an address names a variable, and lies at no multiple of the access's size in it.
    /// A local variable is aligned to that size, so that the offset alone decides.
    pub(super) fn is_packed(&mut self, address: &Operand<'a>, access: Access) -> bool {
        let OperandKind::Address { base: Some(base), offset } = address.kind else { return false };
        let Some(Binding::Memory(memory)) = self.lookup(base.text) else { return false };
        let start = match memory.place {
            Place::Parameter(start) | Place::Indirect { offset: start, .. } => start,
            Place::Local(object) => {
                let align = &mut self.func.locals[object].align;
                *align = (*align).max(access.bytes.into());
                0
            }
            _ => return false,
        };
        offset.wrapping_add(start.into()) % i64::from(access.bytes) != 0
    }
}

pub fn load(b: &mut Builder, access: Access, address: Value) -> Values {
    let mut words = Values::from_elem(b.b32(0), access.words());
    for index in 0..u32::from(access.bytes) {
        let (place, word) = (b.add(address, index), &mut words[index as usize / 4]);
        let byte = b.load(Access { bytes: 1, ..access }, place)[0];
        let raised = b.shl(byte, 8 * (index % 4));
        *word = b.or(*word, raised);
    }
    words
}

pub fn store(b: &mut Builder, access: Access, address: Value, words: &[Value]) {
    for index in 0..u32::from(access.bytes) {
        let (place, word) = (b.add(address, index), words[index as usize / 4]);
        let byte = b.shr_u(word, 8 * (index % 4));
        b.store(Access { bytes: 1, ..access }, place, &[byte]);
    }
}
