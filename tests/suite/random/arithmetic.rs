//! Statements that compute in registers.
//!
//! Every float operation names its rounding, so none may be fused. Floats have pools of their own,
//! from which the bits of a NaN never leave.

use super::generator::{Generator, Pool};
use super::group::Group;

pub const POOLS: &[Pool] = &[
    Pool {
        letter: 'r',
        ty: "b32",
        count: 5,
        start: "<mad.lo.u32 %?, %first, 1#k1, %second|xor.b32 %?, %second, #k\
                |shr.s32 %?, %first, #k|bfe.u32 %?, %second, #k, 6|add.u32 %?, %thread, #k>",
        digest: "",
    },
    Pool {
        letter: 'd',
        ty: "b64",
        count: 3,
        start: "<mov.b64 %?, {%first, %second}|mul.wide.s32 %?, %first, %second\
                |cvt.s64.s32 %?, %first|cvt.u64.u32 %?, %second>",
        digest: "mov.b64 {%t, %s}, %?; mad.lo.u32 %t, %s, 31, %t",
    },
    Pool {
        letter: 'h',
        ty: "b16",
        count: 2,
        start: "cvt.<u16.u32|s16.s8> %?, <%first|%second>",
        digest: "cvt.<u32.u16|s32.s16> %t, %?",
    },
    Pool {
        letter: 'p',
        ty: "pred",
        count: 3,
        start: "setp.<lt|ge>.<u32|s32> %?, <%first|%second>, <0x50000000|0xd0000000>",
        digest: "selp.u32 %t, 1, 2, %?",
    },
    Pool {
        letter: 'f',
        ty: "f32",
        count: 3,
        start: "<cvt.rn.f32.s16|cvt.rn.f32.s8|cvt.rn.f32.u32|mov.b32> %?, <%first|%second>",
        digest: "mov.b32 %t, %?; setp.nan.f32 %q, %?, %?; selp.b32 %t, 1, %t, %q",
    },
    Pool {
        letter: 'g',
        ty: "f64",
        count: 2,
        start: "<cvt.rn.f64.s32 %?, %first|mov.b64 %?, {%first, %second}>",
        digest: "mov.b64 {%t, %s}, %?; xor.b32 %t, %t, %s; setp.nan.f64 %q, %?, %?; \
                 selp.b32 %t, 1, %t, %q",
    },
    Pool {
        letter: 'x',
        ty: "b32",
        count: 2,
        start: "and.b32 %?, <%first|%second>, <0xbfffcfff|0xffffffff>",
        digest: "set.nan.u32.f16x2 %s, %?, %?; or.b32 %t, %?, %s",
    },
];

const WORDS: &[&str] = &[
    "<add|sub>.<u32|s32> =R, #r, #r",
    "<add|sub>.s32 =R, #R, #r",
    "<add|sub>.sat.s32 =R, #R, #r",
    "mul.<lo|lo|hi>.<u32|s32> =R, #R, #r",
    "mad.<lo|lo|hi>.<u32|s32> =R, #R, #r, #r",
    "<min|max>.<u32|s32> =R, #R, #r",
    "<and|or|xor|xor>.b32 =R, #r, #r",
    "<not.b32|neg.s32|abs.s32|popc.b32|clz.b32|brev.b32|bfind.u32|bfind.s32> =R, #R",
    "<shl.b32|shr.u32|shr.s32> =R, #R, #k",
    "and.b32 %t, #R, <7|31|63>; <shl.b32|shr.u32|shr.s32> =R, #r, <%t|%t|#R>",
    "shf.<l|r>.<wrap|clamp>.b32 =R, #R, #R, <#k|#R>",
    "and.b32 %t, #R, 31; bfe.<u32|s32> =R, #R, <#k|%t>, <#k|%t>",
    "and.b32 %t, #R, 31; bfi.b32 =R, #r, #R, <#k|%t>, <#k|%t>",
    "prmt.b32 =R, #R, #r, <#R|0x5410|0x7632|0x0123|0x8880|0x4441>",
    "lop3.b32 =R, #R, #R, #r, <0x96|0xe8|0xca|0x1e|#k>",
    "<div.u32|rem.u32|div.s32> =R, #R, <1|2|3|7|10|32|641|0x80000000|0xfffffffb>",
    "shr.u32 %t, #R, #k; or.b32 %t, %t, 1; <div|rem>.u32 =R, #r, %t",
    "shr.s32 %t, #R, #k; lop3.b32 %t, %t, 2, 0xfffffffe, 0xa8; div.s32 =R, #r, %t",
    "add.cc.u32 %t, #R, #r; addc.cc.u32 %s, #R, #r; addc.u32 =R, %s, %t",
    "sub.cc.u32 %t, #R, #r; subc.u32 =R, %t, #r",
    "<sad.u32|sad.s32|dp4a.u32.s32|dp4a.s32.s32|mad24.lo.u32> =R, #R, #R, #R",
    "cvt.<u32.u8|s32.s8|u32.u16|s32.s16|sat.u8.s32|sat.s16.s32|sat.u32.s32> =R, #R",
    "mov.b32 =R, #r",
    "selp.b32 =R, #r, #r, #P",
    "selp.b32 =R, #r, #r, #P",
    "set.<lt|ge|ne>.u32.<u32|s32> =R, #R, #r",
    "setp.<lt|le|gt|ge|eq|ne>.<u32|s32> =P, #r, #r",
    "setp.<lt|le|gt|ge>.<and|or|xor>.<u32|s32> =P, #R, #R, <!|>#P",
    "and.b32 %t, #R, <1|6|#k>; setp.<eq|ne>.b32 =P, %t, 0",
    "<and|or|xor>.pred =P, #P, #P",
    "not.pred =P, #P",
];

