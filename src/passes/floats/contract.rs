//! Fuses a product into the sums that use it, where PTX gave neither a rounding mode.
//!
//! The choices are those of ptxas. A product is fused only if that leaves it no other use, and only
//! within its block. Those with one use go first, and of two in a sum the first operand does.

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
    let unfusable = unfusable(func, &order);
    let mut uses = FxHashMap::<Value, SmallVec<[(Inst, Term); 2]>>::default();
    let mut products = Vec::new();
    for &sum in order.iter().flat_map(|&block| &func.blocks[block].insts) {
        for term in terms(func, sum).filter(|term| !unfusable[term.product]) {
            let uses = uses.entry(term.product).or_default();
            products.extend(uses.is_empty().then_some(term.product));
            uses.push((sum, term));
        }
    }
    products.sort_by_key(|product| uses[product].len() > 1);
    let mut chosen = FxHashMap::default();
    for uses in products.iter().map(|product| &uses[product]) {
        let is_added_to_itself = uses.windows(2).any(|pair| pair[0].0 == pair[1].0);
        if !is_added_to_itself && uses.iter().all(|(sum, _)| !chosen.contains_key(sum)) {
            chosen.extend(uses.iter().copied());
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
