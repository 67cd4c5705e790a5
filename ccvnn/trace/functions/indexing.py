"""Reading and assigning by index: slices, integers and integer arrays."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.graph import Dim, Node, Shape
from ccvnn.graph.dim import count_steps, larger, smaller
from ccvnn.primitives.spans import is_concrete
from ccvnn.trace.functions.arguments import (
    at,
    deliver,
    exactly,
    in_single_precision,
    length_of,
    shape_of,
)
from ccvnn.trace.functions.masking import Masked, refuse
from ccvnn.trace.registry import FUNCTIONS, implements
from ccvnn.trace.symbol import (
    ArraySymbol,
    ScalarSymbol,
    Symbol,
    ZeroAxesSymbol,
    is_weak,
    lift,
    node_of,
    result_type,
    wrap,
)


class Selection(NamedTuple):
    """An index, split into a view and what integer arrays then pick from it.

    The arrays index `axes` of the view, and the shape they broadcast to goes in at `position`.
    """

    view: Any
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
            node = node_of(entry) if np.size(entry) != 0 else node_of(entry, np.int64)
            if node.dtype.kind in "iu":
                is_int = isinstance(entry, Symbol) and p.scalar_value(node) is not None
                entries.append(p.scalar_value(node) if is_int else _as_indices(node))
            elif node.dtype.kind == "f":
                raise IndexError(f"arrays used as indices must hold integers, not {node.dtype}")
            elif not node.shape or not lift(entry).is_known():
                refuse()
            else:
                found = np.nonzero(np.asarray(lift(entry)))
                entries += [_Mask(p.constant(i), n) for i, n in zip(found, node.shape, strict=True)]
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    dots = [i for i, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if used > x.ndim or len(dots) > 1:
        raise IndexError(f"too many indices, or ellipses, for an array of shape {x.shape}")
    # The ellipsis stays: even an empty one separates the integer arrays on either side of it.
    entries[dots[0] : dots[0]] = [slice(None)] * (x.ndim - used)
    return entries


def _as_indices(node: Node) -> Node:
    if node.dtype == np.uint64:  # one too large for int64 must stay out of range
        node = p.minimum(node, np.iinfo(np.int64).max)
    return p.cast(node, np.int64)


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
                span = p.Span(entry + n if entry < 0 else entry, 1, 1)
            window.append(span)
    adjacent = advanced and advanced[-1] - advanced[0] < len(advanced)
    view = x.window(tuple(window), tuple(shape))
    return Selection(view, axes, indices, axes[0] if adjacent else 0)


def _span(entry: slice, n: int) -> p.Span:
    start, stop = (None if x is None else length_of(x) for x in (entry.start, entry.stop))
    step = 1 if entry.step is None else operator.index(entry.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    if not any(isinstance(x, Dim) for x in (n, start, stop)):
        picked = range(n)[start:stop:step]
        return p.Span(picked.start, picked.step if len(picked) > 1 else 1, len(picked))
    # A bound is clamped only on the side where that changes the answer, which keeps lengths simple.
    if step > 0:
        first = 0 if start is None else larger(n + start, 0) if start < 0 else start
        end = n if stop is None else n + stop if stop < 0 else smaller(stop, n)
    else:
        first = n - 1 if start is None else n + start if start < 0 else smaller(start, n - 1)
        end = -1 if stop is None else larger(n + stop, -1) if stop < 0 else stop
    return p.Span(first, step, count_steps(first, end, step))


class _Table(NamedTuple):
    """A selection as one gather: the indexed axes are merged into the table's axis `axis`."""

    table: Node
    indices: Node
    axis: int
    order: list[int]  # how the view's axes were arranged before they were merged
    shape: Shape  # of what the selection gives


