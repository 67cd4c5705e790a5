"""What a primitive declares, and the vocabulary that it declares it in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ccvnn.graph import Node, Op, Shape

if TYPE_CHECKING:
    from ccvnn.primitives.elementwise import Elementwise

# For each axis of an array, the loop that walks it. None marks an axis that no loop walks in step
# (it is broadcast, or cut up by the op), and CORE one that the kernel walks by itself.
Axes = tuple[int | None, ...]
CORE = -1


class Loops(NamedTuple):
    """An op's axis map: its loop nest, and how the result and each input hang on it.

    A matrix product is ``Loops((m, n, k), (0, 1), ((0, 2), (2, 1)))``. A loop that the result
    lacks is reduced. Any loop may be cut into tiles, except those in `whole`.
    """

    extents: Shape
    result: Axes
    inputs: tuple[Axes, ...]
    whole: tuple[int, ...] = ()


class Cotangent(NamedTuple):
    """A gradient on its way backwards: `value` where `mask` holds, and nothing elsewhere.

    Nothing is not zero: it stays nothing when multiplied by NaN. `mask` broadcasts to the value,
    and None selects it all. `zeroed` says that the value is already 0 outside the mask.
    """

    value: Node
    mask: Node | None = None
    zeroed: bool = False


class Primitive(Op):
    """An operation that the compiler knows. Families of ops subclass this."""

    # The shape of loop nest that a back end runs: "map", "reduce", "contract" and so on.
    form = ""
    # Rough cycles per vector of elements, for the cost model.
    cost = 1.0
    commutative = False
    is_sum = False  # whether its kernel can add to a total that is already in the result
    scalar_op: Elementwise  # what a back end applies at each point of the loop nest

    def loops(self, node: Node) -> Loops:
        """Return the axis map."""
        raise NotImplementedError

    def start(self, node: Node) -> Any:
        """Return the value that the result must hold before the kernel runs, if any."""
        return None

    def updates(self, node: Node) -> bool:
        """Say whether the result starts as a copy of the first input, and is then changed."""
        return False

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """Return the result's tangent. None stands for zero, and some tangent is not None."""
        raise NotImplementedError

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        """Return input `i`'s cotangent, before any broadcast of that input is undone."""
        raise NotImplementedError

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        """Apply the op along a new leading axis, which the `batched` inputs have."""
        raise NotImplementedError

    def show(self, params: Any) -> list[str]:
        """Return the params as they are printed."""
        return [str(param) for param in params]


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcast as NumPy does; a symbolic length matches itself and 1."""
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            padded = (1,) * (len(result) - len(shape)) + shape
            if any(a != b and 1 not in (a, b) for a, b in zip(result, padded, strict=True)):
                listed = " ".join(map(str, shapes))
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
            result = tuple(b if a == 1 else a for a, b in zip(result, padded, strict=True))
    return result


def aligned(shape: Shape, extents: Shape) -> Axes:
    """Return the axes of an array that is broadcast over loops of these extents."""
    skip = len(extents) - len(shape)
    return tuple([i if n == extents[i] else None for i, n in enumerate(shape, skip)])
