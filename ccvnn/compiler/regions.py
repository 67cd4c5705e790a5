"""Group tasks into regions, and put the regions in order.

A task *joins* a producer whose tiles are its own tiles. Any other value must be whole before it
is read, so its reader stands at a later level. A region is what is joined within one level.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from ccvnn import primitives as p
from ccvnn.compiler.in_place.updates import tables_of
from ccvnn.compiler.layout import Layouts, base_of
from ccvnn.compiler.tasks import Operand, Task, upstream
from ccvnn.graph import Node


@dataclass(slots=True, eq=False)
class Group:
    """The tasks of one region. Each one's row loop is a multiple of `rows`; 0 means untiled."""

    rows: int = 0
    tasks: list[Task] = field(default_factory=list)
    level: int = 0
    siblings: list["Group"] = field(default_factory=list)  # if it has several, with their own rows


def group_into_regions(tasks: list[Task]) -> list[Group]:
    """Return the regions in an order that they can run in."""
    # For each task: its producers, with the rows that it shares with each, or None.
    edges = {
        task: [(x.producer, _shared_rows(task, x)) for x in task.operands if x.producer]
        for task in tasks
    }
    readers: dict[Node, list[Task]] = defaultdict(list)
    for task in tasks:
        for table in tables_of(task.node) if task.row is None else ():  # let it be the last to read
            earlier = readers.pop(table, [])
            edges[task] += [(other, 0 if other.row is None else None) for other in earlier]
        for x in task.operands:
            readers[base_of(x.node)].append(task)
    level = _levels(edges)

    leader = {task: task for task in tasks}

    def find(task: Task) -> Task:
        while leader[task] is not task:
            leader[task] = leader[leader[task]]
            task = leader[task]
        return task

    for task in tasks:
        for producer, _ in edges[task]:
            if level[producer] == level[task]:
                leader[find(task)] = find(producer)

    groups: dict[object, Group] = defaultdict(Group)
    for task in sorted(tasks, key=level.__getitem__):
        if task.row is None:
            group = groups[level[task]]
        else:
            group = groups[find(task)]
            shared = [n for producer, n in edges[task] if n and level[producer] == level[task]]
            group.rows = math.gcd(group.rows, task.extents[task.row], *shared)
        group.tasks.append(task)
        group.level = level[task]
    return list(groups.values())


def as_one_region(tasks: list[Task], outputs: Collection[Node], layouts: Layouts) -> Group | None:
    """Return the tasks of a loop's body as one region, if no tile ever reads what another wrote.

    Every tile repeats the untiled tasks, so those must be cheap, and safe for all to write at once.
    """
    cut = [task for task in tasks if task.row is not None]
    whole = dict.fromkeys(task for task in tasks if task.row is None)
    if any((task.accumulates and not task.adds) or task.row in task.shifted for task in cut):
        return None
    if any(task.adds or (task.node in outputs and task.form != "map") for task in whole):
        return None
    if sum(task.cycles for task in whole) > sum(task.cycles for task in cut) / 10:
        return None
    edges = [(task, x) for task in tasks for x in task.operands if x.producer]
    for task, x in edges:  # untiled values are in scratch, where no address moves with the rows
        is_cut = task.row is not None and task.row in x.axes
        if is_cut and x.producer in whole and layouts[x.node][x.axes.index(task.row)]:
            return None
    shared = [
        _shared_rows(task, x) for task, x in edges if x.producer and x.producer.row is not None
    ]
    lengths = [task.extents[task.row] for task in cut if task.row is not None]
    rows = math.gcd(*lengths, *filter(None, shared))
    return Group(rows, tasks) if all(shared) and rows == min(lengths) else None


def _shared_rows(task: Task, operand: Operand) -> int | None:
    assert operand.producer
    if task.row is None and operand.producer.row is None:
        return 0  # untiled tasks simply run in order
    found = upstream(operand, task.row)
    return found[1] if found and found[0] == operand.producer.row else None


def _is_recalled(node: Node) -> bool:
    while node.op.form == "view" and node.op is not p.recall:
        (node,) = node.inputs
    return node.op is p.recall


def _levels(edges: dict[Task, list[tuple[Task, int | None]]]) -> dict[Task, int]:
    """Untiled tasks stand at even levels and tiled ones at odd, so that preparing a scalar does
    not hold back the one task of a region that needs it."""

    def gap(task: Task, producer: Task, rows: int | None) -> int:
        return 0 if rows is not None else 1 if None in (task.row, producer.row) else 2

    level: dict[Task, int] = {}
    reached = 0
    for task, producers in edges.items():
        earliest = reached if any(_is_recalled(x.node) for x in task.operands) else 0
        is_tiled, is_odd = task.row is not None, earliest % 2 == 1
        if is_tiled != is_odd:
            earliest += 1
        reached = level[task] = max([earliest, *[level[x] + gap(task, x, n) for x, n in producers]])

    # That is as early as possible. Now delay each task that is joined to a reader, so that a
    # forward pass is not cut in two because one layer's weights had to be prepared first.
    latest: dict[Task, int] = {}
    joined = set()
    for task, producers in reversed(edges.items()):
        if task in joined:
            level[task] = latest[task]
        for producer, rows in producers:
            limit = level[task] - gap(task, producer, rows)
            latest[producer] = min(limit, latest.get(producer, limit))
            if rows:
                joined.add(producer)
    return level
