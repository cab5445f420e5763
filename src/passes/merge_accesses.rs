//! Merges a thread's loads, and its stores, at adjacent addresses into wider, aligned ones.
//!
//! A narrow store costs an atomic on some devices, and only 16-byte accesses reach full bandwidth.
//! A load that repeats an earlier one is dropped, since a driver would not find it in the wider one.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::facts::{Facts, low_bits, split_addend};
use crate::ir::memory::{Access, Order, Space};
use crate::ir::{Builder, Function, Inst, Op, Value, Values, cfg};

/// Returns whether anything was merged.
pub fn run(func: &mut Function, threads: u32) -> bool {
    let (mut runs, mut repeats) = (Vec::new(), FxHashMap::default());
    for block in cfg::reverse_postorder(func) {
        find_stores(func, &func.blocks[block].insts, &mut runs);
        find_loads(func, &func.blocks[block].insts, &mut runs, &mut repeats);
    }
    if !repeats.is_empty() {
        Builder::rewrite_effects(func, |b, inst, _| {
            Some(b.func.insts[*repeats.get(&inst)?].results.clone())
        });
    }
    if runs.is_empty() {
        return !repeats.is_empty();
    }
    let facts = Facts::new(func, threads);
    let groups: Vec<Vec<Site>> = runs.iter().flat_map(|run| run.groups(func, &facts)).collect();
    if groups.is_empty() {
        return !repeats.is_empty();
    }
    let group_of: FxHashMap<Inst, &[Site]> =
        groups.iter().flat_map(|group| group.iter().map(|site| (site.inst, &group[..]))).collect();
    let mut loaded = FxHashMap::<Inst, Values>::default();
    Builder::rewrite_effects(func, |b, inst, data| {
        let group = group_of.get(&inst)?;
        if matches!(data.op, Op::Load(_)) {
            let own = group.iter().find(|site| site.inst == inst)?;
            let within = (own.start - group[0].start) as u32;
            let words = loaded.entry(group[0].inst).or_insert_with(|| {
                let bytes = group.iter().map(|load| load.access.bytes).sum();
                let address = b.sub(data.args[0], within);
                b.load(Access { bytes, ..own.access }, address)
            });
            return Some(part(b, words, within, own.access));
        }
        // Only at the last store are all the values at hand.
        if group.iter().max_by_key(|site| site.position)?.inst == inst {
            store_merged(b, group);
        }
        Some(smallvec![])
    });
    true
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
    /// Also returns the base, which a constant address lacks.
    fn new(func: &Function, inst: Inst, position: usize, access: Access) -> (Option<Value>, Self) {
        let address = func.insts[inst].args[0];
        let (base, addend) = split_addend(func, address);
        let (base, addend) =
            func.as_const(address).map_or((Some(base), addend), |it| (None, it as i64));
        (
            base,
            Self { inst, position, access, start: i128::from(addend) + i128::from(access.offset) },
        )
    }

    fn end(&self) -> i128 {
        self.start + i128::from(self.access.bytes)
    }
}

/// Accesses from one base that do not overlap: stores that could all wait for the last, or loads
/// that could all go with the first.
struct Run {
    space: Space,
    /// `None` for constant addresses.
    base: Option<Value>,
    sites: BTreeMap<i128, Site>,
}

impl Run {
    /// Whether an access is known to miss every one of these.
    fn misses(&self, base: Option<Value>, site: &Site) -> bool {
        let before_end = self.sites.range(..site.end()).next_back();
        (self.space, self.base) == (site.access.space, base)
            && before_end.is_none_or(|(_, earlier)| earlier.end() <= site.start)
    }

