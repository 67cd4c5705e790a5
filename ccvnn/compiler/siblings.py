"""Run the regions of a stencil side by side, where they wait for none of each other.

The updates of its fields are such siblings. Together they fetch what they read once, in one fork.
Their windows may differ by a few rows, which the longer ones then finish by themselves.
"""

from collections import defaultdict

from ccvnn import primitives as p
from ccvnn.compiler.regions import Group
from ccvnn.compiler.tasks import Task, nbytes

SMALLEST_BYTES = 4 << 10  # of a field
MOST_FAMILIES = 8  # that a region tries to join
MOST_LEFT_OVER = 8  # rows,
LEFT_OVER_SHARE = 8  # and this many times as many must run side by side


def join_siblings(groups: list[Group]) -> list[Group]:
    """Return the regions in order, with each family of siblings as one."""
    if not any(task.row in task.shifted for group in groups for task in group.tasks):
        return groups
    families: list[list[Group]] = []
    by_level: dict[int, list[list[Group]]] = defaultdict(list)
    for group in groups:
        known = by_level[group.level] if _is_plain(group) else []
        family = next((x for x in known[-MOST_FAMILIES:] if _fits(x[0].rows, group.rows)), [])
        if not family:
            families.append(family)
            known.append(family)
        family.append(group)
    return [family[0] if len(family) == 1 else _joined(family) for family in families]


def _joined(family: list[Group]) -> Group:
    by_rows: dict[int, list[Task]] = defaultdict(list)
    for group in family:
        by_rows[group.rows] += group.tasks
    members = [Group(rows, tasks) for rows, tasks in by_rows.items()]
    tasks = [task for group in members for task in group.tasks]
    return Group(min(by_rows), tasks, family[0].level, members)


def _fits(rows: int, others: int) -> bool:
    return abs(rows - others) <= min(MOST_LEFT_OVER, rows // LEFT_OVER_SHARE)


def _is_plain(group: Group) -> bool:
    """Say whether a group does element-wise work on fields, one row of each for one of its own."""
    for task in group.tasks:
        is_total = task.adds and task.node.size == task.operands[0].node.size
        is_map = task.form == "map" and task.node.op is not p.copy
        is_cut = task.row is not None and task.extents[task.row] == group.rows
        if not (is_cut and (is_map or (is_total and task.form == "reduce") or task.shifted)):
            return False
    return max(nbytes(task.node) for task in group.tasks) >= SMALLEST_BYTES
