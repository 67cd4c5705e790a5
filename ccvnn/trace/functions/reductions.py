"""Reductions and running totals, as functions and as the methods of ufuncs."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.functions.arguments import array, axes_of, exactly, in_single_precision
from ccvnn.trace.registry import FUNCTIONS, implements, name_of
from ccvnn.trace.symbol import Symbol, lift, node_of, wrap

_FOLDS: dict[np.ufunc, p.Reduction] = {
    np.add: p.reduce_sum,
    np.multiply: p.reduce_prod,
    np.maximum: p.reduce_max,
    np.minimum: p.reduce_min,
}
_RUNNING: dict[np.ufunc, Any] = {
    np.add: p.cumsum,
    **{getattr(np, name): op for name, op in p.running.items()},
}
_ON_BOOLS: dict[np.ufunc, np.ufunc] = {
    np.logical_and: np.minimum,
    np.logical_or: np.maximum,
    np.logical_xor: np.bitwise_xor,
}


def _operand(ufunc: np.ufunc, a: Any, dtype: Any, out: Any) -> Node:
    """Return an array in the dtype that NumPy would fold it in."""
    if dtype is None and out is not None:
        dtype = np.result_type(lift(a).dtype, out.dtype)
    return node_of(array(a), ufunc.reduce(np.zeros(1, lift(a).dtype), dtype=dtype).dtype)


def _fold(ufunc: np.ufunc, axes: tuple[int, ...], x: Node) -> Node:
    if ufunc in _FOLDS:
        return _FOLDS[ufunc](x, axes)
    for axis in sorted(axes, reverse=True):
        rest = x.shape[:axis] + x.shape[axis + 1 :]
        if not x.shape[axis]:
            x = p.broadcast(_neutral(ufunc, x), rest)
        elif isinstance(x.shape[axis], int):
            x = p.reshape(_halved(_RUNNING[ufunc].scalar_op, x, axis), rest)
        else:
            last = p.along(x.shape, axis, p.Span(x.shape[axis] - 1, 1, 1))
            x = p.reshape(p.crop(_RUNNING[ufunc](x, axis), last), rest)
    return x


def _halved(combine: Any, x: Node, axis: int) -> Node:
    """Fold an axis onto itself until one element is left. Every step runs over whole vectors."""
    spare = []
    while (n := x.shape[axis]) > 1:
        spans = p.Span(0, 1, n // 2), p.Span(n // 2, 1, n // 2), p.Span(n - 1, 1, 1)
        low, high, last = (p.crop(x, p.along(x.shape, axis, span)) for span in spans)
        spare += [last] * (n % 2)
        x = combine(low, high)
    return functools.reduce(combine, reversed(spare), x)


def _neutral(ufunc: np.ufunc, x: Node) -> Node:
    """Return the value that changes nothing when it joins a reduction of `x`."""
    if ufunc in (np.fmax, np.fmin):
        plain = np.maximum if ufunc is np.fmax else np.minimum
        return p.constant(np.nan, x.dtype) if x.dtype.kind == "f" else _neutral(plain, x)
    value = _FOLDS[ufunc].start(x) if ufunc in _FOLDS else ufunc.identity
    return p.constant(np.array(value).astype(x.dtype))


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """Trace ``ufunc.reduce``."""
    x = _operand(ufunc, a, dtype, out)
    # NumPy lets a scalar be reduced along the axis that it would have as a vector.
    shape, axes = x.shape, () if not x.shape and axis in (0, -1) else axes_of(axis, x.ndim)
    needs_elements = ufunc.identity is None and initial is None
    if needs_elements and (where is not True or not all(shape[i] for i in axes)):
        raise ValueError(
            f"{name_of(ufunc)} of {x.spec} may have no elements, so it needs `initial`"
        )
    if where is not True:
        if lift(where).dtype != bool:
            raise TypeError(f"`where` must be boolean, not {lift(where).dtype}")
        x = p.where(p.broadcast(node_of(where), shape), x, _neutral(ufunc, x))
    result = wrap(
        in_single_precision(functools.partial(_fold, _ON_BOOLS.get(ufunc, ufunc), axes), x)
    )
    if initial is not None:
        result = ufunc(wrap(node_of(initial, x.dtype)), result)
    kept = [1 if i in axes else n for i, n in enumerate(shape)]
    return exactly(p.reshape(result.node, kept) if keepdims else result, out)


def accumulate(ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    """Trace ``ufunc.accumulate``. Every step is rounded to the dtype, float16 too."""
    x = _operand(ufunc, a, dtype, out)
    running = _RUNNING[_ON_BOOLS.get(ufunc, ufunc)]
    return exactly(running(x, normalize_axis_index(axis, x.ndim)), out)


for _ufunc in (*_RUNNING, *_ON_BOOLS):
    FUNCTIONS[_ufunc, "reduce"] = functools.partial(reduce, _ufunc)
    FUNCTIONS[_ufunc, "accumulate"] = functools.partial(accumulate, _ufunc)


def _total(ufunc: np.ufunc) -> Any:
    def total(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
        return reduce(ufunc, a, axis, *args, **options)

    return total


def _extreme(ufunc: np.ufunc) -> Any:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _cumulative(ufunc: np.ufunc) -> Any:
    def cumulative(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if axis is None or not lift(a).ndim:
            a, axis = array(a).ravel(), axis or 0
        return accumulate(ufunc, a, axis, dtype, out)

    return cumulative


implements(np.sum, method="sum")(_total(np.add))
implements(np.prod, method="prod")(_total(np.multiply))
implements(np.max, np.amax, method="max")(_extreme(np.maximum))
implements(np.min, np.amin, method="min")(_extreme(np.minimum))
implements(np.any, method="any")(_extreme(np.logical_or))
implements(np.all, method="all")(_extreme(np.logical_and))
implements(np.cumsum, method="cumsum")(_cumulative(np.add))
implements(np.cumprod, method="cumprod")(_cumulative(np.multiply))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Symbol:
    a = array(a)
    return exactly(a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims), out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return array(a).astype(bool).sum(axis, keepdims=keepdims)
