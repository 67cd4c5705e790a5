"""Decide the strides that each value has as a whole array."""

import functools
from collections.abc import Iterable, Sequence

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, Shape, current_source, postorder
from ccvnn.primitives import Strides

Layouts = dict[Node, Strides]


def dense_strides(shape: Shape, itemsize: int, order: Iterable[int] | None = None) -> Strides:
    """Return the strides of an array without gaps, whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else list(order)):
        strides[axis] = itemsize
        itemsize *= shape[axis]
    return tuple(strides)


@functools.lru_cache(1024)
def memory_order(strides: Strides) -> tuple[int, ...]:
    """Return the axes from the outermost to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def is_view(node: Node) -> bool:
    """Say whether a node borrows its input's memory. An empty array needs none."""
    return node.op.form == "view" and 0 not in node.shape


def base_of(node: Node) -> Node:
    """Return the node that owns the memory under a chain of views."""
    while is_view(node):
        (node,) = node.inputs
    return node


def lay_out(
    graph: Graph, strides: Sequence[Strides], *, dense_outputs: bool = False
) -> tuple[Graph, Layouts]:
    """Return strides for every node, and the graph with the copies that those call for.

    A reshape needs one if no strides can express it. So does an output that is not the only
    output in an array of its own. With `dense_outputs`, all of them are in C order.
    """
    layouts = dict(zip(graph.inputs, strides, strict=True))
    new = {x: x for x in graph.inputs}
    pinned = set(map(_owner, graph.outputs)) if dense_outputs else set()

    for old in postorder(graph.outputs):
        if old in new:
            continue
        current_source.set(old.source)
        inputs = tuple([new[x] for x in old.inputs])
        if is_view(old) and _viewed(old, layouts[inputs[0]]) is None:
            dense = p.copy(inputs[0])
            layouts[dense] = dense_strides(dense.shape, dense.dtype.itemsize)
            inputs = (dense,)
        new[old] = node = old.on(inputs)
        viewed = _viewed(node, layouts[inputs[0]]) if is_view(node) else None
        layouts[node] = _like_inputs(node, layouts, old in pinned) if viewed is None else viewed

    outputs, claimed = [], set()
    for x in (new[old] for old in graph.outputs):
        owner = _owner(x)
        if not owner.inputs or owner.op.form == "view" or owner in claimed:
            x = owner = p.copy(x)
            layouts[x] = _like_inputs(x, layouts, dense_outputs)
        outputs.append(x)
        claimed.add(owner)
    return Graph(graph.inputs, tuple(outputs)), layouts


def _owner(output: Node) -> Node:
    return output.inputs[0] if output.op is p.reshape and is_view(output) else output


def _viewed(node: Node, strides: Strides) -> Strides | None:
    address = node.op.address(node, node.inputs[0].shape, strides, node.shape)
    return address and address[0]


def _like_inputs(node: Node, layouts: Layouts, is_pinned: bool) -> Strides:
    """Lay an element-wise result out as its full-sized inputs are, if they agree."""
    order = None
    if node.ndim > 1 and node.op.form == "map" and not is_pinned:
        full = [layouts[x] for x in node.inputs if x.shape == node.shape]
        orders = [memory_order(strides) for strides in full if 0 not in strides]
        if orders and all(each == orders[0] for each in orders):
            order = orders[0]
    return dense_strides(node.shape, node.dtype.itemsize, order)
