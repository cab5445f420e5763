//! Runs one thread of a function by folding constants, so that two forms of it can be compared.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxBuildHasher;

use super::THREADS;
use super::generate::notable;
use crate::ir::memory::{Access, Space};
use crate::ir::{Def, Function, Input, Op, Special, Terminator, Type, Value, Var, fold};
use crate::passes::facts::Facts;

/// The bytes written to each space, which is named by its window.
pub type Memory = BTreeMap<(Option<u32>, u64), u8>;

/// What the thread leaves outside its local memory, with inputs drawn from `seed`.
///
/// Panics if a value contradicts [`Facts`], or an operation is one that the IR leaves undefined.
pub fn evaluate(func: &Function, seed: u64) -> Memory {
    let facts = Facts::new(func, THREADS);
    let mut values = SecondaryMap::<Value, u64>::new();
    let mut vars = SecondaryMap::<Var, u64>::new();
    let mut memory = Memory::new();
    let read = |values: &SecondaryMap<_, _>, value| match func.def(value) {
        Def::Const(bits) => bits,
        _ => values[value],
    };
    let write = |values: &mut SecondaryMap<_, _>, targets: &[Value], results: Vec<u64>| {
        for (&value, bits) in targets.iter().zip(results) {
            let ((low, high), (least, greatest)) = (facts.unsigned(value), facts.signed(value));
            assert!(
                bits & facts.zeros(value) == 0
                    && !bits & facts.ones(value) == 0
                    && (low..=high).contains(&bits)
                    && (least..=greatest).contains(&func.ty(value).signed(bits)),
                "{value} is {bits:#x}, against {:x?}, in\n{func}",
                facts.get(value)
            );
            values[value] = bits;
        }
    };
    let mut block = &func.blocks[func.entry];
    loop {
        for inst in block.insts.iter().map(|&inst| &func.insts[inst]) {
            let args: Vec<u64> = inst.args.iter().map(|&arg| read(&values, arg)).collect();
            let random = FxBuildHasher.hash_one((seed, inst.op));
            let results = match inst.op {
                Op::Input(Input::Param(_)) => vec![notable(Type::B32, random)],
                Op::Input(Input::ModuleData(_)) => vec![0x1000],
                Op::Special(Special::ThreadIndex) => vec![random % u64::from(THREADS)],
                Op::LocalAddress(object) => vec![u64::from(object.as_u32()) * 256],
                Op::GetVar(var) => vec![vars[var]],
                Op::SetVar(var) => {
                    vars[var] = args[0];
                    vec![]
                }
                Op::Load(access) => {
                    let mut words = vec![0; access.words()];
                    for (index, place) in places(access, args[0]).enumerate() {
                        let byte = memory.get(&place).copied().unwrap_or(0);
                        words[index / 4] |= u64::from(byte) << (index % 4 * 8);
                    }
                    words
                }
                Op::Store(access) => {
                    let bytes = args[1..].iter().flat_map(|&word| (word as u32).to_le_bytes());
                    memory.extend(places(access, args[0]).zip(bytes));
                    vec![]
                }
                op => {
                    let ty = func.ty(inst.args[0]);
                    let undefined =
                        matches!(op, Op::Binary(op) if fold::is_undefined(op, ty, args[1]));
                    assert!(!undefined, "{op} of {args:?} in\n{func}");
                    vec![fold::evaluate(op, ty, &args).unwrap()]
                }
            };
            write(&mut values, &inst.results, results);
        }
        let edge = match &block.terminator {
            Terminator::Jump(edge) => edge,
            Terminator::Branch { condition, edges } => {
                &edges[1 - read(&values, *condition) as usize]
            }
            Terminator::Exit | Terminator::Abort => break,
        };
        block = &func.blocks[edge.block];
        let args = edge.args.iter().map(|&arg| read(&values, arg)).collect();
        write(&mut values, &block.params, args);
    }
    memory.retain(|&(window, _), _| window != Space::Local.generic_window());
    memory
}

fn places(access: Access, address: u64) -> impl Iterator<Item = (Option<u32>, u64)> {
    assert_eq!(address % u64::from(access.bytes), 0, "{access} at {address:#x}");
    let high = Some((address >> 32) as u32);
    let windowed = Space::WINDOWED.iter().any(|space| space.generic_window() == high);
    let (window, start) = match access.space {
        Space::Generic if windowed => (high, address & u64::from(u32::MAX)),
        space => (space.generic_window(), address),
    };
    (start..).take(access.bytes.into()).map(move |address| (window, address))
}
