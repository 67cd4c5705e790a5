"""Join element-wise instructions into chains, whose inner values never reach an array.

An instruction that could join a chain is held back until something else needs what it writes, or
is about to overwrite what it reads.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ccvnn.compiler.program import (
    Array,
    Buffer,
    Chaining,
    Instruction,
    Program,
    Region,
    Repeat,
    Space,
    arrays_of,
    walk,
)


@dataclass(slots=True, eq=False)
class Run:
    """Instructions over the same loops, each of which touches an array at the same elements."""

    loops: tuple[Any, ...]
    width: int
    members: list[tuple[int, Instruction]] = field(default_factory=list)  # with their positions
    read: dict[Hashable, set[Any]] = field(default_factory=dict)  # how each buffer is addressed
    written: dict[Hashable, set[Any]] = field(default_factory=dict)

    def conflicts(self, other: "Run") -> Iterator[bool]:
        """Yield, for each buffer that orders the two, whether both address it in just one way."""
        for ours, theirs in (
            (self.written, other.read),
            (self.read, other.written),
            (self.written, other.written),
        ):
            for key in theirs.keys() & ours.keys():
                yield len(ours[key] | theirs[key]) == 1

    def suits(self, other: "Run") -> bool:
        """Say whether the two can be one."""
        fits = self.width == other.width or not (self.width and other.width)
        return fits and self.loops == other.loops and all(self.conflicts(other))

    def absorb(self, other: "Run") -> None:
        """Take in another run."""
        self.width = self.width or other.width
        self.members += other.members
        for ours, theirs in ((self.read, other.read), (self.written, other.written)):
            for key, ways in theirs.items():
                ours[key] = ours.get(key, set()) | ways


def form_chains(program: Program, chaining: Chaining) -> Program:
    """Form the chains in every region."""
    items = list(walk(program.steps))
    uses = Counter([array.buffer for item in items for array in arrays_of(item)])
    for item in items:
        if isinstance(item, Region) and len(item.instructions) > 1:
            item.instructions = _chained(item.instructions, chaining, uses)
        elif isinstance(item, Repeat):
            item.body = _chained(item.body, chaining, uses)
    return program


def _chained(items: list[Any], chaining: Chaining, uses: Counter[Buffer]) -> list[Any]:
    done: list[Any] = []
    held: dict[Run, None] = {}
    holders: dict[Hashable, list[Run]] = {}

    def release(run: Run) -> None:
        del held[run]
        done.extend(_pieces([each for _, each in sorted(run.members)], chaining, uses))

    for position, item in enumerate(items):
        if not isinstance(item, Instruction):
            for run in list(held):
                release(run)
            done.append(item)
            continue
        width = _width(item, chaining)
        new = _run_of(position, item, width or 0)
        near = [run for key in new.written for run in holders.pop(key, ())]
        near += [run for key in new.read for run in holders.get(key, ()) if key in run.written]
        for run in dict.fromkeys(near):
            if run in held and width is not None and run.suits(new):
                del held[run]
                if len(run.members) > len(new.members):
                    run, new = new, run
                new.absorb(run)
                for key in (*run.read, *run.written):
                    holders.setdefault(key, []).append(new)
            elif run in held:
                release(run)
        if width is None:
            done.append(item)
            continue
        held[new] = None
        for array in item.operands:
            holders.setdefault(_key(array), []).append(new)
    for run in list(held):
        release(run)
    return done


def _width(item: Instruction, chaining: Chaining) -> int | None:
    if item.form != "map" or (
        item.kernel == "copy" and len({x.strides for x in item.operands}) > 1
    ):
        return None
    return chaining.width(item.kernel, [x.dtype for x in item.operands])


def _key(array: Array) -> Hashable:
    """Return what names an array's memory. Buffers that were moved into an input share a place."""
    buffer = array.buffer
    return buffer.place if buffer.space in (Space.ARGUMENT, Space.CURSOR) else buffer


def _way(array: Array) -> tuple[Any, ...]:
    strides = [stride for stride, n in zip(array.strides, array.shape, strict=True) if n != 1]
    return array.offset, array.step, array.by_part, *strides


def _run_of(position: int, item: Instruction, width: int) -> Run:
    result, *inputs = item.operands
    run = Run(_squeezed(result.shape, item.row), width, [(position, item)])
    run.written[_key(result)] = {_way(result)}
    for x in inputs:
        if x.buffer.space is not Space.CONSTANT:
            run.read.setdefault(_key(x), set()).add(_way(x))
    return run


def _squeezed(shape: tuple[int, ...], row: int | None) -> tuple[tuple[int, ...], int | None]:
    kept = [i for i, n in enumerate(shape) if n != 1]
    return tuple([shape[i] for i in kept]), kept.index(row) if row in kept else None


def _pieces(
    members: list[Instruction], chaining: Chaining, uses: Counter[Buffer]
) -> Iterator[Instruction]:
    """Cut a run into chains that the back end can take."""
    piece: list[Instruction] = []
    left: dict[Buffer, float] = {}  # for each value made in the piece, its uses outside
    inputs: set[Hashable] = set()
    for item in members:
        most = len(inputs) + sum(n > 0 for n in left.values()) + len(item.operands)
        if most > chaining.operands or len(piece) == chaining.members:
            yield from _chain(piece, left)
            piece, left, inputs = [], {}, set()
        result, *read = item.operands
        for x in read:
            if x.buffer in left:
                left[x.buffer] -= 1
            else:
                inputs.add((x.buffer, _way(x)))
        is_private = result.buffer.space in (Space.SCRATCH, Space.ARENA)
        left[result.buffer] = uses[result.buffer] - 1 if is_private else float("inf")
        piece.append(item)
    yield from _chain(piece, left)


def _chain(members: list[Instruction], left: dict[Buffer, float]) -> list[Instruction]:
    is_numeric = any(
        x.dtype != bool for each in members if each.kernel != "copy" for x in each.operands
    )
    if len(members) == 1 or not is_numeric:
        return members
    shape, row = _squeezed(members[0].operands[0].shape, members[0].row)
    operands: list[Array] = []
    numbers: dict[Hashable, int] = {}

    def operand(x: Array) -> int:
        operands.append(x._replace(shape=shape, strides=_way(x)[3:]))
        return len(operands) - 1

    outputs = [each.operands[0] for each in members]
    made = [operand(x) if left[x.buffer] else ~i for i, x in enumerate(outputs)]
    results, links = len(operands), []
    for each, result in zip(members, made, strict=True):
        keys = [(x.buffer, _way(x)) for x in each.operands]
        for key, x in zip(keys[1:], each.operands[1:], strict=True):
            if key not in numbers:
                numbers[key] = operand(x)
        links.append((each.kernel, result, tuple([numbers[key] for key in keys[1:]])))
        numbers[keys[0]] = result
    chain = Instruction(
        "map", "chain", (*operands,), row, params=(*links,), results=results, members=(*members,)
    )
    return [chain]
