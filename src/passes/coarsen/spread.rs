//! How each value differs between the members of a team, and where they go their own ways.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::Team;
use crate::ir::cfg::{self, Cfg, Dominators};
use crate::ir::sync::Collective;
use crate::ir::{
    Binary, Block, Compare, Function, InstData, Op, Special, Terminator, Type, Unary, Value,
};
use crate::passes::facts::{Facts, Sign, fill_down, low_bits};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Spread {
    /// Member `k` has the first member's value plus `k * step`, wrapped. The first member's value
    /// ends in `zeros` clear bits.
    Step { step: u64, zeros: u32 },
    /// A test of the thread's place, on which nearly all teams agree.
    Mostly,
    #[default]
    Any,
}

use Spread::{Any, Mostly, Step};

impl Spread {
    const SAME: Self = Step { step: 0, zeros: 0 };

    pub fn is_same(self) -> bool {
        matches!(self, Step { step: 0, .. })
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Step { step, zeros }, Step { step: theirs, zeros: more }) if step == theirs => {
                Step { step, zeros: zeros.min(more) }
            }
            (Any, _) | (_, Any) | (Step { .. }, Step { .. }) => Any,
            _ => Mostly,
        }
    }
}

/// Blocks that the members run one after another, from a branch to where its ways meet.
pub struct Region {
    /// In reverse postorder.
    pub blocks: Vec<Block>,
    pub join: Block,
}

pub struct Spreads {
    pub team: Team,
    values: SecondaryMap<Value, Option<Spread>>,
    /// The region that each block's branch opens. Any other branch outside regions goes one way
    /// for the whole team, or is [`Mostly`] so and comes before the kernel's first effect.
    pub regions: SecondaryMap<Block, Option<std::rc::Rc<Region>>>,
    /// The blocks of all regions.
    pub apart: EntitySet<Block>,
}

struct Analysis<'a> {
    func: &'a Function,
    facts: &'a Facts,
    result: Spreads,
    changed: bool,
}

impl Spreads {
    /// Gives `None` where members would part for a loop that some run longer, or around a barrier.
    /// The function must have one exit.
    pub fn new(func: &Function, facts: &Facts, team: Team) -> Option<Self> {
        let cfg = Cfg::new(func);
        let exit = cfg.order.iter().find(|&&it| func.blocks[it].terminator == Terminator::Exit);
        let before = |block: Block| cfg.predecessors[block].iter().copied();
        let backward = cfg::reverse_postorder_from(exit.copied(), before);
        if backward.len() != cfg.order.len() {
            return None;
        }
        let postdominators = Dominators::of_graph(&backward, |it| cfg::successors(func, it));
        let has_effect = |block: Block, earlier| {
            let mut ops = func.blocks[block].insts.iter().map(|&inst| func.insts[inst].op);
            earlier | u32::from(ops.any(|op| !op.is_removable()))
        };
        let effects = cfg::propagate(func, &cfg, false, has_effect);

        let (values, regions, apart) = Default::default();
        let mut it =
            Analysis { func, facts, result: Self { team, values, regions, apart }, changed: true };
        for value in (0..func.value_count() as u32).map(Value::from_u32) {
            if func.as_const(value).is_some() {
                it.widen(value, Spread::SAME);
            }
        }
        while std::mem::take(&mut it.changed) {
            for &block in &cfg.order {
                it.visit(block);
                let parts = match func.blocks[block].terminator.condition().map(|c| it.result.of(c))
                {
                    Some(Mostly) => has_effect(block, effects[block]) != 0,
                    spread => spread == Some(Any),
                };
                if parts && !it.result.apart.contains(block) && it.result.regions[block].is_none() {
                    it.part(&cfg, block, postdominators.parent(block)?)?;
                }
            }
        }
        Some(it.result)
    }

    pub fn of(&self, value: Value) -> Spread {
        self.values[value].unwrap_or(Any)
    }
}

