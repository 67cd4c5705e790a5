"""Tasks: the nodes that compute something, with the views between them folded into operands."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ccvnn import primitives as p
from ccvnn.compiler.in_place.pieces import main_piece
from ccvnn.compiler.in_place.updates import SMALL_SHARE, tables_of
from ccvnn.compiler.layout import Layouts, base_of, is_view
from ccvnn.compiler.target import Target
from ccvnn.graph import Graph, Node, Shape, postorder
from ccvnn.primitives import Axes, Elementwise


class Operand(NamedTuple):
    """An input of a task, the loop that walks each of its axes, and the task that produces it."""

    node: Node
    axes: Axes
    producer: Task | None


@dataclass(slots=True, eq=False)
class Task:
    """A loop nest that computes one node."""

    node: Node
    form: str
    op: Elementwise  # applied at each point of the loops
    extents: Shape
    result: Axes
    operands: list[Operand]
    divisible: list[int]  # the loops that can be cut into tiles
    cycles: float
    row: int | None = None  # the loop that is cut, if any
    innermost: list[int] = field(default_factory=list)  # loops along its largest arrays' memory
    shifted: tuple[int, ...] = ()  # loops that walk only a window of the result
    adds: bool = False  # whether the result is a total over the steps of a loop
    results: list[Node] = field(default_factory=list)  # for a node that has several

    @property
    def is_matmul(self) -> bool:
        """Whether it is a contraction, and more than one dot product."""
        return self.form == "contract" and self.node.size > 1

    def read_along(self, loop: int | None) -> list[Operand]:
        """Return the operands that tiles along a loop read. A frame is copied before them."""
        return [x for x in self.operands if loop in x.axes or loop not in self.shifted]

    @property
    def accumulates(self) -> bool:
        """Whether the result is a total over the rows."""
        return self.row is not None and self.row not in self.result


def nbytes(node: Node) -> int:
    """Return the size of a value."""
    return node.size * node.dtype.itemsize


def make_tasks(graph: Graph, layouts: Layouts, target: Target) -> list[Task]:
    """Return the graph's tasks in the order of the user's program."""
    tasks = []
    producers: dict[Node, Task] = {}
    for node in postorder(graph.outputs):
        if node.op is p.result:
            producers[node] = producers[node.inputs[0]]
            producers[node].results.append(node)
        elif (node.inputs and node.op.form != "view") or isinstance(node.op, p.Multiple):
            producers[node] = _task(node, producers, layouts, target)
            tasks.append(producers[node])
    return tasks


def _task(node: Node, producers: dict[Node, Task], layouts: Layouts, target: Target) -> Task:
    op = node.op
    if isinstance(op, p.Multiple):
        scalar_op, loops = p.copy, p.Loops((), (), tuple((None,) * x.ndim for x in node.inputs))
    else:
        scalar_op, loops = op.scalar_op, op.loops(node)
    shifted: tuple[int, ...] = ()
    if (main := main_piece(node)) is not None:  # its loops are the task's, and all can be cut
        inputs = [loops.result if i == main else axes for i, axes in enumerate(loops.inputs)]
        shifted, loops = loops.whole, p.Loops(node.inputs[main].shape, loops.result, (*inputs,))
    operands = [
        Operand(x, axes, producers.get(base_of(x)))
        for x, axes in zip(node.inputs, loops.inputs, strict=True)
    ]
    steps = math.prod(loops.extents) if node.size else 0
    divisible = [i for i, n in enumerate(loops.extents) if steps and n > 1 and i not in loops.whole]
    itemsize = max(x.dtype.itemsize for x in (node, *node.inputs[:1]))
    cycles = target.cycles(op, max(steps, node.size), itemsize)
    task = Task(node, op.form, scalar_op, loops.extents, loops.result, operands, divisible, cycles)
    task.shifted = shifted
    if len(loops.extents) > 1 and divisible:
        arrays = [(node, loops.result), *[(x.node, x.axes) for x in operands]]
        largest = max(x.size for x, _ in arrays)
        task.innermost = [
            loop
            for x, axes in arrays
            for loop, stride in zip(axes, layouts[x], strict=True)
            if x.size == largest and stride == x.dtype.itemsize and loop in divisible
        ]
        for loop in task.innermost[:1] if not task.is_matmul else ():
            # Tiles along it would either be narrower than a few cache lines, or overflow.
            if largest // loops.extents[loop] * target.narrowest_tile > target.largest_tile:
                divisible.remove(loop)
    return task


def leave_updates_whole(tasks: list[Task], *, owns_inputs: bool) -> None:
    """Keep out of tiles the copies and small updates of tables that are not made tile by tile.

    They will take over their table's memory, which leaves them little to do. An input's memory can
    be taken only if the graph `owns_inputs`.
    """
    for task in tasks:
        node = task.node
        if node.op is p.copy:
            is_small = base_of(node.inputs[0]).size == node.size
        else:
            is_update = task.form == "assemble" and bool(tables_of(node))
            is_small = is_update and sum(x.size for x in node.inputs[1:]) * SMALL_SHARE <= node.size
        if not is_small:
            continue
        if source := task.operands[0].producer:
            is_whole = bool(source.shifted) or not source.divisible
        else:
            is_whole = owns_inputs and base_of(node.inputs[0]).op is p.placeholder
        if is_whole:
            task.divisible.clear()


def upstream(operand: Operand, loop: int | None) -> tuple[int, int] | None:
    """Follow a loop back through an operand's views to the producer's loop that keeps in step.

    Returns that loop and the most tiles that the two can both be cut into, or None if a tile of
    the operand is not a tile of the producer's result.
    """
    if loop is None or operand.producer is None or loop not in operand.axes:
        return None
    node, axis = operand.node, operand.axes.index(loop)
    rows = node.shape[axis]
    while is_view(node):
        axis, (node,) = node.op.origins(node)[axis], node.inputs
        if axis is None:
            return None
        rows = math.gcd(rows, node.shape[axis])
    found = operand.producer.result[axis] if operand.producer.divisible else None
    if found in operand.producer.shifted:
        return None
    return (found, rows) if found in operand.producer.divisible and found is not None else None
