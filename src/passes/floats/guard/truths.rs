//! Floats that NVIDIA's compiler takes for converted truth values. It negates those as integers, so
//! that the zero stays positive, and makes a choice of a product with one.

use crate::ir::float::Kind;
use crate::ir::{Builder, Function, Op, Value, cfg};
use crate::passes::facts::Facts;
use crate::passes::floats::bounds::layout_of;

pub fn hide(func: &mut Function) {
    hide_converted(func);
    hide_chosen(func);
}

/// Hides each integer that is converted and can only be -1, 0 or 1.
fn hide_converted(func: &mut Function) {
    let converts = |op| matches!(op, Op::Float(op) if matches!(op.kind, Kind::FromInt(_)));
    if !func.any_op(converts) {
        return;
    }
    let facts = Facts::new(func, u32::MAX);
    Builder::rewrite_where(func, converts, |b, inst, data| {
        if matches!(facts.signed(data.args[0]), (-1.., ..=1)) {
            b.func.insts[inst].args[0] = b.hidden(data.args[0]);
        }
        None
    });
}

/// Hides each 1.0 or -1.0 that a `select` or a branch chooses.
fn hide_chosen(func: &mut Function) {
    let selects = |op| op == Op::Select;
    Builder::rewrite_where(func, selects, |b, inst, data| {
        for arm in 1..3 {
            b.func.insts[inst].args[arm] = hidden_if_unit(b, data.args[arm]);
        }
        None
    });
    for block in cfg::reverse_postorder(func) {
        let mut terminator = std::mem::take(&mut func.blocks[block].terminator);
        let mut b = Builder::new(func, block);
        terminator.map_uses(|value| hidden_if_unit(&mut b, value));
        b.terminate(terminator);
    }
}

fn hidden_if_unit(b: &mut Builder, value: Value) -> Value {
    let layout = layout_of(b.func, value);
    let is_unit = |bits| bits & layout.nan() == layout.power(0);
    if b.func.as_const(value).is_some_and(is_unit) { b.hidden_at_source(value) } else { value }
}
