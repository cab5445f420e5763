//! The forms and facts that later passes rely on.

use smallvec::smallvec;

use super::THREADS;
use crate::ir::memory::{Access, ObjectLayout, Space};
use crate::ir::sync::Barrier;
use crate::ir::{
    Binary, Builder, Def, Function, Input, Inst, Op, Special, Type, Value, cfg, verify,
};
use crate::passes::facts::Facts;
use crate::passes::{merge_accesses, optimize, spaces, ssa};

fn build<T>(body: impl FnOnce(&mut Builder) -> T) -> (Function, T) {
    let mut func = Function::new(Default::default());
    let entry = func.entry;
    let result = body(&mut Builder::new(&mut func, entry));
    (func, result)
}

fn optimised(body: impl FnOnce(&mut Builder)) -> Function {
    let (mut func, ()) = build(body);
    ssa::run(&mut func);
    optimize::promote(&mut func, THREADS);
    assert_eq!(verify(&func), Ok(()));
    func
}

fn expression(func: &Function, value: Value) -> String {
    match (func.def(value), func.producer(value)) {
        (Def::Const(bits), _) => func.ty(value).signed(bits).to_string(),
        (_, Some((Op::Input(Input::Param(offset)), _))) => format!("p{}", offset / 4),
        (_, Some((Op::Special(_), _))) => "thread".into(),
        (_, Some((op, args))) => call(func, op, args),
        (_, None) => format!("{:?}", func.ty(value)),
    }
}

fn call(func: &Function, op: Op, args: &[Value]) -> String {
    let args: Vec<_> = args.iter().map(|&arg| expression(func, arg)).collect();
    match (op, op.access()) {
        (Op::Store(_), Some(access)) => {
            format!("{:?}{}({})", access.space, access.bytes, args.join(", "))
        }
        (_, Some(access)) => format!("{:?}{}[{}]", access.space, access.bytes, args[0]),
        _ => format!("{op}({})", args.join(", ")),
    }
}

/// Each store, with its arguments written out as far as block parameters, which show their type.
fn stores(func: &Function) -> Vec<String> {
    let insts = func.reachable_insts().map(|inst| &func.insts[inst]);
    insts
        .filter(|inst| matches!(inst.op, Op::Store(_)))
        .map(|inst| call(func, inst.op, &inst.args))
        .collect()
}

fn param(b: &mut Builder, index: u32) -> Value {
    b.input(Input::Param(index * 4))
}

fn pointer(b: &mut Builder) -> Value {
    let (low, high) = (param(b, 0), param(b, 1));
    b.pack(low, high)
}

fn store(b: &mut Builder, space: Space, bytes: u8, address: Value, word: u32) {
    let word = b.b32(word);
    b.store(Access::weak(space, bytes), address, &[word]);
}

fn keep(b: &mut Builder, bytes: u8, value: Value) {
    let address = b.b32(0);
    b.store(Access::weak(Space::Shared, bytes), address, &[value]);
}

#[test]
fn an_address_is_a_base_a_variable_and_a_constant() {
    let func = optimised(|b| {
        let (base, thread) = (pointer(b), b.special(Special::ThreadIndex));
        let (base, index) = (b.sub(base, 8), b.or(thread, 256));
        let index = b.sign_extend(index);
        let offset = b.mul(index, 4);
        let address = b.add(base, offset);
        store(b, Space::Generic, 4, address, 7);
    });
    assert_eq!(
        stores(&func),
        ["Global4(Add(Add(Pack(p0, p1), ZeroExtend(Shl(thread, 2))), 1016), 7)"]
    );
}

#[test]
fn an_addend_stays_inside_an_extension_if_the_sum_may_wrap() {
    let func = optimised(|b| {
        let (base, index) = (pointer(b), param(b, 2));
        let index = b.add(index, 1);
        let offset = b.zero_extend(index);
        let address = b.add(base, offset);
        store(b, Space::Global, 1, address, 7);
    });
    assert_eq!(stores(&func), ["Global1(Add(Pack(p0, p1), ZeroExtend(Add(p2, 1))), 7)"]);
}

#[test]
fn masks_between_16_bit_operations_vanish() {
    let func = optimised(|b| {
        let (x, y) = (param(b, 0), param(b, 1));
        let product = b.mul(x, y);
        let product = b.and(product, 0xffff);
        let sum = b.add(product, x);
        let sum = b.and(sum, 0xffff);
        keep(b, 2, sum);
    });
    assert_eq!(stores(&func), ["Shared2(0, Add(Mul(p0, p1), p0))"]);
}

