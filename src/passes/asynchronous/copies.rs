//! Splits each `cp.async` into a load where it starts and a store as late as is worthwhile.
//!
//! The bytes wait in registers meanwhile, so the load's latency hides behind the kernel's own work.
//! A copy in a loop stores when a wait may need it, or else just before it starts again. Any other
//! stores at the next barrier or wait, or at the end of its block, after its neighbours have loaded.

use std::cell::OnceCell;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::ir::asynchronous::Async;
use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::memory::{Access, Space};
use crate::ir::{Block, Builder, Function, Inst, Op, Operand, Type, Value, Values, Var};
use crate::passes::facts::{Facts, split_addend};
use crate::passes::ssa;

/// The most bytes that a thread keeps in registers across a loop's trips.
pub(super) const MAX_HELD_BYTES: u32 = 256;

/// A copy between its load and its store.
struct InFlight {
    bytes: u8,
    is_pending: Var,
    /// The address, less a constant. Neighbouring copies then keep the same value.
    to: Var,
    offset: i64,
    /// The bytes that come from the source, if that may be some but not all.
    size: Option<Var>,
    words: Vec<Var>,
}

/// With `overlaps`, copies stay in flight across trips of their loops.
pub fn run(func: &mut Function, threads: u32, overlaps: bool) {
    if !func.any_op(is_copy_or_wait) {
        return;
    }
    let cfg = Cfg::new(func);
    let (loops, facts) = (Loops::new(&cfg), OnceCell::new());
    let mut copies = FxHashMap::default();
    // The copies that store just before each instruction.
    let mut stores = SecondaryMap::<Inst, Vec<Inst>>::new();
    let mut held = SecondaryMap::<Block, u32>::new();
    for &block in &cfg.order {
        let mut batch = Vec::new();
        for (index, inst) in func.blocks[block].insts.clone().into_iter().enumerate() {
            match func.insts[inst].op {
                Op::Async(Async::Copy { bytes }) => {
                    let facts = facts.get_or_init(|| Facts::new(func, threads));
                    copies.insert(inst, InFlight::new(func, facts, inst, bytes));
                    let header = loops.innermost(block).filter(|_| overlaps);
                    match header.filter(|&header| held[header] < MAX_HELD_BYTES) {
                        Some(header) => {
                            held[header] += u32::from(bytes);
                            for deadline in deadlines(func, block, index) {
                                stores[deadline].push(inst);
                            }
                        }
                        None => batch.push(inst),
                    }
                }
                Op::Async(Async::Commit) => {}
                op if op.is_pure() => {}
                _ => stores[inst].append(&mut batch),
            }
        }
        if !batch.is_empty() {
            let end = func.add_inst(Op::Async(Async::WaitAll), &[], func.span);
            func.blocks[block].insts.push(end);
            stores[end] = batch;
        }
    }
    Builder::rewrite_effects(func, |b, inst, data| {
        for copy in &stores[inst] {
            b.span = b.func.insts[*copy].span;
            copies[copy].store(b);
        }
        b.span = data.span;
        if let Some(copy) = copies.get(&inst) {
            copy.load(b, &data.args);
        }
        is_copy_or_wait(data.op).then(Values::new)
    });
    ssa::run(func);
}

fn is_copy_or_wait(op: Op) -> bool {
    matches!(
        op,
        Op::Async(Async::Copy { .. } | Async::Commit | Async::WaitGroups(_) | Async::WaitAll)
    )
}

