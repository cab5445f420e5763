//! Checks the rules that the module documentation of [`crate::ir`] states.

use cranelift_entity::SecondaryMap;

use super::cfg::{Cfg, Dominators};
use super::{Binary, Block, Def, Function, Op, Type, Value};

/// Returns the first broken rule.
pub fn verify(func: &Function) -> Result<(), String> {
    let cfg = Cfg::new(func);
    let dominators = Dominators::new(&cfg);
    if !cfg.predecessors[func.entry].is_empty() || !func.blocks[func.entry].params.is_empty() {
        return Err("the entry block has predecessors or parameters".into());
    }
    let types = |values: &[Value]| values.iter().map(|&value| func.ty(value)).collect::<Vec<_>>();

    // A block's dominators come before it, so a value in scope has been seen already.
    let mut home = SecondaryMap::<Value, Option<Block>>::new();
    for &block in &cfg.order {
        let check_use = |home: &SecondaryMap<Value, Option<Block>>, value: Value| {
            let in_scope = matches!(func.def(value), Def::Const(_))
                || home[value].is_some_and(|home| dominators.dominates(home, block));
            in_scope.then_some(()).ok_or_else(|| format!("{value} is not in scope in {block}"))
        };
        let define = |home: &mut SecondaryMap<Value, Option<Block>>, value: Value, def: Def| {
            let fresh = home[value].replace(block).is_none() && func.def(value) == def;
            fresh.then_some(()).ok_or_else(|| format!("{value} is defined twice or misplaced"))
        };
        let data = &func.blocks[block];
        for &param in &data.params {
            define(&mut home, param, Def::Param(block))?;
        }
        for &inst in &data.insts {
            let (op, args) = (func.insts[inst].op, &func.insts[inst].args);
            args.iter().try_for_each(|&arg| check_use(&home, arg))?;
            let arithmetic = match op {
                Op::Binary(op) => !matches!(op, Binary::And | Binary::Or | Binary::Xor),
                _ => matches!(op, Op::Compare(_)),
            };
            if types(args) != *op.arg_types(func, args)
                || (arithmetic && func.ty(args[0]) == Type::Pred)
                || types(&func.insts[inst].results) != *op.result_types(func, args)
            {
                return Err(format!("{op} in {block} cannot take {args:?}: {:?}", types(args)));
            }
            for &result in &func.insts[inst].results {
                define(&mut home, result, Def::Result(inst))?;
            }
        }
        data.terminator.uses().try_for_each(|value| check_use(&home, value))?;
        if data.terminator.condition().is_some_and(|value| func.ty(value) != Type::Pred) {
            return Err(format!("{block} branches on something other than a predicate"));
        }
        for edge in data.terminator.edges() {
            if types(&edge.args) != types(&func.blocks[edge.block].params) {
                return Err(format!("{block} passes the wrong arguments to {}", edge.block));
            }
        }
    }
    Ok(())
}
