//! The graph itself: values, instructions and blocks.

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::Hints;
use super::memory::{LocalObject, ObjectLayout};
use super::report::{Fault, Note};
use super::{Op, Subroutine, SubroutineData};
use crate::syntax::Span;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Inst(u32);
entity_impl!(Inst, "inst");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "block");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(u32);
entity_impl!(Var, "var");

pub type Values = SmallVec<[Value; 4]>;

/// For the hottest loops: cloning [`Values`] goes through an iterator, and converting a slice calls
/// `memcpy`.
#[inline]
pub fn copy_values(values: &[Value]) -> Values {
    match *values {
        [] => Values::new(),
        [a] => Values::from_buf_and_len([a; 4], 1),
        [a, b] => Values::from_buf_and_len([a, b, b, b], 2),
        [a, b, c] => Values::from_buf_and_len([a, b, c, c], 3),
        [a, b, c, d] => Values::from_buf([a, b, c, d]),
        _ => Values::from_slice(values),
    }
}

/// Faster than collecting, for the same reason.
#[inline]
pub fn map_values(values: &[Value], mut map: impl FnMut(Value) -> Value) -> Values {
    let mut mapped = copy_values(values);
    mapped.iter_mut().for_each(|value| *value = map(*value));
    mapped
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Pred = 1,
    B32 = 32,
    B64 = 64,
}

impl Type {
    pub fn bits(self) -> u32 {
        self as u32
    }

