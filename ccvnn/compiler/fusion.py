"""Fuse maps into instructions of several statements, whose inner values never reach an array.

A map that could be fused is held back until something else needs what it writes, or is about to
overwrite what it reads. The back end says which maps it can fuse, and how many.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ccvnn.compiler.program import Array, Buffer, Form, Instruction, Space


class Fusing(NamedTuple):
    """What a back end can run as one instruction."""

    # Maps fuse only if this gives them the same number, or 0 for any. None keeps a map apart.
    kind: Callable[[Instruction], int | None]
    operands: int
    statements: int
    joins_readers: bool = False  # whether maps that only read the same array share a pass too


@dataclass(slots=True, eq=False)
class Run:
    """Instructions over the same loops, each of which touches an array at the same elements."""

    loops: tuple[Any, ...]
    kind: int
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
        fits = self.kind == other.kind or not (self.kind and other.kind)
        return fits and self.loops == other.loops and all(self.conflicts(other))

    def absorb(self, other: "Run") -> None:
        """Take in another run."""
        self.kind = self.kind or other.kind
        self.members += other.members
        for ours, theirs in ((self.read, other.read), (self.written, other.written)):
            for key, ways in theirs.items():
                ours[key] = ours.get(key, set()) | ways


def fuse(items: list[Any], fusing: Fusing, uses: Counter[Buffer]) -> list[Any]:
    """Return a list of steps or instructions with its maps fused. `uses` covers the program."""
    kinds = [_kind(x, fusing) if isinstance(x, Instruction) else None for x in items]
    if len(kinds) - kinds.count(None) < 2:
        return items
    done: list[Any] = []
    held: dict[Run, None] = {}
    holders: dict[Hashable, list[Run]] = {}

    def release(run: Run) -> None:
        del held[run]
        done.extend(_pieces([each for _, each in sorted(run.members)], fusing, uses))

    for position, item in enumerate(items):
        if not isinstance(item, Instruction):
            for run in list(held):
                release(run)
            done.append(item)
            continue
        kind = kinds[position]
        new = _run_of(position, item, kind or 0)
        near = [run for key in new.written for run in holders.pop(key, ())]
        near += [run for key in new.read for run in holders.get(key, ()) if key in run.written]
        readers = _fellow_readers(item, holders) if fusing.joins_readers and kind else []
        for run in dict.fromkeys([*near, *readers]):
            if run in held and kind is not None and run.suits(new):
                del held[run]
                if len(run.members) > len(new.members):
                    run, new = new, run
                new.absorb(run)
                for key in (*run.read, *run.written):
                    holders.setdefault(key, []).append(new)
            elif run in held and run in near:
                release(run)
        if kind is None:
            done.append(item)
            continue
        held[new] = None
        for array in item.operands:
            holders.setdefault(array.buffer, []).append(new)
    for run in list(held):
        release(run)
    return done


def _fellow_readers(item: Instruction, holders: dict[Hashable, list[Run]]) -> list[Run]:
    """Return the latest run to use each array that a map reads all along its loops."""
    inputs = [x for x in item.operands[1:] if 0 not in _way(x)[3:]]
    return [run for x in inputs for run in holders.get(x.buffer, [])[-1:]]


def _kind(item: Instruction, fusing: Fusing) -> int | None:
    if item.form is not Form.MAP or len(item.statements) > 1 or item.may_fail:
        return None
    is_rearranging = item.is_copy and len({x.strides for x in item.operands}) > 1
    return None if is_rearranging else fusing.kind(item)


def _way(array: Array) -> tuple[Any, ...]:
    strides = [stride for stride, n in zip(array.strides, array.shape, strict=True) if n != 1]
    return array.offset, array.step, array.by_part, *strides


def _run_of(position: int, item: Instruction, kind: int) -> Run:
    run = Run(_squeezed(item.extents, item.row), kind, [(position, item)])
    for i, x in enumerate(item.operands):  # one that is fused already may have several results
        if x.buffer.space is not Space.CONSTANT:
            ways = run.written if i < item.results else run.read
            ways.setdefault(x.buffer, set()).add(_way(x))
    return run


def _squeezed(shape: tuple[int, ...], row: int | None) -> tuple[tuple[int, ...], int | None]:
    kept = [i for i, n in enumerate(shape) if n != 1]
    return tuple([shape[i] for i in kept]), kept.index(row) if row in kept else None


def _pieces(
    members: list[Instruction], fusing: Fusing, uses: Counter[Buffer]
) -> Iterator[Instruction]:
    """Cut a run into instructions that the back end can take."""
    piece: list[Instruction] = []
    left: dict[Buffer, float] = {}  # for each value made in the piece, its uses outside
    inputs: set[Hashable] = set()
    for item in members:
        most = len(inputs) + sum(n > 0 for n in left.values()) + len(item.operands)
        if most > fusing.operands or len(piece) == fusing.statements:
            yield from _fused(piece, left)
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
    yield from _fused(piece, left)


def _fused(members: list[Instruction], left: dict[Buffer, float]) -> list[Instruction]:
    is_numeric = any(x.dtype != bool for each in members if not each.is_copy for x in each.operands)
    if len(members) == 1 or not is_numeric:
        return members
    shape, row = _squeezed(members[0].extents, members[0].row)
    operands: list[Array] = []
    numbers: dict[Hashable, int] = {}

    def operand(x: Array) -> int:
        operands.append(x._replace(shape=shape, strides=_way(x)[3:]))
        return len(operands) - 1

    outputs = [each.operands[0] for each in members]
    made = [operand(x) if left[x.buffer] else ~i for i, x in enumerate(outputs)]
    results, statements = len(operands), []
    for each, result in zip(members, made, strict=True):
        keys = [(x.buffer, _way(x)) for x in each.operands]
        for key, x in zip(keys[1:], each.operands[1:], strict=True):
            if key not in numbers:
                numbers[key] = operand(x)
        inputs = tuple([numbers[key] for key in keys[1:]])
        statements.append(each.statements[0]._replace(result=result, inputs=inputs))
        numbers[keys[0]] = result
    return [Instruction(Form.MAP, (*statements,), (*operands,), row, results=results)]
