"""What the compiler produces. Sizes, offsets and strides are in bytes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node, Shape, Source
from ccvnn.primitives import Elementwise, Strides

ALIGNMENT = 64


class Space(IntEnum):
    """Where a buffer lives."""

    ARGUMENT = 0  # the caller's arrays: the inputs, then the outputs
    CONSTANT = 1
    ARENA = 2  # whole arrays that one region leaves for another
    SCRATCH = 3  # one tile of a value, private to a thread
    CURSOR = 4  # wherever a loop has got to in some other buffer
    STACK = 5  # grows by one value in each step of a loop of unknown length


class Keeps(IntEnum):
    """What an instruction keeps of its result, to add to it."""

    NOTHING = 0
    OVER_TILES = 1  # what the earlier tiles of its part left
    ALWAYS = 2


@dataclass(slots=True, eq=False)
class Buffer:
    """A run of bytes. `place` is an offset, or the number of an argument, a cursor or a stack."""

    space: Space
    size: int = 0
    place: int = 0


class Array(NamedTuple):
    """A strided array in a buffer.

    In an instruction its axes are the instruction's loops. It moves on by `step` for each row of
    the region, or `by_part` for each part. `core` is the length and stride of an axis that
    the kernel walks by itself.
    """

    buffer: Buffer
    offset: int
    dtype: np.dtype[Any]
    shape: Shape
    strides: Strides
    step: int = 0
    by_part: bool = False
    core: tuple[int, int] | None = None


class Form(StrEnum):
    """What an instruction does at each point of its loops, given its `op`.

    In the formulas `out` is the first operand, and `a`, `b` and `c` are the others.
    """

    MAP = "map"  # out = op(a, ...)
    START = "start"  # out = a, unless `out` is kept: the value that a total begins with
    REDUCE = "reduce"  # out = op(out, a), where `out` stands still along some loops
    CONTRACT = "contract"  # out = the sum of a * b over those loops, plus any c
    GATHER = "gather"  # out = a[b], along the core axis
    SCATTER = "scatter"  # out[b] = op(out[b], a), or just a if the op is `copy`
    ACCUMULATE = "accumulate"  # out[i] = op(out[i - 1], a[i]), along the core axis


class Statement(NamedTuple):
    """``result = op(*inputs)`` for one element, in any dtype.

    A value's number is that of its operand. It is negative if the value is in no array.
    """

    op: Elementwise
    dtype: np.dtype[Any]
    result: int
    inputs: tuple[int, ...]
    source: Source | None = None
    params: tuple[Any, ...] = ()


class Instruction(NamedTuple):
    """The one form of work: statements inside a nest of loops over strided operands.

    The first `results` operands are written. Only a map has several results or statements.
    Loop `row` is as long as the region's tile, which is known only when the tile runs.
    """

    form: Form
    statements: tuple[Statement, ...]
    operands: tuple[Array, ...]
    row: int | None = None
    keeps: Keeps = Keeps.NOTHING
    results: int = 1

    @classmethod
    def of(
        cls,
        form: Form,
        op: Elementwise,
        operands: Sequence[Array],
        row: int | None = None,
        keeps: Keeps = Keeps.NOTHING,
        node: Node | None = None,
    ) -> Instruction:
        """Return an instruction of one statement, which computes some of `node`."""
        origin = (node.source, node.params) if node else ()
        statement = Statement(op, operands[0].dtype, 0, tuple(range(1, len(operands))), *origin)
        return cls(form, (statement,), tuple(operands), row, keeps)

    @classmethod
    def copy(cls, destination: Array, source: Array, row: int | None = None) -> Instruction:
        """Return the copy of one array into another."""
        return cls.of(Form.MAP, p.copy, (destination, source), row)

    @property
    def op(self) -> Elementwise:
        """The op of the last statement, which is usually the only one."""
        return self.statements[-1].op

    @property
    def source(self) -> Source | None:
        """The user's line behind the last statement."""
        return self.statements[-1].source

    @property
    def extents(self) -> Shape:
        """The lengths of the loops, in a full tile."""
        return self.operands[0].shape

    @property
    def is_copy(self) -> bool:
        """Whether it only copies one array into another."""
        return self.form is Form.MAP and len(self.statements) == 1 and self.op is p.copy

    @property
    def may_fail(self) -> bool:
        """Whether it checks an index or a condition."""
        return self.form in (Form.GATHER, Form.SCATTER) or self.op is p.ensure


