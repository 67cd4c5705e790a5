"""ccv's element-wise commands. Promotion, broadcasting and special values are NumPy's."""

import functools
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.ops.command import command
from ccvnn.trace import lift, wrap


def _folded(ufunc: np.ufunc, xs: tuple[Any, ...]) -> Any:
    if not xs:
        raise TypeError(f"{ufunc.__name__} needs at least one array")
    return functools.reduce(ufunc, xs[1:], lift(xs[0]))


@command()
def add(*xs: Any) -> Any:
    """Return the sum of any number of arrays, added from left to right.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import ops
    >>> a = np.array([1.0, 2.0])
    >>> ops.add(a, a, a, out=a)
    array([3., 6.])
    """
    return _folded(np.add, xs)


@command()
def multiply(*xs: Any) -> Any:
    """Return the product of any number of arrays. A gradient is the product of the others.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import ops
    >>> ops.multiply.backward(None, np.array([0.0, 2.0]), np.array([3.0, 4.0]))
    (array([3., 4.]), array([0., 2.]))
    """
    return _folded(np.multiply, xs)


@command()
def divide(x: Any, y: Any) -> Any:
    """Return ``x / y``."""
    return np.divide(lift(x), y)


@command()
def reciprocal(x: Any) -> Any:
    """Return ``1 / x``. For integers that is rounded towards zero, as in NumPy."""
    return np.reciprocal(lift(x))


@command()
def exp(x: Any) -> Any:
    """Return e to the power of `x`."""
    return np.exp(lift(x))


@command()
def power(x: Any, y: Any) -> Any:
    """Return ``x ** y``. The gradient of ``x ** 0`` is 0 everywhere."""
    return np.power(lift(x), y)


@command()
def log(x: Any) -> Any:
    """Return the natural logarithm."""
    return np.log(lift(x))


@command()
def sqrt(x: Any) -> Any:
    """Return the square root, correctly rounded."""
    return np.sqrt(lift(x))


@command()
def sin(x: Any) -> Any:
    """Return the sine."""
    return np.sin(lift(x))


@command()
def cos(x: Any) -> Any:
    """Return the cosine."""
    return np.cos(lift(x))


@command()
def abs(x: Any) -> Any:
    """Return the absolute value, whose gradient at 0 is 0."""
    return np.absolute(lift(x))


@command()
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """Limit `x` to the given bounds. NaN stays NaN, and ``min > max`` raises ValueError.

    The gradient passes where ``min <= x <= max``, so a value on a bound can leave it.
    """
    if min is not None and max is not None:
        crossed = lift(np.any(np.greater(lift(min), max)))
        ordered = p.ensure(~crossed.node, ValueError, "clip needs min <= max")
        min = wrap(p.where(ordered, lift(min).node, 0), weak=lift(min).weak)
    return np.clip(lift(x), min, max)
