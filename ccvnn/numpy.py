"""NumPy itself, except that inside a trace the arrays it allocates can take traced values.

Write ``import ccvnn.numpy as np`` in code that allocates an array and then fills it. Inside a
trace its reductions also take lists of traced values, as in ``np.mean([a, b])``.

>>> import ccvnn, ccvnn.numpy as np
>>> def padded(a):
...     b = np.zeros(4)
...     b[1:3] = a
...     return b
>>> ccvnn.jit(padded)(np.array([1.0, 2.0]))
array([0., 1., 2., 0.])
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy

from ccvnn.graph import Dim
from ccvnn.graph.dim import count_steps
from ccvnn.trace import Symbol, active_trace, begin_operation, is_weak, lift, node_of, result_type
from ccvnn.trace.functions import arguments, calculus, creation
from ccvnn.trace.symbol import allocated
from ccvnn.trace.tree import flatten

_Function = Callable[..., Any]


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name not in ("__all__", "__version__"):
        raise AttributeError(f"module 'ccvnn.numpy' has no attribute {name!r}")
    if name in _OVER_LISTS and active_trace.get() is not None:
        return _OVER_LISTS[name]
    return getattr(numpy, name)


def __dir__() -> list[str]:
    return dir(numpy)


def _is_traced(values: Any) -> bool:
    return any(
        isinstance(x, Symbol | Dim)
        or (isinstance(x, numpy.ndarray) and x.dtype == object and _is_traced(x.tolist()))
        for x in flatten(values)[0]
    )


def _writable(value: Any) -> Any:
    """Return a new array as a symbol, unless it is of a kind that no symbol can stand for."""
    if type(value) is not numpy.ndarray:
        return value
    if value.dtype.kind not in "biuf" or value.itemsize > 8:
        return value
    return allocated(node_of(value), dense=value.flags.c_contiguous)


def _allocating(function: _Function, traced: _Function | None = None) -> _Function:
    """Wrap one of NumPy's functions. `traced` replaces it where an argument holds symbols."""

    @functools.wraps(function, assigned=("__name__", "__qualname__"), updated=())
    def allocate(*args: Any, **kwargs: Any) -> Any:
        """As in NumPy, but inside a trace the result can take traced values."""
        if active_trace.get() is None:
            return function(*args, **kwargs)
        begin_operation()
        if traced and _is_traced((args, kwargs)):
            return traced(*args, **kwargs)
        # Unset memory would make an arbitrary constant.
        result = _ZEROED.get(function, function)(*args, **kwargs)
        is_view = (
            args and isinstance(args[0], numpy.ndarray) and numpy.may_share_memory(result, args[0])
        )
        return result if is_view else _writable(result)

    return allocate


def _over_lists(function: _Function) -> _Function:
    """Wrap one of NumPy's reductions, which do not look for symbols inside a list."""

    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def reduce(a: Any, *args: Any, **kwargs: Any) -> Any:
        if active_trace.get() is not None and isinstance(a, list | tuple) and _is_traced(a):
            begin_operation()
            a = lift(a)
        return function(a, *args, **kwargs)

    return reduce


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return allocated(
        creation.full_like(fill_value, fill_value, dtype, shape=shape).node, dense=True
    )


def _filled(value: int) -> _Function:
    return lambda shape, dtype=None: _full(shape, value, numpy.dtype(dtype))


def _array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    x = arguments.array(object)
    x = x.astype(x.dtype if dtype is None else dtype, copy=bool(copy))
    if copy and not x.shape and not ndmin:
        return allocated(x.node, dense=True)
    if not isinstance(object, Symbol):
        x = x.copy()
    return x.reshape((1,) * (ndmin - x.ndim) + x.shape)


def _asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return _array(a, dtype, copy=copy)


def _contiguous(a: Any, dtype: Any = None) -> Any:
    x = _array(a, dtype, copy=None, ndmin=1)
    return x.ravel().reshape(x.shape)


def _diag(v: Any, k: int = 0) -> Any:
    return numpy.diag(arguments.array(v), k)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = map(arguments.length_of, (0, start) if stop is None else (start, stop))
    step = operator.index(step)
    values = arguments.positions(count_steps(start, stop, step)) * step + start
    return values.astype(dtype or values.dtype)


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = map(arguments.positions, arguments.shape_of((N, N if M is None else M)))
    return (rows[:, None] + k == columns).astype(dtype)


def _identity(n: Any, dtype: Any = float) -> Any:
    return _eye(n, dtype=dtype)


def _over_free_axes(function: _Function, traced: _Function) -> _Function:
    """Wrap one of NumPy's functions so that it takes the size of a free axis."""

    @functools.wraps(function, assigned=("__name__", "__qualname__"), updated=())
    def make(*args: Any, **kwargs: Any) -> Any:
        """As in NumPy, but inside a trace a size may be that of a free axis."""
        if not any(isinstance(x, Dim) for x in (*args, *kwargs.values())):
            return function(*args, **kwargs)
        begin_operation()
        return traced(*args, **kwargs)

    return make


class _Joining:
    """``r_`` or ``c_``, which hide their items from NumPy's protocols."""

    def __init__(self, plain: Any, join: _Function) -> None:
        self._plain, self._join = plain, join

    def __getitem__(self, key: Any) -> Any:
        if active_trace.get() is None:
            return self._plain[key]
        items = key if isinstance(key, tuple) else (key,)
        if not _is_traced(items):
            return _writable(self._plain[key])
        if any(isinstance(x, str | slice) for x in items):
            raise TypeError("r_ and c_ cannot mix traced values with slices or directives")
        items = tuple(x if is_weak(x) else lift(x) for x in items)
        dtype = result_type(*items)
        return self._join([numpy.atleast_1d(arguments.array(x).astype(dtype)) for x in items])


_ZEROED: dict[_Function, _Function] = {numpy.empty: numpy.zeros, numpy.empty_like: numpy.zeros_like}
_REDUCTIONS = "sum prod mean average median var std max min argmax argmin any all cumsum cumprod"
_OVER_LISTS = {name: _over_lists(getattr(numpy, name)) for name in _REDUCTIONS.split()}

zeros = _allocating(numpy.zeros, _filled(0))
empty = _allocating(numpy.empty, _filled(0))
ones = _allocating(numpy.ones, _filled(1))
full = _allocating(numpy.full, _full)
zeros_like = _allocating(numpy.zeros_like, creation.zeros_like)
empty_like = _allocating(numpy.empty_like, creation.zeros_like)
ones_like = _allocating(numpy.ones_like, creation.ones_like)
full_like = _allocating(numpy.full_like, creation.full_like)
arange = _over_free_axes(numpy.arange, _arange)
eye = _over_free_axes(_allocating(numpy.eye), _eye)
identity = _over_free_axes(_allocating(numpy.identity), _identity)
diag = _allocating(numpy.diag, _diag)
linspace = _allocating(numpy.linspace, calculus.linspace)
array = _allocating(numpy.array, _array)
copy = _allocating(numpy.copy, creation.copy)
asarray = _allocating(numpy.asarray, _asarray)
asanyarray = _allocating(numpy.asanyarray, _asarray)
ascontiguousarray = _allocating(numpy.ascontiguousarray, _contiguous)
r_ = _Joining(numpy.r_, numpy.concatenate)
c_ = _Joining(numpy.c_, numpy.column_stack)
