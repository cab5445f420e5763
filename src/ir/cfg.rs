//! The shape of a function's control flow: order, predecessors, dominators and loops.

use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use smallvec::SmallVec;

use super::function::table;
use super::{Block, BlockData, Edge, Function, Terminator};

/// Room for this many spares most walks from growing their lists.
const USUAL_BLOCKS: usize = 512;

/// The nodes that `roots` reach, each before its successors except along back edges.
pub fn reverse_postorder_from<I: Iterator<Item = Block>>(
    roots: impl IntoIterator<Item = Block>,
    successors: impl Fn(Block) -> I,
) -> Vec<Block> {
    let mut seen = table::<Block, _>(USUAL_BLOCKS, false);
    let mut order = Vec::with_capacity(USUAL_BLOCKS);
    let mut stack = Vec::with_capacity(USUAL_BLOCKS);
    for root in roots {
        if !std::mem::replace(&mut seen[root], true) {
            stack.push((root, successors(root)));
        }
        while let Some((block, rest)) = stack.last_mut() {
            match rest.find(|&next| !std::mem::replace(&mut seen[next], true)) {
                Some(next) => stack.push((next, successors(next))),
                None => {
                    order.push(*block);
                    stack.pop();
                }
            }
        }
    }
    order.reverse();
    order
}

pub fn successors(func: &Function, block: Block) -> impl DoubleEndedIterator<Item = Block> {
    func.blocks[block].terminator.edges().iter().map(|edge| edge.block)
}

pub fn reverse_postorder(func: &Function) -> Vec<Block> {
    // Each step of the walk waits for the last, so it reads a table that stays in the cache.
    let last_first = |data: &BlockData| match data.terminator.edges() {
        [first, second] => [second.block.into(), first.block.into()],
        edges => [edges.first().map(|only| only.block).into(), PackedOption::default()],
    };
    let targets: PrimaryMap<Block, [PackedOption<Block>; 2]> =
        func.blocks.values().map(last_first).collect();
    reverse_postorder_from([func.entry], |block| {
        targets[block].into_iter().filter_map(PackedOption::expand)
    })
}

/// The reachable part of a function's graph. It is stale once an edge changes.
pub struct Cfg {
    /// Reverse postorder.
    pub order: Vec<Block>,
    /// A block's place in `order`.
    pub position: SecondaryMap<Block, usize>,
    /// One entry for each edge that arrives.
    pub predecessors: SecondaryMap<Block, SmallVec<[Block; 2]>>,
    is_header: SecondaryMap<Block, bool>,
}

impl Cfg {
    pub fn new(func: &Function) -> Self {
        let order = reverse_postorder(func);
        let mut position = func.block_table(usize::MAX);
        let mut predecessors = func.block_table(SmallVec::new());
        let mut is_header = func.block_table(false);
        for (index, &block) in order.iter().enumerate() {
            position[block] = index;
            for next in successors(func, block) {
                predecessors[next].push(block);
                is_header[next] |= position[next] <= index;
            }
        }
        Self { order, position, predecessors, is_header }
    }

    /// The blocks from which a thread can exit without a fault.
    pub fn surviving(&self, func: &Function) -> EntitySet<Block> {
        let exits = self.order.iter().filter(|&&it| func.blocks[it].terminator == Terminator::Exit);
        let before = |block: Block| self.predecessors[block].iter().copied();
        let mut blocks = EntitySet::new();
        blocks.extend(reverse_postorder_from(exits.copied(), before));
        blocks
    }

    pub fn is_back_edge(&self, from: Block, to: Block) -> bool {
        self.position[to] <= self.position[from]
    }

    /// Whether a back edge leads to the block.
    pub fn is_header(&self, block: Block) -> bool {
        self.is_header[block]
    }

    /// The source of each back edge into a block.
    pub fn latches(&self, header: Block) -> impl Iterator<Item = Block> {
        let from = self.predecessors[header].iter().copied();
        from.filter(move |&from| self.is_back_edge(from, header))
    }
}

/// A dominator forest, by Cooper, Harvey and Kennedy's "A Simple, Fast Dominance Algorithm".
pub struct Dominators {
    parent: SecondaryMap<Block, Option<Block>>,
    /// A subtree is a range of preorder numbers.
    subtree: SecondaryMap<Block, (u32, u32)>,
}

