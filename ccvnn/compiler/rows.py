"""Choose, for each task, the loop that its tiles cut.

Axis maps link a task's loops to its producers' loops. A connected set of linked loops is one
*axis* of the computation, such as the batch or one layer's width. The axis that carries the most
work becomes the rows of the tasks it touches; the tasks left over then choose among what remains.
Any choice gives right results, because regions check each link again.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ccvnn.compiler.layout import Layouts, memory_order
from ccvnn.compiler.target import Target
from ccvnn.compiler.tasks import Task, nbytes, upstream

Loop = tuple[Task, int]
Links = dict[Loop, list[tuple[int, Loop]]]  # with the bytes that pass along each

SMALLEST_TILED_CYCLES = 16  # an axis with no task dearer than this is left alone
ENOUGH_ROWS = 32  # a shorter axis makes poor tiles,
ENOUGH_BYTES = 8 << 10  # unless each of its rows is this large
# A stencil's fields all keep to their outer axis, so that each stays in the cache of one core.
ENOUGH_PLANES = 8
INNER_SHARE = 0.01  # of its worth that another axis then has


def choose_rows(tasks: list[Task], layouts: Layouts, target: Target) -> None:
    """Set `row` on every task that is worth tiling."""
    links, worth = _links(tasks), _worth(tasks, layouts, target)
    queue: list[tuple[float, int, list[Loop]]] = []
    arrival = itertools.count()

    def offer(loops: Iterable[Loop]) -> None:
        for axis in _connected(loops, links):
            if any(task.cycles > SMALLEST_TILED_CYCLES for task, _ in axis):
                # A task that an axis meets twice can only be cut along one of the two.
                visits = Counter(task for task, _ in axis)
                score = sum(worth[loop] / visits[loop[0]] ** 2 for loop in axis)
                heapq.heappush(queue, (-score, next(arrival), axis))

    offer(worth)
    while queue:
        axis = heapq.heappop(queue)[2]
        free = [loop for loop in axis if loop[0].row is None]
        if len(free) == len(axis):
            _spread(max(axis, key=worth.__getitem__), links)
            free = [loop for loop in axis if loop[0].row is None]
        offer(free)


def each_axis(tasks: list[Task]) -> Iterator[None]:
    """Set the rows to each axis of the dearest task in turn, leaving other tasks untiled."""
    links, dearest = _links(tasks), max(tasks, key=lambda task: task.cycles)
    for loop in dearest.divisible:
        for task in tasks:
            task.row = None
        _spread((dearest, loop), links)
        yield


def _links(tasks: list[Task]) -> Links:
    links: Links = defaultdict(list)
    for task in tasks:
        for operand, loop in itertools.product(task.operands, task.divisible):
            if operand.producer and (found := upstream(operand, loop)):
                here, there = (task, loop), (operand.producer, found[0])
                links[here].append((nbytes(operand.node), there))
                links[there].append((nbytes(operand.node), here))
    return links


def _worth(tasks: list[Task], layouts: Layouts, target: Target) -> dict[Loop, float]:
    """Return how much it matters that each loop becomes the rows."""
    feeds_matmul: set[Task | None] = set()
    worth = {}
    is_stencil = any(0 in task.shifted for task in tasks)
    for task in reversed(tasks):
        is_core = task.is_matmul or task in feeds_matmul
        if is_core:
            feeds_matmul.update(x.producer for x in task.operands)
        for loop in reversed(task.divisible):
            # What comes after the last matmul, an optimizer say, tiles well enough on its own.
            # Tiling a sum that a matmul still waits for would end the region early.
            weight = 0.1 if not is_core or (task in feeds_matmul and loop not in task.result) else 1
            if is_stencil and not is_core and _is_inner(task, loop, layouts):
                weight *= INNER_SHARE
            worth[task, loop] = weight * _divided_cost(task, loop, layouts, target)
    return dict(reversed(worth.items()))


def _is_inner(task: Task, loop: int, layouts: Layouts) -> bool:
    """Say whether a loop lies within another that has enough rows for a field."""
    loops = [task.result[axis] for axis in memory_order(layouts[task.node])]
    outer = next((x for x in loops if x in task.divisible), loop)
    return outer not in (loop, None) and task.extents[outer or 0] >= ENOUGH_PLANES


def _divided_cost(task: Task, loop: int, layouts: Layouts, target: Target) -> float:
    """Return the task's cost, scaled by the share of its data that tiles along `loop` divide."""
    arrays = [(task.node, task.result), *[(x.node, x.axes) for x in task.read_along(loop)]]
    rows, divided, largest = task.extents[loop], 0.0, 0
    for node, axes in arrays:
        if loop in axes:
            # Tiles along an inner axis are scattered in memory. That costs a little, or a lot if
            # the pieces are short, or if fetching is all the work, as in a product with a vector.
            order = [axes[i] for i in memory_order(layouts[node]) if node.shape[i] > 1]
            is_streamed = task.form == "contract" and node.size == math.prod(task.extents)
            is_fine = order[-1] == loop and rows * node.dtype.itemsize < 2 * target.narrowest_tile
            divided += node.size * (
                1 if order[0] == loop else 0.3 if is_streamed or is_fine else 0.9
            )
            largest = max(largest, nbytes(node))
    share = divided / sum(node.size for node, _ in arrays)
    balance = rows / (rows + rows % 2)  # between two halves
    enough = max(rows / ENOUGH_ROWS, min(balance, largest / rows / ENOUGH_BYTES))
    return task.cycles * share * min(1, enough)


def _connected(loops: Iterable[Loop], links: Links) -> Iterator[list[Loop]]:
    left = dict.fromkeys(loops)
    for start in list(left):
        if start in left:
            del left[start]
            axis = [start]
            for loop in axis:
                for _, neighbour in links[loop]:
                    if neighbour in left:
                        del left[neighbour]
                        axis.append(neighbour)
            yield axis


def _spread(start: Loop, links: Links) -> None:
    """Hand out rows from one loop outwards, over the links that carry the most data first."""
    arrival = itertools.count()
    frontier = [(0, next(arrival), start)]
    while frontier:
        task, loop = heapq.heappop(frontier)[2]
        if task.row is None:
            task.row = loop
            for size, neighbour in links[task, loop]:
                if neighbour[0].row is None:
                    heapq.heappush(frontier, (-size, next(arrival), neighbour))
