//! Turns global addresses into offsets in heap windows. See [`crate::ir::heap`].
//!
//! An address in a known window is split into an *anchor* and a small offset. The arena's guards let
//! one check on the anchor stand for every such offset, so that it is shared, and often leaves the
//! loop. Any other address picks its window at run time.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::roots::{self, Origin};
use super::{Faults, is_aligned};
use crate::ir::cfg::{self, Cfg, Dominators};
use crate::ir::heap::{ARENA_BITS, GUARD_BYTES, HeapShape};
use crate::ir::memory::{Access, Space};
use crate::ir::{
    Binary, Block, Builder, Edge, FaultKind, Function, Half, Input, Inst, InstData, Op, Value,
    Values,
};
use crate::passes::facts::Facts;
use crate::target::Target;

/// An anchor that passes its check is at least this far from both ends of its window.
const MARGIN: i64 = GUARD_BYTES as i64 / 2;
/// How many additions deep an address is taken apart.
const MAX_SPLIT_DEPTH: u32 = 4;

type Sum = SmallVec<[Value; 2]>;

/// An address as a sum.
#[derive(Default)]
struct Terms {
    anchor: Sum,
    offsets: Sum,
    constant: i64,
    /// The most that the offsets and the constant can add or take away.
    reach: i64,
}

impl Terms {
    fn of(func: &Function, facts: &Facts, address: Value, bytes: u8) -> Self {
        let mut terms = Self::default();
        terms.add(func, facts, address, bytes, MAX_SPLIT_DEPTH);
        terms
    }

    /// Returns whether any part of `value` became an offset.
    fn add(&mut self, func: &Function, facts: &Facts, value: Value, bytes: u8, depth: u32) -> bool {
        let (least, greatest) = facts.signed(value);
        let reach =
            self.reach.saturating_add(least.saturating_abs().max(greatest.saturating_abs()));
        let is_small = reach <= MARGIN - 16 && is_aligned(facts, value, bytes);
        if is_small && least == greatest {
            (self.constant, self.reach) = (self.constant + least, reach);
            return true;
        }
        if let Some((Op::Binary(Binary::Add), &[a, b])) = func.producer(value)
            && depth > 0
        {
            let count = self.anchor.len();
            if self.add(func, facts, b, bytes, depth - 1)
                | self.add(func, facts, a, bytes, depth - 1)
            {
                return true;
            }
            self.anchor.truncate(count);
        }
        if is_small {
            self.offsets.push(value);
            self.reach = reach;
        } else {
            self.anchor.push(value);
        }
        is_small
    }
}

struct Binder<'a> {
    facts: &'a Facts,
    faults: Faults,
    target: &'a Target,
    windows: Vec<u16>,
    dominators: Dominators,
    /// The last check on each anchor, alignment and slot: its block, and the offset that it gave.
    checked: FxHashMap<(Sum, u8, u16), (Block, Value)>,
}

pub(super) fn run(
    func: &mut Function,
    facts: &Facts,
    faults: Faults,
    heap: &HeapShape,
    target: &Target,
) -> Vec<u16> {
    let origins = roots::trace(func, facts, heap);
    let mut plans = FxHashMap::default();
    let mut home = SecondaryMap::<Inst, Option<Block>>::new();
    for block in cfg::reverse_postorder(func) {
        for &inst in &func.blocks[block].insts {
            let data = &func.insts[inst];
            if let Some(access) = data.op.access().filter(|it| it.space == Space::Global) {
                home[inst] = Some(block);
                if let Origin::Window(window) = origins[data.args[0]] {
                    plans
                        .insert(inst, (window, Terms::of(func, facts, data.args[0], access.bytes)));
                }
            }
        }
    }
    let dominators = Dominators::new(&Cfg::new(func));
    let mut binder = Binder {
        facts,
        faults,
        target,
        windows: Vec::new(),
        dominators,
        checked: FxHashMap::default(),
    };
    Builder::rewrite(func, |b, inst, data| {
        let (access, block) = (data.op.access()?, home[inst]?);
        let Some((window, terms)) = plans.get(&inst) else {
            return Some(binder.any_window(b, data, access, heap.windows));
        };
        let slot = binder.slot(*window);
        let mut address = binder.anchor(b, block, terms, access.bytes, slot);
        // The constant is the access's own, so it takes as much of the margin as keeps this positive.
        let mut offset = MARGIN + terms.constant;
        for &term in &terms.offsets {
            let below = -facts.signed(term).0.min(0) as u64;
            let below = below.next_multiple_of(16).min(offset as u64 & !15);
            let low = b.low(term);
            let positive = b.add(low, below);
            address = b.add(address, positive);
            offset -= below as i64;
        }
        let access = Access { space: Space::Window(slot), offset: offset as u32, ..access };
        b.func.insts[inst].op = data.op.with_access(access);
        b.func.insts[inst].args[0] = address;
        None
    });
    binder.windows
}

