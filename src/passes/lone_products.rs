//! Keeps each fma fused on a driver that is given it as a product and a sum.
//!
//! See [`Finishing::split_fma`](crate::target::Finishing::split_fma). The driver fuses a product that
//! has one use, so it must not be able to merge the product with another, move it out of a loop or
//! fold a constant into it. Where it could, one factor is made to depend on the addend, opaquely.
//! Nor must it see a way to regroup the product with the operations around it.

use std::hash::BuildHasher;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::ir::cfg::{Cfg, Loops};
use crate::ir::float::{Format, Kind};
use crate::ir::memory::Space;
use crate::ir::sync::SubgroupOp;
use crate::ir::{
    Binary, Block, Builder, Def, Function, Input, Inst, InstData, Op, Value, map_values,
};

const SIGN: u64 = 1 << 31;
const ONE: u64 = 1f32.to_bits() as u64;

/// What a driver could find out about a value.
#[derive(Clone, Copy, Default)]
struct Seen {
    /// Equal for values that may be equal but for their sign.
    class: u64,
    /// The depth of the innermost loop whose trips surely change it.
    depth: usize,
}

struct Survey<'a> {
    func: &'a Function,
    seen: SecondaryMap<Value, Seen>,
}

fn f32_kind(op: Op) -> Option<Kind> {
    match op {
        Op::Float(op) if op.format == Format::F32 => Some(op.kind),
        _ => None,
    }
}

fn is_fma(op: Op) -> bool {
    f32_kind(op) == Some(Kind::Fma)
}

/// What `value` is a negation or a copy of, or else itself.
fn unsigned(func: &Function, mut value: Value) -> Value {
    let is_unit = |value| func.as_const(value).is_some_and(|bits| bits & !SIGN == ONE);
    // Longer chains are too rare to be worth the time that they could take.
    for _ in 0..4 {
        value = match func.producer(value) {
            Some((op, &[inner])) if f32_kind(op) == Some(Kind::Neg) => inner,
            Some((Op::Binary(Binary::Xor), &[inner, sign]))
                if func.as_const(sign) == Some(SIGN) =>
            {
                inner
            }
            Some((op, &[one, inner])) if f32_kind(op) == Some(Kind::Mul) && is_unit(one) => inner,
            Some((op, &[inner, one])) if f32_kind(op) == Some(Kind::Mul) && is_unit(one) => inner,
            _ => break,
        };
    }
    value
}

pub fn run(func: &mut Function) {
    if !func.any_op(is_fma) {
        return;
    }
    hide_factors(func);
    let exposed = exposed(func);
    Builder::rewrite_where(func, is_fma, |b, inst, data| {
        if let Some(&twins) = exposed.get(&inst) {
            // A negation is free as an operand of the fma, and nowhere else.
            let addend = unsigned(b.func, data.args[2]);
            let addend = match b.func.as_const(addend) {
                Some(_) => b.b32(twins + 1),
                None if twins == 0 => addend,
                None => b.add(addend, twins),
            };
            let zero = b.input(Input::Zero);
            let nothing = b.and(addend, zero);
            b.func.insts[inst].args[0] = b.xor(data.args[0], nothing);
        }
        None
    });
}

/// Hides the factors along which the driver would regroup an fma, whatever it is told of the
/// operations that they come from: `(a * b) * c + d`, `(a + 1) * 2 + d`, and `a * b + a`.
fn hide_factors(func: &mut Function) {
    let users = count_users(func);
    Builder::rewrite_where(func, is_fma, |b, inst, data| {
        let [x, y, addend] = [0, 1, 2].map(|index| unsigned(b.func, data.args[index]));
        let addends = match b.func.producer(addend) {
            Some((Op::Select, &[_, first, second])) => {
                [first, second].map(|it| unsigned(b.func, it))
            }
            _ => [addend; 2],
        };
        let is_constant = |func: &Function, value| func.as_const(value).is_some();
        for (index, (factor, other)) in [(x, y), (y, x)].into_iter().enumerate() {
            let regroups = match b.func.producer(factor).map(|(op, args)| (f32_kind(op), args)) {
                Some((Some(Kind::Mul), _)) => users[factor] == 1,
                Some((Some(Kind::Add), terms)) => {
                    is_constant(b.func, other) && terms.iter().any(|&it| is_constant(b.func, it))
                }
                _ => false,
            };
            if regroups || (addends.contains(&factor) && !is_constant(b.func, factor)) {
                b.func.insts[inst].args[index] = b.hidden(data.args[index]);
            }
        }
        None
    });
}