#[test]
fn a_small_64_bit_quotient_is_a_32_bit_one() {
    let func = optimised(|b| {
        let [x, y] = [0, 1].map(|index| {
            let word = param(b, index);
            b.zero_extend(word)
        });
        let quotient = b.div_s(x, y);
        let quotient = b.div_u(quotient, 8);
        let low = b.low(quotient);
        keep(b, 4, low);
    });
    assert_eq!(stores(&func), ["Shared4(0, ShrU(DivU(p0, p1), 3))"]);
}

#[test]
fn undefined_constant_operands_are_gone() {
    let func = optimised(|b| {
        let x = param(b, 0);
        let (quotient, shifted) = (b.div_u(x, 0), b.shl(x, 32));
        let both = b.or(quotient, shifted);
        keep(b, 4, both);
    });
    assert_eq!(stores(&func), ["Shared4(0, 0)"]);
}

#[test]
fn a_generic_pointer_that_walks_shared_memory_becomes_a_word() {
    let func = optimised(|b| {
        let start = b.pack(0, Space::Shared.generic_window().unwrap());
        b.repeat(&[start], |b, carried| {
            let word = b.load(Access::weak(Space::Generic, 4), carried[0])[0];
            store(b, Space::Generic, 4, carried[0], 7);
            (b.ne(word, 0), smallvec![b.add(carried[0], 4)])
        });
    });
    assert_eq!(stores(&func), ["Shared4(B32, 7)"]);
}

#[test]
fn an_unknown_address_is_tested_only_for_windows_that_the_kernel_forms() {
    let spaces = |forms_shared: bool| {
        let func = optimised(|b| {
            let table = pointer(b);
            if forms_shared {
                store(b, Space::Global, 4, table, Space::Shared.generic_window().unwrap());
            }
            let words = b.load(Access::weak(Space::Global, 8), table);
            let address = b.pack(words[0], words[1]);
            store(b, Space::Generic, 1, address, 7);
        });
        let accesses = func.reachable_insts().filter_map(|inst| func.insts[inst].op.access());
        accesses.filter(|access| access.bytes == 1).map(|access| access.space).collect::<Vec<_>>()
    };
    assert_eq!(spaces(false), [Space::Global]);
    assert_eq!(spaces(true), [Space::Shared, Space::Global]);
}

#[test]
fn an_address_put_together_from_loaded_pieces_may_lie_in_a_window() {
    let (mut func, ()) = build(|b| {
        let table = pointer(b);
        store(b, Space::Global, 4, table, Space::Shared.generic_window().unwrap());
        let high = b.load(Access::weak(Space::Global, 4), table)[0];
        let high = b.zero_extend(high);
        let address = b.shl(high, 32);
        store(b, Space::Generic, 1, address, 7);
    });
    spaces::run(&mut func);
    assert!(stores(&func).iter().any(|store| store.starts_with("Shared1")), "{func}");
}

#[test]
fn a_local_that_is_reached_through_another_ends_in_registers() {
    let func = optimised(|b| {
        let [inner, outer] = [(); 2].map(|()| {
            let object = b.func.locals.push(ObjectLayout { bytes: 8, align: 8 });
            let address = b.value(Op::LocalAddress(object), &[]);
            b.pack(address, Space::Local.generic_window().unwrap())
        });
        let (whole, halves) = (Access::weak(Space::Generic, 8), [b.low(inner), b.high(inner)]);
        b.store(whole, outer, &halves);
        let words = b.load(whole, outer);
        let reloaded = b.pack(words[0], words[1]);
        store(b, Space::Generic, 4, reloaded, 0x1111);
        let second_byte = b.or(reloaded, 1);
        store(b, Space::Generic, 1, second_byte, 0x22);
        let half = b.load(Access::weak(Space::Generic, 2), inner)[0];
        keep(b, 4, half);
    });
    assert_eq!(stores(&func), [format!("Shared4(0, {})", 0x2211)]);
}

#[test]
fn only_harmless_arms_become_selections() {
    let blocks = |arm: fn(&mut Builder, Value) -> Value| {
        let func = optimised(|b| {
            let x = param(b, 0);
            let small = b.lt_u(x, 5);
            let merged = b.if_else(small, |b| smallvec![arm(b, x)], |_| smallvec![x]);
            keep(b, 4, merged[0]);
        });
        cfg::reverse_postorder(&func).len()
    };
    assert_eq!(blocks(|b, x| b.mul(x, x)), 1);
    assert_eq!(blocks(|b, x| b.rem_u(x, 3)), 3);
    let waits = |b: &mut Builder, x| {
        b.inst(Op::Barrier(Barrier::Sync), &[x, x]);
        x
    };
    assert_eq!(blocks(waits), 3);
}

