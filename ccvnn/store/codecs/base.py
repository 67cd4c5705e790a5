"""What a codec is."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.store.dtypes import DType
from ccvnn.store.errors import UnsupportedError

Shape = tuple[int, ...]
Encoded = bytes | bytearray | memoryview

FLOATS = ("float16", "bfloat16", "float32", "float64")


class Codec(ABC):
    """A way to store a tensor in fewer bytes. Subclass it, and call `register_codec`.

    A codec sees only what ccv can represent: 1 to 12 axes, none empty, of uint8, int32, int64,
    float16, bfloat16, float32 or float64. Arrays of other dtypes come to it as their bytes.

    Attributes
    ----------
    name : str
        What `codec=` calls it.
    identifier : int
        The 32-bit number that marks its rows.
    """

    name: str
    identifier: int

    def encode(self, array: NDArray[Any]) -> Encoded | None:
        """Return the bytes for a contiguous, read-only array, or None to leave it plain.

        A codec that only reads does not define this.
        """
        raise NotImplementedError

    @abstractmethod
    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        """Return a new array of this shape and dtype.

        All three come from a file. Raise `ValueError` if they disagree, before allocating.
        """


class Missing(Codec):
    """A codec whose rows can be listed and copied, but not decoded."""

    def __init__(self, name: str, identifier: int, reason: str = "ccvnn cannot decode") -> None:
        self.name, self.identifier, self._reason = name, identifier, reason

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(f"it has codec {self.name}, which {self._reason}")

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        raise self.refusal()


def need_dtype(dtype: DType, names: tuple[str, ...]) -> None:
    if dtype.name not in names:
        raise ValueError(f"the codec does not hold {dtype}")


def need_bytes(data: memoryview, size: int) -> None:
    if len(data) < size:
        raise ValueError(f"it is too short: {len(data):,} bytes, where its shape needs {size:,}")


def is_finite(array: NDArray[Any]) -> bool:
    flat = array.reshape(-1)
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return all(np.isfinite(flat[at : at + 2**18]).all() for at in range(0, flat.size, 2**18))


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
