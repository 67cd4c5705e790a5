"""Run regions side by side, where they read the same large arrays and wait for none of each other.

The fields of one stencil are such siblings. Together they fetch those arrays once, in one fork.
Their windows may differ by a few rows, which the longer ones then finish by themselves.
"""

from collections import defaultdict

from ccvnn import primitives as p
from ccvnn.compiler.in_place.pieces import main_piece
from ccvnn.compiler.layout import base_of
from ccvnn.compiler.regions import Group
from ccvnn.compiler.tasks import Task, nbytes
from ccvnn.graph import Node

LARGE_BYTES = 16 << 10
MOST_LEFT_OVER = 8  # rows,
LEFT_OVER_SHARE = 8  # and this many times as many must run side by side


def join_siblings(groups: list[Group]) -> list[Group]:
    """Return the regions in order, with each family of siblings as one."""
    families: list[list[Group]] = []
    readers: dict[tuple[int, Node], list[Group]] = {}  # the first family to read an array
    for group in groups:
        read = [(group.level, x) for x in _large_inputs(group)]
        known = (readers[key] for key in read if key in readers)
        family = next((each for each in known if _fits(each[0].rows, group.rows)), [])
        if not family:
            families.append(family)
        family.append(group)
        for key in read:
            readers.setdefault(key, family)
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


def _large_inputs(group: Group) -> list[Node]:
    """Return what a group reads tile by tile, or nothing unless its work is element-wise."""
    if not group.rows or not all(_is_plain(task, group.rows) for task in group.tasks):
        return []
    read = [base_of(x.node) for task in group.tasks for x in task.operands if task.row in x.axes]
    return [x for x in read if nbytes(x) >= LARGE_BYTES]


def _is_plain(task: Task, rows: int) -> bool:
    is_total = task.form == "reduce" and task.node.size == task.operands[0].node.size
    is_map = task.form == "map" or is_total or main_piece(task.node) is not None
    is_cut = task.row is not None and task.extents[task.row] == rows
    return is_map and is_cut and task.node.op is not p.copy
