"""The family of linear ops, which declare a transpose and get both modes of differentiation."""

from collections.abc import Sequence

from ccvnn.graph import Node, Op, Shape
from ccvnn.primitives.base import Cotangent, Primitive
from ccvnn.primitives.leaves import constant


def full(shape: Shape, value: float, like: Node) -> Node:
    """Return an array of one value, in the dtype of `like`. It takes no memory."""
    return Op.registry["broadcast"](constant(value, like.dtype), shape)


class Linear(Primitive):
    """An op that is linear in its floating-point inputs, taken together.

    The default `pull` suits a transpose that moves or repeats elements without adding any up, so
    that it can carry the mask along as it carries the value.
    """

    # Whether the transpose fills places that the op did not read; those are then masked out.
    selects = False

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        """Apply the transpose of the map from input `i` to the result."""
        raise NotImplementedError

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        def tangent(x: Node, t: Node | None) -> Node:
            return x if x.dtype.kind != "f" else full(x.shape, 0, x) if t is None else t

        return node.on(tuple(map(tangent, node.inputs, tangents)))

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        value, mask, zeroed = cotangent
        if mask is None and self.selects:
            mask, zeroed = constant(True), True
        if mask is not None:
            mask = self.transpose(node, Op.registry["broadcast"](mask, node.shape), i)
        return Cotangent(self.transpose(node, value, i), mask, zeroed)
