"""Slices such as ``x[i * 32 : (i + 1) * 32]``, whose place moves with an integer argument.

Their length is fixed for as long as they lie within the array. That is checked before each call,
and a call that fails it, such as the one for a short last batch, is traced for its own integers.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from ccvnn import primitives as p
from ccvnn.graph import Node

# A sum of multiples of arguments, by their positions. The constant term is under None.
Terms = Counter[int | None]
MAX_DEPTH = 16


class Batch(NamedTuple):
    """Where a slice starts, and the last place at which it could."""

    start: Terms
    last: int

    def fits(self, arguments: list[Any]) -> bool:
        """Say whether the slice lies within its array in a call with these arguments."""
        start = 0
        for i, factor in self.start.items():
            start += factor if i is None else factor * int(arguments[i])
        return 0 <= start <= self.last


def terms_of(node: Node, integers: Mapping[Node, int], depth: int = 0) -> Terms | None:
    """Return a Python integer as a sum of multiples of these arguments, if it is one."""
    if node in integers:
        return Counter({integers[node]: 1})
    if type(value := p.scalar_value(node)) is int:
        return Counter({None: value})
    if depth == MAX_DEPTH:
        return None
    if node.op is p.where and node.inputs[0].op is p.ensure:  # the check for overflow
        return terms_of(node.inputs[1], integers, depth + 1)
    if node.op not in (p.add, p.subtract, p.multiply):
        return None
    a, b = (terms_of(x, integers, depth + 1) for x in node.inputs)
    if a is None or b is None:
        return None
    if node.op is p.multiply:
        fixed, moving = (a, b) if a.keys() == {None} else (b, a)
        scaled = Counter({i: fixed[None] * factor for i, factor in moving.items()})
        return scaled if fixed.keys() == {None} else None
    (a.update if node.op is p.add else a.subtract)(b)
    return a


def batch_of(start: Node, stop: Node, size: int, integers: Mapping[Node, int]) -> Batch | None:
    """Describe a slice of an axis of this size, if its bounds are a fixed distance apart."""
    first, gap = terms_of(start, integers), terms_of(stop, integers)
    if first is None or gap is None:
        return None
    gap.subtract(first)
    length = gap.pop(None, 0)
    return Batch(first, size - length) if 0 < length <= size and not any(gap.values()) else None