    /// Sets of accesses that fill an aligned access, each in the order of their addresses.
    fn groups(&self, func: &Function, facts: &Facts) -> Vec<Vec<Site>> {
        let sites: Vec<Site> = self.sites.values().copied().collect();
        let (mut rest, mut groups) = (&sites[..], Vec::new());
        while let Some(first) = rest.first() {
            let address = func.insts[first.inst].args[0];
            let count = [16, 8, 4, 2].into_iter().find_map(|bytes: u32| {
                let aligned = (!facts.zeros(address) | u64::from(first.access.offset))
                    & u64::from(bytes - 1)
                    == 0;
                let end = first.start + i128::from(bytes);
                let inside = &rest[..rest.partition_point(|site| site.end() <= end)];
                let filled: u32 = inside.iter().map(|site| u32::from(site.access.bytes)).sum();
                let natural =
                    |site: &Site| (site.start - first.start) % i128::from(site.access.bytes) == 0;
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

fn find_stores(func: &Function, insts: &[Inst], finished: &mut Vec<Run>) {
    let mut open: Vec<Run> = Vec::new();
    let mut close = |open: &mut Vec<Run>, must_close: &dyn Fn(&Run) -> bool| {
        finished
            .extend(open.extract_if(.., |run| must_close(run)).filter(|run| run.sites.len() > 1));
    };
    for (position, &inst) in insts.iter().enumerate() {
        let op = func.insts[inst].op;
        let access = match op {
            Op::Load(access) if access.order == Order::Invariant => continue,
            Op::Load(access) | Op::Store(access) if access.order == Order::Weak => access,
            _ if op.is_pure() => continue,
            _ => {
                close(&mut open, &|_| true);
                continue;
            }
        };
        let (base, site) = Site::new(func, inst, position, access);
        close(&mut open, &|run| may_overlap(run.space, access.space) && !run.misses(base, &site));
        if matches!(op, Op::Store(_)) {
            match open.iter_mut().find(|run| run.space == access.space) {
                Some(run) => run.sites.extend([(site.start, site)]),
                None => {
                    open.push(Run { space: access.space, base, sites: [(site.start, site)].into() })
                }
            }
        }
    }
    close(&mut open, &|_| true);
}

/// `repeats` gets the earlier load for each that reads the same again.
fn find_loads(
    func: &Function,
    insts: &[Inst],
    finished: &mut Vec<Run>,
    repeats: &mut FxHashMap<Inst, Inst>,
) {
    // Each space that a store may change has an epoch, and a run lies within one.
    let (mut shared_epoch, mut global_epoch) = (0, 0);
    let (mut runs, mut places) = (Vec::new(), FxHashMap::default());
    for (position, &inst) in insts.iter().enumerate() {
        match func.insts[inst].op {
            Op::Load(access) if access.is_plain() => {
                let epoch = match access.space {
                    Space::Shared => shared_epoch,
                    Space::Global => global_epoch,
                    _ => continue,
                };
                let (base, site) = Site::new(func, inst, position, access);
                let place =
                    *places.entry((access.space, access.order, base, epoch)).or_insert(runs.len());
                if place == runs.len() {
                    runs.push(Run { space: access.space, base, sites: BTreeMap::new() });
                }
                let run = &mut runs[place];
                if run.misses(base, &site) {
                    run.sites.insert(site.start, site);
                } else if let Some(same) =
                    run.sites.get(&site.start).filter(|it| it.end() == site.end())
                {
                    repeats.insert(inst, same.inst);
                }
            }
            Op::Store(access) if access.is_plain() => {
                shared_epoch += u32::from(may_overlap(access.space, Space::Shared));
                global_epoch += u32::from(may_overlap(access.space, Space::Global));
            }
            op if op.is_pure() => {}
            _ => (shared_epoch, global_epoch) = (shared_epoch + 1, global_epoch + 1),
        }
    }
    finished.extend(runs.into_iter().filter(|run| run.sites.len() > 1));
}

/// What an access would have loaded from this many bytes into `words`.
fn part(b: &mut Builder, words: &[Value], within: u32, access: Access) -> Values {
    let words = &words[within as usize / 4..][..access.words()];
    if access.bytes >= 4 {
        return words.into();
    }
    let shifted = b.shr_u(words[0], within % 4 * 8);
    smallvec![b.and(shifted, low_bits(u32::from(access.bytes) * 8))]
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
