"""Joining, splitting, repeating and padding."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ccvnn import primitives as p
from ccvnn.graph import Dim, Node
from ccvnn.graph.dim import smaller
from ccvnn.trace.functions.arguments import array, at, exactly, length_of, positions, shape_of
from ccvnn.trace.functions.shapes import at_least, atleast_3d, broadcast_to, expand_dims, shape
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import Symbol, is_weak, lift, node_of, result_type, wrap

MOST_RUNS = 8  # beyond this many slices, one gather makes the smaller program


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any],
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    arrays = [x if is_weak(x) else lift(x) for x in arrays]
    if dtype is None:
        dtype = result_type(*arrays) if out is None else out.dtype
    for x in arrays:
        own = result_type(x, np.empty((), dtype)) if is_weak(x) else x.dtype
        if not np.can_cast(own, dtype, casting):
            raise TypeError(
                f"cannot concatenate {own} as {np.dtype(dtype)} with casting={casting!r}"
            )
    pieces = [node_of(x, dtype) for x in arrays]
    if axis is None:
        pieces, axis = [p.reshape(x, (x.size,)) for x in pieces], 0
    axis = normalize_axis_index(axis, pieces[0].ndim)
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in pieces}) > 1:
        shapes = ", ".join(dict.fromkeys(str(x.shape) for x in pieces))
        raise ValueError(f"cannot concatenate shapes {shapes} along axis {axis}")
    return exactly(p.assemble.concatenate(pieces, axis), out)


@implements(np.stack)
def stack(
    arrays: Sequence[Any],
    axis: int = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if len(shapes := dict.fromkeys(map(shape, arrays))) > 1:
        raise ValueError(f"cannot stack arrays of shapes {', '.join(map(str, shapes))}")
    return concatenate(
        [expand_dims(x, axis) for x in arrays], axis, out, dtype=dtype, casting=casting
    )


@implements(np.hstack)
def hstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    arrays = [at_least(x, 1) for x in tup]
    return concatenate(arrays, min(arrays[0].ndim - 1, 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Sequence[Any], *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate([at_least(x, 2) for x in tup], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Sequence[Any]) -> Any:
    return concatenate([atleast_3d(x) for x in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(lift, tup)], 1)


@implements(np.block)
def block(arrays: Any) -> Any:
    def leaves(x: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(x, tuple):
            raise TypeError("block arranges its arrays by lists, not tuples")
        if isinstance(x, list):
            return [leaf for item in x for leaf in leaves(item, depth + 1)]
        return [(depth, lift(x).ndim)]

    def join(x: Any, depth: int) -> Any:
        return concatenate([join(y, depth - 1) for y in x], -depth) if depth else at_least(x, rank)

    depths, ranks = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("block needs lists that are nested to one depth")
    rank = max(depths + ranks)
    return wrap(join(arrays, depths[0]).node)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([array(arr), array(values)], axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    ary = array(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = list(indices_or_sections)
    elif (count := int(indices_or_sections)) > 0:
        each, longer = divmod(ary.shape[axis], count)
        cuts = [i * each + smaller(i, longer) for i in range(1, count)]
    else:
        raise ValueError(f"cannot split an array into {count} sections")
    return [ary[at(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"an axis of size {shape(ary)[axis]} has no {len(parts)} equal sections")
    return parts


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 1 if lift(ary).ndim > 1 else 0)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, axis, 0))


def _along(a: Any, axis: int | None) -> tuple[Any, int]:
    """Return an array and an axis of it. No axis means that of the flattened array."""
    a = array(a)
    return (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def _picked(x: Any, places: np.ndarray[Any, Any], axis: int) -> Any:
    """Take known positions along an axis, as slices if they fall into a few even runs."""
    runs: list[Node] = []
    rest = places
    while len(rest) and len(runs) < MOST_RUNS:
        steps = np.diff(rest)
        step = int(steps[0]) if len(steps) else 0
        length = 1 + int(np.argmax(np.append(steps != step, True)))
        if length == 2 and steps[1:2].tolist() == [1]:  # the second belongs to the run that follows
            step, length = 0, 1
        span = p.Span(int(rest[0]), step, length) if step else p.Span(int(rest[0]), 1, 1)
        run = p.crop(x.node, p.along(x.shape, axis, span))
        runs.append(p.broadcast(run, (*x.shape[:axis], length, *x.shape[axis + 1 :])))
        rest = rest[length:]
    if len(rest) or not runs:
        return np.take(x, places, axis)
    return wrap(p.assemble.concatenate(runs, axis))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = array(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    shifts = list(shift) if isinstance(shift, list | tuple) or np.ndim(shift) else [shift]
    for i, j in np.broadcast(range(len(shifts)), axes):
        n, by = a.shape[j], shifts[i]
        if isinstance(n, Dim) or (isinstance(by, Symbol | Dim) and n):
            a = np.take(a, (positions(n) - by) % n, j)
        elif n and (cut := -int(by) % n):
            a = concatenate([a[at(j, slice(cut, None))], a[at(j, slice(cut))]], j)
    return wrap(a.node)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = shape_of(reps)
    a = at_least(A, len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spaced = a.reshape([k for n in a.shape for k in (1, n)])
    tiled = broadcast_to(spaced, [k for pair in pairs for k in pair])
    return wrap(p.reshape(tiled.node, [count * n for count, n in pairs]))


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = _along(at_least(a, 1), axis)
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.ndim(repeats):
        return _picked(a, np.repeat(np.arange(n), np.asarray(repeats)), axis)
    count = length_of(repeats)
    repeated = broadcast_to(expand_dims(a, axis + 1), (*before, n, count, *after))
    return wrap(p.reshape(repeated.node, (*before, n * count, *after)))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    a, axis = _along(arr, axis)
    obj = np.asarray(obj) if isinstance(obj, Symbol) and obj.shape else obj
    obj = operator.index(obj) if isinstance(obj, Symbol) else obj
    return _picked(a, np.delete(np.arange(a.shape[axis]), obj), axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    a, axis = _along(arr, axis)
    n, values = a.shape[axis], at_least(wrap(node_of(values, a.dtype)), a.ndim)
    if np.ndim(obj):
        obj = np.asarray(obj)
    else:
        obj, values = operator.index(obj), np.moveaxis(values, 0, axis)
    count = values.shape[axis] if np.size(obj) == 1 else np.size(obj)
    values = broadcast_to(values, (*a.shape[:axis], count, *a.shape[axis + 1 :]))
    places = np.insert(np.arange(n), obj, np.arange(n, n + count))
    return _picked(concatenate([a, values], axis), places, axis)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    a = wrap(node_of(array))
    values = kwargs.pop("constant_values", 0) if mode == "constant" else None
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or kwargs:
        raise TypeError(f"numpy.pad cannot be traced with mode={mode!r} and options {list(kwargs)}")
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers that are not negative, not {pad_width}")
    for axis, pair in enumerate(np.broadcast_to(widths, (a.ndim, 2)).tolist()):
        if any(pair) and values is None:
            a = _extended(a, pair, mode, axis)
        elif any(pair):
            fill = broadcast_to(wrap(node_of(values, a.dtype)), (a.ndim, 2))
            before, after = (
                broadcast_to(fill[axis, side], (*a.shape[:axis], n, *a.shape[axis + 1 :]))
                for side, n in enumerate(pair)
            )
            a = concatenate([before, a, after], axis)
    return a


def _extended(a: Any, widths: list[int], mode: Any, axis: int) -> Any:
    """Pad one axis with copies of its own elements."""
    n: Any = a.shape[axis]
    if not n or isinstance(n, int):  # asking makes a free axis need an element
        return _picked(a, np.pad(np.arange(n), widths, mode), axis)
    i = positions(n + sum(widths)) - widths[0]
    if mode in ("reflect", "symmetric"):
        mirror = 2 * n - 1 - (mode == "reflect")
        i = i % np.maximum(mirror + (mode == "symmetric"), 1)
        i = np.minimum(i, mirror - i)
    return np.take(a, i, axis, mode="wrap" if mode == "wrap" else "clip")


@implements(np.meshgrid)
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        array(x).reshape([-1 if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(wrap(node_of(x)) for x in (lines if sparse else np.broadcast_arrays(*lines)))
