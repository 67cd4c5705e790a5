"""The ops of the bundle format that hold graphs: control flow, and custom derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.bundles import fields
from ccvnn.exchange.bundles.operations import operation, takes
from ccvnn.graph import Graph, Node, Spec
from ccvnn.primitives.control import step_of
from ccvnn.trace.checks import require
from ccvnn.transforms.control.loop_rules import loop_op
from ccvnn.transforms.control.recomputing import recomputed
from ccvnn.transforms.control.switch_rules import switch
from ccvnn.transforms.custom import custom_call, last_order

# The kinds of attribute that the decoder reads itself.
GRAPH, GRAPHS = object(), object()
MISFIT = "its graphs do not fit each other and its inputs"


def _specs(nodes: Sequence[Node]) -> list[Spec]:
    return [x.spec for x in nodes]


def _closed(*graphs: Graph) -> tuple[list[Graph], list[Node]]:
    """Return the graphs with the weights that they name as their last inputs, and those weights."""
    return p.enclose([x.inputs for x in graphs], [x.outputs for x in graphs], 0)


@operation("switch", None, branches=GRAPHS)
def _switch(*inputs: Node, branches: Sequence[Graph]) -> list[Node]:
    takes(inputs and not inputs[0].shape and inputs[0].dtype in (bool, np.int64), *inputs)
    require(branches, "it has no branches")
    wanted = _specs(inputs[1:]), _specs(branches[0].outputs)
    require(all((_specs(x.inputs), _specs(x.outputs)) == wanted for x in branches), MISFIT)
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
    require(carried + sliced <= len(inputs) and carried + stacked <= len(body.outputs), MISFIT)
    end = carried + sliced
    first, sequences, whole = inputs[:carried], inputs[carried:end], inputs[end:]
    takes(not any(map(p.is_stack, first + whole)), *inputs)
    for x in sequences:
        takes(length is None if p.is_stack(x) else x.shape[:1] == (length,), x)
    if length is None and not sequences:
        require(first and first[0].dtype == bool and not reverse, "nothing says when it ends")
    require(
        _specs(body.inputs) == [*_specs(first), *map(step_of, sequences), *_specs(whole)]
        and _specs(body.outputs[:carried]) == _specs(first)
        and all(x.dtype.kind == "f" for x in body.outputs[carried + stacked :]),
        MISFIT,
    )
    (body,), weights = _closed(body)
    return loop_op.results([*inputs, *weights], body, length, reverse, carried, sliced, stacked)


@operation("checkpoint", None, body=GRAPH)
def _checkpoint(*inputs: Node, body: Graph) -> list[Node]:
    require(_specs(body.inputs) == _specs(inputs), MISFIT)
    closed, weights = _closed(body)
    return recomputed.results([*inputs, *weights], *closed)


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
        MISFIT,
    )
    closed, weights = _closed(primal, forward, backward)
    return custom_call.results([*inputs, *weights], *closed, count)


operation("last_order", 1)(last_order)
operation("recall", 1)(p.recall)
