//! An mbarrier as two words of shared memory, which need only 32-bit atomics.
//!
//! The first word has the phase's parity in bit 0, and above it all that the phase still waits for:
//! its pending arrivals times a weight, plus its transaction count. The weight exceeds any such
//! count, so the sum is zero only when both are. Every operation is then one atomic add, and the
//! thread whose add gives zero starts the next phase.
//!
//! The second word has the arrivals that each phase expects. More than [`MAX_WEIGHTED`] leave no
//! room for a weight, so such a barrier is marked, and cannot count transactions.

use super::asynchronous::Async;
use super::memory::{Access, AtomicOp, Order, Scope, Space};
use super::{Builder, FaultKind, Op, Operand, Value};

const WEIGHT_BITS: u32 = 20;
const MAX_WEIGHTED: u32 = (1 << (31 - WEIGHT_BITS)) - 1;
const UNWEIGHTED: u32 = 1 << 31;

pub const WORD: Access =
    Access { space: Space::Shared, bytes: 4, order: Order::Relaxed(Scope::Block), offset: 0 };

pub fn second_word(b: &mut Builder, barrier: Value) -> Value {
    let address = b.add(barrier, 4);
    b.load(WORD, address)[0]
}

/// How far a count of arrivals is shifted in the first word.
fn arrival_shift(b: &mut Builder, second: Value) -> Value {
    let is_weighted = b.lt_u(second, UNWEIGHTED);
    b.select32(is_weighted, WEIGHT_BITS + 1, 1)
}

pub fn init(b: &mut Builder, barrier: Value, count: Value) {
    let is_weighted = b.le_u(count, MAX_WEIGHTED);
    let mark = b.select32(is_weighted, 0, UNWEIGHTED);
    let (second, address) = (b.or(count, mark), b.add(barrier, 4));
    let shift = arrival_shift(b, second);
    let first = b.shl(count, shift);
    b.store(WORD, barrier, &[first]);
    b.store(WORD, address, &[second]);
}

/// Arrives `count` times, and releases the thread's earlier accesses to those that wait.
pub fn arrive(b: &mut Builder, barrier: Value, count: impl Operand) {
    b.inst(Op::Async(Async::Release), &[]);
    let count = b.b32(count);
    update(b, barrier, count, None);
}

/// Counts `bytes` as transferred, and releases them to those that wait.
pub fn complete_transaction(b: &mut Builder, barrier: Value, bytes: Value) {
    b.inst(Op::Async(Async::Release), &[]);
    let change = b.mul(bytes, -2);
    change_pending(b, barrier, change);
}

/// Makes later phases expect `count` fewer arrivals.
pub fn expect_fewer(b: &mut Builder, barrier: Value, count: Value) {
    let (address, change) = (b.add(barrier, 4), b.neg(count));
    b.atomic(AtomicOp::Add, WORD, address, &[change]);
}

/// Arrives, and adds to the transaction count. Returns the B64 state from before.
pub fn update(b: &mut Builder, barrier: Value, arrivals: Value, bytes: Option<Value>) -> Value {
    let second = second_word(b, barrier);
    let shift = arrival_shift(b, second);
    let arrived = b.shl(arrivals, shift);
    let mut change = b.neg(arrived);
    if let Some(bytes) = bytes {
        let has_no_room = b.ge_u(second, UNWEIGHTED);
        b.fault_if(has_no_room, FaultKind::CrowdedMbarrier);
        let expected = b.shl(bytes, 1);
        change = b.add(change, expected);
    }
    let old = change_pending(b, barrier, change);
    b.pack(old, second)
}

/// Adds to the first word, and returns what it was.
fn change_pending(b: &mut Builder, barrier: Value, change: Value) -> Value {
    let old = b.atomic(AtomicOp::Add, WORD, barrier, &[change]);
    let new = b.add(old, change);
    let completes = b.lt_u(new, 2);
    b.if_then(completes, |b| {
        // The word is read only now, since any thread may have dropped out until it arrived.
        b.inst(Op::Async(Async::Release), &[]);
        let expected = second_word(b, barrier);
        let shift = arrival_shift(b, expected);
        let pending = b.shl(expected, shift);
        start_phase(b, barrier, new, pending);
    });
    old
}

/// Flips the parity that `first` has, and adds an even `change` to the first word.
pub fn start_phase(b: &mut Builder, barrier: Value, first: Value, change: Value) {
    let parity = b.and(first, 1);
    let flipped = b.xor(parity, 1);
    let flip = b.sub(flipped, parity);
    let change = b.add(change, flip);
    b.atomic(AtomicOp::Add, WORD, barrier, &[change]);
}

/// Whether the barrier has left the phase whose parity is the low bit of `parity`.
pub fn has_passed(b: &mut Builder, barrier: Value, parity: Value) -> Value {
    let first = b.load(WORD, barrier)[0];
    let difference = b.xor(first, parity);
    let difference = b.and(difference, 1);
    b.ne(difference, 0)
}

/// The arrivals that were pending in a state from [`update`].
pub fn pending_count(b: &mut Builder, state: Value) -> Value {
    let (first, second) = (b.low(state), b.high(state));
    let shift = arrival_shift(b, second);
    b.shr_u(first, shift)
}
