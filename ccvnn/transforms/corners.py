"""Higher derivatives at corners, such as that of ``abs`` at 0.

A first derivative there is the mean of the two sides. Applied twice, that would lose the curvature
of a smooth function such as ``cos(abs(x))``, which either side alone gets right. So rules state
both with `by_order`, and the derivative of a derivative takes one side throughout.
"""

from collections.abc import Collection, Sequence
from typing import Any

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, postorder, rebuild, updated
from ccvnn.primitives.arithmetic import is_order_flag


def has_corners(inputs: Collection[Node], outputs: Sequence[Node], since: int) -> bool:
    """Say whether the slope at some corner is among what the outputs make of the inputs."""
    reached = set(inputs)
    for node in postorder(outputs, since):
        if not reached.isdisjoint(node.inputs):
            if is_order_flag(node) or (isinstance(node.op, p.Multiple) and _holds(node.params)):
                return True
            reached.add(node)
    return False


def _holds(param: Any) -> bool:
    if isinstance(param, Graph):
        return has_corners(param.inputs, param.outputs, 0)
    return isinstance(param, tuple) and any(map(_holds, param))


def one_sided(inputs: Collection[Node], outputs: Sequence[Node], since: int) -> list[Node]:
    """Return the outputs, with one side's slope at each corner that the inputs move."""
    reached = set(inputs)

    def rule(node: Node, new: tuple[Node, ...]) -> Node:
        if reached.isdisjoint(node.inputs):
            return node
        reached.add(node)
        if is_order_flag(node):
            return p.less(*new)
        if isinstance(node.op, p.Multiple) and _holds(node.params):
            return node.op.node(new, *map(_one_sided_param, node.params))
        return updated(node, new)

    return rebuild(outputs, rule, since=since)


def _one_sided_param(param: Any) -> Any:
    if isinstance(param, Graph):
        return Graph(param.inputs, tuple(one_sided(param.inputs, param.outputs, 0)))
    return tuple(map(_one_sided_param, param)) if isinstance(param, tuple) else param
