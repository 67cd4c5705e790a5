"""Carrying masks through a backward rule that the user wrote."""

from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, rebuild
from ccvnn.primitives import Cotangent
from ccvnn.primitives.masks import either


def apply_masked(graph: Graph, arguments: Sequence[Node | Cotangent]) -> list[Cotangent]:
    """Repeat a graph on nodes and cotangents.

    A mask goes as far as the steps are plainly linear. Any other step sees zeros in its place.
    """
    pairs = list(zip(graph.inputs, arguments, strict=True))
    flows = {x: g for x, g in pairs if isinstance(g, Cotangent)}

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        incoming = [flows.get(x) for x in node.inputs]
        is_masked = any(g and g.mask for g in incoming)
        if is_masked and (outgoing := _through(node, inputs, incoming)):
            flows[node] = outgoing
            return p.settle(outgoing)
        return node.on(inputs)

    given = {x: p.settle(g) if isinstance(g, Cotangent) else g for x, g in pairs}
    outputs = zip(graph.outputs, rebuild(graph.outputs, rule, given), strict=True)
    return [flows.get(x, Cotangent(value)) for x, value in outputs]


def _through(
    node: Node, inputs: tuple[Node, ...], incoming: list[Cotangent | None]
) -> Cotangent | None:
    """Return a linear step's result with its mask. The inputs are 0 outside their masks."""
    i, (value, mask, _) = next((i, g) for i, g in enumerate(incoming) if g and g.mask)
    assert mask is not None
    if node.op in (p.add, p.subtract, p.plus, p.minus):
        a, b = (g and g.mask for g in incoming)
        return Cotangent(node.on(inputs), either(a, b), zeroed=True)
    if node.op in (p.multiply, p.negative, p.cast) or (node.op is p.divide and i == 0):
        return Cotangent(node.on((*inputs[:i], value, *inputs[i + 1 :])), mask)
    if node.op is p.where and i and p.scalar_value(inputs[3 - i]) == 0:
        return Cotangent(node.on(inputs), mask, zeroed=True)
    if node.op.form == "view" or node.op is p.reduce_sum:
        op = p.reduce_max if node.op is p.reduce_sum else node.op
        mask = op.node([p.broadcast(mask, value.shape)], *node.params)
        return Cotangent(node.on(inputs), mask, zeroed=True)
    if node.op is p.contract:  # it is the pullback of another contraction
        own, other = node.params.labels[i], node.params.labels[1 - i]
        stand_in = p.placeholder(node.spec)
        original = p.contract(stand_in, range(node.ndim), inputs[1 - i], other, own)
        return p.contract.pull(original, Cotangent(inputs[i], mask, zeroed=True), 0)
    return None
