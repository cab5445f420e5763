"""The instruction forms of the PTX manual, as patterns. What ptxas refuses is dropped later.

In a pattern, `(x|y)` stands for a form with each choice, and `<x|y>` for one choice that varies
from form to form. `$T` takes each word of the argument `T`. A register is a role and a kind, as in
`a_f32`: docs/testing.md lists both. A bare `d`, `a`, `b`, `c` or `e` has the kind `$T`, and a bare
`p` or `q` is a predicate.
"""

from collections.abc import Iterator

from matrices import matrix
from patterns import Forms, forms
from warpgroups import wgmma

BITS = "b16 b32 b64"
INTEGERS = "u16 u32 u64 s16 s32 s64"
WORDS = "u32 s32 u64 s64"
HALVES = "f16 f16x2 bf16 bf16x2"
SCALARS = f"{BITS} {INTEGERS} f32 f64"
NUMBERS = f"u8 s8 {INTEGERS} f16 bf16 f32 f64"
STORED = f"b8 u8 s8 {SCALARS}"

SIGN = "(.u32|.s32)"
ROUND = "(|.rn|.rz|.rm|.rp)"
COMPARE = "(.eq|.ne|.lt|.le|.gt|.ge|.lo|.ls|.hi|.hs|.equ|.neu|.ltu|.leu|.gtu|.geu|.num|.nan)"
SCOPE = "(.cta|.cluster|.gpu|.sys)"


def integer() -> Forms:
    yield from forms("(add|sub)(|.sat).$T d, a, b", T=f"{INTEGERS} u16x2 s16x2")
    yield from forms("(min|max)(|.relu).$T d, a, b", T=f"{INTEGERS} u16x2 s16x2")
    yield from forms("(abs|neg).$T d, a", T=INTEGERS)
    yield from forms("(mul|mul24)(.lo|.hi).$T d, a, (b|3|-16|4096)", T=INTEGERS)
    yield from forms("(mad|mad24)(.lo|.hi)(|.sat).$T d, a, b, c", T=INTEGERS)
    yield from forms("mul.wide.$T d_$W, a, (b|8|-3)", T="u16 s16 u32 s32", W="b32 b64")
    yield from forms("mad.wide.$T d_$W, a, b, c_$W", T="u16 s16 u32 s32", W="b32 b64")
    yield from forms("sad.$T d, a, b, c", T=INTEGERS)
    # Division by zero must not fault, but its result is not defined.
    yield from forms("(div|rem).$T t, a, b; setp.ne.$T p, b, 0; selp.$T d, t, 0, p", T=INTEGERS)
    yield from forms("(div|rem).$T d, a, (1|2|7|-1|-8|1000|16384)", T=INTEGERS)
    yield from forms(f"(dp4a|dp2a.lo|dp2a.hi){SIGN}{SIGN} d, a, b, c", T="b32")


def bits() -> Forms:
    yield from forms("(and|or|xor).$T d, a, (b|0|1|-1|0x7f80)", T=f"pred {BITS}")
    yield from forms("(not|cnot|brev).$T d, a", T=f"pred {BITS}")
    yield from forms("(popc|clz|bfind|bfind.shiftamt).$T d_b32, a", T=f"b32 b64 {WORDS}")
    yield from forms("(shl|shr).$T d, a, (b_shift|0|1|15|16|31|32|33|64)", T=f"{BITS} {INTEGERS}")
    yield from forms("shf(.l|.r)(.clamp|.wrap).$T d, a, b, (c_shift|0|7|32|40)", T="b32")
    inside, beyond = "b_count, c_count|0, 8|5, 0|8, 16|24, 16|0, 32|31, 1", "32, 4|40, 40"
    yield from forms(f"bfe.$T d, a, ({inside})", T=WORDS)
    # NVIDIA's compiler is wrong on `bfe.s32` with a literal position past 31: see docs/testing.md.
    yield from forms(f"bfe.$T d, a, ({beyond})", T="u32 u64 s64")
    yield from forms(f"bfi.$T d, a, e, ({inside}|{beyond})", T="b32 b64")
    yield from forms("fns.$T d, a, b_lane, (c_shift|0|1|-1|5)", T="b32")
    yield from forms("szext(.clamp|.wrap).$T d, a, (b_shift|0|8|32)", T="u32 s32")
    yield from forms("bmsk(.clamp|.wrap).$T d, a_shift, (b_shift|0|8|32)", T="b32")
    yield from forms(
        "prmt.$T(|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16) d, a, b, (c|1|0x5410|0xb9f7)", T="b32"
    )
    yield from forms("lop3.$T d, a, b, c, $N", T="b32", N=" ".join(map(str, range(256))))
    yield from forms("lop3(.and|.or).$T $D|p, a, b, c, (0x80|0x96), (|!)e_pred", T="b32", D="d _")


