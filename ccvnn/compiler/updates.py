"""Updates: ops whose result is their first input, the table, with a few places changed.

An update that is the last to read its table takes over the table's memory, and then costs only
what it writes. These functions rearrange a graph so that it is the last, and find where it is.
"""

from collections import Counter, defaultdict
from typing import Any

from ccvnn import primitives as p
from ccvnn.compiler.layout import is_view
from ccvnn.graph import Graph, Node, current_source, postorder

SMALL_SHARE = 8  # a part of a table is small if this many would fit


def owner(node: Node) -> Node:
    """Return the node that a view rearranges, leaving nothing out."""
    while node.op in (p.reshape, p.transpose) and is_view(node):
        (node,) = node.inputs
    return node


def favour_updates(graph: Graph) -> Graph:
    """Make updates of sparse sums, and move small reads of a table ahead of its update."""
    return _read_first(_add_in_place(graph))


def _add_in_place(graph: Graph) -> Graph:
    """a + (a few values among zeros) -> an update of a, as the gradient of an index calls for"""
    nodes = postorder(graph.outputs)
    if not any(map(_is_sparse, nodes)):
        return graph
    readers = Counter([*graph.outputs, *(x for node in nodes for x in node.inputs)])
    new = {x: x for x in graph.inputs}

    def rebuilt(node: Node) -> Node:
        sums = node.op in (p.plus, p.logical_or) and all(x.spec == node.spec for x in node.inputs)
        for table, term in (node.inputs, node.inputs[::-1]) if sums else ():
            few = term.inputs[0] if term.op is p.reshape else term
            if _is_sparse(few) and readers[few] == readers[term] == 1:
                total = _added(node.op, p.reshape(new[table], few.shape), new[few])
                return p.reshape(total, node.shape)
        return node.on(tuple([new[x] for x in node.inputs]))

    for node in nodes:
        if node not in new:
            current_source.set(node.source)
            new[node] = rebuilt(node)
    return Graph(graph.inputs, tuple([new[x] for x in graph.outputs]))


def _is_sparse(node: Node) -> bool:
    if node.op is p.scatter_add:
        # An update is never tiled, so indices for each row, as of a class, are better left.
        values, indices = node.inputs
        return values.size <= node.size and indices.size == indices.shape[node.params[0]]
    if node.op is not p.assemble or not node.op.updates(node) or any(node.params[2][1:]):
        return False
    ground, *pieces = node.inputs
    is_zero = ground.op is p.broadcast and p.scalar_value(ground.inputs[0]) == 0
    return is_zero and sum(x.size for x in pieces) * SMALL_SHARE <= node.size


def _added(add: Any, table: Node, sparse: Node) -> Node:
    if sparse.op is p.scatter_add:
        return p.put_add(table, sparse.inputs[0], sparse.inputs[1], sparse.params[0])
    windows = sparse.params[1][1:]
    sums = [add(p.crop(table, w), x) for w, x in zip(windows, sparse.inputs[1:], strict=True)]
    return p.assemble.overlay(table, windows, sums)


def _read_first(graph: Graph) -> Graph:
    """Gather before an update, and copy out the crops that are still needed after it."""
    nodes = postorder(graph.outputs)
    updated = {owner(x.inputs[0]): i for i, x in enumerate(nodes) if x.op.updates(x)}
    if not updated:
        return graph
    needed = dict.fromkeys(graph.outputs, len(nodes))  # until when each value's memory is read
    late: dict[int, list[Node]] = defaultdict(list)
    for i, node in reversed(list(enumerate(nodes))):
        until = needed[node] if is_view(node) else i
        for x in node.inputs:
            needed[x] = max(until, needed.get(x, 0))
        if node.op in (p.crop, p.gather) and node.size * SMALL_SHARE <= node.inputs[0].size:
            update = updated.get(owner(node.inputs[0]))
            if update is not None and update <= until:
                late[update].append(node)
    copied = {node for each in late.values() for node in each if node.op is p.crop}
    new = {x: x for x in graph.inputs}

    def rebuild(node: Node) -> None:
        if node not in new:
            for x in node.inputs:
                rebuild(x)
            current_source.set(node.source)
            same = node.on(tuple([new[x] for x in node.inputs]))
            new[node] = p.copy(same) if node in copied else same

    for i, node in enumerate(nodes):
        for read in late.get(i, ()):
            if all(owner(x) in new or not x.inputs for x in read.inputs):
                rebuild(read)
        rebuild(node)
    return Graph(graph.inputs, tuple([new[x] for x in graph.outputs]))