const OTHER_WIDTHS: &[&str] = &[
    "<add|sub>.<u64|s64> =D, #D, #d",
    "<add|sub>.s64 =D, #d, #D",
    "mul.<lo|lo|hi>.<u64|s64> =D, #D, #d",
    "mad.lo.s64 =D, #D, #d, #d",
    "mul.wide.<u32|s32> =D, #R, #r",
    "mad.wide.<u32|s32> =D, #R, #r, #d",
    "<min.u64|min.s64|max.u64|max.s64|and.b64|or.b64|xor.b64> =D, #D, #d",
    "<not.b64|neg.s64|abs.s64|brev.b64> =D, #D",
    "<popc.b64|clz.b64|bfind.s64|cvt.u32.u64|cvt.u32.u64|cvt.sat.s32.s64> =R, #D",
    "<shl.b64|shr.u64|shr.s64> =D, #D, <#k|#k|32|33|48|63|64>",
    "and.b32 %t, #R, <31|63|127>; <shl.b64|shr.u64|shr.s64> =D, #d, %t",
    "bfe.<u64|s64> =D, #D, <#k|40>, <#k|32|40>",
    "<div.u64|rem.u64|div.s64> =D, #D, <2|3|1000|0x100000000|0xfffffffffffffff9>",
    "shr.u64 %e, #D, <#k|40|60>; or.b64 %e, %e, 1; <div|rem>.u64 =D, #d, %e",
    "cvt.<u64.u32|s64.s32|s64.s8|u64.u16> =D, #R",
    "mov.b64 =D, {#R, #R}",
    "mov.b64 <{=R, %t}|{%t, =R}>, #D",
    "selp.b64 =D, #d, #d, #P",
    "setp.<lt|le|gt|ge|eq|ne>.<u64|s64> =P, #D, #d",
    "<add|sub|mul.lo|mul.hi|min|max>.<u16|s16> =H, #H, #h",
    "mad.lo.s16 =H, #H, #h, #h",
    "<and|or|xor>.b16 =H, #H, #h",
    "<not.b16|neg.s16|abs.s16> =H, #H",
    "<shl.b16|shr.u16|shr.s16> =H, #H, <1|4|8|15|#k>",
    "<div.u16|rem.u16|div.s16> =H, #H, <3|10|256>",
    "mul.wide.<u16|s16> =R, #H, #h",
    "cvt.<u16.u32 =H, #R|u16.u64 =H, #D|sat.s16.s32 =H, #R|s32.s16 =R, #H|s64.s16 =D, #H>",
    "mov.b32 <=R, {#H, #H}|{%h0, %h1}, #R>",
    "selp.b16 =H, #h, #h, #P",
    "setp.<lt|le|gt|ge|eq|ne>.<u16|s16> =P, #H, #h",
];

