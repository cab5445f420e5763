//! Turns global addresses into offsets in heap windows. See [`crate::ir::heap`].
//!
//! An address in a known window is split into an *anchor* and a small offset. The arena's guards let
//! one check on the anchor stand for every such offset, so that it is shared, and often leaves the
//! loop. Any other address picks its window at run time.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::Faults;
use super::reach::Prover;
use super::roots::{self, Origin};
use super::terms::{self, Anchor, Terms};
use crate::ir::cfg::{self, Cfg, Dominators};
use crate::ir::heap::{ARENA_BITS, GUARD_BYTES, MARGIN, RootSource, Windows};
use crate::ir::memory::{Access, Scope, Space};
use crate::ir::{
    Block, Builder, Edge, FaultKind, Function, Half, Input, Inst, InstData, Op, Special, Value,
    Values,
};
use crate::passes::facts::Facts;
use crate::target::Target;

/// A checked anchor: its offset in the window, less the margin, is `base + (index << shift)`.
#[derive(Clone, Copy)]
struct Checked {
    base: Value,
    index: Value,
    shift: u32,
    /// The pointer that `base` is made of. The runtime then works out what depends on it alone,
    /// which a driver would do again on every trip of a loop.
    root: Option<RootSource>,
}

struct Binder<'a> {
    faults: Faults,
    target: &'a Target,
    windows: Vec<u16>,
    dominators: Dominators,
    /// Whether plain accesses go by device address, which is faster than through a binding.
    has_addresses: bool,
    /// The last check on each anchor, and its block.
    checked: FxHashMap<Anchor, (Block, Checked)>,
}

pub(super) fn run(
    func: &mut Function,
    prover: &mut Prover,
    faults: Faults,
    target: &Target,
) -> Vec<u16> {
    let (facts, heap) = (prover.facts, &prover.shape.heap);
    let origins = roots::trace(func, facts, heap);
    let mut plans = FxHashMap::default();
    let mut home = SecondaryMap::<Inst, Option<(Block, Origin)>>::new();
    for block in cfg::reverse_postorder(func) {
        for &inst in &func.blocks[block].insts {
            let data = &func.insts[inst];
            if let Some(access) = data.op.access().filter(|it| it.space == Space::Global) {
                home[inst] = Some((block, origins[data.args[0]]));
                if let Origin::Arena(Windows { first: window, count: 1 }) = origins[data.args[0]] {
                    let terms = terms::split(func, facts, heap, data.args[0], access.bytes);
                    let proved = prover.prove(func, &terms, access.bytes);
                    plans.insert(inst, (window, proved.unwrap_or(terms)));
                }
            }
        }
    }
    let dominators = Dominators::new(&Cfg::new(func));
    // Accesses that a fence publishes to other blocks need a coherent binding.
    let has_addresses = target.finishing.is_some_and(|it| it.device_addresses)
        && !func.any_op(|op| op == Op::Fence(Scope::Device));
    let mut binder = Binder {
        has_addresses,
        faults,
        target,
        windows: Vec::new(),
        dominators,
        checked: FxHashMap::default(),
    };
    Builder::rewrite_effects(func, |b, inst, data| {
        let (access, (block, origin)) = (data.op.access()?, home[inst]?);
        let Some((window, terms)) = plans.get(&inst) else {
            let windows = match origin {
                Origin::Arena(arena) => arena.numbers().collect(),
                Origin::Unset | Origin::Unknown => heap.windows.clone(),
            };
            return Some(binder.any_window(b, data, access, &windows));
        };
        let slot = binder.slot(*window);
        let anchor = binder.anchor(b, block, &terms.anchor, slot);
        let is_plain = access.is_plain() && !matches!(data.op, Op::Atomic(..));
        let (space, address, offset) = match binder.has_addresses && is_plain {
            true => {
                let address = by_device_address(b, target, anchor, terms, slot);
                (Space::Device, address, MARGIN + terms.constant)
            }
            false => {
                let (address, offset) = by_binding(b, facts, anchor, terms, access.bytes);
                (Space::Window(slot), address, offset)
            }
        };
        let access = Access { space, offset: offset as u32, ..access };
        b.func.insts[inst].op = data.op.with_access(access);
        b.func.insts[inst].args[0] = address;
        None
    });
    binder.windows
}

/// The address, short of the margin and the constant.
fn by_device_address(
    b: &mut Builder,
    target: &Target,
    anchor: Checked,
    terms: &Terms,
    slot: u16,
) -> Value {
    let mut start = match anchor.root {
        Some(source) => b.input64(|half| Input::RootAddress(source, half)),
        None => {
            let window = b.input64(|half| Input::DeviceAddress(slot, half));
            let base = b.zero_extend(anchor.base);
            b.add(window, base)
        }
    };
    if target.finishing.is_some_and(|it| it.speculates_uniform_loads) {
        let (thread, zero) = (b.special(Special::ThreadIndex), b.input(Input::Zero));
        let varying_zero = b.and(thread, zero);
        let varying_zero = b.zero_extend(varying_zero);
        start = b.add(start, varying_zero);
    }
    let index = b.zero_extend(anchor.index);
    let element = b.shl(index, anchor.shift);
    let address = b.add(start, element);
    terms.offsets.iter().fold(address, |sum, &term| b.add(sum, term))
}

