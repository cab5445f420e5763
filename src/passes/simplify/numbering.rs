//! The instructions seen so far, found by what they compute.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::ir::memory::{Order, Space};
use crate::ir::{Block, Function, Inst, Op, Value};

/// The latest instruction with some operation and arguments.
#[derive(Clone, Copy)]
pub struct Computed {
    pub block: Block,
    pub inst: Inst,
    /// Whether the rules for addresses were tried on it.
    pub is_address: bool,
}

/// Equal for two instructions that give the same results.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    op: &'a Op,
    args: &'a [Value],
    hash: u64,
}

impl<'a> Key<'a> {
    /// `None` for an instruction that must run.
    pub fn new(op: &'a Op, args: &'a [Value]) -> Option<Self> {
        let repeatable = match op {
            Op::Load(access) => access.order == Order::Invariant || access.space == Space::Param,
            _ => op.is_pure(),
        };
        let hash = || match *args {
            // Few pure operations can share their arguments, and hashing one is a branch on its kind.
            [a, b] => FxBuildHasher.hash_one((a.min(b), a.max(b))),
            [a, b, c] => FxBuildHasher.hash_one((a, b, c)),
            _ => FxBuildHasher.hash_one((op, args)),
        };
        repeatable.then(|| Self { op, args, hash: hash() })
    }

    fn matches(&self, func: &Function, &(hash, computed): &(u64, Computed)) -> bool {
        let same_args = |args: &[Value]| {
            args == self.args || (self.op.commutes() && *args == [self.args[1], self.args[0]])
        };
        hash == self.hash
            && func.insts[computed.inst].op == *self.op
            && same_args(&func.insts[computed.inst].args)
    }
}

/// The keys stay in the function, which keeps the table small enough for the processor's caches.
pub struct Numbering(HashTable<(u64, Computed)>);

impl Numbering {
    pub fn with_capacity(insts: usize) -> Self {
        Self(HashTable::with_capacity(insts))
    }

    pub fn get_mut(&mut self, func: &Function, key: Key) -> Option<&mut Computed> {
        self.0.find_mut(key.hash, |entry| key.matches(func, entry)).map(|entry| &mut entry.1)
    }

    pub fn insert(&mut self, func: &Function, key: Key, computed: Computed) {
        let entry = self.0.entry(key.hash, |entry| key.matches(func, entry), |entry| entry.0);
        entry.insert((key.hash, computed));
    }
}
