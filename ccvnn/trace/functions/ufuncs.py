"""Ufuncs: NumPy's type promotion, and the primitive that stands for each."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.primitives import ufuncs as u
from ccvnn.trace.functions.arguments import array, deliver, in_single_precision
from ccvnn.trace.functions.masking import Masked
from ccvnn.trace.registry import FUNCTIONS, implements, name_of, untraceable
from ccvnn.trace.symbol import Symbol, is_weak, lift, node_of, on_known_values, type_of, wrap


def _power(x: Node, y: Node) -> Node:
    if y.dtype.kind == "i":
        message = "integers to negative integer powers are not allowed"
        y = p.where(p.ensure(y >= 0, ValueError, message), y, 0)
    return p.power(x, y)


def _float_power(x: Node, y: Node) -> Node:
    """Unlike ``power``, it has no short cut by which the power 0.5 is a square root."""
    if p.scalar_value(y) not in (None, 0.5):
        return p.power(x, y)
    is_root = p.equal(y, 0.5)
    x = p.where(is_root & p.equal(x, -np.inf), np.inf, x)
    return p.power(p.where(is_root, p.add(x, 0), x), y)  # the sum turns -0 into 0


def _logical(op: p.Elementwise) -> Callable[..., Node]:
    return lambda *operands: op(*[p.cast(x, bool) for x in operands])


def _bitwise(op: p.Elementwise, on_bools: p.Elementwise) -> Callable[..., Node]:
    return lambda *operands: (on_bools if operands[0].dtype == bool else op)(*operands)


def _reciprocal(x: Node) -> Node:
    return p.cast(1 / p.cast(x, x.dtype if x.dtype.kind == "f" else np.float64), x.dtype)


def _fraction(x: Node) -> Node:
    # The fraction is x - trunc(x), but with the sign of x even where it is zero.
    fraction = p.where(p.isinf(x), 0, p.subtract(x, u.trunc(x)))
    return p.where(u.signbit(x), -p.subtract(0, fraction), fraction)


def _mantissa(x: Node) -> Node:
    return u.ldexp(x, -p.exponent(x))


# Each takes nodes that already have the dtypes of the ufunc's loop. A tuple has one per result.
UFUNCS: dict[np.ufunc, Any] = {
    **{
        vars(np)[op.name]: op
        for op in p.Elementwise.registry.values()
        if isinstance(vars(op).get("reference"), np.ufunc) and op.reference is vars(np).get(op.name)
    },
    np.greater: lambda a, b: p.less(b, a),
    np.greater_equal: lambda a, b: p.less_equal(b, a),
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.fabs: p.absolute,
    np.radians: u.deg2rad,
    np.degrees: u.rad2deg,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: _float_power,
    np.logical_and: _logical(p.logical_and),
    np.logical_or: _logical(p.logical_or),
    np.logical_xor: _logical(u.logical_xor),
    np.logical_not: _logical(p.logical_not),
    np.bitwise_and: _bitwise(u.bitwise_and, p.logical_and),
    np.bitwise_or: _bitwise(u.bitwise_or, p.logical_or),
    np.invert: _bitwise(u.invert, p.logical_not),
    np.divmod: (u.floor_divide, u.remainder),
    np.modf: (_fraction, u.trunc),
    np.frexp: (_mantissa, p.exponent),
}
# By name, so that SciPy need not be imported.
SPECIAL: dict[str, p.Elementwise] = {
    "expit": p.sigmoid,
    **{name: op for name, op in p.Special.registry.items() if isinstance(op, p.Special)},
}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_BY_PRECISION = (np.nextafter, np.spacing)  # float32 cannot stand in for float16 in these


def _rule(ufunc: np.ufunc) -> Any:
    if ufunc in UFUNCS:
        return UFUNCS[ufunc]
    name = ufunc.__name__.lstrip("_")
    special = sys.modules.get("scipy.special")
    if special and name in SPECIAL and ufunc in (special.expit, SPECIAL[name].reference):
        return SPECIAL[name]
    return None


@implements(np.ufunc)
def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Trace a call of a ufunc, or of one of its methods."""
    for x in inputs:
        if isinstance(x, Masked):
            return x.__array_ufunc__(ufunc, method, *inputs, **options)
    if "out" in options and len(options["out"]) == 1:
        (options["out"],) = options["out"]
    if method == "__call__":
        if ufunc in FUNCTIONS:
            return FUNCTIONS[ufunc](*inputs, **options)
        if _rule(ufunc) is None:
            return on_known_values(ufunc, untraceable(ufunc), inputs, options)
        return call(ufunc, *inputs, **options)
    if method == "outer" and _rule(ufunc):
        a, b = map(array, inputs)
        return call(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, **options)
    if (ufunc, method) in FUNCTIONS:
        return FUNCTIONS[ufunc, method](*inputs, **options)
    error = untraceable((ufunc, method))
    if method == "at" and isinstance(inputs[0], Symbol):
        # `at` writes even to a read-only array, where nothing would see it.
        changed = on_known_values(np.copy, error, inputs[:1], {})
        on_known_values(functools.partial(ufunc.at, changed), error, inputs[1:], {})
        deliver(node_of(changed), inputs[0])
        return None
    return on_known_values(getattr(ufunc, method), error, inputs, options)


def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    **others: Any,
) -> Any:
    """Trace a plain call of an element-wise ufunc."""
    rule = _rule(ufunc)
    if others:
        raise TypeError(f"{name_of(ufunc)} cannot be traced with the argument {next(iter(others))}")
    inputs = tuple(x if is_weak(x) else lift(x) for x in inputs)
    dtypes = _resolve(ufunc, dtype, casting, *map(type_of, inputs))
    if ufunc in _COMPARISONS and dtypes[0].kind in "iuO":
        # NumPy compares a Python integer by its value, even one that the array could not hold.
        inputs = tuple(map(lift, inputs))
        dtypes = _resolve(ufunc, None, casting, *[x.dtype for x in inputs])
    nodes = [node_of(x, each) for x, each in zip(inputs, dtypes, strict=False)]

    def result(rule: Callable[..., Node], out: Any) -> Any:
        node = rule(*nodes) if ufunc in _BY_PRECISION else in_single_precision(rule, *nodes)
        if where is True:
            return deliver(node, out, casting)
        if lift(where).dtype != bool:
            raise TypeError(f"`where` must be boolean, not {lift(where).dtype}")
        if out is None:
            return wrap(p.where(node_of(where), node, 0))
        old = node_of(out)
        deliver(node, out, casting)
        return deliver(p.where(node_of(where), out.node, old), out)

    if ufunc.nout == 1:
        return result(rule, out)
    return tuple(map(result, rule, out or (None,) * ufunc.nout))


@functools.lru_cache(4096, typed=True)  # typed, because float == np.dtype(float)
def _resolve(ufunc: np.ufunc, dtype: Any, casting: Any, *types: Any) -> tuple[np.dtype[Any], ...]:
    """Return the dtypes of the loop that NumPy would run, the results' last."""
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    operands = (*types, *(None,) * ufunc.nout)
    return ufunc.resolve_dtypes(operands, signature=signature, casting=casting)
