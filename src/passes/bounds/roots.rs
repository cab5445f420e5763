//! Traces addresses to the pointers that the launch passed, to learn which arena they lie in.

use cranelift_entity::SecondaryMap;

use crate::ir::heap::{HeapShape, REACH, RootPointer, RootSource, Windows};
use crate::ir::{Binary, Function, Half, Input, InstData, Op, Type, Value, cfg};
use crate::passes::facts::Facts;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Origin {
    /// Nothing has reached the value yet.
    #[default]
    Unset,
    /// It lies in this arena or in none.
    Arena(Windows),
    Unknown,
}

impl Origin {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unset, it) | (it, Self::Unset) => it,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }
}

pub(super) fn trace(
    func: &Function,
    facts: &Facts,
    heap: &HeapShape,
) -> SecondaryMap<Value, Origin> {
    if heap.windows[..] == [0] {
        return SecondaryMap::with_default(Origin::Arena(Windows::ONLY));
    }
    let order = cfg::reverse_postorder(func);
    let mut origins = SecondaryMap::<Value, Origin>::new();
    let of = |origins: &SecondaryMap<Value, Origin>, value| match func.as_const(value) {
        Some(_) => Origin::Unknown,
        None => origins[value],
    };
    let mut changed = true;
    while std::mem::take(&mut changed) {
        let mut update = |origins: &mut SecondaryMap<Value, Origin>, value, origin| {
            if func.ty(value) == Type::B64 {
                let joined = origins[value].join(origin);
                changed |= std::mem::replace(&mut origins[value], joined) != joined;
            }
        };
        for data in order.iter().map(|&block| &func.blocks[block]) {
            for inst in data.insts.iter().map(|&inst| &func.insts[inst]) {
                let origin = origin(func, facts, heap, inst, |value| of(&origins, value));
                inst.results.iter().for_each(|&result| update(&mut origins, result, origin));
            }
            for edge in data.terminator.edges() {
                for (&param, &arg) in func.blocks[edge.block].params.iter().zip(&edge.args) {
                    let origin = of(&origins, arg);
                    update(&mut origins, param, origin);
                }
            }
        }
    }
    origins
}

fn origin(
    func: &Function,
    facts: &Facts,
    heap: &HeapShape,
    inst: &InstData,
    of: impl Fn(Value) -> Origin,
) -> Origin {
    // An address is a sum of several offsets, so each must stay well short of the next arena.
    let is_near = |offset| {
        let (least, greatest) = facts.signed(offset);
        least.unsigned_abs().max(greatest.unsigned_abs()) <= REACH / 2
    };
    match (inst.op, &inst.args[..]) {
        (Op::Binary(Binary::Add | Binary::Sub), &[pointer, offset]) if is_near(offset) => {
            of(pointer)
        }
        (Op::Binary(Binary::Add), &[offset, pointer]) if is_near(offset) => of(pointer),
        (Op::Select, &[_, a, b]) => of(a).join(of(b)),
        (Op::Pack, &[_, high]) => {
            root_with_high(func, heap, high).map_or(Origin::Unknown, |it| Origin::Arena(it.arena))
        }
        _ => Origin::Unknown,
    }
}

fn root_with_high(func: &Function, heap: &HeapShape, high: Value) -> Option<RootPointer> {
    let source = match func.producer(high)? {
        (Op::Input(Input::Param(at @ 4..)), _) => RootSource::Param(at - 4),
        (Op::Input(Input::ModuleData(Half::High)), _) => RootSource::ModuleData,
        _ => return None,
    };
    heap.roots.iter().copied().find(|root| root.source == source)
}

/// Which of the launch's pointers a value is, unchanged but for bits known to be clear.
pub(super) fn as_root(func: &Function, heap: &HeapShape, value: Value) -> Option<RootSource> {
    let (Op::Pack, &[low, high]) = func.producer(value)? else { return None };
    let low = match func.producer(low) {
        Some((Op::Binary(Binary::And), &[low, mask]))
            if func.as_const(mask) == Some((!15u32).into()) =>
        {
            low
        }
        _ => low,
    };
    let source = root_with_high(func, heap, high)?.source;
    let own_low = match source {
        RootSource::Param(at) => Input::Param(at),
        RootSource::ModuleData => Input::ModuleData(Half::Low),
    };
    (func.producer(low)?.0 == Op::Input(own_low)).then_some(source)
}
