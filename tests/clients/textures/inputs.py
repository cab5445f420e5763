"""Texels and coordinates, which depend on nothing but a case's name."""

import zlib
from typing import Any

import numpy as np
from calls import CUBEMAP, LAYERED, Image, Words
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The extent and array flags of each geometry.
SHAPES = {
    "1d": ((13, 0, 0), 0),
    "2d": ((13, 6, 0), 0),
    "3d": ((7, 6, 5), 0),
    "a1d": ((13, 0, 3), LAYERED),
    "a2d": ((13, 6, 3), LAYERED),
    "cube": ((6, 6, 6), CUBEMAP),
    "acube": ((6, 6, 12), CUBEMAP | LAYERED),
}
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 1e-40, -1e-40, -1e-9, 1 - 2**-24, 1e6, -1e6, 3e9, -3e9]
EDGES += [1e30, np.inf, -np.inf, np.nan]


def words(*columns: Any) -> Words:
    """Rows of operands. A column of floats becomes f32, and any other 32-bit integers."""
    arrays = np.broadcast_arrays(*columns)
    typed = [a.astype(np.float32 if a.dtype.kind == "f" else np.int32) for a in arrays]
    return np.stack([column.view(np.uint32) for column in typed], axis=1)


class Random:
    """Uses only PCG64's raw output, which is the same in every version of NumPy."""

    def __init__(self, name: str) -> None:
        self.bits = np.random.PCG64(zlib.crc32(name.encode()))

    def integers(self, low: int, high: int, count: int) -> NDArray[np.int64]:
        return (self.bits.random_raw(count) >> np.uint64(1)).astype(np.int64) % (high - low) + low

    def uniform(self, low: float, high: float, count: int) -> Floats:
        return low + (high - low) / 2**40 * self.integers(0, 2**40, count).astype(np.float64)

    def among(self, values: Any, count: int) -> Any:
        return np.array(values)[self.integers(0, len(values), count)]

    def texels(self, dtype: str, count: int) -> NDArray[Any]:
        if dtype[0] != "f":
            return self.integers(0, 2**32, count).astype(dtype)
        return (self.uniform(-1, 1, count) * 2.0 ** self.integers(-4, 5, count)).astype(dtype)

    def extreme_floats(self, dtype: str, kind: str, count: int) -> Any:
        limits = np.finfo(dtype)
        if kind == "special":
            ends = [limits.max, -limits.max, limits.tiny, limits.tiny / 4, -limits.tiny / 4]
            return self.among([0.0, -0.0, -0.0, 1, -1, 3, np.inf, -np.inf, np.nan, *ends], count)
        low, high = (-14, 15) if kind == "wide" else (limits.minexp - 6, limits.minexp + 6)
        return self.uniform(-1, 1, count) * 2.0 ** self.integers(low, high, count)

    def image(
        self, geometry: str, dtype: str, channels: int, memory: str = "array", flags: int = 0
    ) -> Image:
        extent, shape_flags = SHAPES[geometry]
        levels = []
        for level in range(3 if memory == "mipmapped" else 1):
            width, height, depth = (max(size >> level, 1) for size in extent)
            shape = (extent[2] if shape_flags else depth, height, width, channels)
            levels.append(self.texels(dtype, int(np.prod(shape))).reshape(shape))
        return Image(levels, extent, memory, flags | shape_flags)

    def coordinate(self, size: int, normalized: bool, count: int) -> Floats:
        """Mostly near the texture, with some on the borders of texels and some at the limits of f32."""
        anywhere = self.uniform(-1.2 * size, 2.2 * size, count)
        inside = self.uniform(-1, size + 1, count)
        borders = self.integers(-2 * size, 4 * size + 1, count) / 2
        kind = self.integers(0, 16, count)
        near = np.select([kind < 8, kind < 12], [inside, anywhere], borders)
        return np.where(kind == 15, self.among(EDGES, count), near / (size if normalized else 1))

    def coordinates(
        self, geometry: str, normalized: bool, count: int, integer: bool = False
    ) -> list[Any]:
        """The four elements of the coordinate vector."""
        extent, _ = SHAPES[geometry]
        columns: list[Any] = []
        if geometry[0] == "a":
            columns.append(self.among([0, 0, 1, 1, 1, 2, 2, 2, 3, 7, 65536, -1], count))
        if "cube" in geometry:
            # The major axis is a power of two, whose approximate reciprocal every device agrees on.
            major, scale = self.integers(0, 3, count), 2.0 ** self.integers(-3, 4, count)
            for axis in range(3):
                ties = self.among([1.0, -1.0, 0.5, 0.0], count)
                minor = np.where(self.integers(0, 8, count), self.uniform(-1, 1, count), ties)
                columns.append(scale * np.where(major == axis, self.among([1, -1], count), minor))
        else:
            for size in extent[: int(geometry[-2])]:
                whole = self.integers(-3, size + 3, count)
                columns.append(whole if integer else self.coordinate(size, normalized, count))
        return columns + [0] * (4 - len(columns))