def carry() -> Forms:
    # The instruction before a form sets the carry, and the one after it reads the carry.
    for before, two, three in [
        ("add.cc", "(add.cc|addc|addc.cc)", "(mad|madc)(.lo|.hi)(|.cc)"),
        ("sub.cc", "(sub.cc|subc|subc.cc)", None),
    ]:
        after = before.removesuffix(".cc") + "c"
        for form in [f"{two}.$T d, a, b", *([f"{three}.$T d, a, b, c"] if three else [])]:
            guarded = f"mov.$T d, 0; (|@c_pred ){form}"
            yield from forms(f"{before}.$T t, c, e; {guarded}; {after}.$T d1, 0, 0", T=WORDS)


def floats() -> Forms:
    yield from forms(f"(add|sub|mul|div){ROUND}(|.ftz)(|.sat).$T d, a, b", T="f32 f64")
    yield from forms(f"(fma|mad){ROUND}(|.ftz)(|.sat).$T d, a, b, c", T="f32 f64")
    yield from forms(f"(rcp|sqrt){ROUND}(|.ftz).$T d, a", T="f32 f64")
    # Constants that tempt a compiler into a rewrite that holds only for real numbers.
    constant = "(0.0|-0.0|1.0|-1.0|2.0|3.0)"
    yield from forms(f"(add.rn|sub.rn|mul.rn|div.rn|min|max).$T d, a, {constant}", T="f32 f64")
    yield from forms(f"fma.rn.$T d, a, (b, {constant}|{constant}, b)", T="f32 f64")
    yield from forms("(sub|div).rn.$T d, a, a", T="f32 f64")
    yield from forms("add.rn.$T t, a, b; sub.rn.$T d, t, b", T="f32 f64")
    yield from forms("mul.rn.$T t, a, b; add.rn.$T d, t, c", T="f32 f64")
    yield from forms("(abs|neg)(|.ftz).$T d, a", T="f32 f64")
    yield from forms("copysign.$T d_$W, a, b", T="f32 f64", W="b32 b64")
    yield from forms("(min|max)(|.ftz)(|.NaN)(|.xorsign.abs).$T d, a, b", T="f32 f64")
    kind = "(.finite|.infinite|.number|.notanumber|.normal|.subnormal)"
    yield from forms(f"testp{kind}.$T p, a", T="f32 f64")


def halves() -> Forms:
    yield from forms("(add|sub|mul)(|.rn)(|.ftz)(|.sat).$T d, a, b", T=HALVES)
    yield from forms("fma.rn(|.ftz|.oob)(|.sat|.relu).$T d, a, b, c", T=HALVES)
    yield from forms("(abs|neg)(|.ftz).$T d, a", T=HALVES)
    yield from forms("(min|max)(|.ftz)(|.NaN)(|.xorsign.abs).$T d, a, b", T=HALVES)


def approximate() -> Forms:
    yield from forms("div(.approx|.full)(|.ftz).$T d, a, b", T="f32")
    function = "(rcp|sqrt|rsqrt|sin|cos|lg2|ex2|tanh)"
    yield from forms(f"{function}.approx(|.ftz).$T d, a", T=f"f32 f64 {HALVES}")


def comparisons(opcode: str, rest: str, **names: str) -> Forms:
    yield from forms(f"{opcode}{COMPARE}(|.ftz){rest}", **names)
    yield from forms(f"{opcode}{COMPARE}(.and|.or|.xor)(|.ftz){rest}, <|!>c_pred", **names)


def select() -> Forms:
    yield from comparisons("setp", ".$T p|q, a, b", T=f"{SCALARS} f16x2 bf16x2")
    yield from comparisons("setp", ".$T p, a, b", T="f16 bf16")
    yield from forms("setp.lt.$T $P, a, (b|a)", T="s32 f32 f16x2", P="p p|_ _|q")
    yield from forms("selp.$T d, (a, b|1, 0), (|!)c_pred", T=SCALARS)
    yield from forms("slct(|.ftz).$T.$C d, a, b, c_$C", T=SCALARS, C="s32 f32")


