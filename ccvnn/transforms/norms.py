"""Derivatives of a Euclidean norm at 0, where its slope is 0.

Higher derivatives are exact if the vector stays at 0, as on the diagonal of a matrix of distances.
If it moves they cannot be found, so they gain a term that is NaN just then. First derivatives leave
that term out, by `by_order`.
"""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.primitives import Cotangent, Slope
from ccvnn.primitives.arithmetic import by_order
from ccvnn.primitives.ufuncs import hypot


class Leg(NamedTuple):
    """Components of a norm's vector, and the way from them to the norm."""

    x: Node
    slope: Slope  # of half their squares, or for `hypot`, of the norm itself
    at_corner: Node  # broadcasts with `x`
    links: tuple[Node, ...] = ()  # the linear steps from the squares to their total


class Norm(NamedTuple):
    """A norm whose components are in sight."""

    legs: list[Leg]
    slope: Slope = Slope()  # by the last link

    def push(self, tangents: Mapping[Node, Node | None]) -> Node | None:
        """Return the norm's tangent, given those of earlier nodes."""
        parts = []
        for x, slope, at_corner, links in self.legs:
            if tangent := tangents.get(x):
                part = _guarded(slope.push(tangent), at_corner, x * _nan_unless_zero(tangent))
                for link in links:
                    part = link.on((part, *link.inputs[1:]))
                parts.append(self.slope.push(part))
        return sum(parts[1:], parts[0]) if parts else None

    def pull(self, cotangent: Cotangent) -> Iterator[tuple[Node, Cotangent]]:
        """Yield the components, each with its cotangent."""
        for x, slope, at_corner, links in self.legs:
            pulled = self.slope.pull(cotangent)
            for link in reversed(links):
                pulled = link.op.pull(link, pulled, 0)
            value, mask, _ = slope.pull(pulled)
            yield x, Cotangent(_guarded(value, at_corner, _nan_unless_zero(x)), mask)


def as_norm(node: Node, varying: Container[Node]) -> Norm | None:
    """Return a node as a norm, if it is a `hypot` or the `magnitude` of a plain sum of squares."""
    if node.op is hypot:
        at_corner = p.equal(node, 0)
        pairs = zip(node.inputs, hypot.slopes(node), strict=True)
        return Norm([Leg(x, s, at_corner) for x, s in pairs if s and x in varying])
    if node.op is not p.magnitude:
        return None
    links = [node.inputs[0]]
    while _is_scaling(links[0], varying):
        links.insert(0, links[0].inputs[0])
    total = links[0]
    if total.op is not p.reduce_sum or not _is_square(total.inputs[0]):
        return None
    x, at_corner = total.inputs[0].inputs[0], p.equal(node, 0)
    if _is_square(x):  # as in a 4-norm: a square moves from 0, though its slope is 0
        return None
    spread = p.reduce_sum.spread(total, p.reshape(at_corner, total.shape))
    slope = Slope(p.where(at_corner, 0, 1 / node))
    return Norm([Leg(x, Slope(x), spread, tuple(links))], slope)


def _is_scaling(node: Node, varying: Container[Node]) -> bool:
    if node.op is p.divide:
        return node.inputs[1] not in varying and node.inputs[0].shape == node.shape
    return node.op in (p.cast, p.reshape)


def _is_square(node: Node) -> bool:
    return node.op in (p.square, p.multiply) and node.inputs[0] is node.inputs[-1]


def _guarded(derivative: Node, at_corner: Node, guard: Node) -> Node:
    return by_order(at_corner, derivative, derivative + p.where(at_corner, guard, 0))


def _nan_unless_zero(x: Node) -> Node:
    """Return a difference of overflows. Being linear, it does the same to derivatives."""
    wide = p.cast(x, np.promote_types(x.dtype, np.float32))
    huge = float(np.finfo(wide.dtype).max)
    up, down = (wide * first * huge * huge * huge for first in (huge, -huge))
    return p.cast(up + down, x.dtype)
