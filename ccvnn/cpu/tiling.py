"""The cost model: how a region's tiles are sized, laid out and shared among threads.

The constants were tuned on the MLP and PINN rows of the benchmark. Costs are in cycles. The parts
of a region follow from its work alone, so that sums round alike on any number of threads.
"""

import itertools
import math
from collections.abc import Collection

from ccvnn.compiler.layout import base_of, is_view
from ccvnn.compiler.program import Array, Region
from ccvnn.compiler.regions import Group
from ccvnn.compiler.tasks import Operand, Task, nbytes
from ccvnn.cpu import library
from ccvnn.cpu.machine import Machine
from ccvnn.cpu.native.choosing import tile_in_registers
from ccvnn.graph import Node

NARROWEST_TILE = 256  # bytes, along an array's innermost axis
CYCLES_PER_THREAD = 4_000  # less work than this does not repay a fork and a join
STREAMED_BYTES = 24  # read or written in a cycle, beyond L1
SHARED_BYTES = 8  # passed from one core to another in a cycle
CYCLES_PER_PART = 25_000  # parts this long cost two threads little, and keep more of them busy
FEW_TILES = 8  # are better equal than whole panels
MOST_PARTS = 64
TOTALS_BYTES = 256 << 10  # for all the parts together,
PARTS_WITH_LARGE_TOTALS = 16  # unless there are no more than these
STREAMED_PART = 128 << 10  # a copy or a sum of this many bytes is worth a thread
STREAMED_TILE = 4096
LONGEST_TILE = 200_000_000  # Ctrl-C is noticed between tiles
SHORT_LOOP = 8  # the overhead of an inner loop
THIN_WASTE = 3  # at worst, since a product of a few columns has kernels of its own
PANEL_VECTORS = 4  # the width of the matmul's register block


