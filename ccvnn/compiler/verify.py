"""Check a finished program, by going through it without its values. Only the tests do this."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.in_place.accesses import Access, accesses, operands_of
from ccvnn.compiler.program import (
    Array,
    Buffer,
    Cursor,
    Form,
    Instruction,
    Keeps,
    Program,
    Region,
    Repeat,
    Space,
    Step,
    count_uses,
    inner,
    walk,
)

TRACKED_BYTES = 64 << 10  # a larger buffer counts as written once any of it is
PLANNED = Space.ARENA, Space.SCRATCH
Axis = tuple[int, int]  # a length and a stride


def verify(program: Program) -> None:
    """Raise AssertionError if a program is ill typed, strays from its buffers, reads what was not
    written or has since been lost, or has tiles that race."""
    _check_places(program.steps, Space.ARENA, program.arena_bytes)
    for region in program.regions:
        _check_places([region], Space.SCRATCH, program.scratch_bytes)
        if region.tile < region.rows:
            _check_tiles(region)
    for item in walk(program.steps):
        if isinstance(item, Instruction):
            _check_types(item)
    rehearsal = _Rehearsal({x.buffer for x in program.outputs})
    rehearsal.run(program.steps, Region())
    for output in program.outputs:
        rehearsal.touch(output, None, Region(), is_write=False)


def _require(condition: object, fault: str, culprit: object) -> None:
    if not condition:
        raise AssertionError(f"{fault}: {culprit}")


def _check_types(item: Instruction) -> None:
    operands = item.operands
    _require(all(x.shape == item.extents for x in operands), "operands differ in shape", item)
    _require(0 not in item.extents, "an instruction is empty", item)
    if item.form in (Form.GATHER, Form.SCATTER):
        _require(operands[2].dtype == np.int64, "indices are not int64", item)
    if item.form is not Form.MAP:
        return
    dtypes = {i: x.dtype for i, x in enumerate(operands) if i >= item.results}
    for statement in item.statements:
        _require(all(i in dtypes for i in statement.inputs), "a value is not defined", item)
        inputs = [dtypes[i] for i in statement.inputs]
        if statement.op is p.where:
            _require(inputs == [p.BOOL, *[statement.dtype] * 2], "a choice is ill typed", item)
        elif statement.op in (p.copy, p.add, p.subtract, p.multiply, p.product_plus):
            _require(set(inputs) == {statement.dtype}, "a statement mixes dtypes", item)
        dtypes[statement.result] = statement.dtype
    results = enumerate(operands[: item.results])
    _require(all(dtypes.get(i) == x.dtype for i, x in results), "a result is not made", item)


def _check_places(steps: Iterable[Step], space: Space, size: int) -> None:
    """Buffers may take turns at one place, but must not straddle two."""
    ends: dict[int, int] = defaultdict(int)
    for buffer in count_uses(steps):
        if buffer.space is space and buffer.size:
            ends[buffer.place] = max(ends[buffer.place], buffer.place + buffer.size)
    for place, following in itertools.pairwise([*sorted(ends), size]):
        _require(ends[place] <= following, "places overlap", (space, place))


def _check_tiles(region: Region) -> None:
    """No tile may touch what another writes, but for the totals of one part."""
    items = list(walk(region.instructions))
    cursors = [cursor for x in items if isinstance(x, Repeat) for cursor in x.cursors]
    own = {x.buffer for x in cursors if x.start.step or x.start.buffer.space is Space.SCRATCH}
    shared = {x for x in count_uses([region]) if x.space is not Space.SCRATCH} - own
    places = [x.place for x in shared if x.space is Space.ARENA and x.size]
    _require(len(places) == len(set(places)), "two buffers of a region share a place", places)

    flat = Region(region.rows, region.tile, region.parts)
    flat.instructions += [x for x in items if isinstance(x, Instruction)]
    by_buffer: dict[Buffer, list[Access]] = defaultdict(list)
    for access in accesses([flat], shared):
        by_buffer[access.array.buffer].append(access)
    for each in by_buffer.values():
        for write in (x for x in each if x.is_write and not x.array.by_part):
            item = write.place.instruction
            assert item is not None
            if write.array.step:
                rivals = [x for x in each if write.meets(x) and write.crosses(x)]
                _require(not rivals, "one tile touches what another writes", item)
            elif item.keeps is not Keeps.NOTHING:
                _require(region.parts == 1, "several parts add to one total", item)
            else:
                _require(region.repeats, "every tile writes the same elements", item)


class _Rehearsal:
    """Follows which bytes hold values. Loops and tiles run twice, and all the arms of a branch."""

    def __init__(self, outputs: set[Buffer]) -> None:
        self._outputs = outputs
        self._written: dict[Buffer, np.ndarray] = {}
        self._holders: dict[tuple[Space, int], Buffer] = {}
        self._cursors: dict[Buffer, tuple[Cursor, int]] = {}  # with the number of steps

    def run(self, items: Iterable[Step | Instruction], region: Region) -> None:
        """Go through steps, or through the instructions of a region."""
        for item in items:
            if isinstance(item, Region):
                for _ in range(1 + (item.tile < item.rows)):
                    self.run(item.instructions, item)
            elif isinstance(item, Repeat):
                self._repeat(item, region)
            else:
                self._operate(item, region)
                self.run(inner(item), region)

    def _repeat(self, loop: Repeat, region: Region) -> None:
        if loop.length == 0:
            for cursor in loop.cursors:
                self._written.setdefault(cursor.start.buffer, np.ones(0, bool))
            return
        cursors = self._cursors
        cursors.update({x.buffer: (x, loop.length or 1) for x in loop.cursors})
        for _ in range(2):
            self.run(loop.test, region)
            if loop.flag:
                self.touch(loop.flag, None, Region(), is_write=False)
            self.run(loop.body, region)
            for a, b in loop.swaps:
                cursors[a], cursors[b] = cursors[b], cursors[a]

    def _operate(self, item: Step | Instruction, region: Region) -> None:
        arrays, results = operands_of(item)
        row, read = None, arrays[results:]
        if isinstance(item, Instruction):
            row = item.row
            if item.form in (Form.REDUCE, Form.SCATTER) or item.keeps is Keeps.ALWAYS:
                read = arrays
        for array in read:
            self.touch(array, row, region, is_write=False)
        for array in arrays[:results]:
            self.touch(array, row, region, is_write=True)

    def touch(self, array: Array, row: int | None, region: Region, *, is_write: bool) -> None:
        """Read or write an array, in all of a region's tiles and all of a loop's steps."""
        buffer, offset, axes = self._resolved(array, row, region)
        _require(not is_write or buffer.space is not Space.CONSTANT, "a constant is written", array)
        is_input = buffer.space is Space.ARGUMENT and buffer not in self._outputs
        if is_input or buffer.space is Space.STACK or any(n == 0 for n, _ in axes):
            return
        low = offset + sum((n - 1) * stride for n, stride in axes if stride < 0)
        high = offset + sum((n - 1) * stride for n, stride in axes if stride > 0)
        _require(low >= 0 and high < buffer.size, "an operand leaves its buffer", array)
        if buffer.space is Space.CONSTANT:
            return
        if is_write and buffer.space in PLANNED:
            holder = self._holders.get((buffer.space, buffer.place), buffer)
            if holder is not buffer:
                self._written.pop(holder, None)
            self._holders[buffer.space, buffer.place] = buffer
        if is_write and buffer not in self._written:
            self._written[buffer] = np.zeros(buffer.size * (buffer.size <= TRACKED_BYTES), bool)
        _require(buffer in self._written, "a buffer is read that holds nothing", array)
        if self._written[buffer].size:
            shape, strides = zip(
                *[x for x in axes[:-1] if x[1] and x[0] > 1], axes[-1], strict=True
            )
            flags: np.ndarray = np.ndarray(shape, bool, self._written[buffer], offset, strides)
            if is_write:
                flags[...] = True
            _require(flags.all(), "elements are read that hold nothing", array)

    def _resolved(
        self, array: Array, row: int | None, region: Region
    ) -> tuple[Buffer, int, list[Axis]]:
        """Return the buffer under an array and its cursors, with the array's bytes in it."""
        axes = [*zip(array.shape, array.strides, strict=True), array.core or (1, 0)]
        if array.by_part:
            axes.append((region.parts, array.step))
        elif array.step:
            if row is not None:  # fusion drops that loop from a tile of one row
                axes[row] = array.shape[row] // region.tile, array.strides[row]
            axes.append((region.rows, array.step))
        buffer, offset = array.buffer, array.offset
        while buffer.space is Space.CURSOR:
            cursor, steps = self._cursors[buffer]
            axes.append((steps, cursor.stride))
            if cursor.start.step:
                axes.append((-(-region.rows // region.tile), cursor.start.step * region.tile))
            buffer, offset = cursor.start.buffer, offset + cursor.start.offset
        return buffer, offset, [*axes, (array.dtype.itemsize, 1)]
