"""The CPU, as the compiler sees it."""

from collections.abc import Collection
from typing import NamedTuple

from ccvnn.compiler.fusion import fuse
from ccvnn.compiler.program import Array, Program, Region, Repeat, count_uses, walk
from ccvnn.compiler.regions import Group
from ccvnn.cpu import library, tiling
from ccvnn.cpu.machine import Machine
from ccvnn.cpu.tiled_sequences import lay_out_sequences
from ccvnn.graph import Node
from ccvnn.primitives import Primitive


class Cpu(NamedTuple):
    """The `Target` for a processor. Its `threads` run the programs, and do not shape them."""

    threads: int
    machine: Machine

    @property
    def narrowest_tile(self) -> int:
        return tiling.NARROWEST_TILE

    @property
    def largest_tile(self) -> int:
        return self.machine.l2_bytes // 4

    def cycles(self, op: Primitive, points: int, itemsize: int) -> float:
        return op.cost * points * itemsize / self.machine.vector_bytes

    def plan_region(
        self, group: Group, shared: set[Node], steps: int = 0, carried: Collection[Node] = ()
    ) -> Region:
        return tiling.plan_region(group, self.machine, shared, steps, carried)

    def plan_stream(self, array: Array) -> Region:
        return tiling.plan_stream(array)

    def specialize(self, program: Program) -> Program:
        lay_out_sequences(program)
        uses = count_uses(program.steps)
        for item in list(walk(program.steps)):
            if isinstance(item, Region) and len(item.instructions) > 1:
                item.instructions = fuse(item.instructions, library.CHAINS, uses)
            elif isinstance(item, Repeat):
                item.body = fuse(item.body, library.CHAINS, uses)
        return program
