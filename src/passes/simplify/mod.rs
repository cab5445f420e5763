//! Folds constants, rewrites integer operations into simpler ones, and computes each value once.
//!
//! One walk down the dominator tree does all three, as in Briggs, Cooper and Simpson's "Value
//! Numbering". It leaves unused instructions behind, and these forms:
//!
//! - A commutative operation has its constant on the right, and `x - c` is `x + -c`.
//! - In an address, constant addends move outward and combine: `(base + variable) + constant`.
//! - A B64 whose high word is known is a B32 operation, extended or packed.
//! - No divisor is the constant zero, and no constant shift reaches the width.

mod arithmetic;
mod bits;
mod numbering;
mod predicates;
mod widths;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::numbering::{Computed, Key, Numbering};
use super::branches::may_speculate;
use super::facts::{Fact, Facts};
use crate::ir::cfg::{Cfg, Dominators};
use crate::ir::{
    Binary, Block, Function, Inst, InstData, Op, Operand, Replacements, Terminator, Type, Unary,
    Value, copy_values, fold,
};
use crate::syntax::Span;

/// How deeply the operations that rules make are themselves rewritten.
const MAX_DEPTH: u32 = 12;

/// Returns the facts of the new function's values.
pub fn run(func: &mut Function, threads: u32) -> Facts {
    let cfg = Cfg::new(func);
    let dominators = Dominators::new(&cfg);
    // This order also puts a block after those that reach it by forward edges.
    let mut order = cfg.order.clone();
    order.sort_unstable_by_key(|&block| dominators.preorder(block));
    let in_addresses = arithmetic::address_terms(func, &order);
    let size = order.iter().map(|&block| func.blocks[block].insts.len()).sum();
    let mut simplifier = Simplifier {
        facts: Facts::of_loops(func, threads, &cfg, &dominators),
        arrivals: func.block_table(SmallVec::new()),
        block: func.entry,
        span: func.span,
        func,
        dominators,
        replacements: Replacements::default(),
        numbering: Numbering::with_capacity(size),
        hoisted: FxHashSet::default(),
        tested: FxHashMap::default(),
        in_addresses,
        is_address: false,
        depth: 0,
    };
    let mut insts = Vec::new();
    for block in order {
        if simplifier.enter(&cfg, block) {
            insts.clear();
            insts.append(&mut simplifier.func.blocks[block].insts);
            insts.iter().for_each(|&inst| simplifier.visit(inst));
            simplifier.leave();
        }
    }
    let Simplifier { facts, hoisted, .. } = simplifier;
    for block in hoisted.iter().map(|&(block, _)| block).collect::<FxHashSet<_>>() {
        func.blocks[block].insts.retain(|&inst| !hoisted.contains(&(block, inst)));
    }
    facts
}

struct Simplifier<'f> {
    func: &'f mut Function,
    facts: Facts,
    dominators: Dominators,
    replacements: Replacements,
    numbering: Numbering,
    /// Instructions that have left a block, though it still lists them.
    hoisted: FxHashSet<(Block, Inst)>,
    /// Predicates that a branch has decided, for whatever a block dominates.
    tested: FxHashMap<Value, (Block, bool)>,
    /// The edges seen so far that can be taken, as their source and index.
    arrivals: SecondaryMap<Block, SmallVec<[(Block, usize); 2]>>,
    in_addresses: SecondaryMap<Value, bool>,
    block: Block,
    span: Span,
    /// Whether the current instruction computes part of an address.
    is_address: bool,
    depth: u32,
}

