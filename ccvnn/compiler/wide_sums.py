"""Adding in float64 what a long loop sums over its steps, such as a parameter's gradient.

Added one after another in float32, three million equal terms come out 3% short.
"""

from collections.abc import Sequence

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.overlays import is_zero
from ccvnn.graph import Node, next_serial, postorder, rebuild, updated
from ccvnn.primitives.reductions import LONGEST_RUN

WIDE = np.dtype(np.float64)
PLACING = (p.assemble, p.reshape, p.plus)


def widen_long_sums(outputs: Sequence[Node], since: int) -> Sequence[Node]:
    """Return the outputs, with the narrow sums of long loops made wide and rounded once."""
    if not any(map(_is_long_and_narrow, postorder(outputs, since))):
        return outputs

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        node = updated(node, inputs)
        return p.cast(_widened_term(node), node.dtype) if _is_long_and_narrow(node) else node

    return rebuild(outputs, rule, since=since)


def _is_sum_over_steps(node: Node) -> bool:
    if node.op is not p.result or not isinstance(node.inputs[0].op, p.Loop):
        return False
    loop = node.inputs[0].params
    return node.params.number >= loop.carried + loop.stacked


def _is_long_and_narrow(node: Node) -> bool:
    if not _is_sum_over_steps(node) or node.dtype not in LONGEST_RUN:
        return False
    length = node.inputs[0].params.length
    return length is None or (isinstance(length, int) and length > LONGEST_RUN[node.dtype])


def _widened(x: Node, since: int = 0) -> Node:
    """Return a value in float64. A few values among zeros are widened before they are placed."""
    nodes, wanted = postorder([x], since), {x}
    for node in reversed(nodes):
        if node in wanted and node.op in PLACING:
            wanted.update(node.inputs)
    wide: dict[Node, Node] = {}
    for node in filter(wanted.__contains__, nodes):
        if node.op in PLACING:
            inputs = [wide.get(y) or p.cast(y, WIDE) for y in node.inputs]
            wide[node] = node.op.node(inputs, *node.params)
        else:
            wide[node] = _widened_term(node)
    return wide.get(x) or p.cast(x, WIDE)


def _widened_term(node: Node) -> Node:
    if is_zero(node):
        return p.broadcast(p.constant(0, WIDE), node.shape)
    if node.op is p.scatter_add:
        values, indices = node.inputs
        return node.op.node([p.cast(values, WIDE), indices], *node.params)
    if _is_sum_over_steps(node):
        loop = node.inputs[0].op.open(node.inputs[0])
        loop.summed = [_widened(loop.outputs[node.params.number], loop.since)]
        return loop.close().whole[0]
    if node.op is p.result and isinstance(node.inputs[0].op, p.Switch):
        start, (index, *operands) = next_serial(), node.inputs[0].inputs
        arms = [f(*operands)[node.params.number] for f in node.inputs[0].params.branches]
        return p.branch(index, [[_widened(arm, start)] for arm in arms], start)[0]
    return p.cast(node, WIDE)
