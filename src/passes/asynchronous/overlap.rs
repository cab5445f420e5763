//! Keeps a loop's bulk loads in flight, in registers, while the block goes on with its work.
//!
//! The block loads the pieces and counts them on the mbarrier at once. It stores them when it waits
//! on that mbarrier, or else just before the same instruction loads again. Nothing can tell, as long
//! as the whole block makes every wait together.

use cranelift_entity::SecondaryMap;

use super::bulk::{self, PIECE_BYTES, Team, Transfer};
use super::copies::MAX_HELD_BYTES;
use crate::ir::asynchronous::{Async, Bulk, Request, Route};
use crate::ir::cfg::{Cfg, Loops};
use crate::ir::{Block, Builder, Function, Inst, Op, Terminator, Type, Value, Values, Var};
use crate::passes::branches::may_speculate;
use crate::passes::facts::split_addend;
use crate::passes::uniformity::{Group, Uniformity};
use crate::passes::{exits, ssa};
use crate::target::Target;

/// A CPU gains nothing, and is slow to compile the unrolled pieces.
const MAX_HELD_BYTES_ON_CPU: u32 = 2 * PIECE_BYTES;

/// A bulk load between its two halves.
struct InFlight<'a> {
    inst: Inst,
    bulk: Bulk,
    threads: u32,
    target: &'a Target,
    is_pending: Var,
    /// Those of the instruction's arguments that are not constants, each less a constant.
    args: Vec<Option<(Var, i64)>>,
    pieces_each: u32,
    words: Vec<Var>,
}

pub(super) fn run(func: &mut Function, threads: u32, target: &Target) {
    let is_unseen = |op| matches!(op, Op::Async(Async::Test | Async::Serving));
    let is_bulk = |op| matches!(op, Op::Request(Request::Bulk(_)));
    if func.peers > 1 || !func.any_op(is_bulk) || func.any_op(is_unseen) {
        return;
    }
    exits::unify(func);
    let cfg = Cfg::new(func);
    let uniformity = Uniformity::of(func, &cfg, threads, Group::Block);
    let (loops, mut held) = (Loops::new(&cfg), SecondaryMap::<Block, u32>::new());
    let budget = if target.has_wide_subgroups() { MAX_HELD_BYTES } else { MAX_HELD_BYTES_ON_CPU };
    let mut chosen = Vec::new();
    for &block in &cfg.order {
        for &inst in &func.blocks[block].insts {
            let args = &func.insts[inst].args;
            let is_together = || {
                uniformity.is_converged(block) && args.iter().all(|&it| uniformity.is_uniform(it))
            };
            match (func.insts[inst].op, loops.innermost(block)) {
                (Op::Async(Async::Await), _) if !is_together() => return,
                (Op::Request(Request::Bulk(bulk)), Some(header)) if bulk.route == Route::Load => {
                    let each =
                        bulk::known_pieces(func, bulk.extent, args).map(|it| it.div_ceil(threads));
                    let fits =
                        |&each: &u32| each > 0 && held[header] + each * PIECE_BYTES <= budget;
                    if let Some(each) = each.filter(fits) {
                        held[header] += each * PIECE_BYTES;
                        chosen.push((inst, bulk, each));
                    }
                }
                _ => {}
            }
        }
    }
    let start = |(inst, bulk, pieces_each)| {
        let args = func.insts[inst].args.clone().into_iter();
        let args = args
            .map(|arg| {
                let (_, addend) = split_addend(func, arg);
                func.as_const(arg).is_none().then(|| (func.vars.push(func.ty(arg)), addend))
            })
            .collect();
        let words = (0..pieces_each * PIECE_BYTES / 4).map(|_| func.vars.push(Type::B32)).collect();
        let is_pending = func.vars.push(Type::Pred);
        InFlight { inst, bulk, threads, target, is_pending, args, pieces_each, words }
    };
    let loads: Vec<InFlight> = chosen.into_iter().map(start).collect();
    let guards = flatten_arms(func, &cfg, |inst| loads.iter().any(|it| it.inst == inst));
    Builder::rewrite_effects(func, |b, inst, data| {
        if data.op == Op::Async(Async::Await) {
            loads.iter().for_each(|load| load.store_if_awaited(b, data.args[0]));
            b.span = data.span;
            // The scheduler would let a warp through the wait before the others had stored.
            if !loads.is_empty() {
                b.synchronize();
            }
        }
        loads.iter().find(|load| load.inst == inst)?.load(b, &data.args, guards[inst]);
        Some(Values::new())
    });
    ssa::run(func);
}

