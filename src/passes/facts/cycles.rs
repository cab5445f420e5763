//! Loop parameters that go round a few values, as the stage of a software pipeline does.
//!
//! Widening would lose their bounds. But the next value depends on the last alone, so running the
//! recurrence until it repeats gives every value that they have.

use smallvec::{SmallVec, smallvec};

use super::Fact;
use super::induction::Arrival;
use crate::ir::{Function, Value, fold};

const MAX_VALUES: usize = 32;
const MAX_DEPTH: u32 = 4;

/// What holds of parameter `index` and of its next value, if it is such a one.
pub(super) fn find(
    func: &Function,
    param: Value,
    index: usize,
    arrivals: &[Arrival],
) -> Option<[(Value, Fact); 2]> {
    let [entry @ Arrival { is_back: false, .. }, back @ Arrival { is_back: true, .. }] = arrivals
    else {
        return None;
    };
    let (start, next) = (func.as_const(entry.args[index])?, back.args[index]);
    let mut values: SmallVec<[u64; 8]> = smallvec![start];
    while values.len() <= MAX_VALUES {
        let following = evaluate(func, next, (param, values[values.len() - 1]), MAX_DEPTH)?;
        let repeats = values.contains(&following);
        values.push(following);
        if repeats {
            let of = |values: &[u64]| {
                values.iter().map(|&bits| Fact::constant(func.ty(param), bits)).reduce(Fact::join)
            };
            return Some([(param, of(&values)?), (next, of(&values[1..])?)]);
        }
    }
    None
}

fn evaluate(func: &Function, value: Value, known: (Value, u64), depth: u32) -> Option<u64> {
    if let Some(bits) = func.as_const(value).or((value == known.0).then_some(known.1)) {
        return Some(bits);
    }
    let ((op, args), depth) = (func.producer(value)?, depth.checked_sub(1)?);
    fold::evaluate_known(func, op, args, |arg| evaluate(func, arg, known, depth))
}
