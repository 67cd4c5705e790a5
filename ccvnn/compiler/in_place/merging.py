"""Merge a buffer with its copy, where the one is done with before the other is changed."""

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ccvnn import primitives as p
from ccvnn.compiler.in_place.accesses import Access, accesses, places
from ccvnn.compiler.program import (
    Array,
    Branch,
    Buffer,
    Form,
    HostCall,
    Instruction,
    Region,
    Repeat,
    Space,
    Step,
)
from ccvnn.compiler.storage import is_same

SMALL_BYTES = 1024  # a back end may keep a buffer of this size in registers
MOST_COMPARISONS = 256  # of one access with writes that precede it, which keeps the pass linear
# These read each element before they write it, so their result may be one of their inputs.
IN_PLACE_OPS = frozenset(
    [
        *(p.add, p.subtract, p.multiply, p.divide, p.negative, p.square, p.maximum, p.minimum),
        *(p.product_plus, p.product_minus, p.minus_product, p.where),
        *(p.logical_and, p.logical_or, p.logical_not),
    ]
)


class Merger:
    """Merges the buffers of a program or of a loop's body, and of the branches in that.

    Nothing changes until `finish`. Only the `watched` buffers, and those of `copies`, can merge.
    """

    def __init__(self, steps: list[Any], watched: Collection[Buffer] = ()) -> None:
        self._steps = steps
        self._names: dict[Buffer, Buffer] = {}
        self._needless: set[tuple[int, int]] = set()  # the places of copies
        pairs = [
            (x.operands[1].buffer, x.operands[0].buffer)
            for _, x in places(steps)
            if isinstance(x, Instruction) and keeps_places(x)
        ]
        # Each source with its destination, the last first, so that a table's last update wins.
        self.copies = list(dict.fromkeys(reversed(pairs)))
        self.reads: dict[Buffer, list[Access]] = defaultdict(list)
        self.writes: dict[Buffer, list[Access]] = defaultdict(list)  # in the program's order
        buffers = {*watched, *(buffer for pair in pairs for buffer in pair)}
        for access in accesses(steps, buffers) if buffers else ():
            (self.writes if access.is_write else self.reads)[access.array.buffer].append(access)

    def name(self, buffer: Buffer) -> Buffer:
        """Return what a buffer has been merged into, or else itself."""
        while buffer in self._names:
            buffer = self._names[buffer]
        return buffer

    def merge_into_copy(self, source: Buffer, destination: Buffer) -> None:
        """Have a buffer that no other steps know of computed where its copy would be."""
        if source.size <= SMALL_BYTES and destination.space in (Space.CURSOR, Space.ARGUMENT):
            is_in_loop = any(x.place.region is None for x in self.writes[source])
            if is_in_loop or destination.space is Space.CURSOR:
                return  # it is better off in registers
        self.merge(source, destination, into=destination)

    def can_follow(self, first: Buffer, second: Buffer) -> bool:
        """Say whether the steps would do the same if two buffers were one.

        They must leave nothing in `first` for later steps, and find nothing in `second`.
        """
        is_alike = (first.space is Space.SCRATCH) == (second.space is Space.SCRATCH)
        if first is second or first.size != second.size or not is_alike:
            return False
        copies = self._copies_between(first, second)
        return all(
            access.place[:2] in self._needless or self._is_done(access, second, copies)
            for access in (*self.reads[first], *self.writes[first])
        )

    def merge(self, first: Buffer, second: Buffer, into: Buffer) -> bool:
        """Make one of two buffers if `second` can follow `first`, and say whether it can."""
        if not self.can_follow(first, second):
            return False
        self._needless |= self._copies_between(first, second)
        for lists in (self.reads, self.writes):
            fewer, more = sorted([lists.pop(first, []), lists.pop(second, [])], key=len)
            for access in fewer:
                bisect.insort(more, access, key=lambda x: x.place[:2])
            lists[into] = more
        self._names[second if into is first else first] = into
        return True

    def changes(self, buffer: Buffer) -> list[Access]:
        """Return the writes to a buffer that remain."""
        return [x for x in self.writes[buffer] if x.place[:2] not in self._needless]

    def finish(self) -> None:
        """Rename the merged buffers, and drop the copies between them."""
        rename(self._steps, {buffer: self.name(buffer) for buffer in self._names})

    def _copies_between(self, first: Buffer, second: Buffer) -> set[tuple[int, int]]:
        readers = [(x.place[:2], x.place.instruction) for x in self.reads[first]]
        copies = [(at, x.operands[0].buffer) for at, x in readers if x and keeps_places(x)]
        return {at for at, destination in copies if self.name(destination) is second}

    def _is_done(self, access: Access, second: Buffer, copies: set[tuple[int, int]]) -> bool:
        """Say whether an access would come before every write to `second` that bears on it."""
        for count, write in enumerate(self.writes[second]):
            if write.place.step > access.place.step:
                break
            at = write.place[:2]
            is_later = at > access.place[:2] and not write.is_tiled
            if is_later and (count > MOST_COMPARISONS or not _sweeps(access)):
                break  # these could only make a stencil of it
            if at in self._needless or (at in copies and not access.is_write):
                continue
            if count > MOST_COMPARISONS or not _is_unaffected(access, write):
                return False
        return True