def _table(selection: Selection, view: Node) -> _Table:
    """Return the gather from `view`, which holds what the selection's view does."""
    _, axes, indices, position = selection
    try:
        picked = p.broadcast_shapes(*[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(f"shape mismatch among the indices: {error}") from None
    lengths = [view.shape[axis] for axis in axes]
    others = [axis for axis in range(view.ndim) if axis not in axes]
    order = others[:position] + axes + others[position:]
    before = [view.shape[axis] for axis in others[:position]]
    after = [view.shape[axis] for axis in others[position:]]
    table = p.reshape(p.transpose(view, order), [*before, math.prod(lengths), *after])
    flat = _merged(indices, lengths, (*[1] * len(before), math.prod(picked), *[1] * len(after)))
    return _Table(table, flat, position, order, (*before, *picked, *after))


def _merged(indices: list[Node], lengths: list[int], shape: Shape) -> Node:
    """Return, in the given shape, the indices into the one axis that several are merged into."""
    if is_concrete(tuple(lengths)) and all(x.op is p.constant for x in indices):
        known = [p.constant.value(x) for x in indices]
        if all(lengths) and all(
            ((-n <= i) & (i < n)).all() for i, n in zip(known, lengths, strict=True)
        ):
            return p.constant(
                np.reshape(np.ravel_multi_index(known, lengths, "wrap"), shape), np.int64
            )
    if len(indices) == 1 and lengths[0] != 0:
        return p.reshape(indices[0], shape)
    flat = p.constant(0)
    for index, n in zip(indices, lengths, strict=True):
        flat = flat * p.size(n, np.int64) + _wrapped(index, n)
    return p.reshape(flat, shape)


def _wrapped(index: Node, n: int) -> Node:
    """Check an index against its own axis, before it is merged with others."""
    if n == 0 and index.size != 0:
        raise IndexError("cannot index into an axis of size 0")
    length = p.size(n, np.int64)
    message = f"an index is out of bounds for an axis of size {n}"
    inside = p.ensure((index >= -length) & (index < length), IndexError, message)
    return p.where(inside, p.where(index < 0, index + length, index), 0)


def _in_two_steps(x: Symbol, key: Any, selection: Selection) -> tuple[Any, Any] | None:
    """Split ``[i, a:b]`` into ``[i, :][a:b]``, if a row is less to copy than the columns are."""
    view, axes, indices, _ = selection
    if not axes or any(index.shape for index in indices) or not is_concrete(x.shape + view.shape):
        return None
    if not x.size / max(1, math.prod(view.shape[axis] for axis in axes)) < view.size < x.size:
        return None
    kept = [each for each in key if each is None or each is Ellipsis or isinstance(each, slice)]
    rows = tuple(slice(None) if isinstance(each, slice) else each for each in key)
    return rows, tuple(slice(None) if each is None else each for each in kept)


def _from_the_whole(x: Symbol, key: Any) -> tuple[ArraySymbol, tuple[Any, ...]] | None:
    """Return ``a`` and ``(i, j)`` for ``a[i][j]`` or ``a[i, j]``, if those are integers."""
    entries = key if isinstance(key, tuple) else (key,)
    if not isinstance(x, ArraySymbol) or len(entries) > x.ndim:
        return None
    for each in entries:
        if not (each.dtype.kind in "iu" if type(each) is ScalarSymbol else type(each) is int):
            return None
    if x.row_of:
        return x.row_of[0], (*x.row_of[1], *entries)
    return None if x.is_view else (x, entries)


def _skipping_rows(x: Symbol, key: Any) -> tuple[Any, Any]:
    """Turn ``a[i][j]`` into ``a[i, j]`` if an index is traced, which would copy the row."""
    whole = _from_the_whole(x, key)
    return whole if whole and any(type(each) is ScalarSymbol for each in whole[1]) else (x, key)


@implements(method="getitem")
def getitem(x: Symbol, key: Any) -> Any:
    result = _item(*_skipping_rows(x, key))
    if isinstance(result, ArraySymbol) and (whole := _from_the_whole(x, key)):
        result.row_of = whole
    return result


def _item(x: Symbol, key: Any) -> Any:
    if _is_traced_mask(key) and key.ndim and not key.is_known():
        return Masked.select(x, key)
    selection = _select(x, key)
    if steps := _in_two_steps(x, key, selection):
        return getitem(getitem(x, steps[0]), steps[1])
    # With an ellipsis, even one element is a view.
    entries = key if isinstance(key, tuple) else [key]
    has_ellipsis = any(each is Ellipsis for each in entries)
    # An array gives a copy, even if it has no axes.
    is_copy = any(isinstance(each, np.ndarray | ArraySymbol | ZeroAxesSymbol) for each in entries)
    if not selection.axes:
        if is_copy:
            return wrap(selection.view.node)
        return selection.view if has_ellipsis else selection.view.as_item()

    def read(view: Node) -> Node:
        table, indices, axis, _, shape = _table(selection, view)
        return p.reshape(p.gather(table, indices, axis), shape)

    if is_copy or any(index.shape for index in selection.indices):
        return wrap(read(selection.view.node))
    # Traced integers give a view, as plain ones do.
    view = selection.view.view_by(read, functools.partial(_assigned, selection))
    return view if has_ellipsis else view.as_item()


def _values(value: Any, shape: Shape, dtype: np.dtype[Any]) -> Node:
    """Return an assigned value at full size. NumPy lets it have spare leading axes of length 1."""
    node = node_of(value, dtype)
    spare = max(0, node.ndim - len(shape))
    if all(n == 1 for n in node.shape[:spare]):
        node = p.reshape(node, node.shape[spare:])
    return p.broadcast(node, shape)


def _unmerged(table: _Table, contents: Node, shape: Shape) -> Node:
    """Return new contents for a table in the shape of the view that it was made from."""
    arranged = p.reshape(contents, [shape[axis] for axis in table.order])
    return p.transpose(arranged, [table.order.index(i) for i in range(arranged.ndim)])


def _assigned(selection: Selection, view: Node, value: Any) -> Node:
    table = old, indices, axis, _, shape = _table(selection, view)
    value = wrap(value) if isinstance(value, Node) else value
    values = p.reshape(_values(value, shape, view.dtype), _spread(table))
    return _unmerged(table, p.put(old, values, indices, axis), view.shape)


def _spread(table: _Table) -> Shape:
    """Return the shape of the table, with an entry for each index along its axis."""
    shape, axis = table.table.shape, table.axis
    return (*shape[:axis], table.indices.shape[axis], *shape[axis + 1 :])


@implements(method="setitem")
def setitem(x: ArraySymbol, key: Any, value: Any) -> None:
    if isinstance(value, Masked) and _is_traced_mask(key):
        value.assign_to(x, key)
        return
    x, key = _skipping_rows(x, key)
    entries = key if isinstance(key, tuple) else (key,)
    masks = [i for i, each in enumerate(entries) if _is_traced_mask(each)]
    arrays = [each for each in entries if isinstance(each, Symbol | np.ndarray | list | tuple)]
    if len(arrays) == 1 and masks and lift(value).size == 1:
        _fill_under_mask(x, entries, masks[0], value)
        return
    selection = _select(x, key)
    view = selection.view
    if steps := _in_two_steps(x, key, selection):
        setitem(getitem(x, steps[0]), steps[1], value)
    elif selection.axes:
        view.assign(_assigned(selection, view.node, value))
    else:
        view.assign(_values(value, view.shape, x.dtype))


def _is_traced_mask(entry: Any) -> bool:
    return isinstance(entry, Symbol) and entry.dtype == bool


def _fill_under_mask(x: ArraySymbol, entries: tuple[Any, ...], i: int, value: Any) -> None:
    """Assign one value at a key that has a mask as entry `i`. No shape depends on the mask."""
    mask: Any = entries[i]
    spanned = (*entries[:i], *[slice(None)] * mask.ndim, *entries[i + 1 :])
    view = _select(x, spanned).view
    if any(entry is Ellipsis for entry in entries[:i]):
        after = sum(entry is None or isinstance(entry, slice) for entry in entries[i + 1 :])
    else:
        after = view.ndim - mask.ndim - sum(e is None or isinstance(e, slice) for e in entries[:i])
    if view.shape[view.ndim - after - mask.ndim : view.ndim - after] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} meets an array of shape {x.shape}")
    chosen = p.reshape(mask.node, mask.shape + (1,) * after)
    view.assign(p.where(chosen, _values(value, (), x.dtype), view.node))


def add_at(a: Any, indices: Any, b: Any) -> None:
    """Trace ``np.add.at``."""
    if not isinstance(a, ArraySymbol):
        deliver(node_of(b), a)  # raises
    if not np.can_cast(result_type(a, b), a.dtype, "same_kind"):
        raise TypeError(f"cannot add values of dtype {lift(b).dtype} into an array of {a.dtype}")
    selection = _select(a, indices)
    view = selection.view
    if not selection.axes:
        view += b
        return
    table = _table(selection, view.node)
    values = p.reshape(_values(b, table.shape, a.dtype), _spread(table))

    def added(old: Node, values: Node) -> Node:
        return old + p.scatter_add(values, table.indices, table.axis, old.shape)

    view.assign(_unmerged(table, in_single_precision(added, table.table, values), view.shape))


FUNCTIONS[np.add, "at"] = add_at
FUNCTIONS[np.subtract, "at"] = lambda a, indices, b: add_at(
    a, indices, -(b if is_weak(b) else lift(b))
)


@implements(np.take, method="take")
def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Symbol:
    a = lift(a)
    if axis is None:
        a, axis = wrap(p.reshape(a.node, (a.size,))), 0
    axis, indices = normalize_axis_index(axis, a.ndim), _integers(indices)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = indices.clip(0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return exactly(getitem(a, at(axis, indices)), out)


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
    return wrap(_as_indices(indices.node))


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    lines = [np.nonzero(x)[0] if lift(x).dtype == bool else x for x in args]
    if any(lift(x).ndim != 1 for x in lines):
        raise ValueError("ix_ needs vectors of indices")
    axes = range(len(args))
    return tuple(lift(lines[i]).reshape([-1 if j == i else 1 for j in axes]) for i in axes)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    flat, shape = _integers(indices), shape_of(shape)
    inside = ((flat >= 0) & (flat < math.prod(shape))).node
    message = f"an index is out of bounds for an array of shape {shape}"
    flat = wrap(p.where(p.ensure(inside, ValueError, message), flat.node, 0))
    return tuple(flat // math.prod(shape[i + 1 :]) % n for i, n in enumerate(shape))
