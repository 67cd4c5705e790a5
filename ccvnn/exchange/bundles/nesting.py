"""The ops of the bundle format that hold graphs: control flow, and custom derivatives."""

from collections.abc import Sequence
from typing import Any

from ccvnn import primitives as p
from ccvnn.exchange.bundles import fields
from ccvnn.exchange.bundles.operations import operation
from ccvnn.graph import Graph, Node
from ccvnn.transforms.control.loop_rules import loop_op
from ccvnn.transforms.control.recomputing import recomputed
from ccvnn.transforms.control.switch_rules import switch
from ccvnn.transforms.custom import custom_call, last_order

# The kinds of attribute that the decoder reads itself.
GRAPH, GRAPHS = object(), object()


def _closed(*graphs: Graph) -> tuple[list[Graph], list[Node]]:
    """Return the graphs with the weights that they name as their last inputs, and those weights."""
    return p.enclose([x.inputs for x in graphs], [x.outputs for x in graphs], 0)


@operation("switch", None, branches=GRAPHS)
def _switch(*inputs: Node, branches: Sequence[Graph]) -> list[Node]:
    closed, weights = _closed(*branches)
    return switch.results([*inputs, *weights], tuple(closed))


@operation(
    "loop",
    None,
    body=GRAPH,
    length=lambda value, sizes: None if value is None else fields.length(value, sizes),
    reverse=fields.flag,
    carried=fields.integer,
    sliced=fields.integer,
    stacked=fields.integer,
)
def _loop(
    *inputs: Node, body: Graph, length: Any, reverse: bool, carried: int, sliced: int, stacked: int
) -> list[Node]:
    (body,), weights = _closed(body)
    return loop_op.results([*inputs, *weights], body, length, reverse, carried, sliced, stacked)


@operation("checkpoint", None, body=GRAPH)
def _checkpoint(*inputs: Node, body: Graph) -> list[Node]:
    closed, weights = _closed(body)
    return recomputed.results([*inputs, *weights], *closed)


@operation("custom_vjp", None, primal=GRAPH, forward=GRAPH, backward=GRAPH, count=fields.integer)
def _custom_vjp(
    *inputs: Node, primal: Graph, forward: Graph, backward: Graph, count: int
) -> list[Node]:
    closed, weights = _closed(primal, forward, backward)
    return custom_call.results([*inputs, *weights], *closed, count)


operation("last_order", 1)(last_order)
operation("recall", 1)(p.recall)
