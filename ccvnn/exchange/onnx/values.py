"""What flows along the edges of an ONNX graph while it is traced.

A tensor is a symbol, or a NumPy array if it follows from constants and shapes alone. A shape with
free axes is an array of objects, some of them `Dim`s. A sequence is a list, and an absent value is
None.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ccvnn.graph import Dim, Node, postorder
from ccvnn.trace import NeedsValueError, Symbol, lift

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE"
DTYPES = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code)
    for code in map(onnx.TensorProto.DataType.Value, _NAMES.split())
}


class DecidesShapeError(NeedsValueError):
    """A traced value decides a shape."""

    def __init__(self, node: Node) -> None:
        super().__init__(
            f"a shape depends on a {node.spec} that is only known when the compiled function runs"
        )
        self.sources = set(postorder([node]))


def type_name(code: int) -> str:
    """Return ONNX's name for an element type, in lower case."""
    types = onnx.TensorProto.DataType
    return types.Name(code).lower() if code in types.values() else f"number {code}"


def dtype_of(code: int) -> np.dtype[Any]:
    """Return the dtype for one of ONNX's element types."""
    if code not in DTYPES:
        raise NotImplementedError(f"the type {type_name(code)} is not supported")
    return DTYPES[code]


def is_known(x: Any) -> bool:
    """Say whether a value is at hand while tracing."""
    return not isinstance(x, Symbol) or x.is_known()


def known(x: Any) -> NDArray[Any]:
    """Return the value of a tensor that decides a shape."""
    if not is_known(x):
        raise DecidesShapeError(x.node)
    return x.plain() if isinstance(x, Symbol) else np.asarray(x)


def sizes(lengths: Any) -> Any:
    """Return lengths as a tensor, which is int64 unless some are free."""
    array = np.array(lengths, object)
    if any(
        isinstance(n, Symbol) for n in array.flat
    ):  # arithmetic on Dims has left the polynomials
        return lift(array).astype(np.int64)
    return array if any(isinstance(n, Dim) for n in array.flat) else array.astype(np.int64)


def is_sizes(x: Any) -> bool:
    """Say whether a value is a tensor that holds free lengths."""
    return isinstance(x, np.ndarray) and x.dtype == object


def only(x: Any) -> Any:
    """Return the number in an operand that models give both bare and in a list."""
    return np.asarray(x).item()
