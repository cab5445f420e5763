//! The instructions under test, and what each must give.

use anywarp::internal::ir::float::{Layout, Rounding};

use super::oracle::{Rounder, decode};

#[derive(Clone, Copy, PartialEq)]
pub enum Ty {
    Float(Layout),
    Int { bits: u32 },
}

pub struct Form {
    /// PTX that reads `%a`, `%b` and `%c`, may use `%p`, and writes `%d`.
    pub ptx: String,
    pub source: Ty,
    pub result: Ty,
    pub expect: Box<dyn Fn([u64; 3]) -> Expect + Send + Sync>,
}

#[derive(Debug)]
pub enum Expect {
    /// Any NaN matches any other.
    Bits(u64),
    Near {
        value: f64,
        within: f64,
    },
}

const F16: (&str, Layout) = ("f16", Layout::F16);
const BF16: (&str, Layout) = ("bf16", Layout::BF16);
const F32: (&str, Layout) = ("f32", Layout::F32);
const F64: (&str, Layout) = ("f64", Layout::F64);

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("rn", Rounding::Nearest),
    ("rz", Rounding::Zero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];

pub type Group = (&'static str, fn() -> Vec<Form>);

pub const GROUPS: &[Group] = &[
    ("f32", || arithmetic(F32, "")),
    ("f32_ftz", || arithmetic(F32, ".ftz")),
    ("f64", || arithmetic(F64, "")),
    ("halves", || {
        let kinds = [(F16, ""), (F16, ".ftz"), (BF16, "")];
        kinds.into_iter().flat_map(|(ty, ftz)| arithmetic(ty, ftz)).collect()
    }),
    ("constants", || [F32, F64].into_iter().flat_map(with_constants).collect()),
    ("order", || [F16, BF16, F32, F64].into_iter().flat_map(order).collect()),
    ("between_floats", between_floats),
    ("small_floats", small_floats),
    ("f32_and_integers", || with_integers(F32)),
    ("f64_and_integers", || with_integers(F64)),
    ("f16_and_integers", || with_integers(F16)),
    ("bf16_and_integers", || with_integers(BF16)),
    ("estimates", estimates),
];

fn form(
    ptx: String,
    source: Ty,
    result: Ty,
    bits: impl Fn([u64; 3]) -> u64 + Send + Sync + 'static,
) -> Form {
    Form { ptx, source, result, expect: Box::new(move |args| Expect::Bits(bits(args))) }
}

fn on_numbers(
    ptx: String,
    layout: Layout,
    bits: impl Fn([f64; 3]) -> u64 + Send + Sync + 'static,
) -> Form {
    let ty = Ty::Float(layout);
    form(ptx, ty, ty, move |args| bits(args.map(|arg| decode(layout, arg))))
}

fn rounder(layout: Layout, rounding: Rounding) -> Rounder {
    Rounder { layout, rounding, finite: false }
}

fn arithmetic((ty, layout): (&str, Layout), ftz: &'static str) -> Vec<Form> {
    type Operation = (&'static str, &'static str, fn(Rounder, [f64; 3]) -> u64);
    const OPERATIONS: [Operation; 7] = [
        ("add", "%a, %b", |to, [a, b, _]| to.add(a, b)),
        ("sub", "%a, %b", |to, [a, b, _]| to.add(a, -b)),
        ("mul", "%a, %b", |to, [a, b, _]| to.mul(a, b)),
        ("fma", "%a, %b, %c", |to, [a, b, c]| to.fma(a, b, c)),
        ("div", "%a, %b", |to, [a, b, _]| to.div(a, b)),
        ("rcp", "%a", |to, [a, ..]| to.div(1.0, a)),
        ("sqrt", "%a", |to, [a, ..]| to.sqrt(a)),
    ];
    let (operations, roundings) = if layout.precision() < 16 { (4, 1) } else { (7, 4) };
    let flush = move |bits: u64| {
        let flushes = !ftz.is_empty() && bits & layout.infinity() == 0;
        if flushes { bits & layout.sign() } else { bits }
    };
    // A result is flushed if it would be too small with an exponent of wider range.
    let unbounded = Layout { exponent_bits: 11, ..layout };
    let least_normal = decode(layout, layout.min_normal());
    let mut forms = Vec::new();
    for &(opcode, operands, operation) in &OPERATIONS[..operations] {
        for &(word, rounding) in &ROUNDINGS[..roundings] {
            let ptx = format!("{opcode}.{word}{ftz}.{ty} %d, {operands};");
            forms.push(form(ptx, Ty::Float(layout), Ty::Float(layout), move |args| {
                let args = args.map(|arg| decode(layout, flush(arg)));
                let bits = operation(rounder(layout, rounding), args);
                let free = || decode(unbounded, operation(rounder(unbounded, rounding), args));
                let flushes = !ftz.is_empty() && free().abs() < least_normal;
                if flushes { bits & layout.sign() } else { bits }
            }));
        }
    }
    forms
}

/// Constants let the compiler drop guards, and tempt the driver to simplify.
fn with_constants((ty, layout): (&str, Layout)) -> Vec<Form> {
    let to = rounder(layout, Rounding::Nearest);
    let number = move |bits| decode(layout, bits);
    let literal = |it: f64| format!("0d{:016x}", it.to_bits());
    let least = number(layout.min_normal());
    let magic = 3.0 * layout.min_normal() as f64 / 2.0;
    let mut forms = Vec::new();
    let mut push = |ptx: String, bits: Box<dyn Fn([f64; 3]) -> u64 + Send + Sync>| {
        forms.push(on_numbers(ptx.replace(".T", &format!(".{ty}")), layout, bits));
    };
    for k in [0.0, 1.0, least / 2.0, least * magic * 8.0 / 3.0, magic, f64::INFINITY] {
        let text = literal(k);
        push(format!("add.T %d, %a, {text};"), Box::new(move |[a, ..]| to.add(a, k)));
        push(format!("mul.T %d, %a, {text};"), Box::new(move |[a, ..]| to.mul(a, k)));
        push(format!("fma.rn.T %d, %a, %b, {text};"), Box::new(move |[a, b, _]| to.fma(a, b, k)));
    }
    let text = literal(magic);
    push(
        format!("add.T %d, %a, {text}; sub.T %d, %d, {text};"),
        Box::new(move |[a, ..]| to.add(number(to.add(a, magic)), -magic)),
    );
    push("sub.T %d, %a, %a;".into(), Box::new(move |[a, ..]| to.add(a, -a)));
    push(
        "add.T %d, %a, %b; sub.T %d, %d, %a;".into(),
        Box::new(move |[a, b, _]| to.add(number(to.add(a, b)), -a)),
    );
    push(
        "mul.rn.T %d, %a, %b; add.T %d, %d, %c;".into(),
        Box::new(move |[a, b, c]| to.add(number(to.mul(a, b)), c)),
    );
    push("mul.T %d, %a, %b; sub.T %d, %c, %d;".into(), Box::new(move |[a, b, c]| to.fma(-a, b, c)));
    push(
        "mul.T %d, %a, %b; neg.T %d, %d; fma.rn.T %d, %a, %b, %d;".into(),
        Box::new(move |[a, b, _]| to.fma(a, b, -number(to.mul(a, b)))),
    );
    for (word, rounding) in ROUNDINGS {
        // How CUDA's `expf` starts.
        let ptx = format!(
            "fma.rn.T %d, %a, 0.125, 0.5; cvt.sat.T.T %d, %d; fma.{word}.T %d, %d, 252.0, {text};"
        );
        let expect = move |[a, ..]: [f64; 3]| {
            let unit = number(to.fma(a, 0.125, 0.5));
            let unit = if unit > 0.0 { unit.min(1.0) } else { 0.0 };
            rounder(layout, rounding).fma(unit, 252.0, magic)
        };
        push(ptx, Box::new(expect));
    }
    forms
}

fn order((ty, layout): (&str, Layout)) -> Vec<Form> {
    type Relation = (&'static str, fn(f64, f64) -> bool);
    const RELATIONS: [Relation; 6] = [
        ("eq", |a, b| a == b),
        ("ne", |a, b| a.partial_cmp(&b).is_some_and(|order| order.is_ne())),
        ("lt", |a, b| a < b),
        ("ge", |a, b| a >= b),
        ("leu", |a, b| a.partial_cmp(&b).is_none_or(|order| order.is_le())),
        ("nan", |a, b| a.is_nan() || b.is_nan()),
    ];
    let to = rounder(layout, Rounding::Nearest);
    let bits = layout.sign().ilog2() + 1;
    let mut forms = Vec::new();
    for (word, holds) in RELATIONS {
        let ptx = |b: &str| format!("setp.{word}.{ty} %p, %a, {b}; selp.b{bits} %d, 1, 0, %p;");
        forms.push(on_numbers(ptx("%b"), layout, move |[a, b, _]| holds(a, b).into()));
        for k in [0.0, -1.0, 1.0, f64::INFINITY].into_iter().filter(|_| bits > 16) {
            let ptx = ptx(&format!("0d{:016x}", k.to_bits()));
            forms.push(on_numbers(ptx, layout, move |[a, ..]| holds(a, k).into()));
        }
    }
    for (opcode, first_if_less) in [("min", true), ("max", false)] {
        forms.push(on_numbers(format!("{opcode}.{ty} %d, %a, %b;"), layout, move |[a, b, _]| {
            let is_first = b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_lt() == first_if_less);
            to.convert(if is_first { a } else { b })
        }));
    }
    forms
}

fn whole(rounding: Rounding, a: f64) -> f64 {
    match rounding {
        Rounding::Nearest => a.round_ties_even(),
        Rounding::Zero => a.trunc(),
        Rounding::Down => a.floor(),
        Rounding::Up => a.ceil(),
    }
}

fn between_floats() -> Vec<Form> {
    let mut forms = Vec::new();
    for (from, source) in [F16, BF16, F32, F64] {
        for (to, result) in [F16, BF16, F32, F64] {
            let widens = result.sign() > source.sign();
            for &(word, rounding) in &ROUNDINGS[..if widens { 1 } else { 4 }] {
                let word = match () {
                    () if widens => String::new(),
                    () if from == to => format!(".{word}i"),
                    () => format!(".{word}"),
                };
                let ptx = format!("cvt{word}.{to}.{from} %d, %a;");
                forms.push(form(ptx, Ty::Float(source), Ty::Float(result), move |[a, ..]| {
                    let a = decode(source, a);
                    rounder(result, rounding).convert(if from == to {
                        whole(rounding, a)
                    } else {
                        a
                    })
                }));
            }
        }
    }
    forms
}

fn small_floats() -> Vec<Form> {
    let layouts = [
        ("e4m3", Layout::E4M3),
        ("e5m2", Layout::E5M2),
        ("e2m3", Layout::E2M3),
        ("e3m2", Layout::E3M2),
        ("e2m1", Layout::E2M1),
    ];
    let mut forms = Vec::new();
    for (ty, layout) in layouts {
        let stride = if layout == Layout::E2M1 { 4 } else { 8 };
        let pair = Ty::Int { bits: 16 };
        let to = Rounder { layout, rounding: Rounding::Nearest, finite: true };
        let ptx = format!("cvt.rn.satfinite.{ty}x2.f32 %d, %a, %b;");
        forms.push(form(ptx, Ty::Float(Layout::F32), pair, move |args| {
            let [high, low, _] = args.map(|arg| to.convert(decode(Layout::F32, arg)));
            high << stride | low
        }));
        let ptx = format!("{{ .reg .b32 %w; cvt.rn.f16x2.{ty}x2 %w, %a; mov.b32 {{_, %d}}, %w; }}");
        forms.push(form(ptx, pair, Ty::Float(Layout::F16), move |[a, ..]| {
            rounder(Layout::F16, Rounding::Nearest).convert(decode(layout, a >> stride))
        }));
    }
    forms
}

fn with_integers((float, layout): (&str, Layout)) -> Vec<Form> {
    let mut forms = Vec::new();
    for (bits, signed) in [(16, true), (32, false), (32, true), (64, false), (64, true)] {
        let (int, ty) = (format!("{}{bits}", if signed { 's' } else { 'u' }), Ty::Int { bits });
        let min = if signed { -1i128 << (bits - 1) } else { 0 };
        let max = min + (1 << bits) - 1;
        let for_nan = u64::from(layout == Layout::F64 || bits == 64) << (bits - 1);
        for (word, rounding) in ROUNDINGS {
            let ptx = format!("cvt.{word}.{float}.{int} %d, %a;");
            forms.push(form(ptx, ty, Ty::Float(layout), move |[a, ..]| {
                let a = i128::from(a);
                rounder(layout, rounding).integer(if a > max { a - (1 << bits) } else { a })
            }));
            let ptx = format!("cvt.{word}i.{int}.{float} %d, %a;");
            forms.push(form(ptx, Ty::Float(layout), ty, move |[a, ..]| {
                let a = whole(rounding, decode(layout, a));
                if a.is_nan() { for_nan } else { (a as i128).clamp(min, max) as u64 & ty.mask() }
            }));
        }
    }
    forms
}

/// The bounds are the PTX manual's.
fn estimates() -> Vec<Form> {
    type Function = fn(f64, f64) -> f64;
    fn ulps(count: f64, value: f64) -> f64 {
        count * 2f64.powi(Layout::F64.exponent_of(value.to_bits()).max(-126) - 23)
    }
    fn angle_bound(a: f64, _: f64) -> f64 {
        match a.abs() / std::f64::consts::PI {
            ..=2.0 => 2f64.powf(-20.5),
            ..=100.0 => 2f64.powf(-14.7),
            _ => f64::INFINITY,
        }
    }
    // An instruction, its value for the operands, and its bound for the first and that value.
    let singles: [(&str, Function, Function); 9] = [
        ("rcp.approx.f32 %d, %a;", |a, _| 1.0 / a, |_, value| ulps(1.0, value)),
        ("div.full.f32 %d, %a, %b;", |a, b| a / b, |_, value| ulps(2.0, value)),
        ("sqrt.approx.f32 %d, %a;", |a, _| a.sqrt(), |_, value| value * 2f64.powi(-23)),
        ("rsqrt.approx.f32 %d, %a;", |a, _| 1.0 / a.sqrt(), |_, value| value * 2f64.powf(-22.9)),
        ("ex2.approx.f32 %d, %a;", |a, _| a.exp2(), |_, value| ulps(2.5, value)),
        ("lg2.approx.f32 %d, %a;", |a, _| a.log2(), |_, it| it.abs().max(1.0) * 2f64.powi(-22)),
        ("sin.approx.f32 %d, %a;", |a, _| a.sin(), angle_bound),
        ("cos.approx.f32 %d, %a;", |a, _| a.cos(), angle_bound),
        ("tanh.approx.f32 %d, %a;", |a, _| a.tanh(), |_, value| value.abs() * 2f64.powi(-11)),
    ];
    fn flush(a: f64) -> f64 {
        if a.is_subnormal() { a * 0.0 } else { a }
    }
    let gross: Function = |_, value| value.abs() * 2f64.powi(-19);
    let doubles: [(&str, Function, Function); 2] = [
        ("rcp.approx.ftz.f64 %d, %a;", |a, _| flush(1.0 / flush(a)), gross),
        ("rsqrt.approx.ftz.f64 %d, %a;", |a, _| 1.0 / flush(a).sqrt(), gross),
    ];
    let estimate = |layout: Layout, (ptx, function, bound): (&str, Function, Function)| Form {
        ptx: ptx.into(),
        source: Ty::Float(layout),
        result: Ty::Float(layout),
        expect: Box::new(move |args| {
            // The f64 forms read only the high word, in which a NaN may be infinity.
            let read = if layout == Layout::F64 { u64::MAX << 32 } else { u64::MAX };
            let [a, b, _] = args.map(|arg| decode(layout, arg & read));
            let value = function(a, b);
            if value.is_finite() && (value != 0.0 || a != 0.0) {
                Expect::Near { value, within: bound(a, value) }
            } else {
                Expect::Bits(rounder(layout, Rounding::Nearest).convert(value))
            }
        }),
    };
    let singles = singles.into_iter().map(|it| estimate(Layout::F32, it));
    singles.chain(doubles.into_iter().map(|it| estimate(Layout::F64, it))).collect()
}
