//! Builds in what is known of the launch: the block's shape, recurring scalars, and how its pointers
//! are aligned.

use smallvec::smallvec;

use super::Shape;
use crate::ir::heap::RootSource;
use crate::ir::memory::Space;
use crate::ir::{Axis, Builder, Function, Half, Input, Op, Special, Value};

/// Derives the thread's coordinates from its index, and the block's from the grid as it is dispatched.
pub fn coordinates(func: &mut Function, shape: &Shape) {
    let is_special = |op| matches!(op, Op::Special(_));
    Builder::rewrite_where(func, is_special, |b, _, inst| {
        let Op::Special(special) = inst.op else { return None };
        Some(smallvec![coordinate(b, shape, special)?])
    });
}

/// What stands for one of PTX's coordinates from then on.
pub(super) fn coordinate(b: &mut Builder, shape: &Shape, special: Special) -> Option<Value> {
    let cluster = shape.cluster.unwrap_or([1; 3]);
    Some(match special {
        Special::BlockDim(axis) => b.b32(shape.block[axis as usize]),
        Special::ThreadId(axis) => thread_id(b, shape.block, axis as usize),
        Special::BlockId(axis) if shape.cluster_size() == 1 => cluster_id(b, shape, axis),
        Special::BlockId(axis) => {
            let (id, rank) = (cluster_id(b, shape, axis), cluster_rank(b, shape));
            let (along, _) = divide(b, rank, cluster[..axis as usize].iter().product());
            let size = cluster[axis as usize];
            let (first, (_, within)) = (b.mul(id, size), divide(b, along, size));
            b.add(first, within)
        }
        Special::ClusterId(axis) => cluster_id(b, shape, axis),
        Special::ClusterDim(axis) => b.b32(cluster[axis as usize]),
        Special::ClusterRank => cluster_rank(b, shape),
        Special::HasClusters => b.b32(u32::from(shape.cluster.is_some())),
        Special::ThreadIndex | Special::WorkgroupId(_) => return None,
    })
}

fn thread_id(b: &mut Builder, block: [u32; 3], axis: usize) -> Value {
    if block[axis] == 1 {
        return b.b32(0);
    }
    let index = b.special(Special::ThreadIndex);
    let (along, _) = divide(b, index, block[..axis].iter().product());
    let is_last = block[axis + 1..].iter().all(|&size| size == 1);
    if is_last { along } else { divide(b, along, block[axis]).1 }
}

/// Quotient and remainder. The divisor's power of two is taken out first, so that analyses see which
/// bits a warp shares.
pub(super) fn divide(b: &mut Builder, value: Value, divisor: u32) -> (Value, Value) {
    let shift = divisor.trailing_zeros();
    let (upper, lower) = (b.shr_u(value, shift), b.and(value, (1u32 << shift) - 1));
    if divisor.is_power_of_two() {
        return (upper, lower);
    }
    let (quotient, rest) = (b.div_u(upper, divisor >> shift), b.rem_u(upper, divisor >> shift));
    let rest = b.shl(rest, shift);
    (quotient, b.or(rest, lower))
}

/// The blocks of a cluster are dispatched as a row along x, in the order of their ranks.
fn cluster_id(b: &mut Builder, shape: &Shape, axis: Axis) -> Value {
    if shape.cluster_size() == 1 {
        return block_id(b, axis, shape.value_of(Input::GridDim(axis)));
    }
    let id = block_id(b, axis, None);
    if axis == Axis::X { divide(b, id, shape.cluster_size()).0 } else { id }
}

fn cluster_rank(b: &mut Builder, shape: &Shape) -> Value {
    let place = b.special(Special::WorkgroupId(Axis::X));
    divide(b, place, shape.cluster_size()).1
}

fn block_id(b: &mut Builder, axis: Axis, size: Option<u32>) -> Value {
    let id = b.special(Special::BlockId(axis));
    // The mask changes nothing, and tells analyses the range.
    size.map_or(id, |size| b.and(id, size.next_power_of_two() - 1))
}

/// Derives each workgroup's place in the grid from its place in a dispatch.
pub fn dispatches(func: &mut Function) {
    let is_block_id = |op| matches!(op, Op::Special(Special::BlockId(_)));
    Builder::rewrite_where(func, is_block_id, |b, _, inst| {
        let Op::Special(Special::BlockId(axis)) = inst.op else { return None };
        let mut place = b.special(Special::WorkgroupId(axis));
        if axis != Axis::Z {
            let width = b.input(Input::FoldWidth);
            place = if axis == Axis::X {
                let row = b.special(Special::WorkgroupId(Axis::Y));
                let start = b.mul(row, width);
                b.add(start, place)
            } else {
                let is_unfolded = b.eq(width, 0);
                b.select(is_unfolded, place, 0)
            };
        }
        let first = b.input(Input::FirstBlock(axis));
        let id = b.add(first, place);
        Some(smallvec![b.and(id, if axis == Axis::X { 0x7fff_ffff } else { 0xffff })])
    });
}

/// Turns loads of parameters at constant offsets into inputs, and known inputs into constants.
pub fn arguments(func: &mut Function, shape: &Shape) {
    let input = |b: &mut Builder, input: Input, source: RootSource| {
        if let Some(word) = shape.value_of(input) {
            return b.b32(word);
        }
        let word = b.input(input);
        let is_aligned = shape.heap.roots.iter().any(|root| root.source == source && root.aligned);
        if is_aligned { b.and(word, !15) } else { word }
    };
    let is_argument = |op: Op| matches!(op, Op::Input(_)) || op.accesses(Space::Param);
    Builder::rewrite_where(func, is_argument, |b, _, inst| match inst.op {
        Op::Input(low @ Input::ModuleData(Half::Low)) => {
            Some(smallvec![input(b, low, RootSource::ModuleData)])
        }
        Op::Input(Input::TextureMode(which)) => {
            Some(smallvec![b.b32(shape.texture_modes[which as usize])])
        }
        Op::Input(input) => shape.value_of(input).map(|word| smallvec![b.b32(word)]),
        Op::Load(access) if access.space == Space::Param => {
            let (at, bytes) = (b.func.as_const(inst.args[0])?, u64::from(access.bytes));
            if at + bytes > b.func.param_bytes.into() || at % bytes.min(4) != 0 {
                return None;
            }
            let offsets = (at as u32 & !3..).step_by(4).take(access.words());
            let word = |offset| {
                let word = input(b, Input::Param(offset), RootSource::Param(offset));
                if bytes >= 4 {
                    return word;
                }
                let shifted = b.shr_u(word, at as u32 % 4 * 8);
                b.and(shifted, (1u32 << (8 * bytes)) - 1)
            };
            Some(offsets.map(word).collect())
        }
        _ => None,
    });
}