/// The walk.
impl Simplifier<'_> {
    /// Learns what the edges to a block imply, and returns whether any can be taken.
    fn enter(&mut self, cfg: &Cfg, block: Block) -> bool {
        self.block = block;
        let arrivals = std::mem::take(&mut self.arrivals[block]);
        let mut later = cfg.latches(block);
        let is_header = cfg.is_header(block);
        if arrivals.is_empty() && later.all(|from| self.dominators.dominates(block, from)) {
            return block == self.func.entry;
        }
        if let ([(from, edge)], false) = (&arrivals[..], is_header)
            && let Some(condition) = self.func.blocks[*from].terminator.condition()
        {
            self.tested.insert(condition, (block, *edge == 0));
        }
        for index in 0..self.func.blocks[block].params.len() {
            let param = self.func.blocks[block].params[index];
            let arg = |&(from, edge): &(Block, usize)| {
                self.func.blocks[from].terminator.edges()[edge].args[index]
            };
            if !is_header && arrivals.iter().all(|other| arg(other) == arg(&arrivals[0])) {
                self.replacements.insert(param, arg(&arrivals[0]));
                continue;
            }
            if !is_header
                && let Some(fact) = arrivals.iter().map(|it| self.fact(arg(it))).reduce(Fact::join)
            {
                self.facts.sharpen(param, fact);
            }
            if let Some(bits) = self.fact(param).as_const() {
                let constant = self.like(param, bits);
                self.replacements.insert(param, constant);
            }
        }
        true
    }

    fn visit(&mut self, inst: Inst) {
        let args = &mut copy_values(&self.func.insts[inst].args)[..];
        for (index, arg) in args.iter_mut().enumerate() {
            *arg = self.operand(*arg);
            self.func.insts[inst].args[index] = *arg;
        }
        self.number(inst, args);
    }

    /// Places an instruction that is to take these arguments, unless something else can stand for it.
    fn number(&mut self, inst: Inst, args: &[Value]) {
        let InstData { op, ref results, span, .. } = self.func.insts[inst];
        let only_result = if let [result] = results[..] { Some(result) } else { None };
        self.span = span;
        self.is_address = results.iter().any(|&result| self.in_addresses[result]);
        let key = Key::new(&op, args);
        let earlier = key.and_then(|key| self.find(op, key));
        // The rules that left the earlier instruction as it is would leave this one too.
        if let Some(result) = only_result
            && earlier.is_none_or(|earlier| self.is_address && !earlier.is_address)
        {
            let fact = self.facts.of_op(self.func, op, self.func.ty(result), args);
            self.facts.sharpen(result, fact);
            if op.is_pure()
                && let Some(simpler) = self.rewrite(op, args, self.fact(result))
            {
                return self.replacements.insert(result, simpler);
            }
        }
        if let Some(earlier) = earlier {
            let [old, new] = [inst, earlier.inst].map(|it| &self.func.insts[it].results);
            return old.iter().zip(new).for_each(|(&old, &new)| self.replacements.insert(old, new));
        }
        self.place(inst, key);
    }

    fn leave(&mut self) {
        let mut terminator = std::mem::take(&mut self.func.blocks[self.block].terminator);
        terminator.map_uses(|value| self.replacements.resolve(value));
        if let Terminator::Branch { condition, edges } = &mut terminator {
            if let Some(inverse) = self.as_unary(Unary::Not, *condition) {
                *condition = inverse;
                edges.swap(0, 1);
            }
            *condition = self.operand(*condition);
            if let Some(holds) = self.func.as_const(*condition) {
                terminator = Terminator::Jump(edges[usize::from(holds == 0)].clone());
            }
        }
        for (index, edge) in terminator.edges().iter().enumerate() {
            self.arrivals[edge.block].push((self.block, index));
        }
        self.func.blocks[self.block].terminator = terminator;
    }

    /// What stands for `value` in the current block.
    fn operand(&mut self, value: Value) -> Value {
        let value = self.replacements.resolve(value);
        if self.func.ty(value) == Type::Pred
            && let Some(&(scope, holds)) = self.tested.get(&value)
            && self.dominators.dominates(scope, self.block)
        {
            return self.like(value, holds);
        }
        value
    }

    /// An earlier instruction that gives the same results here.
    fn find(&mut self, op: Op, key: Key) -> Option<Computed> {
        let computed = self.numbering.get_mut(self.func, key)?;
        let Computed { block: home, inst, .. } = *computed;
        if home != self.block && !self.dominators.dominates(home, self.block) {
            // Guarded instructions in a row repeat the work on their address, and drivers leave that.
            computed.block = self.dominators.parent(home).filter(|&fork| {
                self.dominators.dominates(fork, self.block)
                    && is_guarded_arm(self.func, fork, home)
                    && may_speculate(op)
            })?;
            self.func.blocks[computed.block].insts.push(inst);
            self.hoisted.insert((home, inst));
        }
        Some(*computed)
    }

    fn place(&mut self, inst: Inst, key: Option<Key>) {
        self.func.blocks[self.block].insts.push(inst);
        if let Some(key) = key {
            let computed = Computed { block: self.block, inst, is_address: self.is_address };
            self.numbering.insert(self.func, key, computed);
        }
    }

    /// The simplest form of a pure operation, computed here unless it is at hand.
    fn emit(&mut self, op: Op, args: &[Value]) -> Value {
        let key = Key::new(&op, args);
        if let Some(earlier) = key.and_then(|key| self.find(op, key)) {
            return self.func.insts[earlier.inst].results[0];
        }
        let fact = self.facts.of_op(self.func, op, op.result_types(self.func, args)[0], args);
        self.rewrite(op, args, fact).unwrap_or_else(|| {
            let inst = self.func.add_inst(op, args, self.span);
            self.facts.push(fact);
            self.place(inst, key);
            self.func.insts[inst].results[0]
        })
    }

    /// A simpler value that equals the operation's result, of which `fact` holds.
    fn rewrite(&mut self, op: Op, args: &[Value], fact: Fact) -> Option<Value> {
        if let Some(bits) = self.fold(op, args).or(fact.as_const()) {
            return Some(self.constant(fact.ty(), bits));
        }
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let simpler = match (op, args) {
            (Op::Unary(Unary::Not), &[a]) => self.simplify_not(a),
            (Op::Unary(op), &[a]) => self.simplify_resize(op, a),
            (Op::Binary(op), &[a, b]) => self.simplify_binary(op, a, b),
            (Op::Compare(op), &[a, b]) => self.simplify_compare(op, a, b),
            (Op::Select, &[condition, a, b]) => self.simplify_select(condition, a, b),
            (Op::Pack, &[low, high]) => self.simplify_pack(low, high),
            _ => None,
        };
        let simpler = simpler.or_else(|| self.narrow(op, args, fact));
        self.depth -= 1;
        simpler
    }

    fn fold(&self, op: Op, args: &[Value]) -> Option<u64> {
        if let Op::Binary(op) = op
            && fold::is_undefined(op, self.func.ty(args[0]), self.func.as_const(args[1])?)
        {
            return Some(0);
        }
        fold::evaluate_known(self.func, op, args, |arg| self.func.as_const(arg))
    }

    fn simplify_binary(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        use Binary::*;
        if Op::Binary(op).commutes() && self.func.as_const(a).is_some() {
            return Some(self.binary(op, b, a));
        }
        if let (Some((condition, arms)), Some(_)) = (self.as_choice(a), self.func.as_const(b)) {
            let [then, otherwise] = arms.map(|arm| self.binary(op, arm, b));
            return Some(self.emit(Op::Select, &[condition, then, otherwise]));
        }
        match op {
            Add => self.simplify_add(a, b),
            Sub => self.simplify_sub(a, b),
            Mul => self.simplify_mul(a, b),
            DivU | DivS | RemU | RemS => self.simplify_division(op, a, b),
            MinU | MinS | MaxU | MaxS => self.simplify_extreme(op, a, b),
            And | Or | Xor => self.simplify_logic(op, a, b),
            Shl | ShrU | ShrS => self.simplify_shift(op, a, self.func.as_const(b)? as u32),
        }
    }
}

