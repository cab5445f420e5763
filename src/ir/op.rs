//! The operations.

use smallvec::{SmallVec, smallvec};

use super::asynchronous::{Async, Request};
use super::float::FloatOp;
use super::memory::{Access, AtomicOp, LocalObject, Scope, Space, Variable};
use super::sync::{Aligned, Barrier, Collective, SubgroupOp};
use super::{Callee, Function, Input, Special, Type, Value, Var};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Unary(Unary),
    Binary(Binary),
    /// Two integers of one type, giving a predicate.
    Compare(Compare),
    /// `condition, a, b`: `a` if the condition holds, else `b`.
    Select,
    /// `low, high`: a B64 from its halves.
    Pack,
    Float(FloatOp),
    /// Calls a pure function in `shaders/`.
    Call(&'static Routine),
    /// Calls a pure function that a pass built.
    Invoke(Callee),
    Special(Special),
    /// A B32 that the runtime supplies, the same for a whole dispatch.
    Input(Input),
    /// The B32 address of an object in [`Space::Local`].
    LocalAddress(LocalObject),
    /// The B32 offset of a variable. It stays apart from other constants only for the memory checker.
    VariableOffset(Variable),

    GetVar(Var),
    /// `value`.
    SetVar(Var),

    /// `address`, giving [`Access::words`] B32s, lowest first. A narrow load zero-extends.
    Load(Access),
    /// `address, word...`. A narrow store takes the low bits of its word.
    Store(Access),
    /// `address, operand...`, giving the old contents. See [`AtomicOp`].
    Atomic(AtomicOp, Access),
    /// Orders this thread's earlier accesses before its later ones, for observers in the scope.
    Fence(Scope),

    Async(Async),
    Request(Request),
    Barrier(Barrier),
    Collective(Collective),
    Aligned(Aligned),
    /// Lets every other thread run, in a loop that waits for one of them. Only passes make this.
    Yield(Scope),
    /// Ends the block's dispatch, to go on in the next. Only passes make this.
    Suspend,
    /// From here to the next [`Self::Gather`], threads may block apart. Only passes make this.
    Part,
    /// Waits until all of the block's threads have come here. Only passes make this.
    Gather,
    /// The device's own form of a collective or barrier. Only passes make these.
    Subgroup(SubgroupOp),

    /// `pointer, bytes, class`: gives the pointer again. It shows the memory checker what `malloc`
    /// has handed out.
    Allocated,
    /// `code`: reports a fault from [`Function::faults`]. A launch keeps the first one reported. The
    /// words of a [`Finding`](super::memcheck::Finding) may follow.
    Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Any type.
    Not,
    /// B32.
    CountOnes,
    /// B32. Gives 32 for zero.
    LeadingZeros,
    /// B32.
    ReverseBits,
    /// B32 to B64.
    ZeroExtend,
    /// B32 to B64.
    SignExtend,
    /// B64 to B32.
    Low,
    /// B64 to B32.
    High,
}

/// Wrapping arithmetic on two integers of one type. `And`, `Or` and `Xor` take predicates too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Division rounds toward zero, and a remainder has the dividend's sign. A zero divisor, and
    /// the most negative number over -1, must be kept away by whoever makes the instruction.
    DivU,
    DivS,
    RemU,
    RemS,
    MinU,
    MinS,
    MaxU,
    MaxS,
    And,
    Or,
    Xor,
    /// A shift's amount is a B32. From the type's width upward the result is unspecified.
    Shl,
    ShrU,
    ShrS,
}

impl Binary {
    pub fn is_shift(self) -> bool {
        matches!(self, Self::Shl | Self::ShrU | Self::ShrS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    LtU,
    LtS,
    LeU,
    LeS,
}

/// A function in `shaders/`, which takes and returns `bool`, `u32` and `u64`. Several results come
/// back as one vector.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    pub name: &'static str,
    pub params: &'static [Type],
    pub results: &'static [Type],
}

pub(crate) type Types = SmallVec<[Type; 4]>;

impl Op {
    /// Whether the results depend on the arguments and the thread alone, with no other effect.
    pub fn is_pure(self) -> bool {
        matches!(
            self,
            Self::Unary(_)
                | Self::Binary(_)
                | Self::Compare(_)
                | Self::Select
                | Self::Pack
                | Self::Float(_)
                | Self::Call(_)
                | Self::Invoke(_)
                | Self::Special(_)
                | Self::Input(_)
                | Self::LocalAddress(_)
                | Self::VariableOffset(_)
        )
    }

    pub fn commutes(self) -> bool {
        use Binary::{Add, And, MaxS, MaxU, MinS, MinU, Mul, Or, Xor};
        matches!(
            self,
            Self::Binary(Add | Mul | MinU | MinS | MaxU | MaxS | And | Or | Xor)
                | Self::Compare(Compare::Eq | Compare::Ne)
        )
    }

