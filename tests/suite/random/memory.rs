//! Statements that use memory with no barrier: a thread's own bytes, constant data, and totals
//! whose value does not depend on the order of the threads.

use super::generator::Generator;

/// The bytes that a thread owns in each state space.
pub const OWN_BYTES: u32 = 32;
/// The size of the read-only buffer.
pub const INPUT_BYTES: u32 = 1024;
/// The size of the buffer of totals, which starts as zeros.
pub const TOTALS_BYTES: u32 = 512;

/// A size, a load and a store, with `[]` for the address.
const ACCESSES: &[(u32, &str, &str)] = &[
    (1, "<u8|s8> <=R|=R|=H|=D>, []", "u8 [], <#R|#H|#D>"),
    (2, "<u16|s16> <=R|=H>, []", "u16 [], <#R|#H>"),
    (2, "v2.<u8|s8> {%t, =R}, []", "v2.u8 [], {#R, #R}"),
    (4, "b32 =R, []", "b32 [], #r"),
    (4, "<u32|s32> <=R|=D>, []", "u32 [], <#R|#D>"),
    (4, "v2.u16 {%h0, %h1}, []", "v2.u16 [], {#H, #H}"),
    (4, "v4.<u8|s8> {%r0, %t, %r1, %s}, []", "v4.u8 [], {#R, #R, #R, #R}"),
    (8, "b64 =D, []", "b64 [], #d"),
    (8, "v2.b32 <{%t, =R}|{=R, %t}>, []", "v2.b32 [], {#R, #R}"),
    (16, "v4.b32 {%r2, %r0, %t, %r3}, []", "v4.b32 [], {#R, #R, #R, #R}"),
    (16, "v2.b64 <{%e, =D}|{=D, %e}>, []", "v2.b64 [], {#D, #D}"),
];

const OWN_ATOMICS: &[(u32, &str)] = &[
    (4, "<add.u32|min.s32|max.u32|and.b32|or.b32|xor.b32|exch.b32|inc.u32|dec.u32> =R, [], #r"),
    (4, "cas.b32 =R, [], <#r|%first|%second>, #r"),
    (8, "<add.u64|min.u64|max.s64|xor.b64|exch.b64> =D, [], #d"),
];

/// Each has 16 bytes of the totals to itself. Sums of small whole floats are exact.
const TOTALS: &[(&str, &str, &str)] = &[
    ("add.u32", "%t", "#r"),
    ("min.s32", "%t", "#r"),
    ("max.u32", "%t", "#r"),
    ("or.b32", "%t", "#r"),
    ("xor.b32", "%t", "#r"),
    ("inc.u32", "%t", "1000"),
    ("add.u64", "%e", "#d"),
    ("max.s64", "%e", "#d"),
    ("xor.b64", "%e", "#d"),
    ("add.f32", "%t", "<0f3f800000|0fc0400000>"),
    ("add.f64", "%e", "<0d3ff0000000000000|0dc008000000000000>"),
];
/// Where the totals have eight pairs of a lock and the sum that it guards.
const LOCKS_AT: u32 = 256;

/// A state space, and the register that points to the thread's own bytes in it.
#[derive(Clone, Copy, PartialEq)]
struct Region(&'static str, &'static str);

const GLOBAL: Region = Region(".global", "%cell");
const SHARED: Region = Region(".shared", "%own");
const LOCAL: Region = Region(".local", "%stack");
const GENERIC: Region = Region("", "%any");

/// An aligned address of `bytes` bytes among the `size` at `base`.
fn address(g: &mut Generator, base: &str, size: u32, bytes: u32) -> String {
    let (last, mut constant) = (size - bytes, 0);
    let mut subtracts = false;
    match g.within(0..6) {
        0..3 => return format!("[{base}+{}]", g.within(0..size / bytes) * bytes),
        3 if 8 * bytes <= size && !g.scope.counters.is_empty() => {
            let counter = g.pick(&g.scope.counters.clone());
            g.emit(&format!("mul.lo.u32 %t, {counter}, {bytes}"));
        }
        4 => {
            g.emit(&format!("and.b32 %t, #R, {last}"));
            (constant, subtracts) = (last, true);
        }
        _ => {
            let part = g.within(0..size / bytes) * bytes;
            g.emit(&format!("and.b32 %t, #r, {part}"));
            constant = last - part;
        }
    }
    let operation = if subtracts { "sub" } else { "add" };
    if base == SHARED.1 {
        g.emit(&format!("{operation}.u32 %t, {base}, %t"));
        return format!("[%t+{constant}]");
    }
    g.emit(&format!("cvt.<u64.u32|s64.s32> %a, %t; {operation}.s64 %a, {base}, %a"));
    format!("[%a+{constant}]")
}

pub fn private(g: &mut Generator) {
    let region @ Region(space, base) = match g.scope.in_function {
        true => g.pick(&[LOCAL, GENERIC, GENERIC]),
        false => g.pick(&[GLOBAL, GLOBAL, SHARED, SHARED, LOCAL, LOCAL, GENERIC]),
    };
    if g.one_in(6) {
        return adjacent_stores(g, region);
    }
    let (bytes, load, store) = g.pick(ACCESSES);
    let at = address(g, base, OWN_BYTES, bytes);
    let is_ordered = [GLOBAL, SHARED].contains(&region) && bytes <= 8 && g.one_in(6);
    let (operation, order, rest) = match g.one_in(2) {
        true => ("ld", "<.volatile|.relaxed.gpu|.acquire.cta>", load),
        false => ("st", "<.volatile|.relaxed.gpu|.release.cta>", store),
    };
    let order = if is_ordered { order } else { "" };
    g.emit_guarded(&format!("{operation}{order}{space}.{}", rest.replace("[]", &at)));
}

