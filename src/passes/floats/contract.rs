//! Fuses a product into the sums that use it, where PTX gave neither a rounding mode.
//!
//! The choices are those of ptxas. A product is fused only within its block, and only while nothing
//! needs it rounded. Those with one use go first. Of two in a sum, the one with fewer uses is fused,
//! or else the first.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::ir::float::{FloatOp, Kind};
use crate::ir::{Block, Builder, Function, Inst, Op, Value, cfg};

/// An operand of a sum that is a product which could be fused into it.
#[derive(Clone, Copy)]
struct Term {
    place: usize,
    product: Value,
    factors: [Value; 2],
    negated: bool,
}

pub fn contract(func: &mut Function) {
    let chosen = choose(func);
    let is_sum = |op| matches!(op, Op::Float(FloatOp { kind: Kind::Add, fusable: true, .. }));
    Builder::rewrite_where(func, is_sum, |b, id, inst| {
        let Op::Float(sum) = inst.op else { return None };
        let Term { place, factors, negated, .. } = *chosen.get(&id)?;
        let first =
            if negated { b.float(sum.format.op(Kind::Neg), &factors[..1]) } else { factors[0] };
        let fma = FloatOp { kind: Kind::Fma, fusable: false, ..sum };
        Some(smallvec![b.float(fma, &[first, factors[1], inst.args[1 - place]])])
    });
}

/// The term that each sum absorbs.
fn choose(func: &Function) -> FxHashMap<Inst, Term> {
    let order = cfg::reverse_postorder(func);
    let mut needed = unfusable(func, &order);
    let insts = order.iter().flat_map(|&block| &func.blocks[block].insts);
    let sums = insts.map(|&sum| (sum, SmallVec::<[Term; 2]>::from_iter(terms(func, sum))));
    let sums = Vec::from_iter(sums.filter(|(_, terms)| !terms.is_empty()));
    let mut uses = SecondaryMap::<Value, u32>::new();
    for (_, terms) in &sums {
        terms.iter().for_each(|term| uses[term.product] += 1);
        if let [first, second] = terms[..] {
            needed[first.product] |= first.product == second.product;
        }
    }
    let mut chosen = FxHashMap::default();
    for most_uses in [1, u32::MAX] {
        for (sum, terms) in &sums {
            let free = terms.iter().filter(|term| !needed[term.product]);
            if let Some(&best) = free.min_by_key(|term| uses[term.product])
                && uses[best.product] <= most_uses
                && !chosen.contains_key(sum)
            {
                chosen.insert(*sum, best);
                terms.iter().for_each(|term| needed[term.product] |= term.place != best.place);
            }
        }
    }
    chosen
}

fn terms(func: &Function, sum: Inst) -> impl Iterator<Item = Term> {
    let inst = &func.insts[sum];
    (0..2).filter_map(move |place| {
        let Op::Float(sum @ FloatOp { kind: Kind::Add, fusable: true, .. }) = inst.op else {
            return None;
        };
        let (product, negated) = match func.float_producer(inst.args[place])? {
            (op, args) if op == sum.format.op(Kind::Neg) => (args[0], true),
            _ => (inst.args[place], false),
        };
        let (op, factors) = func.float_producer(product)?;
        let fuses = op == FloatOp { kind: Kind::Mul, ..sum };
        fuses.then(|| Term { place, product, factors: [factors[0], factors[1]], negated })
    })
}

/// The values that have a use other than a fusable sum, negated or not, in their own block.
fn unfusable(func: &Function, order: &[Block]) -> SecondaryMap<Value, bool> {
    let mut unfusable = SecondaryMap::new();
    let mut used_in = SecondaryMap::<Value, Option<Block>>::new();
    // Uses come before definitions.
    for &block in order.iter().rev() {
        let data = &func.blocks[block];
        data.terminator.uses().for_each(|value| unfusable[value] = true);
        for inst in data.insts.iter().rev().map(|&inst| &func.insts[inst]) {
            for &result in &inst.results {
                unfusable[result] |= used_in[result] != Some(block);
            }
            let absorbs = match inst.op {
                Op::Float(op) if op.kind == Kind::Neg => !unfusable[inst.results[0]],
                Op::Float(op) => op.kind == Kind::Add && op.fusable,
                _ => false,
            };
            for &arg in &inst.args {
                let elsewhere = used_in[arg].replace(block).is_some_and(|other| other != block);
                unfusable[arg] |= elsewhere || !absorbs;
            }
        }
    }
    unfusable
}
