#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "ml_dtypes"]
# ///
"""Rebuilds the cases that go through the forms of `wgmma` and `tcgen05`. Needs no GPU."""

from collections.abc import Callable

import numpy as np
from harness import (
    THREADS,
    TYPES,
    Array,
    Kernel,
    Layout,
    draw,
    encode,
    metadata_words,
    rng,
    sparsify,
    vector,
)

PLAIN = Layout()
DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8, "b1": 256}


def factors(types: list[str], m: int, n: int, k: int, sparse: bool) -> tuple[Array, ...]:
    """The product, A as it is stored, B's columns, and the metadata."""
    a, b = draw(types[0], m, k << sparse), draw(types[1], n, k << sparse)
    unit, chunk = 2 if k == 64 else 1, 2 if types[0] == "tf32" else 4
    stored, codes = sparsify(a, unit, chunk) if sparse else (a, a)
    return a[:, None] * b, stored, b, codes


def fragments(words: Array, run: int) -> Array:
    """Each thread's registers, of 64 rows."""
    tiles = words.reshape(4, 2, 8, -1, 4, run)
    return tiles.transpose(0, 2, 4, 3, 1, 5).reshape(THREADS, -1)


def initial_sums(dtype: str, m: int, n: int, saturates: bool) -> Array:
    return rng.choice([-(2**31), 2**31 - 1], (m, n)) if saturates else 4 * draw(dtype, m, n)


def wgmma(
    kernel: Kernel,
    types: str,
    left: Layout | None,
    right: Layout,
    n: int = 8,
    selector: int | None = None,
    signs: tuple[int, int] = (1, 1),
    adds: bool = True,
) -> None:
    """A is in registers where it has no layout, and is sparse where there is a selector."""
    (d, a, b), sparse, saturates = types.split(".")[:3], selector is not None, "sat" in types
    k = DEPTHS.get(a, 32)
    terms, stored, columns, codes = factors([a, b], 64, n, k, sparse)
    sums = initial_sums(d, 64, n, saturates)
    result = (signs[0] * signs[1] * terms.sum(-1) + adds * sums).clip(-(2**31), 2**31 - 1)

    def accumulators(values: Array) -> Array:
        return fragments(encode(d, values).view(np.uint32), 1 if d == "f16" else 2)

    kernel.emit(f"// {types}, A {left or 'in registers'}, B {right}")
    operands = [kernel.load("d", accumulators(sums)), "left", "right"]
    if left:
        kernel.emit(f"add.s64 left, origin, {kernel.place(a, stored, left):#x};")
    else:
        operands[1] = kernel.load("a", fragments(encode(a, stored).view(np.uint32), 1))
    kernel.emit(f"add.s64 right, origin, {kernel.place(b, columns, right):#x};")
    kernel.fill_shared()
    if selector is not None:
        words, held = np.zeros((4, 8, 4), np.uint32), metadata_words(codes)
        words[..., 2 * selector : 2 * selector + held.shape[-1]] = held
        kernel.load("e", words.reshape(THREADS, 1))
        operands += ["e0", str(selector)]
    operands += ["p", *(str(sign) for sign in signs if d != "s32")]
    operands += [str(int(it.transposed)) for it in (left, right) if it and k == 16]
    kernel.emit(
        f"setp.{'eq' if adds else 'ne'}.u32 p, zero, 0; wgmma.fence.sync.aligned;",
        f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.m64n{n}k{k << sparse}.{types}",
        f"    {', '.join(operands)};",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
    )
    kernel.expect("d", accumulators(result))


