"""Values that a function stores anew at each trace, as in ``self.prediction = self.k * x``.

A traced value that outlives its trace shows only its shape and dtype: to compute with it is an
error. So one is as good as another, and a function that replaces it has changed nothing.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ccvnn.trace.c_types import slots_of
from ccvnn.trace.symbol import Symbol
from ccvnn.trace.tree import flatten


def is_traced_again(now: Any, then: Any) -> bool:
    """Say whether two values of one class hold traced values, and differ in those alone."""
    if isinstance(then, Symbol):
        return are_interchangeable(now, then)
    try:
        (leaves, structure), (old_leaves, old_structure) = map(flatten, map(_opened, (now, then)))
        return (
            any(isinstance(leaf, Symbol) for leaf in old_leaves)
            and structure == old_structure
            and all(map(are_interchangeable, leaves, old_leaves))
        )
    except (TypeError, ValueError, AttributeError):  # one holds itself, or cannot be compared
        return False


def _opened(value: Any) -> Any:
    """Return what an array of objects or a plain instance holds, in containers that flatten."""
    kind: Any = type(value)
    if kind is np.ndarray and value.dtype == object:
        return value.tolist()
    is_plain = kind is SimpleNamespace or (kind.__new__ is object.__new__ and not slots_of(kind))
    return getattr(value, "__dict__", value) if is_plain else value


def are_interchangeable(now: Any, then: Any) -> bool:
    """Say whether a trace would see no difference between two arrays, numbers or traced values."""
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(then, Symbol):
        is_known = now.is_known() or then.is_known()
        return not is_known and (now.node.spec, now.weak) == (then.node.spec, then.weak)
    if type(then) is np.ndarray or isinstance(then, int | float | np.generic):
        a, b = np.asarray(now), np.asarray(then)
        return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
    return False
