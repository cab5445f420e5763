//! Holds each access to its own variable or allocation, and to its alignment, for `--memcheck`.
//!
//! This runs while accesses are still those of the PTX. An address that [`origins`] traces to an
//! object must stay in that object. Any other must lie in some live allocation, or within its state
//! space, and in the heap of `malloc` within one of its [`chunks`]. A thread stops at the first access
//! that does not, and reports a [`Finding`](crate::ir::memcheck::Finding).

mod chunks;
mod extents;
mod origins;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use self::extents::Extent;
use self::origins::{Object, Origin};
use super::facts::split_addend;
use super::{Shape, specialize};
use crate::ir::asynchronous::{self, Async, Bulk, Request, Route};
use crate::ir::cfg::{Cfg, Dominators};
use crate::ir::memcheck::{Action, Check, Owner};
use crate::ir::memory::Space;
use crate::ir::{
    Axis, Block, Builder, Edge, FaultKind, Function, Inst, InstData, Op, Special, Terminator, Type,
    Value, cluster,
};

const BULK_ALIGNMENT: u8 = 16;

/// Bytes that an instruction reads or writes.
struct Touch {
    space: Space,
    action: Action,
    /// The argument that holds their address.
    address: usize,
    /// The argument that holds their number, unless that is the alignment.
    bytes: Option<usize>,
    alignment: u8,
}

fn touches(op: Op) -> SmallVec<[Touch; 2]> {
    use Action::{Atomic, Read, Write};
    use Space::{Global, Local, Shared};
    let touch = |space, action, address, bytes, alignment| Touch {
        space,
        action,
        address,
        bytes,
        alignment,
    };
    match op {
        Op::Async(Async::Copy { bytes }) => {
            smallvec![touch(Global, Read, 1, Some(2), bytes), touch(Shared, Write, 0, None, bytes)]
        }
        Op::Request(Request::Bulk(Bulk { route, extent: asynchronous::Extent::Run, .. })) => {
            let (near, far, far_space) = match route {
                Route::Load | Route::Multicast => (Write, Read, Global),
                Route::Store => (Read, Write, Global),
                Route::Send => (Write, Read, Shared),
            };
            smallvec![
                touch(far_space, far, 3, Some(4), BULK_ALIGNMENT),
                touch(Shared, near, 0, Some(4), BULK_ALIGNMENT)
            ]
        }
        _ => {
            let action = match op {
                Op::Load(_) => Read,
                Op::Store(_) => Write,
                _ => Atomic,
            };
            let access = op.access().filter(|it| matches!(it.space, Global | Shared | Local));
            access.iter().map(|it| touch(it.space, action, 0, None, it.bytes)).collect()
        }
    }
}

pub fn run(func: &mut Function, shape: &Shape) {
    let addresses = func
        .reachable_insts()
        .map(|inst| &func.insts[inst])
        .flat_map(|inst| touches(inst.op).into_iter().map(|touch| inst.args[touch.address]));
    let origins = origins::trace(func, addresses, &shape.heap);
    let cfg = Cfg::new(func);
    let mut homes = SecondaryMap::<Inst, Option<Block>>::new();
    let mut objects = Vec::new();
    for &block in &cfg.order {
        for &inst in &func.blocks[block].insts {
            homes[inst] = Some(block);
            if let Op::LocalAddress(object) = func.insts[inst].op {
                objects.push(object);
            }
        }
    }
    objects.sort();
    objects.dedup();

    let has_peers = func.any_op(|op| op == Op::Async(Async::ReachPeers));
    let (start, failed) = (func.add_block(), report(func, shape));
    let mut b = Builder::new(func, start);
    let mut checker = Checker {
        has_peers,
        dominators: Dominators::new(&cfg),
        all_shared: Extent::all_shared(&mut b),
        all_local: Extent::all_local(&mut b, &objects),
        prologue: start,
        failed,
        objects: FxHashMap::default(),
        searched: FxHashMap::default(),
    };
    Builder::rewrite_effects(func, |b, inst, data| {
        if let (Op::Allocated, &[pointer, bytes, class]) = (data.op, &data.args[..]) {
            chunks::record(b, pointer, bytes, class);
        }
        for touch in touches(data.op) {
            let address = data.args[touch.address];
            let mut extent = match origins[address] {
                Origin::In(object) if object.space() == touch.space => checker.object(b, object),
                _ => checker.untraced(b, &touch, data, homes[inst]?),
            };
            // The kernel may have freed a chunk since its last access.
            if shape.heap.has_chunks && matches!(extent.owner, Owner::Argument | Owner::Nearest) {
                extent = match origins[address] {
                    Origin::In(Object::Heap) => extent,
                    Origin::In(Object::Argument(offset)) => {
                        let pointer = extents::argument(b, offset);
                        chunks::narrow(b, extent, pointer)
                    }
                    _ => chunks::narrow(b, extent, address),
                };
            }
            checker.check(b, &touch, data, extent);
        }
        None
    });
    let entry = std::mem::replace(&mut func.entry, start);
    Builder::new(func, checker.prologue).jump(entry);
}

