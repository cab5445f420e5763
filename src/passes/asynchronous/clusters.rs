//! Clusters whose blocks see one another's shared memory.
//!
//! That memory becomes one array for the whole cluster, which lies in scratch and starts as zero.
//! Blocks that wait on it suspend, as they do for any other wait on another block.

use crate::ir::asynchronous::Async;
use crate::ir::memory::{Access, AtomicOp, Order, Scope, Space};
use crate::ir::{
    Axis, Builder, Function, Op, Special, Type, Value, Values, Var, cluster, mbarrier,
};
use crate::passes::{exits, ssa};

/// Two words, and room to align them.
const BARRIER_BYTES: u32 = 16;

/// The barrier among a cluster's threads, as an mbarrier that starts as zero.
///
/// Its first word counts arrivals upward, above the parity. Its second counts the threads that have
/// exited, which each later phase starts from.
struct ClusterBarrier {
    address: Value,
    threads: u32,
    parity: Var,
    has_arrived: Var,
}

/// Decides whether blocks share memory, and expands the cluster's barrier after `dynamic_bytes`.
pub fn barriers(func: &mut Function, threads: u32, size: u32, dynamic_bytes: u32) {
    let has_barrier = func.any_op(|op| op == Op::Async(Async::ClusterArrive));
    let has_barrier = has_barrier || func.any_op(|op| op == Op::Async(Async::ClusterWait));
    if size > 1 && (has_barrier || func.any_op(|op| op == Op::Async(Async::ReachPeers))) {
        func.peers = size;
    }
    let barrier = has_barrier.then(|| ClusterBarrier::new(func, threads * size, dynamic_bytes));
    Builder::rewrite_effects(func, |b, _, inst| {
        match inst.op {
            Op::Async(Async::ReachPeers) => {}
            Op::Async(Async::ClusterArrive) => barrier.as_ref()?.arrive(b),
            Op::Async(Async::ClusterWait) => barrier.as_ref()?.wait(b),
            _ => return None,
        }
        Some(Values::new())
    });
    if let Some(barrier) = barrier {
        let exit = exits::unify(func);
        barrier.leave(&mut Builder::new(func, exit));
        ssa::run(func);
    }
}

impl ClusterBarrier {
    fn new(func: &mut Function, threads: u32, dynamic_bytes: u32) -> Self {
        let offset = (func.shared_bytes + dynamic_bytes).next_multiple_of(8);
        func.shared_bytes += BARRIER_BYTES;
        let entry = func.add_block();
        let kernel = std::mem::replace(&mut func.entry, entry);
        let mut b = Builder::new(func, entry);
        let mut address = b.b32(offset);
        if b.func.peers > 1 {
            address = cluster::in_block(&mut b, address, 0);
        } else {
            let (thread, zero) = (b.special(Special::ThreadIndex), b.b32(0));
            let is_first = b.eq(thread, 0);
            b.if_then(is_first, |b| mbarrier::init(b, address, zero));
            b.synchronize();
        }
        b.jump(kernel);
        Self { address, threads, parity: b.var(Type::B32), has_arrived: b.var(Type::Pred) }
    }

    fn arrive(&self, b: &mut Builder) {
        b.inst(Op::Async(Async::Release), &[]);
        let one = b.b32(2);
        let before = b.atomic(AtomicOp::Add, mbarrier::WORD, self.address, &[one]);
        let earlier = b.shr_u(before, 1);
        let is_last = b.eq(earlier, self.threads - 1);
        b.if_then(is_last, |b| {
            b.inst(Op::Async(Async::Release), &[]);
            let exited = mbarrier::second_word(b, self.address);
            let change = b.sub(exited, self.threads);
            let change = b.shl(change, 1);
            mbarrier::start_phase(b, self.address, before, change);
        });
        b.set(self.has_arrived, true);
    }

    fn wait(&self, b: &mut Builder) {
        let parity = b.get(self.parity);
        b.inst(Op::Async(Async::Await), &[self.address, parity]);
        let next = b.xor(parity, 1);
        b.set(self.parity, next);
        b.set(self.has_arrived, false);
    }

    /// A thread that exits arrives in this phase and in all later ones.
    fn leave(&self, b: &mut Builder) {
        let has_arrived = b.get(self.has_arrived);
        b.if_then(has_arrived, |b| self.wait(b));
        let (second, one) = (b.add(self.address, 4), b.b32(1));
        b.atomic(AtomicOp::Add, mbarrier::WORD, second, &[one]);
        self.arrive(b);
    }
}

/// The rank of the block, whose cluster lies in a row of the dispatch.
fn own_rank(b: &mut Builder) -> Value {
    let place = b.special(Special::WorkgroupId(Axis::X));
    b.rem_u(place, b.func.peers)
}

/// Lays the blocks' shared memories end to end, and widens what concerned one block to the device.
pub fn join_memories(func: &mut Function) {
    let own_bytes = func.shared_bytes;
    func.shared_bytes *= func.peers;
    let joined = |b: &mut Builder, address: Value| {
        let (offset, rank) = (cluster::offset(b, address), own_rank(b));
        let owner = cluster::owner(b, address, rank);
        let (start, is_inside) = (b.mul(owner, own_bytes), b.lt_u(offset, own_bytes));
        let address = b.add(start, offset);
        b.select(is_inside, address, b.func.shared_bytes)
    };
    Builder::rewrite_effects(func, |b, inst, data| {
        b.func.insts[inst].op = match (data.op, data.op.access()) {
            (Op::Fence(_), _) => Op::Fence(Scope::Device),
            (Op::Yield(_), _) => Op::Yield(Scope::Device),
            (op @ Op::Async(Async::Await), _) => {
                b.func.insts[inst].args[0] = joined(b, data.args[0]);
                op
            }
            (op, Some(access)) if access.space == Space::Shared => {
                b.func.insts[inst].args[0] = joined(b, data.args[0]);
                let order =
                    if access.is_plain() { access.order } else { Order::Relaxed(Scope::Device) };
                op.with_access(Access { order, ..access })
            }
            (op, _) => op,
        };
        None
    });
}

/// Moves the joined memory to scratch.
///
/// The slices of a cluster's blocks are adjacent. Together they hold that memory first, and then
/// each block's own scratch. Addresses stay relative to the block's slice, and so may wrap.
pub fn move_to_scratch(func: &mut Function) {
    let joined_bytes = std::mem::take(&mut func.shared_bytes);
    let share = joined_bytes / func.peers;
    func.scratch_bytes += share;
    func.note("spill", "the cluster's shared memory lives in storage", func.span);
    Builder::rewrite_effects(func, |b, inst, data| {
        b.func.insts[inst].op = data.op.ordering_storage();
        let mut access = data.op.access()?;
        // The scheduler's own tests of mbarriers came after the memories were joined.
        if access.space == Space::Shared && !access.is_plain() {
            access.order = Order::Relaxed(Scope::Device);
        }
        let (ahead, back_per_rank) = match access.space {
            Space::Shared => (0, b.func.scratch_bytes),
            Space::Scratch => (joined_bytes, share),
            _ => return None,
        };
        let (address, rank) = (b.add(data.args[0], ahead), own_rank(b));
        let back = b.mul(rank, back_per_rank);
        b.func.insts[inst].args[0] = b.sub(address, back);
        b.func.insts[inst].op = data.op.with_access(Access { space: Space::Scratch, ..access });
        None
    });
}
