//! The steps that [`walks`](super::walks) are made of.

use anywarp::internal::ir::float::Layout;

use super::forms::Ty;

const FLOATS: [(&str, Layout); 3] =
    [("f16", Layout::F16), ("f32", Layout::F32), ("f64", Layout::F64)];
const INTEGERS: [(&str, u32); 6] =
    [("u16", 16), ("s16", 16), ("u32", 32), ("s32", 32), ("u64", 64), ("s64", 64)];

/// Statements that leave in `%to` what they make of `%from`. They may set the predicate `%p`. `HIDE`
/// marks where a twin hides the other operand, `%k`.
pub struct Step {
    pub from: Ty,
    pub to: Ty,
    pub ptx: String,
}

pub fn conversions() -> Vec<Step> {
    let mut steps = Vec::new();
    let mut add =
        |from, to, name| steps.push(Step { from, to, ptx: format!("{name} %to, %from;") });
    for (name, layout) in FLOATS {
        let float = Ty::Float(layout);
        for (other, to) in FLOATS.into_iter().filter(|&(other, _)| other != name) {
            let rounding = if to.precision() < layout.precision() { ".rn" } else { "" };
            add(float, Ty::Float(to), format!("cvt{rounding}.{other}.{name}"));
        }
        for (integer, bits) in INTEGERS {
            add(Ty::Int { bits }, float, format!("cvt.rn.{name}.{integer}"));
            add(float, Ty::Int { bits }, format!("cvt.rzi.{integer}.{name}"));
            if bits == 32 {
                add(Ty::Int { bits }, float, format!("cvt.rz.{name}.{integer}"));
                add(float, Ty::Int { bits }, format!("cvt.rni.{integer}.{name}"));
                add(float, Ty::Int { bits }, format!("cvt.rmi.{integer}.{name}"));
            }
        }
    }
    steps
}

/// Operations on a float alone, and with the constants that optimisers have rules for.
pub fn on_floats() -> [Vec<Step>; 2] {
    let (mut unary, mut binary) = (Vec::new(), Vec::new());
    for (name, layout) in FLOATS {
        let ty = Ty::Float(layout);
        let mut add = |ptx: String| unary.push(Step { from: ty, to: ty, ptx });
        for rounding in ["rni", "rzi", "rmi", "rpi", "sat"] {
            add(format!("cvt.{rounding}.{name}.{name} %to, %from;"));
        }
        for operation in ["neg", "abs"] {
            add(format!("{operation}.{name} %to, %from;"));
        }
        if layout != Layout::F16 {
            add(format!("sqrt.rn.{name} %to, %from;"));
            add(format!("rcp.rn.{name} %to, %from;"));
        }
        if layout == Layout::F32 {
            add(".reg .b16 %h; cvt.rn.bf16.f32 %h, %from; mov.b32 %to, {0, %h};".to_owned());
        }
        let (bits, one, sign) = (ty.bits(), layout.power(0), layout.sign());
        let positive =
            format!(".reg .b{bits} %o; mov.b{bits} %o, 0; setp.gt.{name} %p, %from, %o;");
        for (yes, no) in [(one, 0), (one | sign, 0), (0, one), (layout.power(1), 0)] {
            add(format!("{positive} selp.b{bits} %to, {yes:#x}, {no:#x}, %p;"));
        }
        for truth in ["1", "-1"] {
            let whole = format!(".reg .b32 %k; {positive} selp.b32 %k, {truth}, 0, %p;");
            add(format!("{whole} cvt.rn.{name}.s32 %to, %k;"));
        }

        let mut add = |ptx: String| binary.push(Step { from: ty, to: ty, ptx });
        let constants = [0, sign, one, one | sign, layout.power(1), one + 5, layout.infinity()];
        let constants = constants.map(|it| format!("mov.b{bits} %k, {it:#x};"));
        let variables =
            [format!("neg.{name} %k, %from;"), format!("mul.rn.{name} %k, %from, %from;")];
        let flushing: &[_] = if layout == Layout::F64 { &[""] } else { &["", ".ftz"] };
        for other in constants.iter().chain(&variables) {
            let mut add = |it| add(format!(".reg .b{bits} %k; {other} HIDE {it}"));
            for ftz in flushing {
                for operation in ["add.rn", "mul.rn", "min", "max"] {
                    add(format!("{operation}{ftz}.{name} %to, %from, %k;"));
                }
                add(format!("sub.rn{ftz}.{name} %to, %k, %from;"));
                add(format!("fma.rn{ftz}.{name} %to, %from, %from, %k;"));
                for relation in ["lt", "geu", "eq"] {
                    let test = format!("setp.{relation}{ftz}.{name} %p, %from, %k;");
                    add(format!("{test} HIDE selp.b{bits} %to, %k, %from, %p;"));
                    add(format!("{test} selp.b{bits} %to, {one:#x}, 0, %p;"));
                    let choice =
                        format!("mov.b{bits} %to, %from; @%p bra KEEP; mov.b{bits} %to, %k;");
                    add(format!("{test} HIDE {choice} KEEP:"));
                }
            }
            if layout != Layout::F16 {
                for operation in ["div.rn", "add.rm", "mul.rz"] {
                    add(format!("{operation}.{name} %to, %from, %k;"));
                }
            }
            for (drop_sign, operand) in [("shl", 1), ("and", layout.nan())] {
                let size = format!("{drop_sign}.b{bits} %to, %from, {operand:#x};");
                add(format!("{size} setp.eq.b{bits} %p, %to, 0; selp.b{bits} %to, %k, %from, %p;"));
            }
        }
    }
    [unary, binary]
}