/// Makes the block that every failed check leads to.
fn report(func: &mut Function, shape: &Shape) -> Block {
    let block = func.add_block();
    let [code, check, bytes] = [(); 3].map(|()| func.add_param(block, Type::B32));
    let wide = [(); 3].map(|()| func.add_param(block, Type::B64));
    let mut b = Builder::new(func, block);
    let mut words = vec![code];
    words.extend(wide.into_iter().flat_map(|value| [b.low(value), b.high(value)]));
    words.extend([check, bytes]);
    let place = [Axis::ALL.map(Special::BlockId), Axis::ALL.map(Special::ThreadId)].concat();
    words.extend(place.into_iter().filter_map(|it| specialize::coordinate(&mut b, shape, it)));
    b.inst(Op::Fault, &words);
    b.terminate(Terminator::Abort);
    block
}

struct Checker {
    has_peers: bool,
    dominators: Dominators,
    all_shared: Extent,
    all_local: Extent,
    /// The end of the code that will come before the kernel's own.
    prologue: Block,
    failed: Block,
    objects: FxHashMap<Object, Extent>,
    /// The last search for each pointer, which serves the accesses at constant offsets from it.
    searched: FxHashMap<Value, (Block, Extent)>,
}

impl Checker {
    fn object(&mut self, b: &mut Builder, object: Object) -> Extent {
        *self.objects.entry(object).or_insert_with(|| {
            let mut b = Builder::new(b.func, self.prologue);
            let extent = Extent::of(&mut b, object);
            self.prologue = b.block;
            extent
        })
    }

    fn untraced(&mut self, b: &mut Builder, touch: &Touch, inst: &InstData, home: Block) -> Extent {
        let address = inst.args[touch.address];
        match touch.space {
            Space::Shared => self.all_shared,
            Space::Local => self.all_local,
            // A copy of no bytes passes with any address, so its search proves nothing.
            _ if touch.bytes.is_some() => Extent::nearest(b, address),
            _ => {
                let (pointer, _) = split_addend(b.func, address);
                match self.searched.get(&pointer) {
                    Some(&(block, extent)) if self.dominators.dominates(block, home) => extent,
                    _ => {
                        let extent = Extent::nearest(b, address);
                        self.searched.insert(pointer, (home, extent));
                        extent
                    }
                }
            }
        }
    }

    fn check(&self, b: &mut Builder, touch: &Touch, inst: &InstData, extent: Extent) {
        let mut address = inst.args[touch.address];
        if self.has_peers && touch.space == Space::Shared {
            address = cluster::offset(b, address);
        }
        let is_wide = touch.space == Space::Global;
        let bytes = match touch.bytes {
            Some(index) => b.min_u(inst.args[index], i32::MAX),
            None => b.b32(u32::from(touch.alignment)),
        };
        let length = if is_wide { b.zero_extend(bytes) } else { bytes };
        let (offset, last) = (b.sub(address, extent.start), b.sub(extent.size, length));
        let (is_past_start, is_before_end) = (b.ge_s(offset, 0), b.le_s(offset, last));
        let excess = b.and(address, u32::from(touch.alignment) - 1);
        let (is_inside, is_aligned) = (b.and(is_past_start, is_before_end), b.eq(excess, 0));
        let (is_sound, is_empty) = (b.and(is_inside, is_aligned), b.eq(bytes, 0));
        let passed = b.or(is_sound, is_empty);

        let kind = match touch.space {
            Space::Shared => FaultKind::SharedAddress,
            Space::Local => FaultKind::LocalAddress,
            _ => FaultKind::GlobalAddress,
        };
        let (action, owner) = (touch.action as u8, extent.owner as u8);
        let check: u32 = bytemuck::cast(Check { action, owner, alignment: touch.alignment.into() });
        let code = b.func.add_fault(kind, b.span);
        let mut args = vec![b.b32(code), b.b32(check), bytes];
        args.extend(match is_wide {
            true => [address, offset, extent.size],
            false => [b.zero_extend(address), b.sign_extend(offset), b.zero_extend(extent.size)],
        });
        let onward = b.func.add_block();
        b.branch(passed, onward, Edge { block: self.failed, args });
        b.block = onward;
    }
}
