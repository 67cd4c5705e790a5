"""Write new values straight over the inputs that they replace, where nobody could tell."""

from collections import defaultdict
from typing import NamedTuple

from ccvnn.compiler.program import Array, Buffer, HostCall, Program, Region

LONGEST_COMMIT = 200_000_000  # cycles during which Ctrl-C may go unheard
# These read each element before they write it, so their result may be one of their inputs.
IN_PLACE_KERNELS = ("add", "subtract", "product_plus", "product_minus", "minus_product")


class Use(NamedTuple):
    """One operand of one instruction."""

    step: int
    instruction: int
    position: int
    array: Array


def write_in_place(program: Program, pairs: list[tuple[Array, Array]]) -> list[tuple[Array, Array]]:
    """Move new values into the old ones' buffers, and return the pairs that still need a copy.

    A value moves if it is written after the last instruction that can fail, and after the old
    value's last use. The program's commit then starts at the first such write.
    """
    uses: dict[Buffer, list[Use]] = defaultdict(list)
    safe = (0, 0)  # the first step and instruction that may overwrite an input
    cycles = 0.0
    for i, step in reversed(list(enumerate(program.steps))):
        if isinstance(step, HostCall):
            safe = max(safe, (i + 1, 0))
            continue
        if (cycles := cycles + step.cycles) > LONGEST_COMMIT:
            safe = max(safe, (i + 1, 0))
        for j, each in enumerate(step.instructions):
            if each.kernel == "ensure" or each.form in ("gather", "scatter"):
                safe = max(safe, (i + 1, 0) if step.tile < step.rows else (i, j + 1))
            for k, array in enumerate(each.operands):
                uses[array.buffer].append(Use(i, j, k, array))

    left = []
    for old, new in pairs:
        writes = [use for use in uses[new.buffer] if use.position == 0]
        if len(writes) == 1 and writes[0][:2] >= safe and old.strides == new.strides:
            region = program.steps[writes[0].step]
            assert isinstance(region, Region)
            if all(_is_done(read, writes[0], region) for read in uses[old.buffer]):
                new.buffer.space, new.buffer.place = old.buffer.space, old.buffer.place
                program.commit = min(program.commit, writes[0].step)
                continue
        left.append((old, new))
    return left


def _is_done(read: Use, write: Use, region: Region) -> bool:
    """Say whether a read is over before the write reaches the elements that it reads."""
    if read.step != write.step:
        return read.step < write.step
    reader, writer = (region.instructions[use.instruction] for use in (read, write))
    in_step = read.array[1:] == write.array[1:] and reader.row == writer.row
    if reader is writer:
        return in_step and writer.form == "map" and writer.kernel in IN_PLACE_KERNELS
    return read.instruction < write.instruction and (region.tile == region.rows or in_step)
