"""The memory plan: buffers whose lives do not overlap share their bytes."""

from collections import defaultdict
from collections.abc import Iterable

from ccvnn.compiler.program import (
    ALIGNMENT,
    Array,
    Branch,
    Buffer,
    Generated,
    Instruction,
    Item,
    Program,
    Region,
    Repeat,
    Space,
    arrays_of,
    inner,
    walk,
)


def plan_memory(program: Program) -> Program:
    """Give every buffer its place, and the program its sizes."""
    program.constant_bytes = _place([[buffer] for buffer in program.constants])
    program.arena_bytes = _share(_moments(program.steps), Space.ARENA)
    for region in program.regions:
        size = _share(_moments(region.instructions), Space.SCRATCH)
        program.scratch_bytes = max(program.scratch_bytes, size)
    return program


def _moments(items: Iterable[Item]) -> list[Iterable[Array]]:
    """Return the arrays in use at each moment. All of a tiled region's are in use at once."""
    moments: list[Iterable[Array]] = []

    def visit(item: Item, is_generated: bool) -> None:
        if isinstance(item, Region) and item.tile < item.rows:
            moments.append([array for each in walk([item]) for array in arrays_of(each)])
            return
        moments.append(arrays_of(item))
        start = len(moments)
        for each in inner(item):
            if isinstance(each, Instruction):
                moments.append(each.operands)
            else:
                visit(each, is_generated or isinstance(item, Generated))
        # What a step of a loop finds there, the next must find too. Generated code may put off
        # its stores until a loop, a branch or the whole routine ends.
        if isinstance(item, Repeat | Generated) or (is_generated and isinstance(item, Branch)):
            found = {array.buffer for moment in moments[:start] for array in moment}
            moments.append(
                [x for moment in moments[start - 1 :] for x in moment if x.buffer in found]
            )

    for item in items:
        visit(item, is_generated=False)
    return moments


def _share(moments: Iterable[Iterable[Array]], space: Space) -> int:
    """Deal buffers to slots, and return the slots' total size.

    A buffer takes the slot of about its size that was freed last, which is the likeliest to be
    in cache.
    """
    uses = [dict.fromkeys([x.buffer for x in each if x.buffer.space is space]) for each in moments]
    last_use = {buffer: now for now, buffers in enumerate(uses) for buffer in buffers}
    slots: list[list[Buffer]] = []
    slot_of: dict[Buffer, list[Buffer]] = {}
    free: dict[int, list[list[Buffer]]] = defaultdict(list)
    for now, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in slot_of:
                if not (fitting := free[buffer.size.bit_length()]):
                    slots.append([])
                slot_of[buffer] = fitting.pop() if fitting else slots[-1]
                slot_of[buffer].append(buffer)
        for buffer in buffers:
            if last_use[buffer] == now:
                free[buffer.size.bit_length()].append(slot_of[buffer])
    return _place(slots)


def _place(slots: list[list[Buffer]]) -> int:
    end = 0
    for slot in slots:
        for buffer in slot:
            buffer.place = end
        end += aligned_size(max(buffer.size for buffer in slot))
    return end


def aligned_size(size: int) -> int:
    """Round a size up to whole cache lines."""
    return -(-size // ALIGNMENT) * ALIGNMENT