/// The instructions that a copy must have stored by: the first on each path that may wait for it,
/// and the copy itself if a path comes back to it sooner.
fn deadlines(func: &Function, home: Block, index: usize) -> Vec<Inst> {
    let copy = func.blocks[home].insts[index];
    let mut found = Vec::new();
    // The most groups that may have been committed since the copy, at the start of each block.
    let mut ages = SecondaryMap::<Block, Option<u16>>::new();
    let mut work = vec![(home, index + 1, 0u16)];
    'paths: while let Some((block, start, mut age)) = work.pop() {
        for &inst in &func.blocks[block].insts[start..] {
            let is_due = match func.insts[inst].op {
                Op::Async(Async::Commit) => {
                    age = (age + 1).min(u16::from(u8::MAX) + 1);
                    false
                }
                Op::Async(Async::WaitGroups(pending)) => age > pending.into(),
                op => op == Op::Async(Async::WaitAll) || inst == copy,
            };
            if is_due {
                found.extend((!found.contains(&inst)).then_some(inst));
                continue 'paths;
            }
        }
        for next in cfg::successors(func, block) {
            if ages[next] < Some(age) {
                ages[next] = Some(age);
                work.push((next, 0, age));
            }
        }
    }
    found
}

impl InFlight {
    fn new(func: &mut Function, facts: &Facts, copy: Inst, bytes: u8) -> Self {
        let (_, offset) = split_addend(func, func.insts[copy].args[0]);
        let [is_pending, to] = [Type::Pred, Type::B32].map(|it| func.vars.push(it));
        let may_be_partial = !facts.zeros(func.insts[copy].args[2]) & u64::from(bytes - 1) != 0;
        let size = may_be_partial.then(|| func.vars.push(Type::B32));
        let words = (0..bytes / 4).map(|_| func.vars.push(Type::B32)).collect();
        Self { bytes, is_pending, to, offset, size, words }
    }

    /// An aligned piece that has one byte of an allocation lies wholly in its arena.
    fn load(&self, b: &mut Builder, args: &[Value]) {
        let (has_source, zero) = (b.ne(args[2], 0), b.b32(0));
        let words = b.if_else(
            has_source,
            |b| b.load(Access::weak(Space::Global, self.bytes), args[1]),
            |_| smallvec![zero; self.words.len()],
        );
        self.words.iter().zip(words).for_each(|(&var, word)| b.set(var, word));
        let to = b.sub(args[0], self.offset);
        b.set(self.to, to);
        self.size.into_iter().for_each(|size| b.set(size, args[2]));
        b.set(self.is_pending, true);
    }

    fn store(&self, b: &mut Builder) {
        let is_pending = b.get(self.is_pending);
        b.if_then(is_pending, |b| {
            let mut words: Values = self.words.iter().map(|&var| b.get(var)).collect();
            if let Some(size) = self.size.map(|size| b.get(size)) {
                let excess = b.and(size, self.bytes as u32 - 1);
                let is_partial = b.ne(excess, 0);
                words = b.if_else(is_partial, |b| fill_from(b, &words, size, 0), |_| words.clone());
            }
            let to = b.get(self.to);
            let to = b.add(to, self.offset);
            b.store(Access::weak(Space::Shared, self.bytes), to, &words);
        });
        b.set(self.is_pending, false);
        // Stale contents would keep their registers until the next load.
        self.words.iter().chain([&self.to]).chain(&self.size).for_each(|&var| b.set(var, 0));
    }
}

/// Keeps the first `size` bytes of `words`, and takes the others from the word `fill`.
pub(super) fn fill_from(
    b: &mut Builder,
    words: &[Value],
    size: Value,
    fill: impl Operand,
) -> Values {
    let (whole_words, bits, one) = (b.shr_u(size, 2), b.shl(size, 3), b.b32(1));
    let bits = b.and(bits, 31);
    let limit = b.shl(one, bits);
    let partial = b.sub(limit, 1);
    let keep = |(index, &word): (u32, &Value)| {
        let (is_whole, is_partial) = (b.gt_u(whole_words, index), b.eq(whole_words, index));
        let mask = b.select(is_partial, partial, 0);
        let mask = b.select32(is_whole, u32::MAX, mask);
        let difference = b.xor(word, fill);
        let kept = b.and(difference, mask);
        b.xor(kept, fill)
    };
    (0..).zip(words).map(keep).collect()
}
