//! Lets a block's software float operations share one copy of each routine.
//!
//! Drivers inline every call, and a few hundred routines take them minutes to compile. So a stretch
//! of a block becomes a loop. Each trip does one such operation, and then the *piece* of code that
//! leads to the next. Values that outlive their piece wait in variables, which they take in turn.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::Device;
use crate::ir::float::{Estimate, FloatOp, Format, Kind, Mode, Rounding};
use crate::ir::{Block, Builder, Function, Inst, Op, Replacements, Type, Value, Values, Var, cfg};
use crate::passes::ssa;

/// A kernel may have this many copies, which run a little faster than the loop.
const AFFORDABLE_COPIES: usize = 16;
/// The least that a loop must save.
const MIN_SAVED_COPIES: usize = 2;

pub(super) fn run(func: &mut Function, device: Device) {
    let software = |func: &Function, inst: Inst| match func.insts[inst].op {
        Op::Float(op) => is_software(device, op).then_some(op),
        _ => None,
    };
    if func.reachable_insts().filter_map(|inst| software(func, inst)).count() <= AFFORDABLE_COPIES {
        return;
    }
    let order = cfg::reverse_postorder(func);
    let mut uses = SecondaryMap::<Value, usize>::new();
    for data in order.iter().map(|&block| &func.blocks[block]) {
        let args = data.insts.iter().flat_map(|&inst| func.insts[inst].args.iter().copied());
        args.chain(data.terminator.uses()).for_each(|value| uses[value] += 1);
    }

    let mut replacements = Replacements::default();
    for block in order {
        let insts = std::mem::take(&mut func.blocks[block].insts);
        let terminator = std::mem::take(&mut func.blocks[block].terminator);
        // What involves other threads stays out of the loops.
        let is_solitary =
            |inst: Inst| func.insts[inst].op.is_pure() || func.insts[inst].op.access().is_some();
        let stretches: Vec<_> = insts.chunk_by(|&a, &b| is_solitary(a) && is_solitary(b)).collect();
        let mut b = Builder::new(func, block);
        for stretch in stretches {
            let calls = stretch.iter().enumerate();
            let calls: Vec<_> =
                calls.filter_map(|(at, &it)| Some((at, software(b.func, it)?))).collect();
            let mut routines = Vec::new();
            for &(_, op) in &calls {
                if !routines.contains(&op) {
                    routines.push(op);
                }
            }
            if calls.len() < routines.len() + MIN_SAVED_COPIES {
                b.func.blocks[b.block].insts.extend(stretch);
                continue;
            }
            let (first, last) = (calls[0].0, calls[calls.len() - 1].0);
            b.func.blocks[b.block].insts.extend(&stretch[..first]);
            let pieces: Vec<_> = calls.windows(2).map(|it| &stretch[it[0].0..=it[1].0]).collect();
            Loop::new(b.func, &stretch[first..=last], &pieces, routines, &uses).build(
                &mut b,
                &pieces,
                &mut replacements,
            );
            b.func.blocks[b.block].insts.extend(&stretch[last + 1..]);
        }
        b.terminate(terminator);
    }
    replacements.apply(func);
    ssa::run(func);
}

/// Whether legalising an operation will call a routine in `shaders/`, on any branch.
fn is_software(device: Device, op: FloatOp) -> bool {
    let is_unfused = op.format == Format::F32 && !device.fast_math && !device.fuses(op.format);
    op.mode != Mode::Native
        && match op.kind {
            Kind::Mul | Kind::Fma | Kind::Div | Kind::Sqrt => is_unfused || !device.has(op.format),
            Kind::Add => !device.has(op.format) || (is_unfused && op.rounding != Rounding::Nearest),
            // These scale by products.
            Kind::Estimate(Estimate::Rcp | Estimate::Div | Estimate::QuickDiv) => is_unfused,
            Kind::Convert(from) => !device.has(from) || !device.has(op.format),
            _ => false,
        }
}

/// The variables of one loop.
struct Loop {
    routines: Vec<FloatOp>,
    /// The place in `routines` of the next operation, its operands, and then its result.
    choice: Var,
    operands: [[Var; 3]; 2],
    result: [Var; 2],
    homes: FxHashMap<Value, Var>,
    /// The values that code after the loop uses.
    escaping: Vec<Value>,
    variables: Vec<Var>,
}

fn width(ty: Type) -> usize {
    usize::from(ty == Type::B64)
}

