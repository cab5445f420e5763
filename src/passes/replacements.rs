//! Values that stand for other values, while a pass is under way.

use cranelift_entity::{SecondaryMap, packed_option::PackedOption};

use crate::ir::{Block, Function, Value};

#[derive(Default)]
pub struct Replacements(SecondaryMap<Value, PackedOption<Value>>);

impl Replacements {
    pub fn insert(&mut self, old: Value, new: Value) {
        self.0[old] = new.into();
    }

    /// The value at the end of the chain, which is shortened on the way.
    pub fn resolve(&mut self, mut value: Value) -> Value {
        while let Some(next) = self.0[value].expand() {
            let further = self.0[next].expand().unwrap_or(next);
            self.0[value] = further.into();
            value = further;
        }
        value
    }

    /// Returns whether any value changed.
    pub fn apply_to(&mut self, values: &mut [Value]) -> bool {
        let mut changed = false;
        for value in values {
            let new = self.resolve(*value);
            changed |= std::mem::replace(value, new) != new;
        }
        changed
    }

    pub fn apply(&mut self, func: &mut Function, blocks: &[Block]) {
        for &block in blocks {
            for &inst in &func.blocks[block].insts {
                self.apply_to(&mut func.insts[inst].args);
            }
            func.blocks[block].terminator.map_uses(|value| self.resolve(value));
        }
    }
}
