"""Where a loop keeps what it carries.

A step reads the old value from one buffer and writes the new one to another. If it can, those
become one. Otherwise a small value is copied back at the end of the step, and large ones trade
places, through cursors.
"""

from collections.abc import Collection, Sequence

from ccvnn.compiler.in_place.merging import SMALL_BYTES, Merger, is_local
from ccvnn.compiler.program import Array, Buffer, Step


def merge_carried(
    steps: list[Step],
    old: Sequence[Array],
    new: Sequence[Array],
    outside: Collection[Buffer],
    *,
    may_rotate: bool,
) -> list[int | None]:
    """Merge the buffers of a loop's body. Return, for each new value, the old one that it has
    replaced, if any. That is its own, unless the values `may_rotate`."""
    merger = Merger(steps, [x.buffer for x in (*old, *new)])
    old_number, new_number = ({x.buffer: i for i, x in enumerate(each)} for each in (old, new))
    replaced: list[int | None] = [None] * len(new)
    heirs: dict[int, int] = {}

    def replace(i: int, j: int) -> None:
        is_alike = old[i][1:] == old[j][1:] and old[i].buffer.size > SMALL_BYTES
        is_free = i not in heirs and replaced[j] is None and (i == j or (may_rotate and is_alike))
        if is_free and merger.merge(old[i].buffer, new[j].buffer, into=old[i].buffer):
            replaced[j], heirs[i] = i, j

    for pair in merger.copies:
        source, destination = map(merger.name, pair)
        if destination in old_number:
            continue
        if source not in old_number:
            if is_local(source, outside):
                merger.merge_into_copy(source, destination)
        elif destination in new_number:
            replace(old_number[source], new_number[destination])
        elif is_local(destination, outside) and old_number[source] not in heirs:
            merger.merge(source, destination, into=source)
    for j in range(len(new)):
        replace(_left_over(j, heirs) if replaced[j] is None else j, j)
    merger.finish()
    return replaced


def _left_over(j: int, heirs: dict[int, int]) -> int:
    """Return the old value that is left without an heir because new value `j` replaced none."""
    while j in heirs:
        j = heirs[j]
    return j


def rotations(
    old: Sequence[Buffer], new: Sequence[Buffer], replaced: Sequence[int | None]
) -> list[list[Buffer]]:
    """Return cycles of buffers, in which each takes the place of the next after a step."""
    heirs = {i: j for j, i in enumerate(replaced) if i is not None}
    following = {}
    for j, i in enumerate(replaced):
        following[old[j]] = new[j] if i is None else old[i]
        if i is None:
            following[new[j]] = old[_left_over(j, heirs)]
    cycles = []
    for start in old:
        if start in following:
            cycles.append([start])
            while (buffer := following.pop(cycles[-1][-1])) is not start:
                cycles[-1].append(buffer)
    return cycles
