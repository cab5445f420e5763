//! Values that stand for other values, while a pass is under way.

use cranelift_entity::{EntityRef, SecondaryMap, packed_option::PackedOption};

use super::{Function, Value, Values};

#[derive(Default)]
pub struct Replacements(SecondaryMap<Value, PackedOption<Value>>);

impl Replacements {
    pub fn insert(&mut self, old: Value, new: Value) {
        if self.0.get(old).is_none() {
            self.0.resize((old.index() + 1).next_power_of_two());
        }
        self.0[old] = new.into();
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value at the end of the chain, which is shortened on the way.
    #[inline]
    pub fn resolve(&mut self, mut value: Value) -> Value {
        while let Some(next) = self.0[value].expand() {
            let further = self.0[next].expand().unwrap_or(next);
            self.0[value] = further.into();
            value = further;
        }
        value
    }

    #[inline]
    pub fn apply_to(&mut self, values: &mut Values) {
        if !self.is_empty() {
            values.iter_mut().for_each(|value| *value = self.resolve(*value));
        }
    }

    /// Replaces every use in the function.
    pub fn apply(&mut self, func: &mut Function) {
        if self.is_empty() {
            return;
        }
        for block in func.blocks.values_mut() {
            block.insts.iter().for_each(|&inst| self.apply_to(&mut func.insts[inst].args));
            block.terminator.map_uses(|value| self.resolve(value));
        }
    }
}
