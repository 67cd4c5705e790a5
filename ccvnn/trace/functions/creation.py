"""New arrays that are like others, copies, conversions, and questions about types."""

from typing import Any

import numpy as np

from ccvnn.trace.functions.arguments import array
from ccvnn.trace.functions.shapes import broadcast_to
from ccvnn.trace.registry import METHODS, implements
from ccvnn.trace.symbol import Symbol, is_weak, lift, node_of, type_of, wrap


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Symbol:
    a = lift(a)
    value = wrap(node_of(fill_value, a.dtype if dtype is None else dtype))
    return wrap(broadcast_to(value, a.shape if shape is None else shape).node, dense=a.dense)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Symbol:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Symbol:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Symbol:
    return wrap(node_of(a), dense=order == "C" or (order == "K" and lift(a).dense))


@implements(method="copy")
def copy_method(a: Symbol, order: str = "C") -> Symbol:
    return copy(a, order)


@implements(np.astype, method="astype")
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Symbol:
    x = array(x)
    return x if not copy and x.dtype == dtype else wrap(node_of(x, np.dtype(dtype)), dense=x.dense)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(np.empty((), dst.dtype), _example(src), casting)
    dst[...] = src if where is True else np.where(where, wrap(node_of(src, dst.dtype)), dst)


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    a[...] = wrap(node_of(value, a.dtype)).reshape(())


@implements(np.real, method="conj")
def real(val: Any) -> Any:
    return val


@implements(np.imag)
def imag(val: Any) -> Any:
    return zeros_like(val)


METHODS.update(
    real=property(real),
    imag=property(imag),
    conjugate=real,
    itemsize=property(lambda a: a.dtype.itemsize),
    nbytes=property(lambda a: a.size * a.dtype.itemsize),
)


def _example(x: Any) -> Any:
    """Return a plain value that promotes as `x` does."""
    if not isinstance(x, Symbol):
        return x if np.ndim(x) == 0 else np.zeros((), lift(x).dtype)
    return type_of(x)() if is_weak(x) and x.dtype != bool else np.zeros((), x.dtype)


def _about_types(function: Any) -> None:
    @implements(function)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return function(*[_example(x) if isinstance(x, Symbol) else x for x in args], **kwargs)


for _function in (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj):
    _about_types(_function)
