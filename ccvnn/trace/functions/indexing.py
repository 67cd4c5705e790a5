"""Reading and assigning by index: slices, integers and integer arrays."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.graph import Node, Shape
from ccvnn.trace.functions.arguments import deliver, in_single_precision
from ccvnn.trace.registry import FUNCTIONS, implements
from ccvnn.trace.symbol import ArraySymbol, Symbol, lift, node_of, result_type, wrap


class Selection(NamedTuple):
    """An index, split into a view and what integer arrays then pick from it.

    The arrays index `axes` of the view, and the shape they broadcast to goes in at `position`.
    """

    view: Node
    axes: list[int]
    indices: list[Node]
    position: int


class _Mask(NamedTuple):
    """Where one axis of a constant boolean mask is true, and that axis's length."""

    positions: Node
    length: int


def _entries(x: Symbol, key: Any) -> list[Any]:
    """Return an index as None, Ellipsis, slices, ints and int64 nodes."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is Ellipsis or isinstance(entry, slice):
            entries.append(entry)
        elif isinstance(entry, int | np.integer) and not isinstance(entry, bool):
            entries.append(int(entry))
        else:
            node = node_of(entry) if np.size(entry) else node_of(entry, np.int64)
            if node.dtype.kind in "iu":
                entries.append(p.cast(node, np.int64))
            elif node.dtype.kind == "f":
                raise IndexError(f"arrays used as indices must hold integers, not {node.dtype}")
            elif isinstance(entry, Symbol) or not node.shape:
                raise TypeError(
                    "indexing by a traced boolean mask cannot be traced: the shape of the result "
                    "depends on the data. Use np.where(mask, x, 0) instead"
                )
            else:
                found = np.nonzero(entry)
                entries += [_Mask(p.constant(i), n) for i, n in zip(found, node.shape, strict=True)]
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    dots = [i for i, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if used > x.ndim or len(dots) > 1:
        raise IndexError(f"too many indices, or ellipses, for an array of shape {x.shape}")
    # The ellipsis stays: even an empty one separates the integer arrays on either side of it.
    entries[dots[0] : dots[0]] = [slice(None)] * (x.ndim - used)
    return entries


def _select(x: Symbol, key: Any) -> Selection:
    entries = _entries(x, key)
    window: list[p.Span] = []
    shape: list[int] = []
    axes, indices, advanced = [], [], []
    has_arrays = any(isinstance(entry, Node | _Mask) for entry in entries)
    for i, entry in enumerate(entries):
        if entry is None:
            shape.append(1)
        elif entry is not Ellipsis:
            n = x.shape[len(window)]
            span = p.Span(0, 1, n)
            if isinstance(entry, _Mask):
                if entry.length != n:
                    raise IndexError(f"a mask of length {entry.length} meets an axis of size {n}")
                entry = entry.positions
            if isinstance(entry, int) and not -n <= entry < n:
                raise IndexError(
                    f"index {entry} is out of bounds for axis {len(window)} with size {n}"
                )
            if isinstance(entry, slice):
                span = span if entry == slice(None) else _span(entry, n)
                shape.append(span.length)
            elif has_arrays:
                advanced.append(i)
                axes.append(len(shape))
                indices.append(entry if isinstance(entry, Node) else p.constant(entry))
                shape.append(n)
            else:
                span = p.Span(entry % n, 1, 1)
            window.append(span)
    adjacent = advanced and advanced[-1] - advanced[0] < len(advanced)
    view = p.reshape(p.crop(x.node, tuple(window)), shape)
    return Selection(view, axes, indices, axes[0] if adjacent else 0)


def _span(entry: slice, n: int) -> p.Span:
    for bound in (entry.start, entry.stop, entry.step):
        if bound is not None:
            operator.index(bound)  # a symbol explains itself here
    picked = range(n)[entry]
    return p.Span(picked.start, picked.step if len(picked) > 1 else 1, len(picked))


class _Table(NamedTuple):
    """A selection as one gather: the indexed axes are merged into the table's axis `axis`."""

    table: Node
    indices: Node
    axis: int
    order: list[int]  # how the view's axes were arranged before they were merged
    shape: Shape  # of what the selection gives