def set_() -> Forms:
    results = f"u16 s16 u32 s32 f32 {HALVES}"
    yield from comparisons("set", ".$D.$T d_$D, a, b", D=results, T=f"{SCALARS} {HALVES}")


def convert() -> Forms:
    rounding = "(|.rn|.rz|.rm|.rp|.rni|.rzi|.rmi|.rpi)"
    yield from forms(f"cvt{rounding}(|.ftz)(|.sat).$D.$T d_$D, a", D=NUMBERS, T=NUMBERS)
    # Registers may be wider than their types.
    narrow = "u8 s8 u16 s16 u32 s32"
    yield from forms("cvt(|.sat).$D.$A d_<b32|b64>, a_<b32|b64>", D=narrow, A=narrow)
    yield from forms("cvt.rzi.$D.$T d_(b32|b64), a", D=narrow, T="f32 f64")

    limits = "(.rn|.rz|.rna)(|.relu)(|.satfinite)"
    yield from forms(f"cvt{limits}.$D.$T d_$D, a", D="f16 bf16 tf32", T="f32")
    yield from forms(f"cvt{limits}.$D.$T d_$D, a, b", D="f16x2 bf16x2 e4m3x2 e5m2x2", T="f32")
    yield from forms(f"cvt{limits}.$D.$T d_$D, a", D="e4m3x2 e5m2x2", T="f16x2 bf16x2")
    yield from forms(f"cvt{limits}.$D.$T d_$D, a", D="f16x2 bf16x2", T="e4m3x2 e5m2x2")
    yield from forms("cvt.pack.sat(.u16|.s16).s32 d_b32, a, b", T="s32")
    packed = "(.u2|.s2|.u4|.s4|.u8|.s8)"
    yield from forms(f"cvt.pack.sat{packed}.s32.b32 d_b32, a, b, c_b32", T="s32 shift")


def video() -> Forms:
    part = "<|.b0|.b1|.b2|.b3|.h0|.h1>"
    sources = f"a{part}, b{part}"
    # Plain, with a second operation, or merged into a part of `c`.
    endings = (
        f"( d, a, b| d, {sources}|(.add|.min|.max) d, <a, b|{sources}>, c"
        f"| d(<.b0|.b1|.b2|.b3>|<.h0|.h1>), <a, b|{sources}>, c)"
    )
    yield from forms(f"(vadd|vsub|vabsdiff|vmin|vmax){SIGN * 3}(|.sat){endings}", T="b32")
    yield from forms(f"(vshl|vshr){SIGN * 2}.u32(|.sat)(.clamp|.wrap){endings}", T="b32")
    yield from forms(f"vset{SIGN * 2}(.eq|.ne|.lt|.le|.gt|.ge){endings}", T="b32")
    scaled = "(|.sat)(|.shr7|.shr15) d,"
    yield from forms(f"vmad{SIGN * 3}(|.po){scaled} (a, b|{sources}), c", T="b32")
    negated = f"(<-a{part}, b|a, -b{part}>, c|-a, -b, c|<a, b|{sources}>, -c)"
    yield from forms(f"vmad{SIGN * 3}{scaled} {negated}", T="b32")


def simd_video() -> Forms:
    byte_masks = "|".join(
        ".b" + "".join(n for n in "3210" if m >> int(n) & 1) for m in range(1, 16)
    )
    for lanes, mask, pick in [
        (2, "<.h0|.h1|.h10>", ".h" + "<0|1|2|3>" * 2),
        (4, f"<{byte_masks}>", ".b" + "<0|1|2|3|4|5|6|7>" * 4),
    ]:
        operands = f"(d, a, b|d{mask}, a{pick}, b{pick}), c"
        operation = f"(vadd|vsub|vavrg|vabsdiff|vmin|vmax){lanes}{SIGN * 3}(|.sat|.add)"
        yield from forms(f"{operation} {operands}", T="b32")
        comparison = f"vset{lanes}{SIGN * 2}(.eq|.ne|.lt|.le|.gt|.ge)(|.add)"
        yield from forms(f"{comparison} {operands}", T="b32")


def vector(role: str, count: int, kind: str = "") -> str:
    return "{" + ", ".join(f"{role}{i}{kind}" for i in range(count)) + "}"


