"""Linear quantisation to 8 and 16 bits."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn.exchange.onnx.operators.table import operator
from ccvnn.exchange.onnx.values import dtype_of
from ccvnn.trace.functions.arguments import at


def _spread(values: Any, x: Any, axis: int, block_size: int) -> Any:
    """Shape a scale or a zero point, given for the tensor, an axis or blocks, to go with `x`."""
    if values.size == 1:
        return values.reshape(())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        return np.repeat(values, block_size, axis)[at(axis, slice(x.shape[axis]))]
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis))


@operator("QuantizeLinear", untrained="scale")
def quantize(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else np.uint8
    real = dtype_of(precision) if precision else scale.dtype
    steps = np.rint(x.astype(real) / _spread(scale, x, axis, block_size).astype(real))
    steps = steps.astype(np.float32) + (0 if zero is None else _spread(zero, x, axis, block_size))
    return np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@operator("DequantizeLinear", untrained="scale")
def dequantize(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    steps = x.astype(np.float32) - (0 if zero is None else _spread(zero, x, axis, block_size))
    y = steps.astype(np.float32) * _spread(scale, x, axis, block_size)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("MatMulInteger")
def matmul_integer(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    if a_zero is not None and a_zero.ndim == 1 and a_zero.size > 1:
        a_zero = a_zero[:, None]
    # float64 holds these sums exactly, and has a matmul kernel.
    a, b = (x.astype(np.float64) - (0 if z is None else z) for x, z in [(a, a_zero), (b, b_zero)])
    return (a @ b).astype(np.int32)