/// Stores that could be merged, sometimes with a load among them that forbids it.
fn adjacent_stores(g: &mut Generator, Region(space, base): Region) {
    let bytes = g.pick(&[1, 2, 4]);
    let (first, bits) = (g.within(0..OWN_BYTES / bytes - 3), 8 * bytes);
    for index in g.pick(&[&[0, 1][..], &[0, 1, 2, 3], &[3, 1, 0, 2], &[0, 1, 0]]) {
        g.emit(&format!("st{space}.u{bits} [{base}+{}], #R", (first + index) * bytes));
        if g.one_in(6) {
            g.emit_guarded(&format!("ld{space}.u{bits} =R, [{base}+{}]", first * bytes));
        }
    }
}

/// Bytes and halves that share a word with those of other threads.
pub fn neighbours(g: &mut Generator) {
    if g.scope.in_function {
        return;
    }
    let (space, bits, at) = g.pick(&[
        ("global", 8, "%byte"),
        ("global", 16, "%half"),
        ("shared", 8, "%shared_byte"),
        ("shared", 16, "%shared_half"),
    ]);
    g.emit_guarded(&format!("<st.{space}.u{bits} [{at}], #R|ld.{space}.s{bits} =R, [{at}]>"));
}

pub fn read_only(g: &mut Generator) {
    if g.scope.in_function {
        return;
    }
    let (bytes, load, _) = g.pick(ACCESSES);
    let (space, at) = match g.one_in(3) {
        true => (".const", address(g, "%constants", OWN_BYTES, bytes)),
        false => (".global<|.nc>", address(g, "%input", INPUT_BYTES, bytes)),
    };
    g.emit_guarded(&format!("ld{space}.{}", load.replace("[]", &at)));
}

/// A loop that moves a pointer along the thread's own words, up or down.
pub fn walk(g: &mut Generator) {
    if g.scope.in_function {
        return;
    }
    let (Region(space, base), head) = (g.pick(&[GLOBAL, SHARED, LOCAL, GENERIC]), g.fresh("L"));
    let (bits, at, end) = if base == SHARED.1 { (32, "%t", "%s") } else { (64, "%a", "%e") };
    let (first, last, step, test) = g.pick(&[
        ("<0|4|16>", "<20|28>", 4, "<ne|lt|le>"),
        ("<0|8>", "<24|32>", 8, "<ne|lt>"),
        ("<20|28>", "<0|8>", -4, "<ne|gt>"),
    ]);
    g.emit(&format!("add.s{bits} {at}, {base}, {first}; add.s{bits} {end}, {base}, {last}"));
    g.label(&head);
    g.emit(&format!("ld{space}.u32 =R, [{at}]"));
    g.observe_result();
    g.emit(&format!(
        "<st{space}.u32 [{at}], %sum|st{space}.u8 [{at}+1], #R|>; add.s{bits} {at}, {at}, {step}; \
         setp.{test}.u{bits} %q, {at}, {end}; @%q bra {head}"
    ));
}

pub fn atomic(g: &mut Generator) {
    if g.scope.in_function {
        return;
    }
    if g.one_in(2) {
        let (Region(space, base), (bytes, rest)) = (g.pick(&[GLOBAL, SHARED]), g.pick(OWN_ATOMICS));
        let at = address(g, base, OWN_BYTES, bytes);
        return g.emit_guarded(&format!("atom{space}.{}", rest.replace("[]", &at)));
    }
    let index = g.within(0..TOTALS.len() as u32);
    let ((operation, unused, operand), at) = (TOTALS[index as usize], 16 * index);
    g.emit("and.b32 %t, #r, 8; cvt.u64.u32 %a, %t; add.u64 %a, %totals, %a");
    g.emit_guarded(&format!(
        "<red.global.{operation}|atom.global.{operation} {unused},> [%a+{at}], {operand}"
    ));
}

/// Adds to a total under a spin lock, or by compare-and-swap.
pub fn contend(g: &mut Generator) {
    if g.scope.in_function || g.scope.loops > 1 {
        return;
    }
    let (again, done) = (g.fresh("L"), g.fresh("L"));
    g.emit(&format!(
        "and.b32 %t, <%thread|%first>, 7; mad.wide.u32 %a, %t, 8, %totals; \
         add.u64 %a, %a, {LOCKS_AT}"
    ));
    if g.one_in(2) {
        g.emit("ld.relaxed.gpu.global.u32 %s, [%a+64]");
        g.label(&again);
        return g.emit(&format!(
            "add.u32 %t, %s, #r; atom.global.cas.b32 %t, [%a+64], %s, %t; \
             setp.ne.u32 %q, %t, %s; mov.b32 %s, %t; @%q bra {again}"
        ));
    }
    let critical = "ld.global.u32 %t, [%a+4]; add.u32 %t, %t, #r; st.global.u32 [%a+4], %t; \
        <st.release.gpu.global.u32 [%a], 0|fence.acq_rel.gpu; atom.global.exch.b32 %t, [%a], 0>";
    g.label(&again);
    g.emit("atom.acquire.gpu.global.<cas.b32 %t, [%a], 0, 1|exch.b32 %t, [%a], 1>");
    if g.one_in(2) {
        return g.emit(&format!("setp.ne.u32 %q, %t, 0; @%q bra {again}; {critical}"));
    }
    g.emit(&format!("setp.ne.u32 %q, %t, 0; @%q bra {done}; {critical}"));
    g.label(&done);
    g.emit(&format!("@%q bra {again}"));
}
