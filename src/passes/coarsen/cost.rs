//! Rough measures of a kernel, for choosing its team.

use cranelift_entity::SecondaryMap;

use super::spread::{Spread, Spreads};
use crate::ir::cfg::{Cfg, Loops};
use crate::ir::float::Kind;
use crate::ir::{Function, Op, Value};

/// A loop is taken to repeat this often.
const TRIPS: u64 = 8;
/// The cost of an access, an exchange or a division, where arithmetic costs one.
const SLOW: u64 = 4;

/// The time that an invocation takes.
pub fn time(func: &Function) -> u64 {
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    let of = |op: Op| match op {
        Op::Input(_) | Op::Pack => 0,
        Op::Float(float) if matches!(float.kind, Kind::Div | Kind::Sqrt) => SLOW,
        _ if op.is_pure() => 1,
        _ => SLOW,
    };
    let in_block = |&block| {
        let once: u64 = func.blocks[block].insts.iter().map(|&it| of(func.insts[it].op)).sum();
        once * TRIPS.pow(loops.around(block).take(4).count() as u32)
    };
    cfg.order.iter().map(in_block).sum()
}

/// The most words that a team holds at once, of values that each member has for itself.
pub fn registers(func: &Function, spreads: &Spreads) -> u32 {
    let mut last_uses = SecondaryMap::<Value, usize>::new();
    let mut definitions: Vec<&[Value]> = Vec::new();
    for data in Cfg::new(func).order.into_iter().map(|block| &func.blocks[block]) {
        definitions.push(&data.params);
        for inst in data.insts.iter().map(|&inst| &func.insts[inst]) {
            inst.args.iter().for_each(|&arg| last_uses[arg] = definitions.len());
            definitions.push(&inst.results);
        }
        data.terminator.uses().for_each(|arg| last_uses[arg] = definitions.len());
    }
    let (mut freed, mut held, mut most) = (vec![0; definitions.len() + 1], 0, 0);
    for (time, values) in definitions.iter().enumerate() {
        held -= freed[time];
        for &value in values.iter().filter(|&&it| last_uses[it] > time) {
            let words = func.ty(value).bits() / 32 * u32::from(spreads.of(value) == Spread::Any);
            held += words;
            freed[last_uses[value]] += words;
        }
        most = most.max(held);
    }
    most * spreads.team.size
}
