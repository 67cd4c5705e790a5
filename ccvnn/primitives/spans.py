"""Arithmetic on windows: how they nest and overlap."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ccvnn.graph import Shape
from ccvnn.primitives.views import Span, Window


def is_concrete(shape: Shape) -> bool:
    """Say whether every length is a number."""
    return all(isinstance(n, int) for n in shape)


def shape_of(window: Window) -> Shape:
    """Return the shape of what a window shows."""
    return tuple([span.length for span in window])


def slices(window: Window) -> tuple[slice, ...]:
    """Return NumPy's index for a window that is not empty."""
    stops = [start + step * length for start, step, length in window]
    return tuple(
        slice(w.start, n if n >= 0 else None, w.step) for w, n in zip(window, stops, strict=True)
    )


def within(outer: Span, inner: Span) -> Span:
    """Return the positions that `inner` picks from those of `outer`."""
    step = 1 if inner.length == 1 else outer.step * inner.step
    return Span(outer.start + outer.step * inner.start, step, inner.length)


def overlap(window: Window, other: Window) -> Window:
    """Return the part of `window` that `other` covers, counted within `window`. They must meet."""
    return tuple(map(_overlap, window, other))


def _overlap(span: Span, other: Span) -> Span:
    ours, theirs = (range(s.start, s.start + s.step * s.length, s.step) for s in (span, other))
    period = abs(other.step) // math.gcd(span.step, other.step)

    def first(a: range, b: range) -> int:
        """Return the first position in `a` that `b` has."""
        nearest = min(b[0], b[-1]) if a.step > 0 else max(b[0], b[-1])
        return next(x for x in a[max(0, (nearest - a.start) // a.step) :] if x in b)

    start, stop = ours.index(first(ours, theirs)), ours.index(first(ours[::-1], theirs))
    return Span(start, period if stop > start else 1, (stop - start) // period + 1)


def disjoint_layers(shape: Shape, windows: Sequence[Window]) -> list[list[int]]:
    """Deal windows, by their numbers, into a few groups within which none overlap."""
    taken = np.zeros(shape, np.uint16)  # a bit for each layer
    layers = defaultdict(list)
    for i, window in enumerate(windows):
        if 0 not in shape_of(window):
            place = taken[slices(window)]
            bits = int(np.bitwise_or.reduce(place, None))
            free = ~bits & (bits + 1) & 0xFFFF
            place |= free
            layers[free or -i].append(i)
    return list(layers.values())