def keeps_places(item: Instruction) -> bool:
    """Say whether an instruction copies elements to the same places in another buffer."""
    if not item.is_copy:
        return False
    result, source = item.operands
    return is_same(result._replace(buffer=source.buffer), source)


def _is_unaffected(access: Access, write: Access) -> bool:
    """Say whether an access, in the write's step or a later one, misses it or comes first."""
    reader, writer = access.place.instruction, write.place.instruction
    if reader is None or writer is None or access.place.step != write.place.step:
        return access.place.excludes(write.place) or not access.meets(write)
    if access.array[1:] == write.array[1:] and reader.row == writer.row:
        if access.place.order == write.place.order:
            return writer.form is Form.MAP and writer.op in IN_PLACE_OPS
        is_apart = not write.is_tiled or (writer.form is Form.MAP and write.array.step != 0)
        if is_apart and access.place.order < write.place.order:
            return True
    is_first = access.place.order < write.place.order and not _is_stencil(access, write)
    if is_first and not (write.is_tiled and access.crosses(write)):
        return True
    return not access.meets(write)


def _is_stencil(read: Access, write: Access) -> bool:
    """Say whether a map reads the neighbours of what another writes. In one buffer they would be
    two passes, so they are better off with two."""
    is_shifted = read.array.shape == write.array.shape and read.array.strides == write.array.strides
    return is_shifted and _sweeps(read) and _sweeps(write)


def _sweeps(access: Access) -> bool:
    """Say whether an access is that of arithmetic on most of a large buffer."""
    item, size = access.place.instruction, access.array.buffer.size
    if item is None or item.form is not Form.MAP or item.is_copy or size <= SMALL_BYTES:
        return False
    return 2 * math.prod(access.whole.shape) * access.array.dtype.itemsize >= size


def merge_copies(steps: list[Step], outside: Collection[Buffer]) -> None:
    """Merge a program's buffers with their copies. Those `outside` must keep their values."""
    merger = Merger(steps)
    for pair in merger.copies:
        source, destination = map(merger.name, pair)
        if is_local(source, outside):
            merger.merge_into_copy(source, destination)
    merger.finish()


def is_local(buffer: Buffer, outside: Collection[Buffer]) -> bool:
    """Say whether some steps, which share the buffers `outside` with others, own a buffer."""
    return buffer.space in (Space.ARENA, Space.SCRATCH) and buffer not in outside


def rename(items: list[Any], names: Mapping[Buffer, Buffer], idle: Collection[int] = ()) -> None:
    """Replace buffers throughout some steps, and drop the copies that this leaves nothing to do.

    So go the instructions whose identities are `idle`.
    """
    if not names and not idle:
        return

    def renamed(arrays: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(
            [x._replace(buffer=names[x.buffer]) if x.buffer in names else x for x in arrays]
        )

    kept = []
    for item in items:
        if id(item) in idle:
            continue
        if isinstance(item, Instruction):
            if any(x.buffer in names for x in item.operands):
                item = item._replace(operands=renamed(item.operands))
                if item.is_copy and is_same(*item.operands):
                    continue
        elif isinstance(item, Region):
            before = list(item.instructions)
            rename(item.instructions, names, idle)
            if not item.instructions:
                continue
            if len(item.instructions) < len(before) and not item.repeats:
                item.cycles *= _points(item.instructions) / _points(before)
        elif isinstance(item, HostCall):
            item = item._replace(results=renamed(item.results), arguments=renamed(item.arguments))
        elif isinstance(item, Branch):
            item = item._replace(chosen=renamed([item.chosen])[0])
            for body in item.bodies:
                rename(body, names, idle)
        else:
            assert isinstance(item, Repeat)
            rename(item.test, names)
            rename(item.body, names)
            item.cursors = [x._replace(start=renamed([x.start])[0]) for x in item.cursors]
            item.flag = item.flag and renamed([item.flag])[0]
        kept.append(item)
    items[:] = kept


def _points(instructions: list[Any]) -> int:
    return sum(math.prod(each.extents) for each in instructions)
