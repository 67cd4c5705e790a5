"""Differences, integrals, interpolation, polynomials and convolution of sampled data."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.graph.dim import larger
from ccvnn.primitives.windows import Slide, unfold
from ccvnn.trace.functions.arguments import (
    array,
    at,
    axes_of,
    inexact,
    length_of,
    positions,
    shape_of,
)
from ccvnn.trace.functions.shapes import at_least
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import is_weak, lift, result_type, wrap

MOST_TAPS = 32  # a longer filter is a product with windows, which keeps the program small


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative, but is {n}")
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [array(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = a[at(axis, slice(1, None))], a[at(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = inexact(f)
    axes = axes_of(axis, f.ndim)
    spacings = list(varargs or [1.0])
    if len(spacings) == 1 and not lift(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("gradient needs a spacing for each axis, and an edge_order of 1 or 2")
    slopes = [
        np.moveaxis(_slope(np.moveaxis(f, i, -1), spacing, edge_order), -1, i).astype(f.dtype)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Any, x: Any, edge_order: int) -> Any:
    """Differentiate along the last axis, by the parabola through each three samples."""
    n = f.shape[-1]
    if n <= edge_order or lift(x).shape not in ((), (n,)):
        raise ValueError(f"gradient cannot use {n} samples with spacings of shape {lift(x).shape}")

    def weighted(weights: tuple[Any, Any, Any], start: int, count: int) -> Any:
        a, b, c = (w * f[..., start + i : start + i + count] for i, w in enumerate(weights))
        return a + b + c

    if lift(x).ndim:
        steps = diff(inexact(x))
        g, h = steps[:-1], steps[1:]
        inner = weighted((-h / (g * (g + h)), (h - g) / (g * h), g / (h * (g + h))), 0, n - 2)
    else:
        steps, inner = [x] * 2, (f[..., 2:] - f[..., :-2]) / (2.0 * x)
    if edge_order == 1:
        first, last = diff(f[..., :2]) / steps[0], diff(f[..., -2:]) / steps[-1]
    else:
        first = weighted(_at_edge(steps[0], steps[1]), 0, 1)
        last = -weighted(_at_edge(steps[-1], steps[-2])[::-1], n - 3, 1)
    return np.concatenate([first, inner, last], -1)


def _at_edge(g: Any, h: Any) -> tuple[Any, Any, Any]:
    """Return the weights for the slope at the first of three samples that are `g` and `h` apart."""
    return -(2 * g + h) / (g * (g + h)), (g + h) / (g * h), -g / (h * (g + h))


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = array(y)
    own = normalize_axis_index(axis, y.ndim)
    if x is not None and lift(x).ndim == 1:
        dx = diff(x).reshape([-1 if i == own else 1 for i in range(y.ndim)])
    elif x is not None:
        dx = diff(x, axis=axis)
    return (dx * (y[at(own, slice(1, None))] + y[at(own, slice(-1))]) / 2.0).sum(axis)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (array(each).astype(np.float64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError(f"interp needs xp and fp of one length, not {xp.shape} and {fp.shape}")
    if x.size == 0:
        return x
    if not xp.size:
        raise ValueError("interp needs at least one sample")
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    result = fp[0]
    if xp.size > 1:
        i = np.clip(np.searchsorted(xp, x, "right") - 1, 0, xp.size - 2)
        (x0, x1), (f0, f1) = (xp[i], xp[i + 1]), (fp[i], fp[i + 1])
        slope = (f1 - f0) / (x1 - x0)
        result = np.where(x == x1, slope * (x - x1) + f1, slope * (x - x0) + f0)
        # Beside an infinity or a NaN, NumPy still gives a sample itself, or tries the other end.
        other = np.where((f0 == f1) & (x == x), f0, slope * (x - x1) + f1)
        other = np.where(x == x1, f1, np.where(x == x0, f0, other))
        result = np.where(np.isnan(result), other, result)
    result = np.where(x < xp[0], fp[0] if left is None else left, result)
    return np.where(x > xp[-1], fp[-1] if right is None else right, result)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = array(x)
    y = np.zeros_like(x)
    for coefficient in array(p):
        y = y * x + coefficient
    return y


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = array(x)
    if x.ndim != 1:
        raise ValueError(f"vander needs a vector, not an array of shape {x.shape}")
    powers = np.arange(len(x) if N is None else operator.index(N))
    return x.astype(np.promote_types(x.dtype, int))[:, None] ** powers[:: 1 if increasing else -1]


@implements(sliding_window_view)
def sliding_windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, widths = array(x), shape_of(window_shape)
    axes = range(x.ndim) if axis is None else shape_of(axis)
    pairs = [(normalize_axis_index(i, x.ndim), n) for i, n in zip(axes, widths, strict=True)]

    def windows(node: Node) -> Node:
        for i, width in pairs:
            count = node.shape[i] - width + 1
            if not 0 < count <= node.shape[i]:
                raise ValueError(f"a window of {width} does not fit an axis of {node.shape[i]}")
            shifts = [
                p.crop(node, p.along(node.shape, i, p.Span(k, 1, count))) for k in range(width)
            ]
            node = p.assemble.concatenate([p.reshape(y, (*y.shape, 1)) for y in shifts], node.ndim)
        return node

    return x.view_by(windows)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted((at_least(a, 1), at_least(v, 1)), key=np.size, reverse=True)
    taps = len(v)
    ends = {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}
    if a.ndim != 1 or v.ndim != 1 or not taps or mode not in ends:
        raise ValueError(f"cannot convolve shapes {a.shape} and {v.shape} with mode={mode!r}")
    v, (before, after) = v[::-1], ends[mode]
    if taps <= MOST_TAPS:
        count = a.shape[0] - taps + 1
        terms = [v[k] * a[k : k + count] for k in range(taps)]
        parts = [sum(terms[1:], terms[0])]
    else:
        parts = [_windows(a, taps) @ v]
    parts[:0] = [_overhanging(a[: taps - 1], v, before, 0)] if before else []
    parts += [_overhanging(a[1 - taps :], v, 0, after)] if after else []
    return np.concatenate(parts)


def _windows(x: Any, width: int) -> Any:
    return wrap(unfold(x.node, 0, [Slide(width)]))


def _overhanging(a: Any, v: Any, *ends: int) -> Any:
    """Slide `v` beyond an end. The padding is no part of a sum, even beside a tap that is NaN."""
    inside, a = (_windows(np.pad(x, ends), len(v)) for x in (np.ones_like(a, bool), a))
    products = np.where(inside, v, np.zeros((), v.dtype)) * a
    return products.sum(1, products.dtype)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = array(a), array(v)
    return convolve(a, v[::-1], mode) if a.size >= v.size else convolve(v, a[::-1], mode)[::-1]


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if (num := length_of(num)) < 0:
        raise ValueError(f"the number of samples cannot be negative, but is {num}")
    common = result_type(*[x if is_weak(x) else lift(x) for x in (start, stop)], 0.0)
    start, stop = np.broadcast_arrays(array(start).astype(common), array(stop).astype(common))
    steps = num - 1 if endpoint else num
    step = (stop - start) / larger(steps, 1)
    counts = positions(num).astype(common).reshape(num, *[1] * step.ndim)
    y = counts * step + start
    if endpoint:
        y = np.where(counts == larger(steps, 1), stop, y)
    if dtype is not None:
        y = (np.floor(y) if np.issubdtype(dtype, np.integer) else y).astype(dtype)
    y = np.moveaxis(y, 0, axis)
    return (y, step if steps > 0 else np.nan) if retstep else y


@implements(np.logspace)
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    if lift(base).ndim:
        raise TypeError("numpy.logspace cannot be traced with an array of bases")
    return np.power(base, linspace(start, stop, num, endpoint))
