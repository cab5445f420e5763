//! Random functions, as lowering might make them: variables, any graph, and every kind of memory.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use smallvec::smallvec;

use crate::ir::Binary::{self, *};
use crate::ir::Type::{self, B32, B64, Pred};
use crate::ir::memory::{Access, ObjectLayout, Space};
use crate::ir::{Block, Builder, Compare, Edge, Function, Input, Op, Special, Unary, Value, Var};

const COMPARISONS: [Compare; 6] =
    [Compare::Eq, Compare::Ne, Compare::LtU, Compare::LtS, Compare::LeU, Compare::LeS];

/// A number drawn from `random`, usually one at which some rule changes its mind.
pub fn notable(ty: Type, random: u64) -> u64 {
    let random = Xoshiro256PlusPlus::seed_from_u64(random).random::<u64>();
    let power = 1_u64 << ((random >> 8) % u64::from(ty.bits()));
    let edge = [8, 16, 31, 32, 63][(random >> 16) as usize % 5];
    let bits = match random % 10 {
        0 | 1 => (random >> 8) % 5,
        2 => !((random >> 8) % 5),
        3 => power,
        4 => power - 1,
        5 => power.wrapping_neg(),
        6 | 7 => (1_u64 << edge).wrapping_sub((random >> 24) % 2),
        8 => (random >> 8) % 300,
        _ => random,
    };
    bits & ty.mask()
}

pub fn generate(seed: u64) -> Function {
    let mut func = Function::new(Default::default());
    let entry = func.entry;
    let mut b = Builder::new(&mut func, entry);
    let vars = [B32, B32, B32, B64, B64, Pred].map(|ty| b.var(ty)).to_vec();
    let (pointer, fuel) = (b.var(B64), b.var(B32));
    let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut g = Generator { b, rng, vars, pointer, recent: Vec::new(), outputs: 0 };
    for _ in 0..2 {
        g.b.func.locals.push(ObjectLayout { bytes: 32, align: 16 });
    }
    let first = g.generic_address();
    g.b.set(pointer, first);

    let blocks: Vec<Block> = (0..g.rng.random_range(2..9)).map(|_| g.b.func.add_block()).collect();
    for (index, &next) in blocks.iter().enumerate() {
        for _ in 0..g.rng.random_range(0..6) {
            g.statement(2);
        }
        let (target, mut condition) = (g.rng.random_range(0..blocks.len()), g.value(Pred, 2));
        if target < index {
            let spent = g.b.get(fuel);
            let spent = g.b.add(spent, 1);
            g.b.set(fuel, spent);
            let has_fuel = g.b.lt_u(spent, 12);
            condition = g.b.or(condition, index % 2 == 0);
            condition = g.b.and(condition, has_fuel);
        }
        g.b.branch(condition, blocks[target], next);
        g.b.block = next;
        g.recent.clear();
    }
    for var in g.vars.clone() {
        let value = g.b.get(var);
        g.output(value);
    }
    func
}