    /// Whether the instruction may be dropped when nothing uses its results.
    pub fn is_removable(self) -> bool {
        match self {
            Self::Load(access) => access.is_plain(),
            Self::GetVar(_) => true,
            _ => self.is_pure(),
        }
    }

    pub fn access(self) -> Option<Access> {
        match self {
            Self::Load(access) | Self::Store(access) | Self::Atomic(_, access) => Some(access),
            _ => None,
        }
    }

    pub fn accesses(self, space: Space) -> bool {
        self.access().is_some_and(|access| access.space == space)
    }

    /// The same memory operation with another access.
    pub fn with_access(self, access: Access) -> Self {
        match self {
            Self::Load(_) => Self::Load(access),
            Self::Store(_) => Self::Store(access),
            Self::Atomic(op, _) => Self::Atomic(op, access),
            _ => self,
        }
    }

    /// The types that the arguments must have. Operations that take several types read which from
    /// `args`.
    pub(super) fn arg_types(self, func: &Function, args: &[Value]) -> Types {
        use Type::{B32, B64, Pred};
        let like = |index: usize| args.get(index).map_or(B32, |&arg| func.ty(arg));
        let address = |access: Access| match access.space {
            Space::Global | Space::Generic | Space::Device => B64,
            _ => B32,
        };
        match self {
            Self::Unary(Unary::Not) => smallvec![like(0)],
            Self::Unary(Unary::Low | Unary::High) => smallvec![B64],
            Self::Unary(_) => smallvec![B32],
            Self::Fault => smallvec![B32; args.len().max(1)],
            Self::Binary(op) if op.is_shift() => smallvec![like(0), B32],
            Self::Binary(_) | Self::Compare(_) => smallvec![like(0); 2],
            Self::Select => smallvec![Pred, like(1), like(1)],
            Self::Pack | Self::Aligned(Aligned::Address) => smallvec![B32; 2],
            Self::Aligned(Aligned::SyncShared) => smallvec![],
            Self::Allocated => smallvec![B64, B64, B32],
            Self::Float(op) => op.arg_types().into(),
            Self::Call(routine) => routine.params.into(),
            Self::Special(_)
            | Self::Input(_)
            | Self::LocalAddress(_)
            | Self::VariableOffset(_)
            | Self::GetVar(_)
            | Self::Yield(_)
            | Self::Suspend
            | Self::Part
            | Self::Gather
            | Self::Fence(_) => smallvec![],
            Self::SetVar(var) => smallvec![func.vars[var]],
            Self::Load(access) => smallvec![address(access)],
            Self::Store(access) => {
                std::iter::once(address(access)).chain(vec![B32; access.words()]).collect()
            }
            Self::Atomic(op, access) => {
                let operands = access.atomic_types().repeat(op.operands());
                std::iter::once(address(access)).chain(operands).collect()
            }
            Self::Request(_) | Self::Invoke(_) => (0..args.len()).map(like).collect(),
            Self::Async(op) => op.arg_types(),
            Self::Barrier(barrier) => barrier.arg_types().into(),
            Self::Collective(collective) => collective.arg_types(),
            Self::Subgroup(op) => op.arg_types(),
        }
    }

    #[inline]
    pub(crate) fn result_types(self, func: &Function, args: &[Value]) -> Types {
        use Type::{B32, B64, Pred};
        match self {
            Self::Unary(Unary::Not) | Self::Binary(_) => smallvec![func.ty(args[0])],
            Self::Unary(Unary::ZeroExtend | Unary::SignExtend) | Self::Pack | Self::Allocated => {
                smallvec![B64]
            }
            Self::Unary(_)
            | Self::Special(_)
            | Self::Input(_)
            | Self::LocalAddress(_)
            | Self::VariableOffset(_) => {
                smallvec![B32]
            }
            Self::Compare(_) => smallvec![Pred],
            Self::Select => smallvec![func.ty(args[1])],
            Self::Float(op) => smallvec![op.result_type()],
            Self::Call(routine) => routine.results.into(),
            Self::Invoke(callee) => smallvec![callee.ty; callee.results.into()],
            Self::GetVar(var) => smallvec![func.vars[var]],
            Self::SetVar(_)
            | Self::Store(_)
            | Self::Fence(_)
            | Self::Yield(_)
            | Self::Suspend
            | Self::Part
            | Self::Gather
            | Self::Fault => {
                smallvec![]
            }
            Self::Load(access) => smallvec![B32; access.words()],
            Self::Atomic(_, access) => access.atomic_types().into(),
            Self::Request(_) => smallvec![],
            Self::Async(op) => op.result_types(),
            Self::Barrier(barrier) => barrier.result_types().into(),
            Self::Collective(collective) => collective.result_types(),
            Self::Aligned(Aligned::Address) => smallvec![B32],
            Self::Aligned(Aligned::SyncShared) => smallvec![],
            Self::Subgroup(op) => op.result_types(),
        }
    }
}
