//! Chooses the variables that carry block parameters.
//!
//! A block reads its parameters as it starts, and a thread is on its way to one block at a time, so
//! parameters of different blocks may always share a variable. Those that pass one value along do.
//! Behind the structurizer's flags a driver cannot see which paths are real, and would keep a
//! register for each block's copy all round a loop.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::cfg::Cfg;
use crate::ir::{Block, Def, Function, Value};

/// The blocks that are searched to show that a variable still holds a value.
const MAX_SEARCH: usize = 256;

pub(super) struct Params {
    cfg: Cfg,
    /// The parameter that stands for each one's group, where that is another.
    leaders: SecondaryMap<Value, Option<Value>>,
    /// The member in each block, of each group that has several.
    groups: FxHashMap<Value, FxHashMap<Block, Value>>,
    /// The block last asked about, and what lies [`between`] it and each home of its arguments.
    source: Block,
    ways: FxHashMap<Block, Option<FxHashSet<Block>>>,
}

impl Params {
    pub fn new(func: &Function) -> Self {
        let (leaders, groups, ways) = Default::default();
        let mut params = Self { cfg: Cfg::new(func), leaders, groups, source: func.entry, ways };
        // Back edges come first, since a copy there is made on every trip.
        for block in params.cfg.order.clone().into_iter().rev() {
            for edge in func.blocks[block].terminator.edges() {
                for (&param, &arg) in func.blocks[edge.block].params.iter().zip(&edge.args) {
                    // The entry's parameters are a subroutine's arguments, and have no variables.
                    if let Def::Param(home) = func.def(arg)
                        && home != func.entry
                    {
                        params.join((edge.block, param), (home, arg));
                    }
                }
            }
        }
        params
    }

    /// The parameter whose variable this one uses.
    pub fn owner(&self, param: Value) -> Value {
        self.leaders[param].unwrap_or(param)
    }

    fn join(&mut self, a: (Block, Value), b: (Block, Value)) {
        if self.owner(a.1) == self.owner(b.1) {
            return;
        }
        let mut both = [a, b].map(|(block, param)| {
            let owner = self.owner(param);
            let alone = || FxHashMap::from_iter([(block, param)]);
            (owner, self.groups.remove(&owner).unwrap_or_else(alone))
        });
        both.sort_by_key(|(_, members)| members.len());
        let [(small, few), (large, mut many)] = both;
        if few.keys().any(|block| many.contains_key(block)) {
            self.groups.insert(small, few);
        } else {
            few.values().for_each(|&member| self.leaders[member] = Some(large));
            many.extend(few);
        }
        self.groups.insert(large, many);
    }

    /// Whether, at the end of `from`, the variable of `param` holds `arg` already.
    pub fn holds(&mut self, func: &Function, from: Block, param: Value, arg: Value) -> bool {
        let Def::Param(home) = func.def(arg) else { return false };
        if self.owner(arg) != self.owner(param) {
            return false;
        }
        let members = self.groups.get(&self.owner(param));
        if std::mem::replace(&mut self.source, from) != from {
            self.ways.clear();
        }
        let way = self.ways.entry(home).or_insert_with(|| between(&self.cfg, home, from));
        match (way, members) {
            (Some(way), Some(all)) if all.len() < way.len() => {
                !all.keys().any(|it| way.contains(it))
            }
            (Some(way), Some(all)) => !way.iter().any(|it| all.contains_key(it)),
            (way, _) => way.is_some(),
        }
    }
}

/// The blocks that may run after `home` on the way to the end of `last`, unless they are too many.
fn between(cfg: &Cfg, home: Block, last: Block) -> Option<FxHashSet<Block>> {
    let (mut work, mut found) = (vec![last], FxHashSet::default());
    while let Some(block) = work.pop() {
        if block != home && found.insert(block) {
            if found.len() > MAX_SEARCH {
                return None;
            }
            work.extend_from_slice(&cfg.predecessors[block]);
        }
    }
    Some(found)
}
