"""Arithmetic on the masks that travel beside cotangents. None is the mask that selects all."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ccvnn.graph import Node, Shape
from ccvnn.primitives.arithmetic import (
    equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from ccvnn.primitives.assembly import assemble
from ccvnn.primitives.elementwise import where
from ccvnn.primitives.leaves import constant
from ccvnn.primitives.reductions import reduce_max
from ccvnn.primitives.spans import is_concrete, shape_of, slices
from ccvnn.primitives.ufuncs import fmax, fmin
from ccvnn.primitives.views import Span, Window, broadcast, whole

LARGEST_FIXED = 4096  # elements of a mask that is worked out at once, and kept as a constant
NEARBY = 256  # nodes to look at behind a mask, which keeps differentiation linear in time
_MOVING = "view", "reduce", "fold"  # forms of ops that move booleans, or take any of several


def fixed(mask: Any) -> Node | None:
    """Return the mask that a NumPy array holds."""
    return None if np.all(mask) else constant(mask)


def either(a: Node | None, b: Node | None) -> Node | None:
    """Return the union of two masks."""
    if a is None or b is None:
        return None
    if a.op is constant and b.op is constant:
        return fixed(constant.value(a) | constant.value(b))
    return a | b


def anywhere(mask: Node, axes: Iterable[int]) -> Node | None:
    """Return whether anything is selected along some axes, which keep a length of 1."""
    axes = tuple(axis for axis in axes if mask.shape[axis] != 1)
    if mask.op is constant:
        return fixed(constant.value(mask).any(axes, keepdims=True))
    return reduce_max(mask, axes, keepdims=True)


def narrow(mask: Node) -> Node:
    """Return a mask without the repeats that broadcasting gave it."""
    while mask.op is broadcast:
        (mask,) = mask.inputs
    return mask


def placed(shape: Shape, windows: Sequence[Window], masks: Sequence[Node | None]) -> Node | None:
    """Return the mask of an array, given those of some windows on it that do not overlap."""
    parts = [narrow(mask or constant(True)) for mask in masks]
    for axis, everything in enumerate(whole(shape)):
        back = axis - len(shape)
        is_cut = any(window[axis] != everything for window in windows)
        if not is_cut and all(x.ndim < -back or x.shape[back] == 1 for x in parts):
            shape = (*shape[:axis], 1, *shape[axis + 1 :])
            windows = [(*w[:axis], Span(0, 1, 1), *w[axis + 1 :]) for w in windows]

    is_known = all(x.op is constant for x in parts) and is_concrete(shape)
    is_known = is_known and all(is_concrete(span) for window in windows for span in window)
    if not is_known or math.prod(shape) > LARGEST_FIXED:
        parts = list(map(broadcast, parts, map(shape_of, windows)))
        return assemble.overlay(broadcast(constant(False), shape), windows, parts)
    known = np.zeros(shape, bool)
    for window, part in zip(windows, parts, strict=True):
        if 0 not in shape_of(window):
            known[slices(window)] = constant.value(part)
    return fixed(known)


def hiding_nan(mask: Node, value: Node) -> Node | None:
    """Return a mask on `value`, less the tests in it that a NaN in the value would pass.

    The masks of ``relu`` and of maxima are only such tests, so they have no NaN to hide.
    """
    outcomes: dict[Node, Any] = {value: np.nan}
    for node in _nearby(mask, value):
        outcomes[node] = _outcome(node, [outcomes.get(x) for x in node.inputs])

    def relaxed(mask: Node) -> Node | None:
        mask = narrow(mask)
        if outcomes.get(mask) is True:
            return None
        if mask.op is not logical_and or mask not in outcomes:
            return mask
        a, b = map(relaxed, mask.inputs)
        return a & b if a and b else a or b

    return relaxed(mask)


def _nearby(mask: Node, value: Node) -> list[Node]:
    """Return the nodes that lead to a mask and are newer than `value`, oldest first."""
    found: set[Node] = set()
    waiting = deque([mask])
    while waiting and len(found) < NEARBY:
        node = waiting.popleft()
        is_simple = node.op.form in ("map", "assemble", *_MOVING)
        if is_simple and node.serial > value.serial and node not in found:
            found.add(node)
            waiting += node.inputs
    return sorted(found, key=attrgetter("serial"))


def _outcome(node: Node, inputs: list[Any]) -> Any:
    """Return True, False or NaN if the outcomes of its inputs make a node that, or else None."""
    if node.op is where:
        condition, a, b = inputs
        return None if condition is None else a if condition else b
    if np.nan in inputs:
        if node.op in (less, less_equal, equal, not_equal):
            return node.op is not_equal
        return np.nan if node.dtype.kind == "f" and node.op not in (fmax, fmin) else None
    if node.op is logical_not:
        return None if inputs[0] is None else not inputs[0]
    if node.op in (logical_and, logical_or):
        decisive = node.op is logical_or
        return decisive if decisive in inputs else None if None in inputs else not decisive
    return inputs[0] if node.op.form in _MOVING else None
