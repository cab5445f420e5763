//! Sends a span of shared memory to scratch, when the device has no room for it all.
//!
//! The span is the one whose accesses will suffer least. In a pipelined product that leaves the
//! mbarriers where they are, and prefers the operand that is read less often.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::dead;
use super::facts::Facts;
use super::tile_loads::Elements;
use crate::ir::cfg::{Cfg, Loops};
use crate::ir::memory::{Access, Space};
use crate::ir::sync::SubgroupOp;
use crate::ir::{Block, Builder, Function, Inst, Op, Value, Values};
use crate::target::Target;

/// Spans start and end at multiples of this, which keeps every row in its cache line and its bank.
const GRAIN: u32 = 128;
/// The widest access.
const ALIGN: u32 = 16;
/// With more, a CPU spills the top. It gains nothing by the choice, and can take minutes to compile it.
const MAX_ACCESSES_ON_CPU: usize = 64;
/// The trips that a loop is taken to have.
const TRIPS: u64 = 16;

/// The addresses that each access to shared memory may reach.
struct Survey {
    reaches: SecondaryMap<Inst, Option<(Block, Range<u32>)>>,
    demands: FxHashMap<Range<u32>, Demand>,
    /// The end of all that is reached by accesses whose range is known.
    used: u32,
}

/// Leaves the kernel at most `room` bytes of shared memory.
pub(super) fn run(func: &mut Function, threads: u32, room: u32, target: &Target) {
    dead::run(func);
    let (total, scratch) = (func.shared_bytes, func.scratch_bytes);
    func.shared_bytes = total.next_multiple_of(ALIGN);
    let mut survey = Survey::new(func, threads);

    // A launch's size is rounded up, and only an access of unknown range may reach the excess.
    let used = survey.used.next_multiple_of(GRAIN).max(room / GRAIN * GRAIN).min(func.shared_bytes);
    if survey.demands.keys().all(|reach| reach.end <= used) {
        func.shared_bytes = used;
    } else if (1..=total / 16).contains(&(func.shared_bytes - used)) {
        survey.spill(func, used..func.shared_bytes);
        survey = Survey::new(func, threads);
    }
    if func.shared_bytes > room {
        let is_large = survey.reaches.values().flatten().count() > MAX_ACCESSES_ON_CPU;
        let span = match is_large && !target.has_wide_subgroups() {
            true => room / GRAIN * GRAIN..func.shared_bytes,
            false => choose(&survey.demands, func.shared_bytes - room, func.shared_bytes),
        };
        survey.spill(func, span);
    }
    let spilled = func.scratch_bytes - scratch;
    if spilled > 0 {
        func.note("spill", format!("{spilled} of {total} shared bytes live in storage"), func.span);
    }
}

impl Survey {
    fn new(func: &Function, threads: u32) -> Self {
        let (cfg, facts) = (Cfg::new(func), Facts::new(func, threads));
        let loops = Loops::new(&cfg);
        let mut survey =
            Self { reaches: SecondaryMap::new(), demands: FxHashMap::default(), used: 0 };
        for &block in &cfg.order {
            let trips = TRIPS.pow(loops.around(block).take(3).count() as u32);
            for &inst in &func.blocks[block].insts {
                let op = func.insts[inst].op;
                let Some(access) = shared_access(op) else { continue };
                let (least, greatest) = facts.unsigned(func.insts[inst].args[0]);
                let [start, end] = [least, greatest + u64::from(access.bytes)]
                    .map(|it| it + u64::from(access.offset));
                if end <= func.shared_bytes.into() {
                    survey.used = survey.used.max(end as u32);
                }
                let [start, end] = [start, end].map(|it| it.min(func.shared_bytes.into()) as u32);
                let coarse =
                    start / GRAIN * GRAIN..end.next_multiple_of(GRAIN).min(func.shared_bytes);
                survey.demands.entry(coarse).or_default().add(op, trips);
                survey.reaches[inst] = Some((block, start..end));
            }
        }
        survey
    }

    fn spill(&self, func: &mut Function, span: Range<u32>) {
        func.scratch_bytes = func.scratch_bytes.next_multiple_of(GRAIN);
        let spill = Spill { span, in_scratch: func.scratch_bytes };
        func.shared_bytes -= spill.span.len() as u32;
        func.scratch_bytes += (spill.span.len() as u32).next_multiple_of(GRAIN);
        let mut elements = FxHashMap::<Block, Elements>::default();
        Builder::rewrite_effects(func, |b, inst, data| {
            b.func.insts[inst].op = data.op.ordering_storage();
            let (access, (block, reach)) = (shared_access(data.op)?, self.reaches[inst].as_ref()?);
            let place = (access, data.args[0]);
            let Op::Subgroup(SubgroupOp::LoadTiles(tiles, _)) = data.op else {
                return Some(spill.access(b, data.op, place, &data.args[1..], reach));
            };
            let in_place = |b: &mut Builder| {
                let (access, address) = spill.resident(b, place, reach);
                b.inst(Op::Subgroup(SubgroupOp::LoadTiles(tiles, access)), &[address])
            };
            let load = |b: &mut Builder, access, address| {
                spill.access(b, Op::Load(access), (access, address), &[], reach)[0]
            };
            Some(match overlap(reach, &spill.span) {
                0 => in_place(b),
                part if part as usize == reach.len() => {
                    elements.entry(*block).or_default().load(b, tiles, place, &load)
                }
                _ => {
                    let is_spilled = spill.contains(b, place);
                    let lanes = b.inst(Op::Subgroup(SubgroupOp::Ballot), &[is_spilled])[0];
                    let is_resident = b.eq(lanes, 0);
                    b.if_else(is_resident, in_place, |b| {
                        Elements::default().load(b, tiles, place, &load)
                    })
                }
            })
        });
    }
}

