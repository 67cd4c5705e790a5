"""Under vmap each example is a *lane*, and lanes may disagree on whether some code should run.

All of them then run it. An idle lane must not fail, loop for ever, or put a NaN into the gradient
of a weight that all lanes share. So either the code is *guarded*, or the lane runs it on inputs
that are known to be sound. Only the first leaves the lanes independent of each other.
"""

import math
from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, Spec, postorder, rebuild, updated
from ccvnn.primitives.spans import is_concrete

MOST_PRODUCTS = 128  # in a lane's contraction, for it to be written out


def by_lane(active: Node, x: Node, otherwise: Node | float) -> Node:
    """Return `x` in the active lanes. `active` has only the leading axis, or none."""
    return p.where(p.reshape(active, (*active.shape, *[1] * (x.ndim - active.ndim))), x, otherwise)


def any_in_lane(flags: Node) -> Node:
    """Return whether each lane has a true element."""
    return p.reduce_max(flags, range(1, flags.ndim))


def stand_in(active: Node, inputs: Sequence[Node], has_lanes: Sequence[bool]) -> list[Node]:
    """Give the idle lanes the inputs of an active one, if there is any.

    One node may be an input twice, with lanes and as a whole, so inputs are known by position.
    """
    (count,) = active.shape
    if count == 0:
        return list(inputs)
    lane = p.reduce_max(p.where(active, p.iota(count), 0), [0])

    def sound(x: Node) -> Node:
        return by_lane(active, x, p.stop_gradient(p.gather(x, p.reshape(lane, [1] * x.ndim), 0)))

    return [sound(x) if varies else x for x, varies in zip(inputs, has_lanes, strict=True)]


def guarded(graph: Graph) -> Graph | None:
    """Return a graph that first takes whether its results are wanted, and is harmless if not.

    All its ops keep the mask on a cotangent, so selecting afterwards is enough for derivatives.
    Returns None if there is no such graph that is cheap.
    """
    if not _can_be_guarded(graph):
        return None
    wanted = p.placeholder(Spec((), p.BOOL))
    return Graph((wanted, *graph.inputs), tuple(_guarded(graph, graph.inputs, wanted)))


def _can_be_guarded(graph: Graph) -> bool:
    for node in postorder(graph.outputs):
        if isinstance(node.op, p.Switch):
            is_possible = all(map(_can_be_guarded, node.params.branches))
        elif node.op is p.contract:
            extents = node.op.loops(node).extents
            is_possible = is_concrete(extents) and math.prod(extents) <= MOST_PRODUCTS
        elif node.op in (p.gather, p.put):
            length = node.inputs[0].shape[node.params.axis]
            is_possible = isinstance(length, int) and length > 0
        else:
            is_possible = node.op is p.ensure or not p.may_fail(node)
        if not is_possible:
            return False
    return True


def _guarded(graph: Graph, arguments: Sequence[Node], wanted: Node) -> list[Node]:
    def guard(node: Node, inputs: tuple[Node, ...]) -> Node | list[Node]:
        if node.op is p.ensure:
            return inputs[0] & node.on((inputs[0] | ~wanted,))
        if node.op in (p.gather, p.put):
            return node.on((*inputs[:-1], p.where(wanted, inputs[-1], 0)))
        if node.op is p.contract:
            return p.contract.written_out(node.on(inputs))
        if isinstance(node.op, p.Switch):
            takers = who_takes(inputs[0], len(node.params.branches))
            pairs = zip(node.params.branches, takers, strict=True)
            return selected(takers, [_guarded(f, inputs[1:], wanted & x) for f, x in pairs])
        return updated(node, inputs)

    return rebuild(graph.outputs, guard, dict(zip(graph.inputs, arguments, strict=True)))


def who_takes(index: Node, count: int) -> list[Node]:
    """Return, for each branch of a switch, where the index chooses it."""
    if count == 1:
        return [p.broadcast(p.constant(True), index.shape)]
    if count == 2 and index.dtype == bool:
        return [~index, index]
    index = p.cast(index, "int64")
    return [index <= 0, *[p.equal(index, i) for i in range(1, count - 1)], index >= count - 1]


def selected(takers: Sequence[Node], branches: Sequence[list[Node]]) -> list[Node]:
    """Return each branch's results where it is taken."""
    results = branches[0]
    for active, values in zip(takers[1:], branches[1:], strict=True):
        results = [by_lane(active, *pair) for pair in zip(values, results, strict=True)]
    return results