def move() -> Forms:
    yield from forms("mov.$T d, (a|0|-1|0x8001|0f7fc00001|0d3ff8000000000001|0.1)", T=SCALARS)
    yield from forms("mov.pred p, (a_pred|!a_pred|0|1)")
    yield from forms("mov.$T d, a; (@|@!)c_pred mov.$T d, b", T=f"pred {BITS}")
    for count in (2, 4):
        parts = f"b8 {BITS}"
        yield from forms(f"mov.$W d_$W, {vector('a', count)}", W=BITS, T=parts)
        yield from forms(f"mov.$W {vector('d', count)}, a_$W", W=BITS, T=parts)
        wide = f"mov.b128 t_b128, {vector('a', count)}; mov.b128 {vector('d', 6 - count, '_$W')}"
        yield from forms(f"{wide}, t_b128", T="b32 b64", W="b32 b64")
    yield from forms("mov.$W ({d, _}|{_, d}), a_$W", W=BITS, T=f"b8 {BITS}")

    space = "(.global|.shared|.shared::cta|.shared::cluster|.local|.const|.param)"
    yield from forms(f"isspacep{space} p, %generic_(global|shared|local)")
    there_and_back = "cvta.to.$S.u64 t, %generic_$S; cvta.$S.u64 t, t; sub.u64 d, t, %generic_$S"
    yield from forms(there_and_back, S="global shared local", T="b64")

    axes = "(tid|ntid|ctaid|nctaid|clusterid|nclusterid|cluster_ctaid|cluster_nctaid)(.x|.y|.z)"
    scalars = "laneid|lanemask_(eq|le|lt|ge|gt)|cluster_ctarank|cluster_nctarank|dynamic_smem_size"
    yield from forms(f"mov.$T d, (WARP_SZ|%({axes}|{scalars}))", T="u32")
    yield from forms("mov.pred p, %is_explicit_cluster")


# Each way to address a thread's cell: the instruction's state space, the register, and the cell.
CELLS = [
    (".global", "%global", "global"),
    (".shared<|::cta|::cluster>", "%shared", "shared"),
    (".local", "%local", "local"),
    ("", "%generic_global", "global"),
    ("", "%generic_shared", "shared"),
    ("", "%generic_local", "local"),
]
POLICY = "createpolicy.fractional.L2::evict_last.b64 %policy, 0.5"
EVICT = ".L1::(evict_normal|evict_unchanged|evict_first|evict_last|no_allocate)"


def fill(cell: str) -> str:
    return f"st.{cell}.v2.b64 [%{cell}], {{e0_b64, e1_b64}}"


def read_back(cell: str) -> str:
    return f"ld.{cell}.v2.b64 {{d8_b64, d9_b64}}, [%{cell}]"


def orderings(cell: str, fenced: str) -> str:
    """Those that the cell's state space allows, which ptxas cannot check of a generic address."""
    strong = f".weak|.volatile|(.relaxed|{fenced}){SCOPE}"
    return {"local": ".weak", "shared": f"({strong})", "global": f"({strong}|.mmio.relaxed.sys)"}[
        cell
    ]


def shapes(role: str) -> Iterator[tuple[str, str, str]]:
    """Each shape of access that fits a cell: its suffix, its operand and its types."""
    yield ".$T", role, STORED
    yield ".v2.$T", vector(role, 2), STORED
    yield ".v4.$T", vector(role, 4), "b8 u8 s8 b16 u16 s16 b32 u32 s32 f32"


