"""Element-wise functions that are not ufuncs: choosing, clipping, rounding and comparing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.primitives.spans import is_concrete
from ccvnn.trace.functions.arguments import array, deliver, in_single_precision, inexact
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import is_weak, lift, node_of, result_type, wrap


def _operands(*values: Any) -> list[Any]:
    return [x if is_weak(x) else lift(x) for x in values]


@implements(np.where)
def where(condition: Any, *sides: Any) -> Any:
    if not sides:
        return np.nonzero(condition)
    a, b = _operands(*sides)
    dtype = result_type(a, b)
    return wrap(p.where(node_of(condition, bool), node_of(a, dtype), node_of(b, dtype)))


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if any(lift(condition).dtype != bool for condition in condlist):
        raise TypeError("select needs boolean conditions")
    dtype = result_type(*_operands(*choicelist, default))
    result = node_of(default, dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = p.where(node_of(condition), node_of(choice, dtype), result)
    return wrap(result)


@implements(np.clip, method="clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("clip takes a_min and a_max, or min and max, but not both")
    a, bounds = array(a), [a_min if min is None else min, a_max if max is None else max]
    dtype = result_type(a, *_operands(*[x for x in bounds if x is not None]))
    limits: Any = {"f": (-np.inf, np.inf), "b": (False, True)}.get(dtype.kind)
    if limits is None:
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
        # NumPy lets a Python integer lie beyond what the dtype holds.
        for i, inner in enumerate((np.maximum, np.minimum)):
            if is_weak(bounds[i]) and dtype.itemsize < 8:
                bounds[i] = inner(lift(bounds[i]), np.int64(limits[i]))
    low, high = (node_of(y if x is None else x, dtype) for x, y in zip(bounds, limits, strict=True))
    return deliver(in_single_precision(p.clip, node_of(a, dtype), low, high), out)


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a, scale = array(a), 10.0 ** abs(int(decimals))
    if a.dtype.kind in "iu" and decimals >= 0:
        return deliver(a, out)
    if decimals == 0:
        return np.rint(a, out=out)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(rounded.astype(a.dtype), out)


def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(array(x), out=out)


if "fix" in vars(np):  # which NumPy has deprecated
    implements(np.fix)(fix)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = result = array(x)
    if x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        values = [wrap(node_of(value, x.dtype)) for value in (nan, high, low)]
        result = select([np.isnan(x), x == np.inf, x == -np.inf], values, x)
    return deliver(result, None if copy or not x.shape else x)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return np.equal(array(x), np.inf, out=out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return np.equal(array(x), -np.inf, out=out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = _operands(a, b)
    b = b * 1.0 if is_weak(b) else inexact(b)
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = array(a1), array(a2)
    if a.shape != b.shape:
        if a.ndim == b.ndim and not is_concrete(a.shape + b.shape):
            raise TypeError(f"the shapes {a.shape} and {b.shape} are equal only at some sizes")
        return False
    return ((a == b) | np.isnan(a) & np.isnan(b) if equal_nan else a == b).all()


@implements(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    element, table = array(element), np.sort(array(test_elements), None)
    if not table.size:
        return np.full_like(element, invert, bool)
    found = table[np.minimum(np.searchsorted(table, element), table.size - 1)] == element
    return ~found if invert else found


@implements(np.sinc)
def sinc(x: Any) -> Any:
    y = np.pi * array(x)
    # Near 0 the quotient's derivatives cancel badly. The series is exact to rounding there.
    near, square, series = abs(y) < 0.1, y * y, 1
    for n in (11, 9, 7, 5, 3):
        series = 1 - square / (n * (n - 1)) * series
    far = where(near, 1, y)
    return where(near, series, np.sin(far) / far)
