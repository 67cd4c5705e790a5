"""Means, spreads and correlations, with the forms that skip NaNs."""

import math
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.trace.functions.arguments import array, axes_of, exactly, in_single_precision, inexact
from ccvnn.trace.functions.shapes import at_least
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import wrap


def _widened(a: Any, dtype: Any) -> tuple[Any, np.dtype[Any]]:
    """Return an array in the dtype to compute a mean in, and the dtype of the result."""
    a = inexact(a) if dtype is None else array(a).astype(dtype)
    if a.dtype.kind != "f":
        raise TypeError(f"a mean or a variance cannot be traced with dtype {a.dtype}")
    return a.astype(np.promote_types(a.dtype, np.float32)), a.dtype


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is not True:
        return np.broadcast_to(array(where), a.shape).sum(axis, keepdims=keepdims).astype(a.dtype)
    return wrap(p.size(math.prod(a.shape[i] for i in axes_of(axis, a.ndim)), a.dtype))


@implements(np.mean, method="mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a, dtype = _widened(a, dtype)
    result = a.sum(axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)
    return exactly(result.astype(dtype), out)


@implements(np.var, method="var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a, dtype = _widened(a, dtype)
    squares = np.square(a - mean(a, axis, keepdims=True, where=where))
    freedom = np.maximum(_count(a, axis, keepdims, where) - ddof, 0)
    return exactly((squares.sum(axis, keepdims=keepdims, where=where) / freedom).astype(dtype), out)


@implements(np.std, method="std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    variance = var(a, axis, dtype, None, *args, **options)
    return exactly(in_single_precision(p.magnitude, variance.node), out)


def _skipping_nans(function: Any) -> Any:
    def skipping(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
        return function(array(a), *args, where=~np.isnan(array(a)) & where, **options)

    return skipping


implements(np.nansum)(_skipping_nans(np.sum))
implements(np.nanprod)(_skipping_nans(np.prod))
implements(np.nanmean)(_skipping_nans(mean))


@implements(np.nanvar)
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    present = ~np.isnan(a)
    result = var(a, axis, dtype, None, ddof, keepdims, where=present)
    return np.where(present.sum(axis, keepdims=keepdims) > ddof, result, np.nan)


@implements(np.nanstd)
def nanstd(a: Any, *args: Any, **options: Any) -> Any:
    return wrap(in_single_precision(p.magnitude, nanvar(a, *args, **options).node))


def _extreme_number(ufunc: np.ufunc) -> Any:
    def extreme(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        a = array(a)
        if a.dtype.kind != "f":
            return ufunc.reduce(a, axis, out=out, keepdims=keepdims)
        missing, worst = np.isnan(a), -np.inf if ufunc is np.maximum else np.inf
        best = ufunc.reduce(np.where(missing, worst, a), axis, keepdims=keepdims)
        return exactly(np.where(missing.all(axis, keepdims=keepdims), np.nan, best), out)

    return extreme


implements(np.nanmax)(_extreme_number(np.maximum))
implements(np.nanmin)(_extreme_number(np.minimum))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = array(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        total = _count(inexact(a), axis, keepdims, True)
    else:
        weights, axes = array(weights), axes_of(axis, a.ndim)
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
                raise ValueError(f"weights of shape {weights.shape} do not fit axis={axis} of {a}")
            weights = weights.transpose(np.argsort(axes))
            weights = weights.reshape([n if i in axes else 1 for i, n in enumerate(a.shape)])
        weights = weights.astype(np.result_type(inexact(a).dtype, weights.dtype))
        total = weights.sum(axis, keepdims=keepdims)
        usable = p.ensure((total != 0).node, ZeroDivisionError, "the weights sum to zero")
        result = (a * weights).sum(axis, keepdims=keepdims) / np.where(wrap(usable), total, 1)
    return (result, np.broadcast_to(total, result.shape).copy()) if returned else result


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    def variables(x: Any) -> Any:
        x = array(x).astype(np.float64)
        if x.ndim > 2:
            raise ValueError(f"cov needs vectors or matrices, not an array of shape {x.shape}")
        return x.T if x.ndim == 2 and not rowvar else at_least(x, 2)

    x = variables(m)
    if y is not None and x.shape[0]:  # NumPy ignores `y` beside no variables
        x = np.concatenate([x, at_least(y, 2) if 0 < at_least(y, 2).shape[0] < 2 else variables(y)])
    x = x - x.mean(1, keepdims=True)
    freedom = _count(x, 1, False, True) - (int(not bias) if ddof is None else ddof)
    c = x @ x.T * (1 / np.maximum(freedom, 0))
    return c.squeeze()[()] if c.shape[0] < 2 else c


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diag(c))
    return np.clip(c / spread[:, None] / spread, -1, 1)
