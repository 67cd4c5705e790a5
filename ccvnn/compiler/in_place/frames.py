"""Take out of a loop the copies that would leave the same values in the same place at each step.

Those are the frame of a field whose two buffers trade places, and the zeros of a halo. Their slabs
are small but scattered, and one thread would fetch them all.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ccvnn.compiler.in_place.accesses import Access, accesses, places
from ccvnn.compiler.in_place.merging import SMALL_BYTES, keeps_places, rename
from ccvnn.compiler.program import Buffer, Instruction, Space, Step

MOST_WRITES = 32  # to one buffer, each of which is compared with every other


def hoist_frames(
    steps: list[Step], partners: Mapping[Buffer, Buffer], outside: Collection[Buffer]
) -> list[Instruction]:
    """Remove such copies from a loop's body, and return them, to run once before it.

    `partners` has, for the buffer of a new value, that of the old one which it trades places with.
    """
    candidates = []
    for place, item in places(steps):
        if isinstance(item, Instruction) and item.is_copy:
            result, source = (x.buffer for x in item.operands)
            is_frame = partners.get(result) is source and keeps_places(item)
            is_own = result.space is Space.ARENA and result not in outside
            if result.size > SMALL_BYTES and (
                is_frame or (is_own and source.space is Space.CONSTANT)
            ):
                candidates.append((place, item))
    buffers = {x.buffer for _, item in candidates for x in item.operands}
    writes: dict[Buffer, list[Access]] = defaultdict(list)
    for access in accesses(steps, buffers) if buffers else ():
        if access.is_write:
            writes[access.array.buffer].append(access)

    hoisted = {}
    for place, item in candidates:
        ours, theirs = (Access(place, x, x is item.operands[0]) for x in item.operands)
        others = [*writes[ours.array.buffer], *writes[theirs.array.buffer]]
        if len(others) <= MOST_WRITES and sum(map(ours.meets, others)) == 1:
            hoisted[id(item)] = Instruction.copy(ours.whole, theirs.whole)
    rename(steps, {}, hoisted)
    return list(hoisted.values())
