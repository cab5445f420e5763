"""A Triton reduction. Without PyTorch, its memory comes from cuda-bindings."""

from typing import Any

import numpy as np
import triton
import triton.language as tl
from cuda.bindings import driver


class Tensor:
    dtype = tl.float32

    def __init__(self, data: Any) -> None:
        _, self.address = driver.cuMemAlloc(data.nbytes)
        driver.cuMemcpyHtoD(self.address, data, data.nbytes)

    def data_ptr(self) -> int:
        return int(self.address)


@triton.jit
def row_sums(rows, sums):  # type: ignore[no-untyped-def]  # Triton reads annotations as its own
    row = tl.program_id(0)
    tl.store(sums + row, tl.sum(tl.load(rows + 256 * row + tl.arange(0, 256))))


driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
rows, got = np.random.default_rng(0).random((4, 256), np.float32), np.zeros(4, np.float32)
sums = Tensor(got)
row_sums[(4,)](Tensor(rows), sums)
driver.cuMemcpyDtoH(got, sums.address, got.nbytes)
np.testing.assert_allclose(got, rows.sum(axis=1), rtol=1e-5)
