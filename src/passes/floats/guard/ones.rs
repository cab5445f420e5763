//! NVIDIA's compiler takes a choice between 1.0 and 0 for a converted truth value. It negates that
//! as an integer, so that the zero stays positive, and makes a choice of a product with it.

use crate::ir::{Builder, Function, Op, Value, cfg};
use crate::passes::floats::bounds::layout_of;

/// Hides each 1.0 or -1.0 that a `select` or a branch chooses.
pub fn hide_chosen(func: &mut Function) {
    Builder::rewrite_where(
        func,
        |op| op == Op::Select,
        |b, inst, data| {
            for arm in 1..3 {
                b.func.insts[inst].args[arm] = hidden_if_unit(b, data.args[arm]);
            }
            None
        },
    );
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
