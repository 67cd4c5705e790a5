"""Moving into a loop the sums over its steps, so that what they add up is never stored.

A mapped simulation often returns every step of every row, only for a loss to sum them at once.
"""

from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.compiler.fission import FEWEST_STEPS, SMALL_BYTES
from ccvnn.compiler.tasks import nbytes
from ccvnn.graph import Node, current_source, postorder, substitute
from ccvnn.primitives import OpenLoop
from ccvnn.primitives.spans import is_concrete

MOST_STEPS = 100_000  # that are added in order; past this a pairwise sum is noticeably better


def sum_within_loops(outputs: Sequence[Node], since: int) -> Sequence[Node]:
    """Return a graph in which no loop keeps large values only for them to be summed."""
    while True:
        nodes = postorder(outputs, since)
        for loop in dict.fromkeys(x.inputs[0] for x in nodes if _is_large_stack(x, since)):
            axes, totals = _follow_steps(loop, nodes)
            if totals and not any(x in axes for x in outputs):
                outputs = substitute(outputs, _with_totals(loop, axes, totals, nodes))
                break
        else:
            return outputs


def _is_large_stack(node: Node, since: int = 0) -> bool:
    loop = node.inputs[0] if node.op is p.result else node
    if loop is node or not isinstance(loop.op, p.Loop) or loop.serial < since:
        return False
    length, number = loop.params.length, node.params.number - loop.params.carried
    if not isinstance(length, int) or not 0 <= number < loop.params.stacked:
        return False
    is_large = is_concrete(node.shape) and nbytes(node) > SMALL_BYTES * length
    return is_large and FEWEST_STEPS <= length <= MOST_STEPS


def _follow_steps(loop: Node, nodes: list[Node]) -> tuple[dict[Node, int], list[Node]]:
    """Return the values that are made step by step from a loop's large stacked results, with their
    axes of steps, and the sums over those axes. If anything else reads one, there are no sums."""
    axes: dict[Node, int] = {}
    totals, later = [], {loop}
    for node in nodes:
        if not any(x in later for x in node.inputs):
            continue
        later.add(node)
        if node.inputs[0] is loop and _is_large_stack(node):
            axes[node] = 0
        elif any(x in axes for x in node.inputs):
            is_sum = node.op is p.reduce_sum and node.dtype.char in "fd"
            if is_sum and axes[node.inputs[0]] in node.params.axes:
                totals.append(node)
                continue
            found = {_axis_after(node, x, axes[x]) for x in node.inputs if x in axes}
            is_ready = all(x in axes or x not in later for x in node.inputs)
            if len(found) > 1 or (axis := found.pop()) is None or not is_ready:
                return {}, []
            axes[node] = axis
    return axes, totals


def _axis_after(node: Node, x: Node, axis: int) -> int | None:
    """Return where an input's axis goes in a node that treats each place along it alone."""
    if not is_concrete(node.shape) or p.may_fail(node):
        return None
    if isinstance(node.op, p.Elementwise):
        return axis + node.ndim - x.ndim
    if node.op in (p.transpose, p.reshape):
        for i, origin in enumerate(node.op.origins(node)):
            if origin == axis and node.shape[i] == x.shape[axis]:
                return i
    return None


def _with_totals(
    node: Node, axes: dict[Node, int], totals: list[Node], nodes: list[Node]
) -> dict[Node, Node]:
    """Return what replaces some sums, and the loop's other results."""
    loop = node.op.open(node)
    outputs, count = loop.outputs, len(loop.summed)
    step: dict[Node, Node] = {}
    for x, axis in axes.items():
        current_source.set(x.source)
        if x.op is p.result:
            step[x] = outputs[x.params.number]
        elif x.op is p.reshape:
            step[x] = p.reshape(step[x.inputs[0]], _without(x.shape, axis))
        elif x.op is p.transpose:
            order = _renumbered(x.params.order, axes[x.inputs[0]])
            step[x] = p.transpose(step[x.inputs[0]], order)
        else:
            inputs = [step.get(y) or _part_for_a_step(y, x.ndim, axis, loop) for y in x.inputs]
            step[x] = x.op.node(inputs, *x.params)
    for total in totals:
        current_source.set(total.source)
        (x,) = total.inputs
        loop.summed.append(p.reduce_sum(step[x], _renumbered(total.params.axes, axes[x])))
    current_source.set(node.source)
    last, stacked, sums = loop.close()
    results = [*last, *stacked, *sums]
    kept = {x: results[x.params.number] for x in nodes if x.op is p.result and x.inputs[0] is node}
    return kept | dict(zip(totals, sums[count:], strict=True))


def _part_for_a_step(x: Node, rank: int, axis: int, loop: OpenLoop) -> Node:
    """Return what one step needs of a value from before the loop, that is broadcast to a rank."""
    shape = (1,) * (rank - x.ndim) + x.shape
    if shape[axis] == 1:
        return p.reshape(x, _without(shape, axis)) if x.ndim else x
    order = (axis, *_without(range(rank), axis))
    return loop.slice(p.transpose(p.reshape(x, shape), order))


def _without(items: Sequence[int], position: int) -> tuple[int, ...]:
    return (*items[:position], *items[position + 1 :])


def _renumbered(axes: Sequence[int], dropped: int) -> list[int]:
    return [axis - (axis > dropped) for axis in axes if axis != dropped]
