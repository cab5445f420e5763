//! Turns a reducible graph into nested `if`s and loops, with no copy of any block.
//!
//! An edge is *pending* until the region being built holds every edge into its target; then that
//! region claims the target and places it next. So a block follows the smallest statement that all
//! its predecessors lie in, which is where CUDA's threads reconverge, and subgroup operations can
//! tell. For the same reason loops are minimal: a block that cannot reach the back edge comes after
//! the loop, however few exits lead to it, unless it is only a few pure instructions. When
//! several targets are pending at once, a flag for each says where a thread is going. SPIR-T's
//! structurizer counts edges in the same way.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::cfg::{Cfg, Loops};
use crate::ir::{Block, Function, Terminator, Value};
use crate::syntax::{Diagnostic, Span};

/// Deeper `if`s are laid end to end behind flags, which keeps within what drivers and the stack take.
const MAX_IF_DEPTH: u32 = 40;
const MAX_LANDING: usize = 4;
pub(super) const MAX_LOOP_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// The block's parameters and instructions.
    Block(Block),
    /// Passes the arguments of one of a block's edges.
    Arguments {
        from: Block,
        edge: usize,
    },
    Set(Flag, bool),
    If {
        condition: Condition,
        then: Vec<Node>,
        otherwise: Vec<Node>,
    },
    /// Repeats until a [`Node::Break`].
    Loop(Vec<Node>),
    Break,
    Continue,
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Value(Value),
    Flag(Flag),
}

/// Holds while a thread is on its way to a block. It starts false.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Flag {
    /// The block's place in reverse postorder.
    position: usize,
    along_back_edge: bool,
}

/// The number of edges toward each target that fall out of a region.
type Pending = BTreeMap<Flag, usize>;

fn merge(into: &mut Pending, mut other: Pending) {
    if other.len() > into.len() {
        std::mem::swap(into, &mut other);
    }
    for (flag, edges) in other {
        *into.entry(flag).or_default() += edges;
    }
}

pub fn run(func: &Function) -> Result<Vec<Node>, Diagnostic> {
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    check_depth(func, &cfg, &loops)?;
    let mut structurizer = Structurizer {
        func,
        cfg: &cfg,
        loops: &loops,
        frames: Vec::new(),
        tested: FxHashSet::default(),
        resets: FxHashMap::default(),
    };
    let mut nodes = Vec::new();
    let pending = structurizer.region(func.entry, &mut nodes, MAX_IF_DEPTH);
    debug_assert!(pending.is_empty());
    structurizer.tidy(&mut nodes, Some(&Node::Return));
    Ok(nodes)
}

pub(super) fn check_depth(func: &Function, cfg: &Cfg, loops: &Loops) -> Result<(), Diagnostic> {
    let mut deep = cfg.order.iter().filter(|&&it| loops.around(it).nth(MAX_LOOP_DEPTH).is_some());
    let Some(&first) = deep.next() else { return Ok(()) };
    let mut insts = [first].into_iter().chain(deep.copied()).flat_map(|it| &func.blocks[it].insts);
    Err(too_deep(insts.next().map_or(func.span, |&inst| func.insts[inst].span)))
}

pub(super) fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("loops are nested more than {MAX_LOOP_DEPTH} deep"))
}

/// A loop being built.
struct Frame {
    header: Block,
    exits: Pending,
}

struct Structurizer<'a> {
    func: &'a Function,
    cfg: &'a Cfg,
    loops: &'a Loops,
    frames: Vec<Frame>,
    tested: FxHashSet<Flag>,
    /// The tested flags that each trip of a loop must clear, by header.
    resets: FxHashMap<Block, Vec<Flag>>,
}

