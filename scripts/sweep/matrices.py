"""The matrix instructions, as patterns. Their operands make every float sum exact."""

from patterns import Forms, forms

BITS = {
    "b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16,
    "tf32": 32, "f32": 32, "s32": 32, "f64": 64,
}  # fmt: skip
MIXED = [("e4m3", "e5m2"), ("s8", "u8"), ("s4", "u4")]
PAIRS = [
    *((a, a) for a in ("f16", "bf16", "tf32", "f64", "b1")),
    *((a, b) for both in MIXED for a in both for b in both),
]
WMMA_SHAPES = {
    **dict.fromkeys([(16, 16, 16), (8, 32, 16), (32, 8, 16)], ("f16", "bf16", "s8", "u8")),
    (16, 16, 8): ("tf32",),
    (8, 8, 4): ("f64",),
    (8, 8, 32): ("s4", "u4"),
    (8, 8, 128): ("b1",),
}
FILL = "bar.sync 0; st.v4.b32 [%generic_$S], {e0_b32, e1_b32, e2_b32, e3_b32}; bar.sync 0"
READ_BACK = "bar.sync 0; ld.v4.b32 {d0_b32, d1_b32, d2_b32, d3_b32}, [%generic_$S]"


def is_integer(element: str) -> bool:
    return element[0] in "su" or element == "b1"


def sum_types(element: str) -> list[str]:
    if is_integer(element):
        return ["s32"]
    return {"f64": ["f64"], "bf16": ["f32"], "tf32": ["f32"]}.get(element, ["f32", "f16"])


def modifiers(element: str) -> str:
    if element == "b1":
        return "(.and|.xor).popc"
    return "(|.satfinite)" if is_integer(element) else ""


