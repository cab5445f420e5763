#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "ml_dtypes", "triton==3.6.0"]
# ///
"""Rebuilds the Triton cases and benchmarks for `wgmma` and `tcgen05`. Needs no GPU.

Inputs are small integers, so every sum is exact in any order, and NumPy's result must match bit
for bit.
"""

# mypy: disable-error-code="import-not-found"
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import triton_kernels as kernels
from numpy.typing import NDArray
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.compiler import compile as compile_source

ROOT = Path(__file__).resolve().parents[2]

# The name in a launch file, and then NumPy's type and Triton's name.
TYPES: dict[str, tuple[Any, str]] = {
    "f16": (np.float16, "fp16"),
    "bf16": (ml_dtypes.bfloat16, "bf16"),
    "f32": (np.float32, "fp32"),
    "e4m3": (ml_dtypes.float8_e4m3fn, "fp8e4nv"),
    "e5m2": (ml_dtypes.float8_e5m2, "fp8e5"),
    "i8": (np.int8, "i8"),
    "u8": (np.uint8, "u8"),
    "i32": (np.int32, "i32"),
}


@dataclass
class Buffer:
    dtype: str
    shape: tuple[int, ...]
    values: NDArray[Any] | None = None
    # The block that a tensor descriptor moves, or None for a plain pointer.
    block: tuple[int, int] | None = None

    def signature(self) -> str:
        name = TYPES[self.dtype][1]
        return f"tensordesc<{name}{list(self.block)}>" if self.block else f"*{name}"

    def table(self, folder: Path, name: str, is_output: bool) -> str:
        lines = [f"[buffers.{name}]", f'dtype = "{self.dtype}"']
        if is_output or self.values is None:
            lines.append(f"shape = {list(self.shape)}")
        if self.values is None:
            lines += ["rtol = 0.001", "atol = 0.01"] if is_output else ['fill = "normal"']
        else:
            key, file = ("expect", f"{name}.expected.npy") if is_output else ("file", f"{name}.npy")
            array = self.values.astype(TYPES[self.dtype][0])
            is_bits = self.dtype in ("bf16", "e4m3", "e5m2")
            np.save(folder / file, array.view(f"u{array.itemsize}") if is_bits else array)
            lines.append(f'{key} = "{file}"')
        return "\n".join(lines)

    def descriptor(self, name: str, meta: dict[str, Any]) -> list[str]:
        """A tensor map, followed by the shape and strides that Triton passes beside it."""
        (rows, columns), size = self.shape, meta["elem_size"]
        fields = (
            f'buffer = "{name}", dtype = "{self.dtype if size > 1 else "u8"}", '
            f"dims = [{columns}, {rows}], strides = [{columns * size}], "
            f"box = {meta['block_size'][::-1]}, swizzle = {[0, 32, 64, 128][meta['swizzle']]}"
        )
        sizes = [f"i32 = {rows}", f"i32 = {columns}", f"i64 = {columns}", "i64 = 1"]
        return [f"tensormap = {{ {fields} }}", *sizes]


@dataclass
class Case:
    about: str
    kernel: Any
    # The kernel's first parameters, with its output last, and then those that follow.
    buffers: list[Buffer]
    sizes: list[int]
    constants: dict[str, Any]
    grid: tuple[int, int] = (1, 1)

    def compile(self, sm: int, warps: int, stages: int) -> CompiledKernel:
        types = [buffer.signature() for buffer in self.buffers] + ["i32"] * len(self.sizes)
        aligned = [it.block is None for it in self.buffers] + [it % 16 == 0 for it in self.sizes]
        source = ASTSource(
            self.kernel,
            dict(zip(self.kernel.arg_names, types + ["constexpr"] * len(self.constants))),
            self.constants,
            {(at,): [["tt.divisibility", 16]] for at, holds in enumerate(aligned) if holds},
        )
        options = {"num_warps": warps, "num_stages": stages}
        return compile_source(source, GPUTarget("cuda", sm, 32), options)

    def write(self, folder: Path, sm: int, warps: int = 4, stages: int = 2) -> None:
        compiled = self.compile(sm, warps, stages)
        meta = compiled.metadata
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.ptx").write_text(compiled.asm["ptx"])

        descriptors = iter(meta.tensordesc_meta or [])
        args, tables = [], []
        for name, buffer in zip(self.kernel.arg_names, self.buffers):
            is_mapped = buffer.block is not None
            args += (
                buffer.descriptor(name, next(descriptors)) if is_mapped else [f'buffer = "{name}"']
            )
            tables.append(buffer.table(folder, name, buffer is self.buffers[-1]))
        args += [f"i32 = {size}" for size in self.sizes] + ["u64 = 0"] * 2
        head = [
            f"# {self.about}",
            f"# Made by scripts/warpgroup/triton_cases.py: sm_{sm}a, {warps} warps, num_stages={stages}.",
            'ptx = "kernel.ptx"',
            f'entry = "{meta.name}"',
            f"grid = {[*self.grid, 1]}",
            f"block = [{32 * meta.num_warps}, 1, 1]",
            f"shared = {meta.shared}",
            "args = [\n" + "".join(f"  {{ {arg} }},\n" for arg in args) + "]",
        ]
        (folder / "launch.toml").write_text("\n\n".join(["\n".join(head), *tables]) + "\n")


