//! Proves that an address stays in its window, from the room that the launch's pointers have.
//!
//! With the scalars and the grid known, most addresses are a pointer argument plus offsets of a known
//! range. If that range ends within the pointer's *room*, the access needs no check. The shader then
//! says how much room it relies on, and the runtime runs it only where the pointers have that.

use rustc_hash::FxHashMap;

use super::terms::{Anchor, Root, Sum, Terms};
use super::{is_aligned, roots};
use crate::ir::cfg::Cfg;
use crate::ir::heap::{MARGIN, Rooms};
use crate::ir::{Binary, Block, Builder, Function, Op, Type, Value};
use crate::passes::Shape;
use crate::passes::facts::{Facts, split_addend};

/// How many values are looked at for one address.
const MAX_STEPS: usize = 24;

/// For each pointer that a loop advances by a constant: its start, and how far it has come.
///
/// A pointer has no known range, but its distance has one if the loop's trips are bounded. Pointers
/// that advance alike share a distance, which is dropped again unless a proof uses it.
#[derive(Default)]
pub(super) struct Walks(FxHashMap<Value, [Value; 2]>);

impl Walks {
    pub fn measure(func: &mut Function) -> Self {
        let cfg = Cfg::new(func);
        let mut walks = FxHashMap::default();
        for &header in &cfg.order {
            let &[first, second] = &cfg.predecessors[header][..] else { continue };
            let (entry, latch) = match [first, second].map(|it| cfg.is_back_edge(it, header)) {
                [false, true] => (first, second),
                [true, false] => (second, first),
                _ => continue,
            };
            let Some((starts, nexts)) =
                passed(func, entry, header).zip(passed(func, latch, header))
            else {
                continue;
            };
            let mut distances = FxHashMap::default();
            for (index, pointer) in func.blocks[header].params.clone().into_iter().enumerate() {
                let (base, step) = split_addend(func, nexts[index]);
                if func.ty(pointer) == Type::B64 && base == pointer {
                    let distance = distances
                        .entry(step)
                        .or_insert_with(|| add_counter(func, [entry, latch], header, step));
                    walks.insert(pointer, [starts[index], *distance]);
                }
            }
        }
        Self(walks)
    }
}

/// The arguments of the only edge between two blocks.
fn passed(func: &Function, from: Block, to: Block) -> Option<Vec<Value>> {
    let mut edges = func.blocks[from].terminator.edges().iter().filter(|it| it.block == to);
    edges.next().filter(|_| edges.next().is_none()).map(|edge| edge.args.to_vec())
}

fn add_counter(func: &mut Function, [entry, latch]: [Block; 2], header: Block, step: i64) -> Value {
    let counter = func.add_param(header, Type::B64);
    let mut b = Builder::new(func, latch);
    for (from, value) in [(entry, b.b64(0)), (latch, b.add(counter, step))] {
        let edges = b.func.blocks[from].terminator.edges_mut().iter_mut();
        edges.filter(|edge| edge.block == header).for_each(|edge| edge.args.push(value));
    }
    counter
}

pub(super) struct Prover<'a> {
    pub facts: &'a Facts,
    pub shape: &'a Shape,
    pub walks: Walks,
    /// The room that the proofs so far rely on.
    pub needed: Rooms,
}

impl Prover<'_> {
    /// The same address with a bare pointer for its anchor, if all the rest fits that one's room.
    pub fn prove(&mut self, func: &Function, terms: &Terms, bytes: u8) -> Option<Terms> {
        let (mut root, mut offsets) = (None, terms.offsets.clone());
        let mut work = terms.large.clone();
        for _ in 0..MAX_STEPS {
            let Some(value) = work.pop() else { break };
            let (least, greatest) = self.facts.signed(value);
            if !is_aligned(self.facts, value, bytes) {
                return None;
            } else if least >= -MARGIN && greatest <= u32::MAX.into() {
                offsets.push(value);
            } else if let Some(source) = roots::as_root(func, &self.shape.heap, value) {
                root.replace(Root { pointer: value, source }).is_none().then_some(())?;
            } else if let Some((Op::Binary(Binary::Add), args)) = func.producer(value) {
                work.extend(args.iter().copied());
            } else {
                work.extend(*self.walks.0.get(&value)?);
            }
        }
        let root = root.filter(|_| work.is_empty())?;
        let ranges = offsets.iter().map(|&offset| self.facts.signed(offset));
        let (behind, ahead) = ranges.fold((-terms.constant.min(0), terms.constant), |sum, it| {
            (sum.0 - it.0.min(0), sum.1 + it.1)
        });
        let room = u32::try_from(ahead.max(0)).ok()?;
        if behind > Terms::MAX_REACH || room > *self.shape.rooms.get(&root.source)? {
            return None;
        }
        let needed = self.needed.entry(root.source).or_default();
        *needed = room.max(*needed);
        // Earlier values first, so that the driver can add them up outside a loop.
        offsets.sort_unstable();
        Some(Terms { anchor: Anchor::Root(root), large: Sum::new(), offsets, ..*terms })
    }
}
