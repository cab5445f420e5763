//! Hides each constant f16 that is left for the device to widen, as a NaN is.
//!
//! NVIDIA's compiler crashes on a comparison of the bits that such a conversion gives.

use crate::ir::float::{Format, Kind};
use crate::ir::{Builder, Function, Op};

pub fn run(func: &mut Function) {
    let widens = |op| matches!(op, Op::Float(op) if op.kind == Kind::Convert(Format::F16));
    Builder::rewrite_where(func, widens, |b, inst, data| {
        b.func.as_const(data.args[0])?;
        b.func.insts[inst].args[0] = b.hidden(data.args[0]);
        None
    });
}
