"""A Numba kernel with an atomic and a grid barrier, on a NumPy array."""

from typing import Any

import numpy as np
from numba import cuda


@cuda.jit
def histogram(values: Any, counts: Any, copy: Any) -> None:
    index = cuda.grid(1)
    if index < values.size:
        cuda.atomic.add(counts, values[index], 1)
    cuda.cg.this_grid().sync()
    if index < counts.size:
        copy[index] = counts[index]


values = np.random.default_rng(0).integers(0, 16, 1000, np.int32)
counts, copy = (cuda.to_device(np.zeros(16, np.int32)) for _ in range(2))
histogram[8, 128](cuda.to_device(values), counts, copy)
np.testing.assert_array_equal(copy.copy_to_host(), np.bincount(values))