def plan_region(
    group: Group, machine: Machine, shared: set[Node], steps: int, carried: Collection[Node]
) -> Region:
    """Return the empty region for a group, as `Target.plan_region` does."""
    tasks, rows = group.tasks, group.rows
    cut = [(task.node, task.row in task.result) for task in tasks]
    cut += [(x.node, task.row in x.axes) for task in tasks for x in _streamed(task)]
    row_bytes = max(nbytes(node) for node, tiled in cut if tiled) / rows
    fixed_bytes = sum(nbytes(node) for node in {node for node, tiled in cut if not tiled})
    total_bytes = sum(nbytes(task.node) for task in tasks if task.accumulates)
    crossing = {node for node in _crossing(group, shared) if base_of(node) not in carried}
    cycles = sum(task.cycles for task in tasks) + sum(map(nbytes, crossing)) / STREAMED_BYTES
    cycles *= max(1, steps)
    lanes = machine.vector_bytes // max(task.node.dtype.itemsize for task in tasks)
    if steps and (size := tile_in_registers(tasks, rows, lanes, cycles)):
        parts = _parts(cycles, rows / size, fixed_bytes, total_bytes)
        return Region(rows, size, min(parts, -(-rows // size)), True, cycles, repeats=True)
    in_lanes = (
        rows >= lanes
        and row_bytes * lanes <= 2 * machine.l1_bytes
        and _lanes_are_faster(group, crossing, lanes, max(1, rows // 2) if steps else rows)
    )

    # A few operands of an instruction share L1, unless it is the weights that fill the caches.
    has_scratch = in_lanes or not _is_one_instruction(tasks)
    tile = (machine.l1_bytes if has_scratch else machine.l2_bytes) / 4 / row_bytes
    granule = PANEL_VECTORS * lanes if in_lanes else lanes if tile >= lanes else 1
    if matmuls := [task for task in tasks if task.is_matmul]:
        # The dearest matmul wants this many rows, but one row of the region may give it many.
        wanted = min(512, max(64, 128 * fixed_bytes / machine.l2_bytes))
        height = _matrix_rows(max(matmuls, key=lambda task: task.cycles)) / rows
        tile = max(tile, wanted / height)
        granule = granule if in_lanes else 2 if tile >= 16 else 1
    across = [task for task in tasks if task.row in task.innermost]
    if sum(task.cycles for task in across) > sum(task.cycles for task in tasks) / 4:
        length = max(task.extents[task.row] for task in across if task.row is not None) // rows
        tile = max(tile, NARROWEST_TILE / 4 / length)
        granule = max(granule, lanes // length)
    tile = max(1, min(tile, rows * LONGEST_TILE * max(1, steps) / cycles))

    parts = _parts(cycles, rows / tile, fixed_bytes, total_bytes)
    tiles = _round_up(max(1, round(rows / tile)), min(parts, 2))
    if tiles <= FEW_TILES and in_lanes:
        granule = lanes
    size = min(rows, _round_up(-(-rows // tiles), granule))
    return Region(rows, size, min(parts, -(-rows // size)), in_lanes, cycles, steps > 0)


def plan_stream(array: Array) -> Region:
    """Return the empty region for one cheap pass over a flat array."""
    rows = array.shape[0]
    worth = max(1, rows * array.dtype.itemsize // STREAMED_PART)
    return Region(rows, STREAMED_TILE, min(MOST_PARTS, 1 << worth.bit_length() - 1))


def _parts(cycles: float, tiles: float, fixed_bytes: int, total_bytes: int) -> int:
    """Each thread must fetch what all tiles read, and each part hands back its own totals."""
    if cycles < 2 * (CYCLES_PER_THREAD + fixed_bytes / SHARED_BYTES):
        return 1
    most = min(MOST_PARTS, max(PARTS_WITH_LARGE_TOTALS, TOTALS_BYTES / max(1, total_bytes)))
    worth = min(most, tiles, cycles / (CYCLES_PER_PART + 20 * total_bytes / SHARED_BYTES))
    return 1 << int(max(2, worth)).bit_length() - 1


def _is_one_instruction(tasks: list[Task]) -> bool:
    """Say whether there is one task, or few enough of one shape to be sure of making one chain."""
    return len(tasks) == 1 or (
        len(tasks) <= library.CHAINS.operands // 2
        and all(task.form == "map" and task.op.name in library.CHAINED for task in tasks)
        and len({task.extents for task in tasks}) == 1
        and len({task.node.dtype.char for task in tasks} - {"?"}) == 1
    )


def _streamed(task: Task) -> list[Operand]:
    """Return the operands that a task reads all of. Of a table, a gather may read very little."""
    operands = task.read_along(task.row)
    is_sparse = task.form == "gather" and task.node.size < operands[0].node.size
    return operands[1:] if is_sparse else operands


def _matrix_rows(task: Task) -> int:
    """Return how often a matmul reuses the array that does not move with the tiles."""
    arrays = [task.result, *[x.axes for x in task.operands[:2]]]
    assert task.row is not None
    fixed = next((axes for axes in arrays if task.row not in axes), None)
    if fixed is None:  # each row has matrices of its own
        return task.extents[task.row] * 64
    return math.prod(n for loop, n in enumerate(task.extents) if loop not in fixed)


def _round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def _crossing(group: Group, shared: set[Node]) -> set[Node]:
    """Return the values that enter or leave a region tile by tile."""
    inside = {task.node for task in group.tasks}
    leaving = {task.node for task in group.tasks if task.node in shared and not task.accumulates}
    read = {x.node for task in group.tasks for x in _streamed(task) if task.row in x.axes}
    return leaving | {node for node in read if base_of(node) not in inside}


def _lanes_are_faster(group: Group, crossing: set[Node], lanes: int, share: int) -> bool:
    """Compare two layouts of a tile: as the arrays lie, or with the rows innermost.

    With the rows in the vector lanes, no loop is short or ragged however narrow the values are.
    The price is transposing what enters and leaves, and sums over rows that cross the lanes.
    """
    natural = crossed = 0.0
    for task in group.tasks:
        assert task.row is not None
        if task.extents[task.row] != group.rows:
            return False
        if _is_one_loop(task):
            continue
        if task.form == "contract":
            if task.row in task.result and all(task.row in x.axes for x in task.operands[:2]):
                return False  # a matrix for each row
            width = next((n for n in reversed(task.node.shape) if n > 1), 1)
            waste = task.cycles * min(_round_up(width, lanes) / width - 1, THIN_WASTE)
            natural += waste + (group.rows * 4 if task.node.size == group.rows else 0)
            if task.accumulates:
                crossed += min(
                    0.7 * task.cycles, waste + 0.1 * task.cycles + group.rows * width / 4
                )
        else:
            width = _inner_length(task)
            natural += math.prod(task.extents) / width * (SHORT_LOOP + width % 8)
    for node in crossing:
        width = node.size // group.rows
        crossed += 0 if width == 1 else node.size * (1 if width < 1.5 * lanes else 5 / lanes)
    unused = _round_up(share, lanes) / share - 1  # lanes, in the rows that one thread takes
    return crossed + unused * sum(task.cycles for task in group.tasks) < natural


def _inner_length(task: Task) -> int:
    """Return the length of the innermost loops, for as far as each operand has all or none."""
    loops = [loop for loop, n in enumerate(task.extents) if n > 1][::-1]
    arrays = [task.result, *[x.axes for x in task.operands]]
    merged = itertools.takewhile(
        lambda loop: all((loop in axes) == (loops[0] in axes) for axes in arrays), loops
    )
    return math.prod(task.extents[loop] for loop in merged if loop != task.row or loop == loops[0])


def _is_one_loop(task: Task) -> bool:
    """Say whether a task's loops merge into one, because its operands all walk in step."""
    steps = math.prod(task.extents)
    arrays = [task.node, *[x.node for x in task.operands]]
    return task.form in ("map", "reduce", "contract") and all(
        node.size == 1 or (node.size == steps and not is_view(node)) for node in arrays
    )
