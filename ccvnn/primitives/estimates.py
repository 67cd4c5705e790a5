"""Rough costs in cycles, for choosing between graphs that give the same result.

They assume that a long loop over tiny arrays runs as straight machine code, and that larger arrays
run by vectors.
"""

import math
from collections.abc import Sequence

from ccvnn.graph import Graph, Node, Shape, postorder
from ccvnn.primitives.control import Loop, Switch
from ccvnn.primitives.elementwise import Elementwise, alias
from ccvnn.primitives.results import Multiple
from ccvnn.primitives.ufuncs import floor_divide, remainder

VECTOR_BYTES = 32
MOST_SCALARS = 8  # of an array's elements count singly, and the rest by vectors
SCALAR_FACTOR = 3  # by which a division or an exp of one number exceeds `Primitive.cost`
INTEGER_DIVISION = 8  # which no vector does; less than NumPy's loop takes for it
OPS_PER_CYCLE = 2  # where they do not wait for each other
BYTES_PER_CYCLE = 4  # that are kept and read back, by the gradients of recurrences and of a GRU
LIKELY_LENGTH = 64  # of a free axis, or of a loop that the data ends
LONG_LOOP = 1000  # steps, from which a loop is taken to run as machine code
CALL = 50  # of a routine such as `solve`, before any arithmetic


def elements(shape: Shape) -> int:
    """Return the likely size of an array."""
    return math.prod(n if isinstance(n, int) else LIKELY_LENGTH for n in shape)


def to_keep(node: Node) -> float:
    """Return the cost of storing a value in one loop, and loading it in another."""
    return 1 + elements(node.shape) * node.dtype.itemsize / BYTES_PER_CYCLE


def to_copy(node: Node) -> float:
    """Return the cost of copying a value that is in cache."""
    return elements(node.shape) * node.dtype.itemsize / VECTOR_BYTES


def to_run(graph: Graph) -> float:
    """Return the cost of computing a graph."""
    return sum(map(to_compute, postorder(graph.outputs)))


def to_compute(node: Node) -> float:
    """Return the cost of computing a node, given its inputs."""
    op = node.op
    if isinstance(op, Loop):
        return elements((node.params.length,)) * to_run(node.params.body)
    if isinstance(op, Switch):
        return 2 + max(map(to_run, node.params.branches))
    if isinstance(op, Multiple):
        body = op.body(node)
        return to_run(body) if body else CALL + sum(elements(x.shape) ** 1.5 for x in node.inputs)
    if not node.inputs or op.form in ("view", "result") or op is alias:
        return 0
    if op.form in ("gather", "scatter"):
        return 2 * elements(node.inputs[-1].shape) + to_copy(node)
    count = elements(op.loops(node).extents)
    if op in (remainder, floor_divide) and node.dtype.kind in "iu":
        return INTEGER_DIVISION * count
    singly = min(count, MOST_SCALARS)
    each = SCALAR_FACTOR * op.cost if isinstance(op, Elementwise) and op.cost > 1 else 1
    vectors = (count - singly) * node.inputs[-1].dtype.itemsize / VECTOR_BYTES
    return singly * each + vectors * op.cost


def duration(graph: Graph) -> float:
    """Return the time for a whole program, in which each step of a loop waits for the last."""
    total = 0.0
    for node in postorder(graph.outputs):
        if isinstance(node.op, Loop):
            body = node.params.body
            carried, stepped, _ = node.op.results_of(node, body.outputs)
            work = to_run(body) / OPS_PER_CYCLE + sum(map(to_keep, stepped))
            wait = _longest_chain(body.inputs[: len(carried)], carried)
            total += elements((node.params.length,)) * max(work, wait)
        else:
            total += to_compute(node)
    return total


def _longest_chain(inputs: Sequence[Node], outputs: Sequence[Node]) -> float:
    ready = dict.fromkeys(inputs, 0.0)
    for node in postorder(outputs):
        if times := [ready[x] for x in node.inputs if x in ready]:
            is_simple = isinstance(node.op, Elementwise)
            delay = SCALAR_FACTOR * node.op.cost if is_simple else min(to_compute(node), CALL)
            ready[node] = max(times) + delay
    return max(ready.values(), default=0)
