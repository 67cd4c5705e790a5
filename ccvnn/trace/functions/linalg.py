"""`numpy.linalg`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.functions.arguments import array, axes_of, in_single_precision, inexact
from ccvnn.trace.functions.matrices import lower_triangle
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import node_of, wrap


class SlogdetResult(NamedTuple):
    """What ``slogdet`` returns."""

    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    """What ``eigh`` returns."""

    eigenvalues: Any
    eigenvectors: Any


def _square(a: Any) -> Any:
    a = inexact(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"expected square matrices, not an array of shape {a.shape}")
    if a.dtype == np.float16:
        raise TypeError("numpy.linalg does not take float16")
    return a


def _mirrored(a: Any) -> Node:
    """Return the symmetric matrix that LAPACK sees, since it only reads the lower triangle."""
    return node_of(np.where(lower_triangle(a.shape), a, a.mT))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), inexact(b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if b.ndim == 0 or b.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} are not aligned")
    stack, dtype = p.broadcast_shapes(a.shape[:-2], b.shape[:-2]), np.result_type(a.dtype, b.dtype)
    return wrap(p.solve(*[p.broadcast(node_of(x, dtype), stack + x.shape[-2:]) for x in (a, b)]))


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return wrap(p.inv(_square(a).node))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return wrap(p.det(_square(a).node))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*map(wrap, p.slogdet.results([_square(a).node])))


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    a = _square(a)
    return cholesky(a.mT).mT if upper else wrap(p.cholesky(_mirrored(a)))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    a = _square(a)
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    # LAPACK picks the eigenvectors' signs differently for each triangle.
    triangle = _mirrored(a if UPLO.upper() == "L" else a.mT)
    return EighResult(*map(wrap, p.eigh.results([triangle], UPLO.upper())))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    _square(array(a).astype(float))
    a, n = array(a), operator.index(n)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 0:
        return np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    if n == 1:
        return a
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    return functools.reduce(np.dot, map(array, arrays))


def _root(total: Any, order: Any) -> Any:
    """Return the root of a sum of powers. At 0 its slope is 0, and higher ones are NaN."""
    if order <= 0 or order == 1:
        return total ** (1 / order)
    corner = wrap(in_single_precision(p.magnitude, total.node))
    if order == 2:
        return corner
    return np.where(total == 0, corner if order > 1 else 0, total ** (1 / order))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = inexact(x)
    axes = axes_of(axis, x.ndim)
    if (ord is None and (axis is None or len(axes) < 3)) or (ord, len(axes)) in _EUCLIDEAN:
        return _root((x * x).sum(axes, keepdims=keepdims), 2)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(f"numpy.linalg.norm cannot be traced with ord={ord!r} on {len(axes)} axes")
    sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
    if ord > 0:
        return sums.max(axes, keepdims=keepdims, initial=0)
    return sums.min(axes, keepdims=keepdims)


_EUCLIDEAN = ((2, 1), ("fro", 2), ("f", 2))  # orders, each with its number of axes


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = inexact(x)
    if ord == np.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, x.dtype, keepdims=keepdims)
    powers = x * x if ord == 2 else abs(x) ** float(ord)
    return _root(powers.sum(axis, keepdims=keepdims), float(ord))