@dataclass(slots=True)
class Region:
    """Instructions that all run on one tile of rows before any runs on the next.

    The tiles are dealt in order to `parts` parts, and any thread may take a part.
    """

    rows: int = 1
    tile: int = 1
    parts: int = 1
    rows_in_lanes: bool = False
    cycles: float = 0  # the cost model's estimate
    repeats: bool = False  # whether each tile runs a whole loop
    instructions: list[Instruction | Repeat | Generated] = field(default_factory=list)

    @property
    def is_untiled(self) -> bool:
        """Whether its instructions just run once, in order."""
        return self.tile >= self.rows and not self.repeats


class HostCall(NamedTuple):
    """A call to NumPy between regions, for what has no kernel."""

    name: str
    function: Callable[..., Any]
    results: tuple[Array, ...]
    arguments: tuple[Array, ...]
    source: Source | None


class Branch(NamedTuple):
    """Lists of steps, of which `chosen` picks one."""

    chosen: Array
    bodies: list[list[Step]]


class Cursor(NamedTuple):
    """A buffer that begins at `start`, or at its last step, and moves by `stride` in each step."""

    buffer: Buffer
    start: Array
    stride: int = 0
    is_written: bool = False


@dataclass(slots=True)
class Repeat:
    """A loop: between regions, where its body is steps, or within one, where it is instructions.

    With no `length` it goes on for as long as `test` leaves `flag` set, or else through the stacks
    that it reads. Each pair of cursors in `swaps` changes places after each step.
    """

    length: int | None
    reverse: bool
    source: Source | None
    body: list[Item] = field(default_factory=list)
    cursors: list[Cursor] = field(default_factory=list)
    swaps: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    test: list[Instruction] = field(default_factory=list)
    flag: Array | None = None


@dataclass(slots=True)
class Generated:
    """Steps, or a tile's instructions, that the back end turns into one routine of machine code."""

    items: list[Item]
    style: Any  # the back end's choices for it


Step = Region | HostCall | Branch | Repeat | Generated
Item = Step | Instruction


def lists_in(item: Item) -> Sequence[list[Any]]:
    """Return the lists of what stands directly within a step."""
    if isinstance(item, Region):
        return [item.instructions]
    if isinstance(item, Repeat):
        return [item.test, item.body]
    if isinstance(item, Branch):
        return item.bodies
    return [item.items] if isinstance(item, Generated) else []


def inner(item: Item) -> list[Item]:
    """Return what stands directly within a step."""
    return [each for items in lists_in(item) for each in items]


def walk(items: Iterable[Item]) -> Iterator[Item]:
    """Yield steps and everything within them."""
    for item in items:
        yield item
        if not isinstance(item, Instruction):
            yield from walk(inner(item))


def arrays_of(item: Item) -> Iterable[Array]:
    """Return the arrays that a step names itself, leaving out those of what is within it."""
    if isinstance(item, Instruction):
        return item.operands
    if isinstance(item, HostCall):
        return item.results + item.arguments
    if isinstance(item, Repeat):
        return [cursor.start for cursor in item.cursors] + ([item.flag] if item.flag else [])
    return [item.chosen] if isinstance(item, Branch) else ()


def count_uses(items: Iterable[Item]) -> Counter[Buffer]:
    """Return how often some steps name each buffer, at any depth."""
    return Counter([array.buffer for item in walk(items) for array in arrays_of(item)])


def cycles_of(steps: Iterable[Item]) -> float:
    """Return the cost model's estimate, which is infinite if a loop's length is not known."""
    total = 0.0
    for step in steps:
        if isinstance(step, Repeat):
            total += math.inf if step.length is None else step.length * (10 + cycles_of(step.body))
        elif isinstance(step, Region):
            total += step.cycles + (cycles_of(step.instructions) if step.repeats else 0)
        else:
            total += cycles_of(inner(step))
    return total


@dataclass(slots=True)
class Program:
    """Steps to run in order. Those from `commit` on overwrite inputs, and are not interrupted."""

    outputs: list[Array] = field(default_factory=list)
    constants: dict[Buffer, bytes] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    commit: int = 0
    pointers: int = 0  # the arguments, then the cursors
    stacks: int = 0
    constant_bytes: int = 0
    arena_bytes: int = 0
    scratch_bytes: int = 0

    @property
    def regions(self) -> list[Region]:
        """The regions, at any depth."""
        return list(_regions(self.steps))


def _regions(steps: Iterable[Item]) -> Iterator[Region]:
    for step in steps:
        yield from [step] if isinstance(step, Region) else _regions(inner(step))
