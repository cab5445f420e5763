#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "cuda-bindings==12.9.*", "nvidia-cuda-nvrtc-cu12==12.9.86"]
# ///
"""Rebuilds the PTX and data of assets/, and the PTX of each kernel.cu in benches/. Needs no GPU.

Run it with `uv run` or `pipx run`, or install the dependencies above with pip first.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import nvrtc  # type: ignore[import-not-found, import-untyped, unused-ignore]
from numpy.random import Generator
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

ROOT = Path(__file__).resolve().parent.parent
ASSETS = ROOT / "assets"
# Every other kernel is built for Ampere.
ARCHITECTURES = {"neighbourhood": b"compute_100a", "matmul_specialised": b"compute_90a"}


def compile_kernel(folder: Path) -> None:
    source = folder / "kernel.cu"
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), b"kernel.cu", 0, [], [])
    architecture = ARCHITECTURES.get(folder.name, b"compute_80")
    options = [b"--gpu-architecture=" + architecture, b"--include-path=" + bytes(folder)]
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)

    def text(size: Callable[[Any], tuple[int, int]], read: Callable[[Any, bytes], Any]) -> str:
        buffer = bytes(size(program)[1])
        read(program, buffer)
        return buffer.rstrip(b"\0\n").decode() + "\n"

    if failed:
        sys.exit(f"{source}:\n{text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)}")
    (folder / "kernel.ptx").write_text(text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))


def saxpy(_: Generator) -> Arrays:
    x = np.arange(1000, dtype=np.float32)
    y = np.ones_like(x)
    return {"x": x, "y": y, "y.expected": 2.5 * x + y}


def matmul(rng: Generator) -> Arrays:
    a, w, bias = (
        (rng.integers(-2, 3, shape) / 4).astype(np.float16)
        for shape in [(128, 768), (64, 768), (64,)]
    )
    out = np.zeros((128, 1024), np.float16)
    out[:, :64] = (a.astype(np.float64) @ w.T).astype(np.float16) + bias
    return {"a": a, "w": w, "bias": bias, "out.expected": out}


def softmax(rng: Generator) -> Arrays:
    scores = rng.standard_normal((2, 28, 2, 75)).astype(np.float16)
    mask = rng.integers(0, 256, (2, 2, 80), np.uint8)
    mask[0, 1] &= 0xFE
    kept = np.exp(scores.astype(np.float64)) * (mask[:, None, :, :75] & 1)
    total = kept.sum(axis=-1, keepdims=True)
    out = kept / np.where(total > 0, total, 1)
    return {"mask": mask, "scores": scores, "out.expected": out.astype(np.float32)}


def raygen(rng: Generator) -> Arrays:
    source = rng.uniform(0.05, 4, (16, 32, 4)).astype(np.float32)
    image = rng.uniform(0.05, 4, source.shape).astype(np.float16)
    colour = source[..., :3].astype(np.float64)
    colour = (1 - colour / (1 + colour.max(axis=-1, keepdims=True))) ** 2.2
    colour /= 1 - colour.max(axis=-1, keepdims=True)
    restored = np.ones_like(image)
    restored[..., :3] = np.minimum(colour, image[..., :3])
    return {"source": source, "image": image, "image.expected": restored}


def neighbourhood(rng: Generator) -> Arrays:
    q, k = ((rng.integers(-2, 3, (rows, 64)) / 4).astype(np.float16) for rows in [128, 1664])
    out = 13 * 13 + (q.astype(np.float64) @ k.T).sum(axis=1)
    return {"q": q, "k": k, "out.expected": out.astype(np.float32)}


def main() -> None:
    for make_data in [saxpy, matmul, softmax, raygen, neighbourhood]:
        folder = ASSETS / make_data.__name__
        compile_kernel(folder)
        for name, array in make_data(np.random.default_rng(0)).items():
            np.save(folder / f"{name}.npy", array)

    for source in ROOT.glob("benches/*/kernel.cu"):
        compile_kernel(source.parent)

    # The decoder's data, and its launch file, come from the encoder in its example.
    compile_kernel(ASSETS / "decode")
    write_case = ["20000", "--write-case", "assets/decode"]
    subprocess.run(["cargo", "run", "--example", "decode", "--", *write_case], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
