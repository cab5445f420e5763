"""Builds a kernel that tries many instructions in turn, with the data and results of each.

Matrices are put into shared memory by the canonical layouts in the PTX manual.
"""

# mypy: disable-error-code="import-not-found"
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROOT = Path(__file__).resolve().parents[2]
THREADS = 128
TYPES: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "s8": np.int8,
    "u8": np.uint8,
    "b1": np.uint8,
    "s32": np.int32,
}
NARROW_BITS = {"e2m3": 6, "e3m2": 6, "e2m1": 4, "b1": 1}

rng = np.random.default_rng(0)


def draw(dtype: str, *shape: int) -> Array:
    """Integers that the type holds, and whose sums are exact."""
    low, high = {"s8": (-128, 128), "u8": (0, 256), "b1": (0, 2)}.get(dtype, (-3, 4))
    return rng.integers(low, high, shape)


def encode(dtype: str, values: Array, padded: bool = True) -> Array:
    """The bytes of each row. With `padded`, sixteen narrow elements take sixteen bytes."""
    data = np.ascontiguousarray(values.astype(TYPES[dtype])).view(np.uint8)
    if dtype not in NARROW_BITS:
        return data
    bits = np.unpackbits(data[..., None], axis=-1, count=NARROW_BITS[dtype], bitorder="little")
    groups = np.packbits(bits.reshape(len(data), -1, 16 * NARROW_BITS[dtype]), -1, "little")
    padding = 16 - groups.shape[-1] if padded and dtype != "b1" else 0
    return np.pad(groups, [(0, 0), (0, 0), (0, padding)], constant_values=255).reshape(
        len(data), -1
    )