const SINGLES: &[&str] = &[
    "<add|sub|mul>.rn<||.ftz|.sat>.f32 =F, #F, #f",
    "<add|sub|mul>.<rn|rn|rn|rz|rm|rp>.f32 =F, #f, #F",
    "fma.<rn|rn|rn|rz>.f32 =F, #F, #f, #f",
    "mul.rn.f32 %f0, #F, #f; add.rn.f32 =F, %f0, #f",
    "<div.rn.f32 =F, #f|sqrt.rn.f32 =F|rcp.rn.f32 =F>, #F",
    "<min|max><||.NaN>.f32 =F, #F, #f",
    "<neg.f32|abs.f32|cvt.rni.f32.f32|cvt.rmi.f32.f32|cvt.rzi.f32.f32|cvt.sat.f32.f32> =F, #F",
    "cvt.<rn|rn|rz|rp>.f32.<s32 =F, #R|u32 =F, #R|s16 =F, #H|s64 =F, #D>",
    "cvt.<rni|rzi|rmi|rpi>.<s32|u32>.f32 =R, #F",
    "mov.b32 =F, #R",
    "selp.f32 =F, #f, #f, #P",
    "setp.<lt|le|gt|ge|eq|ne|ltu|geu|neu|num|nan>.f32 =P, #F, #f",
];

const DOUBLES: &[&str] = &[
    "<add|sub|mul>.<rn|rn|rn|rz>.f64 =G, #G, #g",
    "fma.rn.f64 =G, #G, #g, #g",
    "<div.rn|min|max|min|max>.f64 =G, #G, #g",
    "<neg.f64|abs.f64|cvt.rni.f64.f64|cvt.rpi.f64.f64|sqrt.rn.f64> =G, #G",
    "cvt.<rn.f64.s32 =G, #R|rn.f64.u64 =G, #D|f64.f32 =G, #F|rn.f32.f64 =F, #G>",
    "max.f64 %g0, #G, 0dc3f0000000000000; cvt.<rzi.s32.f64 =R|rni.s64.f64 =D>, %g0",
    "selp.f64 =G, #g, #g, #P",
    "setp.<lt|ge|eq|ne|gtu|leu>.f64 =P, #G, #g",
];

const HALVES: &[&str] = &[
    "<add|sub|mul>.rn<||.ftz|.sat>.f16x2 =X, #X, #X",
    "fma.rn<||.relu>.f16x2 =X, #X, #X, #X",
    "<min|max>.f16x2 =X, #X, #X",
    "<neg|abs>.f16x2 =X, #X",
    "cvt.<rn|rz>.f16x2.f32 =X, #F, #F",
    "mov.b32 {%low, %high}, #X; cvt.f32.f16 =F, <%low|%high>",
    "mov.b32 {%low, %high}, #X; <add|mul>.rn.f16 %low, %low, %high; mov.b32 =X, {%high, %low}",
    "cvt.rn.bf16.f32 %low, #F; fma.rn.bf16 %low, %low, %low, %low; cvt.f32.bf16 =F, %low",
    "mov.b32 =X, #R",
    "setp.<lt|ge|neu>.f16x2 =P|%q, #X, #X",
];

fn one_of(g: &mut Generator, templates: &[&str]) {
    let template = g.pick(templates);
    g.emit_guarded(template);
}

pub fn words(g: &mut Generator) {
    one_of(g, WORDS);
}

pub fn other_widths(g: &mut Generator) {
    one_of(g, OTHER_WIDTHS);
}

pub fn singles(g: &mut Generator) {
    one_of(g, SINGLES);
}

pub fn doubles(g: &mut Generator) {
    one_of(g, DOUBLES);
}

pub fn halves(g: &mut Generator) {
    one_of(g, HALVES);
}

/// Changes `%u0`, which a block's threads agree on, or `%w0`, which a warp's do.
pub fn uniform(g: &mut Generator) {
    let register = match g.scope.group {
        Group::Block => g.pick(&["%u0", "%w0"]),
        Group::Warps { .. } | Group::Warp => "%w0",
        Group::Lanes(_) | Group::Thread => return,
    };
    let group = if register == "%u0" { Group::Block } else { Group::Warp };
    let number = g.nest(group, Generator::agreed_number);
    g.emit(&format!("mad.lo.u32 {register}, {number}, <3|5|11>, #k"));
}
