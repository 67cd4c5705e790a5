"""Where values are stored, and the stride arithmetic that turns them into operands."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.layout import Layouts, base_of, dense_strides, is_view
from ccvnn.compiler.program import Array, Buffer, Program, Space
from ccvnn.compiler.tasks import nbytes
from ccvnn.graph import Node, Shape
from ccvnn.primitives import CORE, Axes


class Storage:
    """The homes of whole arrays: the caller's memory, the constants or the arena."""

    def __init__(
        self, program: Program, layouts: Layouts, inputs: Sequence[Node], outputs: Sequence[Node]
    ) -> None:
        self.layouts = layouts
        self._program = program
        self._scalars: dict[tuple[Any, ...], Array] = {}
        self._arrays = {
            node: self._in(Buffer(Space.ARGUMENT, place=i), node)
            for i, node in enumerate([*inputs, *map(base_of, outputs)])
        }
        program.outputs = [self.whole(node) for node in outputs]

    def whole(self, node: Node) -> Array:
        """Return a value as a whole array."""
        views = []
        while node not in self._arrays and is_view(node):
            views.append(node)
            (node,) = node.inputs
        if node not in self._arrays:
            space = Space.CONSTANT if node.op is p.constant else Space.ARENA
            self._arrays[node] = self._in(Buffer(space, nbytes(node)), node)
            if space is Space.CONSTANT:
                self._program.constants[self._arrays[node].buffer] = node.params[1]
        array: Array | None = self._arrays[node]
        for view in reversed(views):
            assert array is not None
            array = viewed(array, view, view.shape)
        assert array is not None, "lay_out puts a copy before a reshape that needs one"
        return array

    def scalar(self, value: Any, dtype: np.dtype[Any]) -> Array:
        """Return a constant."""
        if (value, dtype) not in self._scalars:
            node = p.constant(value, dtype)
            self.layouts[node] = ()
            self._scalars[value, dtype] = self.whole(node)
        return self._scalars[value, dtype]

    @staticmethod
    def allocate(
        space: Space, shape: Shape, dtype: np.dtype[Any], order: Iterable[int] | None = None
    ) -> Array:
        """Return a new dense array whose axes lie in `order`."""
        buffer = Buffer(space, math.prod(shape) * dtype.itemsize)
        return Array(buffer, 0, dtype, shape, dense_strides(shape, dtype.itemsize, order))

    def _in(self, buffer: Buffer, node: Node) -> Array:
        return Array(buffer, 0, node.dtype, node.shape, self.layouts[node])


def viewed(array: Array, view: Node, shape: Shape) -> Array | None:
    """Apply a view to an array or to a tile of it, or return None if that takes a copy."""
    address = view.op.address(view, array.shape, array.strides, shape)
    if address is None:
        return None
    strides, offset = address
    return array._replace(shape=shape, strides=strides, offset=array.offset + offset)


def flat(array: Array) -> Array:
    """Return a dense array as one axis, in the order of its memory."""
    return array._replace(shape=(math.prod(array.shape),), strides=(array.dtype.itemsize,))


def with_axes(array: Array, axes: Axes, extents: Shape) -> Array:
    """Hang an array on a loop nest."""
    strides, core = [0] * len(extents), None
    for loop, n, stride in zip(axes, array.shape, array.strides, strict=True):
        if loop == CORE:
            core = n, stride
        elif loop is not None:
            strides[loop] = stride
    buffer, offset, dtype, _, _, step, by_part, _ = array
    return Array(buffer, offset, dtype, extents, tuple(strides), step, by_part, core)
