//! Rebuilds the accesses that the device lacks from those that it has.
//!
//! Every device has words and 32-bit atomics. A narrower store exchanges its word atomically, since
//! a neighbour may be storing the bytes beside it. A wider indivisible access takes a lock.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::layout;
use crate::ir::memory::{Access, AtomicOp, Order, Scope, Space, status};
use crate::ir::{Builder, Function, Input, InstData, Op, Value, Values};
use crate::target::Target;

pub fn run(func: &mut Function, target: &Target) {
    let finishing = target.finishing.unwrap_or_default();
    let in_halves = spaces_in_halves(func, target);
    let is_access = |op: Op| op == Op::Fault || op.access().is_some();
    Builder::rewrite_where(func, is_access, |b, inst, data| {
        match data.op {
            Op::Fault => return Some(report_fault(b, data.args[0], &data.args[1..])),
            Op::Atomic(AtomicOp::AddFloat(_), _) => return None,
            _ => {}
        }
        let mut access = data.op.access()?;
        let is_atomic = matches!(data.op, Op::Atomic(..));
        let is_private = matches!(access.space, Space::Local | Space::Param);
        let has_views = target.has_overlapping_views(access.space);
        let is_shared = access.space == Space::Shared;
        // Shared memory has no cache to bypass, and one access to one element does not tear.
        if is_private || (is_shared && has_views && !is_atomic && access.bytes != 4) {
            access.order = Order::Weak;
            b.func.insts[inst].op = data.op.with_access(access);
        }
        let is_indivisible = is_atomic || !access.is_plain();
        let has_narrow = match target.finishing {
            Some(_) => has_views && (is_shared || finishing.narrow_storage),
            None => {
                access.bytes == 2
                    && target.int16
                    && (has_views || in_halves.contains(&access.space))
            }
        };
        let has_wide_atomics = has_views
            && if is_shared { finishing.shared_int64_atomics } else { target.int64_atomics };
        // A space's only view is unsigned, and so are the atomics of HLSL's buffers under Slang.
        let is_signed = matches!(data.op, Op::Atomic(AtomicOp::MinS | AtomicOp::MaxS, _));
        match access.bytes {
            1 | 2 if is_indivisible || !has_narrow => Some(within_word(b, data, access)),
            _ if is_private && is_atomic => {
                let store = |b: &mut Builder, word, value| b.store(word, data.args[0], &[value]);
                Some(word_by_word(b, data, access, data.args[0], store))
            }
            4 if is_signed && (!has_views || target.finishing.is_none()) => {
                Some(within_word(b, data, access))
            }
            8 if is_indivisible && !has_wide_atomics => Some(under_lock(b, data, access, target)),
            16 if is_indivisible => Some(under_lock(b, data, access, target)),
            _ => None,
        }
    });
}

/// The spaces whose one view had best be of halves, since every store to them is of a half.
fn spaces_in_halves(func: &Function, target: &Target) -> FxHashSet<Space> {
    let mut suits = FxHashMap::default();
    for op in func.reachable_insts().map(|inst| func.insts[inst].op) {
        match op {
            Op::Load(access) if access.is_plain() => {}
            Op::Store(access) if access.is_plain() && access.bytes == 2 => {
                suits.entry(access.space).or_insert(true);
            }
            _ => suits.extend(op.access().map(|access| (access.space, false))),
        }
    }
    let is_published = target.publishes_by_atomics(func);
    let is_window = |space: &Space| matches!(space, Space::Window(_));
    let spaces = suits.into_iter().filter_map(|(space, suits)| suits.then_some(space));
    spaces.filter(|space| is_window(space) && !is_published).collect()
}

/// The access to a word of [`status`], at an address of zero.
pub(super) fn status_word(index: u32) -> Access {
    Access {
        space: Space::Status,
        bytes: 4,
        order: Order::Relaxed(Scope::Device),
        offset: 4 * index,
    }
}

fn report_fault(b: &mut Builder, code: Value, finding: &[Value]) -> Values {
    let zero = b.b32(0);
    let earlier =
        b.atomic(AtomicOp::CompareExchange, status_word(status::FAULT), zero, &[zero, code]);
    let is_first = b.eq(earlier, 0);
    b.if_then(is_first, |b| {
        let launch = b.input(Input::LaunchId);
        b.store(status_word(status::LAUNCH), zero, &[launch]);
        for (index, &word) in status::FINDING.zip(finding) {
            b.store(status_word(index), zero, &[word]);
        }
    });
    Values::new()
}

/// What an atomic leaves in memory that held `old`.
fn updated(b: &mut Builder, op: AtomicOp, old: &[Value], operands: &[Value]) -> Values {
    let (a, operand) = (old[0], operands[0]);
    smallvec![match op {
        AtomicOp::Add => b.add(a, operand),
        AtomicOp::AddFloat(_) => unreachable!("a sum that the device lacks is a loop by now"),
        AtomicOp::MinU => b.min_u(a, operand),
        AtomicOp::MinS => b.min_s(a, operand),
        AtomicOp::MaxU => b.max_u(a, operand),
        AtomicOp::MaxS => b.max_s(a, operand),
        AtomicOp::And => b.and(a, operand),
        AtomicOp::Or => b.or(a, operand),
        AtomicOp::Xor => b.xor(a, operand),
        AtomicOp::Exchange => return operands.into(),
        AtomicOp::CompareExchange => {
            let (expected, new) = operands.split_at(old.len());
            let mut matches = b.pred(true);
            for (&old, &expected) in old.iter().zip(expected) {
                let equal = b.eq(old, expected);
                matches = b.and(matches, equal);
            }
            return new.iter().zip(old).map(|(&new, &old)| b.select(matches, new, old)).collect();
        }
    }]
}

