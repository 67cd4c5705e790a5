"""What the compiler asks of a back end."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ccvnn.compiler.program import Array, Program, Region
    from ccvnn.compiler.regions import Group
    from ccvnn.graph import Node
    from ccvnn.primitives import Primitive


class Target(Protocol):
    """A back end's costs and choices.

    No answer may depend on how many threads will run the program, or its bits would too.
    """

    @property
    def narrowest_tile(self) -> int:
        """The bytes that a tile should have along an array's innermost axis."""

    @property
    def largest_tile(self) -> int:
        """The bytes of one value's tile beyond which it no longer stays in cache."""

    def cycles(self, op: Primitive, points: int, itemsize: int) -> float:
        """Return the time that an op takes for so many points of its loops."""

    def plan_region(
        self, group: Group, shared: set[Node], steps: int = 0, carried: Collection[Node] = ()
    ) -> Region:
        """Return the empty region for a group. `shared` holds the values that other regions read.

        If each tile is to run a whole loop, that has about so many `steps`, and `carried` stays
        in the tile.
        """

    def plan_stream(self, array: Array) -> Region:
        """Return the empty region for one cheap pass over a flat array."""

    def specialize(self, program: Program) -> Program:
        """Rearrange a program, whose buffers are not yet placed, for the way it will be run."""