/// How many instructions use each value, with either sign.
fn count_users(func: &Function) -> SecondaryMap<Value, u32> {
    let mut users = func.value_table(0);
    let insts = func.reachable_insts().map(|inst| &func.insts[inst]);
    for data in insts.filter(|data| data.results.iter().all(|&it| unsigned(func, it) == it)) {
        let mut used = map_values(&data.args, |arg| unsigned(func, arg));
        used.sort_unstable();
        used.dedup();
        used.into_iter().for_each(|value| users[value] += 1);
    }
    users
}

/// The fmas to protect, each with the number of earlier ones whose protected product would be the
/// same as its own.
fn exposed(func: &Function) -> FxHashMap<Inst, u32> {
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    let insts =
        |block: Block| func.blocks[block].insts.iter().map(|&inst| (inst, &func.insts[inst]));
    let is_barrier = |op| matches!(op, Op::Subgroup(SubgroupOp::WorkgroupBarrier { .. }));
    let mut with_barriers = EntitySet::new();
    for &block in cfg.order.iter().filter(|&&it| insts(it).any(|(_, data)| is_barrier(data.op))) {
        with_barriers.extend(loops.around(block));
    }

    let mut survey = Survey { func, seen: func.value_table(Seen::default()) };
    let (mut products, mut fmas) = (FxHashSet::default(), Vec::new());
    for &block in &cfg.order {
        let depth = loops.around(block).count();
        for &param in &func.blocks[block].params {
            let depth = if loops.is_header(block) { depth } else { 0 };
            survey.seen[param] = Seen { class: FxBuildHasher.hash_one(param), depth };
        }
        let barrier_depth = loops.around(block).filter(|&it| with_barriers.contains(it)).count();
        for (inst, data) in insts(block) {
            survey.visit(data, depth, barrier_depth);
            match f32_kind(data.op) {
                Some(Kind::Mul) => _ = products.insert(survey.product(data)),
                Some(Kind::Fma) => fmas.push((inst, depth)),
                _ => {}
            }
        }
    }

    let (mut exposed, mut counts) = (FxHashMap::default(), FxHashMap::default());
    for (inst, depth) in fmas {
        let data = &func.insts[inst];
        let [a, b] = [data.args[0], data.args[1]].map(|it| unsigned(func, it));
        let is_invariant = survey.of(a).depth.max(survey.of(b).depth) < depth;
        if is_invariant
            || survey.may_fold(a, b)
            || survey.may_fold(b, a)
            || !products.insert(survey.product(data))
        {
            let addend = data.args[2];
            let addend = func.as_const(addend).is_none().then(|| survey.of(addend).class);
            let count = counts.entry((survey.product(data), addend)).or_insert(0);
            exposed.insert(inst, std::mem::replace(count, *count + 1));
        }
    }
    exposed
}

impl Survey<'_> {
    fn of(&self, value: Value) -> Seen {
        match self.func.as_const(value) {
            Some(bits) => Seen { class: bits & !SIGN, depth: 0 },
            None => self.seen[value],
        }
    }

    fn visit(&mut self, inst: &InstData, depth: usize, barrier_depth: usize) {
        let args = || inst.args.iter().map(|&arg| self.of(arg));
        let from_args = args().map(|arg| arg.depth).max().unwrap_or(0);
        let depth = match inst.op {
            Op::Load(access) if access.space == Space::Shared => from_args.max(barrier_depth),
            op if op.is_removable() => from_args,
            _ => depth,
        };
        // Loads count as pure here, since the driver merges those that it can.
        let class = args().fold(FxBuildHasher.hash_one(inst.op), |it, arg| {
            FxBuildHasher.hash_one((it, arg.class))
        });
        for (index, &result) in inst.results.iter().enumerate() {
            let own = Seen { class: FxBuildHasher.hash_one((class, index)), depth };
            let inner = unsigned(self.func, result);
            self.seen[result] = if inner == result { own } else { self.of(inner) };
        }
    }

    fn product(&self, inst: &InstData) -> [u64; 2] {
        let [a, b] = [0, 1].map(|index| self.of(inst.args[index]).class);
        [a.min(b), a.max(b)]
    }

    /// Whether the driver could take the product apart along `factor`.
    fn may_fold(&self, factor: Value, other: Value) -> bool {
        let by_constant = self.func.as_const(other).is_some();
        match self.func.def(factor) {
            Def::Param(_) => true,
            Def::Const(bits) => {
                by_constant || [0.0, 1.0, 2.0].contains(&f32::from_bits(bits as u32).abs())
            }
            Def::Result(inst) => {
                let op = self.func.insts[inst].op;
                by_constant && (op == Op::Select || f32_kind(op) == Some(Kind::Fma))
            }
        }
    }
}
