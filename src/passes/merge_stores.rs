//! Merges a thread's stores to adjacent addresses into wider ones, where those would be aligned.
//!
//! A narrow store costs an atomic on some devices, and a 16-byte one reaches full bandwidth.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::facts::{Facts, low_bits, split_addend};
use crate::ir::memory::{Access, Order, Space};
use crate::ir::{Builder, Function, Inst, Op, Value, Values, cfg};

pub fn run(func: &mut Function, threads: u32) {
    let mut runs = Vec::new();
    for block in cfg::reverse_postorder(func) {
        find_runs(func, &func.blocks[block].insts, &mut runs);
    }
    if runs.is_empty() {
        return;
    }
    let facts = Facts::new(func, threads);
    let groups: Vec<Vec<Site>> = runs.iter().flat_map(|run| run.groups(func, &facts)).collect();
    let group_of: FxHashMap<Inst, &[Site]> =
        groups.iter().flat_map(|group| group.iter().map(|site| (site.inst, &group[..]))).collect();
    Builder::rewrite(func, |b, inst, _| {
        let group = group_of.get(&inst)?;
        // Only at the last store are all the values at hand.
        if group.iter().max_by_key(|site| site.position)?.inst == inst {
            store_merged(b, group);
        }
        Some(smallvec![])
    });
}

/// A plain load or store, at an offset from some base.
#[derive(Clone, Copy)]
struct Site {
    inst: Inst,
    /// Its place in its block.
    position: usize,
    access: Access,
    start: i128,
}

impl Site {
    fn end(&self) -> i128 {
        self.start + i128::from(self.access.bytes)
    }
}

/// Stores from one base that do not overlap, any of which could wait for the last.
struct Run {
    space: Space,
    /// `None` for constant addresses.
    base: Option<Value>,
    stores: BTreeMap<i128, Site>,
}

impl Run {
    /// Whether an access is known to miss every store.
    fn misses(&self, base: Option<Value>, site: &Site) -> bool {
        let before_end = self.stores.range(..site.end()).next_back();
        (self.space, self.base) == (site.access.space, base)
            && before_end.is_none_or(|(_, store)| store.end() <= site.start)
    }

    /// Sets of stores that fill an aligned access, each in the order of their addresses.
    fn groups(&self, func: &Function, facts: &Facts) -> Vec<Vec<Site>> {
        let stores: Vec<Site> = self.stores.values().copied().collect();
        let (mut rest, mut groups) = (&stores[..], Vec::new());
        while let Some(first) = rest.first() {
            let address = func.insts[first.inst].args[0];
            let count = [16, 8, 4, 2].into_iter().find_map(|bytes: u32| {
                let aligned = (!facts.zeros(address) | u64::from(first.access.offset))
                    & u64::from(bytes - 1)
                    == 0;
                let end = first.start + i128::from(bytes);
                let inside = &rest[..rest.partition_point(|store| store.end() <= end)];
                let filled: u32 = inside.iter().map(|store| u32::from(store.access.bytes)).sum();
                let natural = |store: &Site| {
                    (store.start - first.start) % i128::from(store.access.bytes) == 0
                };
                (aligned && filled == bytes && inside.iter().all(natural)).then_some(inside.len())
            });
            let (group, later) = rest.split_at(count.unwrap_or(1));
            groups.extend((group.len() > 1).then(|| group.to_vec()));
            rest = later;
        }
        groups
    }
}

fn may_overlap(a: Space, b: Space) -> bool {
    let on_chip = |space| matches!(space, Space::Shared | Space::Local | Space::Param);
    a == b || a == Space::Generic || b == Space::Generic || !(on_chip(a) || on_chip(b))
}

fn find_runs(func: &Function, insts: &[Inst], finished: &mut Vec<Run>) {
    let mut open: Vec<Run> = Vec::new();
    let mut close = |open: &mut Vec<Run>, must_close: &dyn Fn(&Run) -> bool| {
        finished
            .extend(open.extract_if(.., |run| must_close(run)).filter(|run| run.stores.len() > 1));
    };
    for (position, &inst) in insts.iter().enumerate() {
        let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
        let access = match op {
            Op::Load(access) if access.order == Order::Invariant => continue,
            Op::Load(access) | Op::Store(access) if access.order == Order::Weak => access,
            _ if op.is_pure() => continue,
            _ => {
                close(&mut open, &|_| true);
                continue;
            }
        };
        let (base, addend) = match func.as_const(args[0]) {
            Some(address) => (None, address as i64),
            None => {
                let (base, addend) = split_addend(func, args[0]);
                (Some(base), addend)
            }
        };
        let site =
            Site { inst, position, access, start: i128::from(addend) + i128::from(access.offset) };
        close(&mut open, &|run| may_overlap(run.space, access.space) && !run.misses(base, &site));
        if matches!(op, Op::Store(_)) {
            match open.iter_mut().find(|run| run.space == access.space) {
                Some(run) => run.stores.extend([(site.start, site)]),
                None => open.push(Run {
                    space: access.space,
                    base,
                    stores: [(site.start, site)].into(),
                }),
            }
        }
    }
    close(&mut open, &|_| true);
}

fn store_merged(b: &mut Builder, group: &[Site]) {
    let mut words = Values::new();
    for store in group {
        let values = Values::from_slice(&b.func.insts[store.inst].args[1..]);
        if store.access.bytes >= 4 {
            words.extend(values);
            continue;
        }
        let field = b.and(values[0], low_bits(u32::from(store.access.bytes) * 8));
        match ((store.start - group[0].start) as u32 % 4, words.last_mut()) {
            (byte @ 1.., Some(word)) => {
                let shifted = b.shl(field, byte * 8);
                *word = b.or(*word, shifted);
            }
            _ => words.push(field),
        }
    }
    let bytes = group.iter().map(|store| store.access.bytes).sum();
    b.store(Access { bytes, ..group[0].access }, b.func.insts[group[0].inst].args[0], &words);
}
