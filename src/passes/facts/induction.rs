//! Bounds on a loop's variables, from the comparisons that keep it going.

use smallvec::SmallVec;

use super::fact::{Fact, Sign, low_bits};
use super::transfer::{binary, ordering};
use super::{Facts, split_addend};
use crate::ir::cfg::{Cfg, Dominators};
use crate::ir::fold::opposite;
use crate::ir::{Binary, Block, Compare, Function, Op, Terminator, Unary, Value};

/// How many dominators of an edge are searched for guards.
const GUARD_DEPTH: usize = 16;

/// A comparison that holds whenever some edge is taken.
#[derive(Clone)]
pub struct Guard {
    op: Compare,
    pub args: [Value; 2],
    /// Each argument as a value plus a constant.
    sums: [(Value, i64); 2],
}

/// An edge, seen from the block that it leads to.
#[derive(Clone)]
pub struct Arrival<'f> {
    pub args: &'f [Value],
    pub is_back: bool,
    /// For a back edge, what was tested on the way round the loop.
    pub guards: SmallVec<[Guard; 1]>,
}

/// The guards of the edge with this index that leads from `latch` back to `header`.
pub fn guards(
    func: &Function,
    (cfg, dominators): (&Cfg, &Dominators),
    header: Block,
    (latch, edge): (Block, usize),
) -> SmallVec<[Guard; 1]> {
    let mut tests: SmallVec<[(Value, bool); 4]> = SmallVec::new();
    tests.extend(func.blocks[latch].terminator.condition().map(|condition| (condition, edge == 0)));
    let path = std::iter::successors(Some(latch), |&block| dominators.parent(block));
    for block in path.take_while(|&block| block != header).take(GUARD_DEPTH) {
        if let [from] = cfg.predecessors[block][..]
            && let Terminator::Branch { condition, edges } = &func.blocks[from].terminator
        {
            tests.push((*condition, edges[0].block == block));
        }
    }
    let mut guards = SmallVec::new();
    for _ in 0..2 * GUARD_DEPTH {
        let Some((condition, holds)) = tests.pop() else { break };
        match (func.producer(condition), holds) {
            (Some((Op::Compare(op), &[a, b])), true) => guards.push(Guard::new(func, op, [a, b])),
            (Some((Op::Compare(op), &[a, b])), false) => {
                guards.push(Guard::new(func, opposite(op), [b, a]));
            }
            (Some((Op::Unary(Unary::Not), &[a])), _) => tests.push((a, !holds)),
            (Some((Op::Binary(Binary::And), &[a, b])), true)
            | (Some((Op::Binary(Binary::Or), &[a, b])), false) => {
                tests.extend([(a, holds), (b, holds)]);
            }
            _ => {}
        }
    }
    guards
}

/// A header's parameter to which every back edge adds the same constant.
#[derive(Clone, Copy)]
pub struct Counter {
    pub step: i128,
}

impl Counter {
    pub fn find(func: &Function, param: Value, index: usize, arrivals: &[Arrival]) -> Option<Self> {
        let back = arrivals.iter().filter(|arrival| arrival.is_back);
        let mut nexts = back.map(|arrival| split_addend(func, arrival.args[index]));
        let (base, step) = nexts.next()?;
        (base == param && step != 0 && nexts.all(|next| next == (base, step)))
            .then_some(Self { step: step.into() })
    }

    /// What holds of the counter in a loop that goes back to its header at most `trips` times.
    pub fn fact(self, start: Fact, trips: i128) -> Fact {
        let fixed = low_bits(self.step.trailing_zeros());
        let mut fact = Fact::any(start.ty()).with_bits(start.zeros & fixed, start.ones & fixed);
        let travel = trips.checked_mul(self.step);
        if let Some(travel) = travel.filter(|travel| travel.unsigned_abs() <= u64::MAX.into()) {
            for sign in [Sign::Unsigned, Sign::Signed] {
                let (low, high) = start.range(sign);
                fact = fact.within((low + travel.min(0), high + travel.max(0)));
            }
        }
        fact.settle()
    }
}

impl Guard {
    fn new(func: &Function, op: Compare, args: [Value; 2]) -> Self {
        Self { op, args, sums: args.map(|arg| split_addend(func, arg)) }
    }

    /// Sharpens the fact of `value`, which crosses the guarded edge. Gives `None` if it cannot.
    pub fn refine(&self, facts: &Facts, func: &Function, value: Value, fact: Fact) -> Option<Fact> {
        let Some((sign, gap)) = ordering(self.op) else { return Some(fact) };
        let (base, addend) = split_addend(func, value);
        let [a, b] = self.args.map(|arg| facts.get(arg).range(sign));
        let allowed = [(a.0, a.1.min(b.1 - gap)), (b.0.max(a.0 + gap), b.1)];
        let mut sharper = fact;
        for ((tested, tested_addend), (low, high)) in self.sums.into_iter().zip(allowed) {
            if low > high {
                return None;
            } else if tested == base {
                let ahead = i128::from(addend) - i128::from(tested_addend);
                sharper = sharper.within((low + ahead, high + ahead));
            }
        }
        if sharper == fact { Some(fact) } else { sharper.tighten() }
    }

    /// The most times in a row that the guard can hold. `counter` gives the step, the first value
    /// where there is just one, and the first value's fact, of a counter of this loop.
    pub fn trips(
        &self,
        facts: &Facts,
        func: &Function,
        counter: impl Fn(Value) -> Option<(Counter, Option<Value>, Fact)>,
        is_invariant: impl Fn(Value) -> bool,
    ) -> Option<i128> {
        (0..2).find_map(|side| {
            let (param, addend) = self.sums[side];
            let (Counter { step }, start_value, start) = counter(param)?;
            let (ty, limit) = (start.ty(), self.args[1 - side]);
            let first = binary(Binary::Add, start, Fact::constant(ty, addend as u64)).settle();
            if let Some((sign, gap)) = ordering(self.op) {
                let (first, limit) = (first.range(sign), facts.get(limit).range(sign));
                let (last, room) = match (side, step > 0) {
                    (0, true) => (limit.1 - gap, limit.1 - gap - first.0),
                    (1, false) => (limit.0 + gap, first.1 - limit.0 - gap),
                    _ => return None,
                };
                let never_wraps = sign.holds(ty, (last + step, last + step));
                return never_wraps.then(|| (room.div_euclid(step.abs()) + 1).max(0));
            }
            if self.op != Compare::Ne || !is_invariant(limit) {
                return None;
            }
            let (end_base, end) = self.sums[1 - side];
            let [from, to] = match start_value.map(|value| split_addend(func, value)) {
                Some((base, start)) if base == end_base => {
                    [start.wrapping_add(addend), end].map(|at| Fact::constant(ty, at as u64))
                }
                _ => [first, facts.get(limit)],
            };
            let (from, to) = if step > 0 { (from, to) } else { (to, from) };
            let (distance, stride) =
                (binary(Binary::Sub, to, from).settle(), step.unsigned_abs() as u64);
            let lands = match distance.as_const() {
                Some(distance) => distance % stride == 0,
                None => stride.is_power_of_two() && distance.possible() & (stride - 1) == 0,
            };
            lands.then(|| (distance.unsigned.1 / stride).into())
        })
    }
}
