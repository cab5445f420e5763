//! Asks whether a predicate holds for any thread of the block, at the cost of one barrier.

use crate::ir::{Builder, Function, Type, Value, Var};
use crate::passes::warps::exchange::{Words, barrier};

/// Votes are numbered, and use two words in turn. A thread says yes by writing the vote's number.
pub(super) struct Votes {
    words: Words,
    number: Var,
}

impl Votes {
    pub fn new(func: &mut Function) -> Self {
        let (words, entry) = (Words::new(func, 2), func.add_block());
        let kernel = std::mem::replace(&mut func.entry, entry);
        let mut b = Builder::new(func, entry);
        (0..2).for_each(|index| words.set(&mut b, index, 0));
        barrier(&mut b, false);
        b.jump(kernel);
        Self { words, number: b.var(Type::B32) }
    }

    pub fn any(&self, b: &mut Builder, predicate: Value) -> Value {
        let last = b.get(self.number);
        let number = b.add(last, 1);
        b.set(self.number, number);
        let index = b.and(number, 1);
        b.if_then(predicate, |b| self.words.set(b, index, number));
        barrier(b, false);
        let written = self.words.get(b, index);
        b.eq(written, number)
    }
}
