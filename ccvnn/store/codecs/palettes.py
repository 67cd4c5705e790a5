"""Palettes: each block of a tensor becomes a few values, and an index into them per element."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.store.codecs import _kmeans, _palettes
from ccvnn.store.codecs.base import (
    FLOATS,
    Codec,
    Encoded,
    Shape,
    is_finite,
    need_bytes,
    need_dtype,
    round_up,
)
from ccvnn.store.dtypes import DType

# By the bits of an index: the block length that s4nnc writes, then any that it used to write
BLOCKS = {4: (512, 1024), 5: (1024, 2048), 6: (4096,), 7: (8192,), 8: (16384,)}
# and the multiple to which it pads the number of indices.
UNITS = {4: 2, 5: 8, 6: 4, 7: 8, 8: 1}
BATCH = 2**17  # elements encoded at once


class Palette(Codec):
    """s4nnc's q4p to q8p: the block length, then the blocks."""

    def __init__(self, bits: int) -> None:
        self.name, self.identifier, self.bits = f"q{bits}p", 0x8A1E0B | bits << 4, bits

    def encode(self, array: NDArray[Any]) -> Encoded | None:
        block = BLOCKS[self.bits][0]
        size = self._padded_size(array.size, block, array.itemsize)
        if array.dtype.name not in FLOATS or size > array.nbytes or not is_finite(array):
            return None
        out = np.zeros(4 + size, np.uint8)
        out.data[:4] = block.to_bytes(4, "little")
        _encode(array, self.bits, block, out[4:])
        return out.data

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        return _decode(data[4:], self.bits, int.from_bytes(data[:4], "little"), shape, dtype)

    def true_block(self, stamped: int, size: int, shape: Shape, dtype: DType) -> int:
        """Return the block length of external data, on which s4nnc may have stamped another."""
        known = BLOCKS[self.bits]
        fitting = [
            b for b in known if self._padded_size(math.prod(shape), b, dtype.itemsize) == size
        ]
        return fitting[0] if stamped in known and len(fitting) == 1 else stamped

    def _padded_size(self, count: int, block: int, itemsize: int) -> int:
        return _size(round_up(count, UNITS[self.bits]), self.bits, block, itemsize)


class Palettized(Codec):
    """ccv's palettized (QX) rows: the blocks alone. `datatype` holds the bits and the length."""

    identifier = 0

    def __init__(self, bits: int, block: int) -> None:
        self.name, self.bits, self.block = f"qx{bits}", bits, block

    def encode(self, array: NDArray[Any]) -> Encoded | None:
        size = _size(array.size, self.bits, self.block, array.itemsize)
        if array.dtype.kind != "f" or size > array.nbytes or not is_finite(array):
            return None
        out = np.zeros(size, np.uint8)
        _encode(array, self.bits, self.block, out)
        return out.data

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        return _decode(data, self.bits, self.block, shape, dtype)


def _size(count: int, bits: int, block: int, itemsize: int) -> int:
    return -(-count // block) * (itemsize << bits) + -(-count * bits // 8)


def _encode(array: NDArray[Any], bits: int, block: int, out: NDArray[np.uint8]) -> None:
    flat = array.reshape(-1)
    for start in range(0, flat.size, BATCH):
        values = flat[start : start + BATCH].astype(np.float64)
        ordered, whole = values.copy(), values.size - values.size % block
        ordered[:whole].reshape(-1, block).sort()
        ordered[whole:].sort()
        means = np.zeros((-(-values.size // block), 2**bits))
        indices = np.empty(values.size, np.uint8)
        _kmeans.cluster(values, ordered, block, means, indices)
        at = _size(start, bits, block, array.itemsize)
        _palettes.pack(means.astype(array.dtype).view(np.uint8), indices, bits, block, out[at:])


def _decode(data: memoryview, bits: int, block: int, shape: Shape, dtype: DType) -> NDArray[Any]:
    need_dtype(dtype, FLOATS)
    count = math.prod(shape)
    if not block or (block < count and block * bits % 8):
        raise ValueError(f"blocks of {block} indices of {bits} bits do not end on a byte")
    need_bytes(data, _size(count, bits, block, dtype.itemsize))
    out = np.empty(count, f"u{dtype.itemsize}")
    _palettes.unpack(data, bits, block, out)
    return out.view(dtype).reshape(shape)
