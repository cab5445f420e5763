//! Block parameters: what each receives, and removing those that receive only one value.

use std::ops::Index;

use cranelift_entity::SecondaryMap;

use crate::ir::{Block, BlockData, Function, Replacements, Value, cfg};

/// Sweeps alternate in direction, so each one follows a whole chain of parameters.
const SWEEPS: usize = 8;

/// The arguments that each parameter receives.
pub struct Incoming {
    ranges: SecondaryMap<Value, (u32, u32)>,
    args: Vec<Value>,
}

impl Index<Value> for Incoming {
    type Output = [Value];

    fn index(&self, param: Value) -> &[Value] {
        let (start, end) = self.ranges[param];
        &self.args[start as usize..end as usize]
    }
}

/// Each parameter that a block's edges lead to, with the argument that they bring it.
pub fn passed<'f>(func: &'f Function, from: &'f BlockData) -> impl Iterator<Item = (Value, Value)> {
    let edges = from.terminator.edges().iter();
    let pairs = edges.flat_map(|edge| func.blocks[edge.block].params.iter().zip(&edge.args));
    pairs.map(|(&param, &arg)| (param, arg))
}

/// What the parameters of `blocks` receive from the edges between those.
pub fn incoming(func: &Function, blocks: &[Block]) -> Incoming {
    let passes = || blocks.iter().flat_map(|&block| passed(func, &func.blocks[block]));
    let mut ranges = func.value_table((0, 0));
    passes().for_each(|(param, _)| ranges[param].1 += 1);
    let mut total = 0;
    for &param in blocks.iter().flat_map(|&block| &func.blocks[block].params) {
        let count = std::mem::replace(&mut ranges[param], (total, total)).1;
        total += count;
    }
    let mut args = vec![Value::from_u32(0); total as usize];
    passes().for_each(|(param, arg)| {
        args[ranges[param].1 as usize] = arg;
        ranges[param].1 += 1;
    });
    Incoming { ranges, args }
}

/// Drops the parameters that `keep` refuses, and their arguments.
pub fn retain(func: &mut Function, blocks: &[Block], mut keep: impl FnMut(Value) -> bool) {
    if blocks.iter().flat_map(|&block| &func.blocks[block].params).all(|&param| keep(param)) {
        return;
    }
    for &block in blocks {
        let mut terminator = std::mem::take(&mut func.blocks[block].terminator);
        for edge in terminator.edges_mut() {
            let mut params = func.blocks[edge.block].params.iter();
            edge.args.retain(|_| params.next().is_some_and(|&param| keep(param)));
        }
        func.blocks[block].terminator = terminator;
    }
    for &block in blocks {
        func.blocks[block].params.retain(|&param| keep(param));
    }
}

/// Replaces each parameter that receives one value, apart from itself. Returns whether there was any.
pub fn remove_trivial(func: &mut Function) -> bool {
    let order = cfg::reverse_postorder(func);
    let incoming = incoming(func, &order);
    let mut params: Vec<Value> =
        order.iter().flat_map(|&block| &func.blocks[block].params).copied().collect();
    let mut replacements = Replacements::default();
    let mut changed = false;
    for _ in 0..SWEEPS {
        let before = params.len();
        params.retain(|&param| {
            let args = incoming[param].iter().map(|&arg| replacements.resolve(arg));
            let mut others = args.filter(|&arg| arg != param);
            let only = others.next().filter(|&first| others.all(|arg| arg == first));
            only.inspect(|&only| replacements.insert(param, only)).is_none()
        });
        if params.len() == before {
            break;
        }
        changed = true;
        params.reverse();
    }
    if changed {
        retain(func, &order, |param| replacements.resolve(param) == param);
        replacements.apply(func);
    }
    changed
}
