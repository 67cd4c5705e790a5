"""The *main piece* of an assembled array: one that covers most of it.

A stencil writes such a window. It is computed straight into its place, tile by tile, and only the
*frame* around it is copied from the table.
"""

from ccvnn import primitives as p
from ccvnn.compiler.program import Array
from ccvnn.graph import Node, Shape
from ccvnn.primitives import Span, Window
from ccvnn.primitives.spans import shape_of

FEWEST_ELEMENTS = 64  # below this, the copies of a frame cost more than that of the whole table


def is_most(window: Window, node: Node) -> bool:
    """Say whether a window is a solid block of most of an array, and not all of it."""
    size = 1
    for span in window:
        size *= span.length if span.step == 1 else 0
    return FEWEST_ELEMENTS <= node.size < 2 * size < 2 * node.size


def main_piece(node: Node) -> int | None:
    """Return the number of the input that is a node's main piece, if it has one."""
    if node.op is not p.assemble:
        return None
    _, windows, hidden_by = node.params
    if hidden_by and (any(hidden_by[1:]) or not node.op.updates(node)):
        return None  # it must lie on nothing but the table, and under nothing
    return next((i for i, window in enumerate(windows) if is_most(window, node)), None)


def frame(shape: Shape, window: Window) -> list[Window]:
    """Return slabs that together cover all of an array but a solid window."""
    slabs = []
    for axis, (n, (start, _, length)) in enumerate(zip(shape, window, strict=True)):
        for span in Span(0, 1, start), Span(start + length, 1, n - start - length):
            if span.length:
                slabs.append((*window[:axis], span, *p.whole(shape[axis + 1 :])))
    return slabs


def within(array: Array, window: Window, uncut: int | None = None) -> Array:
    """Return a window on an array. On a tile, the axis `uncut` keeps the length that it has."""
    strides, offset = p.restride(window, array.strides)
    shape = [array.shape[i] if i == uncut else n for i, n in enumerate(shape_of(window))]
    return array._replace(shape=tuple(shape), strides=strides, offset=array.offset + offset)


def copies(
    node: Node, i: int, piece: Array, result: Array, uncut: int | None = None
) -> list[tuple[Array, Array]]:
    """Return the destinations and sources that put an input of `assemble` in its place."""
    windows = node.params.windows
    if i == 0 and node.op.updates(node) and (main := main_piece(node)):
        slabs = frame(node.shape, windows[main])
        return [(within(result, slab, uncut), within(piece, slab, uncut)) for slab in slabs]
    return [(within(result, windows[i], uncut), piece)]
