"""The three ways that generated code has to run an instruction, and which one each gets."""

import itertools
import math
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from ccvnn import primitives as p
from ccvnn.compiler.program import (
    Branch,
    Form,
    Instruction,
    Item,
    Keeps,
    Region,
    Repeat,
    Statement,
    inner,
)
from ccvnn.cpu.native.registers import Piece
from ccvnn.cpu.native.spellings import Spelling, library_call, spelling

SHORTEST_VECTOR = 4  # fewer elements are faster as scalars, which need no shuffles
MOST_IN_A_LINE = 16  # vectors along one axis; more would not stay in registers, and loop faster
WIDEST_STRIDE = 4  # elements; the kernels read a transposed array better, in squares
LONGEST_LONE_LOOP = 512  # along longer rows a kernel does one op as fast, and is already compiled


class Way(Enum):
    UNROLLED = "written out piece by piece, on registers"
    LOOPED = "a loop over memory"
    CALLED = "left to a kernel"


class Style(NamedTuple):
    """How the instructions of one routine are written."""

    vector_bytes: int
    most_pieces: int  # of an instruction that is unrolled
    is_tiled: bool = False
    rows_vary: bool = False  # whether the tile's length is known only when it runs
    rows_in_lanes: bool = False


class Loop(NamedTuple):
    """One loop of a nest, with the stride of each operand."""

    extent: int
    strides: tuple[int, ...]
    is_rows: bool = False


def is_inline(item: Item) -> bool:
    """Say whether a step's instructions become part of the function that holds it."""
    return isinstance(item, Branch | Repeat) or (isinstance(item, Region) and item.is_untiled)


def written_into(item: Item) -> Iterator[Item]:
    """Yield a step, and all within it that is written into the same function."""
    yield item
    for each in inner(item) if is_inline(item) else ():
        yield from written_into(each)


def way_of(instruction: Instruction, style: Style) -> Way:
    """Return how an instruction is run."""
    if not all(spellings_of(instruction)):
        return Way.CALLED
    if instruction.keeps is Keeps.OVER_TILES and instruction.form in (Form.START, Form.CONTRACT):
        return Way.CALLED  # only the interpreter knows whether this is a part's first tile
    if instruction.row is None or not style.rows_vary or instruction.extents[instruction.row] == 1:
        most = style.most_pieces * (2 if instruction.form is Form.CONTRACT else 1)
        if count_pieces(instruction, style) <= most and not _is_long_line(instruction, style):
            return Way.UNROLLED
    if len(instruction.statements) > 1:
        return Way.LOOPED
    if can_loop(instruction, style) and nest_of(instruction, style)[-1].extent <= LONGEST_LONE_LOOP:
        return Way.LOOPED
    return Way.CALLED


def _is_long_line(instruction: Instruction, style: Style) -> bool:
    axis = vector_axis(instruction, style)
    length = 0 if axis is None else instruction.extents[axis]
    return length > MOST_IN_A_LINE * lanes_of(instruction, style) and can_loop(instruction, style)


def spellings_of(instruction: Instruction) -> list[Spelling | None]:
    """Return what writes each statement."""
    form, op, operands = instruction.form, instruction.op, instruction.operands
    dtypes = dict(enumerate(x.dtype for x in operands))
    if op is p.ensure:
        return [spelling(p.copy, dtypes[0], dtypes[1])]
    if form is not Form.MAP:
        return [spelling(op, dtypes[0], dtypes[0])]
    is_scalar = instruction.row is None and math.prod(instruction.extents) < SHORTEST_VECTOR
    dtypes |= {each.result: each.dtype for each in instruction.statements}

    def spelled(each: Statement) -> Spelling | None:
        found = spelling(each.op, each.dtype, *[dtypes[i] for i in each.inputs])
        return found or (library_call(each.op, each.dtype) if is_scalar else None)

    return list(map(spelled, instruction.statements))


