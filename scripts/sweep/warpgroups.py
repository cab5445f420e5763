"""`wgmma` in every shape and type, dense and sparse. Its operands make every float sum exact.

From one shape to the next, A goes between registers and shared memory, and the layouts, signs and
selectors are sampled.
"""

import random
from collections.abc import Iterator

from matrices import BITS, PAIRS, is_integer, sum_types
from patterns import Forms

# Where the operands lie in the frame's `tiles`, and the room that each has.
LEFT, RIGHT = (0, 8 << 10), (8 << 10, 16 << 10)
SWIZZLE_MODES = {16: 0, 128: 1, 64: 2, 32: 3}
FILL_BYTES = 128 * 16


def kind(element: str) -> str:
    return "b32" if is_integer(element) else f"x{element}"


def in_shared(
    rng: random.Random, role: str, element: str, lines: int, line_bytes: int
) -> tuple[str, bool]:
    """Fills a matrix, and leaves its descriptor in a temporary. Tells if it is transposed."""
    start, room = LEFT if role == "a" else RIGHT
    transposed = BITS[element] == 16 and rng.random() < 0.5
    rows, row_bytes = (line_bytes // 2, 2 * lines) if transposed else (lines, line_bytes)
    # Only spans of 16 bytes, or of a transposed matrix, may be shorter than a row.
    spans = [it for it in SWIZZLE_MODES if it == 16 or transposed or it >= row_bytes]
    span = rng.choice([it for it in spans if rows * it * -(-row_bytes // it) <= room])
    across, along = 8 * span, rows * span
    leading, stride = (across, along) if transposed and span == 16 else (along, across)
    fields = start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | SWIZZLE_MODES[span] << 62

    stores = -(-along * -(-row_bytes // span) // FILL_BYTES)
    words = ", ".join(f"{role}#{word}_{kind(element)}" for word in range(4))
    fill = f"<{stores}; st.shared.v4.b32 [t2_b64+{start}+#*{FILL_BYTES}], {{{words}}}>"
    return f"{fill}; add.s64 t{'ab'.index(role)}_b64, t3_b64, {fields:#x}", transposed


def form(d: str, a: str, b: str, n: int, sparse: bool, from_registers: bool) -> str:
    opcode = f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.m64n{n}k{(256 << sparse) // BITS[a]}"
    opcode += f".{d}.{a}.{b}"
    rng = random.Random(opcode)
    if is_integer(a):
        opcode += ".and.popc" if a == "b1" else rng.choice(["", ".satfinite"])
    count, sums = n * BITS[d] // 64, f"d#_{ {'f16': 'f16x2', 's32': 'b32'}.get(d, d) }"
    factors = [in_shared(rng, "a", a, 64, 32)] * (not from_registers)
    factors.append(in_shared(rng, "b", b, n, 32 << sparse))

    left = f"{{<4, a#_{kind(a)}>}}" if from_registers else "t0_b64"
    operands = [f"{{<{count}, {sums}>}}", left, "t1_b64"]
    if sparse:
        metadata = "e_halves" if a == "tf32" else "e_ordered"
        operands += [metadata, rng.choice("01" if BITS[a] > 8 else "0")]
    operands.append(rng.choice("1110"))
    operands += [rng.choice(["1", "-1"]) for _ in "ab" if not is_integer(a)]
    operands += [str(int(transposed)) for _, transposed in factors if BITS[a] == 16]
    steps = [
        "mov.u64 t3_b64, tiles; mad.wide.u32 t2_b64, %thread, 16, t3_b64",
        "shr.u64 t3_b64, t3_b64, 4",
        *(fill for fill, _ in factors),
        f"<{count}; mov.b32 {sums}, c#_{kind(d)}>",
        "fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned",
        f"{opcode} {', '.join(operands)}",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0",
    ]
    return "; ".join(steps)


def types() -> Iterator[tuple[str, str, str]]:
    return ((d, a, b) for a, b in PAIRS for d in sum_types(a) if BITS[a] not in (4, 64))


def wgmma() -> Forms:
    for index, (d, a, b) in enumerate(types()):
        for sparse in (False, True):
            for n in range(8, 257, 8):
                turn = index + sparse + n // (16 if is_integer(a) else 8)
                yield form(d, a, b, n, sparse, from_registers=turn % 2 == 0)
