"""Slicing, gathering and scattering."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.exchange.onnx.operators.table import choose, operator
from ccvnn.graph import Dim
from ccvnn.graph.dim import is_surely_natural
from ccvnn.trace import Symbol, lift, wrap
from ccvnn.trace.functions.arguments import at

_TO_THE_END = 2**31 - 1  # exporters write this, or a larger bound, for "no bound"


def _sliced(x: Any, axis: int, start: Any, stop: Any, step: int) -> Any:
    length = x.shape[axis]
    if not any(isinstance(n, Dim) for n in (start, stop, length)):
        # Going backwards from before the start, ONNX takes the first element and Python none.
        return x[at(axis, slice(max(start, -length), stop, step))]
    if type(stop) is int and abs(stop) >= _TO_THE_END and (stop > 0) == (step > 0):
        stop = None
    if (
        (start, step, type(length)) == (0, 1, int)
        and isinstance(stop, Dim)
        and is_surely_natural(stop)
    ):
        # A table of positions, say. A clamped bound would no longer match the input's length.
        return np.take(lift(x), wrap(p.iota(stop)), axis)  # type: ignore[arg-type]
    return lift(x)[at(axis, slice(start, stop, step))]


@operator("Slice", static="starts ends axes steps", on_sizes=True)
def slice_(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        x = _sliced(x, normalize_axis_index(axis, x.ndim), *bounds)
    return x


@operator("Gather", on_sizes=True)
def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return np.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    pairs = enumerate(zip(x.shape, indices.shape, strict=True))
    window = tuple(slice(None if i == axis or n == m else m) for i, (n, m) in pairs)
    return np.take_along_axis(x[window], indices, axis)


def _grid(shape: tuple[int, ...], rank: int) -> list[Any]:
    """Return the positions along the leading axes of an array of some rank."""
    return [wrap(p.iota(n)).reshape(n, *[1] * (rank - 1 - i)) for i, n in enumerate(shape)]


@operator("GatherND")
def gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    batch = _grid(indices.shape[:batch_dims], indices.ndim - 1)
    return lift(x)[(*batch, *np.unstack(indices, axis=-1))]


def _scattered(x: Any, key: tuple[Any, ...], updates: Any, reduction: str) -> Any:
    result: Any = wrap(lift(x).node)
    if reduction == "none":
        result[key] = updates
    elif reduction == "add":
        np.add.at(result, key, updates)
    else:
        combine = choose("reduction", reduction, {"mul": np.prod, "max": np.max, "min": np.min})
        return _combined(result, key, lift(updates), combine)
    return result


def _combined(x: Any, key: tuple[Any, ...], updates: Symbol, combine: Any) -> Any:
    """Fold updates into their places by sorting them, then doubling the reach along each run."""
    places = math.prod(x.shape[: len(key)])
    target = wrap(p.iota(places)).reshape(x.shape[: len(key)])[key].ravel()
    if target.size == 0:
        return x
    order = np.argsort(target, kind="stable")
    target, rows = target[order], updates.reshape(target.size, -1)[order]
    for reach in 2 ** np.arange((target.size - 1).bit_length()):
        merged = combine(np.stack([rows[reach:], rows[:-reach]]), 0).astype(x.dtype)
        same = (target[reach:] == target[:-reach])[:, None]
        rows = np.concatenate([rows[:reach], np.where(same, merged, rows[reach:])])
    table = x.reshape(places, -1).copy()
    table[target] = combine(np.stack([table[target], rows]), 0)  # the last of a run wins
    return table.reshape(x.shape)


@operator("ScatterND")
def scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    return _scattered(x, tuple(np.unstack(indices, axis=-1)), updates, reduction)


@operator("ScatterElements")
def scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Any:
    key = _grid(indices.shape, indices.ndim)
    key[axis] = indices
    return _scattered(x, tuple(key), updates, reduction)


def reversed_within(x: Any, lengths: Any) -> Any:
    """Reverse the first `lengths` steps of each sequence in an array of [time, batch, ...]."""
    time = wrap(p.iota(x.shape[0]))[:, None]
    source = np.where(time < lengths, lengths - 1 - time, time)
    return np.take_along_axis(lift(x), source.reshape(source.shape + (1,) * (x.ndim - 2)), 0)


@operator("ReverseSequence")
def reverse_sequence(x: Any, lengths: Any, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    axes = time_axis, batch_axis
    return np.moveaxis(reversed_within(np.moveaxis(x, axes, (0, 1)), lengths), (0, 1), axes)
