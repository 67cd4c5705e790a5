"""Element types: ccv's codes for its seven, and the names under which we record the others."""

import functools
from typing import Any

import numpy as np

from ccvnn.store.errors import UnsupportedError

DType = np.dtype[Any]

CCV_NAMES = {
    0x01000: "uint8",
    0x02000: "int32",
    0x04000: "float32",
    0x08000: "int64",
    0x10000: "float64",
    0x20000: "float16",
    0x80000: "bfloat16",
}
CCV_CODES = {name: code for code, name in CCV_NAMES.items()}


def name_of(dtype: DType) -> str:
    """Return a name that means the same bits on every machine: "int16", ">float32"."""
    if dtype.kind not in "biufc" and dtype.type.__module__ != "ml_dtypes":
        objects = ", and objects are never pickled" if dtype.hasobject else ""
        raise TypeError(f"only numbers and booleans can be stored, not dtype {dtype}{objects}")
    name = dtype.newbyteorder("=").name
    if (
        dtype.type in (np.longdouble, np.clongdouble)
        and np.finfo(dtype).nmant != np.finfo(float).nmant
    ):
        name += f"/{np.finfo(dtype).nmant}"  # long doubles of one size differ between processors
    return name if dtype.isnative else f">{name}"


_NUMPY = {name_of(dtype): dtype for dtype in map(np.dtype, "?bBhHiIqQlLefdgFDG")}


@functools.lru_cache(256)
def named(name: str) -> DType:
    """Undo `name_of`."""
    bare = name.removeprefix(">")
    dtype = _NUMPY.get(bare)
    if dtype is None:
        import ml_dtypes

        kind = getattr(ml_dtypes, bare, None)
        if not (isinstance(kind, type) and issubclass(kind, np.generic)):
            raise UnsupportedError(f"this machine has no dtype {name[:40]!r}")
        dtype = np.dtype(kind)
    return dtype if bare == name else dtype.newbyteorder(">")
