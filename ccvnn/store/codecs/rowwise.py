"""i8x and its packed kin: small integers, and a scale for each run along the last axis."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.store.codecs import _rowwise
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

ALIGNMENT = 128  # of the scales, which follow the integers
BATCH = 2**17  # elements encoded at once


class I8x(Codec):
    """Lossy: a signed byte for each element."""

    name, identifier = "i8x", 0x8A1E9B

    def encode(self, array: NDArray[Any]) -> Encoded | None:
        if array.dtype.name not in FLOATS or not is_finite(array):
            return None
        rows, start = array.reshape(-1, array.shape[-1]), round_up(array.size, ALIGNMENT)
        out = np.zeros(start + len(rows) * array.itemsize, np.uint8)
        integers = out[: array.size].view(np.int8).reshape(rows.shape)
        scales, step = np.empty(len(rows)), max(1, BATCH // rows.shape[1])
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            values = rows[part].astype(np.float64)
            _rowwise.quantize(values, *_limits(array.dtype), integers[part], scales[part])
        out[start:].view(array.dtype)[:] = scales
        return out.data

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        count = math.prod(shape)
        scales = _scales(data, count, shape, dtype)
        return _scale(np.frombuffer(data, np.int8, count), scales, shape)


@dataclass(eq=False)
class Packed(Codec):
    """Groups of `size` fields v, then m and c, each giving `(v - a) * (m + 1) + b * (c - d)`.

    `widths` are the bits of v, m and c. Where `signed`, v and c are in two's complement, which
    is to say that their top bits are flipped before a and d are taken off.
    """

    name: str
    identifier: int
    size: int
    widths: tuple[int, int, int]
    a: int
    b: int
    d: int
    signed: bool = False

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        rows, (v, m, c) = math.prod(shape[:-1]), self.widths
        bits = rows * -(-shape[-1] // self.size) * (self.size * v + m + c)
        scales = _scales(data, -(-bits // 8), shape, dtype)
        integers = np.empty((rows, shape[-1]), np.int8)
        _rowwise.unpack(data, self.size, v, m, c, self.a, self.b, self.d, self.signed, integers)
        return _scale(integers, scales, shape)


PACKED = [
    Packed("q2k", 0x8A1EAD, 16, (2, 6, 4), a=0, b=-8, d=0),
    Packed("q3k", 0x8A1EAC, 16, (3, 5, 3), a=4, b=2, d=4),
    Packed("q4k", 0x8A1EAB, 16, (4, 4, 4), a=8, b=1, d=8),
    Packed("q5k", 0x8A1EB3, 16, (5, 3, 5), a=16, b=1, d=16),
    Packed("q6k", 0x8A1EB4, 8, (6, 2, 2), a=32, b=1, d=2, signed=True),
]


def _limits(dtype: DType) -> tuple[int, float, float]:
    """Return a float type's significant bits, and its least and greatest positive values."""
    import ml_dtypes

    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return info.nmant + 1, float(info.smallest_subnormal), float(info.max)


def _scales(data: memoryview, integer_bytes: int, shape: Shape, dtype: DType) -> NDArray[Any]:
    need_dtype(dtype, FLOATS)
    rows, start = math.prod(shape[:-1]), round_up(integer_bytes, ALIGNMENT)
    need_bytes(data, start + rows * dtype.itemsize)
    return np.frombuffer(data, dtype, rows, start)


def _scale(integers: NDArray[np.int8], scales: NDArray[Any], shape: Shape) -> NDArray[Any]:
    integers, dtype = integers.reshape(len(scales), -1), scales.dtype
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.itemsize > 2:
            return (integers * scales[:, None]).reshape(shape)
        out = np.empty(integers.shape, np.uint16)
        _rowwise.scale_to_16_bits(integers, scales.astype(np.float32), dtype == np.float16, out)
    return out.view(dtype).reshape(shape)
