"""The product of two arrays, summed over shared axes: every matmul, dot and einsum."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ccvnn.graph import Node, Spec
from ccvnn.primitives.arithmetic import absolute, product_plus
from ccvnn.primitives.base import Cotangent, Loops, Primitive
from ccvnn.primitives.elementwise import Slope, settle, where
from ccvnn.primitives.leaves import constant
from ccvnn.primitives.masks import anywhere, hiding_nan, narrow
from ccvnn.primitives.reductions import reduce_max, reduce_sum
from ccvnn.primitives.views import reshape, transpose

Labels = Sequence[Hashable]


class Contract(Primitive):
    """A two-operand einsum in which each label appears in at least two of the three arrays.

    The params number the labels of both inputs, and count the result's: those come first, in
    order. A contraction's derivatives and batches are contractions with the labels moved about.
    """

    form = "contract"
    scalar_op = product_plus
    cost = 0.5
    is_sum = True

    class Params(NamedTuple):
        left: tuple[int, ...]
        right: tuple[int, ...]
        rank: int

        @property
        def labels(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
            """Those of each input."""
            return self.left, self.right

    def __call__(self, a: Node, a_labels: Labels, b: Node, b_labels: Labels, out: Labels) -> Node:
        number = {label: i for i, label in enumerate(dict.fromkeys([*out, *a_labels]))}
        left, right = (tuple(number[label] for label in each) for each in (a_labels, b_labels))
        return self.node([a, b], left, right, len(out))

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(_extents(inputs, *params.labels)[: params.rank], inputs[0].dtype)

    def loops(self, node: Node) -> Loops:
        labels = node.params.labels
        return Loops(_extents(node.inputs, *labels), tuple(range(node.ndim)), labels)

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        (a, b), (da, db) = node.inputs, tangents
        first, *rest = (
            node.on((x, y)) for x, y in ((da, b), (a, db)) if x is not None and y is not None
        )
        return sum(rest, first)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        own, other, rank = node.params.labels[i], node.params.labels[1 - i], node.ndim
        factor, mask = node.inputs[1 - i], cotangent.mask and narrow(cotangent.mask)
        if mask and not _fits(mask, rank, own) and not _fits(mask, rank, other):
            mask = hiding_nan(mask, node)

        # The zeros of what was not selected must not meet a NaN of the other factor in one sum.
        zeroed = mask is not None and not _fits(mask, rank, own)
        if mask and zeroed and _fits(mask, rank, other):
            factor = settle(Cotangent(factor, _moved(mask, rank, other)))
        elif zeroed:  # the NaNs move to the cotangent, where the mask can reach them
            finite = absolute(factor) < math.inf
            nans = where(_spoiled(finite, other, rank), constant(math.nan, node.dtype), 1)
            factor, cotangent = where(finite, factor, 0), Slope(nans).pull(cotangent)
        value = contract(settle(cotangent), range(rank), factor, other, own)
        return Cotangent(value, _moved(mask, rank, own), zeroed)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        pairs = zip(node.params.labels, batched, strict=True)
        left, right = ((-1, *labels) if has_axis else labels for labels, has_axis in pairs)
        return contract(inputs[0], left, inputs[1], right, range(-1, node.ndim))

    def written_out(self, node: Node) -> Node:
        """Return a contraction as an element-wise product and a sum."""
        a, b = node.inputs
        left, right, rank = node.params.left, node.params.right, node.params.rank
        extents = self.loops(node).extents

        def spread(x: Node, labels: tuple[int, ...]) -> Node:
            x = transpose(x, [labels.index(label) for label in sorted(labels)])
            return reshape(x, [n if label in labels else 1 for label, n in enumerate(extents)])

        return reduce_sum(spread(a, left) * spread(b, right), range(rank, len(extents)))

    def show(self, params: Any) -> list[str]:
        labels = *params.labels, range(params.rank)
        a, b, out = ("".join(chr(105 + i) for i in each) for each in labels)
        return [f"{a},{b}->{out}"]


contract = Contract("contract")


def _extents(inputs: Sequence[Node], left: Sequence[int], right: Sequence[int]) -> tuple[int, ...]:
    extents = dict(zip(left, inputs[0].shape, strict=True))
    for label, n in zip(right, inputs[1].shape, strict=True):
        if extents.setdefault(label, n) != n:
            raise ValueError(f"cannot multiply {inputs[0].spec} by {inputs[1].spec}")
    return tuple(extents[label] for label in range(len(extents)))


def _varying(mask: Node, rank: int) -> dict[int, int]:
    """Return the labels that a mask on the result varies along, with their lengths."""
    return {label: n for label, n in enumerate(mask.shape, rank - mask.ndim) if n != 1}


def _fits(mask: Node, rank: int, labels: Sequence[int]) -> bool:
    return _varying(mask, rank).keys() <= set(labels)


def _moved(mask: Node | None, rank: int, labels: Sequence[int]) -> Node | None:
    """Return which elements of an input went into something that a mask on the result selects."""
    if mask is not None:
        axes = enumerate(range(rank - mask.ndim, rank))
        mask = anywhere(mask, [axis for axis, label in axes if label not in labels])
    if mask is None:
        return None
    varying = _varying(mask, rank)
    order = [list(varying).index(label) for label in labels if label in varying]
    mask = transpose(reshape(mask, list(varying.values())), order)
    return reshape(mask, [varying.get(label, 1) for label in labels])


def _spoiled(finite: Node, labels: Sequence[int], rank: int) -> Node:
    """Return which elements of the result an input's infinities and NaNs went into."""
    kept = [label for label in labels if label < rank]
    bad = reduce_max(~finite, [axis for axis, label in enumerate(labels) if label >= rank])
    lengths = dict(zip(kept, bad.shape, strict=True))
    bad = transpose(bad, [kept.index(label) for label in sorted(kept)])
    return reshape(bad, [lengths.get(label, 1) for label in range(rank)])
