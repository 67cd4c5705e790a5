"""Write new values straight over the inputs that they replace, where nobody could tell."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ccvnn import primitives as p
from ccvnn.compiler.program import (
    Array,
    Buffer,
    Form,
    Instruction,
    Program,
    Region,
    Repeat,
    Step,
    arrays_of,
    cycles_of,
    walk,
)
from ccvnn.compiler.storage import is_same

LONGEST_COMMIT = 200_000_000  # cycles during which Ctrl-C may go unheard
# These read each element before they write it, so their result may be one of their inputs.
IN_PLACE_OPS = (p.add, p.subtract, p.product_plus, p.product_minus, p.minus_product)


class Use(NamedTuple):
    """One operand of one instruction."""

    step: int
    instruction: int
    position: int
    array: Array


Pairs = list[tuple[Array, Array]]  # an old value and the new one that replaces it


def write_in_place(program: Program, pairs: Pairs) -> Pairs:
    """Move a program's new values into its inputs, and return the pairs that still need a copy.

    Only what is written after the last instruction that can fail may move. The program's commit
    then starts at the first such write.
    """
    safe, cycles = (0, 0), 0.0  # the first step and instruction that may overwrite an input
    for i, step in reversed(list(enumerate(program.steps if pairs else ()))):
        cycles += cycles_of([step])
        if not isinstance(step, Region) or step.repeats or cycles > LONGEST_COMMIT:
            safe = max(safe, (i + 1, 0))
            break
        for j, each in enumerate(step.instructions):
            assert isinstance(each, Instruction)
            if each.may_fail:
                safe = max(safe, (i + 1, 0) if step.tile < step.rows else (i, j + 1))
    left = overwrite(program.steps, pairs, safe)
    moved = {new.buffer for _, new in pairs} - {new.buffer for _, new in left}
    for i, step in enumerate(program.steps[: program.commit] if moved else ()):
        if any(x.buffer in moved for each in walk([step]) for x in arrays_of(each)):
            program.commit = i
            break
    return left


def overwrite(steps: Sequence[Step], pairs: Pairs, safe: tuple[int, int] = (0, 0)) -> Pairs:
    """Move each new value into its old one's buffer, if it is written after that one's last use.

    One that starts as a copy of the old value, and is then changed, does without the copy.
    Returns the pairs that could not move.
    """
    uses: dict[Buffer, list[Use]] = defaultdict(list)
    for i, step in enumerate(steps if pairs else ()):
        if isinstance(step, Region) and not step.repeats:
            for j, each in enumerate(step.instructions):
                for k, array in enumerate(arrays_of(each)):
                    uses[array.buffer].append(Use(i, j, k, array))
        else:  # any of these might be a write
            for array in (x for each in walk([step]) for x in arrays_of(each)):
                uses[array.buffer].append(Use(i, -1, 0, array))

    left, needless = [], []
    for old, new in pairs:
        writes = [use for use in uses[new.buffer] if use.position == 0]
        if writes and writes[0].instruction >= 0 and writes[0][:2] >= safe:
            first, region = writes[0], steps[writes[0].step]
            assert isinstance(region, Region)
            is_update = _copies(region.instructions[first.instruction], old.buffer)
            reads = [x for x in uses[old.buffer] if not (is_update and x[:2] == first[:2])]
            is_free = old.strides == new.strides and all(_is_done(x, first, region) for x in reads)
            if is_free and (is_update or len(writes) == 1):
                new.buffer.space, new.buffer.place = old.buffer.space, old.buffer.place
                needless += [(first.instruction, region)] * is_update
                continue
        left.append((old, new))
    for i, region in sorted(needless, key=lambda each: -each[0]):
        del region.instructions[i]
    return left


def _copies(item: Instruction | Repeat, source: Buffer) -> bool:
    """Say whether an instruction copies elements of `source` to the same places in its result."""
    assert isinstance(item, Instruction)
    result, x = item.operands[0], item.operands[-1]
    return item.is_copy and x.buffer is source and is_same(result._replace(buffer=source), x)


def _is_done(read: Use, write: Use, region: Region) -> bool:
    """Say whether a read is over before the write reaches the elements that it reads."""
    if read.step != write.step:
        return read.step < write.step
    reader, writer = (region.instructions[use.instruction] for use in (read, write))
    assert isinstance(reader, Instruction)
    assert isinstance(writer, Instruction)
    in_step = read.array[1:] == write.array[1:] and reader.row == writer.row
    if reader is writer:
        return in_step and writer.form is Form.MAP and writer.op in IN_PLACE_OPS
    return read.instruction < write.instruction and (region.tile == region.rows or in_step)
