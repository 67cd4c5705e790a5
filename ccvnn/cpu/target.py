"""The CPU, as the compiler sees it."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ccvnn.compiler.fusion import Fusing, fuse
from ccvnn.compiler.program import (
    Array,
    Buffer,
    Generated,
    Instruction,
    Item,
    Program,
    Region,
    count_uses,
    lists_in,
)
from ccvnn.compiler.regions import Group
from ccvnn.cpu import library, tiling
from ccvnn.cpu.machine import Machine
from ccvnn.cpu.native import choosing
from ccvnn.cpu.native.ways import is_inline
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
        choosing.choose(program.steps, self.machine.vector_bytes)
        uses = count_uses(program.steps)
        for step in program.steps:
            _fuse_within(step, [library.CHAINS], uses)
        return program


def _fuse_within(item: Item, fusings: list[Fusing], uses: Counter[Buffer]) -> None:
    if isinstance(item, Generated):
        fusings = choosing.fusings(item.style)
    elif not is_inline(item):
        fusings = [library.CHAINS]
    for items in lists_in(item):
        for fusing in fusings:
            items[:] = fuse(items, fusing, uses)
        for each in items:
            if not isinstance(each, Instruction):
                _fuse_within(each, fusings, uses)