impl Dominators {
    pub fn new(cfg: &Cfg) -> Self {
        Self::of_graph(&cfg.order, |block| cfg.predecessors[block].iter().copied())
    }

    /// The dominators of any graph, given in reverse postorder from its first node. Predecessors
    /// that are not in `order` are ignored.
    pub fn of_graph<I: Iterator<Item = Block>>(
        order: &[Block],
        predecessors: impl Fn(Block) -> I,
    ) -> Self {
        const UNKNOWN: usize = usize::MAX;
        let mut position = table(order.len(), UNKNOWN);
        for (index, &block) in order.iter().enumerate() {
            position[block] = index;
        }
        let mut above = vec![UNKNOWN; order.len()];
        above[0] = 0;
        // Myers's jump pointers, which reach any ancestor in few steps. Only in the first sweep
        // does no parent change, which would leave them stale.
        let mut jumps = vec![(0, 0); order.len()];
        let mut is_first_sweep = true;
        let mut known = Vec::new();
        loop {
            for (index, &block) in order.iter().enumerate().skip(1) {
                known.clear();
                let from = predecessors(block).map(|from| position[from]);
                known.extend(from.filter(|&from| from != UNKNOWN && above[from] != UNKNOWN));
                // Deepest first, so that many predecessors along one chain walk it only once.
                known.sort_unstable_by(|a: &usize, b| b.cmp(a));
                let common = known.iter().copied().reduce(|mut a, mut b| {
                    while a != b {
                        (a, b) = (a.max(b), a.min(b));
                        a = if is_first_sweep && jumps[a].0 >= b { jumps[a].0 } else { above[a] };
                    }
                    a
                });
                let parent = common.expect("a predecessor comes earlier in the order");
                let (far, length) = jumps[parent];
                let (further, rest) = jumps[far];
                above[index] = parent;
                jumps[index] = if length == rest { (further, 2 * length + 1) } else { (parent, 1) };
            }
            // Unlike another sweep, this test for a fixed point never walks the depth of a loop nest.
            let tree = Self::of_parents(order, &above);
            let is_settled = order.iter().zip(&above).skip(1).all(|(&block, &parent)| {
                predecessors(block)
                    .all(|from| position[from] == UNKNOWN || tree.dominates(order[parent], from))
            });
            if is_settled {
                return tree;
            }
            is_first_sweep = false;
        }
    }

    /// `above` has the position in `order` of each block's parent.
    fn of_parents(order: &[Block], above: &[usize]) -> Self {
        let mut size = vec![1; order.len()];
        for index in (1..order.len()).rev() {
            size[above[index]] += size[index];
        }
        let mut result =
            Self { parent: table(order.len(), None), subtree: table(order.len(), (0, 0)) };
        let mut next_free = vec![1; order.len()];
        result.subtree[order[0]] = (0, size[0]);
        for (index, &block) in order.iter().enumerate().skip(1) {
            let start = next_free[above[index]];
            next_free[above[index]] += size[index];
            next_free[index] = start + 1;
            result.parent[block] = Some(order[above[index]]);
            result.subtree[block] = (start, start + size[index]);
        }
        result
    }

    /// The immediate dominator.
    pub fn parent(&self, block: Block) -> Option<Block> {
        self.parent[block]
    }

    /// The blocks that dominate `block`, from itself upward.
    pub fn ancestors(&self, block: Block) -> impl Iterator<Item = Block> {
        std::iter::successors(Some(block), |&block| self.parent[block])
    }

    /// A block dominates itself.
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        let (start, end) = self.subtree[a];
        (start..end).contains(&self.subtree[b].0)
    }

    /// Sorting by this puts each block before those that it dominates, and those together.
    pub fn preorder(&self, block: Block) -> u32 {
        self.subtree[block].0
    }
}

/// The natural loops of a reducible graph. A loop is named by its header.
pub struct Loops {
    innermost: SecondaryMap<Block, Option<Block>>,
    parent: SecondaryMap<Block, Option<Block>>,
    /// A loop and those inside it are a range of numbers, of which it has the first.
    nest: SecondaryMap<Block, (u32, u32)>,
}