#[test]
fn guarded_accesses_share_their_address() {
    let func = optimised(|b| {
        for guard in [1, 2] {
            let x = param(b, 0);
            let condition = b.eq(x, guard);
            b.if_then(condition, |b| {
                let address = b.mul(x, x);
                store(b, Space::Shared, 1, address, guard);
            });
        }
    });
    let is_product = |&inst: &Inst| func.insts[inst].op == Op::Binary(Binary::Mul);
    assert_eq!(func.reachable_insts().filter(is_product).count(), 1);
}

#[test]
fn stores_merge_as_far_as_they_are_aligned_and_unobserved() {
    let merged = |stride: u32, observed: bool| {
        let (mut func, ()) = build(|b| {
            let thread = b.special(Special::ThreadIndex);
            let base = b.mul(thread, stride);
            for byte in [3, 2, 1, 0] {
                let address = b.add(base, byte);
                store(b, Space::Shared, 1, address, byte);
                if observed {
                    b.load(Access::weak(Space::Shared, 1), thread);
                }
            }
        });
        merge_accesses::run(&mut func, THREADS);
        optimize::run(&mut func, THREADS);
        stores(&func)
    };
    assert_eq!(merged(4, false), [format!("Shared4(Shl(thread, 2), {})", 0x0302_0100)]);
    assert_eq!(
        merged(6, false),
        ["Shared2(Add(Mul(thread, 6), 2), 770)", "Shared2(Mul(thread, 6), 256)"]
    );
    assert_eq!(merged(5, false).len(), 4);
    assert_eq!(merged(4, true).len(), 4);
}

#[test]
fn a_pointer_is_bounded_by_the_counter_that_it_keeps_pace_with() {
    let (func, address) = build(|b| {
        let (starts, mut address) = ([b.b32(32), b.b32(0)], None);
        b.repeat(&starts, |b, carried| {
            address = Some(carried[1]);
            let next = [b.add(carried[0], 64), b.add(carried[1], 64)];
            (b.ne(next[0], 4128), next[..].into())
        });
        address.unwrap()
    });
    let facts = Facts::new(&func, THREADS);
    assert_eq!(facts.unsigned(address), (0, 4032));
    assert_eq!(facts.zeros(address) & 0xff, 63);
}

#[test]
fn loops_without_a_trip_count_keep_alignment_and_masks() {
    let (func, carried) = build(|b| {
        let (starts, mut seen) = ([b.b32(16), b.b32(0), b.b32(128)], Vec::new());
        b.repeat(&starts, |b, carried| {
            seen = carried.to_vec();
            let (step, stage) = (param(b, 0), b.add(carried[1], 1));
            let step = b.shl(step, 6);
            let next = smallvec![b.add(carried[0], step), b.and(stage, 3), b.shr_u(carried[2], 1)];
            (b.ne(step, 0), next)
        });
        seen
    });
    let facts = Facts::new(&func, THREADS);
    assert_eq!((facts.zeros(carried[0]), facts.ones(carried[0])), (47, 16));
    assert_eq!(facts.unsigned(carried[1]), (0, 3));
    assert_eq!(facts.unsigned(carried[2]).1, 128);
}

#[test]
fn repair_passes_or_recomputes_what_is_out_of_scope() {
    let (mut func, ()) = build(|b| {
        let (x, defines, uses) = (param(b, 0), b.func.add_block(), b.func.add_block());
        let condition = b.eq(x, 1);
        b.branch(condition, defines, uses);
        b.block = defines;
        let y = b.rem_u(x, 3);
        let cheap = param(b, 1);
        b.jump(uses);
        b.block = uses;
        keep(b, 4, y);
        keep(b, 4, cheap);
    });
    ssa::repair(&mut func);
    assert_eq!(verify(&func), Ok(()));
    assert_eq!(stores(&func), ["Shared4(0, B32)", "Shared4(0, p1)"]);
}

#[test]
fn only_live_variables_become_parameters() {
    let (mut func, ()) = build(|b| {
        let [live, dead, same] = [(); 3].map(|()| b.var(Type::B32));
        let x = param(b, 0);
        let condition = b.eq(x, 1);
        b.if_then(condition, |b| {
            [(live, 1), (dead, 1), (same, 0)].into_iter().for_each(|(var, n)| b.set(var, n))
        });
        for var in [live, same] {
            let value = b.get(var);
            keep(b, 4, value);
        }
    });
    ssa::run(&mut func);
    assert_eq!(func.blocks.values().map(|block| block.params.len()).sum::<usize>(), 1);
    assert_eq!(stores(&func), ["Shared4(0, B32)", "Shared4(0, 0)"]);
}