def lanes_of(instruction: Instruction, style: Style) -> int:
    """Return how many elements a full vector holds."""
    made = [each.dtype.itemsize for each in instruction.statements]
    widest = max(made + [x.dtype.itemsize for x in instruction.operands])
    # Flags come from comparisons and go to selects, which are most often of float64.
    return style.vector_bytes // (8 if widest == 1 else max(widest, 4))


def vector_axis(instruction: Instruction, style: Style) -> int | None:
    """Return the loop that an unrolled instruction runs in the lanes, if any."""
    form, operands = instruction.form, instruction.operands
    axes = [i for i, n in enumerate(instruction.extents) if n >= SHORTEST_VECTOR]
    if form in (Form.GATHER, Form.SCATTER):  # the lanes of a vector must share their index
        axes = [i for i in axes if not operands[2].strides[i]]
    if style.rows_in_lanes and instruction.row in axes:
        return instruction.row
    leading = {Form.REDUCE: operands[1:2], Form.CONTRACT: operands[:3]}.get(form, operands[:1])
    return next((i for x in leading for i in axes if x.strides[i] == x.dtype.itemsize), None)


def count_pieces(instruction: Instruction, style: Style) -> int:
    """Return how many scalars or vectors an unrolled instruction works on."""
    extents, axis = list(instruction.extents), vector_axis(instruction, style)
    if axis is not None:
        extents[axis] = -(-extents[axis] // lanes_of(instruction, style))
    core = instruction.operands[0].core if instruction.form is Form.ACCUMULATE else None
    return math.prod(extents) * (core[0] if core else 1)


def pieces_of(instruction: Instruction, style: Style) -> Iterator[list[Piece]]:
    """Yield a piece of each operand, for each point of the loops or each vector of points."""
    axis, lanes = vector_axis(instruction, style), lanes_of(instruction, style)
    ranges = [range(0, n, lanes if i == axis else 1) for i, n in enumerate(instruction.extents)]
    for point in itertools.product(*ranges):
        width = 1 if axis is None else min(lanes, instruction.extents[axis] - point[axis])
        pieces = []
        for x in instruction.operands:
            offset = sum([i * stride for i, stride in zip(point, x.strides, strict=True)])
            pieces.append(Piece.of(x, offset, 0 if axis is None else x.strides[axis], width))
        yield pieces


def written_pieces(instruction: Instruction, style: Style) -> Iterator[Piece]:
    """Yield the pieces that an unrolled instruction writes, other than a scatter."""
    length, stride = instruction.operands[0].core or (1, 0)
    for pieces in pieces_of(instruction, style):
        for piece in pieces[: instruction.results]:
            width = piece.width if piece.stride else 1
            for i in range(length):
                yield piece._replace(offset=piece.offset + i * stride, width=width)


def nest_of(instruction: Instruction, style: Style) -> list[Loop]:
    """Return a map's loops in the order of its result's memory, merged where they can be."""
    varying = instruction.row if style.rows_vary else None
    loops = [
        Loop(n, tuple([x.strides[i] for x in instruction.operands]), is_rows=i == varying)
        for i, n in enumerate(instruction.extents)
        if n > 1
    ]
    nest: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: -abs(loop.strides[0])):
        across = tuple([stride * loop.extent for stride in loop.strides])
        if nest and nest[-1].strides == across and not loop.is_rows:
            nest[-1] = nest[-1]._replace(extent=nest[-1].extent * loop.extent, strides=loop.strides)
        else:
            nest.append(loop)
    return nest


def can_loop(instruction: Instruction, style: Style) -> bool:
    """Say whether an instruction is a map whose innermost loop stays within a few cache lines."""
    if instruction.form is not Form.MAP or instruction.may_fail:
        return False
    nest = nest_of(instruction, style)
    if not nest:
        return False
    pairs = zip(instruction.operands, nest[-1].strides, strict=True)
    return all(abs(stride) <= WIDEST_STRIDE * x.dtype.itemsize for x, stride in pairs)
