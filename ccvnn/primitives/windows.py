"""Sliding windows, on which convolution and pooling are a contraction and a reduction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn.graph import Node, Shape, Spec
from ccvnn.primitives.arithmetic import add
from ccvnn.primitives.base import Axes, Cotangent, Loops
from ccvnn.primitives.elementwise import settle
from ccvnn.primitives.leaves import constant
from ccvnn.primitives.linear import Linear
from ccvnn.primitives.spans import is_concrete
from ccvnn.primitives.views import Strides, View, broadcast


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def reach(self) -> int:
        """The length of the stretch that one window lies in."""
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        """Return how many windows fit."""
        return (length - self.reach) // self.stride + 1


def window_strides(strides: Strides, first: int, slides: Sequence[Slide]) -> Strides:
    """Return the strides of the windows on an array."""
    pairs = list(zip(slides, strides[first:], strict=False))
    between, within = [w.stride * s for w, s in pairs], [w.dilation * s for w, s in pairs]
    return (*strides[:first], *between, *within, *strides[first + len(slides) :])


def _unmoved(rank: int, first: int, count: int) -> Axes:
    """For each axis of the windows, the array's axis that it is, if any."""
    return (*range(first), *[None] * (2 * count), *range(first + count, rank))


class Unfold(View):
    """Replace some axes, from `first` on, by the windows' positions and then their insides."""

    class Params(NamedTuple):
        first: int
        slides: tuple[Slide, ...]

    def __call__(self, x: Node, first: int, slides: Sequence[Slide]) -> Node:
        return self.node([x], first, tuple(slides))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        (x,) = inputs
        first, slides = params.first, params.slides
        counts = [slide.count(n) for slide, n in zip(slides, x.shape[first:], strict=False)]
        sizes = [slide.size for slide in slides]
        return Spec((*x.shape[:first], *counts, *sizes, *x.shape[first + len(slides) :]), x.dtype)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        shape, mask = node.inputs[0].shape, cotangent.mask
        if mask is None and is_concrete(shape[node.params.first :]):
            mask = _covered(shape, *node.params)
        else:  # booleans add up to "any"
            mask = fold(broadcast(mask or constant(True), node.shape), shape, *node.params)
        return Cotangent(fold(settle(cotangent), shape, *node.params), mask, zeroed=True)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(inputs[0], node.params.first + 1, node.params.slides)

    def origins(self, node: Node) -> Axes:
        return _unmoved(node.inputs[0].ndim, node.params.first, len(node.params.slides))

    def address(
        self, node: Node, shape: Shape, strides: Strides, target: Shape
    ) -> tuple[Strides, int] | None:
        return window_strides(strides, *node.params), 0


class Fold(Linear):
    """The transpose of `unfold`: add each window into its place in an array of zeros."""

    form = "fold"
    scalar_op = add

    class Params(NamedTuple):
        shape: Shape
        first: int
        slides: tuple[Slide, ...]

    def __call__(self, windows: Node, shape: Shape, first: int, slides: Sequence[Slide]) -> Node:
        return self.node([windows], shape, first, tuple(slides))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(params.shape, inputs[0].dtype)

    def start(self, node: Node) -> Any:
        return 0

    def loops(self, node: Node) -> Loops:
        (windows,) = node.inputs
        first, slides = node.params.first, node.params.slides
        axes = _unmoved(node.ndim, first, len(slides))
        result = tuple(axes.index(i) if i in axes else None for i in range(node.ndim))
        whole = tuple(loop for loop, axis in enumerate(axes) if axis is None)
        return Loops(windows.shape, result, (tuple(range(windows.ndim)),), whole)

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        return unfold(x, node.params.first, node.params.slides)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        shape, first, slides = node.params.shape, node.params.first, node.params.slides
        return self(inputs[0], (inputs[0].shape[0], *shape), first + 1, slides)


unfold = Unfold("unfold")
fold = Fold("fold")


def _covered(shape: Shape, first: int, slides: Sequence[Slide]) -> Node | None:
    """Return a mask of the elements that some window reads, or None if that is all of them."""
    mask = np.ones((), bool)
    for slide, n in zip(slides, shape[first:], strict=False):
        starts, offsets = np.arange(slide.count(n)), np.arange(slide.size)
        read = np.isin(np.arange(n), starts[:, None] * slide.stride + offsets * slide.dilation)
        mask = np.logical_and.outer(mask, read)
    trailing = (1,) * (len(shape) - first - len(slides))
    return None if mask.all() else constant(mask.reshape(mask.shape + trailing))