def _table(selection: Selection) -> _Table:
    view, axes, indices, position = selection
    try:
        picked = p.broadcast_shapes(*[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(f"shape mismatch among the indices: {error}") from None
    lengths = [view.shape[axis] for axis in axes]
    flat = indices[0] if len(axes) == 1 and lengths[0] != 0 else p.constant(0)
    if flat is not indices[0]:
        for index, n in zip(indices, lengths, strict=True):
            flat = flat * n + _wrapped(index, n)
    others = [axis for axis in range(view.ndim) if axis not in axes]
    order = others[:position] + axes + others[position:]
    before = [view.shape[axis] for axis in others[:position]]
    after = [view.shape[axis] for axis in others[position:]]
    table = p.reshape(p.transpose(view, order), [*before, math.prod(lengths), *after])
    flat = p.reshape(flat, [*[1] * len(before), flat.size, *[1] * len(after)])
    return _Table(table, flat, position, order, (*before, *picked, *after))


def _wrapped(index: Node, n: int) -> Node:
    """Check an index against its own axis, before it is merged with others."""
    if n == 0 and index.size != 0:
        raise IndexError("cannot index into an axis of size 0")
    length = p.size(n, np.int64)
    message = f"an index is out of bounds for an axis of size {n}"
    inside = p.ensure((index >= -length) & (index < length), IndexError, message)
    return p.where(inside, p.where(index < 0, index + length, index), 0)


@implements(method="getitem")
def getitem(x: Symbol, key: Any) -> Symbol:
    selection = _select(x, key)
    if not selection.axes:
        return x.view_as(selection.view)
    table, indices, axis, _, shape = _table(selection)
    result = wrap(p.reshape(p.gather(table, indices, axis), shape))
    # A traced integer might stand for a plain one, for which NumPy gives a view.
    return result if any(index.shape for index in selection.indices) else x.view_as(result.node)


def _values(value: Any, shape: Shape, dtype: np.dtype[Any]) -> Node:
    """Return an assigned value at full size. NumPy lets it have spare leading axes of length 1."""
    node = node_of(value, dtype)
    spare = max(0, node.ndim - len(shape))
    if all(n == 1 for n in node.shape[:spare]):
        node = p.reshape(node, node.shape[spare:])
    return p.broadcast(node, shape)


def _store(x: ArraySymbol, selection: Selection, table: _Table, contents: Node) -> None:
    arranged = p.reshape(contents, [selection.view.shape[axis] for axis in table.order])
    view = p.transpose(arranged, [table.order.index(i) for i in range(arranged.ndim)])
    x.assign(view, selection.view)


def _spread(table: _Table) -> Shape:
    """Return the shape of the table, with an entry for each index along its axis."""
    shape, axis = table.table.shape, table.axis
    return (*shape[:axis], table.indices.shape[axis], *shape[axis + 1 :])


@implements(method="setitem")
def setitem(x: ArraySymbol, key: Any, value: Any) -> None:
    if isinstance(key, Symbol) and key.dtype == bool and lift(value).size == 1:
        if key.shape != x.shape[: key.ndim]:
            raise IndexError(f"a mask of shape {key.shape} meets an array of shape {x.shape}")
        mask = p.reshape(key.node, key.shape + (1,) * (x.ndim - key.ndim))
        x.assign(p.where(mask, _values(value, (), x.dtype), x.node))
        return
    selection = _select(x, key)
    if not selection.axes:
        x.assign(_values(value, selection.view.shape, x.dtype), selection.view)
        return
    # Where an index repeats the last write wins, so find the writer of each place and gather.
    table = _table(selection)
    old, indices, axis, _, shape = table
    values = p.reshape(_values(value, shape, x.dtype), _spread(table))
    if indices.size != 0:
        places = tuple(n if i == axis else 1 for i, n in enumerate(old.shape))
        writes = p.reshape(p.iota(indices.size), indices.shape)
        writer = p.scatter_max(writes, indices, axis, places)
        _store(x, selection, table, p.where(writer < 0, old, p.gather(values, writer, axis)))


def add_at(a: Any, indices: Any, b: Any) -> None:
    """Trace ``np.add.at``."""
    if not isinstance(a, ArraySymbol):
        deliver(node_of(b), a)  # raises
    selection = _select(a, indices)
    if not selection.axes:
        a[indices] += b
        return
    table = _table(selection)
    if not np.can_cast(result_type(a, b), a.dtype, "same_kind"):
        raise TypeError(f"cannot add values of dtype {lift(b).dtype} into an array of {a.dtype}")
    values = p.reshape(_values(b, table.shape, a.dtype), _spread(table))

    def added(old: Node, values: Node) -> Node:
        return p.add(old, p.scatter_add(values, table.indices, table.axis, old.shape))

    _store(a, selection, table, in_single_precision(added, table.table, values))


FUNCTIONS[np.add, "at"] = add_at


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: int | None = None, out: Any = None) -> Symbol:
    a = lift(a)
    if axis is None:
        a, axis = wrap(p.reshape(a.node, (a.size,))), 0
    key = (slice(None),) * normalize_axis_index(axis, a.ndim) + (_integers(indices),)
    return deliver(getitem(a, key).node, out)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Symbol:
    table, picks = node_of(arr), _integers(indices).node
    if axis is None:
        table, axis = p.reshape(table, (table.size,)), 0
    if table.ndim != picks.ndim:
        raise ValueError(f"indices of shape {picks.shape} need the rank of shape {table.shape}")
    axis = normalize_axis_index(axis, table.ndim)
    return wrap(p.gather(table, picks if table.shape[axis] != 0 else _wrapped(picks, 0), axis))


def _integers(indices: Any) -> Symbol:
    indices = lift(indices)
    if indices.dtype.kind == "f" and indices.size != 0:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    return wrap(p.cast(indices.node, np.int64))