impl Binder<'_> {
    fn slot(&mut self, window: u16) -> u16 {
        let slot = self.windows.iter().position(|&bound| bound == window);
        slot.unwrap_or_else(|| {
            self.windows.push(window);
            self.windows.len() - 1
        }) as u16
    }

    /// The anchor's offset in its window, less the margin, or zero if it fails its check.
    fn anchor(
        &mut self,
        b: &mut Builder,
        block: Block,
        terms: &Terms,
        bytes: u8,
        slot: u16,
    ) -> Value {
        let aligned = terms.anchor.iter().all(|&term| is_aligned(self.facts, term, bytes));
        let key = (terms.anchor.clone(), if aligned { 1 } else { bytes }, slot);
        if let Some(&(earlier, offset)) = self.checked.get(&key)
            && self.dominators.dominates(earlier, block)
        {
            return offset;
        }
        let zero = b.b64(0);
        let anchor = terms.anchor.iter().rev().fold(zero, |sum, &term| b.add(sum, term));
        let (low, high) = (b.low(anchor), b.high(anchor));
        let base = b.input(Input::WindowBase(slot, Half::High));
        let size = b.input(Input::WindowSize(slot));
        let size = b.max_u(size, GUARD_BYTES);
        let (limit, offset) = (b.sub(size, GUARD_BYTES), b.sub(low, MARGIN));
        let (is_in_arena, is_in_window) = (b.eq(high, base), b.lt_u(offset, limit));
        let excess = b.and(low, u32::from(key.1) - 1);
        let (is_inside, is_aligned) = (b.and(is_in_arena, is_in_window), b.eq(excess, 0));
        let passed = b.and(is_inside, is_aligned);
        self.faults.note_unless(b, passed, FaultKind::GlobalAddress);
        let offset = b.select(passed, offset, 0);
        self.checked.insert(key, (block, offset));
        offset
    }

    fn any_window(
        &mut self,
        b: &mut Builder,
        inst: &InstData,
        access: Access,
        count: u16,
    ) -> Values {
        let address = inst.args[0];
        let base = b.input(Input::HeapBase);
        let base = b.pack(0, base);
        let relative = b.sub(address, base);
        let (arena, within) =
            (b.shr_u(relative, ARENA_BITS), b.and(relative, (1u64 << ARENA_BITS) - 1));
        let within = b.shr_u(within, self.target.window_bits);
        let number = b.add(arena, within);
        let number = b.low(number);
        let arms: Vec<Block> = (0..count).map(|_| b.func.add_block()).collect();
        b.switch(number, &arms);

        let (failed, merge) = (b.func.add_block(), b.func.add_block());
        for (window, arm) in (0..).zip(arms) {
            b.block = arm;
            let slot = self.slot(window);
            let (base, size) =
                (b.input64(|it| Input::WindowBase(slot, it)), b.input(Input::WindowSize(slot)));
            let (offset, size) = (b.sub(address, base), b.zero_extend(size));
            let excess = b.and(address, u32::from(access.bytes) - 1);
            let (is_inside, is_aligned) = (b.lt_u(offset, size), b.eq(excess, 0));
            let (passed, inside) = (b.and(is_inside, is_aligned), b.func.add_block());
            b.branch(passed, inside, failed);
            b.block = inside;
            let args = [&[b.low(offset)], &inst.args[1..]].concat();
            let op = inst.op.with_access(Access { space: Space::Window(slot), ..access });
            let args = b.inst(op, &args).to_vec();
            b.jump(Edge { block: merge, args });
        }
        b.block = failed;
        let never = b.pred(false);
        self.faults.note_unless(b, never, FaultKind::GlobalAddress);
        let args = inst.results.iter().map(|&result| b.like(result, 0)).collect();
        b.jump(Edge { block: merge, args });
        b.block = merge;
        inst.results.iter().map(|&result| b.func.add_param(merge, b.func.ty(result))).collect()
    }
}
