//! Carries two halves of a word round a loop as that word.
//!
//! LLVM splits a pair of 16-bit values into two variables. A loop that takes a word apart on one trip
//! and puts it together on the next then spends three instructions and a register on nothing.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::params;
use crate::ir::{Binary, Block, Builder, Def, Function, Inst, Op, Value, cfg};

const HALF_BITS: u64 = 16;

/// Returns whether anything changed.
pub fn run(func: &mut Function) -> bool {
    let joins: Vec<_> =
        func.reachable_insts().filter_map(|inst| Some((inst, joined(func, inst)?))).collect();
    if joins.is_empty() {
        return false;
    }
    let cfg = cfg::Cfg::new(func);
    let incoming = params::incoming(func, &cfg.order);
    let mut words = FxHashMap::default();
    for (inst, (header, halves)) in joins {
        let [lows, highs] = halves.map(|half| &incoming[half]);
        // The last edge is the one from the end of a loop.
        if lows.last().zip(highs.last()).is_some_and(|(&low, &high)| are_halves(func, low, high)) {
            words.insert(inst, add_word(func, &cfg.predecessors[header], header, halves));
        }
    }
    Builder::rewrite(func, |_, inst, _| Some(smallvec![*words.get(&inst)?]));
    !words.is_empty()
}

fn operand(func: &Function, value: Value, op: Binary, constant: u64) -> Option<Value> {
    let (found, &[operand, other]) = func.producer(value)? else { return None };
    (found == Op::Binary(op) && func.as_const(other) == Some(constant)).then_some(operand)
}

/// The two parameters of one block that an instruction puts side by side, the low one first.
fn joined(func: &Function, inst: Inst) -> Option<(Block, [Value; 2])> {
    let (Op::Binary(Binary::Or), &[a, b]) = (func.insts[inst].op, &func.insts[inst].args[..])
    else {
        return None;
    };
    [(a, b), (b, a)].into_iter().find_map(|(low, shifted)| {
        let high = operand(func, shifted, Binary::Shl, HALF_BITS)?;
        let Def::Param(block) = func.def(low) else { return None };
        (func.def(high) == Def::Param(block)).then_some((block, [low, high]))
    })
}

fn are_halves(func: &Function, low: Value, high: Value) -> bool {
    let word = operand(func, high, Binary::ShrU, HALF_BITS);
    word.is_some() && word == operand(func, low, Binary::And, 0xffff)
}

/// Adds a parameter that is the two halves joined. Simplifying then undoes the splits.
fn add_word(func: &mut Function, sources: &[Block], header: Block, halves: [Value; 2]) -> Value {
    let params = &func.blocks[header].params;
    let places = halves.map(|half| params.iter().position(|&it| it == half).expect("a parameter"));
    let count = params.len();
    for &source in sources {
        let mut terminator = std::mem::take(&mut func.blocks[source].terminator);
        let mut b = Builder::new(func, source);
        let edges = terminator.edges_mut().iter_mut();
        for edge in edges.filter(|edge| edge.block == header && edge.args.len() == count) {
            let [low, high] = places.map(|place| edge.args[place]);
            let high = b.shl(high, HALF_BITS);
            edge.args.push(b.or(low, high));
        }
        func.blocks[source].terminator = terminator;
    }
    func.add_param(header, func.ty(halves[0]))
}
