//! Values that stand for other values, while a pass is under way.

use cranelift_entity::EntityRef;

use super::{Function, Value, Values};

/// A value that has no replacement stands for itself, so that a lookup takes no branch on which it is.
#[derive(Default)]
pub struct Replacements(Vec<Value>);

impl Replacements {
    pub fn insert(&mut self, old: Value, new: Value) {
        if old.index() >= self.0.len() {
            self.0.extend((self.0.len()..(old.index() + 1).next_power_of_two()).map(Value::new));
        }
        self.0[old.index()] = new;
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn next(&self, value: Value) -> Value {
        self.0.get(value.index()).copied().unwrap_or(value)
    }

    /// The value at the end of the chain, which is shortened on the way.
    #[inline]
    pub fn resolve(&mut self, mut value: Value) -> Value {
        loop {
            let next = self.next(value);
            let further = self.next(next);
            if further == next {
                return next;
            }
            self.0[value.index()] = further;
            value = further;
        }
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
