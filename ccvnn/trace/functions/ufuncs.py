"""Ufuncs: NumPy's type promotion, and the primitive that stands for each."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.functions.arguments import deliver, in_single_precision
from ccvnn.trace.registry import FUNCTIONS, implements, name_of, untraceable
from ccvnn.trace.symbol import Symbol, is_weak, lift, node_of, result_type, type_of, wrap


def _power(x: Node, y: Node) -> Node:
    if y.dtype.kind == "i":
        message = "integers to negative integer powers are not allowed"
        y = p.where(p.ensure(y >= 0, ValueError, message), y, 0)
    return p.power(x, y)


# Each takes nodes that already have the dtypes of the ufunc's loop.
UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    **{
        op.reference: op
        for op in p.Elementwise.registry.values()
        if isinstance(getattr(op, "reference", None), np.ufunc) and op.kernel == op.name
    },
    np.greater: lambda a, b: p.less(b, a),
    np.greater_equal: lambda a, b: p.less_equal(b, a),
    np.positive: lambda x: x,
    np.power: _power,
}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


@implements(np.ufunc)
def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Trace a call of a ufunc, or of one of its methods."""
    if "out" in options and len(options["out"]) == 1:
        (options["out"],) = options["out"]
    if method != "__call__":
        if (ufunc, method) not in FUNCTIONS:
            raise TypeError(f"{name_of(ufunc)}.{method} cannot be traced yet")
        return FUNCTIONS[ufunc, method](*inputs, **options)
    if ufunc in FUNCTIONS:
        return FUNCTIONS[ufunc](*inputs, **options)
    if ufunc not in UFUNCS:
        raise untraceable(ufunc)
    return _call(ufunc, *inputs, **options)


def _call(ufunc: np.ufunc, *inputs: Any, out: Any = None, dtype: Any = None, **others: Any) -> Any:
    if others:
        raise TypeError(f"{name_of(ufunc)} cannot be traced with the argument {next(iter(others))}")
    inputs = tuple(x if is_weak(x) else lift(x) for x in inputs)
    dtypes = loop_dtypes(ufunc, tuple(map(type_of, inputs)), dtype)
    if ufunc in _COMPARISONS and dtypes[0].kind in "iu":
        # NumPy compares a Python integer by its value, even one that the array could not hold.
        inputs = tuple(lift(x) for x in inputs)
        dtypes = loop_dtypes(ufunc, tuple(x.dtype for x in inputs), None)
    nodes = [node_of(x, each) for x, each in zip(inputs, dtypes, strict=False)]
    return deliver(in_single_precision(UFUNCS[ufunc], *nodes), out)


@functools.lru_cache(4096, typed=True)
def _resolve(ufunc: np.ufunc, dtype: Any, *types: Any) -> tuple[np.dtype[Any], ...]:
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return ufunc.resolve_dtypes((*types, *(None,) * ufunc.nout), signature=signature)


def loop_dtypes(ufunc: np.ufunc, types: tuple[Any, ...], dtype: Any) -> tuple[np.dtype[Any], ...]:
    """Return the dtypes of the loop that NumPy would run, the results' last."""
    return _resolve(ufunc, dtype, *types)  # typed, because float == np.dtype(float)


@implements(np.where)
def where(condition: Any, *sides: Any) -> Symbol:
    if len(sides) != 2:
        raise TypeError(
            "numpy.where with one argument cannot be traced: its shape depends on the data"
        )
    sides = tuple(x if is_weak(x) else lift(x) for x in sides)
    dtype = result_type(*sides)
    return wrap(p.where(node_of(condition, bool), *[node_of(x, dtype) for x in sides]))