/// The offset in the window, as a value and a constant, neither of which is negative.
fn by_binding(
    b: &mut Builder,
    facts: &Facts,
    anchor: Checked,
    terms: &Terms,
    bytes: u8,
) -> (Value, i64) {
    let element = b.shl(anchor.index, anchor.shift);
    let (mut address, mut constant) = (b.add(anchor.base, element), MARGIN + terms.constant);
    for &term in &terms.offsets {
        let (low, below) = (b.low(term), -facts.signed(term).0.min(0) & -i64::from(bytes));
        let positive = b.add(low, below);
        address = b.add(address, positive);
        constant -= below;
    }
    (address, constant)
}

impl Binder<'_> {
    fn slot(&mut self, window: u16) -> u16 {
        let slot = self.windows.iter().position(|&bound| bound == window);
        slot.unwrap_or_else(|| {
            self.windows.push(window);
            self.windows.len() - 1
        }) as u16
    }

    /// Checks an anchor. One that fails is sent into a guard.
    fn anchor(&mut self, b: &mut Builder, block: Block, anchor: &Anchor, slot: u16) -> Checked {
        if let Some(&(earlier, checked)) = self.checked.get(anchor)
            && self.dominators.dominates(earlier, block)
        {
            return checked;
        }
        let (zero, size) = (b.b32(0), b.input(Input::WindowSize(slot)));
        let past_margin = |b: &mut Builder, pointer: Value| {
            let low = b.low(pointer);
            b.sub(low, MARGIN)
        };
        let checked = match *anchor {
            Anchor::Root(root) => Checked {
                base: past_margin(b, root.pointer),
                index: zero,
                shift: 0,
                root: Some(root.source),
            },
            Anchor::Element { root, index, shift, is_signed } => {
                let (start, limit) = (past_margin(b, root.pointer), b.sub(size, GUARD_BYTES));
                let (mut base, mut index) = (start, b.low(index));
                if is_signed {
                    let first = b.shr_u(start, shift);
                    (base, index) = (zero, b.add(index, first));
                }
                let root = Some(root.source).filter(|_| !is_signed);
                let room = match root.filter(|_| self.has_addresses) {
                    Some(source) => b.input(Input::RootRoom(source)),
                    None => {
                        let room = b.sub(limit, base);
                        b.and(room, !15)
                    }
                };
                let end = b.shr_u(room, shift);
                let index = b.min_u(index, end);
                let passed = b.ne(index, end);
                self.faults.note_unless(b, passed, FaultKind::GlobalAddress);
                Checked { base, index, shift, root }
            }
            Anchor::Sum { ref terms, align } => {
                let none = b.b64(0);
                let anchor = terms.iter().rev().fold(none, |sum, &term| b.add(sum, term));
                let (offset, high) = (past_margin(b, anchor), b.high(anchor));
                // A window that does not exist has no size.
                let (arena, size) =
                    (b.input(Input::WindowBase(slot, Half::High)), b.max_u(size, GUARD_BYTES));
                let (limit, excess) =
                    (b.sub(size, GUARD_BYTES), b.and(offset, u32::from(align) - 1));
                let (is_in_arena, is_in_window) = (b.eq(high, arena), b.lt_u(offset, limit));
                let (is_inside, is_aligned) = (b.and(is_in_arena, is_in_window), b.eq(excess, 0));
                let passed = b.and(is_inside, is_aligned);
                self.faults.note_first_unless(b, passed, FaultKind::GlobalAddress);
                Checked { base: zero, index: b.select(passed, offset, 0), shift: 0, root: None }
            }
        };
        self.checked.insert(anchor.clone(), (block, checked));
        checked
    }

    /// Branches to the access for the window that holds its address, among these in rising order.
    fn any_window(
        &mut self,
        b: &mut Builder,
        inst: &InstData,
        access: Access,
        windows: &[u16],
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
        let number = b.sub(number, u32::from(windows[0]));
        let arms: Vec<Block> = windows.iter().map(|_| b.func.add_block()).collect();
        let (failed, merge) = (b.func.add_block(), b.func.add_block());
        let arm_for = |number| windows.binary_search(&number).map_or(failed, |index| arms[index]);
        b.switch(number, &Vec::from_iter((windows[0]..=windows[arms.len() - 1]).map(arm_for)));

        for (&window, arm) in windows.iter().zip(arms) {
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
        self.faults.note_first_unless(b, never, FaultKind::GlobalAddress);
        let args = inst.results.iter().map(|&result| b.like(result, 0)).collect();
        b.jump(Edge { block: merge, args });
        b.block = merge;
        inst.results.iter().map(|&result| b.func.add_param(merge, b.func.ty(result))).collect()
    }
}
