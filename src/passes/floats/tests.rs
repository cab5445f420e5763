//! What the common operations cost. `tests/suite/floats` checks their results.

use super::*;
use crate::ir::float::Format::F32;
use crate::ir::float::{Estimate, Relation};
use crate::ir::memory::{Access, Space};
use crate::ir::{Input, InstData, verify};
use crate::syntax::Span;
use crate::target::{Finishing, Floats};

fn capable() -> Target {
    let floats = Floats {
        f32_subnormals: true,
        f32_fused_fma: true,
        f32_flushes: true,
        exact_f16_conversions: true,
        exact_min_max: true,
        ..Floats::default()
    };
    let finishing = Finishing {
        denorm_preserve: [true; 3],
        special_value_preserve: [true; 3],
        ..Finishing::default()
    };
    Target { floats, finishing: Some(finishing), ..Target::generic() }
}

fn function(build: impl FnOnce(&mut Builder, [Value; 3])) -> Function {
    let mut func = Function::new(Span::default());
    let entry = func.entry;
    let mut b = Builder::new(&mut func, entry);
    let params = [0, 4, 8].map(|offset| b.input(Input::Param(offset)));
    build(&mut b, params);
    func
}

fn ops(func: &Function) -> Vec<Op> {
    let ops = func.reachable_insts().map(|inst| func.insts[inst].op);
    ops.filter(|op| !matches!(op, Op::Input(Input::Param(_)))).collect()
}

fn legalized(target: &Target, build: impl FnOnce(&mut Builder, [Value; 3])) -> Function {
    let mut func = function(build);
    let target = choose_subnormal_mode(&func, target);
    legalize(&mut func, &target, &Options::default());
    verify(&func).unwrap();
    func
}

#[test]
fn everyday_operations_are_one_instruction() {
    let everyday = [Kind::Add, Kind::Mul, Kind::Fma, Kind::Compare(Relation::Lt)];
    let others = [Kind::Max, Kind::Integral, Kind::Convert(Format::F16)];
    for op in everyday.into_iter().chain(others).map(|kind| F32.op(kind)) {
        let func = legalized(&capable(), |b, x| _ = b.float(op, &x[..op.arg_types().len()]));
        assert_eq!(ops(&func), [Op::Float(op.native())]);
    }
}

#[test]
fn a_negation_reaches_its_user_as_a_modifier() {
    let func = legalized(&capable(), |b, [x, y, _]| {
        let negated = b.float(F32.op(Kind::Neg), &[y]);
        b.float(F32.op(Kind::Add), &[x, negated]);
    });
    assert!(ops(&func).ends_with(&[Kind::Neg, Kind::Add].map(|it| Op::Float(F32.op(it).native()))));
}

#[test]
fn a_kernel_that_always_flushes_uses_the_flushing_mode() {
    let op = F32.op(Kind::Fma).flushing_if(true);
    let func = legalized(&capable(), |b, x| _ = b.float(op, &x));
    assert_eq!(ops(&func), [Op::Float(op.native())]);
}

#[test]
fn a_sum_with_a_constant_needs_no_care_for_subnormals() {
    let mut flushing = capable();
    flushing.floats.f32_subnormals = false;
    let func = legalized(&flushing, |b, [x, ..]| {
        let epsilon = b.b32(1e-5f32.to_bits());
        let sum = b.float(F32.op(Kind::Add), &[x, epsilon]);
        b.float(F32.op(Kind::Estimate(Estimate::Rsqrt)), &[sum]);
    });
    assert_eq!(ops(&func).len(), 2);
}

#[test]
fn the_directed_fma_of_expf_has_no_branch() {
    let func = legalized(&capable(), |b, [x, ..]| {
        let [scale, half, range, rounder] =
            [0.0057, 0.5, 252.0, 12_582_913f32].map(|it| b.b32(it.to_bits()));
        let place = b.float(F32.op(Kind::Fma), &[x, scale, half]);
        let place = b.float(F32.op(Kind::Saturate), &[place]);
        b.float(F32.op(Kind::Fma).rounded(Rounding::Down), &[place, range, rounder]);
    });
    assert_eq!(func.blocks.len(), 1);
}

#[test]
fn a_chain_needs_no_guard_of_its_own_where_the_driver_keeps_fmas() {
    let guards_of_a_chain = |keeps_fma_chains| {
        let floats = Floats { keeps_fma_chains, ..capable().floats };
        let func = legalized(&Target { finishing: None, floats, ..capable() }, |b, [x, y, z]| {
            let product = b.float(F32.op(Kind::Mul), &[x, y]);
            let sum = b.float(F32.op(Kind::Add), &[product, z]);
            (0..3).fold(sum, |sum, _| b.float(F32.op(Kind::Fma), &[x, y, sum]));
        });
        let hides_variable = |inst: &InstData| {
            inst.op == Op::Binary(Binary::Xor) && func.as_const(inst.args[0]).is_none()
        };
        func.reachable_insts().filter(|&inst| hides_variable(&func.insts[inst])).count()
    };
    assert_eq!([true, false].map(guards_of_a_chain), [0, 4]);
}

#[test]
fn a_loop_tests_its_factors_for_subnormals_but_not_its_sums() {
    let mut func = function(|b, [x, y, _]| {
        let zeros = [b.b32(0); 4];
        let sums = b.fold(8, &zeros, |b, _, sums| {
            sums.iter().map(|&sum| b.float(F32.op(Kind::Fma), &[x, y, sum])).collect()
        });
        b.store(Access::weak(Space::Shared, 16), zeros[0], &sums);
    });
    let target = Target::generic();
    speculate::run(&mut func, Device { target: &target, fast_math: false });
    verify(&func).unwrap();
    let count = |wanted: Op| ops(&func).into_iter().filter(|&op| op == wanted).count();
    assert_eq!(count(Op::Float(F32.op(Kind::Fma).native())), 4);
    assert_eq!(count(Op::Binary(Binary::Shl)), 2);
}

#[test]
fn a_product_is_fused_only_if_nothing_else_needs_it() {
    let fusable = |kind| FloatOp { fusable: true, ..F32.op(kind) };
    for (other_use, fmas) in [(fusable(Kind::Add), 2), (F32.op(Kind::Add), 0)] {
        let mut func = function(|b, [x, y, z]| {
            let product = b.float(fusable(Kind::Mul), &[x, y]);
            b.float(fusable(Kind::Add), &[z, product]);
            b.float(other_use, &[product, x]);
        });
        contract(&mut func);
        let is_fma = |op: &Op| *op == Op::Float(F32.op(Kind::Fma));
        assert_eq!(ops(&func).into_iter().filter(is_fma).count(), fmas);
    }
}

#[test]
fn a_repeated_long_sequence_is_written_out_once_and_then_called() {
    let widen = F32.op(Kind::Convert(Format::F16));
    let widen_all = |b: &mut Builder, x: [Value; 3]| _ = x.map(|half| b.float(widen, &[half]));
    let func = legalized(&Target::generic(), widen_all);
    assert_eq!(ops(&func).iter().filter(|op| matches!(op, Op::Invoke(_))).count(), 2);
    assert_eq!(func.subroutines.len(), 1);
    assert!(legalized(&capable(), widen_all).subroutines.is_empty());
}
