//! Traces addresses to the variable or the pointer argument that they were made from.

use cranelift_entity::SecondaryMap;

use crate::ir::heap::{HeapShape, RootSource};
use crate::ir::memory::{LocalObject, Space, Variable};
use crate::ir::service::Service;
use crate::ir::sync::Aligned;
use crate::ir::{Binary, Def, Function, Half, Input, InstData, Op, Unary, Value};
use crate::passes::dataflow;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Object {
    /// What the pointer at this offset in the parameters points into.
    Argument(u32),
    Variable(Variable),
    Local(LocalObject),
    /// The heap of `malloc`, as that and `free` see it.
    Heap,
}

impl Object {
    pub fn space(self) -> Space {
        match self {
            Self::Argument(_) | Self::Heap | Self::Variable(Variable::Module { .. }) => {
                Space::Global
            }
            Self::Variable(_) => Space::Shared,
            Self::Local(_) => Space::Local,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    /// No definition has been seen yet.
    #[default]
    Pending,
    /// No object's address went into it, as far as registers show.
    Number,
    /// Its low word is that of an object's address plus a number.
    In(Object),
    /// Such as `q - p`, which leads from one object to another.
    Mixed,
}

impl Origin {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Pending, only) | (only, Self::Pending) => only,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

pub fn trace(
    func: &Function,
    addresses: impl IntoIterator<Item = Value>,
    heap: &HeapShape,
) -> SecondaryMap<Value, Origin> {
    dataflow::solve(func, addresses, |value, inputs, origins| {
        let origin = match func.def(value) {
            Def::Const(_) => Origin::Number,
            Def::Param(_) => {
                inputs.iter().fold(Origin::Pending, |all, &arg| all.join(origins[arg]))
            }
            Def::Result(inst) => match argument(func, &func.insts[inst], value, heap) {
                Some(object) => Origin::In(object),
                None => of_result(&func.insts[inst], origins),
            },
        };
        origin.join(origins[value])
    })
}

/// The object, if `word` is the low word of a parameter that points into one.
fn argument(func: &Function, inst: &InstData, word: Value, heap: &HeapShape) -> Option<Object> {
    let Op::Load(access) = inst.op else { return None };
    let start = func.as_const(inst.args[0]).filter(|_| access.space == Space::Param)? as u32;
    let offset = start.checked_add(4 * inst.results.iter().position(|&it| it == word)? as u32)?;
    let is_root = heap.roots.iter().any(|root| root.source == RootSource::Param(offset));
    is_root.then_some(Object::Argument(offset))
}

fn of_result(inst: &InstData, origins: &SecondaryMap<Value, Origin>) -> Origin {
    use Origin::{In, Mixed, Number, Pending};
    let origin = |index: usize| origins[inst.args[index]];
    let args = || inst.args.iter().map(|&arg| origins[arg]);
    match inst.op {
        Op::VariableOffset(variable) => In(Object::Variable(variable)),
        Op::LocalAddress(object) => In(Object::Local(object)),
        Op::Input(Input::Service(Service::Malloc, Half::Low)) => In(Object::Heap),
        Op::Load(_) | Op::Atomic(..) | Op::Allocated | Op::Compare(_) | Op::Unary(Unary::High) => {
            Number
        }
        Op::Select => origin(1).join(origin(2)),
        Op::Pack | Op::Unary(Unary::Low | Unary::ZeroExtend) | Op::Aligned(Aligned::Address) => {
            origin(0)
        }
        _ if args().any(|arg| arg == Pending) => Pending,
        _ if args().all(|arg| arg == Number) => Number,
        Op::Binary(op) => match (op, origin(0), origin(1)) {
            (Binary::Add | Binary::Sub, In(object), Number) | (Binary::Add, Number, In(object)) => {
                In(object)
            }
            (Binary::Sub, In(a), In(b)) if a == b => Number,
            // `free` finds its chunk so.
            (Binary::Sub, _, In(Object::Heap)) => Number,
            _ => Mixed,
        },
        _ => Mixed,
    }
}
