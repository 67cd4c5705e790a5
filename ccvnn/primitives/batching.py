"""Giving a graph a new leading axis, by the primitives' own rules."""

from collections.abc import Mapping, Sequence
from typing import Any

from ccvnn.graph import Graph, Node, current_source, postorder
from ccvnn.primitives.leaves import placeholder
from ccvnn.primitives.results import Multiple, result
from ccvnn.primitives.views import broadcast


def batch_where_needed(outputs: Sequence[Node], stacks: Mapping[Node, Node]) -> list[Node]:
    """Return the outputs along a new first axis, given values along it for some of their inputs.

    An output that is the same all along the axis comes back without it.
    """
    new: dict[Node, Any] = dict(stacks)
    for node in postorder(outputs, min((x.serial for x in stacks), default=0), stacks):
        if not any(x in new for x in node.inputs):
            continue
        current_source.set(node.source)
        if node.op is result:
            new[node] = new[node.inputs[0]][node.params[0]]
            continue
        inputs = [new.get(x, x) for x in node.inputs]
        batched = [x.ndim > old.ndim for x, old in zip(inputs, node.inputs, strict=True)]
        if not isinstance(node.op, Multiple):
            is_batched = any(batched)
            new[node] = node.op.batch(node, inputs, batched) if is_batched else node.on((*inputs,))
        elif any(batched):
            new[node] = node.op.batch_all(node, inputs, batched)
        else:
            new[node] = node.op.results(inputs, *node.params)
    return [new.get(x, x) for x in outputs]


def inline_batched(graph: Graph, arguments: Sequence[Node]) -> list[Node]:
    """Repeat a graph on arguments of which some have a new first axis."""
    pairs = zip(graph.inputs, arguments, strict=True)
    examples = [placeholder(like.spec) if x.ndim > like.ndim else x for like, x in pairs]
    stacks = {a: b for a, b in zip(examples, arguments, strict=True) if a is not b}
    outputs = graph(*examples)
    return batch_where_needed(outputs, stacks) if stacks else outputs


def batch(outputs: Sequence[Node], stacks: Mapping[Node, Node], size: int) -> list[Node]:
    """As `batch_where_needed`, but give every output the axis."""
    pairs = zip(outputs, batch_where_needed(outputs, stacks), strict=True)
    return [broadcast(new, (size, *x.shape)) for x, new in pairs]