struct Generator<'f> {
    b: Builder<'f>,
    rng: Xoshiro256PlusPlus,
    vars: Vec<Var>,
    /// Holds a generic address with 32 bytes behind it.
    pointer: Var,
    /// Values in scope, so that expressions share parts.
    recent: Vec<Value>,
    outputs: u64,
}

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.rng).unwrap()
    }

    fn constant(&mut self, ty: Type) -> Value {
        self.b.func.constant(ty, notable(ty, self.rng.random()))
    }

    fn leaf(&mut self, ty: Type) -> Value {
        let recent: Vec<_> = self
            .recent
            .iter()
            .rev()
            .filter(|&&value| self.b.ty(value) == ty)
            .take(4)
            .copied()
            .collect();
        match (self.rng.random_range(0..8), ty) {
            (0..3, _) if !recent.is_empty() => self.pick(&recent),
            (3, B32) => self.b.special(Special::ThreadIndex),
            (3..6, B32) => self.b.input(Input::Param(self.rng.random_range(0..4) * 4)),
            (3..6, _) => self.operation(ty, 0),
            _ => {
                let vars: Vec<_> =
                    self.vars.iter().filter(|&&var| self.b.func.vars[var] == ty).copied().collect();
                let var = self.pick(&vars);
                self.b.get(var)
            }
        }
    }

    fn value(&mut self, ty: Type, depth: u32) -> Value {
        let value = if depth == 0 { self.leaf(ty) } else { self.operation(ty, depth - 1) };
        self.recent.push(value);
        value
    }

    fn operand(&mut self, ty: Type, depth: u32) -> Value {
        match self.rng.random_range(0..5) {
            0 | 1 => self.constant(ty),
            2 => self.value(ty, 0),
            _ => self.value(ty, depth),
        }
    }

    fn operation(&mut self, ty: Type, depth: u32) -> Value {
        let (op, args) = match (self.rng.random_range(0..12), ty) {
            (0, _) => {
                let condition = self.value(Pred, depth);
                (Op::Select, vec![condition, self.operand(ty, depth), self.operand(ty, depth)])
            }
            (1, _) => (Op::Unary(Unary::Not), vec![self.value(ty, depth)]),
            (2..9, Pred) => {
                let ty = self.pick(&[B32, B64]);
                let op = Op::Compare(self.pick(&COMPARISONS));
                (op, vec![self.operand(ty, depth), self.operand(ty, depth)])
            }
            (2 | 3, B32) => {
                (Op::Unary(self.pick(&[Unary::Low, Unary::High])), vec![self.value(B64, depth)])
            }
            (4, B32) => {
                let op = self.pick(&[Unary::CountOnes, Unary::LeadingZeros, Unary::ReverseBits]);
                (Op::Unary(op), vec![self.value(B32, depth)])
            }
            (2..5, B64) => {
                let op = self.pick(&[Unary::ZeroExtend, Unary::SignExtend]);
                (Op::Unary(op), vec![self.value(B32, depth)])
            }
            (5, B64) => (Op::Pack, vec![self.operand(B32, depth), self.operand(B32, depth)]),
            (_, Pred) => {
                let op = self.pick(&[And, Or, Xor]);
                (Op::Binary(op), vec![self.value(ty, depth), self.operand(ty, depth)])
            }
            _ => {
                let common = [Add, Add, Sub, Mul, And, And, Or, Xor, Shl, Shl, ShrU, ShrS];
                let rare = [DivU, DivS, RemU, RemS, MinU, MinS, MaxU, MaxS];
                let op =
                    if self.rng.random_bool(0.8) { self.pick(&common) } else { self.pick(&rare) };
                let a = if self.rng.random_bool(0.1) {
                    self.constant(ty)
                } else {
                    self.value(ty, depth)
                };
                (Op::Binary(op), vec![a, self.second_operand(op, ty, depth)])
            }
        };
        // The builder would fold some of what is there to try the passes.
        self.b.inst(op, &args)[0]
    }

    fn second_operand(&mut self, op: Binary, ty: Type, depth: u32) -> Value {
        if op.is_shift() {
            let amount = match self.pick(&[0, 0, 2, 16, 30, 32]) {
                0 => self.operand(B32, depth),
                amount => self.b.b32(amount),
            };
            return self.b.and(amount, ty.bits() - 1);
        }
        let value = self.operand(ty, depth);
        if !matches!(op, DivU | DivS | RemU | RemS) {
            return value;
        }
        let (nonzero, one) = (self.b.ne(value, 0), self.b.like(value, 1));
        self.b.select(nonzero, value, one)
    }

    fn statement(&mut self, depth: u32) {
        let (var, size) = (self.pick(&self.vars.clone()), self.rng.random_range(1..5));
        let ty = self.b.func.vars[var];
        match self.rng.random_range(0..12) {
            0 | 1 if depth > 0 => {
                let (condition, body, merge) =
                    (self.value(Pred, 1), self.b.func.add_block(), self.b.func.add_block());
                self.b.branch(condition, body, merge);
                self.nested(body, depth);
                self.b.jump(merge);
                self.b.block = merge;
            }
            2 if depth > 0 => self.counted_loop(depth),
            3 => {
                let address = self.generic_address();
                self.b.set(self.pointer, address);
            }
            4 | 5 => self.access(),
            6..9 => {
                let value = self.value(ty, size);
                self.output(value);
            }
            _ => {
                let value = self.operand(ty, size - 1);
                self.b.set(var, value);
            }
        }
    }

    fn nested(&mut self, block: Block, depth: u32) {
        let scope = self.recent.len();
        self.b.block = block;
        for _ in 0..self.rng.random_range(1..3) {
            self.statement(depth - 1);
        }
        self.recent.truncate(scope);
    }

    /// A loop whose test may never fail, beside a count that ends it in any case.
    fn counted_loop(&mut self, depth: u32) {
        let (ty, step) = (self.pick(&[B32, B32, B64]), self.pick(&[1, 1, -1, 3, 64, -64, 1 << 30]));
        let (start, follower, zero) = (self.operand(ty, 1), self.operand(B32, 0), self.b.b32(0));
        let near = self.b.add(start, i64::from(step) * self.rng.random_range(0..5));
        let options = [near, near, self.operand(ty, 1)];
        let limit = self.pick(&options);
        let (header, after) = (self.b.func.add_block(), self.b.func.add_block());
        let edge = |block, args: [Value; 3]| Edge { block, args: args.to_vec() };
        self.b.jump(edge(header, [start, follower, zero]));
        let [counter, follower, count] = [ty, B32, B32].map(|ty| self.b.func.add_param(header, ty));
        self.recent.extend([counter, follower]);
        self.nested(header, depth);
        self.output(follower);
        let next = [self.b.add(counter, step), self.b.add(follower, 16), self.b.add(count, 1)];
        let (op, tested) = (self.pick(&COMPARISONS), self.pick(&[counter, next[0]]));
        let args = self.pick(&[[tested, limit], [limit, tested]]);
        let (again, early) = (self.b.value(Op::Compare(op), &args), self.b.lt_u(count, 9));
        let again = self.b.and(again, early);
        self.b.branch(again, edge(header, next), after);
        self.b.block = after;
    }

    fn generic_address(&mut self) -> Value {
        let (space, low) = match self.rng.random_range(0..4) {
            0 => return self.b.input64(Input::ModuleData),
            1 => (Space::Shared, self.b.b32(self.rng.random_range(0..2) * 16)),
            _ => {
                let objects: Vec<_> = self.b.func.locals.keys().collect();
                let object = self.pick(&objects);
                (Space::Local, self.b.value(Op::LocalAddress(object), &[]))
            }
        };
        self.b.pack(low, space.generic_window().unwrap())
    }

    fn access(&mut self) {
        let base = if self.rng.random_bool(0.2) {
            self.b.get(self.pointer)
        } else {
            self.generic_address()
        };
        for _ in 0..self.rng.random_range(1..6) {
            let access = Access::weak(Space::Generic, self.pick(&[1, 2, 2, 4, 4, 8, 16]));
            let offset = self.rng.random_range(0..16) / access.bytes * access.bytes;
            let address = self.b.add(base, u32::from(offset));
            if self.rng.random_bool(0.7) {
                let words: Vec<_> = (0..access.words()).map(|_| self.operand(B32, 0)).collect();
                self.b.store(access, address, &words);
                continue;
            }
            let mut words = self.b.load(access, address);
            if let [low, high] = words[..] {
                words = smallvec![self.b.pack(low, high)];
            }
            self.recent.extend(words.clone());
            words.into_iter().for_each(|word| self.output(word));
        }
    }

    /// Stores some of a value's bits, at an address of their own.
    fn output(&mut self, value: Value) {
        let (bytes, words) = match (self.b.ty(value), self.rng.random_range(0..4)) {
            (Pred, _) => (1, vec![self.b.select32(value, 1, 0)]),
            (B32, _) => (self.pick(&[1, 2, 4, 4]), vec![value]),
            (B64, 0) => (4, vec![self.b.low(value)]),
            (B64, _) => (8, vec![self.b.low(value), self.b.high(value)]),
        };
        let start = self.outputs.next_multiple_of(bytes.into());
        self.outputs = start + u64::from(bytes);
        let address = self.b.b64(start);
        self.b.store(Access::weak(Space::Global, bytes), address, &words);
    }
}