/// Removes each branch round nothing but loads, and gives those loads its condition. Behind a branch
/// a driver moves the loaded words to other registers, and so waits for them at once.
fn flatten_arms(
    func: &mut Function,
    cfg: &Cfg,
    is_load: impl Fn(Inst) -> bool,
) -> SecondaryMap<Inst, Option<Value>> {
    let mut guards = SecondaryMap::new();
    for &fork in &cfg.order {
        let Terminator::Branch { condition, edges: [arm, past] } =
            func.blocks[fork].terminator.clone()
        else {
            continue;
        };
        let (data, past) = (&func.blocks[arm.block], Terminator::Jump(past));
        let is_free = |&inst: &Inst| is_load(inst) || may_speculate(func.insts[inst].op);
        if (data.terminator == past && data.params.is_empty())
            && cfg.predecessors[arm.block][..] == [fork]
            && data.insts.iter().all(is_free)
            && data.insts.iter().any(|&inst| is_load(inst))
        {
            let insts = std::mem::take(&mut func.blocks[arm.block].insts);
            insts.iter().for_each(|&inst| guards[inst] = Some(condition));
            func.blocks[fork].insts.extend(insts);
            func.blocks[fork].terminator = past;
        }
    }
    guards
}

impl InFlight<'_> {
    fn load(&self, b: &mut Builder, args: &[Value], guard: Option<Value>) {
        b.func.note("copies", "bulk loads stay in flight until the block waits for them", b.span);
        let (is_pending, is_made) = (b.get(self.is_pending), guard.unwrap_or(b.pred(true)));
        b.if_then(is_pending, |b| self.store(b));
        let team = Team::block(b, self.threads);
        let transfer = Transfer::new(b, team, self.bulk, args, self.target);
        b.if_then(is_made, |b| {
            transfer.check(b);
            // One thread does this. At the end, its branch would make what is kept look divergent.
            transfer.complete(b, args[1]);
        });
        let mut pieces = transfer.batch(b, team.index, self.pieces_each, args[0]);
        pieces.iter_mut().for_each(|piece| piece.bytes = b.select(is_made, piece.bytes, 0));
        let words = transfer.fetch(b, &pieces);
        self.words.iter().zip(words).for_each(|(&var, word)| b.set(var, word));
        for (kept, &arg) in self.args.iter().zip(args) {
            if let &Some((var, addend)) = kept {
                let base = b.sub(arg, addend);
                b.set(var, base);
            }
        }
        b.set(self.is_pending, is_made);
    }

    fn args(&self, b: &mut Builder) -> Vec<Value> {
        let given = b.func.insts[self.inst].args.clone();
        let arg = |(kept, constant): (&Option<(Var, i64)>, Value)| {
            let Some((var, addend)) = *kept else { return constant };
            let base = b.get(var);
            b.add(base, addend)
        };
        self.args.iter().zip(given).map(arg).collect()
    }

    fn store(&self, b: &mut Builder) {
        b.span = b.func.insts[self.inst].span;
        let (team, args) = (Team::block(b, self.threads), self.args(b));
        let transfer = Transfer::new(b, team, self.bulk, &args, self.target);
        let pieces = transfer.batch(b, team.index, self.pieces_each, args[0]);
        let words: Vec<Value> = self.words.iter().map(|&var| b.get(var)).collect();
        transfer.deposit(b, &pieces, &words);
        b.set(self.is_pending, false);
    }

    fn store_if_awaited(&self, b: &mut Builder, barrier: Value) {
        let (is_pending, own) = (b.get(self.is_pending), self.args(b)[1]);
        let is_awaited = b.eq(own, barrier);
        let is_due = b.and(is_pending, is_awaited);
        b.if_then(is_due, |b| self.store(b));
    }
}
