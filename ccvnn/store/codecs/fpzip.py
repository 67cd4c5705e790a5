"""LLNL's fpzip. We decode it ourselves, since the library reads past the end of a cut stream."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.extras import need
from ccvnn.store.codecs import _fpzip
from ccvnn.store.codecs.base import Codec, Encoded, Shape, is_finite, need_bytes, need_dtype
from ccvnn.store.dtypes import DType

PRECISION = {"float16": 19, "float32": 32, "float64": 64}  # float16 travels as float32
SIZES = range(64, 2**28)  # enough to pay for the header, and few enough for 32-bit byte counts
MAX_VALUES_PER_BYTE = 2**15  # the likeliest symbol still costs more than 1/2500 of a bit


class Fpzip(Codec):
    """Lossless, for floats that vary smoothly along their last three axes."""

    name, identifier = "fpzip", 0xF7217

    def encode(self, array: NDArray[Any]) -> Encoded | None:
        fpzip = need("fpzip", "fpzip")
        if array.dtype.name not in PRECISION or array.size not in SIZES:
            return None
        if not is_finite(array):  # predictions from NaN or infinity differ between processors
            return None
        fields = array.reshape(-1, *(1, 1, *array.shape)[-3:]).astype(_coded(array.dtype))
        compress = partial(fpzip.compress, precision=PRECISION[array.dtype.name], order="C")
        # The package writes past its buffer if a stream outgrows its input. So measure first,
        # with fields of zeros added: they double the buffer, and cost next to nothing.
        trial = len(compress(np.concatenate([fields, np.zeros_like(fields)])))
        if trial > 0.98 * fields.nbytes - 16:
            return None
        data: bytes = compress(fields)
        # The library's arithmetic is chosen when it is built, so check that it is ours.
        decoded = self.decode(memoryview(data), array.shape, array.dtype)
        bits = f"u{array.itemsize}"
        return data if np.array_equal(decoded.view(bits), array.view(bits)) else None

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        need_dtype(dtype, tuple(PRECISION))
        count = math.prod(shape)
        need_bytes(data, count // MAX_VALUES_PER_BYTE)
        stream = _fpzip.Stream(data)
        if stream.itemsize != _coded(dtype).itemsize or math.prod(stream.shape) != count:
            raise ValueError(
                f"it holds float{8 * stream.itemsize} {stream.shape}, not {dtype} {shape}"
            )
        out = np.empty(stream.shape, _coded(dtype))
        stream.decode(out)
        with np.errstate(over="ignore", invalid="ignore"):
            return out.astype(dtype, copy=False).reshape(shape)


def _coded(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float32)
