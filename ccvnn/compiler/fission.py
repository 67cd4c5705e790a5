"""Taking out of a loop the small work that no later step waits for.

Outside, before or after, such work runs on all the steps at once, by whole vectors and on several
threads. That always pays if each op is an instruction to interpret. A long loop runs as machine
code, where it pays only if the work costs more than passing its values through memory.
"""

from collections import Counter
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


def _pays(saving: float, passed: Collection[Node], loop: OpenLoop) -> bool:
    """Say whether to move some work, for which some more values must be had for all the steps."""
    is_short = loop.length is not None and loop.length < estimates.LONG_LOOP
    return is_short or saving > sum(map(estimates.to_keep, passed))


def _saving(node: Node) -> float:
    """Return how much less a node costs in each step, if it runs on all the steps at once."""
    return max(0, estimates.to_compute(node) - node.op.cost * estimates.to_copy(node))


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
    readers = Counter(x for node in nodes for x in node.inputs)
    savings: dict[Node, float] = {}  # of each node, with its share of what leads to it
    for node in filter(early.__contains__, nodes):
        savings[node] = _saving(node) + sum(savings.get(x, 0) / readers[x] for x in node.inputs)
    moved = [x for x in moved if _pays(savings.get(x, 0), [x], loop)]
    if not moved:
        return outputs
    sequences = p.batch_where_needed(moved, dict(zip(loop.slices, loop.sequences, strict=True)))
    return substitute(
        outputs, {x: loop.slice(each) for x, each in zip(moved, sequences, strict=True)}
    )


class Afterwards:
    """Moves the work for some of a body's outputs to after the loop, whose state is settled."""

    def __init__(self, loop: OpenLoop, outputs: Collection[Node]) -> None:
        self.loop = loop
        self._varying = set(_varying(loop, outputs))
        in_chain = postorder(loop.new, loop.since)
        self._recurrent = {*loop.old, *(x for x in in_chain if x.op.form != "view")}
        self._sequences = dict(zip(loop.slices, loop.sequences, strict=True))

    def compute(self, x: Node, *, is_summed: bool) -> Finish | None:
        """If `x` is better computed afterwards, stack what it needs, and return how to finish."""
        loop, varying, recurrent = self.loop, self._varying, self._recurrent
        if not _is_small(x, loop):
            return None
        late = [y for y in postorder([x], loop.since, recurrent) if y in varying and y.inputs]
        read = dict.fromkeys(y for z in late for y in z.inputs if y in recurrent and y in varying)
        needs = [y for y in read if y not in self._sequences]
        is_work = any(node.op.form != "view" for node in late)
        if not is_work or not all(_is_small(node, loop) for node in (*late, *needs)):
            return None
        fresh = [each for each in needs if each not in loop.stepped]
        if not _pays(sum(map(_saving, late)), [*fresh, x], loop):
            return None
        loop.stepped += fresh

        def finish(results: Parts) -> Node:
            assert loop.length is not None
            stacks = {each: results.stepped[loop.stepped.index(each)] for each in needs}
            (stack,) = p.batch([x], self._sequences | stacks, loop.length)
            return _total(stack) if is_summed else stack

        return finish


def _total(stack: Node) -> Node:
    """Return the sum over the steps, which a product takes into its own."""
    if stack.op is p.contract and all(0 in each for each in stack.params.labels):
        (a, b), (left, right) = stack.inputs, stack.params.labels
        return p.contract(a, left, b, right, range(1, stack.params.rank))
    return p.reduce_sum(stack, [0])
