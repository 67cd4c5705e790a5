"""Matrix products and normalisation."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn.exchange.onnx.operators.table import operator, operators
from ccvnn.exchange.onnx.values import dtype_of

operators(
    {
        "Det": lambda x: np.linalg.det(x),
        "Einsum": lambda *xs, equation: np.einsum(equation, *xs),
        "MatMul": lambda a, b: a @ b,
    }
)


@operator("Gemm")
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else alpha * y
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else beta * c)
    return y.astype(a.dtype)


def per_channel(values: Any, x: Any) -> Any:
    """Return a vector shaped to broadcast along axis 1 of `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _standardized(x: Any, axes: Any, epsilon: float, stash_type: int = 1) -> tuple[Any, Any, Any]:
    """Return the standard scores, the mean and the inverse of the standard deviation.

    ONNX's function bodies subtract the squared mean from the mean square, which cancels.
    """
    stash = dtype_of(stash_type)
    wide = x.astype(np.promote_types(x.dtype, stash))
    mean = np.mean(wide, tuple(axes), keepdims=True)
    centred = wide - mean
    inverse = 1 / np.sqrt(np.mean(centred**2, tuple(axes), keepdims=True) + epsilon)
    return (centred * inverse).astype(x.dtype), mean.astype(stash), inverse.astype(stash)


@operator("LayerNormalization")
def layer_norm(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    axes = range(normalize_axis_index(axis, x.ndim), x.ndim)
    y, mean, inverse = _standardized(x, axes, epsilon, stash_type)
    return y * scale if bias is None else y * scale + bias, mean, inverse


@operator("InstanceNormalization")
def instance_norm(x: Any, scale: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    y, *_ = _standardized(x, range(2, x.ndim), epsilon)
    return y * per_channel(scale, x) + per_channel(bias, x)


@operator("GroupNormalization", since=21)
def group_norm(
    x: Any, scale: Any, bias: Any, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    groups = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:])
    y, *_ = _standardized(groups, range(2, groups.ndim), epsilon, stash_type)
    return y.reshape(x.shape) * per_channel(scale, x) + per_channel(bias, x)


@operator("BatchNormalization", untrained="mean variance")
def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: int = 1,
) -> Any:
    running = []
    if training_mode:
        wide, axes = x.astype(np.promote_types(x.dtype, np.float32)), (0, *range(2, x.ndim))
        old, (mean, variance) = (mean, variance), (wide.mean(axes), wide.var(axes))
        pairs = zip(old, (mean, variance), strict=True)
        running = [(a * momentum + b * (1 - momentum)).astype(a.dtype) for a, b in pairs]
    elif outputs > 1:
        raise NotImplementedError("training mode is supported from opset 14")
    gain = scale / np.sqrt(variance + epsilon)
    y = (x - per_channel(mean, x)) * per_channel(gain, x) + per_channel(bias, x)
    return y.astype(x.dtype), *running


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Any, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Any:
    wide, over = x.astype(np.promote_types(x.dtype, np.float32)), tuple(axes)
    centred = wide - wide.mean(over, keepdims=True)
    return (centred / (wide.std(over, keepdims=True) + epsilon)).astype(x.dtype)


@operator("LpNormalization")
def lp_norm(x: Any, *, axis: int = -1, p: int = 2) -> Any:
    norm = np.linalg.vector_norm(x, axis=axis, keepdims=True, ord=p)
    return np.where(norm == 0, 0, x / norm)


@operator("LRN")
def local_response_norm(
    x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Any:
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    squares = np.pad(wide**2, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, i : i + x.shape[1]] for i in range(size))
    return (wide / (bias + alpha / size * total) ** beta).astype(x.dtype)
