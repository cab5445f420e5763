//! The barrier among all the blocks of a cooperative launch, as CUDA's device runtime offers it.
//!
//! It uses the word that cooperative groups' own inline barrier does, and in the same way, so that a
//! kernel may mix the two: the blocks' arrivals add up to a flip of the top bit.

use smallvec::smallvec;

use crate::ir::memory::{Access, AtomicOp, Scope};
use crate::ir::service::Service;
use crate::ir::sync::Barrier;
use crate::ir::{Axis, Builder, Input, Op, Special, Value};

const BARRIER_AT: u32 = 4;
const PHASE: u32 = 1 << 31;
const WORD: Access = Access::relaxed_global(4);

/// Null unless the launch is cooperative.
pub fn handle(b: &mut Builder) -> Value {
    b.input64(|half| Input::Service(Service::Cooperative, half))
}

pub fn synchronize(b: &mut Builder, handle: Value) {
    let whole_block = [b.b32(0); 2];
    b.inst(Op::Barrier(Barrier::Sync), &whole_block);
    let thread = b.special(Special::ThreadIndex);
    let is_leader = b.eq(thread, 0);
    b.if_then(is_leader, |b| {
        let (word, share) = (b.add(handle, BARRIER_AT), share(b));
        b.inst(Op::Fence(Scope::Device), &[]);
        let before = b.atomic(AtomicOp::Add, WORD, word, &[share]);
        b.repeat(&[], |b, _| {
            let now = b.load(WORD, word)[0];
            let changes = b.xor(now, before);
            (b.lt_u(changes, PHASE), smallvec![])
        });
        b.inst(Op::Fence(Scope::Device), &[]);
    });
    b.inst(Op::Barrier(Barrier::Sync), &whole_block);
}

/// What the block adds: one, except that the first adds all that the others leave.
fn share(b: &mut Builder) -> Value {
    let (mut blocks, mut place) = (b.b32(1), b.b32(0));
    for axis in Axis::ALL {
        let (size, index) = (b.input(Input::GridDim(axis)), b.special(Special::BlockId(axis)));
        (blocks, place) = (b.mul(blocks, size), b.or(place, index));
    }
    let (is_first, total) = (b.eq(place, 0), b.b32(PHASE + 1));
    let rest = b.sub(total, blocks);
    b.select(is_first, rest, 1)
}
