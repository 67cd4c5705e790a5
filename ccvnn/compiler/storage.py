"""Where values are stored, and the stride arithmetic that turns them into operands."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.layout import Layouts, base_of, dense_strides, is_view
from ccvnn.compiler.program import Array, Buffer, Program, Space
from ccvnn.compiler.schedule import Schedule
from ccvnn.compiler.tasks import nbytes
from ccvnn.graph import Node, Shape, Spec
from ccvnn.primitives import CORE, Axes, Strides


class Storage:
    """The homes of one graph's whole arrays: the caller's memory, the constants or the arena."""

    def __init__(self, program: Program, layouts: Layouts) -> None:
        self.layouts = layouts
        self._program = program
        self._scalars: dict[tuple[Any, ...], Array] = {}
        self._arrays: dict[Node, Array] = {}

    def put(self, node: Node, buffer: Buffer, offset: int = 0) -> None:
        """Say where a value lives."""
        self._arrays[node] = Array(buffer, offset, node.dtype, node.shape, self.layouts[node])

    def nested(self, plan: Schedule, inputs: list[Array], outputs: list[Array]) -> "Storage":
        """Return the storage of a graph that runs inside this one, on some of its arrays."""
        storage = Storage(self._program, plan.layouts)
        nodes = [*plan.graph.inputs, *map(base_of, plan.graph.outputs)]
        for node, array in zip(nodes, [*inputs, *outputs], strict=True):
            storage.put(node, array.buffer, array.offset)
        return storage

    def spare(self, spec: Spec) -> Array:
        """Return a place for a value, in C order."""
        if not p.is_stack(spec):
            return self.allocate(Space.ARENA, *spec)
        array = self.allocate(Space.STACK, spec.shape, spec.dtype[0])
        array.buffer.place = self._program.stacks
        self._program.stacks += 1
        return array

    def like(self, array: Array) -> Array:
        """Return another place for an array that is in C order."""
        return self.allocate(Space.ARENA, array.shape, array.dtype)

    def cursor(self, like: Array) -> Array:
        """Return an array that lies as another does, at an address that a loop will supply."""
        size = math.prod(like.shape) * like.dtype.itemsize
        buffer = Buffer(Space.CURSOR, size, self._program.pointers)
        self._program.pointers += 1
        return like._replace(buffer=buffer, offset=0)

    def whole(self, node: Node) -> Array:
        """Return a value as a whole array."""
        views = []
        while node not in self._arrays and is_view(node):
            views.append(node)
            (node,) = node.inputs
        if node not in self._arrays and p.is_stack(node):
            self._arrays[node] = self.spare(node.spec)
        elif node not in self._arrays:
            space = Space.CONSTANT if node.op is p.constant else Space.ARENA
            self.put(node, Buffer(space, nbytes(node)))
            if space is Space.CONSTANT:
                self._program.constants[self._arrays[node].buffer] = node.params.data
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


def viewed(array: Array, view: Node, shape: Shape) -> Array | None:
    """Apply a view to an array or to a tile of it, or return None if that takes a copy."""
    address = view.op.address(view, array.shape, array.strides, shape)
    if address is None:
        return None
    strides, offset = address
    return array._replace(shape=shape, strides=strides, offset=array.offset + offset)


def is_same(a: Array, b: Array) -> bool:
    """Say whether two arrays of one shape are the same elements."""
    is_placed_alike = (a.buffer, a.offset, a.step) == (b.buffer, b.offset, b.step)
    return is_placed_alike and lie_alike(a.shape, a.strides, b.strides)


def lie_alike(shape: Shape, a: Strides, b: Strides) -> bool:
    """Say whether two sets of strides agree on every axis that has more than one element."""
    return all(n == 1 or i == j for n, i, j in zip(shape, a, b, strict=True))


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
