//! Groups a region's blocks into *units*, each of which a thread enters at its *leader* and runs on
//! its own. A loop that holds a meeting is *stepped*, and any other lies within one unit.

use std::collections::BTreeMap;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::counted::{Count, Counter};
use super::regions::Regions;
use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::{Block, Function, Op, Value};
use crate::passes::ssa;
use crate::passes::uniformity::Uniformity;

pub(super) struct Units {
    regions: Regions,
    cfg: Cfg,
    loops: Loops,
    stepped: EntitySet<Block>,
    counts: FxHashMap<Block, Count>,
    /// The block that defines each value.
    home: SecondaryMap<Value, Option<Block>>,
    /// A top leads a unit too, which all threads enter.
    leader: SecondaryMap<Block, Option<Block>>,
    blocks: SecondaryMap<Block, Vec<Block>>,
}

impl Units {
    pub fn new(func: &Function, regions: Regions, uniformity: &Uniformity) -> Self {
        let cfg = Cfg::new(func);
        let loops = Loops::new(&cfg);
        let mut stepped = EntitySet::new();
        let around_meetings = regions.open.iter().flat_map(|block| loops.around(block));
        stepped.extend(around_meetings.filter(|&header| regions.top[header].is_some()));
        let mut home = SecondaryMap::new();
        for &block in &cfg.order {
            let data = &func.blocks[block];
            let results = data.insts.iter().flat_map(|&inst| &func.insts[inst].results);
            data.params.iter().chain(results).for_each(|&value| home[value] = Some(block));
        }
        let counter =
            Counter { func, cfg: &cfg, loops: &loops, regions: &regions, home: &home, uniformity };
        let counts = counter.count(&stepped);
        let (leader, blocks) = Default::default();
        let mut units = Self { regions, cfg, loops, stepped, counts, home, leader, blocks };
        units.group(func);
        units
    }

    fn group(&mut self, func: &Function) {
        let involves_others = |block: Block| {
            let mut ops = func.blocks[block].insts.iter().map(|&inst| func.insts[inst].op);
            self.is_open(block) || ops.any(|op| matches!(op, Op::Collective(_) | Op::Subgroup(_)))
        };
        let step = |block, ahead| ahead | u32::from(involves_others(block));
        let ahead = cfg::propagate(func, &self.cfg, true, step);
        let mut is_alone = EntitySet::new();
        is_alone.extend(self.cfg.order.iter().copied().filter(|&it| step(it, ahead[it]) == 0));

        for block in self.cfg.order.clone() {
            let Some(top) = self.regions.top[block] else { continue };
            if self.leader[top].replace(top).is_none() {
                self.blocks[top].push(top);
            }
            let from = self.cfg.predecessors[block].iter();
            let mut leaders =
                from.filter(|&&it| !self.cfg.is_back_edge(it, block)).map(|&it| self.leader[it]);
            let common = leaders.next().flatten().filter(|&it| leaders.all(|to| to == Some(it)));
            // A thread that leaves a loop for good finishes at once, before the others next meet.
            let joins = |&leader: &Block| {
                let around = self.stepped_around(leader).next();
                let finishes =
                    is_alone.contains(block) && around.is_some_and(|it| self.count(it).is_none());
                !self.is_open(block)
                    && !self.is_open(leader)
                    && (finishes || around == self.stepped_around(block).next())
            };
            let leader = common.filter(joins).unwrap_or(block);
            self.leader[block] = Some(leader);
            self.blocks[leader].push(block);
        }
    }

    /// Each top, with its region's other leaders. Only back edges go against their order, and each
    /// loop's lie together.
    pub fn in_order(&self) -> BTreeMap<Block, Vec<Block>> {
        let mut regions = BTreeMap::<Block, Vec<Block>>::new();
        for &block in self.cfg.order.iter().filter(|&&it| self.leader[it] == Some(it)) {
            if let Some(top) = self.regions.top[block] {
                regions.entry(top).or_default().push(block);
            }
        }
        let path = |&leader: &Block| {
            let inward: Vec<Block> = self.stepped_around(leader).collect();
            inward.into_iter().rev().chain([leader]).map(|it| self.cfg.position[it]).collect()
        };
        regions.values_mut().for_each(|leaders| leaders.sort_by_cached_key::<Vec<_>, _>(path));
        regions
    }

    /// The values that may reach a use from another unit. Each comes with the stepped loops at whose
    /// start no thread needs what an earlier trip left in it.
    pub fn crossing_values(&self, func: &Function) -> BTreeMap<Value, Vec<Block>> {
        let mut crossing = BTreeMap::<Value, Vec<Block>>::new();
        for &block in &self.cfg.order {
            let data = &func.blocks[block];
            let args = data.insts.iter().flat_map(|&inst| func.insts[inst].args.iter().copied());
            for value in args.chain(data.terminator.uses()) {
                let home = self.home[value].filter(|&home| self.regions.top[home].is_some());
                let Some(leader) = home.and_then(|home| self.leader[home]) else { continue };
                if self.leader[block] == Some(leader) || ssa::is_recomputed(func, value) {
                    continue;
                }
                let loops = crossing.entry(value);
                let loops = loops.or_insert_with(|| self.stepped_around(leader).collect());
                // Threads leave a loop on different trips, unless it is counted.
                let user = self.leader[block].unwrap_or(block);
                let is_left = |&it: &Block| self.count(it).is_none() && !self.is_within(user, it);
                loops.drain(..loops.iter().rposition(is_left).map_or(0, |index| index + 1));
            }
        }
        crossing
    }

    fn stepped_around(&self, block: Block) -> impl Iterator<Item = Block> {
        self.loops.around(block).filter(|&header| self.is_stepped(header))
    }

    pub fn is_stepped(&self, header: Block) -> bool {
        self.stepped.contains(header)
    }

    pub fn is_within(&self, leader: Block, header: Block) -> bool {
        self.loops.contains(header, leader)
    }

    pub fn count(&self, header: Block) -> Option<&Count> {
        self.counts.get(&header)
    }

    pub fn is_open(&self, block: Block) -> bool {
        self.regions.open.contains(block)
    }

    pub fn blocks(&self, leader: Block) -> &[Block] {
        &self.blocks[leader]
    }

    /// What stands for a block that a thread wants. One that follows an open block shares its number.
    pub fn number(&self, block: Block) -> u32 {
        let open = self.cfg.predecessors[block].first().filter(|&&from| self.is_open(from));
        self.cfg.position[*open.unwrap_or(&block)] as u32
    }

    /// Whether an edge from a unit to `target` goes to another unit or trip, or out of the region.
    pub fn leaves(&self, leader: Block, target: Block) -> bool {
        let is_inside = self.leader[target] == Some(leader) && !self.is_exit(leader, target);
        !self.regions.dead_ends.contains(target) && (!is_inside || self.is_stepped(target))
    }

    /// Whether it goes out of the region.
    pub fn is_exit(&self, leader: Block, target: Block) -> bool {
        self.regions.top[target] != self.regions.top[leader].or(Some(leader))
    }
}
