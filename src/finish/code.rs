//! Functions as SPIR-V's own words.
//!
//! They are nearly all of a module and finishing changes little in them, so parsing them into
//! rspirv's form and back would cost more than naga takes to write them.

use rspirv::spirv::{Op, Word};

const HEADER_WORDS: usize = 5;
const OPCODE_BITS: u32 = 16;

/// The instructions of one function.
#[derive(Default)]
pub(super) struct Code(Vec<Word>);

/// Each instruction's operation and operands, of which the first may be a type and a result.
fn instructions(mut words: &[Word]) -> impl Iterator<Item = (Op, &[Word])> {
    std::iter::from_fn(move || {
        let &first = words.first()?;
        let op = Op::from_u32(first % (1 << OPCODE_BITS)).expect("rspirv knows what naga writes");
        let whole = words.split_off(..(first >> OPCODE_BITS) as usize)?;
        Some((op, &whole[1..]))
    })
}

/// Splits a module into all that comes before its functions, and each of those.
pub(super) fn split(module: &[Word]) -> (&[Word], Vec<Code>) {
    let (mut starts, mut at) = (Vec::new(), HEADER_WORDS);
    for (op, operands) in instructions(&module[at..]) {
        if op == Op::Function {
            starts.push(at);
        }
        at += 1 + operands.len();
    }
    starts.push(at);
    let functions = starts.array_windows().map(|&[start, end]| Code(module[start..end].into()));
    (&module[..starts[0]], functions.collect())
}

impl Code {
    /// No instructions yet, with room for as many as `model` has.
    pub fn sized_like(model: &Self) -> Self {
        Self(Vec::with_capacity(model.0.len()))
    }

    pub fn words(&self) -> &[Word] {
        &self.0
    }

    pub fn instructions(&self) -> impl Iterator<Item = (Op, &[Word])> {
        instructions(&self.0)
    }

    pub fn push(&mut self, op: Op, operands: &[Word]) {
        self.0.push((1 + operands.len() as Word) << OPCODE_BITS | op as Word);
        self.0.extend_from_slice(operands);
    }
}
