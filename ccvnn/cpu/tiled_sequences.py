"""Lay out by tiles the values that one loop keeps for another.

As an array, such a sequence has every tile's rows in each step, so threads would write to the same
cache lines at every step. If only loops within equal tiles see it, a tile's steps can be one run.
"""

from collections import defaultdict

from ccvnn.compiler.program import (
    Buffer,
    Instruction,
    Program,
    Region,
    Repeat,
    Space,
    arrays_of,
    count_uses,
)


def lay_out_sequences(program: Program) -> None:
    """Rearrange each sequence that allows it."""
    users: dict[Buffer, list[tuple[Region, Repeat, int]]] = defaultdict(list)
    for region in program.regions:
        for loop in region.instructions if region.repeats else ():
            if isinstance(loop, Repeat):
                for i in _whole_sequences(region, loop):
                    users[loop.cursors[i].start.buffer].append((region, loop, i))
    uses = count_uses(program.steps if users else ())
    for buffer, found in users.items():
        if len(found) == uses[buffer] and len({(x.rows, x.tile) for x, _, _ in found}) == 1:
            rows, tile = found[0][0].rows, found[0][0].tile
            per_row = buffer.size // rows
            buffer.size = per_row * tile * -(-rows // tile)
            for _, loop, i in found:
                _move_by_tiles(loop, i, rows, tile, per_row)


def _whole_sequences(region: Region, loop: Repeat) -> list[int]:
    """Return the cursors that walk all of a buffer in the arena, in whose steps the rows lead."""
    moves: dict[Buffer, set[int]] = defaultdict(set)
    for array in (array for each in loop.body for array in arrays_of(each)):
        moves[array.buffer].add(array.step * region.rows)
    return [
        i
        for i, (buffer, start, stride, _) in enumerate(loop.cursors)
        if start.buffer.space is Space.ARENA
        and 0 < stride * (loop.length or 0) == start.buffer.size
        and moves[buffer] == {stride}
    ]


def _move_by_tiles(loop: Repeat, i: int, rows: int, tile: int, per_row: int) -> None:
    cursor = loop.cursors[i]
    start = cursor.start._replace(step=per_row)
    loop.cursors[i] = cursor._replace(start=start, stride=cursor.stride // rows * tile)
    for j, each in enumerate(loop.body):
        assert isinstance(each, Instruction)
        operands = [x._replace(step=0) if x.buffer is cursor.buffer else x for x in each.operands]
        loop.body[j] = each._replace(operands=tuple(operands))
