"""Read-only copies of arrays. A large one is kept once, however many traces need it."""

import weakref
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

SHARED_BYTES = 2**18

_copies: weakref.WeakValueDictionary[bytes, NDArray[np.uint8]] = weakref.WeakValueDictionary()


def shared_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return an array's bytes in C order. Its `base` is a `bytes`, shared while it lives."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    key = xxhash.xxh3_128_digest(flat.data)
    copy = _copies.get(key)
    if copy is None:
        copy = _copies[key] = np.frombuffer(flat.tobytes(), np.uint8)
    return copy


def snapshot(array: NDArray[Any]) -> NDArray[Any]:
    """Return a copy to compare an array with, in the same order if the array is contiguous."""
    if array.nbytes < SHARED_BYTES or array.dtype.hasobject or array.dtype.kind == "T":
        return np.array(array, order="A")
    if array.flags.fnc:
        return snapshot(array.T).T
    return shared_bytes(array).view(array.dtype).reshape(array.shape)
