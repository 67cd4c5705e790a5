"""What the compiler produces. Sizes, offsets and strides are in bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ccvnn.graph import Shape, Source
from ccvnn.primitives import Strides

ALIGNMENT = 64


class Target(NamedTuple):
    """What the cost model knows about the machine."""

    threads: int
    vector_bytes: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20


class Space(IntEnum):
    """Where a buffer lives."""

    ARGUMENT = 0  # the caller's arrays: the inputs, then the outputs
    CONSTANT = 1
    ARENA = 2  # whole arrays that one region leaves for another
    SCRATCH = 3  # one tile of a value, private to a thread


@dataclass(slots=True, eq=False)
class Buffer:
    """A run of bytes. `place` is an argument's number, and otherwise an offset in its space."""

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

    Loop `row` is cut short in a region's last tile. If the instruction `accumulates`, its result
    carries over from one tile to the next.
    """

    form: str
    kernel: str
    operands: tuple[Array, ...]
    row: int | None = None
    accumulates: bool = False
    params: tuple[Any, ...] = ()
    source: Source | None = None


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
    instructions: list[Instruction] = field(default_factory=list)


class HostCall(NamedTuple):
    """A call to NumPy between regions, for what has no kernel."""

    name: str
    function: Callable[..., Any]
    results: tuple[Array, ...]
    arguments: tuple[Array, ...]
    source: Source | None


@dataclass(slots=True)
class Program:
    """Steps to run in order. Those from `commit` on overwrite inputs, and are not interrupted."""

    threads: int
    outputs: list[Array] = field(default_factory=list)
    constants: dict[Buffer, bytes] = field(default_factory=dict)
    steps: list[Region | HostCall] = field(default_factory=list)
    commit: int = 0
    constant_bytes: int = 0
    arena_bytes: int = 0
    scratch_bytes: int = 0

    @property
    def regions(self) -> list[Region]:
        """The steps that are regions."""
        return [step for step in self.steps if isinstance(step, Region)]

    def __str__(self) -> str:
        lines = [_describe(step) for step in self.steps]
        lines.append(
            f"memory: {self.arena_bytes:,} bytes of arena, {self.scratch_bytes:,} of scratch "
            f"per thread, {self.constant_bytes:,} of constants"
        )
        return "\n".join(lines)


def _describe(step: Region | HostCall) -> str:
    if isinstance(step, HostCall):
        return f"call to NumPy: {step.name}"
    title = "region, untiled"
    if step.rows > 1:
        title = f"region of {step.rows:,} rows, in tiles of {step.tile:,}"
        title += ", rows in the vector lanes" * step.rows_in_lanes
        title += f", in {step.parts} parts" * (step.parts > 1)
    kernels = Counter(
        each.kernel if each.form in ("map", each.kernel) else f"{each.form} {each.kernel}"
        for each in step.instructions
    )
    listed = ", ".join(f"{name} x{count}" if count > 1 else name for name, count in kernels.items())
    return f"{title}:\n  {listed}"
