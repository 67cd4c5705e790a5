"""A list of steps as it is being built."""

from ccvnn.compiler.layout import dense_strides
from ccvnn.compiler.program import Array, Instruction, Region, Step
from ccvnn.compiler.storage import flat
from ccvnn.compiler.target import Target


class StepList:
    """Appends to a list of steps. Loose instructions gather in untiled regions."""

    def __init__(self, target: Target) -> None:
        self.list: list[Step] = []
        self._target = target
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
            self.stream([Instruction.copy(flat(destination), flat(source))])
        else:
            self.untiled().instructions.append(Instruction.copy(destination, source))

    def stream(self, instructions: list[Instruction]) -> None:
        """Append instructions over flat arrays, on several threads if the arrays are long."""
        region = self._target.plan_stream(instructions[0].operands[0])
        if region.parts == 1:
            self.untiled().instructions += instructions
            return

        def cut(x: Array) -> Array:
            return x._replace(shape=(region.tile, *x.shape[1:]), step=x.strides[0])

        for each in instructions:
            region.instructions.append(each._replace(operands=(*map(cut, each.operands),), row=0))
        self.append(region)