impl Structurizer<'_> {
    fn target(&self, flag: Flag) -> Block {
        self.cfg.order[flag.position]
    }

    /// Places `first`, and then all that it can claim. `depth` is how far `if`s may still nest.
    fn region(&mut self, first: Block, nodes: &mut Vec<Node>, depth: u32) -> Pending {
        let pending = self.place(first, nodes, depth);
        self.claim(pending, nodes, depth)
    }

    fn claim(&mut self, mut pending: Pending, nodes: &mut Vec<Node>, depth: u32) -> Pending {
        while let Some(flag) = self.first_complete(&pending) {
            let (block, alone) = (self.target(flag), pending.len() == 1);
            if !alone && depth == 0 {
                break;
            }
            pending.remove(&flag);
            let further = if alone {
                self.place(block, nodes, depth)
            } else {
                let mut then = Vec::new();
                let further = self.region(block, &mut then, depth - 1);
                nodes.push(self.guarded(flag, then));
                further
            };
            merge(&mut pending, further);
        }
        pending
    }

    /// The earliest target whose every forward edge is in `pending`.
    fn first_complete(&self, pending: &Pending) -> Option<Flag> {
        let complete = |(&flag, &edges): (&Flag, &usize)| {
            let block = self.target(flag);
            let from = &self.cfg.predecessors[block];
            let back = match self.loops.is_header(block) {
                true => self.cfg.latches(block).count(),
                false => 0,
            };
            (edges + back == from.len()).then_some(flag)
        };
        pending.iter().find_map(complete)
    }

    fn guarded(&mut self, flag: Flag, then: Vec<Node>) -> Node {
        let block = self.target(flag);
        let entered_from_outside = self.loops.is_header(block) && !flag.along_back_edge;
        let home = self.loops.around(block).nth(entered_from_outside.into());
        if self.tested.insert(flag)
            && let Some(header) = home
        {
            self.resets.entry(header).or_default().push(flag);
        }
        Node::If { condition: Condition::Flag(flag), then, otherwise: Vec::new() }
    }

    /// Places a block, or the whole loop that it heads.
    fn place(&mut self, block: Block, nodes: &mut Vec<Node>, depth: u32) -> Pending {
        if !self.loops.is_header(block) {
            return self.place_block(block, nodes, depth);
        }
        self.frames.push(Frame { header: block, exits: Pending::new() });
        let mut body = Vec::new();
        let inner_depth = depth.saturating_sub(1).max(1);
        let pending = self.place_block(block, &mut body, inner_depth);
        let pending = self.claim(pending, &mut body, inner_depth);
        debug_assert!(pending.is_empty());
        let resets = self.resets.remove(&block).unwrap_or_default();
        body.splice(0..0, resets.into_iter().map(|flag| Node::Set(flag, false)));
        nodes.push(Node::Loop(body));

        let exits = self.frames.pop().map(|frame| frame.exits).unwrap_or_default();
        let mut staying = Pending::new();
        let mut remaining = exits.len();
        for (flag, edges) in exits {
            match self.leave(flag, edges) {
                None => drop(staying.insert(flag, edges)),
                Some(jump) if remaining == 1 => nodes.push(jump),
                Some(jump) => {
                    nodes.push(self.guarded(flag, vec![jump]));
                    remaining -= 1;
                }
            }
        }
        staying
    }

    /// The jump that leads toward a target, if that is not further on in the current loop's body.
    fn leave(&mut self, flag: Flag, edges: usize) -> Option<Node> {
        let block = self.target(flag);
        let frame = self.frames.last_mut()?;
        if block == frame.header {
            Some(Node::Continue)
        } else if self.loops.contains(frame.header, block) {
            None
        } else {
            *frame.exits.entry(flag).or_default() += edges;
            Some(Node::Break)
        }
    }

    fn place_block(&mut self, block: Block, nodes: &mut Vec<Node>, depth: u32) -> Pending {
        nodes.push(Node::Block(block));
        let condition = match self.func.blocks[block].terminator {
            Terminator::Exit | Terminator::Abort => {
                nodes.push(Node::Return);
                return Pending::new();
            }
            Terminator::Jump(_) => return self.follow(block, 0, nodes),
            Terminator::Branch { condition, .. } => Condition::Value(condition),
        };
        let mut arms = [Vec::new(), Vec::new()];
        let pending = [0, 1].map(|edge| self.follow(block, edge, &mut arms[edge]));

        // Where one arm jumps away, the other need not nest.
        let jumps = [0, 1].map(|edge| pending[edge].is_empty());
        let continues = arms[0].last() == Some(&Node::Continue);
        let unnested = match jumps {
            [false, false] => None,
            [true, true] => Some(usize::from(!continues)),
            [first, _] => Some(usize::from(first)),
        };
        let after = unnested.map(|arm| std::mem::take(&mut arms[arm])).unwrap_or_default();
        let mut fallen = Pending::new();
        for (arm, pending) in arms.iter_mut().zip(pending) {
            let nests = unnested.is_none() && depth > 0;
            merge(&mut fallen, if nests { self.claim(pending, arm, depth - 1) } else { pending });
        }
        let [then, otherwise] = arms;
        nodes.push(Node::If { condition, then, otherwise });
        nodes.extend(after);
        fallen
    }

    fn follow(&mut self, from: Block, edge: usize, nodes: &mut Vec<Node>) -> Pending {
        let to = self.func.blocks[from].terminator.edges()[edge].block;
        nodes.push(Node::Arguments { from, edge });
        // Nothing reconverges after a fault, so it needs no way out of its loops.
        let aborts = self.func.blocks[to].terminator == Terminator::Abort;
        if (aborts || self.is_landing(from, to)) && self.cfg.predecessors[to].len() == 1 {
            return self.place_block(to, nodes, 0);
        }
        let flag = Flag {
            position: self.cfg.position[to],
            along_back_edge: self.cfg.is_back_edge(from, to),
        };
        nodes.push(Node::Set(flag, true));
        match self.leave(flag, 1) {
            Some(jump) => {
                nodes.push(jump);
                Pending::new()
            }
            None => Pending::from([(flag, 1)]),
        }
    }

    /// Whether an edge leaves its loop for a little arithmetic on the way to another block. Done
    /// before the `break`, that saves the loop a flag for each of its exits.
    fn is_landing(&self, from: Block, to: Block) -> bool {
        let data = &self.func.blocks[to];
        self.loops.innermost(from).is_some_and(|header| !self.loops.contains(header, to))
            && self.loops.innermost(from) == self.frames.last().map(|frame| frame.header)
            && matches!(data.terminator, Terminator::Jump(_))
            && data.insts.len() <= MAX_LANDING
            && data.insts.iter().all(|&inst| self.func.insts[inst].op.is_pure())
    }

    /// Drops the flags that nothing tests, and a last jump that falling off the end makes anyway.
    fn tidy(&self, nodes: &mut Vec<Node>, implied: Option<&Node>) {
        nodes.retain(|node| !matches!(node, Node::Set(flag, _) if !self.tested.contains(flag)));
        nodes.pop_if(|last| Some(&*last) == implied);
        let count = nodes.len();
        for (index, node) in nodes.iter_mut().enumerate() {
            match node {
                Node::If { then, otherwise, .. } => {
                    let implied = implied.filter(|_| index + 1 == count);
                    self.tidy(then, implied);
                    self.tidy(otherwise, implied);
                }
                Node::Loop(body) => self.tidy(body, Some(&Node::Continue)),
                _ => {}
            }
        }
    }
}
