//! Functions as SPIR-V's own words.
//!
//! They are nearly all of a module and finishing changes little in them, so parsing them into
//! rspirv's form and back would cost more than naga takes to write them.

use std::ops::Range;

use rspirv::spirv::{Op, Word};

const HEADER_WORDS: usize = 5;
const OPCODE_BITS: u32 = 16;

/// The instructions of one function.
#[derive(Default)]
pub(super) struct Code(Vec<Word>);

/// Each instruction that is one of `ops`, with the range of its words. Those after the first are its
/// operands, which may start with a type and a result.
fn find(words: &[Word], ops: &[Op]) -> impl Iterator<Item = (Op, Range<usize>)> {
    // Nearly every instruction fails this first test, which takes no loop.
    let likely = ops.iter().fold(0, |bits, &op| bits | 1u64.wrapping_shl(op as Word));
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let (start, &first) = (at, words.get(at)?);
            at += (first >> OPCODE_BITS) as usize;
            if likely.wrapping_shr(first) & 1 != 0
                && let Some(&op) = ops.iter().find(|&&op| op as Word == first % (1 << OPCODE_BITS))
            {
                return Some((op, start..at));
            }
        }
    })
}

/// Splits a module into all that comes before its functions, and each of those.
pub(super) fn split(module: &[Word]) -> (&[Word], Vec<Code>) {
    let found = find(&module[HEADER_WORDS..], &[Op::Function]);
    let starts: Vec<_> =
        found.map(|(_, it)| HEADER_WORDS + it.start).chain([module.len()]).collect();
    let functions = starts.array_windows().map(|&[start, end]| Code(module[start..end].into()));
    (&module[..starts[0]], functions.collect())
}

impl Code {
    pub fn words(&self) -> &[Word] {
        &self.0
    }

    /// Each instruction that is one of `ops`, with its operands.
    pub fn find(&self, ops: &[Op]) -> impl Iterator<Item = (Op, &[Word])> {
        find(&self.0, ops).map(|(op, range)| (op, &self.0[range][1..]))
    }

    /// A copy that has what `edit` pushes in the place of each of those.
    pub fn edited(&self, ops: &[Op], mut edit: impl FnMut(Op, &[Word], &mut Self)) -> Self {
        let (mut new, mut copied) = (Self(Vec::with_capacity(self.0.len())), 0);
        for (op, Range { start, end }) in find(&self.0, ops) {
            new.0.extend_from_slice(&self.0[std::mem::replace(&mut copied, end)..start]);
            edit(op, &self.0[start + 1..end], &mut new);
        }
        new.0.extend_from_slice(&self.0[copied..]);
        new
    }

    pub fn push(&mut self, op: Op, operands: &[Word]) {
        self.0.push((1 + operands.len() as Word) << OPCODE_BITS | op as Word);
        self.0.extend_from_slice(operands);
    }
}
