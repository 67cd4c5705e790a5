"""Building an array from pieces: concatenation, padding and assignment to a slice."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ccvnn.graph import Node, Shape, Spec
from ccvnn.primitives.base import Cotangent, Loops
from ccvnn.primitives.elementwise import copy
from ccvnn.primitives.leaves import constant
from ccvnn.primitives.linear import Linear, full
from ccvnn.primitives.spans import is_concrete, overlap, shape_of, slices
from ccvnn.primitives.views import Span, Window, along, broadcast, crop, whole, with_batch


class Assemble(Linear):
    """Copy each input into its window of the result, in order.

    Together the windows cover the result. If none overlap, `hidden_by` is empty.
    """

    form = "assemble"
    scalar_op = copy

    class Params(NamedTuple):
        shape: Shape
        windows: tuple[Window, ...]
        hidden_by: tuple[tuple[int, ...], ...]  # each window's later ones that overwrite some of it

    def concatenate(self, pieces: Sequence[Node], axis: int) -> Node:
        """Join arrays that agree on every other axis."""
        before, after = pieces[0].shape[:axis], pieces[0].shape[axis + 1 :]
        windows, end = [], 0
        for piece in pieces:
            windows.append(along(piece.shape, axis, Span(end, 1, piece.shape[axis])))
            end += piece.shape[axis]
        return self.node(pieces, (*before, end, *after), tuple(windows), ())

    def update(self, x: Node, window: Window, value: Node) -> Node:
        """Return `x` with `value`, broadcast, in a window of it."""
        value = broadcast(value, shape_of(window))
        if window == whole(x.shape):
            return value
        return self.overlay(x, [window], [value])

    def overlay(
        self,
        x: Node,
        windows: Sequence[Window],
        values: Sequence[Node],
        hidden_by: Sequence[Sequence[int]] = (),
    ) -> Node:
        """Return `x` with values in many windows.

        Where those overlap, `hidden_by` lists for each the later ones that overwrite it, from 1.
        """
        later = (range(1, len(windows) + 1), *(hidden_by or [()] * len(windows)))
        return self.node(
            [x, *values], x.shape, (whole(x.shape), *windows), tuple(map(tuple, later))
        )

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec(params.shape, inputs[0].dtype)

    def updates(self, node: Node) -> bool:
        return node.params.windows[0] == whole(node.shape)

    def loops(self, node: Node) -> Loops:
        shape = node.shape
        cut = tuple(
            axis
            for axis, everything in enumerate(whole(shape))
            if any(window[axis] != everything for window in node.params.windows)
        )
        axes = tuple(None if axis in cut else axis for axis in range(node.ndim))
        return Loops(shape, tuple(range(node.ndim)), (axes,) * len(node.inputs), cut)

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        windows, hidden_by = node.params.windows, node.params.hidden_by
        x = crop(x, windows[i])
        if not (hidden_by and hidden_by[i]):
            return x
        holes = [overlap(windows[i], windows[j]) if i else windows[j] for j in hidden_by[i]]
        return self.overlay(x, holes, [full(shape_of(hole), 0, x) for hole in holes])

    def pull(self, node: Node, cotangent: Cotangent, i: int) -> Cotangent | None:
        if cotangent.mask and _selects_all(cotangent.mask, node.params.windows[i]):
            cotangent = Cotangent(cotangent.value)
        if cotangent.mask is None and node.params.hidden_by and node.params.hidden_by[i]:
            cotangent = Cotangent(cotangent.value, constant(True), zeroed=True)
        return super().pull(node, cotangent, i)

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        shape, windows, hidden_by = node.params.shape, node.params.windows, node.params.hidden_by
        inputs = with_batch(inputs, batched)
        lead = inputs[0].shape[:1]
        return self.node(inputs, lead + shape, tuple(whole(lead) + w for w in windows), hidden_by)

    def show(self, params: Any) -> list[str]:
        return [f"[{', '.join(crop.show(crop.Params(window)))}]" for window in params.windows]


assemble = Assemble("assemble")


def _selects_all(mask: Node, window: Window) -> bool:
    """Say whether a mask is known to hold all over a window, such as the inside of a padding."""
    if mask.op is not constant:
        return False
    pairs = zip(window[len(window) - mask.ndim :], mask.shape, strict=True)
    window = tuple(Span(0, 1, 1) if n == 1 else span for span, n in pairs)
    return all(map(is_concrete, window)) and bool(constant.value(mask)[slices(window)].all())