def hopper() -> None:
    kernel = Kernel("wgmma in each type, swizzle and orientation, dense and sparse.", "sm_90a")
    wgmma(kernel, "f32.f16.f16", Layout(16, True), Layout(16, True), n=24, signs=(-1, 1))
    wgmma(kernel, "f16.f16.f16", Layout(128, True), Layout(32, True), n=24, adds=False)
    wgmma(kernel, "f32.bf16.bf16", Layout(64, True), Layout(128, phase=3, skip=32), n=16)
    wgmma(kernel, "f32.tf32.tf32", Layout(32), Layout(64, phase=1, skip=32), signs=(1, -1))
    wgmma(kernel, "f16.e4m3.e5m2", None, Layout(32, phase=1), signs=(-1, 1))
    wgmma(kernel, "s32.u8.s8.satfinite", PLAIN, PLAIN)
    wgmma(kernel, "s32.b1.b1.and.popc", None, Layout(32))
    wgmma(kernel, "f32.f16.f16", None, Layout(32, True), selector=1)
    wgmma(kernel, "f32.tf32.tf32", Layout(32), Layout(64), selector=0, signs=(-1, -1))
    wgmma(kernel, "s32.s8.s8", None, PLAIN, selector=0)
    kernel.write("hopper/wgmma_forms")


class Blackwell(Kernel):
    def __init__(self, about: str) -> None:
        super().__init__(about, "sm_100a")
        self.phase = 0
        self.emit(
            "setp.lt.u32 p, thread, 32; setp.eq.u32 first, thread, 0;",
            "@p tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tiles], 64;",
            "@first mbarrier.init.shared.b64 [done], 1; bar.sync 0; ld.shared.b32 tensor, [tiles];",
            "shr.u32 own, thread, 5; mad.lo.u32 own, own, 0x200000, tensor;",
        )

    def put(self, column: int, cells: Array) -> None:
        """Writes whole columns of tensor memory."""
        registers = self.load("a", cells)
        self.emit(
            f"tcgen05.st.sync.aligned.32x32b.x{cells.shape[1]}.b32 [own + {column}], {registers};",
            "tcgen05.wait::st.sync.aligned;",
        )

    def check(self, cells: Array) -> None:
        """Expects the first columns of tensor memory."""
        count = cells.shape[1]
        self.emit(
            f"tcgen05.ld.sync.aligned.32x32b.x{count}.b32 {vector('d', count)}, [own];",
            "tcgen05.wait::ld.sync.aligned;",
        )
        self.expect("d", cells)

    def issue(self, instruction: str, trips: int = 1) -> None:
        label, first = f"phase{self.phase}", self.phase
        self.phase += trips
        self.emit(
            f"mov.u32 to, {first}; {label}:",
            "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;",
            f"@first tcgen05.{instruction};",
            "@first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done];",
            f"and.b32 end, to, 1; wait_{label}: mbarrier.try_wait.parity.shared.b64 p, [done], end;",
            f"@!p bra wait_{label}; tcgen05.fence::after_thread_sync;",
        )
        if trips > 1:
            self.emit(f"add.u32 to, to, 1; setp.lt.u32 p, to, {self.phase}; @p bra {label};")

    def write(self, case: str) -> None:
        self.emit(
            "bar.sync 0; setp.lt.u32 p, thread, 32;",
            "@p tcgen05.dealloc.cta_group::1.sync.aligned.b32 tensor, 64;",
        )
        super().write(case)


