#!/usr/bin/env python3
"""Measures the compiler. Each figure is of a whole process, unless its heading says otherwise."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import large_kernels
from large_kernels import HEADER

FILES = 20
REPEATS = 3
# What ptxas needs before a fragment that has no header.
PREAMBLE = HEADER + ".extern .shared .align 16 .b8 __dynamic_shared_memory__[];\n"


@dataclass(order=True)
class Cost:
    seconds: float
    megabytes: float
    printed: str
    processor_seconds: float

    def on_processor(self) -> str:
        return f"{self.processor_seconds:.2f} s, {self.megabytes:.0f} MB"

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def measure(*command: str | Path, status: int = 0, **env: str) -> Cost:
    start = time.perf_counter()
    with Popen(command, stdout=DEVNULL, stderr=PIPE, text=True, env=os.environ | env) as child:
        printed = child.stderr.read() if child.stderr else ""
        _, outcome, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(outcome) != status:
        raise SystemExit(f"{command} did not exit with {status}:\n{printed[-2000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, printed, usage.ru_utime + usage.ru_stime)


@dataclass
class Bench:
    anywarp: str
    scratch: Path

    def write(self, text: str) -> Path:
        path = self.scratch / "input.ptx"
        path.write_text(text)
        return path

    def generate(self, *what: str | int) -> Path:
        """In another process, since a child's peak memory starts at its parent's."""
        path = self.scratch / "input.ptx"
        with path.open("w") as file:
            command = [sys.executable, large_kernels.__file__, *map(str, what)]
            subprocess.run(command, stdout=file, check=True)
        return path

    def translate(self, path: Path, *args: str, status: int = 0) -> Cost:
        out = self.scratch / "out.spv"
        command = [self.anywarp, "translate", "--to", "spirv", "-o", str(out), *args]
        return measure(*command, path, status=status)

    def ptxas(self, path: Path) -> Cost:
        """CUDA 13's, for an H100 unless the file needs a later GPU."""
        text = path.read_text()
        later = re.search(r"^\.target (sm_1\d\d\w?)", text, re.MULTILINE)
        # A file's version may be later than ptxas's, though it uses nothing new.
        text = re.sub(r"^\.version 9\.\d+", ".version 9.0", text, flags=re.MULTILINE)
        whole = self.write(text if ".version" in text else PREAMBLE + text)
        arch = later[1] if later else "sm_90a"
        return measure("ptxas", "-arch", arch, "-o", self.scratch / "out.cubin", whole)

    def for_device(self, path: Path) -> float:
        """The time from text to finished SPIR-V that a run of the file's launch logs."""
        log = "anywarp::compile=debug,anywarp::lower=debug"
        cache = tempfile.mkdtemp(dir=self.scratch)
        run = measure(self.anywarp, "run", path.parent, RUST_LOG=log, ANYWARP_CACHE_DIR=cache)
        units = {"n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1.0}
        steps = re.findall(r"took ([\d.]+)(\w?)s", run.printed)
        return sum(float(number) * units[unit] for number, unit in steps)

    def against_ptxas(self, folder: Path) -> None:
        paths = sorted(folder.rglob("*.ptx"), key=lambda path: -path.stat().st_size)[:FILES]
        device = [min(self.for_device(path) for _ in range(REPEATS)) for path in paths]
        print("| File | ptxas, ms | For the device, in process | `translate` |\n|---|--:|--:|--:|")
        totals = [0.0, 0.0, 0.0]
        for path, ours in zip(paths, device, strict=True):
            theirs = min(self.ptxas(path) for _ in range(REPEATS)).seconds
            row = [theirs, ours, min(self.translate(path) for _ in range(REPEATS)).seconds]
            totals = [total + seconds for total, seconds in zip(totals, row, strict=True)]
            show(str(path.parent.relative_to(folder)), [f"{1e3 * it:.1f}" for it in row])
        show("total", [f"{1e3 * it:.0f}" for it in totals])
        show("over ptxas", [f"{it / totals[0]:.3f}" for it in totals])
        empty = self.scratch / "empty.ptx"
        empty.write_text(HEADER)
        working = totals[0] - len(paths) * min(self.ptxas(empty) for _ in range(REPEATS)).seconds
        show("ptxas, less its time on empty files", [f"{1e3 * working:.0f}", "", ""])
        show("over that", ["1.000", f"{totals[1] / working:.3f}", ""])

    def module(self) -> None:
        path = self.generate("module", 50_000_000)
        print(f"one small kernel out of 50 MB: {self.translate(path, '--entry', 'small')}")

    def growth(self, sizes: list[int]) -> None:
        show("Instructions", [f"{size:,}" for size in sizes])
        for shape in large_kernels.SHAPES:
            costs = [self.translate(self.generate(shape, size)) for size in sizes]
            show(shape, [cost.on_processor() for cost in costs])

    def limits(self) -> None:
        for name in large_kernels.PAST_LIMITS:
            cost = self.translate(self.generate(name), status=2)
            show(name, [str(cost), cost.printed.splitlines()[0]])
        path = self.write("")
        os.truncate(path, 3 << 30)
        show("file", [str(self.translate(path, status=2))])


def show(name: str, cells: list[str]) -> None:
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--anywarp", default="target/release/anywarp")
    parser.add_argument("--ptxas", type=Path, metavar="FOLDER", help="its largest launches")
    parser.add_argument("--module", action="store_true", help="a small kernel in a large module")
    parser.add_argument("--growth", type=int, nargs="+", metavar="INSTRUCTIONS")
    parser.add_argument("--limits", action="store_true", help="the cost of each refusal")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.anywarp, Path(scratch))
        if args.module:
            bench.module()
        if args.ptxas:
            bench.against_ptxas(args.ptxas)
        if args.growth:
            bench.growth(args.growth)
        if args.limits:
            bench.limits()


if __name__ == "__main__":
    main()