impl Loops {
    pub fn new(cfg: &Cfg) -> Self {
        let mut loops = Self {
            innermost: SecondaryMap::new(),
            parent: SecondaryMap::new(),
            nest: SecondaryMap::new(),
        };
        // A loop around each loop, and once it has been looked up the outermost so far.
        let mut above = SecondaryMap::<Block, Option<Block>>::new();
        let outermost = |above: &mut SecondaryMap<Block, Option<Block>>, mut header: Block| {
            while let Some(next) = above[header] {
                above[header] = above[next].or(Some(next));
                header = above[header].unwrap_or(next);
            }
            header
        };
        // Inner headers come later in the order, so they claim their blocks first.
        for &header in cfg.order.iter().rev().filter(|&&block| cfg.is_header(block)) {
            let mut work: Vec<Block> = cfg.latches(header).collect();
            loops.innermost[header] = Some(header);
            while let Some(block) = work.pop() {
                match loops.innermost[block].map(|inner| outermost(&mut above, inner)) {
                    Some(outermost) if outermost == header => {}
                    Some(outermost) => {
                        (loops.parent[outermost], above[outermost]) = (Some(header), Some(header));
                        work.extend(&cfg.predecessors[outermost]);
                    }
                    None => {
                        loops.innermost[block] = Some(header);
                        work.extend(&cfg.predecessors[block]);
                    }
                }
            }
        }
        loops.number(cfg);
        loops
    }

    fn number(&mut self, cfg: &Cfg) {
        let headers: Vec<Block> =
            cfg.order.iter().copied().filter(|&it| self.is_header(it)).collect();
        let mut inner = SecondaryMap::<Block, u32>::new();
        for &header in headers.iter().rev() {
            if let Some(parent) = self.parent[header] {
                inner[parent] += inner[header] + 1;
            }
        }
        // Each range grows as the loops inside it take their places.
        let mut outermost = (0, 0);
        for header in headers {
            let around = self.parent[header].map_or(&mut outermost, |it| &mut self.nest[it]);
            let start = around.1;
            around.1 += inner[header] + 1;
            self.nest[header] = (start, start + 1);
        }
    }

    pub fn innermost(&self, block: Block) -> Option<Block> {
        self.innermost[block]
    }

    pub fn is_header(&self, block: Block) -> bool {
        self.innermost[block] == Some(block)
    }

    /// The loops that contain `block`, innermost first.
    pub fn around(&self, block: Block) -> impl Iterator<Item = Block> {
        std::iter::successors(self.innermost[block], |&header| self.parent[header])
    }

    pub fn contains(&self, header: Block, block: Block) -> bool {
        let (start, end) = self.nest[header];
        self.innermost[block].is_some_and(|inner| (start..end).contains(&self.nest[inner].0))
    }
}

/// Sends the edges from the blocks in `from` to `to` through a new, empty block, and returns it.
pub fn split_edges(func: &mut Function, from: &[Block], to: Block) -> Block {
    let middle = func.add_block();
    let types: Vec<_> = func.blocks[to].params.iter().map(|&param| func.ty(param)).collect();
    let args = types.into_iter().map(|ty| func.add_param(middle, ty)).collect();
    func.blocks[middle].terminator = Terminator::Jump(Edge { block: to, args });
    for &block in from {
        let edges = func.blocks[block].terminator.edges_mut().iter_mut();
        edges.filter(|edge| edge.block == to).for_each(|edge| edge.block = middle);
    }
    middle
}

/// Solves a problem of sets that grow along edges, and returns the set at the start of each block,
/// or with `backward` at its end. `transfer` gives the set at a block's other end.
pub fn propagate(
    func: &Function,
    cfg: &Cfg,
    backward: bool,
    transfer: impl Fn(Block, u32) -> u32,
) -> SecondaryMap<Block, u32> {
    let mut sets = SecondaryMap::new();
    let mut work = cfg.order.clone();
    if !backward {
        work.reverse();
    }
    while let Some(block) = work.pop() {
        let set = transfer(block, sets[block]);
        let neighbours = match backward {
            true => cfg.predecessors[block].clone(),
            false => successors(func, block).collect(),
        };
        for next in neighbours {
            if set & !sets[next] != 0 {
                sets[next] |= set;
                work.push(next);
            }
        }
    }
    sets
}
