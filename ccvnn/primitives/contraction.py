"""The product of two arrays, summed over shared axes: every matmul, dot and einsum."""

from collections.abc import Hashable, Sequence
from typing import Any

from ccvnn.graph import Node, Spec
from ccvnn.primitives.arithmetic import product_plus
from ccvnn.primitives.base import Cotangent, Loops, Primitive
from ccvnn.primitives.elementwise import settle
from ccvnn.primitives.reductions import reduce_sum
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

    def __call__(self, a: Node, a_labels: Labels, b: Node, b_labels: Labels, out: Labels) -> Node:
        number = {label: i for i, label in enumerate(dict.fromkeys([*out, *a_labels]))}
        left, right = (tuple(number[label] for label in each) for each in (a_labels, b_labels))
        return self.node([a, b], left, right, len(out))

    def infer(self, inputs: Sequence[Node], *params: Any) -> Spec:
        return Spec(_extents(inputs, *params[:2])[: params[2]], inputs[0].dtype)

    def loops(self, node: Node) -> Loops:
        left, right, rank = node.params
        return Loops(_extents(node.inputs, left, right), tuple(range(rank)), (left, right))

    def push(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        (a, b), (da, db) = node.inputs, tangents
        first, *rest = (
            node.on((x, y)) for x, y in ((da, b), (a, db)) if x is not None and y is not None
        )
        return sum(rest, first)

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        own, other, out = node.params[i], node.params[1 - i], range(node.ndim)
        value = contract(settle(cotangent), out, node.inputs[1 - i], other, own)
        return Cotangent(value, _mask_of_rows(cotangent.mask, node.ndim, own), zeroed=False)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        left, right = ((-1, *node.params[i]) if batched[i] else node.params[i] for i in (0, 1))
        return contract(inputs[0], left, inputs[1], right, range(-1, node.ndim))

    def written_out(self, node: Node) -> Node:
        """Return a contraction as an element-wise product and a sum."""
        (a, b), (left, right, rank) = node.inputs, node.params
        extents = self.loops(node).extents

        def spread(x: Node, labels: tuple[int, ...]) -> Node:
            x = transpose(x, [labels.index(label) for label in sorted(labels)])
            return reshape(x, [n if label in labels else 1 for label, n in enumerate(extents)])

        return reduce_sum(spread(a, left) * spread(b, right), range(rank, len(extents)))

    def show(self, *params: Any) -> list[str]:
        left, right, rank = params
        a, b, out = ("".join(chr(105 + i) for i in each) for each in (left, right, range(rank)))
        return [f"{a},{b}->{out}"]


contract = Contract("contract")


def _extents(inputs: Sequence[Node], left: Sequence[int], right: Sequence[int]) -> tuple[int, ...]:
    extents = dict(zip(left, inputs[0].shape, strict=True))
    for label, n in zip(right, inputs[1].shape, strict=True):
        if extents.setdefault(label, n) != n:
            raise ValueError(f"cannot multiply {inputs[0].spec} by {inputs[1].spec}")
    return tuple(extents[label] for label in range(len(extents)))


def _mask_of_rows(mask: Node | None, rank: int, labels: Sequence[int]) -> Node | None:
    """Carry a mask on the result over to an input, if it only varies along that input's axes."""
    if mask is None:
        return None
    varying = {label: n for label, n in enumerate(mask.shape, rank - mask.ndim) if n != 1}
    if not varying.keys() <= set(labels):
        return None
    order = [list(varying).index(label) for label in labels if label in varying]
    mask = transpose(reshape(mask, list(varying.values())), order)
    return reshape(mask, [varying.get(label, 1) for label in labels])
