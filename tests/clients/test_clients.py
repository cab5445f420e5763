"""Runs real CUDA clients under `anywarp exec`. scripts/test-clients installs them."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TARGET = HERE.parents[1] / "target"
ANYWARP = TARGET / "debug/anywarp"
CUDA12 = TARGET / "clients/cuda12"
KIT12 = CUDA12 / "targets/x86_64-linux"
CUDA13 = Path(sysconfig.get_path("purelib")) / "nvidia/cu13"
NO_DEVICE = 100

Word = str | Path
NVCC13: list[Word] = [CUDA13 / "bin/nvcc", "-cudart=none", f"-L{CUDA13}/lib", "-l:libcudart.so.13"]
COMPILERS: dict[str, list[Word]] = {
    "nvcc12": [CUDA12 / "bin/nvcc", "-ccbin=g++", "-cudart=shared", f"-L{KIT12}/lib"],
    "nvcc13": NVCC13,
    "clang": [
        CUDA12 / "bin/clang++",
        *("--sysroot=/", "--gcc-toolchain=/usr", f"--cuda-path={KIT12}", "--cuda-gpu-arch=sm_80"),
        *("--cuda-include-ptx=all", "-O2", f"-L{KIT12}/lib", "-Wl,--no-as-needed", "-lcudart"),
    ],
}


def run(*command: Word, status: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
    env = os.environ | variables
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def launch(*command: Word, launches: int, **variables: str) -> str:
    """Runs a program, checks that anywarp ran its launches, and returns its output."""
    done = run(ANYWARP, "exec", "--", *command, status=0, RUST_LOG="anywarp::cuda", **variables)
    assert done.stderr.count("anywarp::cuda] launched") >= launches, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("client", "launches"),
    [("tinygrad", 8), ("triton", 1), ("numba", 1), ("bindings", 2), ("ctypes", 1)],
)
def test_python(client: str, launches: int) -> None:
    launch(sys.executable, HERE / f"with_{client}.py", launches=launches, DEV="CUDA:PTX")


def test_textures() -> None:
    launch(sys.executable, HERE / "textures/compare.py", launches=1000)


def test_cudarc_and_its_dumped_launch(tmp_path: Path) -> None:
    launch(TARGET / "debug/examples/cudarc_client", launches=1, ANYWARP_DUMP_DIR=str(tmp_path))
    (case,) = tmp_path.iterdir()
    assert "b1: " in run(ANYWARP, "run", case).stdout


@pytest.mark.parametrize("compiler", COMPILERS)
def test_compiler(compiler: str, tmp_path: Path) -> None:
    program = tmp_path / "program"
    # clang includes this header of cuRAND's, and the program uses nothing from it.
    (tmp_path / "curand_mtgp32_kernel.h").touch()
    run(*COMPILERS[compiler], f"-I{tmp_path}", HERE / "runtime.cu", "-o", program)
    assert launch(program, launches=9) == "host\ndevice 3\n"
    assert "4 of 4 kernels translate" in run(ANYWARP, "check", program).stdout


@pytest.fixture(
    scope="module",
    params=[COMPILERS["nvcc12"], [*NVCC13, "--default-stream=per-thread"]],
    ids=["nvcc12", "nvcc13-per-thread"],
)
def api(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    program: Path = tmp_path_factory.mktemp("api") / "program"
    run(*request.param, "-arch=compute_80", HERE / "api.cu", "-o", program)
    return program


@pytest.mark.parametrize(
    ("topics", "launches"),
    [
        ("version device pools volumes pinned_range pinned_copies", 1),
        ("threads", 1200),
        ("callbacks busy_neighbour", 6),
        ("rows mistakes managed reset", 405),
        ("arrays textures", 2),
        ("edited_graph captured_graph graph_memory", 13),
        ("default_stream no_waiting cooperative sticky", 4),
    ],
)
def test_api(api: Path, topics: str, launches: int) -> None:
    launch(api, *topics.split(), launches=launches)


def test_blocking_launch_reports_its_own_fault(api: Path) -> None:
    launch(api, "sticky", launches=1, CUDA_LAUNCH_BLOCKING="1")


def test_capabilities_and_visible_devices(tmp_path: Path) -> None:
    program = tmp_path / "program"
    codes = [f"-gencode=arch=compute_{number},code=compute_{number}" for number in (80, 90, 100)]
    run(*NVCC13, *codes, HERE / "capability.cu", "-o", program)
    assert launch(program, launches=1, CUDA_VISIBLE_DEVICES="0") == "8.0 800 1\n"
    assert launch(program, launches=1, ANYWARP_COMPUTE_CAPABILITY="9.0") == "9.0 900 2\n"
    assert run(ANYWARP, "exec", "--capability=10.0", program).stdout == "10.0 1000 2\n"
    for devices in ("", "-1,0", "99"):
        run(ANYWARP, "exec", program, status=NO_DEVICE, CUDA_VISIBLE_DEVICES=devices)


def test_runtime_symbols_have_both_versions() -> None:
    listing = run("nm", "--dynamic", "--defined-only", ANYWARP.with_name("libcudart.so")).stdout
    symbols = {line.split()[-1] for line in listing.splitlines()}
    names = {symbol.partition("@")[0] for symbol in symbols}
    assert {"cudaMalloc", "cudaGetLastError", "cudaMemcpy_ptds", "cudaGraphGetEdges"} <= names
    versions = ("@libcudart.so.12", "@@libcudart.so.13")
    assert symbols == {name + version for name in names for version in versions}


def test_thrust(tmp_path: Path) -> None:
    run(*NVCC13, HERE / "thrust.cu", "-o", tmp_path / "program")
    launch(tmp_path / "program", launches=4)


def test_both_libraries_and_device_linking(tmp_path: Path) -> None:
    program = tmp_path / "program"
    flags = ["-rdc=true", "-arch=sm_80", f"-L{ANYWARP.parent}", "-lcuda"]
    run(*COMPILERS["nvcc12"], HERE / "linked.cu", *flags, "-o", program)
    launch(program, launches=1)


def test_machine_code_names_the_flag(tmp_path: Path) -> None:
    cubin = tmp_path / "kernels.cubin"
    run(*NVCC13, "-cubin", "-arch=sm_80", HERE / "runtime.cu", "-o", cubin)
    assert "-lineinfo" in run(ANYWARP, "check", cubin, status=2).stderr


def test_static_runtime_names_the_flag(tmp_path: Path) -> None:
    program = tmp_path / "program"
    run(CUDA13 / "bin/nvcc", f"-L{CUDA13}/lib", HERE / "runtime.cu", "-o", program)
    assert "-cudart shared" in run(ANYWARP, "exec", program, status=-signal.SIGABRT).stderr


def test_exit_status() -> None:
    run(ANYWARP, "exec", "--", "sh", "-c", "exit 7", status=7)
    run(ANYWARP, "exec", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_memcheck(tmp_path: Path) -> None:
    program = tmp_path / "program"
    run(*NVCC13, "-lineinfo", HERE / "overrun.cu", "-o", program)
    assert run(ANYWARP, "exec", program).stdout == "cudaSuccess\n"
    for arguments, finding in [([], "thread [10, 0, 0]"), (["free"], "use after free")]:
        done = run(ANYWARP, "exec", "--memcheck", "--", program, *arguments)
        assert done.stdout == "cudaErrorIllegalAddress\n"
        assert finding in done.stderr and "overrun.cu:5" in done.stderr
