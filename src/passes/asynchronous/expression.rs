//! The arithmetic that gives a value, so that it can be worked out for another thread.

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::ir::{Binary, Builder, Def, Function, Inst, Op, Special, Type, Value, fold};

const MAX_INSTS: usize = 128;
const THREAD: Op = Op::Special(Special::ThreadIndex);

pub(super) struct Expression {
    value: Value,
    /// Definitions before uses.
    insts: Vec<Inst>,
    /// Whether it starts from nothing but the thread's index, constants and values at hand.
    pub is_complete: bool,
}

impl Expression {
    pub fn new(func: &Function, value: Value, is_at_hand: impl Fn(Value) -> bool) -> Self {
        let mut result = Self { value, insts: Vec::new(), is_complete: true };
        let mut seen = FxHashSet::default();
        let mut work = vec![(value, false)];
        while let Some((value, has_arguments)) = work.pop() {
            match func.def(value) {
                Def::Result(inst) if has_arguments => result.insts.push(inst),
                Def::Const(_) => {}
                _ if is_at_hand(value) || !seen.insert(value) => {}
                Def::Result(inst) if func.insts[inst].op.is_pure() && seen.len() <= MAX_INSTS => {
                    work.push((value, true));
                    work.extend(func.insts[inst].args.iter().map(|&arg| (arg, false)));
                }
                _ => result.is_complete = false,
            }
        }
        result
    }

    pub fn reads_thread(&self, func: &Function) -> bool {
        self.insts.iter().any(|&inst| func.insts[inst].op == THREAD)
    }

    /// The value in one thread, if its index settles that.
    pub fn evaluate(&self, func: &Function, thread: u32) -> Option<u64> {
        let mut known = FxHashMap::with_capacity_and_hasher(self.insts.len(), FxBuildHasher);
        let of = |known: &FxHashMap<Value, u64>, it| func.as_const(it).or(known.get(&it).copied());
        for inst in self.insts.iter().map(|&inst| &func.insts[inst]) {
            let args = || inst.args.iter().map(|&arg| of(&known, arg));
            let is_predicate = func.ty(inst.results[0]) == Type::Pred;
            let bits = match inst.op {
                THREAD => Some(thread.into()),
                Op::Binary(Binary::And) if args().any(|it| it == Some(0)) => Some(0),
                Op::Binary(Binary::Or) if is_predicate && args().any(|it| it == Some(1)) => Some(1),
                op => fold::evaluate_known(func, op, &inst.args, |arg| of(&known, arg)),
            };
            known.extend(bits.map(|bits| (inst.results[0], bits)));
        }
        of(&known, self.value)
    }

    /// Builds a complete expression again, as `thread` would have computed it.
    pub fn rebuild(&self, b: &mut Builder, thread: Value) -> Value {
        let mut copies = FxHashMap::default();
        let of = |copies: &FxHashMap<Value, Value>, value| *copies.get(&value).unwrap_or(&value);
        for &inst in &self.insts {
            let data = b.func.insts[inst].clone();
            let args: Vec<Value> = data.args.iter().map(|&arg| of(&copies, arg)).collect();
            match data.op {
                THREAD => copies.extend([(data.results[0], thread)]),
                op => copies.extend(data.results.into_iter().zip(b.inst(op, &args))),
            }
        }
        of(&copies, self.value)
    }
}