def integers(seed: int, *shape: int) -> NDArray[Any]:
    return np.random.default_rng(seed).integers(-3, 4, shape)


def matmul(
    dtype: str,
    size: tuple[int, int, int],
    tile: tuple[int, int, int],
    tma: bool = False,
    specialise: bool = False,
    timed: bool = False,
) -> Case:
    (m, n, k), (bm, bn, bk) = size, tile
    a = Buffer(dtype, (m, k), block=(bm, bk) if tma else None)
    b = Buffer(dtype, (k, n), block=(bk, bn) if tma else None)
    c = Buffer("i32" if dtype == "i8" else "f16", (m, n), block=(bm, bn) if tma else None)
    if not timed:
        a.values, b.values = integers(0, m, k), integers(1, k, n)
        c.values = a.values @ b.values
    about = f"A {m}x{n}x{k} matmul of {dtype} in tiles of {bm}x{bn}x{bk}{', with TMA' * tma}."
    constants, grid = {"BM": bm, "BN": bn, "BK": bk}, (-(-n // bn), -(-m // bm))
    if tma:
        constants["SPECIALISE"] = specialise
        return Case(about, kernels.matmul_tma, [a, b, c], [k], constants, grid)
    return Case(about, kernels.matmul, [a, b, c], [m, n, k], constants, grid)


def chain(dtype: str, m: int, n: int) -> Case:
    a, b, c = integers(0, n, m), integers(1, n, n), integers(2, n, n)
    inputs = [Buffer(dtype, it.shape, it) for it in (a, b, c)]
    out = Buffer("f32", (m, n), a.T @ b @ c)
    about = f"Two products of {dtype}, where the first is transposed and feeds the second."
    return Case(about, kernels.chain, [*inputs, out], [], {"M": m, "N": n})


def scaled(left: str, right: str, block: int, k: int, bk: int) -> Case:
    """Blocks of 32 have powers of two for scales, and blocks of 16 have e4m3."""
    buffers, factors = [], []
    for seed, dtype in enumerate([left, right]):
        values, exponents = integers(seed, 128, k), integers(seed + 2, 128, k // block) // 2
        scales = 2.0**exponents * (1 if block == 32 else 1.5)
        factors.append(values * scales.repeat(block, axis=1))
        if dtype == "e2m1":
            nibbles = values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
            dtype, values = "u8", nibbles[:, ::2] | nibbles[:, 1::2] << 4
        scale_type, stored = ("u8", exponents + 127) if block == 32 else ("e4m3", scales)
        buffers += [Buffer(dtype, values.shape, values), Buffer(scale_type, stored.shape, stored)]
    out = Buffer("f32", (128, 128), factors[0] @ factors[1].T)
    about = f"A product of {left} and {right}, scaled in blocks of {block}."
    constants = {"K": k, "BK": bk, "BLOCK": block, "A": left, "B": right}
    return Case(about, kernels.scaled, [*buffers, out], [], constants)


def main() -> None:
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    hopper, blackwell = ROOT / "tests/cases/hopper", ROOT / "tests/cases/blackwell"
    matmul("e4m3", (60, 16, 64), (64, 16, 32)).write(hopper / "wgmma_fp8", 90)
    chain("f16", 64, 16).write(hopper / "wgmma_chain", 90)
    matmul("f32", (60, 16, 48), (64, 16, 16)).write(blackwell / "tcgen05_tf32", 100)
    chain("bf16", 128, 16).write(blackwell / "tcgen05_chain", 100)

    size, tile = (4096, 4096, 4096), (128, 128, 32)
    matmul("f16", size, tile, tma=True, timed=True).write(ROOT / "benches/matmul_wgmma", 90)
    matmul("f16", size, tile, timed=True).write(ROOT / "benches/matmul_tcgen05", 100)
    spilled = matmul("f16", size, (128, 128, 64), tma=True, timed=True)
    spilled.write(ROOT / "benches/matmul_spilled", 90, stages=3)


if __name__ == "__main__":
    main()
