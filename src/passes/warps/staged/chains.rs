//! Finds the sums that can stay in matrix form from one product to the next, and round a loop.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::ir::cfg::{self, Cfg, Dominators, Loops};
use crate::ir::matrix::Mma;
use crate::ir::{Block, Def, Function, Inst, Terminator, Value, Values};

/// Products, each of which adds to the sums of the one before, which nothing else needs.
pub(super) struct Chain {
    pub products: Vec<Inst>,
    pub carried: Option<Carried>,
}

/// How a loop carries the sums of a chain's last product round to its first.
pub(super) struct Carried {
    pub header: Block,
    /// The block that enters the loop, and the sums that it brings.
    pub entry: Block,
    pub initial: Values,
    /// The one edge that leaves the loop.
    pub exit: (Block, Block),
}

struct Finder<'a> {
    func: &'a Function,
    cfg: &'a Cfg,
    dominators: Dominators,
    loops: Loops,
    home: SecondaryMap<Inst, Option<Block>>,
    /// The block of each use of each value.
    uses: SecondaryMap<Value, Vec<Block>>,
    /// The edges that leave each loop, other than to fail.
    exits: SecondaryMap<Block, Vec<(Block, Block)>>,
}

pub(super) fn addends(func: &Function, product: Inst) -> &[Value] {
    &func.insts[product].args[1 + Mma::A_WORDS + Mma::B_WORDS..]
}

/// `products` has definitions before uses. Without `links`, each is a chain of its own.
pub(super) fn find(func: &Function, cfg: &Cfg, products: &[Inst], links: bool) -> Vec<Chain> {
    let finder = Finder::new(func, cfg);
    let mut chains: Vec<Chain> = Vec::new();
    let mut chain_of = FxHashMap::default();
    for &product in products {
        let earlier = finder.predecessor(product).filter(|_| links);
        let index = earlier.and_then(|it| chain_of.get(&it).copied()).unwrap_or(chains.len());
        if index == chains.len() {
            chains.push(Chain { products: Vec::new(), carried: None });
        }
        chains[index].products.push(product);
        chain_of.insert(product, index);
    }
    for chain in chains.iter_mut().filter(|_| links) {
        chain.carried = finder.carried(&chain.products);
    }
    chains
}

impl<'a> Finder<'a> {
    fn new(func: &'a Function, cfg: &'a Cfg) -> Self {
        let (dominators, loops) = (Dominators::new(cfg), Loops::new(cfg));
        let (home, uses, exits) = Default::default();
        let mut finder = Self { func, cfg, dominators, loops, home, uses, exits };
        for &block in &cfg.order {
            let data = &func.blocks[block];
            data.insts.iter().for_each(|&inst| finder.home[inst] = Some(block));
            let args = data.insts.iter().flat_map(|&inst| func.insts[inst].args.iter().copied());
            args.chain(data.terminator.uses()).for_each(|value| finder.uses[value].push(block));
            for next in cfg::successors(func, block) {
                let goes_on = func.blocks[next].terminator != Terminator::Abort;
                let left = finder
                    .loops
                    .around(block)
                    .take_while(|&it| goes_on && !finder.loops.contains(it, next));
                left.for_each(|header| finder.exits[header].push((block, next)));
            }
        }
        finder
    }

    fn innermost(&self, inst: Inst) -> Option<Block> {
        self.loops.innermost(self.home[inst]?)
    }

    fn are_used_once(&self, values: &[Value]) -> bool {
        values.iter().all(|&value| self.uses[value].len() == 1)
    }

    fn predecessor(&self, product: Inst) -> Option<Inst> {
        let sums = addends(self.func, product);
        let Def::Result(earlier) = self.func.def(sums[0]) else { return None };
        let is_link = self.func.insts[earlier].results[..] == *sums
            && self.are_used_once(sums)
            && self.innermost(earlier) == self.innermost(product);
        is_link.then_some(earlier)
    }

    fn carried(&self, products: &[Inst]) -> Option<Carried> {
        let (first, last) = (products[0], products[products.len() - 1]);
        let (header, sums) = (self.innermost(first)?, addends(self.func, first));
        let (&[entry, latch], &[exit]) =
            (&self.cfg.predecessors[header][..], &self.exits[header][..])
        else {
            return None;
        };
        let (entry, latch) =
            if self.cfg.is_back_edge(entry, header) { (latch, entry) } else { (entry, latch) };
        let params = &self.func.blocks[header].params;
        let passed = |from: Block| -> Option<Values> {
            let edge =
                self.func.blocks[from].terminator.edges().iter().find(|it| it.block == header)?;
            sums.iter()
                .map(|sum| Some(edge.args[params.iter().position(|it| it == sum)?]))
                .collect()
        };
        let results = &self.func.insts[last].results;
        // In the loop only the back edge may use the results. The edge that leaves is outside it.
        let leaving =
            self.func.blocks[exit.0].terminator.edges().iter().find(|it| it.block == exit.1)?;
        let is_only_carried = |result: &Value| {
            let inside = self.uses[*result].iter().filter(|&&it| {
                self.loops.contains(header, it)
                    || self.func.blocks[it].terminator == Terminator::Abort
            });
            inside.count() == 1 + leaving.args.iter().filter(|&it| it == result).count()
        };
        let is_carried = passed(latch)? == *results
            && self.are_used_once(sums)
            && results.iter().all(is_only_carried)
            && self.dominators.dominates(self.home[last]?, exit.0);
        is_carried.then_some(Carried { header, entry, initial: passed(entry)?, exit })
    }
}