def fragment(role: str, element: str, elements: int, kind: str = "", fill: int = 0) -> str:
    """A lane's registers of a matrix of so many elements, repeated until there are `fill`."""
    word = max(32, BITS[element])
    count = max(1, elements * BITS[element] // (32 * word))
    if kind == "raw":
        kind = f"b{word}"
    elif not kind and is_integer(element):
        kind = "b32"
    elif not kind:
        kind = {"f16": "f16x2"}.get(element, element) if role == "d" else f"x{element}"
    return "{" + ", ".join(f"{role}{i % count}_{kind}" for i in range(fill or count)) + "}"


def operands(shape: tuple[int, int, int], types: list[str], stored: int, kind: str = "") -> str:
    (m, n, k), (d, a, b, c) = shape, types
    sizes = [("d", d, m * n), ("a", a, m * stored), ("b", b, k * n), ("c", c, m * n)]
    return ", ".join(fragment(role, element, size, kind) for role, element, size in sizes)


def mma() -> Forms:
    for a, b in PAIRS:
        step = 4 * max(1, 32 // BITS[a])
        for c in sum_types(a):
            types = [c, a, b, c]
            suffix = f"row.col.{'.'.join(types)}{modifiers(a)}"
            for m, k in [(8, step), (16, step), (16, 2 * step), (16, 4 * step)]:
                head = f"mma.sync.aligned.m{m}n8k{k}.{suffix}"
                yield from forms(f"{head} {operands((m, 8, k), types, k)}")
                if a == "f64":
                    yield from forms(f"{head}<|.rn|.rz|.rm|.rp> {operands((m, 8, k), types, k, a)}")
            for k in (2 * step, 4 * step):
                count = min(16, max(8, BITS[a])) // 2 * step // k
                selector = "|".join(map(str, range(count)))
                for name, places in [("sp", "places"), ("sp::ordered_metadata", "ordered")]:
                    metadata = f"e_{'halves' if a == 'tf32' else places}"
                    sampled = suffix.replace("(", "<").replace(")", ">")
                    head = f"mma.{name}.sync.aligned.m16n8k{k}.{sampled}"
                    tail = metadata + (f", ({selector})" if c == "f32" else f", <{selector}>")
                    yield from forms(f"{head} {operands((16, 8, k), types, k // 2)}, {tail}")

    doubles = ["f64"] * 4
    head = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64(.rn|.rz|.rm|.rp)"
    yield from forms(f"{head} {operands((8, 8, 4), doubles, 4, 'f64')}")
    # Four products at once.
    for d, c in [("f16", "f16"), ("f32", "f16"), ("f32", "f32")]:
        head = f"mma.sync.aligned.m8n8k4(.row|.col)(.row|.col).{d}.f16.f16.{c}"
        yield from forms(f"{head} {operands((16, 16, 8), [d, 'f16', 'f16', c], 8)}")


def single_terms() -> Forms:
    """Sums of one term, whose factor from A may then have any bits."""
    column = "rem.u32 t_b32, %thread, 5; set.eq.u32.u32 t_b32, t_b32, 0; and.b32 t_b32, t_b32"
    results = fragment("d", "f32", 128)
    for element, k, factor in [
        ("e4m3", 32, "(0x3f|0x3f000000)"),
        ("e5m2", 32, "(0x3f00|0x3f0000)"),
        ("f16", 16, "0x3fff"),
    ]:
        head = f"mma.sync.aligned.m16n8k{k}.row.col.f32.{element}.{element}.f32"
        rest = f"{fragment('a', element, 16 * k, 'raw')}, {{0, t_b32}}, {{0., 0., 0., 0.}}"
        yield from forms(f"{column}, {factor}; {head} {results}, {rest}")
    # Exponents near that of one, and then infinities and NaNs beside them.
    for exponent in ("0x83ffffff, 0x3c000000", "0xc0001fff, 0x3f800000", "0xc0002000, 0x3f800000"):
        near = "; ".join(f"lop3.b32 t{i + 1}_b32, c{i}_b32, {exponent}, 0xea" for i in range(4))
        head = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        rest = "{t1_b32, t2_b32, t3_b32, t4_b32}, {0, t_b32}, {0., 0., 0., 0.}"
        yield from forms(f"{column}, (0x3fb7ffff|0xbf800000); {near}; {head} {results}, {rest}")


def wmma() -> Forms:
    for (m, n, k), elements in WMMA_SHAPES.items():
        shape = f"m{m}n{n}k{k}"
        loaded = [("a", a, m * k) for a in elements] + [("b", b, k * n) for b in elements]
        sums = dict.fromkeys(c for a in elements for c in sum_types(a))
        for role, element, size in loaded + [("c", c, m * n) for c in sums]:
            registers = fragment("d", element, size, "raw")
            if element == "f16" and role != "c":
                registers = fragment("d", element, 512, "raw")
            stride = f"<|, {max(m, n, k) * (1 if BITS[element] > 8 else 2)}>" if role != "c" else ""
            load = f"wmma.load.{role}.sync.aligned(.row|.col).{shape}"
            where = "shared" if element[0] in "fs" else "global"
            for_space = f"{FILL}; {load}.$S.{element} {registers}, [%block_$S]{stride}"
            yield from forms(for_space, S=where)
        for c in sums:
            # Every warp stores the same values.
            registers = fragment("t", c, m * n, "raw")
            load = f"wmma.load.c.sync.aligned.row.{shape}.$S.{c} {registers}, [%block_$S]"
            store = f"wmma.store.d.sync.aligned(.row|.col).{shape}.$S.{c} [%block_$S+1024]"
            where = "shared" if m == n else "global"
            yield from forms(f"{FILL}; {load}; {store}, {registers}; {READ_BACK}", S=where)
        for a in elements:
            layouts = "<.row|.col><.row|.col>" if BITS[a] >= 8 else ".row.col"
            fill = 8 if a == "f16" else 0
            factors = f"{fragment('a', a, m * k, '', fill)}, {fragment('b', a, k * n, '', fill)}"
            for d, c in [(d, c) for d in sum_types(a) for c in sum_types(a)]:
                types = f"{d}.{c}" if a == "f16" else f"{d}.{a}.{a}.{c}"
                before, after = (modifiers(a), "") if a == "b1" else ("", modifiers(a))
                head = f"wmma.mma{before}.sync.aligned{layouts}.{shape}.{types}{after}"
                results, addends = fragment("d", d, m * n), fragment("c", c, m * n)
                yield from forms(f"{head} {results}, {factors}, {addends}")


def movement() -> Forms:
    swizzled = "xor.b32 t_b32, %thread, 37; mad.wide.u32 t_b64, t_b32, 16, %block_shared"
    gathered = "mad.wide.u32 t_b64, b_lane, 16, %block_shared"
    for count in (1, 2, 4):
        shape = f"sync.aligned.m8n8.x{count}(|.trans)"
        results, sources = (fragment(role, "f16", 64 * count, "raw") for role in "dc")
        loads = [
            f"({swizzled}|{gathered}); ldmatrix.{shape}.shared.b16 {results}, [t_b64]",
            f"ldmatrix.{shape}.b16 {results}, [%generic_shared]",
        ]
        for load in loads:
            yield from forms(f"{FILL}; {load}", S="shared")
        store = f"{swizzled}; stmatrix.{shape}.shared.b16 [t_b64], {sources}"
        yield from forms(f"{FILL}; {store}; {READ_BACK}", S="shared")
    yield "movmatrix.sync.aligned.m8n8.trans.b16 d_b32, c_b32"


def matrix() -> Forms:
    for part in (mma, single_terms, wmma, movement):
        yield from part()
