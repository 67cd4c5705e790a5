"""Ops that only change how an array is addressed. They compile to strides, not to instructions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ccvnn.graph import Node, Op, Shape, Spec
from ccvnn.primitives.base import Axes, Cotangent, aligned, broadcast_shapes
from ccvnn.primitives.linear import Linear, full

Strides = tuple[int, ...]


class Span(NamedTuple):
    """Evenly spaced positions along one axis."""

    start: int
    step: int
    length: int


Window = tuple[Span, ...]


def whole(shape: Shape) -> Window:
    """Return the window that covers an array."""
    return tuple(Span(0, 1, n) for n in shape)


def along(shape: Shape, axis: int, span: Span) -> Window:
    """Return the window that narrows one axis of an array."""
    return (*whole(shape[:axis]), span, *whole(shape[axis + 1 :]))


def restride(window: Window, strides: Strides) -> tuple[Strides, int]:
    """Return the strides and the offset of a window on an array with the given strides."""
    pairs = list(zip(window, strides, strict=True))
    return tuple(w.step * s for w, s in pairs), sum(w.start * s for w, s in pairs)


class View(Linear):
    """An op whose result is its one input under other strides."""

    form = "view"

    def origins(self, node: Node) -> Axes:
        """Return, for each axis of the result, the axis of the input that advances with it.

        Any leading fraction of the one holds the same elements as that fraction of the other.
        """
        raise NotImplementedError

    def address(
        self, node: Node, shape: Shape, strides: Strides, target: Shape
    ) -> tuple[Strides, int] | None:
        """Return the result's strides and offset, or None if it takes a copy.

        `shape` and `target` are the input's and the result's; in a tile one axis is cut short.
        """
        raise NotImplementedError


class Reshape(View):
    """The same elements, in C order, under another shape."""

    class Params(NamedTuple):
        shape: Shape

    def __call__(self, x: Node, shape: Sequence[int]) -> Node:
        return x if x.shape == tuple(shape) else self.node([x], tuple(shape))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        (x,), shape = inputs, params.shape
        if math.prod(shape) != x.size:
            raise ValueError(f"cannot reshape an array of shape {x.shape} into shape {shape}")
        return Spec(shape, x.dtype)

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        return reshape(x, node.inputs[0].shape)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return reshape(inputs[0], (inputs[0].shape[0], *node.shape))

    def origins(self, node: Node) -> Axes:
        # Two axes advance together if as many elements lead up to each: they are then the same
        # axis, or one is the other merged with what follows it.
        old, new = node.inputs[0].shape, node.shape
        starts = {math.prod(old[:i]): i for i, n in enumerate(old) if n > 1}
        found = [starts.get(math.prod(new[:j])) if n > 1 else None for j, n in enumerate(new)]
        return tuple(
            None if i is None or (n % old[i] and old[i] % n) else i
            for i, n in zip(found, new, strict=True)
        )

    def address(
        self, node: Node, shape: Shape, strides: Strides, target: Shape
    ) -> tuple[Strides, int] | None:
        # Merge the input into runs of evenly spaced elements, then deal those out again.
        runs: list[tuple[int, int]] = []
        for n, stride in zip(shape, strides, strict=True):
            if runs and runs[-1][1] == n * stride:
                runs[-1] = (runs[-1][0] * n, stride)
            elif n > 1:
                runs.append((n, stride))
        result = []
        left, stride = 1, 0
        for n in reversed(target):
            if left == 1 and runs:
                left, stride = runs.pop()
            if left % n:
                return None
            result.append(stride)
            left, stride = left // n, stride * n
        return tuple(reversed(result)), 0


class Transpose(View):
    """The axes in another order."""

    class Params(NamedTuple):
        order: tuple[int, ...]

    def __call__(self, x: Node, order: Sequence[int]) -> Node:
        return x if list(order) == sorted(order) else self.node([x], tuple(order))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(tuple(inputs[0].shape[i] for i in params.order), inputs[0].dtype)

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        return transpose(x, [node.params.order.index(axis) for axis in range(x.ndim)])

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return transpose(inputs[0], (0, *(axis + 1 for axis in node.params.order)))

    def origins(self, node: Node) -> Axes:
        return tuple(node.params.order)

    def address(
        self, node: Node, shape: Shape, strides: Strides, target: Shape
    ) -> tuple[Strides, int] | None:
        return tuple(strides[i] for i in node.params.order), 0


class Broadcast(View):
    """The input repeated along new or unit axes."""

    class Params(NamedTuple):
        shape: Shape

    def __call__(self, x: Node, shape: Sequence[int]) -> Node:
        return x if x.shape == tuple(shape) else self.node([x], tuple(shape))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        (x,), shape = inputs, params.shape
        if broadcast_shapes(x.shape, shape) != shape:
            raise ValueError(f"cannot broadcast an array of shape {x.shape} to shape {shape}")
        return Spec(shape, x.dtype)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        return cotangent  # the driver undoes every broadcast

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        count, *shape = inputs[0].shape
        padded = reshape(inputs[0], (count, *[1] * (node.ndim - len(shape)), *shape))
        return broadcast(padded, (count, *node.shape))

    def origins(self, node: Node) -> Axes:
        axes = aligned(node.inputs[0].shape, node.shape)
        return tuple(axes.index(j) if j in axes else None for j in range(node.ndim))

    def address(
        self, node: Node, shape: Shape, strides: Strides, target: Shape
    ) -> tuple[Strides, int] | None:
        return tuple(0 if i is None else strides[i] for i in self.origins(node)), 0


class Slice(View):
    """A window on an array."""

    selects = True

    class Params(NamedTuple):
        window: Window

    def __call__(self, x: Node, window: Window) -> Node:
        return x if window == whole(x.shape) else self.node([x], window)

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(tuple(span.length for span in params.window), inputs[0].dtype)

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        zeros = full(node.inputs[0].shape, 0, x)
        return Op.registry["assemble"].update(zeros, node.params.window, x)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return crop(inputs[0], whole(inputs[0].shape[:1]) + node.params.window)

    def origins(self, node: Node) -> Axes:
        pairs = zip(node.params.window, whole(node.inputs[0].shape), strict=True)
        return tuple(
            i if span == everything else None for i, (span, everything) in enumerate(pairs)
        )

    def address(
        self, node: Node, shape: Shape, strides: Strides, target: Shape
    ) -> tuple[Strides, int] | None:
        return restride(node.params.window, strides)

    def show(self, params: Any) -> list[str]:
        return [f"{w.start}:{w.start + w.step * w.length}:{w.step}" for w in params.window]


reshape = Reshape("reshape")
transpose = Transpose("transpose")
broadcast = Broadcast("broadcast")
crop = Slice("crop")


def move_axis(x: Node, source: int, destination: int) -> Node:
    """Move one axis, leaving the others in order."""
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def with_batch(inputs: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    """Give every input the leading axis that the batched ones have."""
    count = inputs[batched.index(True)].shape[0]
    pairs = zip(inputs, batched, strict=True)
    return [x if has_axis else broadcast(x, (count, *x.shape)) for x, has_axis in pairs]
