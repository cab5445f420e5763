//! Takes a global address apart into an *anchor*, which needs a check, and small offsets, which the
//! arena's guards make safe.

use smallvec::SmallVec;

use super::{is_aligned, roots};
use crate::ir::heap::{HeapShape, MARGIN, RootSource};
use crate::ir::{Binary, Function, Op, Value};
use crate::passes::facts::Facts;

/// How many additions deep an address is taken apart.
const MAX_DEPTH: u32 = 4;

pub(super) type Sum = SmallVec<[Value; 2]>;

/// The large part of an address, in the form that is cheapest to check.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Anchor {
    /// One of the launch's pointers, which the runtime has checked.
    Root(Root),
    /// Such a pointer plus `index << shift`, where the index fits in 32 bits.
    Element { root: Root, index: Value, shift: u32, is_signed: bool },
    /// Any sum, which must be a multiple of `align`.
    Sum { terms: Sum, align: u8 },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Root {
    pub pointer: Value,
    pub source: RootSource,
}

pub(super) struct Terms {
    pub anchor: Anchor,
    /// What the anchor is the sum of, unless it needs no check.
    pub large: Sum,
    pub offsets: Sum,
    pub constant: i64,
}

impl Terms {
    /// The most that small offsets may add or take away. The access itself, and the rounding of a
    /// check, each take up to 16 bytes more.
    pub const MAX_REACH: i64 = MARGIN - 32;
}

struct Splitter<'a> {
    func: &'a Function,
    facts: &'a Facts,
    bytes: u8,
    large: Sum,
    offsets: Sum,
    constant: i64,
    /// The most that the offsets and the constant can add or take away.
    reach: i64,
}

/// Splits the address of an access of `bytes`.
pub(super) fn split(
    func: &Function,
    facts: &Facts,
    heap: &HeapShape,
    address: Value,
    bytes: u8,
) -> Terms {
    let mut splitter = Splitter {
        func,
        facts,
        bytes,
        large: Sum::new(),
        offsets: Sum::new(),
        constant: 0,
        reach: 0,
    };
    splitter.add(address, MAX_DEPTH);
    let root = |pointer| {
        let source = roots::as_root(func, heap, pointer)?;
        is_aligned(facts, pointer, bytes).then_some(Root { pointer, source })
    };
    let element = |a, b| splitter.element(root(a)?, b);
    let known = match splitter.large[..] {
        [only] if let Some(root) = root(only) => Some(Anchor::Root(root)),
        [a, b] => element(a, b).or_else(|| element(b, a)),
        [only] => match func.producer(only) {
            Some((Op::Binary(Binary::Add), &[a, b])) => element(a, b).or_else(|| element(b, a)),
            _ => None,
        },
        _ => None,
    };
    let Splitter { large, offsets, constant, .. } = splitter;
    let align = if large.iter().all(|&term| is_aligned(facts, term, bytes)) { 1 } else { bytes };
    let anchor = known.unwrap_or_else(|| Anchor::Sum { terms: large.clone(), align });
    let large = if matches!(anchor, Anchor::Root(_)) { Sum::new() } else { large };
    Terms { anchor, large, offsets, constant }
}

impl Splitter<'_> {
    /// Returns whether any part of `value` became an offset.
    fn add(&mut self, value: Value, depth: u32) -> bool {
        let (least, greatest) = self.facts.signed(value);
        let reach =
            self.reach.saturating_add(least.saturating_abs().max(greatest.saturating_abs()));
        let is_small = reach <= Terms::MAX_REACH && is_aligned(self.facts, value, self.bytes);
        if is_small && least == greatest {
            (self.constant, self.reach) = (self.constant + least, reach);
            return true;
        }
        if let Some((Op::Binary(Binary::Add), &[a, b])) = self.func.producer(value)
            && depth > 0
        {
            let count = self.large.len();
            if self.add(b, depth - 1) | self.add(a, depth - 1) {
                return true;
            }
            self.large.truncate(count);
        }
        if is_small {
            self.offsets.push(value);
            self.reach = reach;
        } else {
            self.large.push(value);
        }
        is_small
    }

    fn element(&self, root: Root, offset: Value) -> Option<Anchor> {
        let scaled = match self.func.producer(offset) {
            Some((Op::Binary(op @ (Binary::Shl | Binary::Mul)), &[index, by])) => {
                let by =
                    self.func.as_const(by).filter(|by| op == Binary::Shl || by.is_power_of_two());
                by.map(|by| (index, if op == Binary::Shl { by as u32 } else { by.ilog2() }))
            }
            _ => None,
        };
        let (index, shift) = scaled.filter(|&(_, shift)| shift <= 4).unwrap_or((offset, 0));
        let (least, greatest) = self.facts.signed(index);
        let is_signed = least < 0;
        let fits = match is_signed {
            true => i32::try_from(least).is_ok() && i32::try_from(greatest).is_ok(),
            false => u32::try_from(greatest).is_ok(),
        };
        // A signed index is counted from the window's start, in whole elements.
        let is_whole = !is_signed || is_aligned(self.facts, root.pointer, 1 << shift);
        (fits && is_whole && is_aligned(self.facts, offset, self.bytes))
            .then_some(Anchor::Element { root, index, shift, is_signed })
    }
}
