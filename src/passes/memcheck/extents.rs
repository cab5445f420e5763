//! Where an object or an allocation starts, and how large it is.

use smallvec::smallvec;

use super::origins::Object;
use crate::ir::memcheck::{ENTRY_BYTES, MIN_GAP_BYTES, Owner};
use crate::ir::memory::{Access, LocalObject, Space, Variable};
use crate::ir::service::Service;
use crate::ir::{Builder, Input, Op, Value};

/// Both values have the type of an address in the space.
#[derive(Clone, Copy)]
pub struct Extent {
    pub start: Value,
    /// Negative once it is freed.
    pub size: Value,
    pub owner: Owner,
}

impl Extent {
    pub fn of(b: &mut Builder, object: Object) -> Self {
        let (start, size, owner) = match object {
            Object::Argument(offset) => {
                let pointer = argument(b, offset);
                return Self { owner: Owner::Argument, ..Self::nearest(b, pointer) };
            }
            Object::Heap => {
                let heap = b.input64(|half| Input::Service(Service::Malloc, half));
                return Self::nearest(b, heap);
            }
            Object::Local(object) => {
                let bytes = b.func.locals[object].bytes;
                (b.value(Op::LocalAddress(object), &[]), b.b32(bytes), Owner::Variable)
            }
            Object::Variable(Variable::Shared { offset, bytes }) => {
                (b.b32(offset), b.b32(bytes), Owner::Variable)
            }
            Object::Variable(Variable::DynamicShared) => {
                let start = b.func.shared_bytes;
                (b.b32(start), b.input(Input::DynamicSharedBytes), Owner::DynamicShared)
            }
            Object::Variable(Variable::Module { offset, bytes }) => {
                let data = b.input64(Input::ModuleData);
                (b.add(data, offset), b.b64(bytes), Owner::Variable)
            }
        };
        Self { start, size, owner }
    }

    pub fn all_shared(b: &mut Builder) -> Self {
        let dynamic = Self::of(b, Object::Variable(Variable::DynamicShared));
        Self { start: b.b32(0), size: b.add(dynamic.start, dynamic.size), owner: Owner::Space }
    }

    /// `objects` are those that will be laid out, which they are from address zero.
    pub fn all_local(b: &mut Builder, objects: &[LocalObject]) -> Self {
        let start = b.b32(0);
        let size = objects.iter().fold(start, |size, &object| {
            let object = Self::of(b, Object::Local(object));
            let end = b.add(object.start, object.size);
            b.max_u(size, end)
        });
        Self { start, size, owner: Owner::Space }
    }

    /// Finds a global address in the table of allocations, by binary search.
    pub fn nearest(b: &mut Builder, address: Value) -> Self {
        let table = table(b);
        let entry = |b: &mut Builder, index: Value| {
            let (offset, first) = (b.mul(index, ENTRY_BYTES), b.add(table, ENTRY_BYTES));
            let offset = b.zero_extend(offset);
            b.add(first, offset)
        };
        let (zero, count) = (b.b32(0), b.load(Access::weak(Space::Global, 4), table)[0]);
        let key = b.add(address, MIN_GAP_BYTES / 2);
        let found = b.repeat(&[zero, count], |b, range| {
            let half = b.shr_u(range[1], 1);
            let (middle, left) = (b.add(range[0], half), b.sub(range[1], half));
            let place = entry(b, middle);
            let start = load64(b, Space::Global, place);
            let is_below = b.le_u(start, key);
            (b.gt_u(left, 1), smallvec![b.select(is_below, middle, range[0]), left])
        });
        let place = entry(b, found[0]);
        let words = b.load(Access::weak(Space::Global, ENTRY_BYTES as u8), place);
        let (start, size) = (b.pack(words[0], words[1]), b.pack(words[2], words[3]));
        Self { start, size, owner: Owner::Nearest }
    }
}

/// The address of the table of allocations.
pub fn table(b: &mut Builder) -> Value {
    b.input64(|half| Input::Service(Service::Allocations, half))
}

/// The pointer at this offset in the parameters.
pub fn argument(b: &mut Builder, offset: u32) -> Value {
    let offset = b.b32(offset);
    load64(b, Space::Param, offset)
}

pub fn load64(b: &mut Builder, space: Space, address: Value) -> Value {
    b.load_operand(Access::weak(space, 8), address)
}
