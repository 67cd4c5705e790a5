"""Diagonals and triangles."""

import functools
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.graph.dim import larger, smaller
from ccvnn.trace.functions.arguments import array, axes_of, positions
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import Symbol, lift, wrap


def _diagonal_span(rows: int, columns: int, offset: int) -> p.Span:
    """Return where a diagonal lies in a flattened matrix."""
    row, column = max(-offset, 0), max(offset, 0)
    length = larger(smaller(rows - row, columns - column), 0)
    return p.Span(0, 1, 0) if length == 0 else p.Span(row * columns + column, columns + 1, length)


def diagonal_of(x: Node, offset: int, first: int, second: int) -> Node:
    """Return the diagonal of two axes as the last axis."""
    x = p.transpose(x, [*(i for i in range(x.ndim) if i not in (first, second)), first, second])
    *stack, rows, columns = x.shape
    x = p.reshape(x, (*stack, rows * columns))
    return p.crop(x, p.along(x.shape, len(stack), _diagonal_span(rows, columns, int(offset))))


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Symbol:
    a = lift(a)
    axes = axes_of((axis1, axis2), a.ndim)
    return a.view_by(lambda x: diagonal_of(x, offset, *axes))


@implements(np.trace, method="trace")
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Symbol:
    v = lift(v)
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not an array of shape {v.shape}")
    if v.ndim == 2:
        return diagonal(v, k)
    n = v.shape[0] + abs(int(k))
    flat = p.assemble.update(p.full((n * n,), 0, v.node), (_diagonal_span(n, n, int(k)),), v.node)
    return wrap(p.reshape(flat, (n, n)))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"an array of shape {a.shape} has no main diagonal")
    places, values = positions(functools.reduce(smaller, a.shape)), array(val).ravel()
    a[(places,) * a.ndim] = values if values.size == 1 else values[places % values.size]


def lower_triangle(shape: tuple[int, ...], k: int = 0) -> Any:
    """Return ``np.tri`` of bools for the last two axes of a shape, which may be free."""
    rows, columns = shape[-2:][0], shape[-1]
    return positions(rows)[:, None] + k >= positions(columns)


def _kept(m: Any, keep: Any) -> Any:
    return np.where(keep, m, np.zeros((), m.dtype))


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    m = array(m)
    return _kept(m, lower_triangle(m.shape, k))


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    m = array(m)
    return _kept(m, ~lower_triangle(m.shape, k - 1))


@implements(np.tril_indices_from)
def tril_indices_from(arr: Any, k: int = 0) -> Any:
    return np.tril_indices_from(np.broadcast_to(0, arr.shape), k)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Any, k: int = 0) -> Any:
    return np.triu_indices_from(np.broadcast_to(0, arr.shape), k)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    return np.diag_indices_from(np.broadcast_to(0, arr.shape))
