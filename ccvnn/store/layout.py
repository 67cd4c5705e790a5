"""How an array's dtype and shape are told in a row's columns, and in our entry for the row."""

import functools
import json
import math
import re
import struct
from itertools import takewhile
from typing import Any

from ccvnn.store import dtypes
from ccvnn.store.dtypes import DType
from ccvnn.store.errors import FormatError, UnsupportedError

MAX_RANK = 12
MAX_AXIS = 2**31 - 1
FOLD = 2**20  # the last axis of a row that is too long for one

# Bits of the `type` and `format` columns
CPU = 1
ANY_DEVICE = 0xFFF
SPLIT = 1 << 32
FORMATS = {"NCHW": 1, "NHWC": 2, "CHWN": 4}

QX = 0x40000  # in `datatype`: the row holds palettes or the like, though no codec is named


class Layout:
    """The meaning of `datatype` and `dim`, and of an entry's `dtype` and `shape`.

    A row is always a tensor that ccv can read, the *carrier*. Mostly that is the array itself.
    If not, its first bytes are the array's elements, and the entry says how to see them.
    """

    def __init__(self, datatype: int, dim: bytes, dtype: str | None, shape: str | None) -> None:
        self.datatype, self.dim, self.noted = datatype, dim, (dtype, shape)
        self.description = (
            struct.pack("<q", datatype) + dim + f"{dtype or ''}{shape or ''}".encode()
        )
        self.is_quantized = datatype & 0xFF000 == QX
        self.carrier_shape = _parse_dim(dim)
        self.shape = self.carrier_shape if shape is None else _parse_shape(shape)

    @functools.cached_property
    def carrier_dtype(self) -> DType:
        code = (self.datatype & 0xFF) << 12 if self.is_quantized else self.datatype & 0xFFFFFFFF
        if code not in dtypes.CCV_NAMES:
            raise UnsupportedError(f"its datatype {self.datatype & 0xFFFFFFFF:#x} is unknown")
        return dtypes.named(dtypes.CCV_NAMES[code])

    @functools.cached_property
    def carrier_bytes(self) -> int:
        return math.prod(self.carrier_shape) * self.carrier_dtype.itemsize

    @functools.cached_property
    def dtype(self) -> DType:
        return self.carrier_dtype if self.noted[0] is None else dtypes.named(self.noted[0])

    @functools.cached_property
    def stored_dtype(self) -> DType:
        """The array's dtype, in the byte order of the file."""
        return self.dtype if self.dtype.isnative else self.dtype.newbyteorder("=")

    @functools.cached_property
    def nbytes(self) -> int:
        if math.prod(filter(None, self.shape)) * self.dtype.itemsize >= 2**63:
            raise FormatError(f"its shape {self.shape} is too large for an array")
        nbytes = math.prod(self.shape) * self.dtype.itemsize
        if nbytes > self.carrier_bytes:
            raise FormatError(f"its entry's {self.dtype} {self.shape} is more than the row holds")
        return nbytes

    def palettized(self, bits: int, block: int) -> "Layout":
        """Return the layout of the same tensor as a QX row."""
        return parse(block << 32 | QX | bits << 8 | self.datatype >> 12, self.dim, *self.noted)


@functools.lru_cache(1024, typed=True)
def parse(datatype: Any, dim: Any, dtype: Any, shape: Any) -> Layout:
    """Return the layout that a file declares. A column can hold a value of any type."""
    if not isinstance(datatype, int):
        raise FormatError("its datatype is not an integer")
    if not isinstance(dim, bytes) or len(dim) not in (32, 48):
        raise FormatError("its dim is not a blob of 8 or 12 integers")
    if (type(dtype), type(shape)) not in ((str, str), (type(None), type(None))):
        raise FormatError("its entry's dtype and shape are not text")
    return Layout(datatype, dim, dtype, shape)


@functools.lru_cache(1024)
def choose(dtype: DType, shape: tuple[int, ...]) -> Layout:
    """Return the layout in which to write an array."""
    name = dtypes.name_of(dtype)
    carrier, dims = name.removeprefix(">"), shape
    if carrier not in dtypes.CCV_CODES:
        carrier, dims = "uint8", shape + (dtype.itemsize,) * (dtype.itemsize > 1)
    if not (0 < len(dims) <= MAX_RANK and all(0 < axis <= MAX_AXIS for axis in dims)):
        count = max(math.prod(dims), 1)
        dims = (count,) if count <= MAX_AXIS else (-(-count // FOLD), FOLD)
    dim = struct.pack(f"<{len(dims)}i", *dims).ljust(4 * MAX_RANK, b"\0")
    if (carrier, dims) == (name, shape):
        return Layout(dtypes.CCV_CODES[carrier], dim, None, None)
    return Layout(dtypes.CCV_CODES[carrier], dim, name, json.dumps(shape))


def _parse_dim(dim: bytes) -> tuple[int, ...]:
    shape = tuple(takewhile(bool, struct.unpack(f"<{len(dim) // 4}i", dim)))
    if not shape or min(shape) < 0:
        raise FormatError(f"its dim {list(shape)} is not a shape")
    return shape


def _parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\[([0-9]{1,19}(, [0-9]{1,19}){0,63})?\]", text):
        raise FormatError(f"its entry's shape {text[:40]!r} is not a shape")
    return tuple(map(int, re.findall("[0-9]+", text)))
