"""A Numba kernel with an atomic, on a NumPy array."""

from typing import Any

import numpy as np
from numba import cuda


@cuda.jit
def histogram(values: Any, counts: Any) -> None:
    index = cuda.grid(1)
    if index < values.size:
        cuda.atomic.add(counts, values[index], 1)


values = np.random.default_rng(0).integers(0, 16, 1000, np.int32)
counts = cuda.to_device(np.zeros(16, np.int32))
histogram[8, 128](cuda.to_device(values), counts)
np.testing.assert_array_equal(counts.copy_to_host(), np.bincount(values))
