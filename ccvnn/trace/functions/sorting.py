"""Sorting, searching, ranking and counting."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.graph.dim import larger
from ccvnn.trace.functions.arguments import array, axes_of, exactly, inexact, positions
from ccvnn.trace.functions.shapes import at_least, moveaxis
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import is_weak, node_of, wrap

LONG_AXIS = 512


def _first_of(pick: Any) -> Any:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        a = array(a)
        if axis is None:
            return exactly(position(a.ravel(), 0).reshape((1,) * a.ndim * keepdims), out)
        axis = normalize_axis_index(axis, a.ndim)
        n = a.shape[axis]
        if isinstance(n, int) and n >= LONG_AXIS and axis == a.ndim - 1:
            return exactly(by_blocks(a).reshape(a.shape[:-1] + (1,) * keepdims)[()], out)
        # Places count in floats, which hold them exactly and have the faster kernels.
        dtype = np.float32 if isinstance(n, int) and n <= 2**24 else np.float64
        places = positions(n).astype(dtype).reshape(n, *[1] * (a.ndim - axis - 1))
        found = (a == pick(a, axis, keepdims=True)) | (a != a)
        first = array(np.where(found, places, np.inf)).min(axis, keepdims=keepdims)
        return exactly(first.astype(np.int64), out)

    def by_blocks(a: Any) -> Any:
        """Read the data once, for each block's extreme, and then search only one block."""
        n = a.shape[-1]
        width = 64 * math.ceil(n**0.5 / 64)
        blocks = a[..., : n - n % width].reshape(*a.shape[:-1], n // width, width)
        extremes = np.concatenate([pick(blocks, -1), pick(a[..., -width:], -1, keepdims=True)], -1)
        start = np.minimum(position(extremes, -1, keepdims=True) * width, n - width)
        return start + position(
            np.take_along_axis(a, start + np.arange(width), -1), -1, keepdims=True
        )

    return position


implements(np.argmax, method="argmax")(_first_of(np.max))
implements(np.argmin, method="argmin")(_first_of(np.min))


@implements(np.argsort, method="argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    np.argsort([], kind=kind, stable=stable)  # checks the options
    if axis is None:
        return argsort(array(a).ravel(), 0, kind, stable=stable)
    rows = node_of(moveaxis(at_least(a, 1), axis, -1))
    (order,) = p.argsort.results([rows], "stable" if stable else kind)
    return moveaxis(wrap(order), -1, axis)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    if axis is None:
        a, axis = array(a).ravel(), 0
    rows = moveaxis(array(a), axis, -1)
    return moveaxis(np.take_along_axis(rows, argsort(rows, -1, kind, stable=stable), -1), -1, axis)


@implements(method="sort")
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, int(axis), kind, stable=stable)


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    np.searchsorted([], 0, side)  # type: ignore[call-overload]  # checks the option
    a = array(a) if sorter is None else array(a)[sorter]
    if a.ndim != 1:
        raise ValueError(f"searchsorted needs a sorted vector, not an array of shape {a.shape}")
    if isinstance(a.size, int) and a.size:
        return wrap(bisected(a.node, node_of(v), side))
    return wrap(p.searchsorted.results([a.node, node_of(v)], side)[0])


def bisected(tables: Node, values: Node, side: str) -> Node:
    """Return `p.searchsorted` for a known length, without the branches that make a search slow."""
    tables, values = (
        p.cast(x, np.result_type(tables.dtype, values.dtype)) for x in (tables, values)
    )
    axis, length, is_real = tables.ndim - 1, tables.shape[-1], tables.dtype.kind == "f"
    rows = p.reshape(values, (*tables.shape[:-1], math.prod(values.shape[axis:])))
    start, left = p.full(rows.shape, 0, p.constant(0)), length
    while left:  # the answer is from `start` to `start + left`
        half = (left + 1) // 2
        later = p.along(tables.shape, axis, p.Span(half - 1, 1, length - half + 1))
        entry = p.gather(p.crop(tables, later), start, axis)
        precedes = entry <= rows if side == "right" else entry < rows
        if is_real:  # NaNs come last
            precedes |= p.not_equal(rows, rows) & (side == "right" or p.equal(entry, entry))
        start, left = p.where(precedes, start + half, start), left - half
    return p.reshape(start, values.shape)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = array(bins), "left" if right else "right"
    rising, falling = (bins[1:] >= bins[:-1]).all(), (bins[1:] <= bins[:-1]).all()
    monotonic = wrap(p.ensure((rising | falling).node, ValueError, "bins must be monotonic"))
    found = searchsorted(np.where(rising & monotonic, bins, bins[::-1]), x, side)
    return np.where(rising, found, bins.size - found)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = array(x)
    if x.ndim != 1 or x.dtype.kind == "f":
        raise TypeError(f"bincount needs a vector of integers, not {x.node.spec}")
    bins = node_of(x, np.int64)
    if x.is_known():
        minlength = len(np.bincount(np.asarray(x), minlength=minlength))
    elif not minlength:
        raise TypeError("numpy.bincount needs minlength, or its shape would depend on the data")
    message = f"a traced bincount needs integers from 0 to below minlength, which is {minlength}"
    fits = p.ensure((bins >= 0) & (bins < int(minlength)), ValueError, message)
    values = p.full(x.shape, 1, bins) if weights is None else node_of(weights, np.float64)
    if values.shape != x.shape:
        raise ValueError(f"bincount has {x.size} integers, but weights of shape {values.shape}")
    return wrap(p.scatter_add(values, p.where(fits, bins, 0), 0, (int(minlength),)))


def _ranked(a: Any, axis: Any) -> tuple[Any, list[int]]:
    """Return the axes merged into a sorted first one, and the shape that `keepdims` gives."""
    axes = axes_of(axis, a.ndim)
    moved = np.moveaxis(a, axes, range(len(axes)))
    merged = moved.reshape(np.size(a, axes), *moved.shape[len(axes) :])
    return sort(merged, 0), [1 if i in axes else n for i, n in enumerate(a.shape)]


@implements(np.median)
def median(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    ranked, kept = _ranked(inexact(a), axis)
    n = ranked.shape[0]
    result = ranked[(n - 1) // 2 : n // 2 + 1].mean(0)
    if n:
        result = np.where(np.isnan(ranked[-1]), ranked[-1], result)
    return exactly(result.reshape(kept) if keepdims else result, out)


@implements(np.quantile)
def quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    if method != "linear":
        raise TypeError(f"a quantile cannot be traced with method={method!r}, only 'linear'")
    ranked, kept = _ranked(inexact(a), axis)
    weak, q = is_weak(q), inexact(q)
    valid = wrap(p.ensure(((q >= 0) & (q <= 1)).node, ValueError, "a quantile is out of range"))
    place = np.where(valid, q, 0) * (ranked.shape[0] - 1)
    below = np.minimum(place.astype(np.int64), larger(ranked.shape[0] - 2, 0))
    low, high = ranked[below], ranked[np.minimum(below + 1, ranked.shape[0] - 1)]
    share = (place - below).astype(ranked.dtype if weak else q.dtype)
    share = share.reshape(q.shape + (1,) * (ranked.ndim - 1))
    result = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    result = np.where(np.isnan(ranked[-1]), np.nan, result)
    return result.reshape(*q.shape, *kept) if keepdims else result


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None, **options: Any) -> Any:
    return quantile(a, (q if is_weak(q) else array(q)) / 100, axis, **options)
