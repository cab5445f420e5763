"""The Triton kernels behind the warpgroup cases and benchmarks."""

# mypy: disable-error-code="import-not-found, untyped-decorator"
import triton
import triton.language as tl


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    rows = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    inner = tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for at in range(0, k, BK):
        across, down = at + inner[None, :], at + inner[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * n + columns, (columns < n) & (down < k), 0.0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def matmul_tma(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SPECIALISE: tl.constexpr,
) -> None:
    row, column = tl.program_id(1) * BM, tl.program_id(0) * BN
    total = tl.zeros((BM, BN), tl.int32 if a.dtype == tl.int8 else tl.float32)
    for at in tl.range(0, k, BK, warp_specialize=SPECIALISE):
        total = tl.dot(a.load([row, at]), b.load([at, column]), total, out_dtype=total.dtype)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def chain(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, M: tl.constexpr, N: tl.constexpr
) -> None:
    """d = (a^T b) c: the second product takes its left operand from registers or tensor memory."""
    rows, columns = tl.arange(0, M), tl.arange(0, N)
    square = columns[:, None] * N + columns[None, :]
    left = tl.load(a + columns[:, None] * M + rows[None, :])
    first = tl.dot(left.T, tl.load(b + square)).to(left.dtype)
    tl.store(d + rows[:, None] * N + columns[None, :], tl.dot(first, tl.load(c + square)))


@triton.jit
def scaled(
    a: tl.tensor,
    a_scales: tl.tensor,
    b: tl.tensor,
    b_scales: tl.tensor,
    c: tl.tensor,
    K: tl.constexpr,
    BK: tl.constexpr,
    BLOCK: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
) -> None:
    """A 128x128 product of block-scaled operands, both with K along their rows."""
    rows = tl.arange(0, 128)[:, None]
    PER_A: tl.constexpr = 2 if A == "e2m1" else 1
    PER_B: tl.constexpr = 2 if B == "e2m1" else 1
    total = tl.zeros((128, 128), tl.float32)
    for at in range(0, K, BK):
        left = tl.load(a + (rows * K + at) // PER_A + tl.arange(0, BK // PER_A)[None, :])
        right = tl.load(b + (rows * K + at) // PER_B + tl.arange(0, BK // PER_B)[None, :])
        blocks = (rows * K + at) // BLOCK + tl.arange(0, BK // BLOCK)[None, :]
        left_scales, right_scales = tl.load(a_scales + blocks), tl.load(b_scales + blocks)
        total = tl.dot_scaled(left, left_scales, A, right.T, right_scales, B, total)
    tl.store(c + rows * 128 + tl.arange(0, 128)[None, :], total)