impl Loop {
    /// Each piece starts with one operation and ends with the next.
    fn new(
        func: &mut Function,
        insts: &[Inst],
        pieces: &[&[Inst]],
        routines: Vec<FloatOp>,
        uses: &SecondaryMap<Value, usize>,
    ) -> Self {
        let mut inner_uses = FxHashMap::<Value, usize>::default();
        for &arg in insts.iter().flat_map(|&inst| &func.insts[inst].args) {
            *inner_uses.entry(arg).or_default() += 1;
        }
        let escapes = |value: &Value| inner_uses.get(value).copied().unwrap_or(0) < uses[*value];
        let results = insts.iter().flat_map(|&inst| &func.insts[inst].results);
        let escaping: Vec<_> = results.copied().filter(escapes).collect();
        let mut last_piece = FxHashMap::default();
        for (index, piece) in pieces.iter().enumerate() {
            last_piece.extend(
                piece[1..].iter().flat_map(|&it| &func.insts[it].args).map(|&it| (it, index)),
            );
        }
        last_piece.extend(escaping.iter().map(|&value| (value, pieces.len())));

        let first_variable = func.vars.len();
        let (mut homes, mut free) = (FxHashMap::default(), FxHashMap::<Type, Vec<Var>>::default());
        let mut freed_by = vec![Vec::new(); pieces.len() + 1];
        for (index, piece) in pieces.iter().enumerate() {
            for var in std::mem::take(&mut freed_by[index]) {
                free.entry(func.vars[var]).or_default().push(var);
            }
            for value in defined(func, piece) {
                if let Some(&last) = last_piece.get(&value).filter(|&&last| last > index) {
                    let ty = func.ty(value);
                    let var =
                        free.entry(ty).or_default().pop().unwrap_or_else(|| func.vars.push(ty));
                    homes.insert(value, var);
                    freed_by[last].push(var);
                }
            }
        }
        let types = [Type::B32, Type::B64];
        Self {
            choice: func.vars.push(Type::B32),
            operands: types.map(|ty| [ty; 3].map(|ty| func.vars.push(ty))),
            result: types.map(|ty| func.vars.push(ty)),
            variables: func.vars.keys().skip(first_variable).collect(),
            routines,
            homes,
            escaping,
        }
    }

    fn build(&self, b: &mut Builder, pieces: &[&[Inst]], replacements: &mut Replacements) {
        // Or the variables would be carried round any outer loop too.
        self.variables.iter().for_each(|&var| b.set(var, 0));
        let first = b.func.insts[pieces[0][0]].clone();
        b.span = first.span;
        self.request(b, first.op, &first.args);
        b.fold(pieces.len() as u32 + 1, &[], |b, trip, _| {
            let choice = b.get(self.choice);
            one_of(b, choice, self.routines.len(), |b, index| {
                let op = self.routines[index];
                let types = op.arg_types().iter().enumerate();
                let args: Values =
                    types.map(|(at, &ty)| b.get(self.operands[width(ty)][at])).collect();
                let result = b.float(op, &args);
                b.set(self.result[width(op.result_type())], result);
            });
            one_of(b, trip, pieces.len() + 1, |b, index| {
                pieces.get(index).into_iter().for_each(|piece| self.piece(b, piece));
            });
            Values::new()
        });
        for &value in &self.escaping {
            let var = self.homes.get(&value).copied().unwrap_or(self.result[width(b.ty(value))]);
            replacements.insert(value, b.get(var));
        }
    }

    fn request(&self, b: &mut Builder, op: Op, args: &[Value]) {
        let choice = self.routines.iter().position(|&routine| Op::Float(routine) == op);
        b.set(self.choice, choice.expect("a routine of this loop") as u32);
        for (at, &arg) in args.iter().enumerate() {
            b.set(self.operands[width(b.ty(arg))][at], arg);
        }
    }

    fn piece(&self, b: &mut Builder, piece: &[Inst]) {
        let answered = b.func.insts[piece[0]].results[0];
        let mut copies =
            FxHashMap::from_iter([(answered, b.get(self.result[width(b.ty(answered))]))]);
        for (at, &inst) in piece.iter().enumerate().skip(1) {
            let data = b.func.insts[inst].clone();
            let read = |arg: &Value| match (copies.get(arg), self.homes.get(arg)) {
                (Some(&copy), _) => copy,
                (None, Some(&home)) => b.get(home),
                (None, None) => *arg,
            };
            let args: Values = data.args.iter().map(read).collect();
            b.span = data.span;
            match at == piece.len() - 1 {
                true => self.request(b, data.op, &args),
                false => copies.extend(data.results.into_iter().zip(b.inst(data.op, &args))),
            }
        }
        // These come last, since a variable may pass straight from one value to the next.
        for value in defined(b.func, piece) {
            if let Some(&home) = self.homes.get(&value) {
                b.set(home, copies[&value]);
            }
        }
    }
}

/// The values that a piece has, apart from the result that it asks for.
fn defined(func: &Function, piece: &[Inst]) -> Values {
    piece[..piece.len() - 1].iter().flat_map(|&inst| &func.insts[inst].results).copied().collect()
}

/// Runs the arm of this number.
fn one_of(b: &mut Builder, number: Value, count: usize, mut arm: impl FnMut(&mut Builder, usize)) {
    let (arms, merge): (Vec<Block>, _) =
        ((0..count).map(|_| b.func.add_block()).collect(), b.func.add_block());
    b.switch(number, &arms);
    for (index, block) in arms.into_iter().enumerate() {
        b.block = block;
        arm(b, index);
        b.jump(merge);
    }
    b.block = merge;
}
