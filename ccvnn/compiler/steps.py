"""A list of steps as it is being built."""

from ccvnn.compiler.arrays import flat
from ccvnn.compiler.layout import dense_strides
from ccvnn.compiler.program import Array, Instruction, Region, Step

STREAMED_BYTES = 128 << 10  # a copy or a sum of this much is worth a thread


class Steps:
    """Appends to a list of steps. Loose instructions gather in untiled regions."""

    def __init__(self, threads: int) -> None:
        self.list: list[Step] = []
        self._threads = threads
        self._open: Region | None = None

    def untiled(self) -> Region:
        """Return the untiled region at the end, starting one if need be."""
        if self._open is None:
            self._open = Region()
            self.list.append(self._open)
        return self._open

    def append(self, *steps: Step) -> None:
        """Append whole steps. Loose instructions after them start a new region."""
        self.list += steps
        self._open = None

    def copy(self, destination: Array, source: Array) -> None:
        """Copy into an array that is in C order."""
        if 0 in destination.shape:
            return
        if source.strides == dense_strides(source.shape, source.dtype.itemsize):
            self.stream([Instruction("map", "copy", (flat(destination), flat(source)))])
        else:
            self.untiled().instructions.append(Instruction("map", "copy", (destination, source)))

    def stream(self, instructions: list[Instruction]) -> None:
        """Append instructions over flat arrays, on several threads if the arrays are long."""
        first = instructions[0].operands[0]
        rows, tile = first.shape[0], 4096
        parts = min(self._threads, rows * first.dtype.itemsize // STREAMED_BYTES)
        if parts <= 1:
            self.untiled().instructions += instructions
            return

        def cut(x: Array) -> Array:
            return x._replace(shape=(tile, *x.shape[1:]), step=x.strides[0])

        cuts = [x._replace(operands=tuple(map(cut, x.operands)), row=0) for x in instructions]
        self.append(Region(rows, tile, parts, instructions=[*cuts]))
