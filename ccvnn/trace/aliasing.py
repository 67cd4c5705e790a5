"""Memory that symbols share, so that a write through one view shows in all the others.

A view is a series of steps from the memory's array. Reading replays them on the current contents,
and writing undoes them.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ccvnn import primitives as p
from ccvnn.graph import Node, Shape, next_serial
from ccvnn.primitives.spans import is_concrete, shape_of, within
from ccvnn.trace.contents import Contents
from ccvnn.trace.context import begin_operation

# Maps an array, and new contents for a view of it, to the array as it then is.
Write = Callable[[Node, Node], Node]


class Step(NamedTuple):
    """One step of a view. `like` is a node of the view op that it repeats, if it is one."""

    like: Node | None
    read: Callable[[Node], Node]
    write: Write | None  # None if NumPy's view would be read-only


def steps_between(start: Node, end: Node) -> tuple[Step, ...]:
    """Return the view ops that lead from one node to another."""
    return () if end is start else (*steps_between(start, end.inputs[0]), _step(end))


def _step(like: Node) -> Step:
    def write(whole: Node, value: Node) -> Node:
        if like.op is p.crop:
            return p.assemble.update(whole, like.params.window, value)
        return like.op.transpose(like, value, 0)

    return Step(like, lambda x: like.on((x,)), None if like.op is p.broadcast else write)


class Memory:
    """The elements of one of NumPy's arrays and all its views.

    Whether a reshape copies depends on the layout, which a trace may not know. Both arrays then
    get a memory, and these *twins* count writes together: one that has missed a write is unusable.
    """

    __slots__ = ("_born", "_contents", "_dense", "_lent", "_read_only", "_seen", "_writes")

    def __init__(self, node: Node, *, dense: bool = False, read_only: bool = False) -> None:
        self._born = next_serial()
        self._contents = Contents(node)
        self._dense = dense  # whether the array is surely C-contiguous
        self._read_only = read_only
        self._writes, self._seen = [0], 0
        self._lent: list[weakref.ref[Any]] = []

    @property
    def version(self) -> int:
        """A number that changes with each write."""
        if self._seen != self._writes[0]:
            raise ValueError(
                "an array and a reshaped form of it are both in use after one was written to. "
                "NumPy might or might not share their memory, so take a .copy(), or write to the "
                "array itself"
            )
        return self._seen

    @property
    def is_read_only(self) -> bool:
        """Whether the array is the caller's, so that it never changes."""
        return self._read_only

    def twin(self, node: Node) -> Memory:
        """Return a memory that may or may not be this one."""
        twin = Memory(node, read_only=self._read_only)
        twin._writes, twin._seen, twin._lent = self._writes, self.version, self._lent
        twin._born = self._born
        return twin

    def lend(self, array: Any) -> None:
        """Refuse writes for as long as a plain array stands for a view of this memory."""
        self._lent[:] = [*(ref for ref in self._lent if ref() is not None), weakref.ref(array)]

    def read(self, steps: tuple[Step, ...]) -> Node:
        """Return what a view holds."""
        window, shape, rest = self._locate(steps)
        node = self._contents.read(window)
        if node.op is p.reshape and node.inputs[0].shape == shape:  # just what was written
            node = node.inputs[0]
        node = p.reshape(node, shape)
        for step in rest:
            node = step.read(node)
        return node

    def write(self, steps: tuple[Step, ...], value: Node) -> None:
        """Change what a view holds."""
        if self._read_only:
            raise ValueError(
                "a traced function cannot write to its arguments or to parameters, because the "
                "caller's array would not change. Write to a .copy() and return it"
            )
        if self._born < begin_operation().scope:
            raise ValueError(
                "a branch or a loop's body cannot write to an array from outside it. Write to a "
                ".copy() and return that"
            )
        if any(ref() is not None for ref in self._lent):
            raise ValueError(
                "a plain NumPy array is a view of this one, and would not see the write. Give a "
                ".copy() to the function that made the view"
            )
        self._seen = self._writes[0] = self.version + 1
        window, shape, rest = self._locate(steps)
        wholes = [p.reshape(self._contents.read(window), shape)] if rest else []
        for step in rest[:-1]:
            wholes.append(step.read(wholes[-1]))
        for step in reversed(rest):
            if step.write is None:
                raise ValueError("assignment destination is read-only, being a view of this kind")
            value = step.write(wholes.pop(), value)
        self._contents.write(window, p.reshape(value, shape_of(window)))

    def _locate(self, steps: tuple[Step, ...]) -> tuple[p.Window, Shape, tuple[Step, ...]]:
        """Merge a view's first steps into one window and its shape, and return the others too."""
        shape = self._contents.shape
        window = p.whole(shape)
        for i, (like, _, _) in enumerate(steps):
            if like is not None and like.op is p.crop and like.size != 0:
                spans = (w for w, n in zip(like.params.window, shape, strict=True) if n != 1)
                window = tuple([w if w.length == 1 else within(w, next(spans)) for w in window])
            elif like is None or not _only_moves_units(like):
                return window, shape, steps[i:]
            shape = like.shape
        return window, shape, ()

    def can_view(self, steps: tuple[Step, ...]) -> bool | None:
        """Say whether NumPy could make the last step without a copy, or None if that is unknown."""
        like = steps[-1].like
        if like is None or _only_moves_units(like) or like.size == 0:
            return True
        return (
            True if self._strides(steps) is not None else False if self._is_exact(steps) else None
        )

    def is_contiguous(self, steps: tuple[Step, ...]) -> bool | None:
        """Say whether NumPy's view would be C-contiguous, or None if that is unknown."""
        if not self._is_exact(steps):
            return None
        shape = next((s.like.shape for s in reversed(steps) if s.like), self._contents.shape)
        pairs = enumerate(self._strides(steps) or ())
        return all(shape[i] == 1 or stride == math.prod(shape[i + 1 :]) for i, stride in pairs)

    def _is_exact(self, steps: tuple[Step, ...]) -> bool:
        return self._dense and _has_strides(self._contents.shape, steps)

    def _strides(self, steps: tuple[Step, ...]) -> p.Strides | None:
        """Return a view's strides. Unless it is dense, the array gets ones that never merge."""
        shape = self._contents.shape
        if not _has_strides(shape, steps):
            return None
        strides, stride = (), 1
        for n in reversed(shape):
            strides = (stride, *strides)  # type: ignore[assignment]
            stride = stride * n if self._dense else (stride * n + 1) << 64
        for like, _, _ in steps:
            assert like is not None
            if like.size == 0:
                return (0,) * like.ndim
            if (address := like.op.address(like, shape, strides, like.shape)) is None:
                return None
            shape, strides = like.shape, address[0]
        return strides


def _has_strides(shape: Shape, steps: tuple[Step, ...]) -> bool:
    return is_concrete(shape) and all(step.like and is_concrete(step.like.shape) for step in steps)


def _only_moves_units(node: Node) -> bool:
    """Say whether a node is a reshape that just adds or drops axes of length 1."""
    old, new = ([n for n in x.shape if n != 1] for x in (node.inputs[0], node))
    return node.op is p.reshape and old == new
