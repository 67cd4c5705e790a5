"""A choice between a table and its update is an update with a choice of values.

``np.where(test, changed, table)`` then costs what was changed, and so does its gradient. A branch
under `vmap` comes to the same.
"""

from ccvnn import primitives as p
from ccvnn.graph import Node, Shape, postorder, substitute

MOST_STEPS = 16  # updates and reshapes between the table and the choice
MOST_REBUILT = 100  # nodes, between one update and the values of the next


def select_what_is_written(node: Node) -> Node | None:
    """where(c, a with x at i, a) -> a with where(c, x, a[i]) at i"""
    test, yes, no = node.inputs
    if not node.shape or not yes.shape == no.shape == node.shape:
        return None
    lead = (1,) * (node.ndim - test.ndim) + test.shape
    while lead and lead[-1] == 1:
        lead = lead[:-1]
    rows = node.shape[: len(lead)]
    ours, theirs = (_versions(x, rows) for x in (yes, no))
    table = next((x for x in ours if x in theirs), None)
    if table is None or len(ours) == len(theirs) == 1:
        return None
    ours, theirs = (each[: each.index(table)][::-1] for each in (ours, theirs))
    for updates, is_taken in (ours, test), (theirs, ~test):
        chosen: dict[Node, Node] = {}
        for update in updates:
            values = _reading(chosen, update.inputs[1], rows)
            table = chosen[update] = _selected(update, table, values, is_taken, lead)
    return p.reshape(table, node.shape)


def _versions(x: Node, rows: Shape) -> list[Node]:
    """Return an array and the tables that it comes from, the latest first, leaving out reshapes."""
    versions = []
    for _ in range(MOST_STEPS):
        if x.op is not p.reshape:
            versions.append(x)
            if not _keeps_rows(x, rows):
                break
        x = x.inputs[0]
    return versions


def _keeps_rows(node: Node, rows: Shape) -> bool:
    """Say whether a node is an update that treats each of its leading rows alone."""
    if node.op is p.put:
        return node.shape[: len(rows)] == rows and node.params.axis >= len(rows)
    if node.op is not p.assemble or len(node.inputs) != 2 or not node.op.updates(node):
        return False
    return node.shape[: len(rows)] == rows and node.params.windows[1][: len(rows)] == p.whole(rows)


def _reading(chosen: dict[Node, Node], values: Node, rows: Shape) -> Node:
    """Return values that read the chosen tables, which are the same wherever the values are used.

    The first versions then die. They are kept if what is read from them decides whether to fail,
    or passes between rows, for which the choice may differ.
    """
    nodes = postorder([values], min(x.serial for x in chosen), chosen) if chosen else []
    changed = set(chosen)
    for node in nodes:
        if read := [x for x in node.inputs if x in changed]:
            is_checked = node.inputs[1] in changed if node.op is p.gather else p.may_fail(node)
            if is_checked or (rows and not all(_reads_own_rows(node, x, rows) for x in read)):
                return values
            changed.add(node)
    return substitute([values], chosen)[0] if len(changed) <= MOST_REBUILT else values


def _reads_own_rows(node: Node, x: Node, rows: Shape) -> bool:
    """Say whether each of a node's leading rows depends on that row alone of an input."""
    count = len(rows)
    if not node.shape[:count] == x.shape[:count] == rows:
        return False
    if node.op is p.gather:
        return node.params.axis >= count
    if node.op is p.crop:
        return node.params.window[:count] == p.whole(rows)
    is_aligned = node.op is p.broadcast or isinstance(node.op, p.Elementwise)
    return node.op is p.reshape or (is_aligned and node.ndim == x.ndim)


def _selected(update: Node, table: Node, values: Node, test: Node, lead: Shape) -> Node:
    table = p.reshape(table, update.shape)
    test = p.reshape(test, lead + (1,) * (update.ndim - len(lead)) if lead else ())
    if update.op is p.put:
        old = p.gather(table, update.inputs[2], update.params.axis)
    else:
        old = p.crop(table, update.params.windows[1])
    return update.on((table, p.where(test, values, old), *update.inputs[2:]))