    /// Every bit of the type.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// `bits` read as a signed number of this width.
    pub fn signed(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        (bits << unused) as i64 >> unused
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Def {
    /// Bits above the type's width are zero.
    Const(u64),
    Result(Inst),
    Param(Block),
}

#[derive(Debug)]
pub struct InstData {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    /// The PTX instruction that this came from.
    pub span: Span,
}

impl Clone for InstData {
    #[inline]
    fn clone(&self) -> Self {
        Self { args: copy_values(&self.args), results: copy_values(&self.results), ..*self }
    }
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub terminator: Terminator,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub block: Block,
    pub args: Vec<Value>,
}

impl From<Block> for Edge {
    fn from(block: Block) -> Self {
        Self { block, args: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Terminator {
    Jump(Edge),
    /// Takes the first edge if `condition` holds, and otherwise the second.
    Branch {
        condition: Value,
        edges: [Edge; 2],
    },
    /// The thread is done. Barriers and collectives no longer wait for it.
    #[default]
    Exit,
    /// The thread stops after an [`Op::Fault`]. The launch has failed, so nothing that other
    /// threads compute matters, and this never counts as divergence.
    Abort,
}

impl Terminator {
    pub fn edges(&self) -> &[Edge] {
        match self {
            Self::Jump(edge) => std::slice::from_ref(edge),
            Self::Branch { edges, .. } => edges,
            Self::Exit | Self::Abort => &[],
        }
    }

    pub fn edges_mut(&mut self) -> &mut [Edge] {
        match self {
            Self::Jump(edge) => std::slice::from_mut(edge),
            Self::Branch { edges, .. } => edges,
            Self::Exit | Self::Abort => &mut [],
        }
    }

    pub fn condition(&self) -> Option<Value> {
        match self {
            Self::Branch { condition, .. } => Some(*condition),
            _ => None,
        }
    }

    /// The condition and every edge's arguments.
    pub fn uses(&self) -> impl Iterator<Item = Value> {
        let args = self.edges().iter().flat_map(|edge| edge.args.iter().copied());
        self.condition().into_iter().chain(args)
    }

    pub fn map_uses(&mut self, mut map: impl FnMut(Value) -> Value) {
        if let Self::Branch { condition, .. } = self {
            *condition = map(*condition);
        }
        for arg in self.edges_mut().iter_mut().flat_map(|edge| &mut edge.args) {
            *arg = map(*arg);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Function {
    pub entry: Block,
    /// Blocks that the entry does not reach mean nothing, and passes skip them.
    pub blocks: PrimaryMap<Block, BlockData>,
    /// An instruction is part of the function while a block lists it.
    pub insts: PrimaryMap<Inst, InstData>,
    pub vars: PrimaryMap<Var, Type>,
    pub locals: PrimaryMap<LocalObject, ObjectLayout>,
    /// Bytes of shared memory. Lowering counts the static variables, up to the aligned start of
    /// the dynamic array; passes add that array, and then their own space.
    pub shared_bytes: u32,
    /// The blocks that see one another's shared memory. Passes may raise it from one.
    pub peers: u32,
    /// Bytes of [`Space::Exchange`](super::memory::Space::Exchange).
    pub exchange_bytes: u32,
    /// What the staged matrix tier takes of workgroup memory, beyond `shared_bytes`.
    pub staging: Option<super::matrix::StagingArea>,
    /// Bytes of [`Space::Scratch`](super::memory::Space::Scratch).
    pub scratch_bytes: u32,
    /// Bytes of [`Space::Tensor`](super::memory::Space::Tensor), once it is allocated.
    pub tensor_bytes: u32,
    /// Bytes of local memory, once `locals` are laid out.
    pub local_bytes: u32,
    /// Bytes of kernel parameters.
    pub param_bytes: u32,
    /// Fault code `n` stands for `faults[n - 1]`.
    pub faults: Vec<Fault>,
    pub notes: Vec<Note>,
    /// A kernel's subroutines. Their own bodies have none.
    pub subroutines: PrimaryMap<Subroutine, SubroutineData>,
    /// The kernel's name in the source.
    pub span: Span,
    pub(super) values: PrimaryMap<Value, (Type, Def)>,
    pub(super) constants: FxHashMap<(Type, u64), Value>,
    pub(super) hints: Hints,
}

impl Function {
    /// A function of one empty block.
    pub fn new(span: Span) -> Self {
        let mut blocks = PrimaryMap::new();
        Self {
            entry: blocks.push(BlockData::default()),
            blocks,
            insts: PrimaryMap::new(),
            vars: PrimaryMap::new(),
            locals: PrimaryMap::new(),
            shared_bytes: 0,
            peers: 1,
            exchange_bytes: 0,
            staging: None,
            scratch_bytes: 0,
            tensor_bytes: 0,
            local_bytes: 0,
            param_bytes: 0,
            faults: Vec::new(),
            notes: Vec::new(),
            subroutines: PrimaryMap::new(),
            span,
            values: PrimaryMap::new(),
            constants: FxHashMap::default(),
            hints: Hints::default(),
        }
    }

    /// Makes room for this many more instructions, and as many values.
    pub fn reserve(&mut self, insts: usize) {
        self.insts.reserve(insts);
        self.values.reserve(insts);
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// A table that already has room for each value.
    pub fn value_table<T: Clone>(&self, default: T) -> SecondaryMap<Value, T> {
        table(self.values.len(), default)
    }

    /// A table that already has room for each block.
    pub fn block_table<T: Clone>(&self, default: T) -> SecondaryMap<Block, T> {
        table(self.blocks.len(), default)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value].0
    }

    pub fn def(&self, value: Value) -> Def {
        self.values[value].1
    }

    pub fn as_const(&self, value: Value) -> Option<u64> {
        match self.def(value) {
            Def::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// The operation and arguments that give `value`, if an instruction does.
    pub fn producer(&self, value: Value) -> Option<(Op, &[Value])> {
        match self.def(value) {
            Def::Result(inst) => Some((self.insts[inst].op, &self.insts[inst].args)),
            _ => None,
        }
    }

    /// The constant with the low bits of `bits`.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        let bits = bits & ty.mask();
        *self
            .constants
            .entry((ty, bits))
            .or_insert_with(|| self.values.push((ty, Def::Const(bits))))
    }

    pub fn add_block(&mut self) -> Block {
        self.blocks.push(BlockData::default())
    }

    pub fn add_param(&mut self, block: Block, ty: Type) -> Value {
        let value = self.values.push((ty, Def::Param(block)));
        self.blocks[block].params.push(value);
        value
    }

    /// Makes an instruction and its results, and leaves placing it to the caller.
    pub fn add_inst(&mut self, op: Op, args: &[Value], span: Span) -> Inst {
        let inst = self.insts.next_key();
        let types = op.result_types(self, args);
        let mut define = |&ty: &Type| self.values.push((ty, Def::Result(inst)));
        let results = match &types[..] {
            [] => Values::new(),
            [only] => copy_values(&[define(only)]),
            types => types.iter().map(define).collect(),
        };
        self.insts.push(InstData { op, args: copy_values(args), results, span })
    }

    /// Every instruction that the entry reaches, definitions before uses.
    pub fn reachable_insts(&self) -> impl Iterator<Item = Inst> {
        let order = super::cfg::reverse_postorder(self);
        order.into_iter().flat_map(|block| self.blocks[block].insts.iter().copied())
    }

    /// Whether the entry reaches an operation that passes `test`.
    pub fn any_op(&self, test: impl Fn(Op) -> bool) -> bool {
        let holds = |data: &BlockData| data.insts.iter().any(|&inst| test(self.insts[inst].op));
        // Mostly no block at all has one, which takes no walk of the graph to see.
        self.blocks.values().any(holds)
            && super::cfg::reverse_postorder(self).into_iter().any(|it| holds(&self.blocks[it]))
    }
}

pub(super) fn table<K: EntityRef, T: Clone>(len: usize, default: T) -> SecondaryMap<K, T> {
    let mut table = SecondaryMap::with_default(default);
    table.resize(len);
    table
}
