"""The ops of the bundle format that hold graphs."""

from collections.abc import Sequence
from typing import Any

from ccvnn.exchange.bundles import fields
from ccvnn.exchange.bundles.operations import operation
from ccvnn.graph import Graph, Node, Spec
from ccvnn.primitives import enclose
from ccvnn.trace.checks import require
from ccvnn.transforms.custom import custom_call, last_order

GRAPH: Any = object()  # the kind of an attribute that is a graph


def _specs(nodes: Sequence[Node]) -> list[Spec]:
    return [x.spec for x in nodes]


operation("last_order", 1)(last_order)


@operation("custom_vjp", None, primal=GRAPH, forward=GRAPH, backward=GRAPH, count=fields.integer)
def _custom_vjp(
    *inputs: Node, primal: Graph, forward: Graph, backward: Graph, count: int
) -> list[Node]:
    given, results = _specs(inputs), _specs(primal.outputs)
    again, residuals = forward.outputs[: len(results)], forward.outputs[len(results) :]
    require(
        _specs(primal.inputs) == _specs(forward.inputs) == given
        and _specs(again) == results
        and _specs(backward.inputs) == _specs(residuals) + results + given
        and _specs(backward.outputs) == given[:count]
        and count <= len(given),
        "its graphs do not fit each other and its inputs",
    )
    graphs = primal, forward, backward
    closed, weights = enclose([[*x.inputs] for x in graphs], [[*x.outputs] for x in graphs], 0)
    return custom_call.results([*inputs, *weights], *closed, count)
