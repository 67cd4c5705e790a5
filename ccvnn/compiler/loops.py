"""Lower a loop: inside one region's tiles if its rows are independent, or else around regions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ccvnn import primitives as p
from ccvnn.compiler.commit import overwrite
from ccvnn.compiler.program import (
    Array,
    Buffer,
    Cursor,
    Form,
    Instruction,
    Region,
    Repeat,
    Space,
    Step,
)
from ccvnn.compiler.regions import Group
from ccvnn.compiler.schedule import schedule_loop
from ccvnn.compiler.step_list import StepList
from ccvnn.compiler.storage import with_axes
from ccvnn.compiler.tasks import nbytes
from ccvnn.graph import Node

if TYPE_CHECKING:
    from ccvnn.compiler.lowering import Lowering

LIKELY_STEPS = 16  # of a loop whose length is not known, for the cost model


class LoopLowering:
    """The steps for one loop.

    Its body reaches what moves from step to step through cursors. A carried value has two places,
    whose cursors swap after each step, unless the new value can be written over the old.
    """

    def __init__(
        self, node: Node, inputs: list[Array], results: list[Array], outer: Lowering
    ) -> None:
        self._first, sequences, fixed = node.op.inputs_of(node, inputs)
        self._last, stacked, sums = node.op.results_of(node, results)
        self._storage = storage = outer.storage
        length, reverse = node.params.length, node.params.reverse
        self._is_while = length is None and not sequences
        self._repeat = Repeat(length, reverse, node.source)
        # The plan frees a carried value's second place with the loop, so it is emptied at once.
        self._leave = StepList(outer.target)

        self._old, self._new = ([storage.cursor(x) for x in self._last] for _ in range(2))
        slices = [self._stepping(x, is_written=False) for x in sequences]
        outputs = [*self._new, *[self._stepping(x, is_written=True) for x in stacked], *sums]
        inputs = [*self._old, *slices, *fixed]
        plan = schedule_loop(node, [x.strides for x in inputs], outer.target)
        whole = node.op.inputs_of(node, plan.graph.inputs).whole
        self._body = outer.nested(plan, inputs, outputs, {*whole})

    def run(self) -> list[Step]:
        """Return the loop, with the steps that go before and after it."""
        body = self._body
        loop = self._within_tiles() if body.plan.rows_are_independent else self._around_regions()
        return [*body.before.list, loop, *self._leave.list, *body.after.list]

    def _stepping(self, array: Array, *, is_written: bool) -> Array:
        """Return one step's part of an array or a stack."""
        if array.buffer.space is Space.STACK:
            part, stride = array, math.prod(array.shape) * array.dtype.itemsize
        else:
            part = array._replace(shape=array.shape[1:], strides=array.strides[1:])
            stride = array.strides[0]
        cursor = self._storage.cursor(part)
        self._repeat.cursors.append(Cursor(cursor.buffer, array, stride, is_written))
        return cursor

    def _carry(self, old: Array, new: Array, places: Sequence[Array]) -> None:
        self._repeat.cursors += [
            Cursor(x.buffer, at) for x, at in zip((old, new), places, strict=False)
        ]
        self._repeat.swaps += [(old.buffer, new.buffer)] * (len(places) - 1)

    def _around_regions(self) -> Repeat:
        body, repeat = self._body, self._repeat
        body.run()
        repeat.body = [*body.steps.list]
        swapped = {
            old.buffer
            for old, _ in overwrite(body.steps.list, [*zip(self._old, self._new, strict=True)])
        }
        for first, old, new, last in zip(
            self._first, self._old, self._new, self._last, strict=True
        ):
            body.before.copy(last, first)
            if old.buffer in swapped:
                self._carry(
                    old, new, [last, self._storage.allocate(Space.ARENA, last.shape, last.dtype)]
                )
                self._leave.copy(last, old)
            else:
                self._carry(old, new, [last])
        if self._is_while:
            repeat.test, repeat.flag = self._any(self._old[0], Space.ARENA, None)
        return repeat

    def _within_tiles(self) -> Region:
        body, repeat, graph = self._body, self._repeat, self._body.plan.graph
        (group,), count = body.plan.groups, len(self._old)
        carried = {*graph.inputs[:count], *graph.outputs[:count]}
        steps = LIKELY_STEPS if repeat.length is None else repeat.length
        cut = Group(group.rows, [task for task in group.tasks if task.row is not None])
        region = body.target.plan_region(cut, body.shared, max(1, steps), carried)
        emitter, enter, leave = body.emitter(region), [], []
        for task in group.tasks:
            if task.row is None and task.node not in body.shared:
                body.storage.put(task.node, Buffer(Space.SCRATCH, nbytes(task.node)))
        task_of = {task.node: task for task in group.tasks}
        for i, (first, last) in enumerate(zip(self._first, self._last, strict=True)):
            task = task_of[graph.outputs[i]]
            axis = None if task.row is None else task.result.index(task.row)
            places = [emitter.slot(task.node, axis) for _ in range(2)]
            old, new = (places[0]._replace(buffer=x[i].buffer) for x in (self._old, self._new))
            if axis is not None:
                emitter.tiles[graph.inputs[i]], emitter.tiles[task.node] = old, new
                first, last = emitter.cut(first, axis), emitter.cut(last, axis)
            self._carry(old, new, places)
            if 0 not in first.shape:
                enter.append(Instruction.copy(places[0], first, axis))
                leave.append(Instruction.copy(last, old, axis))
            if self._is_while and i == 0:
                repeat.test, repeat.flag = self._any(old, Space.SCRATCH, axis)
        body.emit(emitter, group.tasks)
        body.add_up(emitter)
        repeat.body, region.instructions = [*region.instructions], [*enter, repeat, *leave]
        return region

    def _any(self, flags: Array, space: Space, row: int | None) -> tuple[list[Instruction], Array]:
        """Return the instructions that find whether any flag is set, and where they say so."""
        if not flags.shape:
            return [], flags
        false = self._storage.scalar(False, flags.dtype)
        if 0 in flags.shape:
            return [], false
        found = self._storage.allocate(space, (), flags.dtype)
        total = with_axes(found, (), flags.shape)
        fold = Instruction.of(Form.REDUCE, p.maximum, (total, flags), row)
        return [Instruction.copy(found, false), fold], found
