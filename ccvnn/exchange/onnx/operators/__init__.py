"""ONNX's operators as compositions of NumPy and `ccvnn.ops`. Importing a family declares it."""

from ccvnn.exchange.onnx.operators import (
    classical,
    control,
    elementwise,
    indexing,
    networks,
    quantized,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    windows,
)
from ccvnn.exchange.onnx.operators.table import NEWEST_OPSET, OLDEST_OPSET, Operator, find

__all__ = [
    "NEWEST_OPSET",
    "OLDEST_OPSET",
    "Operator",
    "classical",
    "control",
    "elementwise",
    "find",
    "indexing",
    "networks",
    "quantized",
    "recurrent",
    "reductions",
    "resizing",
    "sequences",
    "shapes",
    "windows",
]
