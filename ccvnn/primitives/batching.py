"""Giving a graph a new leading axis, by the primitives' own rules."""

from collections.abc import Mapping, Sequence

from ccvnn.graph import Graph, Node, rebuild, updated
from ccvnn.primitives.leaves import placeholder
from ccvnn.primitives.results import Multiple
from ccvnn.primitives.views import broadcast


def batch_where_needed(outputs: Sequence[Node], stacks: Mapping[Node, Node]) -> list[Node]:
    """Return the outputs along a new first axis, given values along it for some of their inputs.

    An output that is the same all along the axis comes back without it.
    """
    return rebuild(outputs, _batched, stacks, min((x.serial for x in stacks), default=0))


def _batched(node: Node, inputs: tuple[Node, ...]) -> Node | Sequence[Node]:
    batched = [x.ndim > old.ndim for x, old in zip(inputs, node.inputs, strict=True)]
    if not any(batched):
        return updated(node, inputs)
    if isinstance(node.op, Multiple):
        return node.op.batch_all(node, inputs, batched)
    return node.op.batch(node, inputs, batched)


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
