"""The memory plan: buffers whose lives do not overlap share their bytes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ccvnn.compiler.program import ALIGNMENT, Array, Buffer, HostCall, Program, Space


def plan_memory(program: Program) -> Program:
    """Give every buffer its place, and the program its sizes."""
    program.constant_bytes = _place([[buffer] for buffer in program.constants])
    program.arena_bytes = _share(_moments(program), Space.ARENA)
    for region in program.regions:
        size = _share((each.operands for each in region.instructions), Space.SCRATCH)
        program.scratch_bytes = max(program.scratch_bytes, size)
    return program


def _moments(program: Program) -> Iterator[Iterable[Array]]:
    """Yield the arrays in use at each moment. All of a tiled region's are in use at once."""
    for step in program.steps:
        if isinstance(step, HostCall):
            yield step.results + step.arguments
        elif step.tile < step.rows:
            yield [array for each in step.instructions for array in each.operands]
        else:
            yield from (each.operands for each in step.instructions)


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
