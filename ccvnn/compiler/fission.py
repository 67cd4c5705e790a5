"""Taking out of a loop the small work that no later step waits for.

Outside, before or after, such work runs on all the steps at once, by whole vectors and on several
threads. That always pays if each op is an instruction to interpret. A long loop runs as machine
code, where it pays only if the work costs more than passing its values through memory.
"""

from collections.abc import Callable, Collection

from ccvnn import primitives as p
from ccvnn.compiler.layout import base_of
from ccvnn.compiler.tasks import nbytes
from ccvnn.graph import Node, postorder, substitute
from ccvnn.primitives import OpenLoop, Parts, estimates

FEWEST_STEPS = 32
SMALL_BYTES = 256  # of one step's value
MOST_BYTES = 64 << 20  # of one value for all the steps

# Makes a result of the original loop from those of the changed one.
Finish = Callable[[Parts], Node]


def _is_small(node: Node, loop: OpenLoop) -> bool:
    if not isinstance(loop.length, int) or loop.length < FEWEST_STEPS or node.dtype.kind == "V":
        return False
    return node.op.form == "view" or nbytes(node) <= min(SMALL_BYTES, MOST_BYTES // loop.length)


def _pays(work: Collection[Node], passed: Collection[Node], loop: OpenLoop) -> bool:
    """Say whether to move some work, for which some more values must be had for all the steps."""
    if loop.length is not None and loop.length < estimates.LONG_LOOP:
        return True
    costs = [estimates.to_compute(x) - x.op.cost * estimates.to_copy(x) for x in _arithmetic(work)]
    return sum(costs) > sum(map(estimates.to_keep, passed))


def _arithmetic(nodes: Collection[Node]) -> list[Node]:
    return [x for x in nodes if x.inputs and x.op.form != "view"]


def _is_cheap(node: Node) -> bool:
    return isinstance(node.op, p.Elementwise) and node.op.cost <= 1


def _varying(loop: OpenLoop, outputs: Collection[Node]) -> list[Node]:
    found = dict.fromkeys([*loop.old, *loop.slices])
    for node in postorder(outputs, loop.since):
        if any(x in found for x in node.inputs):
            found[node] = None
    return list(found)


def compute_before(loop: OpenLoop, outputs: list[Node]) -> list[Node]:
    """Return a body's outputs, having made sequences of what depends on its sequences alone."""
    nodes = _varying(loop, outputs)
    varying, early = set(nodes), set(loop.slices)
    for node in nodes:
        is_ready = node.inputs and all(x in early or x not in varying for x in node.inputs)
        if is_ready and node.op is not p.result and _is_small(node, loop):
            early.add(node)
    for node in reversed(nodes):  # a cheap op costs little in a chain that stays
        is_chained = all(x.op is not p.contract for x in node.inputs)
        if node not in early and isinstance(node.op, p.Elementwise) and is_chained:
            early -= {x for x in node.inputs if _is_cheap(x) and x.shape == node.shape}
    read = [*outputs, *(x for node in nodes if node not in early for x in node.inputs)]
    moved = [x for x in dict.fromkeys(base_of(x) for x in read if x in early) if x.inputs]
    moved = [x for x in moved if _pays(early.intersection(postorder([x], loop.since)), [x], loop)]
    if not moved:
        return outputs
    sequences = p.batch_where_needed(moved, dict(zip(loop.slices, loop.sequences, strict=True)))
    return substitute(
        outputs, {x: loop.slice(each) for x, each in zip(moved, sequences, strict=True)}
    )


def compute_after(loop: OpenLoop, x: Node, *, is_summed: bool) -> Finish | None:
    """If `x` is better computed after the loop, stack what it needs, and return how to finish."""
    if not _is_small(x, loop):
        return None
    assert loop.length is not None
    varying, length = set(_varying(loop, [x])), loop.length
    recurrent = {*loop.old, *(y for y in postorder(loop.new, loop.since) if y.op.form != "view")}
    late = [y for y in postorder([x], loop.since, recurrent) if y in varying and y.inputs]
    read = dict.fromkeys(y for node in late for y in node.inputs if y in recurrent and y in varying)
    needs = [y for y in read if y not in loop.slices]
    if not _arithmetic(late) or not all(_is_small(node, loop) for node in (*late, *needs)):
        return None
    fresh = [each for each in needs if each not in loop.stepped]
    if not _pays(late, [*fresh, x], loop):
        return None
    loop.stepped += fresh
    slices = dict(zip(loop.slices, loop.sequences, strict=True))

    def finish(results: Parts) -> Node:
        stacks = {each: results.stepped[loop.stepped.index(each)] for each in needs}
        (stack,) = p.batch([x], slices | stacks, length)
        if is_summed and stack.op is p.contract and all(0 in each for each in stack.params.labels):
            a, b = stack.inputs
            left, right, rank = stack.params.left, stack.params.right, stack.params.rank
            return p.contract(a, left, b, right, range(1, rank))
        return p.reduce_sum(stack, [0]) if is_summed else stack

    return finish
