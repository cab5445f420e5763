//! The passes that [`super`] orders and those that they build on, on random and on chosen functions.

mod evaluate;
mod forms;
mod generate;

use crate::ir::cfg::Cfg;
use crate::ir::memory::Space;
use crate::ir::{Function, Op, fold, verify};
use crate::passes::{branches, locals, merge_accesses, optimize, reducible, simplify, spaces, ssa};
use evaluate::evaluate;

const THREADS: u32 = 256;

type Pass = (&'static str, fn(&mut Function));

/// Checks that each pass in turn leaves valid IR that stores the same bytes, and returns the results.
fn keeps_meaning(seeds: std::ops::Range<u64>, passes: &[Pass]) -> impl Iterator<Item = Function> {
    let outputs = |func: &Function| [0, 1, 2].map(|inputs| evaluate(func, inputs));
    seeds.map(move |seed| {
        let mut func = generate::generate(seed);
        let expected = outputs(&func);
        for (name, pass) in passes {
            let before = func.clone();
            pass(&mut func);
            assert_eq!(verify(&func), Ok(()), "{name}, seed {seed}:\n{func}");
            assert!(outputs(&func) == expected, "{name}, seed {seed}:\n{before}\nbecame\n{func}");
        }
        func
    })
}

fn assert_lowered(func: &Function) {
    assert!(reducible::is_reducible(func, &Cfg::new(func)), "{func}");
    for inst in func.reachable_insts().map(|inst| &func.insts[inst]) {
        assert!(!matches!(inst.op, Op::GetVar(_) | Op::SetVar(_)), "{func}");
        assert!(inst.op.access().is_none_or(|access| access.space != Space::Generic), "{func}");
    }
}

#[test]
fn optimising_keeps_the_meaning_of_random_functions() {
    let passes: [Pass; 4] = [
        ("ssa", ssa::run),
        ("reducible", reducible::run),
        ("promote", |func| optimize::promote(func, THREADS)),
        ("merge_accesses", |func| _ = merge_accesses::run(func, THREADS)),
    ];
    for func in keeps_meaning(0..300, &passes) {
        assert_lowered(&func);
        for inst in func.reachable_insts().map(|inst| &func.insts[inst]) {
            if let (Op::Binary(op), Some(b)) =
                (inst.op, inst.args.last().and_then(|&b| func.as_const(b)))
            {
                assert!(!fold::is_undefined(op, func.ty(inst.args[0]), b), "{func}");
            }
        }
    }
}

#[test]
fn passes_work_alone_on_unoptimised_functions() {
    let passes: [Pass; 7] = [
        ("ssa", ssa::run),
        ("spaces", spaces::run),
        ("locals", |func| _ = locals::run(func)),
        ("merge_accesses", |func| _ = merge_accesses::run(func, THREADS)),
        ("branches", |func| _ = branches::run(func)),
        ("simplify", |func| _ = simplify::run(func, THREADS)),
        ("reducible", reducible::run),
    ];
    keeps_meaning(1000..1100, &passes).for_each(|func| assert_lowered(&func));
}
