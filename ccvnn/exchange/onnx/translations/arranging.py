"""Constants, views, assembly and indexing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.onnx.translations.arithmetic import widened
from ccvnn.exchange.onnx.translations.writer import UntranslatableError, Writer, translates
from ccvnn.graph import Dim, Node
from ccvnn.trace.functions.sorting import bisected


@translates("constant")
def constant(w: Writer, node: Node) -> Any:
    return w.name(p.constant.value(node))


@translates("size")
def size(w: Writer, node: Node) -> Any:
    return p.cast(w.stand_in(w("Squeeze", w.length(node.params.length)), (), np.int64), node.dtype)


@translates("result")
def result(w: Writer, node: Node) -> Any:
    return w.name(node.inputs[0])[node.params.number]


@translates("reshape")
def reshape(w: Writer, node: Node) -> Any:
    shape = list(node.shape)
    if sum(isinstance(n, Dim) for n in shape) == 1 and 0 not in shape:
        shape = [-1 if isinstance(n, Dim) else n for n in shape]
    literal = all(isinstance(n, int) and n for n in shape)
    return w("Reshape", *node.inputs, shape, **({} if literal else {"allowzero": 1}))


@translates("transpose")
def transpose(w: Writer, node: Node) -> Any:
    return w("Transpose", *node.inputs, perm=node.params.order)


@translates("broadcast")
def broadcast(w: Writer, node: Node) -> Any:
    return w("Expand", *node.inputs, node.shape)


def positions(w: Writer, span: p.Span) -> Node:
    """Return the positions in a span, as int64."""
    numbers = span.start, span.start + span.step * span.length, span.step
    return w.stand_in(w("Range", *[p.size(n, np.int64) for n in numbers]), [span.length], np.int64)


@translates("crop")
def crop(w: Writer, node: Node) -> Any:
    (x,), window = node.inputs, node.params.window
    cut = {i: span for i, span in enumerate(window) if span != p.Span(0, 1, x.shape[i])}
    if not cut:
        return x
    # A stop of -1 would count from the end. Counting all from the end of the axis avoids that.
    stops = [
        s.start + s.step * s.length - (x.shape[i] if s.step < 0 else 0) for i, s in cut.items()
    ]
    starts, steps = [s.start for s in cut.values()], [s.step for s in cut.values()]
    return w("Slice", x, starts, stops, list(cut), steps)


def _joining_axis(node: Node) -> int | None:
    """Return the axis along which an assembly merely joins its pieces, if it does."""
    for axis in range(node.ndim):
        joined = p.assemble.concatenate(node.inputs, axis)
        if (joined.shape, joined.params.windows) == (node.shape, node.params.windows):
            return axis
    return None


@translates("assemble")
def assemble(w: Writer, node: Node) -> Any:
    if (axis := _joining_axis(node)) is not None:
        return w("Concat", *node.inputs, axis=axis)
    (first, *pieces), (covered, *windows) = node.inputs, node.params.windows
    if covered != p.whole(node.shape):
        first, pieces, windows = p.full(node.shape, 0, node), list(node.inputs), [covered, *windows]
    is_filled = first.op is p.broadcast and first.inputs[0].size == 1
    if is_filled and len(pieces) == 1 and all(span.step == 1 for span in windows[0]):
        before = [span.start for span in windows[0]]
        after = [n - s.start - s.length for n, s in zip(node.shape, windows[0], strict=True)]
        return w("Pad", pieces[0], before + after, p.reshape(first.inputs[0], ()))
    flat = w.name(p.reshape(first, [node.size]))
    for piece, window in zip(pieces, windows, strict=True):
        places = p.constant(0)
        for n, span in zip(node.shape, window, strict=True):
            places = p.reshape(places, (*places.shape, 1)) * p.size(n, np.int64)
            places = places + positions(w, span)
        places, piece = (p.reshape(x, [piece.size]) for x in (places, piece))
        flat = w("ScatterElements", flat, places, piece)
    return p.reshape(w.stand_in(flat, [node.size], node.dtype), node.shape)


def _with(shape: Sequence[Any], axis: int, length: Any) -> tuple[Any, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


@translates("gather")
def gather(w: Writer, node: Node) -> Any:
    (table, indices), axis = node.inputs, node.params.axis
    if math.prod(_with(indices.shape, axis, 1)) == 1:
        return w("Gather", table, p.reshape(indices, [indices.size]), axis=axis)
    table = p.broadcast(table, _with(node.shape, axis, table.shape[axis]))
    return w("GatherElements", table, p.broadcast(indices, node.shape), axis=axis)


@translates("scatter_add", "scatter_max")
@widened
def scatter(w: Writer, node: Node) -> Any:
    values, indices = node.inputs
    axis, shape = node.params.axis, node.params.shape
    adds = node.op is p.scatter_add
    table = p.full(_with(values.shape, axis, shape[axis]), node.op.empty, node)
    indices, reduction = p.broadcast(indices, values.shape), "add" if adds else "max"
    name = w("ScatterElements", table, indices, values, axis=axis, reduction=reduction)
    shared = [i for i, n in enumerate(shape) if n != table.shape[i]]
    reduce = p.reduce_sum if adds else p.reduce_max
    return reduce(w.stand_in(name, table.shape, node.dtype), shared, keepdims=True)


@translates("put")
def put(w: Writer, node: Node) -> Any:
    (table, values, indices), axis = node.inputs, node.params.axis
    if indices.shape[axis] == 1:
        return w("ScatterElements", table, p.broadcast(indices, values.shape), values, axis=axis)
    # ONNX does not say which of two writes to one place wins.
    writers = p.last_writers(indices, axis, node.shape[axis])
    return p.where(writers < 0, table, p.gather(values, writers, axis))


@translates("argsort")
def argsort(w: Writer, node: Node) -> Any:
    (x,) = node.inputs
    keys = x if x.dtype.itemsize >= 4 and x.dtype.kind != "u" else p.cast(x, np.float64)
    if x.dtype == np.uint64:
        raise UntranslatableError("argsort of uint64")
    return w.several("TopK", 2, keys, [x.shape[-1]], largest=0)[1:]


@translates("sort")
def sort(w: Writer, node: Node) -> Any:
    (x,) = node.inputs
    return [p.gather(x, p.argsort.results([x], *node.params)[0], x.ndim - 1)]


@translates("searchsorted")
def searchsorted(w: Writer, node: Node) -> Any:
    tables, values = node.inputs
    if isinstance(tables.shape[-1], Dim):
        raise UntranslatableError("searchsorted in a table of free length")
    return [w.name(bisected(tables, values, *node.params))]
