"""Where generated code finds the elements of arrays: in registers if it can, or else in memory.

Registers act as a write-back cache that is resolved while the code is written. So a small value
that is made and used within a loop never reaches its buffer, and a view of it costs a shuffle.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ccvnn.compiler.program import Array, Buffer, Program, Space
from ccvnn.cpu._link import address_of
from ccvnn.cpu.native.ir import Function, Lane, Value, element_of, literal

BASES = Value("%bases", "ptr")  # the addresses that buffers are found from
POSITION = Value("%position", "ptr")  # the tile's first row, its part and its thread
WORD = 8


class Piece(NamedTuple):
    """Elements of an array that make one vector, or one element alone."""

    buffer: Buffer
    offset: int
    dtype: np.dtype[Any]
    stride: int = 0
    width: int = 1
    step: int = 0
    by_part: bool = False

    @classmethod
    def of(cls, array: Array, offset: int = 0, stride: int = 0, width: int = 1) -> "Piece":
        """Return the piece that starts so many bytes into an array."""
        stride = stride if width > 1 else 0
        start = array.offset + offset
        return cls(array.buffer, start, array.dtype, stride, width, array.step, array.by_part)

    @property
    def offsets(self) -> list[int]:
        return [self.offset + i * self.stride for i in range(self.width)]

    @property
    def moves(self) -> bool:
        """Whether it is somewhere else in each tile."""
        return bool(self.step) and not self.by_part


def load(f: Function, address: Value, dtype: np.dtype[Any], stride: int, width: int) -> Value:
    """Read some elements from memory."""
    if width > 1 and stride != dtype.itemsize:
        offsets = [i * stride for i in range(width)]
        lanes = {at: load(f, f.moved(address, at), dtype, 0, 1) for at in dict.fromkeys(offsets)}
        return f.join([Lane(lanes[at], 0) for at in offsets])
    if dtype.kind != "b":
        return f.load(address, element_of(dtype), width)
    return f.compare("icmp ne", f.load(address, "i8", width), literal("i8", [0] * width))


def store(f: Function, value: Value, address: Value, dtype: np.dtype[Any], stride: int) -> None:
    """Write some elements to memory."""
    if value.width > 1 and stride != dtype.itemsize:
        for i in range(value.width):
            store(f, f.join([Lane(value, i)]), f.moved(address, i * stride), dtype, 0)
    else:
        f.store(f.convert("zext", value, "i8") if dtype.kind == "b" else value, address)


class Registers:
    """What is known of each buffer at the point that the function has been written up to.

    The function changes the buffers in `changing`, or their addresses. Any other is read at entry.
    """

    def __init__(self, f: Function, program: Program, changing: Collection[Buffer]) -> None:
        self._f, self._program, self._changing = f, program, changing
        self.cursors: dict[Buffer, Value] = {}  # variables with the addresses of those moved here
        self._cells: dict[Buffer, dict[int, Lane]] = {}  # by offset
        self._unsaved: dict[Buffer, dict[Piece, None]] = {}
        self._fixed: dict[Piece | Value, Value] = {}

    def address(self, x: Array | Piece) -> Value:
        """Return where an array or a piece starts in memory."""
        f, found = self._f, address_of(x, self._program)
        if x.buffer in self.cursors:
            start = f.load(self.cursors[x.buffer], "ptr")
        else:
            start = self._word(BASES, found["base"], "ptr")
        if found["step"]:
            start = f.moved(start, self._word(POSITION, found["moves_by"], "i64"), found["step"])
        return f.moved(start, found["offset"])

    def _word(self, table: Value, number: int, element: str) -> Value:
        with self._f.at_entry():
            address = self._f.moved(table, number, WORD)
            if address not in self._fixed:
                self._fixed[address] = self._f.load(address, element)
        return self._fixed[address]

    def base_of(self, cursor: Buffer) -> Value:
        """Return where the interpreter keeps a cursor's address."""
        number = address_of(Piece(cursor, 0, np.dtype(bool)), self._program)["base"]
        return self._f.moved(BASES, number, WORD)

    def read(self, piece: Piece) -> Value:
        """Return a piece's value."""
        if piece.buffer.space is Space.CONSTANT and not piece.moves:
            data = self._program.constants[piece.buffer]
            numbers = [np.frombuffer(data, piece.dtype, 1, at).item() for at in piece.offsets]
            return literal(element_of(piece.dtype), numbers)
        if piece.buffer not in self._changing:
            if piece not in self._fixed:
                with self._f.at_entry():
                    self._fixed[piece] = self._load(piece)
            return self._fixed[piece]
        if piece.moves:
            return self._load(piece)
        cells, offsets = self._cells.setdefault(piece.buffer, {}), piece.offsets
        if piece.stride == piece.dtype.itemsize and not any(at in cells for at in offsets):
            self._remember(piece, self._load(piece))
        for at in offsets:
            if at not in cells:
                cells[at] = Lane(self._load(piece._replace(offset=at, width=1)), 0)
        return self._f.join([cells[at] for at in offsets])

    def write(self, piece: Piece, value: Value) -> None:
        """Give a piece a new value."""
        if piece.moves:
            store(self._f, value, self.address(piece), piece.dtype, piece.stride)
        else:
            self._remember(piece, value)
            self._unsaved.setdefault(piece.buffer, {})[piece] = None

    def _load(self, piece: Piece) -> Value:
        return load(self._f, self.address(piece), piece.dtype, piece.stride, piece.width)

    def _remember(self, piece: Piece, value: Value) -> None:
        cells = self._cells.setdefault(piece.buffer, {})
        for i, at in enumerate(piece.offsets):
            cells[at] = Lane(value, i)

    def save(self, buffers: Iterable[Buffer]) -> None:
        """Bring some buffers' memory up to date."""
        for buffer in buffers:
            for piece in self._unsaved.pop(buffer, ()):
                store(self._f, self.read(piece), self.address(piece), piece.dtype, piece.stride)

    def release(self, buffers: Collection[Buffer]) -> None:
        """Leave some buffers to memory, where they are about to be changed."""
        self.save(buffers)
        for buffer in buffers:
            self._cells.pop(buffer, None)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Write code that might not run. Afterwards, as much is known as before."""
        cells = {buffer: each.copy() for buffer, each in self._cells.items()}
        unsaved = {buffer: each.copy() for buffer, each in self._unsaved.items()}
        with self._f.scope():
            yield
        self._cells, self._unsaved = cells, unsaved


class Junction:
    """A place where paths meet that have given different values to some pieces."""

    def __init__(self, f: Function, registers: Registers, pieces: Iterable[Piece]) -> None:
        self._f, self._registers = f, registers
        (self._label,) = f.labels(1)
        self._variables: dict[Piece, Value] = {}
        covered: set[tuple[Buffer, int]] = set()
        for piece in sorted(pieces, key=lambda piece: -piece.width):
            cells = {(piece.buffer, at) for at in piece.offsets}
            if not cells <= covered:
                covered |= cells
                self._variables[piece] = f.variable(element_of(piece.dtype), piece.width)

    def arrive(self) -> None:
        """End one of the paths."""
        for piece, variable in self._variables.items():
            self._f.store(self._registers.read(piece), variable)
        self._f.jump(self._label)

    def go_on(self) -> None:
        """Start the code after the meeting."""
        self._f.begin(self._label)
        for piece, variable in reversed(self._variables.items()):
            value = self._f.load(variable, element_of(piece.dtype), piece.width)
            self._registers.write(piece, value)
