//! Keeps accumulators in registers through a loop that touches tensor memory only to add to them.
//!
//! Each warp loads its patch before the loop and stores it on the way out.

use rustc_hash::FxHashMap;

use super::patch::{Extent, MAX_SUMS, Patch, Warps};
use super::product::Chain;
use super::{is_access, work};
use crate::ir::asynchronous::Async;
use crate::ir::cfg;
use crate::ir::sync::WARP_SIZE;
use crate::ir::tensor::{Field, Multiply, Operands, Work};
use crate::ir::{Block, Builder, Function, Inst, Op, Type, Value, Values, Var};
use crate::passes::facts::split_addend;
use crate::passes::loop_exits::LoopExits;
use crate::passes::uniformity::{Group, Uniformity};

struct Accumulator {
    /// Its address is this value, from before the loop, plus a constant.
    base: Value,
    offset: i64,
    extent: Extent,
    /// Those of its first product, which give the shape.
    operands: Operands,
    products: Vec<Inst>,
}

struct Holding {
    accumulators: Vec<Accumulator>,
    /// The edges into the loop and out of it, as the blocks that they come from and go to.
    entry: (Vec<Block>, Block),
    exits: Vec<(Block, Block)>,
}

/// Returns the variables that hold the cells, for each product that has any.
pub(super) fn run(func: &mut Function, warps: Warps) -> FxHashMap<Inst, Vec<Var>> {
    let mut held = FxHashMap::default();
    for Holding { accumulators, entry, exits } in find(func, warps) {
        let mut new_vars = |it: &Accumulator| -> Vec<Var> {
            (0..it.extent.sums()).map(|_| func.vars.push(Type::B32)).collect()
        };
        let vars: Vec<_> = accumulators.iter().map(&mut new_vars).collect();
        let mut transfer = |from: &[Block], to: Block, loads: bool| {
            let block = cfg::split_edges(func, from, to);
            Builder::append(func, block, |b| {
                b.synchronize();
                for (accumulator, vars) in accumulators.iter().zip(&vars) {
                    accumulator.transfer(b, vars, loads);
                }
                b.synchronize();
            });
        };
        transfer(&entry.0, entry.1, true);
        exits.into_iter().for_each(|(from, to)| transfer(&[from], to, false));
        for (accumulator, vars) in accumulators.iter().zip(vars) {
            held.extend(accumulator.products.iter().map(|&inst| (inst, vars.clone())));
        }
    }
    held
}

pub(super) fn multiply(b: &mut Builder, chain: &Chain, vars: &[Var]) {
    b.func.note("matrix tier", "accumulators stay in registers through the loop", b.span);
    let operands = &chain.steps[0];
    let patch = own_patch(b, Extent::new(b.func, chain.warps, operands).0, operands);
    let cells: Values = vars.iter().map(|&var| b.get(var)).collect();
    let cells = chain.apply(b, &patch, &cells, chain.warps.are_native);
    vars.iter().zip(cells).for_each(|(&var, cell)| b.set(var, cell));
}

fn own_patch(b: &mut Builder, extent: Extent, operands: &Operands) -> Patch {
    let warp = b.warp();
    extent.patch(b, operands, warp)
}

impl Accumulator {
    fn transfer(&self, b: &mut Builder, vars: &[Var], loads: bool) {
        let (patch, address) =
            (own_patch(b, self.extent, &self.operands), b.add(self.base, self.offset));
        if loads {
            let cells = patch.load(b, address);
            vars.iter().zip(cells).for_each(|(&var, cell)| b.set(var, cell));
        } else {
            let cells: Values = vars.iter().map(|&var| b.get(var)).collect();
            patch.store(b, address, &cells);
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        let shape = |it: &Self| [Field::Rows, Field::Columns].map(|field| it.operands[field]);
        (self.base, self.offset, shape(self)) == (other.base, other.offset, shape(other))
    }

    fn lies_before(&self, func: &Function, other: &Self) -> bool {
        let columns = func.as_const(self.operands[Field::Columns]).unwrap_or_default() as i64;
        self.base == other.base && (columns..1 << 15).contains(&(other.offset - self.offset))
    }
}

/// The innermost loops that qualify, which so share no product.
fn find(func: &Function, warps: Warps) -> Vec<Holding> {
    // The scheduler's service may run in the middle of any loop.
    if func.any_op(|op| op == Op::Async(Async::Serving)) {
        return Vec::new();
    }
    let loops = LoopExits::new(func);
    let uniformity = Uniformity::of(func, &loops.cfg, warps.count * WARP_SIZE, Group::Block);
    let surviving = loops.cfg.surviving(func);
    let holding = |header: Block| {
        let accumulators = accumulators(&loops, header, warps)?;
        let is_outside = |&block: &Block| !loops.loops.contains(header, block);
        let leaving = |&from: &Block| {
            let targets = cfg::successors(func, from).filter(is_outside);
            targets.filter(|&to| surviving.contains(to)).map(move |to| (from, to))
        };
        let exits = loops.members[header].iter().flat_map(leaving).collect();
        let before = loops.cfg.predecessors[header].iter().copied().filter(is_outside).collect();
        let is_shared = accumulators.iter().all(|it| uniformity.is_uniform(it.base));
        (is_shared && uniformity.is_converged(header)).then_some(Holding {
            accumulators,
            entry: (before, header),
            exits,
        })
    };
    loops.headers().filter_map(holding).collect()
}

fn accumulators(loops: &LoopExits, header: Block, warps: Warps) -> Option<Vec<Accumulator>> {
    let func = loops.func;
    let mut found: Vec<Accumulator> = Vec::new();
    for &block in &loops.members[header] {
        for &inst in &func.blocks[block].insts {
            let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
            match work(op) {
                None if is_access(op) => return None,
                None | Some(Work::Commit) => continue,
                Some(Work::Multiply(Multiply {
                    is_a_shared: true,
                    is_sparse: false,
                    blocks: 0,
                    ..
                })) if loops.loops.innermost(block) == Some(header) => {}
                Some(_) => return None,
            }
            let operands = Operands::split(args).swap_remove(0);
            let (base, offset) = split_addend(func, operands[Field::D]);
            let (extent, patches) = Extent::new(func, warps, &operands);
            if patches? > warps.count || loops.is_inside(header, base) {
                return None;
            }
            let new = Accumulator { base, offset, extent, operands, products: vec![inst] };
            let is_apart =
                |it: &Accumulator| it.lies_before(func, &new) || new.lies_before(func, it);
            match found.iter().position(|it| !is_apart(it)) {
                Some(index) if found[index].is_same(&new) => found[index].products.push(inst),
                Some(_) => return None,
                None => found.push(new),
            }
            if found.iter().map(|it| it.extent.sums()).sum::<u32>() > MAX_SUMS {
                return None;
            }
        }
    }
    (!found.is_empty()).then_some(found)
}
