#!/usr/bin/env python3
"""Builds those of NVIDIA's cuda-samples that tests/clients/samples.txt lists, and runs each under
`anywarp exec`. A sample passes if it exits with 0 and prints its own word of success."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Sample:
    name: str
    success: str
    arguments: list[str]


def listed_samples() -> list[Sample]:
    lines = (ROOT / "tests/clients/samples.txt").read_text().splitlines()
    rows = filter(None, (shlex.split(line, comments=True) for line in lines))
    return [Sample(name, success, arguments) for name, success, *arguments in rows]


def build(name: str, folder: Path, options: argparse.Namespace) -> None:
    """Builds what the sample's CMakeLists.txt names, but as PTX and with the shared runtime."""
    (source,) = options.checkout.glob(f"Samples/*/{name}")
    recipe = (source / "CMakeLists.txt").read_text()
    sources = re.findall(r"add_executable\(\S+\s([^)]*)\)", recipe)[0].split()
    includes = [options.checkout / "Common", source, source / "inc"]
    nvcc = [options.nvcc, "-arch=compute_80", "-O1", "-w", *(f"-I{path}" for path in includes)]
    toolkit = options.nvcc.parents[1]
    searched = [options.anywarp.parent, toolkit / "lib", toolkit / "lib64"]
    libraries = [*(f"-L{path}" for path in searched), "-cudart=none", "-l:libcudart.so.13"]
    commands = []
    for kernel, kind in set(re.findall(r"(\w+_kernel)64\.(fatbin|ptx)", recipe)):
        commands.append([f"-{kind}", f"{kernel}.cu", "-o", f"{folder}/{kernel}64.{kind}"])
    commands.append([*sources, *libraries, "-lcuda", "-Xlinker=-s", "-o", f"{folder}/{name}"])

    folder.mkdir(parents=True, exist_ok=True)
    if (source / "data").is_dir():
        shutil.copytree(source / "data", folder / "data", dirs_exist_ok=True)
    for command in commands:
        subprocess.run(nvcc + command, cwd=source, check=True)


def test(sample: Sample, options: argparse.Namespace) -> bool:
    folder = options.out / sample.name
    program, log = folder / sample.name, folder / "log"
    command = [options.anywarp, "exec", "--", program, *sample.arguments]
    try:
        if not program.exists():
            build(sample.name, folder, options)
        start = time.monotonic()
        with log.open("w") as file:
            subprocess.run(
                command, cwd=folder, stdout=file, stderr=file, timeout=options.timeout, check=True
            )
        passed = sample.success in log.read_text(errors="replace")
        detail = f"{time.monotonic() - start:.1f} s" if passed else f"no `{sample.success}`"
    except subprocess.CalledProcessError as error:
        passed, detail = False, f"{Path(error.cmd[0]).name} ended with {error.returncode}"
    except subprocess.TimeoutExpired:
        passed, detail = False, "timed out"
    print(f"{'ok' if passed else 'FAILED':6} {sample.name}: {detail}", flush=True)
    return passed


def main() -> int:
    def path(text: str) -> Path:
        return Path(text).absolute()

    installed = ROOT.glob("target/clients/python/lib/*/site-packages/nvidia/cu13/bin/nvcc")
    nvcc = next(map(str, installed), shutil.which("nvcc"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=path, help="cuda-samples, at v13.0")
    parser.add_argument("names", nargs="*", help="the samples to run, if not all")
    parser.add_argument("--anywarp", type=path, default=ROOT / "target/release/anywarp")
    parser.add_argument("--nvcc", type=path, default=nvcc, required=not nvcc, help="of CUDA 13")
    parser.add_argument("--out", type=path, default=ROOT / "target/samples", help="builds and logs")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each sample")
    options = parser.parse_intermixed_args()

    samples = {sample.name: sample for sample in listed_samples()}
    if unknown := set(options.names) - set(samples):
        parser.error(f"not in the list: {', '.join(sorted(unknown))}")
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda name: test(samples[name], options), options.names or samples))
    print(f"{passed.count(True)} passed, {passed.count(False)} failed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
