//! Drops the work on bits that nothing reads: masks, and the high words of B64s.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;
use smallvec::smallvec;

use super::facts::{Fact, Facts, HighWord, fill_down, low_bits};
use super::params;
use crate::ir::Binary::{Add, And, Mul, Or, Shl, ShrS, ShrU, Sub, Xor};
use crate::ir::float::{Format, Kind};
use crate::ir::{
    Block, Builder, Def, Function, InstData, Op, Replacements, Type, Unary, Value, cfg, map_values,
};

/// The bits of each value that can make a difference.
type Demands = SecondaryMap<Value, u64>;

/// Returns whether anything changed. The extensions that it adds are for simplifying to cancel.
pub fn run(func: &mut Function, facts: &Facts) -> bool {
    let order = cfg::reverse_postorder(func);
    let demands = find_demands(func, &order);
    let mut small_shifts = FxHashSet::default();
    let mut changed = false;
    // The amounts are read first, since rewriting replaces them with values that have no facts.
    for &inst in order.iter().flat_map(|&block| &func.blocks[block].insts) {
        let data = &func.insts[inst];
        let &[result] = &data.results[..] else { continue };
        let is_small = matches!(data.op, Op::Binary(Shl)) && facts.unsigned(data.args[1]).1 < 32;
        small_shifts.extend((is_small && func.ty(result) == Type::B64).then_some(inst));
        changed = changed
            || is_constant(data, facts.get(result), demands[result])
            || bypass(func, data, demands[result]).is_some()
            || fits_low_word(func, data, demands[result], is_small);
    }
    if changed {
        Builder::rewrite(func, |b, inst, data| {
            let &[result] = &data.results[..] else { return None };
            let (fact, wanted) = (facts.get(result), demands[result]);
            if is_constant(data, fact, wanted) {
                return Some(smallvec![b.func.constant(fact.ty(), fact.ones & wanted)]);
            }
            let simpler = bypass(b.func, data, wanted).or_else(|| {
                fits_low_word(b.func, data, wanted, small_shifts.contains(&inst))
                    .then(|| in_low_word(b, data))
            })?;
            Some(smallvec![simpler])
        });
    }
    narrow_params(func, &order, &demands, facts) || changed
}

fn find_demands(func: &Function, order: &[Block]) -> Demands {
    let incoming = params::incoming(func, order);
    let mut demands = func.value_table(0);
    // Going backward settles a value's demand before it is passed on, except in loops. There it may
    // grow later, and is then passed on again.
    let (mut passed_on, mut late) = (func.value_table(false), Vec::new());
    let mut pass_on = |demands: &mut Demands, late: &mut Vec<Value>, value: Value| {
        passed_on[value] = true;
        let wanted = demands[value];
        let mut demand = |arg: Value, bits: u64| {
            let bits = bits & func.ty(arg).mask();
            if bits & !demands[arg] != 0 {
                demands[arg] |= bits;
                if std::mem::take(&mut passed_on[arg]) {
                    late.push(arg);
                }
            }
        };
        match func.def(value) {
            Def::Result(inst) => demand_arguments(func, &func.insts[inst], wanted, demand),
            _ => incoming[value].iter().for_each(|&arg| demand(arg, wanted)),
        }
    };
    for data in order.iter().rev().map(|&block| &func.blocks[block]) {
        data.terminator.condition().into_iter().for_each(|condition| demands[condition] = 1);
        for inst in data.insts.iter().rev().map(|&inst| &func.insts[inst]) {
            match inst.results[..] {
                [result] if inst.op.is_pure() => pass_on(&mut demands, &mut late, result),
                _ => demand_arguments(func, inst, u64::MAX, |arg, bits| {
                    demands[arg] |= bits & func.ty(arg).mask();
                }),
            }
        }
        data.params.iter().for_each(|&param| pass_on(&mut demands, &mut late, param));
    }
    while let Some(value) = late.pop() {
        pass_on(&mut demands, &mut late, value);
    }
    demands
}

