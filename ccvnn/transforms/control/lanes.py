"""Under vmap each example is a *lane*, and lanes may disagree on whether some code should run.

All of them then run it. An idle lane does so on inputs that are known to be sound, so it cannot
fail, loop for ever, or put a NaN into the gradient of a weight that all lanes share.
"""

from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.graph import Node


def by_lane(active: Node, x: Node, otherwise: Node | float) -> Node:
    """Return `x` in the active lanes. `active` has only the leading axis."""
    return p.where(p.reshape(active, (*active.shape, *[1] * (x.ndim - 1))), x, otherwise)


def any_in_lane(flags: Node) -> Node:
    """Return whether each lane has a true element."""
    return p.reduce_max(flags, range(1, flags.ndim))


def stand_in(active: Node, inputs: Sequence[Node], has_lanes: Sequence[bool]) -> list[Node]:
    """Give the idle lanes the inputs of an active one, if there is any.

    One node may be an input twice, with lanes and as a whole, so inputs are known by position.
    """
    (count,) = active.shape
    if count == 0:
        return list(inputs)
    lane = p.reduce_max(p.where(active, p.iota(count), 0), [0])

    def sound(x: Node) -> Node:
        return by_lane(active, x, p.stop_gradient(p.gather(x, p.reshape(lane, [1] * x.ndim), 0)))

    return [sound(x) if varies else x for x, varies in zip(inputs, has_lanes, strict=True)]
