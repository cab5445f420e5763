"""A small network, run often enough for TinyJit to replay it as a graph."""

import numpy as np
from tinygrad import Tensor, TinyJit


@TinyJit
def layer(x: Tensor, weights: Tensor) -> Tensor:
    return (x @ weights).relu().contiguous().sum(axis=1).realize()


for seed in range(4):
    x, weights = np.random.default_rng(seed).random((2, 16, 16), np.float32) - 0.5
    got = layer(Tensor(x).realize(), Tensor(weights).realize()).numpy()
    np.testing.assert_allclose(got, np.maximum(x @ weights, 0).sum(axis=1), atol=1e-5)