def product(
    kernel: Blackwell,
    kind: str,
    types: str,
    left: Layout | None,
    right: Layout,
    m: int = 128,
    n: int = 8,
    sparse: bool = False,
    blocks: int = 0,
    negates: bool = False,
    halvings: int = 0,
    masked: bool = False,
    opaque: bool = False,
    trips: int = 1,
) -> None:
    """A is in tensor memory where it has no layout. An `opaque` descriptor is not a constant."""
    (d, a, b), saturates, is_f4 = types.split(".")[:3], "sat" in types, "mxf4" in kind
    terms, stored, columns, codes = factors(
        [a, b], m, n, 64 if is_f4 else DEPTHS.get(a, 32), sparse
    )
    # 64 rows take the second half of each quarter of the lanes.
    lanes = np.arange(m) if m == 128 else np.arange(m) // 16 * 32 + np.arange(m) % 16 + 16

    def cells(words: Array) -> Array:
        spread = np.zeros((THREADS, words.shape[1]), np.uint32)
        spread[lanes] = words
        return spread

    def sums_cells(values: Array) -> Array:
        return cells(encode(d, values).view(np.uint16 if d == "f16" else np.uint32))

    def at(column: int) -> str:
        return f"[tensor + {(lanes[0] << 16) + column}]"

    kernel.emit(f"// {kind} {types}, {m}x{n}, A {left or 'in tensor memory'}, B {right}")
    sums = initial_sums(d, m, n, saturates)
    kernel.put(0, sums_cells(sums))
    operands = [at(0), "left" if left else at(16), "right", *[at(24)] * sparse, "word"]
    if left:
        kernel.emit(f"add.s64 left, origin, {kernel.place(a, stored, left, not is_f4):#x};")
    else:
        kernel.put(16, cells(encode(a, stored, padded=False).view(np.uint32)))
    kernel.emit(f"add.s64 right, origin, {kernel.place(b, columns, right, not is_f4):#x};")
    kernel.fill_shared()

    code = {
        "bf16": 1,
        "tf32": 2,
        "e5m2": 1,
        "e2m3": 3,
        "e3m2": 4,
        "e2m1": 1 if is_f4 else 5,
        "s8": 1,
    }
    descriptor = sparse << 2 | saturates << 3 | code.get(a, 0) << 7 | code.get(b, 0) << 10
    descriptor |= negates << 14 | bool(left and left.transposed) << 15 | right.transposed << 16
    descriptor |= n >> 3 << 17 | m >> 4 << 24
    if sparse:
        words = metadata_words(codes)
        words = words.reshape(len(words), 8, -1, 2).transpose(0, 3, 1, 2).reshape(m, -1)
        selector = words.shape[1] % 2
        kernel.put(24 + selector, cells(words))
        descriptor |= selector
    if blocks:
        first_byte = 4 - blocks
        for column, count, axis in [(32, m, 1), (36, n, 0)]:
            scales = 2.0 ** rng.integers(-2, 3, (THREADS, 4)) * (1.5 if blocks == 4 else 1)
            data = (
                encode("e4m3", scales) if blocks == 4 else (np.log2(scales) + 127).astype(np.uint8)
            )
            kernel.put(column, np.tile(data.view(np.uint32).reshape(4, 32).T, (4, 1)))
            used = scales[:count, first_byte:].repeat(terms.shape[-1] // blocks, axis=1)
            terms = terms * np.expand_dims(used, axis)
            operands.append(at(column))
        descriptor |= first_byte << 4 | (blocks != 4) << 23 | first_byte << 29
    else:
        descriptor |= ["f16", "f32", "s32"].index(d) << 4
    result = sums / 2**halvings + (-1) ** negates * trips * terms.sum(-1)
    result = result.clip(-(2**31), 2**31 - 1)
    if masked:
        mask = rng.integers(0, 2, THREADS, np.uint8)
        result = np.where(mask[lanes, None], sums, result)
        words = np.packbits(mask, bitorder="little").view(np.uint32)
        kernel.emit(*(f"mov.b32 e{index}, {word:#x};" for index, word in enumerate(words)))
        operands.append(vector("e", 4))
    operands += ["p", *[str(halvings)] * (halvings > 0)]
    kernel.emit(
        f"xor.b32 word, {'zero' if opaque else 0}, {descriptor:#x}; setp.eq.u32 p, zero, 0;"
    )
    scaling = f".block_scale.scale_vec::{blocks}X" * (blocks > 0)
    opcode = f"mma{'.sp' * sparse}.cta_group::1.kind::{kind}{scaling}"
    kernel.issue(f"{opcode} {', '.join(operands)}", trips)
    kernel.check(sums_cells(result))


def products() -> None:
    kernel = Blackwell("tcgen05.mma in each kind without scales, dense and sparse.")
    wide = Layout(128, True, wide_pieces=True)
    product(kernel, "f16", "f16.f16.f16", Layout(64, True), PLAIN, m=64, n=16, opaque=True)
    product(kernel, "f16", "f32.bf16.bf16", None, Layout(64), sparse=True, halvings=2, masked=True)
    product(kernel, "tf32", "f32.tf32.tf32", wide, PLAIN, m=64, masked=True, trips=3)
    product(kernel, "f8f6f4", "f32.e2m3.e2m1", Layout(32), PLAIN, m=64, negates=True, opaque=True)
    product(kernel, "i8", "s32.s8.u8.sat", None, Layout(32, True), m=64, n=16, sparse=True)
    kernel.write("blackwell/tcgen05_products")

    kernel = Blackwell("tcgen05.mma with block scales.")
    product(kernel, "mxf8f6f4", "f32.e5m2.e3m2", None, Layout(32), blocks=1)
    product(kernel, "mxf4", "f32.e2m1.e2m1", PLAIN, PLAIN, blocks=2, negates=True)
    product(kernel, "mxf4nvf4", "f32.e2m1.e2m1", None, Layout(64), blocks=4, sparse=True)
    kernel.write("blackwell/tcgen05_scaled")


def movement() -> None:
    kernel = Blackwell("tcgen05.ld, st, cp and shift in each shape.")
    cells = rng.integers(0, 2**32, (THREADS, 16), np.uint32)
    kernel.put(0, cells)
    # The lane and the column of a thread's register, as CUTLASS's copy traits have them.
    shapes: list[tuple[str, int, Callable[[Array, Array], tuple[Array, Array]]]] = [
        ("16x64b.x2", 2, lambda t, r: (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r)),
        ("16x128b.x2", 4, lambda t, r: (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4)),
        ("16x256b.x2", 8, lambda t, r: (t // 4 + r // 2 % 2 * 8, t % 4 * 2 + r % 2 + r // 4 * 8)),
        ("16x32bx2.x2", 2, lambda t, r: (t % 16, t // 16 * 4 + r)),
    ]
    for shape, count, place in shapes:
        thread, register = np.indices((THREADS, count))
        lane, column = place(thread % 32, register)
        lane += thread // 32 * 32 + 16
        address = "[own + 0x100000]" + ", 4" * ("bx2" in shape)
        kernel.emit(f"tcgen05.ld.sync.aligned.{shape}.b32 {vector('d', count)}, {address};")
        kernel.emit("tcgen05.wait::ld.sync.aligned;")
        kernel.expect("d", cells[lane, column])
    kernel.emit(
        "tcgen05.ld.sync.aligned.32x32b.x2.pack::16b.b32 {d0, d1}, [own + 8];",
        "tcgen05.wait::ld.sync.aligned;",
        "tcgen05.st.sync.aligned.32x32b.x2.unpack::16b.b32 [own], {d0, d1};",
        "tcgen05.wait::st.sync.aligned;",
    )
    cells[:, :4] = cells[:, 8:12] & 0xFFFF
    kernel.expect("d", cells[:, :4:2] | cells[:, 1:4:2] << 16)

    lanes = np.arange(THREADS)
    kernel.issue("shift.cta_group::1.down [tensor]")
    cells[:, :8] = cells[lanes + (lanes % 32 < 31), :8]
    kernel.check(cells[:, :8])
    for shape, dtype, size, rows in [
        ("128x256b", "u8", 32, lanes),
        ("4x256b", "u8", 32, lanes[:4]),
        ("64x128b.warpx2::02_13.b8x16.b6x16_p32", "e3m2", 16, lanes % 64),
        ("64x128b.warpx2::01_23.b8x16.b4x16_p64", "e2m1", 16, lanes % 32 + lanes // 64 * 32),
        ("32x128b.warpx4", "u8", 16, lanes % 32),
    ]:
        values = draw(dtype, rows.max() + 1, size)
        kernel.emit(f"add.s64 left, origin, {kernel.place(dtype, values, Layout(size)):#x};")
        kernel.fill_shared()
        kernel.issue(f"cp.cta_group::1.{shape} [tensor], left")
        data = values.astype(TYPES[dtype]).view(np.uint8) << (2 if dtype == "e2m1" else 0)
        cells[:: THREADS // len(rows), : size // 4] = data.view(np.uint32)[rows]
        kernel.check(cells[:, : size // 4])
    kernel.write("blackwell/tcgen05_movement")


if __name__ == "__main__":
    hopper()
    products()
    movement()