def load() -> Forms:
    split = "mov.b128 {d0_b64, d1_b64}, t_b128"
    for space, at, cell in CELLS:
        before = f"{fill(cell)}; ld"
        for suffix, data, types in shapes("d"):
            yield from forms(f"{before}{space}{suffix} {data}, [{at}]", T=types)
        yield from forms(f"{before}{space}.$T d_(b32|b64), [{at}+<4|8|12>]", T="s16 u32 s32")
        yield from forms(f"{before}{space}.$T d_<b16|b32|b64>, [{at}+(1|6|15)]", T="u8 s8")
        relaxed = "" if cell == "local" else "(|.relaxed.gpu)"
        yield from forms(f"{before}{relaxed}{space}.b128 t_b128, [{at}]; {split}")
        ordering = orderings(cell, ".acquire")
        shape = "<.s8 d_b32|.u16 d_b16|.f32 d_b32|.b64 d_b64|.v2.b32 {d0_b32, d1_b32}>"
        yield from forms(f"{before}{ordering}{space}{shape}, [{at}+8]")

    hint = f"(.ca|.cg|.cs|.lu|.cv|{EVICT}|.L2::(64B|128B|256B))"
    yield from forms(f"ld(|.global){hint}(|.nc).$T d, [%global_table]", T="u32")
    yield from forms(
        f"{POLICY}; ld.global(|.nc).L2::cache_hint.$T d, [%global_table], %policy", T="u32"
    )
    for suffix, data, types in shapes("d"):
        yield from forms(f"ld.global.nc{suffix} {data}, [%global_table]", T=types)
        yield from forms(f"ldu.global{suffix} {data}, [global_table+16]", T=types)
        yield from forms(f"ld.const{suffix} {data}, [<%const_table|const_table+16>]", T=types)
    yield from forms("ld.param(|::entry).$T d, [word]", T=STORED)
    yield from forms("ld.param.$T d_b32, [word+(2|6)]", T="u8 s8 u16 s16")

    level = "(.L1|.L2|.L2::evict_last|.L2::evict_normal)"
    then = "ld.global.u32 d_b32, [%global_table]"
    yield from forms(f"(prefetch|prefetch.global|prefetchu){level} [%global_table]; {then}")
    yield from forms(f"applypriority(|.global).L2::evict_normal [%cells], 128; {then}")


def store() -> Forms:
    join = "mov.b128 t_b128, {a0_b64, a1_b64}"
    for space, at, cell in CELLS:

        def stores(form: str, cell: str = cell, **names: str) -> Forms:
            return forms(f"{fill(cell)}; {form}; {read_back(cell)}", **names)

        for suffix, data, types in shapes("a"):
            yield from stores(f"st{space}{suffix} [{at}], {data}", T=types)
        yield from stores(f"st{space}.$T [{at}+(2|14)], <a_b32|a_b64|-2>", T="u8 s16")
        relaxed = "" if cell == "local" else "(|.relaxed.gpu)"
        yield from stores(f"{join}; st{relaxed}{space}.b128 [{at}], t_b128")
        ordering = orderings(cell, ".release")
        yield from stores(f"st{ordering}{space}<.u8|.b16|.s32|.b64> [{at}+8], a_b64")

    after = "ld.global.u32 d, [%global]"
    yield from forms(f"st.global(.wb|.cg|.cs|.wt|{EVICT}).$T [%global], a; {after}", T="u32")
    yield from forms(
        f"{POLICY}; st.global.L2::cache_hint.$T [%global], a, %policy; {after}", T="u32"
    )
    fence = f"(fence(|.sc|.acq_rel|.acquire|.release){SCOPE}|membar(.cta|.gl|.sys))"
    yield from forms(f"st.global.$T [%global], a; {fence}; {after}", T="u32")