/// Gives `demand` each argument, with the bits of it that the `wanted` bits of the result depend on.
#[inline]
fn demand_arguments(
    func: &Function,
    inst: &InstData,
    wanted: u64,
    mut demand: impl FnMut(Value, u64),
) {
    const ALL: u64 = u64::MAX;
    let args = &inst.args[..];
    let [first, others] = match inst.op {
        Op::Binary(op) => match (op, func.as_const(args[1])) {
            (And, Some(mask)) => [wanted & mask, 0],
            (Or, Some(bits)) => [wanted & !bits, 0],
            (Shl, Some(amount)) => [wanted.unbounded_shr(amount as u32), 0],
            (ShrU, Some(amount)) => [wanted.unbounded_shl(amount as u32), 0],
            (ShrS, Some(amount)) => {
                let ty = func.ty(args[0]);
                let copies_sign = wanted > ty.mask().unbounded_shr(amount as u32);
                [wanted.unbounded_shl(amount as u32) | u64::from(copies_sign) << (ty.bits() - 1), 0]
            }
            (Add | Sub | Mul, _) => [fill_down(wanted); 2],
            (Shl, _) => [fill_down(wanted), ALL],
            (And | Or | Xor, _) => [wanted; 2],
            _ => [ALL; 2],
        },
        Op::Unary(Unary::Not | Unary::ZeroExtend | Unary::Low) => [wanted, 0],
        Op::Unary(Unary::SignExtend) => [wanted | u64::from(wanted >> 32 != 0) << 31, 0],
        Op::Unary(Unary::High) => [wanted << 32, 0],
        Op::Select => [ALL, wanted],
        Op::Pack => [wanted, wanted >> 32],
        Op::Store(access) => [ALL, low_bits(u32::from(access.bytes) * 8)],
        Op::Float(op) if op.kind == Kind::Convert(Format::F16) => [low_bits(16); 2],
        _ => [ALL; 2],
    };
    let mut bits = first;
    for &arg in args {
        demand(arg, std::mem::replace(&mut bits, others));
    }
}

/// Whether the `wanted` bits of the result, of which `fact` holds, are known.
fn is_constant(inst: &InstData, fact: Fact, wanted: u64) -> bool {
    inst.op.is_pure() && wanted & !fact.known() == 0
}

/// An earlier value that has the `wanted` bits of the result.
fn bypass(func: &Function, inst: &InstData, wanted: u64) -> Option<Value> {
    let (Op::Binary(op), &[a, b]) = (inst.op, &inst.args[..]) else { return None };
    let constant = func.as_const(b)?;
    match (op, func.producer(a)) {
        (And, _) => (wanted & !constant == 0).then_some(a),
        (Or | Xor, _) => (wanted & constant == 0).then_some(a),
        (ShrS, Some((Op::Binary(Shl), &[source, amount]))) if amount == b => {
            (wanted <= func.ty(a).mask().unbounded_shr(constant as u32)).then_some(source)
        }
        _ => None,
    }
}

/// Whether this is a 64-bit operation whose `wanted` bits depend on the low words alone.
fn fits_low_word(func: &Function, inst: &InstData, wanted: u64, small_shift: bool) -> bool {
    let reach = match inst.op {
        _ if func.ty(inst.results[0]) != Type::B64 => None,
        Op::Binary(Add | Sub | Mul | And | Or | Xor) | Op::Unary(Unary::Not) | Op::Select => {
            Some(0)
        }
        Op::Binary(Shl) if small_shift => Some(0),
        Op::Binary(ShrU | ShrS) => func.as_const(inst.args[1]),
        _ => None,
    };
    reach.is_some_and(|reach| u64::from(wanted.max(1).leading_zeros()) >= 32 + reach)
}

fn in_low_word(b: &mut Builder, inst: &InstData) -> Value {
    let low = |arg| if b.ty(arg) == Type::B64 { b.low(arg) } else { arg };
    let args = map_values(&inst.args, low);
    let result = b.value(inst.op, &args);
    b.zero_extend(result)
}

/// Passes only the low word of each B64 parameter whose high word is unused or known.
fn narrow_params(func: &mut Function, order: &[Block], demands: &Demands, facts: &Facts) -> bool {
    let mut replacements = Replacements::default();
    let mut narrowed = SecondaryMap::<Block, Vec<usize>>::new();
    for &block in order {
        if func.blocks[block].params.iter().all(|&param| func.ty(param) != Type::B64) {
            continue;
        }
        let mut b = Builder::new(func, block);
        let body = std::mem::take(&mut b.func.blocks[block].insts);
        for (index, param) in b.func.blocks[block].params.clone().into_iter().enumerate() {
            let high = match b.ty(param) {
                Type::B64 if demands[param] >> 32 == 0 => Some(HighWord::Constant(0)),
                Type::B64 => facts.get(param).high_word(),
                _ => None,
            };
            let Some(high) = high else { continue };
            let low = b.func.add_param(block, Type::B32);
            b.func.blocks[block].params.swap_remove(index);
            let whole = match high {
                HighWord::Constant(high) => b.pack(low, high),
                HighWord::Sign => b.sign_extend(low),
            };
            replacements.insert(param, whole);
            narrowed[block].push(index);
        }
        b.func.blocks[block].insts.extend_from_slice(&body);
    }
    if narrowed.is_empty() {
        return false;
    }
    for &block in order {
        let mut b = Builder::new(func, block);
        let mut terminator = std::mem::take(&mut b.func.blocks[block].terminator);
        for edge in terminator.edges_mut() {
            for &index in &narrowed[edge.block] {
                edge.args[index] = b.low(edge.args[index]);
            }
        }
        b.terminate(terminator);
    }
    replacements.apply(func);
    true
}
