"""Reductions, running totals and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.onnx.translations import windows
from ccvnn.exchange.onnx.translations.arithmetic import widened
from ccvnn.exchange.onnx.translations.writer import UntranslatableError, Writer, translates
from ccvnn.graph import Dim, Node

_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin", "prod": "ReduceProd"}


@translates(*_REDUCTIONS)
@widened
def reduce(w: Writer, node: Node) -> Any:
    if known := windows.pooling(w, node) or windows.depthwise(w, node):
        return known
    (x,), axes = node.inputs, node.params.axes
    name = w(_REDUCTIONS[node.op.name], x, axes, keepdims=0)
    if node.op in (p.reduce_max, p.reduce_min) and x.dtype.kind == "f":  # ONNX Runtime skips NaN
        return p.where(p.reduce_max(p.isnan(x), axes), np.nan, w.stand_in(name, *node.spec))
    return name


def _softmax_axis(e: Node, total: Node) -> int | None:
    """Return the axis along which ``e / total`` is ``exp(x - peak) / sum(exp(x - peak))``."""
    if e.op is not p.exp or e.inputs[0].op is not p.subtract or total.op is not p.reshape:
        return None
    (summed,), (x, peak) = total.inputs, e.inputs[0].inputs
    if summed.op is not p.reduce_sum or summed.inputs != (e,) or len(summed.params.axes) != 1:
        return None
    kept = p.reduce_sum(e, summed.params.axes, keepdims=True).shape
    return (
        summed.params.axes[0] if total.shape == peak.shape == kept and x.shape == e.shape else None
    )


@translates("divide")
@widened
def divide(w: Writer, node: Node) -> Any:
    axis = _softmax_axis(*node.inputs)
    if axis is None:
        return w("Div", *node.inputs)
    return w("Softmax", node.inputs[0].inputs[0].inputs[0], axis=axis)


@translates("cumsum")
@widened
def cumsum(w: Writer, node: Node) -> Any:
    return w("CumSum", *node.inputs, np.int64(node.params.axis))


@translates(*[op.name for op in p.running.values()])
def running(w: Writer, node: Node) -> Any:
    """Combine each element with the one before, then with the one two before, and so on."""
    (x,), axis = node.inputs, node.params.axis
    n = x.shape[axis]
    if isinstance(n, Dim):
        raise UntranslatableError(f"{node.op.scalar_op}.accumulate along a free axis")

    def part(start: int, length: int) -> Node:
        return p.crop(x, p.along(x.shape, axis, p.Span(start, 1, length)))

    for reach in (2**i for i in range((n - 1).bit_length())):
        combined = node.op.scalar_op(part(0, n - reach), part(reach, n - reach))
        x = p.assemble.concatenate([part(0, reach), combined], axis)
    return x


@translates("contract")
@widened
def contract(w: Writer, node: Node) -> Any:
    if node.inputs[0].size == 0:
        return p.full(node.shape, 0, node)
    if convolution := windows.convolution(w, node):
        return convolution
    a, b = node.inputs
    left, right, rank = node.params.left, node.params.right, node.params.rank
    extents = node.op.loops(node).extents
    batch = [i for i in range(rank) if i in left and i in right]
    rows, columns = (
        [i for i in own if i not in other] for own, other in [(left, right), (right, left)]
    )
    summed = [i for i in left if i >= rank]

    def arranged(x: Node, labels: Sequence[int], *groups: list[int]) -> Node:
        x = p.transpose(x, [labels.index(i) for group in groups for i in group])
        return p.reshape(x, [math.prod(extents[i] for i in group) for group in groups])

    lead = [[i] for i in batch]
    a = arranged(a, left, *lead, *([rows] if batch or not rows else [[i] for i in rows]), summed)
    b = arranged(b, right, *lead, summed, columns)
    product = w.stand_in(w("MatMul", a, b), (*a.shape[:-1], b.shape[-1]), node.dtype)
    labels = batch + rows + columns
    product = p.reshape(product, [extents[i] for i in labels])
    return p.transpose(product, [labels.index(i) for i in range(rank)])


@translates("det")
def det(w: Writer, node: Node) -> Any:
    (a,) = node.inputs
    if a.dtype != np.float64:
        return [w("Det", a)]
    if isinstance(a.shape[-1], Dim):
        raise UntranslatableError("det of float64 matrices of free size")
    return [w.name(_eliminated(a))]


def _eliminated(a: Node) -> Node:
    """Return determinants by elimination with pivoting, since ONNX Runtime's are only float32."""
    rows, columns = a.ndim - 2, a.ndim - 1

    def part(x: Node, axis: int, start: int, length: int) -> Node:
        return p.crop(x, p.along(x.shape, axis, p.Span(start, 1, length)))

    product = p.full((*a.shape[:-2], 1, 1), 1, a)
    for n in range(a.shape[-1], 0, -1):
        sizes, places = p.absolute(part(a, columns, 0, 1)), p.constant(np.arange(n)[:, None])
        is_largest = p.equal(sizes, p.reduce_max(sizes, [rows], keepdims=True))
        best = p.reduce_max(p.where(is_largest, places, 0), [rows], keepdims=True)
        pivot_row = p.gather(a, best, rows)
        pivot = part(pivot_row, columns, 0, 1)
        product = product * p.where(best > 0, -pivot, pivot)
        a = part(p.where(p.equal(places, best), part(a, rows, 0, 1), a), rows, 1, n - 1)
        factors = part(a, columns, 0, 1) / p.where(p.equal(pivot, 0), 1, pivot)
        a = part(a - factors * pivot_row, columns, 1, n - 1)
    return p.reshape(product, product.shape[:-2])
