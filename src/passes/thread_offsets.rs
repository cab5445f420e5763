//! Finds the few offsets that lie behind a matrix kernel's many shared addresses.
//!
//! Swizzles hide from algebra that most of a loop's fragments lie at constant distances from one
//! another. But the part of an address that depends on the thread's index alone can be tabulated,
//! and parts whose tables differ by a constant then share one register, set before the loop.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::ir::cfg::{Cfg, Loops};
use crate::ir::memory::Space;
use crate::ir::{Binary, Builder, Function, Inst, Op, Special, Value, Values, fold};

/// The most terms that are looked at in one address.
const MAX_TERMS: usize = 16;
/// The most values that are tabulated for one kernel.
const MAX_TABLES: usize = 1 << 14;

/// A value's bits in each thread.
type Table = Rc<[u64]>;

/// An address, as the sum of three parts.
struct Parts {
    /// The terms that depend on the thread's index and nothing else.
    own: Values,
    others: Values,
    /// The sum of `own` in each thread, less its least value, which is part of `constant`.
    offsets: Vec<u32>,
    least: u32,
    constant: u32,
}

pub fn run(func: &mut Function, threads: u32) {
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    let in_loops = cfg.order.iter().filter(|&&block| loops.innermost(block).is_some());
    let accesses = in_loops.flat_map(|&block| &func.blocks[block].insts);
    let accesses: Vec<Inst> = accesses
        .copied()
        .filter(|&inst| func.insts[inst].op.access().is_some_and(|it| it.space == Space::Shared))
        .collect();
    let mut tables = Tables { func, threads, known: FxHashMap::default() };
    let parts: Vec<_> = accesses
        .into_iter()
        .filter_map(|inst| Some((inst, tables.split(func.insts[inst].args[0])?)))
        .collect();

    let (entry, before) = (func.entry, func.add_block());
    func.entry = before;
    let mut b = Builder::new(func, before);
    let (mut registers, mut copies) = (FxHashMap::default(), FxHashMap::default());
    for (_, parts) in &parts {
        registers.entry(&parts.offsets).or_insert_with(|| offset(&mut b, parts, &mut copies));
    }
    b.jump(entry);

    let parts: FxHashMap<Inst, &Parts> = parts.iter().map(|(inst, parts)| (*inst, parts)).collect();
    Builder::rewrite_effects(func, |b, inst, _| {
        let parts = parts.get(&inst)?;
        let base =
            parts.others.iter().fold(registers[&parts.offsets], |sum, &term| b.add(sum, term));
        b.func.insts[inst].args[0] = b.add(base, parts.constant);
        None
    });
}

/// Builds the offset in a form whose bounds and alignment are plain to any analysis, and which no
/// driver will compute again in the loop.
fn offset(b: &mut Builder, parts: &Parts, copies: &mut FxHashMap<Value, Value>) -> Value {
    let start = b.b32(parts.least.wrapping_neg());
    let sum = parts.own.iter().fold(start, |sum, &term| {
        let term = copy(b, term, copies);
        b.add(sum, term)
    });
    let opaque = b.hidden(sum);
    let bounded = b.min_u(opaque, parts.offsets.iter().copied().max().unwrap_or(0));
    let bits = parts.offsets.iter().fold(0, |bits, offset| bits | offset);
    b.and(bounded, bits | bits.wrapping_neg())
}

/// Computes a tabulated value again, at the cursor.
fn copy(b: &mut Builder, goal: Value, copies: &mut FxHashMap<Value, Value>) -> Value {
    let mut work = vec![goal];
    while let Some(&value) = work.last() {
        let Some((op, args)) = b.func.producer(value).filter(|_| !copies.contains_key(&value))
        else {
            copies.entry(value).or_insert(value);
            work.pop();
            continue;
        };
        match args.iter().map(|arg| copies.get(arg).copied()).collect::<Option<Values>>() {
            Some(args) => _ = copies.insert(value, b.value(op, &args)),
            None => work.extend(args),
        }
    }
    copies[&goal]
}

struct Tables<'f> {
    func: &'f Function,
    threads: u32,
    /// `None` for a value that depends on more than the thread's index.
    known: FxHashMap<Value, Option<Table>>,
}

impl Tables<'_> {
    fn split(&mut self, address: Value) -> Option<Parts> {
        let (mut own, mut others, mut constant) = (Values::new(), Values::new(), 0u32);
        let (mut sums, mut work) = (vec![0u32; self.threads as usize], vec![address]);
        while let Some(term) = work.pop() {
            let has_room = own.len() + others.len() + work.len() < MAX_TERMS;
            match (self.func.as_const(term), self.of(term), self.func.producer(term)) {
                (Some(bits), ..) => constant = constant.wrapping_add(bits as u32),
                (_, Some(table), _) => {
                    sums.iter_mut()
                        .zip(&*table)
                        .for_each(|(sum, &it)| *sum = sum.wrapping_add(it as u32));
                    own.push(term);
                }
                (.., Some((Op::Binary(Binary::Add), terms))) if has_room => work.extend(terms),
                _ => others.push(term),
            }
        }
        let least =
            sums.iter().copied().min_by_key(|sum| sum.cast_signed()).filter(|_| !own.is_empty())?;
        others.sort();
        let offsets = sums.into_iter().map(|sum| sum.wrapping_sub(least)).collect();
        Some(Parts { own, others, offsets, least, constant: constant.wrapping_add(least) })
    }

    fn of(&mut self, goal: Value) -> Option<Table> {
        let mut work = vec![goal];
        while let Some(&value) = work.last() {
            let operation = self.func.producer(value).filter(|(op, _)| op.is_pure());
            let unknown =
                operation.and_then(|(_, args)| args.iter().find(|it| !self.known.contains_key(it)));
            match unknown {
                _ if self.known.contains_key(&value) => _ = work.pop(),
                Some(&arg) => work.push(arg),
                None => _ = self.known.insert(value, self.tabulate(value)),
            }
        }
        self.known[&goal].clone()
    }

    /// For a value whose operands have been seen.
    fn tabulate(&self, value: Value) -> Option<Table> {
        let threads = 0..u64::from(self.threads);
        if let Some(bits) = self.func.as_const(value) {
            return Some(threads.map(|_| bits).collect());
        }
        match self
            .func
            .producer(value)
            .filter(|(op, _)| op.is_pure() && self.known.len() < MAX_TABLES)?
        {
            (Op::Special(Special::ThreadIndex), _) => Some(threads.collect()),
            (Op::Binary(op), &[a, b]) => {
                let (ty, pairs) = (
                    self.func.ty(a),
                    self.known[&a].as_deref()?.iter().zip(self.known[&b].as_deref()?),
                );
                Some(pairs.map(|(&a, &b)| fold::binary(op, ty, a, b)).collect())
            }
            (op, args) => {
                let table = |arg| self.known[arg].as_deref();
                let tables: Vec<&[u64]> = args.iter().map(table).collect::<Option<_>>()?;
                let (ty, mut bits) = (self.func.ty(*args.first()?), vec![0; args.len()]);
                let evaluate = |thread| {
                    bits.iter_mut().zip(&tables).for_each(|(bits, it)| *bits = it[thread as usize]);
                    fold::evaluate(op, ty, &bits)
                };
                threads.map(evaluate).collect()
            }
        }
    }
}
