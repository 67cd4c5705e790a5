"""A choice between a table and its update is an update with a choice of values.

``np.where(test, changed, table)`` then costs what was changed, and so does its gradient. A branch
under `vmap` comes to the same.
"""

from ccvnn import primitives as p
from ccvnn.graph import Node, Shape

MOST_STEPS = 16  # updates and reshapes between the table and the choice


def select_what_is_written(node: Node) -> Node | None:
    """where(c, a with x at i, a) -> a with where(c, x, a[i]) at i"""
    test, yes, no = node.inputs
    if not node.shape or not yes.shape == no.shape == node.shape:
        return None
    lead = (1,) * (node.ndim - test.ndim) + test.shape
    while lead and lead[-1] == 1:
        lead = lead[:-1]
    for changed, table in (yes, no), (no, yes):
        if steps := _steps(changed, table, lead):
            for step in steps:
                table = _selected(step, table, test if changed is yes else ~test, lead)
            return p.reshape(table, node.shape)
    return None


def _steps(changed: Node, table: Node, lead: Shape) -> list[Node]:
    """Return the updates that lead from a table, if none cuts the axes that the test varies on."""
    steps: list[Node] = []
    table = table.inputs[0] if table.op is p.reshape else table
    rows = changed.shape[: len(lead)]
    for _ in range(MOST_STEPS):
        if changed is table:
            return steps[::-1]
        if changed.op is not p.reshape:
            if not _keeps_rows(changed, rows):
                break
            steps.append(changed)
        changed = changed.inputs[0]
    return []


def _keeps_rows(node: Node, rows: Shape) -> bool:
    """Say whether a node is an update that treats each of its leading rows alone."""
    if node.op is p.put:
        return node.shape[: len(rows)] == rows and node.params.axis >= len(rows)
    if node.op is not p.assemble or len(node.inputs) != 2 or not node.op.updates(node):
        return False
    return node.shape[: len(rows)] == rows and node.params.windows[1][: len(rows)] == p.whole(rows)


def _selected(update: Node, table: Node, test: Node, lead: Shape) -> Node:
    table, values = p.reshape(table, update.shape), update.inputs[1]
    test = p.reshape(test, lead + (1,) * (update.ndim - len(lead)) if lead else ())
    if update.op is p.put:
        old = p.gather(table, update.inputs[2], update.params.axis)
    else:
        old = p.crop(table, update.params.windows[1])
    return update.on((table, p.where(test, values, old), *update.inputs[2:]))