/// For integers: conversions among them, operations on one alone, shifts, and the rest.
pub fn on_integers() -> [Vec<Step>; 4] {
    let [mut conversions, mut unary, mut shifts, mut binary] = [const { Vec::new() }; 4];
    for (name, bits) in INTEGERS {
        let from = Ty::Int { bits };
        for (other, other_bits) in INTEGERS {
            let cannot_overflow = name == other
                || (other_bits > bits && (name.starts_with('u') || other.starts_with('s')));
            for sat in if cannot_overflow { &[""][..] } else { &["", ".sat"] } {
                let ptx = format!("cvt{sat}.{other}.{name} %to, %from;");
                conversions.push(Step { from, to: Ty::Int { bits: other_bits }, ptx });
            }
        }
        let mut add = |ptx: String| unary.push(Step { from, to: from, ptx });
        for operation in ["neg.s", "abs.s", "not.b", "cnot.b"] {
            add(format!("{operation}{bits} %to, %from;"));
        }
        let mut add = |ptx: String| shifts.push(Step { from, to: from, ptx });
        for amount in [1, 3, 8, bits / 2, bits - 8, bits - 1, bits] {
            add(format!("shl.b{bits} %to, %from, {amount};"));
            add(format!("shr.{name} %to, %from, {amount};"));
            if bits > 16 && amount < 32 {
                add(format!("bfe.{name} %to, %from, {amount}, 8;"));
                add(format!("bfi.b{bits} %to, %from, %from, {amount}, 5;"));
            }
        }
        let mut add = |ptx: String| binary.push(Step { from, to: from, ptx });
        let (all, sign) = (from.mask(), 1 << (bits - 1));
        let constants = [1, 7, 0xff, 0x100, all >> (bits / 2), sign - 1, sign, all - 0xff, all - 2];
        for constant in constants {
            let mut add =
                |it| add(format!(".reg .b{bits} %k; mov.b{bits} %k, {constant:#x}; HIDE {it}"));
            for operation in ["add", "mul.lo", "mul.hi", "min", "max", "div", "rem"] {
                add(format!("{operation}.{name} %to, %from, %k;"));
            }
            for operation in ["and", "or", "xor"] {
                add(format!("{operation}.b{bits} %to, %from, %k;"));
            }
            add(format!("sub.{name} %to, %k, %from;"));
            for relation in ["lt", "eq"] {
                add(format!(
                    "setp.{relation}.{name} %p, %from, %k; selp.b{bits} %to, 0, %from, %p;"
                ));
            }
        }
    }
    let word = Ty::Int { bits: 32 };
    let others = [
        "popc.b32 %to, %from;",
        "clz.b32 %to, %from;",
        "brev.b32 %to, %from;",
        "bfind.u32 %to, %from;",
        "bfind.s32 %to, %from;",
        "prmt.b32 %to, %from, 0, 0x4093;",
        "shl.b32 %to, 1, %from;",
        "shr.s32 %to, -9, %from;",
        "shf.r.wrap.b32 %to, %from, 5, %from;",
        "shf.l.clamp.b32 %to, 5, %from, %from;",
        "mul24.lo.s32 %to, %from, %from;",
        "add.sat.s32 %to, %from, %from;",
    ];
    unary.extend(others.map(|it| Step { from: word, to: word, ptx: it.to_owned() }));
    [conversions, unary, shifts, binary]
}
