"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ccvnn import ops
from ccvnn.exchange.onnx.operators.table import operator, operators
from ccvnn.exchange.onnx.values import only
from ccvnn.ops.command import in_single_precision
from ccvnn.trace.functions.arguments import at
from ccvnn.transforms import stop_gradient


def lowest(dtype: np.dtype[Any]) -> Any:
    """Return the value that no other of a dtype is below."""
    return -np.inf if dtype.kind == "f" else False if dtype.kind == "b" else np.iinfo(dtype).min


def _highest(dtype: np.dtype[Any]) -> Any:
    return np.inf if dtype.kind == "f" else True if dtype.kind == "b" else np.iinfo(dtype).max


def _extreme(function: Callable[..., Any], empty: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: Any, **over: Any) -> Any:
        if x.size == 0:
            return np.full_like(np.sum(x, **over), empty(x.dtype), x.dtype)
        return function(x, **over)

    return reduce


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(
        x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        if axes in (None, []):
            axes = () if noop_with_empty_axes else range(x.ndim)
        result = function(x, axis=normalize_axis_tuple(axes, x.ndim), keepdims=bool(keepdims))
        return result if x.dtype == object else result.astype(x.dtype)

    return reduce


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceL1": lambda x, **over: np.sum(abs(x), **over),
    "ReduceL2": lambda x, **over: np.linalg.vector_norm(x, **over),
    "ReduceLogSum": lambda x, **over: np.log(np.sum(x, **over)),
    "ReduceLogSumExp": ops.logsumexp,
    "ReduceMax": _extreme(np.max, lowest),
    "ReduceMean": np.mean,
    "ReduceMin": _extreme(np.min, _highest),
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, **over: np.sum(x * x, **over),
}
operators({name: _reduction(f) for name, f in _REDUCTIONS.items()}, static="axes")
operator("ReduceProd", static="axes", on_sizes=True)(_reduction(np.prod))


def _position(function: Callable[..., Any]) -> Callable[..., Any]:
    def find(x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis=axis, keepdims=keepdims)
        return function(x, axis, keepdims=bool(keepdims))

    return find


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def accumulate(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
        axis = normalize_axis_index(only(axis), x.ndim)
        if reverse:
            return np.flip(accumulate(np.flip(x, axis), axis, exclusive=exclusive), axis)
        if exclusive:
            first = np.full_like(x[at(axis, slice(1))], ufunc.identity)
            x = np.concatenate([first, x[at(axis, slice(-1))]], axis)
        return ufunc.accumulate(x, axis).astype(x.dtype)

    return accumulate


operators({"ArgMax": _position(np.argmax), "ArgMin": _position(np.argmin)})
operators({"CumSum": _running(np.add), "CumProd": _running(np.multiply)}, static="axis")


@operator("LogCumSumExp")
def log_cumsum_exp(x: Any, *, axis: int = 0) -> Any:
    return np.logaddexp.accumulate(x.astype(np.promote_types(x.dtype, np.float32)), axis).astype(
        x.dtype
    )


@operator("TopK", static="k")
def top_k(x: Any, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    axis, k = normalize_axis_index(axis, x.ndim), only(k)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"cannot take {k} of {x.shape[axis]} elements")
    # Equal elements keep their order, whichever end is taken.
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    order = np.argsort(keys, axis, kind="stable")[at(axis, slice(k))]
    return np.take_along_axis(x, order, axis), order


def _softmax(x: Any, axis: int) -> Any:
    if x.dtype != np.float16:
        return ops.softmax(x, axis)
    e = np.exp(x - np.max(x, axis, keepdims=True))  # rounded at each step, as ONNX defines it
    return e / np.sum(e, axis, keepdims=True)


@in_single_precision
def _log_softmax(x: Any, axis: int) -> Any:
    """Keep the peak's 1 out of the sum: ONNX asks for log-probabilities as small as 1e-17."""
    x = x - stop_gradient(_REDUCTIONS["ReduceMax"](x, axis=axis, keepdims=True))
    ones = (x == 0).astype(x.dtype)
    rest, peaks = (np.sum(each, axis, keepdims=True) for each in (np.exp(x) - ones, ones))
    return x - np.log1p(rest + (peaks - 1))


def _hardmax(x: Any, axis: int) -> Any:
    places = np.expand_dims(np.arange(x.shape[axis]), tuple(range(1, x.ndim - axis % x.ndim)))
    return (np.argmax(x, axis, keepdims=True) == places).astype(x.dtype)


def _along_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *, axis=-1: function(x, axis)


def _from_axis_on(function: Callable[..., Any]) -> Callable[..., Any]:
    def flattened(x: Any, *, axis: int = 1) -> Any:
        axis = normalize_axis_index(axis, x.ndim)
        return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), -1).reshape(x.shape)

    return flattened


_SOFTMAXES = {"Softmax": _softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}
operators({name: _from_axis_on(f) for name, f in _SOFTMAXES.items()})
operators({name: _along_axis(f) for name, f in _SOFTMAXES.items()}, since=13)
