"""An array's value as it is written to, piece by piece.

Each write could make a new array, but filling one in a loop would then take quadratic time. So
small writes are only noted, reads are answered from the notes, and the array is put together once,
when something needs much of it.
"""

import math
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.primitives.spans import is_concrete, overlap, shape_of, slices

SMALL = 8  # a write to at most this fraction of the array is noted
MOST_PIECES = 8  # a read that spans more notes than this has the array put together


class Contents:
    """A node, and the writes that have not been applied to it yet."""

    __slots__ = ("_hidden_by", "_node", "_values", "_windows", "_writer", "shape")

    def __init__(self, node: Node) -> None:
        self.shape = node.shape
        self._restart(node)

    def _restart(self, node: Node) -> None:
        self._node = node
        self._windows: list[p.Window] = []
        self._values: list[Node] = []
        self._hidden_by: list[list[int]] = []
        self._writer: Any = None  # for each element the last note on it, counting from 1

    def _whole(self) -> Node:
        if self._windows:
            self._restart(
                p.assemble.overlay(self._node, self._windows, self._values, self._hidden_by)
            )
        return self._node

    def _writers(self, window: p.Window) -> list[int]:
        return sorted(set(self._writer[slices(window)].ravel().tolist()))

    def _is_small(self, window: p.Window) -> bool:
        size = math.prod(shape_of(window))
        is_fixed = is_concrete((*self.shape, size, *[span.start for span in window]))
        return is_fixed and 0 < size * SMALL <= math.prod(self.shape)

    def read(self, window: p.Window) -> Node:
        """Return what a window holds."""
        if not (self._windows and self._is_small(window)):
            return _cropped(self._whole(), window)
        writers = self._writers(window)
        if len(writers) > MOST_PIECES:
            return _cropped(self._whole(), window)
        result = _cropped(self._node, window)
        for i in filter(None, writers):
            written = self._windows[i - 1]
            part, place = overlap(written, window), overlap(window, written)
            piece = p.crop(self._values[i - 1], part)
            for axis, (ours, theirs) in enumerate(zip(window, written, strict=True)):
                if ours.step * theirs.step < 0:
                    piece = p.flip(piece, axis)
            result = p.assemble.update(result, place, piece)
        return result

    def write(self, window: p.Window, value: Node) -> None:
        """Put a value of the window's shape into it."""
        if window == p.whole(self.shape):
            self._restart(value)
        elif not self._is_small(window):
            self._restart(p.assemble.update(self._whole(), window, value))
        else:
            self._note(window, value)

    def _note(self, window: p.Window, value: Node) -> None:
        if self._writer is None:
            self._writer = np.zeros(self.shape, np.int32)
        hidden = self._writers(window)
        if len(hidden) == 1 and hidden[0] and self._windows[hidden[0] - 1] == window:
            self._values[hidden[0] - 1] = value
            return
        self._windows.append(window)
        self._values.append(value)
        self._hidden_by.append([])
        self._writer[slices(window)] = number = len(self._windows)
        for i in filter(None, hidden):
            self._hidden_by[i - 1].append(number)


def _cropped(node: Node, window: p.Window) -> Node:
    """Crop a node. One element of a constant is a constant, which can serve as a plain index."""
    if node.op is p.constant and node.size != 1 and math.prod(shape_of(window)) == 1:
        place = tuple(span.start for span in window)
        if is_concrete(place):
            return p.reshape(p.constant(p.constant.value(node)[place]), shape_of(window))
    return p.crop(node, window)
