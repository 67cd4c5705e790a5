"""When, and at which elements, some steps read and write their buffers."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ccvnn.compiler.program import (
    Array,
    Branch,
    Buffer,
    HostCall,
    Instruction,
    Region,
    Repeat,
    Space,
    Step,
    walk,
)

HARDEST_OVERLAP = 1000  # candidate solutions, after which two arrays are taken to overlap
_ORIGIN = np.zeros(1, np.uint8)


class Place(NamedTuple):
    """Where an instruction stands. Places compare in the order of the program."""

    step: int  # counted through all the arms of branches
    order: int  # within its region
    arms: tuple[tuple[int, int], ...]  # the branches that it is in, each with an arm
    region: Region | None  # None stands for a whole step, such as a loop

    @property
    def instruction(self) -> Instruction | None:
        """The instruction, unless this is a whole step."""
        found = self.region and self.region.instructions[self.order]
        return found if isinstance(found, Instruction) else None

    def excludes(self, other: Place) -> bool:
        """Say whether the two are in different arms of one branch."""
        pairs = zip(self.arms, other.arms, strict=False)
        return any(ours[0] == theirs[0] and ours != theirs for ours, theirs in pairs)


class Access(NamedTuple):
    """A read or a write. That of a whole step may touch any element, at any time in it."""

    place: Place
    array: Array
    is_write: bool

    @property
    def is_tiled(self) -> bool:
        """Whether other tiles make the same access to the same buffer, in no fixed order."""
        region = self.place.region
        is_private = self.array.buffer.space is Space.SCRATCH
        return region is not None and region.tile < region.rows and not is_private

    @property
    def whole(self) -> Array:
        """The elements that all the tiles touch."""
        region = self.place.region
        if region is None or region.tile >= region.rows:
            return self.array
        return _repeated(self._first_row, region.rows)

    def meets(self, other: Access) -> bool:
        """Say whether two accesses might touch one element, were their buffers the same."""
        if self._is_unknown or other._is_unknown:
            return True
        if self.array.buffer.space is Space.SCRATCH:
            return overlap(self.array, other.array)
        return overlap(self.whole, other.whole)

    def crosses(self, other: Access) -> bool:
        """Say whether one row of a region might touch what another row of `other` does."""
        region = self.place.region
        if self._is_unknown or other._is_unknown or self.array.step != other.array.step:
            return True
        assert region is not None
        ours, theirs = self._first_row, other._first_row
        return any(
            overlap(a, _repeated(b._replace(offset=b.offset + b.step), region.rows - 1))
            for a, b in ((ours, theirs), (theirs, ours))
        )

    @property
    def _is_unknown(self) -> bool:
        return self.place.region is None or self.array.by_part

    @property
    def _first_row(self) -> Array:
        region, instruction, shape = self.place.region, self.place.instruction, [*self.array.shape]
        if region and instruction and instruction.row is not None:
            shape[instruction.row] //= region.tile
        return self.array._replace(shape=tuple(shape))


def _repeated(row: Array, count: int) -> Array:
    return row._replace(shape=(count, *row.shape), strides=(row.step, *row.strides))


def overlap(a: Array, b: Array) -> bool:
    """Say whether two arrays might share a byte, were their buffers the same."""
    arrays = _addresses(a), _addresses(b)
    return np.may_share_memory(*arrays, max_work=HARDEST_OVERLAP)  # type: ignore[arg-type]


def _addresses(array: Array) -> np.ndarray:
    """Return a NumPy array of bytes that lies as `array` does. It must never be read."""
    axes = [*zip(array.shape, array.strides, strict=True), array.core or (1, 0)]
    axes = [(2, array.offset), *[x for x in axes if x[0] != 1], (array.dtype.itemsize, 1)]
    shape, strides = zip(*axes, strict=True)
    return as_strided(_ORIGIN, shape, strides)[1]


def places(steps: Sequence[Step]) -> Iterator[tuple[Place, Step | Instruction]]:
    """Yield the instructions of some steps and of their branches. Other steps come whole."""
    numbers = itertools.count()

    def visit(
        steps: Sequence[Step], arms: tuple[tuple[int, int], ...]
    ) -> Iterator[tuple[Place, Step | Instruction]]:
        for step in steps:
            number = next(numbers)
            if isinstance(step, Region) and not step.repeats:
                for order, each in enumerate(step.instructions):
                    yield Place(number, order, arms, step), each
                continue
            yield Place(number, 0, arms, None), step
            for arm, body in enumerate(step.bodies if isinstance(step, Branch) else ()):
                yield from visit(body, (*arms, (number, arm)))

    return visit(steps, ())


def accesses(steps: Sequence[Step], buffers: Container[Buffer]) -> Iterator[Access]:
    """Yield the accesses to some buffers, in the order of the program."""
    for place, item in places(steps):
        for each in [item] if isinstance(item, Instruction | Branch) else walk([item]):
            arrays, written = operands_of(each)
            for i, array in enumerate(arrays):
                if array.buffer in buffers:
                    yield Access(place, array, i < written)


def operands_of(item: Step | Instruction) -> tuple[Sequence[Array], int]:
    """Return the arrays that a step names itself, and how many of the first ones it writes."""
    if isinstance(item, Instruction):
        return item.operands, item.results
    if isinstance(item, HostCall):
        return item.results + item.arguments, len(item.results)
    if isinstance(item, Repeat):
        swapped = {buffer for pair in item.swaps for buffer in pair}
        written = [x.start for x in item.cursors if x.is_written or x.buffer in swapped]
        read = [x.start for x in item.cursors if not (x.is_written or x.buffer in swapped)]
        return [*written, *read, *filter(None, [item.flag])], len(written)
    return [item.chosen] if isinstance(item, Branch) else (), 0