/// An access of at most a word, through the word that holds it.
fn within_word(b: &mut Builder, inst: &InstData, access: Access) -> Values {
    let address = b.add(inst.args[0], access.offset % 4);
    let (byte, address) = (b.and(address, 3), b.and(address, !3));
    let (shift, mask) = (b.shl(byte, 3), b.b32(u32::MAX >> (32 - 8 * access.bytes)));
    let word = Access { bytes: 4, offset: access.offset & !3, ..access };
    let extract = |b: &mut Builder, word: Value| {
        let shifted = b.shr_u(word, shift);
        b.and(shifted, mask)
    };
    let op = match inst.op {
        Op::Atomic(op, _) => op,
        Op::Store(_) => AtomicOp::Exchange,
        _ => {
            let loaded = b.load_operand(word, address);
            return smallvec![extract(b, loaded)];
        }
    };
    let operands: Values = inst.args[1..].iter().map(|&operand| b.and(operand, mask)).collect();
    let replace = |b: &mut Builder, word: Value| {
        let part = extract(b, word);
        let new = updated(b, op, &[part], &operands)[0];
        // A store reads the word only once: if it is undefined, each reading may differ.
        let (field, new) = (b.shl(mask, shift), b.shl(new, shift));
        let others = b.not(field);
        let kept = b.and(word, others);
        b.or(kept, new)
    };
    let old = if access.space == Space::Local {
        let old = b.load_operand(word, address);
        let new = replace(b, old);
        b.store(word, address, &[new]);
        old
    } else {
        b.update(word, address, replace)
    };
    inst.results.iter().map(|_| extract(b, old)).collect()
}

/// Any access of a word or more, for a thread that has the memory to itself.
fn word_by_word(
    b: &mut Builder,
    inst: &InstData,
    access: Access,
    address: Value,
    mut store_word: impl FnMut(&mut Builder, Access, Value),
) -> Values {
    let words = (0..access.words() as u32).map(|index| Access {
        bytes: 4,
        offset: access.offset + 4 * index,
        ..access
    });
    let load = |b: &mut Builder| words.clone().map(|word| b.load(word, address)[0]).collect();
    let mut store = |b: &mut Builder, values: &[Value]| {
        words.clone().zip(values).for_each(|(word, &value)| store_word(b, word, value));
    };
    match inst.op {
        Op::Atomic(op, _) => {
            let mut old: Values = load(b);
            if access.bytes > 4 {
                old = old.chunks(2).map(|pair| b.pack(pair[0], pair[1])).collect();
            }
            let mut new = updated(b, op, &old, &inst.args[1..]);
            if access.bytes > 4 {
                new = new.iter().flat_map(|&wide| [b.low(wide), b.high(wide)]).collect();
            }
            store(b, &new);
            old
        }
        Op::Store(_) => {
            store(b, &inst.args[1..]);
            Values::new()
        }
        _ => load(b),
    }
}

fn under_lock(b: &mut Builder, inst: &InstData, access: Access, target: &Target) -> Values {
    b.func.note(
        "emulated",
        format!("indivisible {}-byte accesses take a lock", access.bytes),
        b.span,
    );
    let address = b.add(inst.args[0], access.offset);
    let mut hash = b.shr_u(address, 4);
    if access.space == Space::Shared {
        let workgroup = layout::workgroup_index(b);
        hash = b.add(hash, workgroup);
    }
    let index = b.rem_u(hash, status::LOCKS.len() as u32);
    let (lock, locks) = (b.shl(index, 2), status_word(status::LOCKS.start));
    let (free, taken) = (b.b32(0), b.b32(1));
    let nothing: Values = inst.results.iter().map(|&result| b.like(result, 0)).collect();
    // The work stays inside the loop, where lanes that still wait cannot hold up the one that has
    // the lock. The second test is opaque, so that the driver does not move it out.
    b.repeat(&nothing, |b, nothing| {
        let state = b.atomic(AtomicOp::Exchange, locks, lock, &[taken]);
        // The test leaves a driver unsure of the state's other bits, so their readers must wait for it.
        let held = b.and(state, taken);
        let acquired = b.eq(held, free);
        let locked = |b: &mut Builder| {
            let access = Access { order: Order::Relaxed(Scope::Device), ..access };
            let (results, free) = match target.divergent_fence {
                true => (between_fences(b, inst, access), free),
                false => in_dependent_order(b, inst, access, state),
            };
            b.store(locks, lock, &[free]);
            results
        };
        let results = b.if_else(acquired, locked, |_| nothing.into());
        let zero = b.input(Input::Zero);
        (b.ne(state, zero), results)
    })
}

fn between_fences(b: &mut Builder, inst: &InstData, access: Access) -> Values {
    let address = inst.args[0];
    b.inst(Op::Fence(Scope::Block), &[]);
    let results =
        word_by_word(b, inst, access, address, |b, word, it| b.store(word, address, &[it]));
    b.inst(Op::Fence(Scope::Block), &[]);
    results
}

/// Orders a locked access where a fence may not stand. Its address depends on the lock's `state`,
/// and the zero that frees the lock, which is returned too, depends on the answer to every step.
fn in_dependent_order(
    b: &mut Builder,
    inst: &InstData,
    access: Access,
    state: Value,
) -> (Values, Value) {
    let zero = b.input(Input::Zero);
    let address = b.add(inst.args[0], state);
    let mut answers = Values::new();
    let results = word_by_word(b, inst, access, address, |b, word, value| {
        answers.push(b.atomic(AtomicOp::Exchange, word, address, &[value]));
    });
    let answers = if answers.is_empty() { &results } else { &answers };
    let free = answers.iter().fold(zero, |free, &answer| b.and(free, answer));
    (results, free)
}
