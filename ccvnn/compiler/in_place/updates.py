"""Updates: ops whose result is an input, the table, with a few places changed.

An update that is the last to read its table takes over the table's memory, and then costs only
what it writes. So does a loop or a branch. These passes rearrange a graph so that it is the last.
"""

from collections import Counter, defaultdict
from typing import Any

from ccvnn import primitives as p
from ccvnn.compiler.in_place.halos import sum_pads
from ccvnn.compiler.in_place.seams import split_at_seams
from ccvnn.compiler.layout import base_of, is_view
from ccvnn.graph import Graph, Node, current_source, postorder, rebuild

SMALL_SHARE = 8  # a part of a table is small if this many would fit
SMALLEST_TABLE = 64  # elements, for which a loop or a branch is worth waiting
MOST_MOVED = 64  # nodes that one read may take along ahead of an update


def tables_of(node: Node) -> list[Node]:
    """Return the values whose memory a node might take over."""
    if isinstance(node.op, p.Loop):
        tables = [x for x in node.inputs[: node.params.carried] if x.size >= SMALLEST_TABLE]
    elif isinstance(node.op, p.Switch):
        results = {(x.size, x.dtype) for x in node.params.branches[0].outputs}
        tables = [x for x in node.inputs if (x.size, x.dtype) in results]
        tables = [x for x in tables if x.size >= SMALLEST_TABLE]
    elif node.inputs and node.op.updates(node):
        tables = [node.inputs[0]]
    else:
        return []
    return [base_of(x) for x in tables if base_of(x).size == x.size]


def favour_updates(graph: Graph) -> Graph:
    """Make updates of sparse sums, and move the reads of a table ahead of its update."""
    return _read_first(_add_in_place(sum_pads(split_at_seams(graph))))


def _add_in_place(graph: Graph) -> Graph:
    """a + (a few values among zeros) -> an update of a, as the gradient of an index calls for"""
    nodes = postorder(graph.outputs)
    if not any(map(_is_sparse, nodes)):
        return graph
    readers = Counter([*graph.outputs, *(x for node in nodes for x in node.inputs)])

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        sums = node.op in (p.plus, p.logical_or) and all(x.spec == node.spec for x in inputs)
        for i in (1, 0) if sums else ():
            term, is_reshaped = node.inputs[i], node.inputs[i].op is p.reshape
            few = term.inputs[0] if is_reshaped else term
            is_own = readers[few] == readers[term] == 1
            is_worth = _is_sparse(few) and (is_own or few.inputs[-1].size * SMALL_SHARE <= few.size)
            if is_worth and not _is_better_in_tiles(inputs[1 - i], few):
                few = inputs[i].inputs[0] if is_reshaped else inputs[i]
                total = _added(node.op, p.reshape(inputs[1 - i], few.shape), few)
                return p.reshape(total, node.shape)
        return node.on(inputs)

    return Graph(graph.inputs, tuple(rebuild(graph.outputs, rule, {x: x for x in graph.inputs})))


def _is_sparse(node: Node) -> bool:
    if node.op is p.scatter_add:
        return node.inputs[0].size <= node.size
    if node.op is not p.assemble or not node.op.updates(node) or any(node.params.hidden_by[1:]):
        return False
    ground, *pieces = node.inputs
    is_zero = ground.op is p.broadcast and p.scalar_value(ground.inputs[0]) == 0
    return is_zero and sum(x.size for x in pieces) * SMALL_SHARE <= node.size


def _is_better_in_tiles(table: Node, sparse: Node) -> bool:
    """An update is never tiled, so indices for each row, as of a class, are better left as a sum,
    unless they are few and their table is not computed row by row either."""
    if sparse.op is not p.scatter_add:
        return False
    values, indices = sparse.inputs
    if indices.size == indices.shape[sparse.params.axis]:
        return False
    is_whole = base_of(table).op in (p.placeholder, p.result, p.put, p.put_add, p.assemble)
    return not is_whole or values.size * SMALL_SHARE > sparse.size


def _added(add: Any, table: Node, sparse: Node) -> Node:
    if sparse.op is p.scatter_add:
        return p.put_add(table, sparse.inputs[0], sparse.inputs[1], sparse.params.axis)
    windows = sparse.params.windows[1:]
    sums = [add(p.crop(table, w), x) for w, x in zip(windows, sparse.inputs[1:], strict=True)]
    return p.assemble.overlay(table, windows, sums)


def _read_first(graph: Graph) -> Graph:
    """Run a table's readers before its update, and copy out the crops that are needed after it."""
    nodes = postorder(graph.outputs)
    updated = {table: i for i, node in enumerate(nodes) for table in tables_of(node)}
    if not updated:
        return graph
    needed = dict.fromkeys(graph.outputs, len(nodes))  # until when each value's memory is read
    late: dict[int, list[Node]] = defaultdict(list)  # for an update, the last reader first
    copied = set()
    for i, node in reversed(list(enumerate(nodes))):
        until = needed[node] if is_view(node) else i
        for x in node.inputs:
            update = updated.get(base_of(x), len(nodes) + 1)
            if node.op is p.crop and node.size * SMALL_SHARE <= base_of(x).size and update <= until:
                copied.add(node)
                late[update].append(node)
                until = min(i, update - 1)
            elif update < i and _is_small_read(node, base_of(x)):
                late[update].append(node)
            needed[x] = max(until, needed.get(x, 0))
    if not late:
        return graph
    new = {x: x for x in graph.inputs}

    def make(node: Node) -> None:
        if node not in new:
            current_source.set(node.source)
            same = node.on(tuple([new[x] for x in node.inputs]))
            new[node] = p.copy(same) if node in copied else same

    for i, node in enumerate(nodes):
        for read in reversed(late.get(i, ())):
            for each in _missing(read, new, node):
                make(each)
        make(node)
    return Graph(graph.inputs, tuple([new[x] for x in graph.outputs]))


def _is_small_read(node: Node, table: Node) -> bool:
    return not is_view(node) and node.size * SMALL_SHARE <= table.size


def _missing(read: Node, made: dict[Node, Node], update: Node) -> list[Node]:
    """Return a read with what it still needs, in order, or nothing if it must wait."""
    found = [read] if read not in made else []
    for node in found:
        if node is update or len(found) > MOST_MOVED:
            return []
        found += [x for x in dict.fromkeys(node.inputs) if x not in made and x not in found]
    return sorted(found, key=lambda node: node.serial)