def sparsify(dense: Array, unit: int, chunk: int) -> tuple[Array, Array]:
    """Zeroes half of `dense`. Returns the rest, and the 4 bits of metadata of each chunk.

    A chunk has this many units of `unit` elements.
    """
    units = dense.reshape(len(dense), -1, chunk, unit)
    order = rng.permuted(np.broadcast_to(np.arange(chunk), units.shape[:3]), axis=-1)
    kept = np.sort(order[..., : chunk // 2])
    np.put_along_axis(units, order[..., chunk // 2 :, None], 0, axis=2)
    codes = kept[..., 0] | kept[..., 1] << 2 if chunk == 4 else 0b0100 + 0b1010 * kept[..., 0]
    return np.take_along_axis(units, kept[..., None], axis=2).reshape(len(dense), -1), codes


def metadata_words(codes: Array) -> Array:
    """Indexed by 16 rows, a row of their first eight, and a thread of its quad."""
    data = (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8)
    piece = data.shape[1] // 2
    pieces = data.reshape(-1, 2, 8, 2, piece).transpose(0, 2, 3, 1, 4)
    return np.ascontiguousarray(pieces).reshape(len(pieces), 8, -1).view(np.uint32)


@dataclass
class Layout:
    # The bytes that are swizzled together, where 16 means none.
    span: int = 16
    transposed: bool = False
    # The 128-byte rows by which the pattern is off its natural alignment.
    phase: int = 0
    # The bytes by which the matrix starts inside its span.
    skip: int = 0
    wide_pieces: bool = False


class Kernel:
    def __init__(self, about: str, target: str) -> None:
        self.about, self.target = about, target
        self.lines: list[str] = []
        self.inputs: list[Array] = []
        self.outputs: list[Array] = []
        self.shared = np.zeros(0, np.uint8)

    def emit(self, *lines: str) -> None:
        self.lines += lines

    def load(self, name: str, words: Array) -> str:
        """Gives each thread its row of `words`, and returns the registers as a vector."""
        for index, column in enumerate(words.T):
            self.emit(f"ld.global.b32 {name}{index}, [in + {4 * THREADS * len(self.inputs)}];")
            self.inputs.append(column.copy())
        return vector(name, words.shape[1])

    def expect(self, name: str, words: Array) -> None:
        for index, column in enumerate(words.T):
            self.emit(f"st.global.b32 [out + {4 * THREADS * len(self.outputs)}], {name}{index};")
            self.outputs.append(column.copy())

    def place(self, dtype: str, lines: Array, layout: Layout, padded: bool = True) -> int:
        """Adds a matrix to the next `fill_shared`, and returns its descriptor."""
        data = encode(dtype, lines.T if layout.transposed else lines, padded)
        major, byte = np.indices(data.shape)
        span, height = layout.span, 4 if layout.wide_pieces else 8
        across = span * height
        along = across * -(-len(data) // height)
        start = len(self.shared) + 128 * layout.phase
        byte = byte + layout.skip
        offset = (
            major // height * across + major % height * span + byte // span * along + byte % span
        )
        flips = offset >> 2 & 0x60 if layout.wide_pieces else offset >> 3 & (span - 16)
        address = start + (offset ^ flips)
        self.shared = np.pad(self.shared, (0, (address.max() | 1023) + 1 - len(self.shared)))
        self.shared[address] = data

        leading, stride = (across, along) if layout.transposed and span == 16 else (along, across)
        mode = 1 if layout.wide_pieces else {16: 0, 128: 2, 64: 4, 32: 6}[span]
        fields = start + layout.skip >> 4 | leading >> 4 << 16 | stride >> 4 << 32
        return fields | (self.target == "sm_100a") << 46 | layout.phase << 49 | mode << 61

    def fill_shared(self) -> None:
        rows = self.shared.view(np.uint32).reshape(-1, THREADS)
        first, label = 4 * THREADS * len(self.inputs), f"fill{len(self.inputs)}"
        self.inputs += list(rows)
        self.emit(
            f"bar.sync 0; add.u64 from, in, {first}; mad.lo.u32 to, thread, 4, base;",
            f"add.u32 end, base, {len(self.shared)};",
            f"{label}: ld.global.b32 word, [from]; st.shared.b32 [to], word;",
            "add.u64 from, from, 512; add.u32 to, to, 512; setp.lt.u32 p, to, end;",
            f"@p bra {label}; fence.proxy.async; bar.sync 0;",
        )
        self.shared = self.shared[:0]

    def write(self, case: str) -> None:
        folder = ROOT / "tests/cases" / case
        folder.mkdir(parents=True, exist_ok=True)
        body = "".join(f"    {line}\n" for line in self.lines)
        (folder / "kernel.ptx").write_text(FRAME.format(target=self.target, body=body))
        (folder / "launch.toml").write_text(LAUNCH.format(about=self.about, rows=len(self.outputs)))
        np.save(folder / "in.npy", np.array(self.inputs, np.uint32))
        np.save(folder / "out.expected.npy", np.array(self.outputs, np.uint32))


def vector(name: str, count: int) -> str:
    return "{" + ", ".join(f"{name}{index}" for index in range(count)) + "}"


FRAME = """.version 8.8
.target {target}
.address_size 64

.visible .entry forms(.param .u64 inputs, .param .u64 outputs, .param .u32 nothing) {{
    .shared .align 1024 .b8 tiles[20480];
    .shared .align 8 .b64 done;
    .reg .pred p, first;
    .reg .b32 a<32>, d<32>, e<4>, thread, base, to, end, word, zero, tensor, own;
    .reg .b64 in, out, from, origin, left, right;
    ld.param.u64 in, [inputs]; ld.param.u64 out, [outputs]; ld.param.u32 zero, [nothing];
    mov.u32 thread, %tid.x; mad.wide.u32 in, thread, 4, in; mad.wide.u32 out, thread, 4, out;
    mov.u32 base, tiles; shr.u32 word, base, 4; cvt.u64.u32 origin, word;
{body}    ret;
}}
"""

LAUNCH = """# {about}
# Made by scripts/warpgroup/forms.py. Expected values: computed with NumPy.
ptx = "kernel.ptx"
entry = "forms"
grid = [1, 1, 1]
block = [128, 1, 1]
args = [{{ buffer = "in" }}, {{ buffer = "out" }}, {{ u32 = 0 }}]

[buffers.in]
file = "in.npy"

[buffers.out]
dtype = "u32"
shape = [{rows}, 128]
expect = "out.expected.npy"
"""
