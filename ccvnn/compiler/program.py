"""What the compiler produces. Sizes, offsets and strides are in bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ccvnn.graph import Shape, Source
from ccvnn.primitives import Strides

ALIGNMENT = 64


class Chaining(NamedTuple):
    """The element-wise kernels that a back end can run as one instruction, and how many at once."""

    kernels: frozenset[str] = frozenset()
    operands: int = 0
    members: int = 0

    def width(self, kernel: str, dtypes: Sequence[np.dtype[Any]]) -> int | None:
        """Return the bytes in a lane of the chains that can hold a kernel: 0 for any, or None."""
        kinds = {each.char for each in dtypes} - {"?"}
        if kernel not in self.kernels or len(kinds) > 1:
            return None
        if not kinds:
            return 0 if kernel.startswith("logical") else None
        size = max(each.itemsize for each in dtypes)
        if kernel.startswith("logical") or (kernel == "cast" and dtypes[1].kind != "b"):
            return None
        return size if kinds < {"f", "d"} or (kernel == "where" and size >= 4) else None


class Target(NamedTuple):
    """What the cost model knows about the machine."""

    threads: int
    vector_bytes: int
    chaining: Chaining = Chaining()
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20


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


class Instruction(NamedTuple):
    """A kernel inside a nest of loops. The first operand is the result.

    Loop `row` is cut short in a region's last tile.

    A chain does the work of its `members`, and may have several `results`. Its params give each
    member's kernel, result and inputs, as the numbers of operands, or negative for inner values.
    """

    form: str
    kernel: str
    operands: tuple[Array, ...]
    row: int | None = None
    keeps: Keeps = Keeps.NOTHING
    params: tuple[Any, ...] = ()
    source: Source | None = None
    results: int = 1
    members: tuple[Instruction, ...] = ()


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
    instructions: list[Instruction | Repeat] = field(default_factory=list)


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
    body: list[Step | Instruction] = field(default_factory=list)
    cursors: list[Cursor] = field(default_factory=list)
    swaps: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    test: list[Instruction] = field(default_factory=list)
    flag: Array | None = None


Step = Region | HostCall | Branch | Repeat


def inner(item: Step | Instruction) -> Iterable[Step | Instruction]:
    """Return what stands directly within a step."""
    if isinstance(item, Region):
        return item.instructions
    if isinstance(item, Branch):
        return [step for body in item.bodies for step in body]
    return [*item.test, *item.body] if isinstance(item, Repeat) else ()


def walk(items: Iterable[Step | Instruction]) -> Iterator[Step | Instruction]:
    """Yield steps and everything within them."""
    for item in items:
        yield item
        if not isinstance(item, Instruction):
            yield from walk(inner(item))


def arrays_of(item: Step | Instruction) -> Iterable[Array]:
    """Return the arrays that a step names itself, leaving out those of what is within it."""
    if isinstance(item, Instruction):
        return item.operands
    if isinstance(item, HostCall):
        return item.results + item.arguments
    if isinstance(item, Repeat):
        return [cursor.start for cursor in item.cursors] + ([item.flag] if item.flag else [])
    return [item.chosen] if isinstance(item, Branch) else ()


def cycles_of(steps: Iterable[Step | Instruction]) -> float:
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

    threads: int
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


def _regions(steps: Iterable[Step | Instruction]) -> Iterator[Region]:
    for step in steps:
        yield from [step] if isinstance(step, Region) else _regions(inner(step))