fn shared_access(op: Op) -> Option<Access> {
    match op {
        Op::Subgroup(SubgroupOp::LoadTiles(_, access)) => Some(access),
        _ => op.access().filter(|access| access.space == Space::Shared),
    }
}

fn overlap(a: &Range<u32>, b: &Range<u32>) -> u32 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// What the accesses that reach some range would lose, in rough units of one instruction.
#[derive(Default)]
struct Demand {
    /// If all of the range were in storage.
    in_storage: u64,
    /// If only part of it were, for the test that each must then make.
    testing: u64,
}

impl Demand {
    fn add(&mut self, op: Op, trips: u64) {
        let (in_storage, testing) = match op {
            Op::Subgroup(SubgroupOp::LoadTiles(tiles, _)) => {
                let loads = u64::from(tiles.count) << u32::from(tiles.transposed);
                // A driver moves no load across the test, to be nearer its use.
                (4 * loads, 24 * loads)
            }
            Op::Load(access) if access.is_plain() => (4, 3),
            Op::Store(access) if access.is_plain() => (2 * u64::from(access.bytes), 3),
            // A thread waits for each of these to come back from far beyond its own cache.
            _ => (256, 3),
        };
        self.in_storage += trips * in_storage;
        self.testing += trips * testing;
    }
}

/// The cheapest span among those that start or end where some access's reach does.
fn choose(demands: &FxHashMap<Range<u32>, Demand>, needed: u32, total: u32) -> Range<u32> {
    const MAX_EDGES: usize = 32;
    let mut by_weight: Vec<_> = demands.iter().collect();
    by_weight.sort_by_key(|(reach, it)| (std::cmp::Reverse(it.in_storage), reach.start, reach.end));
    let edges =
        by_weight.iter().flat_map(|(reach, _)| [reach.start, reach.end]).take(2 * MAX_EDGES);
    let mut edges: Vec<u32> = edges.chain([0, total]).filter(|&it| it <= total).collect();
    edges.sort_unstable();
    edges.dedup();

    let length = needed.next_multiple_of(GRAIN);
    let exact = edges.iter().flat_map(|&it| [it..it + length, it.saturating_sub(length)..it]);
    let between = edges.iter().flat_map(|&start| edges.iter().map(move |&end| start..end));
    let cost = |span: &Range<u32>| -> u64 {
        let loss = |&(reach, demand): &(&Range<u32>, &Demand)| match overlap(reach, span) {
            0 => 0,
            part if part as usize == reach.len() => demand.in_storage,
            part => demand.testing + demand.in_storage * u64::from(part) / reach.len() as u64,
        };
        by_weight.iter().map(loss).sum()
    };
    let fits = |it: &Range<u32>| {
        it.len() >= needed as usize && it.end <= total && it.start.is_multiple_of(GRAIN)
    };
    let best = exact.chain(between).filter(fits).min_by_key(|it| (cost(it), it.len()));
    best.unwrap_or(0..total)
}

/// An access, and the address that its offset is added to.
type Place = (Access, Value);

struct Spill {
    span: Range<u32>,
    /// Where the span starts in the scratch.
    in_scratch: u32,
}

impl Spill {
    fn access(
        &self,
        b: &mut Builder,
        op: Op,
        place: Place,
        operands: &[Value],
        reach: &Range<u32>,
    ) -> Values {
        let at = |b: &mut Builder, (access, address): Place| {
            b.inst(op.with_access(access), &[&[address], operands].concat())
        };
        let resident = |b: &mut Builder| {
            let place = self.resident(b, place, reach);
            at(b, place)
        };
        let spilled = |b: &mut Builder| {
            let (access, address) = lowered(b, place, self.span.start, reach);
            let offset = access.offset + self.in_scratch;
            at(b, (Access { space: Space::Scratch, offset, ..access }, address))
        };
        match overlap(reach, &self.span) {
            0 => resident(b),
            part if part as usize == reach.len() => spilled(b),
            _ => {
                let is_spilled = self.contains(b, place);
                b.if_else(is_spilled, spilled, resident)
            }
        }
    }

    fn contains(&self, b: &mut Builder, (access, address): Place) -> Value {
        let within = b.add(address, access.offset.wrapping_sub(self.span.start));
        b.lt_u(within, self.span.len() as u32)
    }

    /// What lies above the span moves down to fill it.
    fn resident(&self, b: &mut Builder, (access, address): Place, reach: &Range<u32>) -> Place {
        let length = self.span.len() as u32;
        if reach.end <= self.span.end {
            return (access, address);
        } else if reach.start >= self.span.start {
            return lowered(b, (access, address), length, reach);
        }
        let whole = b.add(address, access.offset);
        let (is_above, moved) = (b.ge_u(whole, self.span.end), b.sub(whole, length));
        (Access { offset: 0, ..access }, b.select(is_above, moved, whole))
    }
}

/// A place `by` bytes lower, whose address and offset are both still positive. Accesses that shared
/// an address go on doing so if they can.
fn lowered(b: &mut Builder, (access, address): Place, by: u32, reach: &Range<u32>) -> Place {
    let spare = reach.start.saturating_sub(access.offset) / GRAIN * GRAIN;
    let from_offset = by.saturating_sub(spare).min(access.offset);
    (Access { offset: access.offset - from_offset, ..access }, b.sub(address, by - from_offset))
}
