"""Other libraries' arrays, as NumPy's. Any layer may import this module."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PROTOCOLS = "__array__", "__dlpack__", "__array_interface__", "__array_struct__"


def is_array(x: Any) -> bool:
    """Say whether a value offers itself as an array. Lists do not, and bytes count as text."""
    if any(hasattr(type(x), name) for name in _PROTOCOLS):
        return True
    try:
        memoryview(x).release()
    except TypeError:
        return False
    return not isinstance(x, bytes)


def to_numpy(x: Any) -> NDArray[Any]:
    """As ``np.asarray``, which knows every protocol but DLPack."""
    if hasattr(type(x), "__array__") or not hasattr(type(x), "__dlpack__"):
        return np.asarray(x)
    try:
        return np.from_dlpack(x)
    except (BufferError, RuntimeError) as error:
        raise TypeError(
            f"cannot read a {type(x).__name__} through DLPack. It must be on the CPU, with a "
            f"dtype that NumPy has: {error}"
        ) from None