def atomic() -> Forms:
    operation = "(.and|.or|.xor|.exch|.add|.inc|.dec|.min|.max)(|.noftz)"
    widths = {
        "b16": "b16 f16 bf16",
        "b32": "b32 u32 s32 f32 f16x2 bf16x2",
        "b64": "b64 u64 s64 f64",
    }
    for space, at, cell in (way for way in CELLS if way[2] != "local"):
        for width, types in widths.items():
            before, after = f"st.{cell}.{width} [%{cell}], a", f"ld.{cell}.{width} d1, [%{cell}]"
            for form in [
                f"atom{space}{operation}.$T d, [{at}], b",
                f"atom{space}.cas.$T d, [{at}], b, c",
                f"red{space}{operation}.$T [{at}], b",
            ]:
                yield from forms(f"{before}; {form}; {after}", T=types)
        setup = f"st.{cell}.v2.b64 [%{cell}], {{a0, a1}}; mov.b128 t_b128, {{b0, (b1|a1)}}"
        wide = f"mov.b128 t1_b128, {{c0, c1}}; atom{space}.(exch.b128 t_b128, [{at}], t_b128"
        wide += f"|cas.b128 t_b128, [{at}], t_b128, t1_b128); mov.b128 {{d0, d1}}, t_b128"
        yield from forms(f"{setup}; {wide}; {read_back(cell)}", T="b64")

    for cell in ("global", "shared"):
        before, after = f"st.{cell}.u32 [%{cell}], a", f"ld.{cell}.u32 d1, [%{cell}]"
        ordering = f"(|.relaxed|.acquire|.release|.acq_rel)(|{SCOPE}).{cell}<.add|.min|.inc>.$T"
        yield from forms(
            f"{before}; (atom{ordering} d,|red{ordering}) [%{cell}], b; {after}", T="u32"
        )
        yield from forms(f"{before}; atom.{cell}.add.$T _, [%{cell}], b; {after}", T="u32")
        # A whole block at one address, with the operations whose order does not matter.
        at = f"[%block_{cell}]"
        contended = f"<atom.{cell}$O.$T t,|red.{cell}$O.$T> {at}, b"
        steps = [f"st.{cell}.$T {at}, 77", contended, f"ld.{cell}.$T d, {at}", ""]
        pattern = "; bar.sync 0; ".join(["", *steps]).strip("; ")
        yield from forms(pattern, O=".and .or .xor .add .min .max", T=f"b32 b64 {WORDS}")

    # Loads and stores have no `.v8` for 16 bits, so vectors go in and out by element.
    for count, step, types in [
        *((count, 2, "f16 bf16") for count in (2, 4, 8)),
        *((count, 4, "f32 f16x2 bf16x2") for count in (2, 4)),
    ]:
        elements = [(i, f"global.b{8 * step}", f"[%global+{i * step}]") for i in range(count)]
        before = "; ".join(f"st.{access} {at}, a{i}" for i, access, at in elements)
        after = "; ".join(f"ld.{access} d1{i}, {at}" for i, access, at in elements)
        shape = f"<|.global>(.add|.min|.max)(|.noftz).v{count}.$T"
        form = f"(atom{shape} {vector('d', count)},|red{shape}) [%global], {vector('b', count)}"
        yield from forms(f"{before}; {form}; {after}", T=types)


def warp() -> Forms:
    shuffle = "shfl.sync(.up|.down|.bfly|.idx).$T $D, c"
    clamp = "(e|0|31|0x181f|0x1800|0x100f)"
    yield from forms(f"{shuffle}, (b|1|17), {clamp}, -1", T="b32", D="d|p")
    within_group = "(.up.$T d, c, b, 0x1800|(.down|.idx).$T d, c, b, 0x181f|.bfly.$T d, c, 5, 31)"
    yield from forms(f"shfl.sync{within_group}, %group", T="b32")

    mask = "(-1|%group)"
    yield from forms(f"vote.sync(.all|.any|.uni).pred p, (|!)a_pred, {mask}")
    yield from forms(f"vote.sync.ballot.b32 d_b32, (|!)a_pred, {mask}")
    yield from forms(f"match(.any|.all).sync.$T $D, a, {mask}", T="b32 b64", D="d_b32 d_b32|p _|p")
    reduction = "(.add|.min|.max|.and|.or|.xor)"
    yield from forms(f"redux.sync{reduction}.$T d, a, {mask}", T="u32 s32 b32")
    # Which lane is elected is not defined, but there is one and everyone knows it.
    elected = "mov.u32 t1, %laneid; setp.eq.xor.u32 q, t, t1, t_pred"
    yield from forms(f"elect.sync t|t_pred, {mask}; {elected}", T="b32")
    yield from forms(f"bar.warp.sync {mask}; bar.warp.sync -1; activemask.$T d", T="b32")

    for opcode, aligned in [("bar<|.cta>", ""), ("barrier<|.cta>", "(|.aligned)")]:
        operands = "(0|3, 128), (|!)a_pred"
        yield from forms(f"{opcode}.red.popc{aligned}.u32 d_b32, {operands}")
        yield from forms(f"{opcode}.red(.and|.or){aligned}.pred p, {operands}")


def open_values() -> Forms:
    """What PTX leaves open, where anywarp does as the H100 does."""
    yield from forms("(div|rem).$T d, a, b", T=INTEGERS)
    yield from forms("sub.cc.$T t, c, e; (addc.$T d, a, b|madc.lo.$T d, a, b, c)", T="u32 u64")
    yield from forms("add.cc.$T t, c, e; subc.$T d, a, b", T="u32 u64")
    yield from forms("elect.sync d|p, (-1|%group)", T="b32")


FAMILIES = [
    integer, bits, carry, floats, halves, approximate, select, set_, convert, video, simd_video,
    move, load, store, atomic, warp, matrix, wgmma, open_values,
]  # fmt: skip
