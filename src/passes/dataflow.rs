//! Solves for what each value inherits from those that it is made of, round loops too.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::params;
use crate::ir::{Def, Function, Value, cfg};

/// The states of `roots` and of all that they depend on. Each starts as the default.
///
/// `step` takes a value, its inputs and the states so far, and gives the value's next state. It must
/// move any one value's state only a few times.
pub fn solve<T: Copy + Default + PartialEq>(
    func: &Function,
    roots: impl IntoIterator<Item = Value>,
    step: impl Fn(Value, &[Value], &SecondaryMap<Value, T>) -> T,
) -> SecondaryMap<Value, T> {
    let incoming = params::incoming(func, &cfg::reverse_postorder(func));
    let inputs = |value: Value| match func.def(value) {
        Def::Result(inst) => &func.insts[inst].args[..],
        _ => &incoming[value],
    };
    let mut users = func.value_table(None::<SmallVec<[Value; 2]>>);
    let mut work: Vec<Value> = roots.into_iter().collect();
    work.retain(|&root| users[root].replace(SmallVec::new()).is_none());
    let mut stale = Vec::new();
    while let Some(value) = work.pop() {
        stale.push(value);
        for &input in inputs(value) {
            if users[input].is_none() {
                work.push(input);
            }
            users[input].get_or_insert_default().push(value);
        }
    }

    let mut states = func.value_table(T::default());
    while let Some(value) = stale.pop() {
        let state = step(value, inputs(value), &states);
        if std::mem::replace(&mut states[value], state) != state {
            stale.extend(users[value].iter().flatten());
        }
    }
    states
}