impl Analysis<'_> {
    fn widen(&mut self, value: Value, spread: Spread) {
        let ty = self.func.ty(value);
        let spread = match spread {
            Step { step, zeros } => {
                let known = self.facts.zeros(value).trailing_ones();
                Step { step: step & ty.mask(), zeros: zeros.max(known).min(ty.bits()) }
            }
            _ => spread,
        };
        let joined = Some(self.result.values[value].map_or(spread, |old| old.join(spread)));
        self.changed |= std::mem::replace(&mut self.result.values[value], joined) != joined;
    }

    fn visit(&mut self, block: Block) {
        let func = self.func;
        let is_apart = self.result.apart.contains(block);
        for inst in func.blocks[block].insts.iter().map(|&inst| &func.insts[inst]) {
            let spread = if is_apart { Any } else { self.of_results(inst) };
            inst.results.iter().for_each(|&result| self.widen(result, spread));
        }
        let has_parted = is_apart || self.result.regions[block].is_some();
        for edge in func.blocks[block].terminator.edges() {
            for (&param, &arg) in func.blocks[edge.block].params.iter().zip(&edge.args) {
                self.widen(param, if has_parted { Any } else { self.result.of(arg) });
            }
        }
    }

    fn part(&mut self, cfg: &Cfg, fork: Block, join: Block) -> Option<()> {
        let onward = |block| cfg::successors(self.func, block).filter(move |&next| next != join);
        let blocks = cfg::reverse_postorder_from(Some(fork), onward).split_off(1);
        let mut inside = EntitySet::new();
        inside.extend(blocks.iter().copied());
        let is_sound = |&block: &Block| {
            let mut ops = self.func.blocks[block].insts.iter().map(|&it| self.func.insts[it].op);
            cfg.predecessors[block].iter().all(|&from| from == fork || inside.contains(from))
                && !ops.any(|op| matches!(op, Op::Barrier(_)))
        };
        let repeats = cfg.predecessors[fork].iter().any(|&it| it == fork || inside.contains(it));
        if repeats || !blocks.iter().all(is_sound) {
            return None;
        }
        self.result.apart.extend(blocks.iter().copied());
        self.result.regions[fork] = Some(Region { blocks, join }.into());
        self.changed = true;
        Some(())
    }

    fn of_results(&self, inst: &InstData) -> Spread {
        let Team { size, distance } = self.result.team;
        let arg = |index: usize| self.result.of(inst.args[index]);
        match inst.op {
            Op::Special(Special::ThreadIndex) => {
                let zeros = if self.result.team.are_neighbours() { size.ilog2() } else { 0 };
                Step { step: distance.into(), zeros }
            }
            Op::Atomic(..) | Op::Collective(Collective::ActiveMask) => Any,
            _ if inst.args.iter().all(|&it| self.result.of(it).is_same()) => Spread::SAME,
            Op::Unary(Unary::Low) => arg(0),
            Op::Unary(Unary::Not) if arg(0) == Mostly => Mostly,
            Op::Unary(Unary::ZeroExtend) => self.as_number(inst.args[0], Sign::Unsigned),
            Op::Unary(Unary::SignExtend) => self.as_number(inst.args[0], Sign::Signed),
            Op::Select if arg(0).is_same() => arg(1).join(arg(2)),
            Op::Binary(_) if self.func.ty(inst.args[0]) == Type::Pred => arg(0).join(arg(1)),
            Op::Binary(op) => self.binary(op, inst.args[0], inst.args[1]).unwrap_or(Any),
            Op::Compare(op) => self.compare(op, inst.args[0], inst.args[1]).unwrap_or(Any),
            _ => Any,
        }
    }

    fn steps(&self, value: Value) -> Option<(u64, u32)> {
        match self.result.of(value) {
            Step { step, zeros } => Some((step, zeros)),
            _ => None,
        }
    }

    /// The bits in which members differ, if the first has them clear, so that no step carries.
    fn field(&self, value: Value) -> Option<u64> {
        let (step, zeros) = self.steps(value)?;
        let span = step.checked_mul((self.result.team.size - 1).into())?;
        let field = fill_down(span) & !low_bits(step.trailing_zeros());
        (field <= low_bits(zeros.min(self.func.ty(value).bits() - 1))).then_some(field)
    }

    /// The spread of a value's extension, which has steps only if the members' values do not wrap.
    fn as_number(&self, value: Value, sign: Sign) -> Spread {
        let Some((step, zeros)) = self.steps(value) else { return Any };
        let ty = self.func.ty(value);
        let (step, (least, greatest)) = (ty.signed(step), self.facts.get(value).range(sign));
        let span = i128::from(step).abs() * i128::from(self.result.team.size - 1);
        let is_exact = self.field(value).is_some() || greatest - least + span <= ty.mask().into();
        if is_exact { Step { step: step as u64, zeros } } else { Any }
    }

    fn binary(&self, op: Binary, a: Value, b: Value) -> Option<Spread> {
        let ((step, zeros), (other, other_zeros)) = (self.steps(a)?, self.steps(b)?);
        let is_sum = self.facts.get(a).possible() & self.facts.get(b).possible() == 0;
        let sum =
            |other: u64| Step { step: step.wrapping_add(other), zeros: zeros.min(other_zeros) };
        let constant = self.func.as_const(b);
        let amount = constant.filter(|&it| it < self.func.ty(a).bits().into()).map(|it| it as u32);
        Some(match op {
            Binary::Add => sum(other),
            Binary::Or | Binary::Xor if is_sum => sum(other),
            Binary::Sub => sum(other.wrapping_neg()),
            Binary::Mul => Step { step: step.wrapping_mul(constant?), zeros: zeros + other_zeros },
            Binary::Shl => Step { step: step << amount?, zeros: zeros + amount? },
            Binary::And if constant? <= low_bits(step.trailing_zeros()) => Spread::SAME,
            Binary::And if constant? & self.field(a)? == 0 => Spread::SAME,
            Binary::And if !constant? & self.field(a)? == 0 => Step { step, zeros },
            Binary::And
                if !constant? & self.func.ty(a).mask() <= low_bits(step.trailing_zeros()) =>
            {
                Step { step, zeros }
            }
            Binary::ShrU | Binary::ShrS => {
                let (amount, sign) =
                    (amount?, if op == Binary::ShrU { Sign::Unsigned } else { Sign::Signed });
                match self.as_number(a, sign) {
                    _ if self.field(a).is_some_and(|field| field >> amount == 0) => Spread::SAME,
                    Step { step, .. } if step.trailing_zeros() >= amount => Step {
                        step: (step.cast_signed() >> amount) as u64,
                        zeros: zeros.saturating_sub(amount),
                    },
                    _ => Any,
                }
            }
            _ => Any,
        })
    }

    fn compare(&self, op: Compare, a: Value, b: Value) -> Option<Spread> {
        self.steps(a).and(self.steps(b))?;
        // No team straddles a bound that is a multiple of its span, or that is one short of one.
        let clears = |bound: Value, value: Value, is_short: bool| {
            let known = match (is_short, self.steps(bound)) {
                (false, Some((0, zeros))) => zeros,
                (true, Some((0, _))) => self.facts.ones(bound).trailing_ones(),
                _ => return false,
            };
            self.field(value).is_some_and(|field| field <= low_bits(known))
        };
        let is_same = match op {
            Compare::LtU | Compare::LtS => clears(b, a, false) || clears(a, b, true),
            Compare::LeU | Compare::LeS => clears(b, a, true) || clears(a, b, false),
            Compare::Eq | Compare::Ne => false,
        };
        is_same.then_some(Spread::SAME).or(self.result.team.are_neighbours().then_some(Mostly))
    }
}