/// What rules match and build with.
impl Simplifier<'_> {
    fn fact(&self, value: Value) -> Fact {
        self.facts.get(value)
    }

    fn constant(&mut self, ty: Type, operand: impl Operand) -> Value {
        let value = operand.value(self.func, ty);
        self.facts.update(self.func);
        value
    }

    fn like(&mut self, model: Value, operand: impl Operand) -> Value {
        self.constant(self.func.ty(model), operand)
    }

    fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.emit(Op::Unary(op), &[a])
    }

    fn binary(&mut self, op: Binary, a: Value, b: impl Operand) -> Value {
        let b = if op.is_shift() { self.constant(Type::B32, b) } else { self.like(a, b) };
        self.emit(Op::Binary(op), &[a, b])
    }

    fn as_unary(&self, op: Unary, value: Value) -> Option<Value> {
        let (Op::Unary(found), &[a]) = self.func.producer(value)? else { return None };
        (found == op).then_some(a)
    }

    fn as_binary(&self, op: Binary, value: Value) -> Option<(Value, Value)> {
        let (Op::Binary(found), &[a, b]) = self.func.producer(value)? else { return None };
        (found == op).then_some((a, b))
    }

    /// `value` as `op` of something and a constant.
    fn with_const(&self, op: Binary, value: Value) -> Option<(Value, u64)> {
        let (a, b) = self.as_binary(op, value)?;
        Some((a, self.func.as_const(b)?))
    }

    /// `value` as a commutative `op` of `known` and something, which is returned.
    fn other_argument(&self, op: Binary, value: Value, known: Value) -> Option<Value> {
        let (a, b) = self.as_binary(op, value)?;
        (a == known).then_some(b).or((b == known).then_some(a))
    }

    /// `value` as a selection between constants.
    fn as_choice(&self, value: Value) -> Option<(Value, [Value; 2])> {
        let (Op::Select, &[condition, a, b]) = self.func.producer(value)? else { return None };
        self.func.as_const(a).and(self.func.as_const(b)).map(|_| (condition, [a, b]))
    }
}

/// Whether `fork` either runs `arm` or skips it. Both are then in the same loop.
fn is_guarded_arm(func: &Function, fork: Block, arm: Block) -> bool {
    match (func.blocks[fork].terminator.edges(), func.blocks[arm].terminator.edges()) {
        ([a, b], [onward]) => {
            [(arm, onward.block), (onward.block, arm)].contains(&(a.block, b.block))
        }
        _ => false,
    }
}
