"""Lower a loop: inside one region's tiles if its rows are independent, or else around regions."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

from ccvnn import primitives as p
from ccvnn.compiler.in_place.arms import stage_arms
from ccvnn.compiler.in_place.carrying import merge_carried, rotations
from ccvnn.compiler.in_place.frames import hoist_frames
from ccvnn.compiler.in_place.merging import SMALL_BYTES, rename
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
    count_uses,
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

    Its body reaches each step's part of a sequence through a cursor. It is lowered with a buffer
    for each old value and one for each new, which `carrying` then merges or sets to trade places.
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

        self._old, self._new = ([storage.like(x) for x in self._last] for _ in range(2))
        slices = [self._stepping(x, is_written=False) for x in sequences]
        outputs = [*self._new, *[self._stepping(x, is_written=True) for x in stacked], *sums]
        inputs = [*self._old, *slices, *fixed]
        self._outside = {x.buffer for x in (*inputs, *outputs)}
        self._numbers: dict[Buffer, int] = {}  # of the old values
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

    def _merge(self, steps: list[Step]) -> list[list[Buffer]]:
        """Merge the body's buffers, and return the cycles of those that must trade places."""
        old, new, body = self._old, self._new, self._body
        self._outside.update(count_uses([*body.before.list, *body.after.list]))
        self._outside.update(x.buffer for x in (*old, *new))
        self._numbers = {x.buffer: i for i, x in enumerate(old)}
        stage_arms(steps, self._numbers, self._outside, body.target)
        may_rotate = self._repeat.length is not None
        replaced = merge_carried(steps, old, new, self._outside, may_rotate=may_rotate)
        return rotations([x.buffer for x in old], [x.buffer for x in new], replaced)

    def _rotate(self, cycle: list[Buffer], places: list[Array]) -> dict[Buffer, Buffer]:
        """Return the cursors for a cycle of buffers, which start at these places."""
        cursors = [self._storage.cursor(x).buffer for x in places]
        self._repeat.cursors += map(Cursor, cursors, places)
        self._repeat.swaps += itertools.pairwise(cursors)
        return dict(zip(cycle, cursors, strict=True))

    def _around_regions(self) -> Repeat:
        body, repeat = self._body, self._repeat
        body.run()
        cycles = self._merge(body.steps.list)
        partners = {x[1]: x[0] for x in cycles if len(x) == 2 and x[1] not in self._numbers}
        frames = hoist_frames(body.steps.list, partners, self._outside)
        body.steps.append()
        names: dict[Buffer, Buffer] = {}
        starts: dict[Buffer, Buffer] = {}
        for cycle in cycles:
            if cycle[0].size <= SMALL_BYTES:
                self._carry_small(self._numbers[cycle[0]], is_in_place=len(cycle) == 1)
            else:
                places = self._start(cycle)
                starts |= {x: place.buffer for x, place in zip(cycle, places, strict=True)}
                names |= self._carry_large(cycle, places)
        if frames:
            rename(frames, starts)
            body.before.untiled().instructions += frames
        repeat.body = [*body.steps.list]
        if self._is_while:
            repeat.test, repeat.flag = self._any(self._old[0], Space.ARENA, None)
        rename([repeat], names)
        return repeat

    def _carry_small(self, i: int, *, is_in_place: bool) -> None:
        """Keep a value in a place of its own, which a back end may turn into registers."""
        self._body.before.copy(self._old[i], self._first[i])
        if not is_in_place:
            self._body.steps.copy(self._old[i], self._new[i])
        self._leave.copy(self._last[i], self._old[i])

    def _start(self, cycle: list[Buffer]) -> list[Array]:
        """Return where a cycle of buffers starts, and have the first values put there.

        If the number of steps is known, the last one then leaves each value in its result.
        """
        numbers = [self._numbers.get(buffer) for buffer in cycle]
        like = self._old[self._numbers[cycle[0]]]
        ends = [self._storage.like(like) if i is None else self._last[i] for i in numbers]
        turns = -(self._repeat.length or 0) % len(cycle)
        places = ends[turns:] + ends[:turns]
        for i, place in zip(numbers, places, strict=True):
            if i is not None:
                self._body.before.copy(place, self._first[i])
        return places

    def _carry_large(self, cycle: list[Buffer], places: list[Array]) -> dict[Buffer, Buffer]:
        """Return what the body is to name instead of a cycle of buffers."""
        if len(cycle) == 1:
            return {cycle[0]: places[0].buffer}
        cursors = self._rotate(cycle, places)
        if self._repeat.length is None:
            self._leave.copy(places[0], places[0]._replace(buffer=cursors[cycle[0]]))
        return cursors

    def _within_tiles(self) -> Region:
        body, repeat, graph = self._body, self._repeat, self._body.plan.graph
        (group,), count = body.plan.groups, len(self._old)
        carried = {*graph.inputs[:count], *graph.outputs[:count]}
        steps = LIKELY_STEPS if repeat.length is None else repeat.length
        cut = Group(group.rows, [task for task in group.tasks if task.row is not None])
        region = body.target.plan_region(cut, body.shared, max(1, steps), carried)
        emitter = body.emitter(region)
        for task in group.tasks:
            if task.row is None and task.node not in body.shared:
                body.storage.put(task.node, Buffer(Space.SCRATCH, nbytes(task.node)))
        task_of = {task.node: task for task in group.tasks}
        enter, leave, axes = [], [], []
        for i, (first, last) in enumerate(zip(self._first, self._last, strict=True)):
            task = task_of[graph.outputs[i]]
            axis = None if task.row is None else task.result.index(task.row)
            old, new = emitter.slot(task.node, axis), emitter.slot(task.node, axis)
            self._old[i], self._new[i] = old, new
            if axis is None:
                body.storage.put(graph.inputs[i], old.buffer)
                body.storage.put(task.node, new.buffer)
            else:
                emitter.tiles[graph.inputs[i]], emitter.tiles[task.node] = old, new
                first, last = emitter.cut(first, axis), emitter.cut(last, axis)
            if 0 not in first.shape:
                enter.append(Instruction.copy(old, first, axis))
                leave.append(Instruction.copy(last, old, axis))
            axes.append(axis)
        body.emit(emitter, group.tasks)
        body.add_up(emitter)

        names: dict[Buffer, Buffer] = {}
        for cycle in self._merge([Region(instructions=region.instructions)]):
            i = self._numbers[cycle[0]]
            old = self._old[i]
            if len(cycle) > 1 and old.buffer.size > SMALL_BYTES:
                names |= self._rotate(cycle, [old._replace(buffer=x) for x in cycle])
            elif len(cycle) > 1 and old.buffer.size:
                region.instructions.append(Instruction.copy(old, self._new[i], axes[i]))
        if self._is_while:
            repeat.test, repeat.flag = self._any(self._old[0], Space.SCRATCH, axes[0])
        repeat.body, cursors = [*region.instructions], repeat.cursors
        region.instructions = [repeat, *leave]
        rename(region.instructions, names)
        repeat.cursors = cursors  # which start at the buffers that they stand for
        region.instructions[:0] = enter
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
