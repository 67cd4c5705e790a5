"""Which steps become machine code. Costs are in cycles, and were fitted to the simulations in the
benchmark. The choice is made once, when compiling, so a function's bits never change."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ccvnn import primitives as p
from ccvnn.compiler.fusion import Fusing
from ccvnn.compiler.program import (
    Branch,
    Form,
    Generated,
    HostCall,
    Instruction,
    Item,
    Region,
    Repeat,
    inner,
    lists_in,
    walk,
)
from ccvnn.compiler.tasks import Task
from ccvnn.cpu import library
from ccvnn.cpu._matrices import is_small
from ccvnn.cpu.native import matrices
from ccvnn.cpu.native.engine import llvm
from ccvnn.cpu.native.spellings import spelling
from ccvnn.cpu.native.ways import (
    Style,
    Way,
    can_loop,
    count_pieces,
    is_inline,
    nest_of,
    spellings_of,
    way_of,
    written_into,
)

LEAST_SAVING = 100_000  # in a call; some thousands of calls then repay LLVM's time
LEAST_SHARE = 0.25  # of the interpreter's time, that must be saved
LIKELY_STEPS = 1000  # of a loop whose length is not known
FEWEST_STEPS = 8  # of a long loop, however large each is
MOST_OPERATIONS = 1000  # to unroll in one routine, if there is a choice
PIECES = (96, 32, 16, 8, 4, 1)  # the limits on unrolling an instruction, which are tried in turn
# What the interpreter spends to start some work.
ROW, CHAINED, DISPATCHED, SMALL_CALL, PYTHON = 5, 10, 30, 200, 3000
LANE_OPERATIONS = 400  # in a step of a mapped loop, over all the vectors of its tile
LANE_POINTS = 24  # in one row of a value
LANE_VECTORS = (4, 2, 1)  # in such a tile; several hide each other's latency


class Cost(NamedTuple):
    """The time of some steps in the interpreter, and as generated code."""

    interpreted: float = 0
    generated: float = 0

    def times(self, count: float) -> "Cost":
        return Cost(self.interpreted * count, self.generated * count)

    def repays(self, times: float) -> bool:
        saving = self.interpreted - self.generated
        return saving * times >= LEAST_SAVING and saving >= LEAST_SHARE * self.interpreted


def choose(items: list[Any], vector_bytes: int, times: float = 1) -> None:
    """Put `Generated` steps in place of the loops that repay it, in a list run so many times."""
    style = Style(vector_bytes, PIECES[0])
    for i, item in enumerate(items):
        is_loop = isinstance(item, Repeat) or (isinstance(item, Region) and item.repeats)
        steps = max(_steps(x) for x in walk([item]) if isinstance(x, Repeat)) if is_loop else 0
        if steps * times >= FEWEST_STEPS and _cost([item], style).repays(times) and llvm():
            _generate_tiles(item, style)
            if isinstance(item, Repeat):
                items[i] = Generated([item], _within_budget([item], style))
        elif not isinstance(item, Region):
            for body in lists_in(item):
                choose(body, vector_bytes, times * (_steps(item) if is_loop else 1))


def _generate_tiles(item: Item, style: Style) -> None:
    """Give a routine of its own to the tile of each region, at any depth, that gains from it."""
    if is_inline(item):
        for each in inner(item):
            _generate_tiles(each, style)
    elif isinstance(item, Region) and _cost([item], style).repays(math.inf):
        style = _within_budget(item.instructions, _tile_style(item, style))
        item.instructions = [Generated([*item.instructions], style)]


def _tile_style(region: Region, style: Style) -> Style:
    return style._replace(
        is_tiled=True, rows_vary=not region.repeats, rows_in_lanes=region.rows_in_lanes
    )


def fusings(style: Style) -> list[Fusing]:
    """Return how to fuse the maps that will be loops, and then those left to the kernels."""

    def looped(each: Instruction) -> int | None:
        is_loop = all(spellings_of(each)) and can_loop(each, style)
        if not is_loop or way_of(each, style) is Way.UNROLLED:
            return None
        pairs = zip(each.operands[0].strides, each.extents, strict=True)
        strides = [abs(stride) for stride, n in pairs if n > 1]
        return 1 + strides.index(min(strides))  # its innermost loop

    def chained(each: Instruction) -> int | None:
        return library.CHAINS.kind(each) if way_of(each, style) is Way.CALLED else None

    return [
        Fusing(looped, operands=24, statements=64, joins_readers=True),
        library.CHAINS._replace(kind=chained),
    ]


def _steps(loop: Repeat) -> int:
    return LIKELY_STEPS if loop.length is None else loop.length


def _within_budget(items: Sequence[Item], style: Style) -> Style:
    """Return the style that unrolls the most without making LLVM slow."""
    instructions = [x for item in items for x in written_into(item) if isinstance(x, Instruction)]
    for most in PIECES:
        style = style._replace(most_pieces=most)
        unrolled = [each for each in instructions if way_of(each, style) is Way.UNROLLED]
        if sum(count_pieces(each, style) - 1 for each in unrolled) <= MOST_OPERATIONS:
            break
    return style


def _cost(items: Iterable[Item], style: Style) -> Cost:
    costs = [_item_cost(item, style) for item in items]
    return Cost(sum(x.interpreted for x in costs), sum(x.generated for x in costs))


def _item_cost(item: Item, style: Style) -> Cost:
    if isinstance(item, Instruction):
        return _instruction_cost(item, style)
    if isinstance(item, HostCall):
        cycles = SMALL_CALL if is_small(item) else PYTHON
        return Cost(cycles, cycles / 4 if matrices.is_tiny(item) else cycles)
    if isinstance(item, Region) and not item.is_untiled:
        return _cost(inner(item), _tile_style(item, style)).times(item.rows / item.tile)
    cost = _cost(inner(item), style)
    if isinstance(item, Repeat):
        return Cost(cost.interpreted + CHAINED, cost.generated).times(_steps(item))
    return cost.times(1 / len(item.bodies)) if isinstance(item, Branch) else cost


def _instruction_cost(instruction: Instruction, style: Style) -> Cost:
    itemsize = max(x.dtype.itemsize for x in instruction.operands)
    vectors = math.prod(instruction.extents) * itemsize / style.vector_bytes
    is_map = instruction.form is Form.MAP
    work = instruction.op.cost * vectors * (0.5 if instruction.form is Form.CONTRACT else 1)
    if way_of(instruction, style) is Way.UNROLLED:
        interpreted = (CHAINED if is_map else DISPATCHED) + work + vectors / 2
        return Cost(interpreted, work / 2)
    if all(spellings_of(instruction)) and can_loop(instruction, style):
        rows = math.prod(loop.extent for loop in nest_of(instruction, style)[:-1])
        return Cost(CHAINED + ROW * rows + work + vectors / 2, 1 + rows + work - vectors / 3)
    return Cost(DISPATCHED + work, DISPATCHED + work)


def tile_in_registers(tasks: Sequence[Task], rows: int, lanes: int, cycles: float) -> int | None:
    """Return the rows in a tile of a mapped loop, if a step of so few should run in registers."""
    spelled = called = 0.0
    for task in tasks:
        assert task.row is not None
        points = math.prod(task.extents) / rows
        dtypes = [x.node.dtype for x in task.operands] if task.form == "map" else [task.node.dtype]
        if task.extents[task.row] != rows or points > LANE_POINTS:
            return None
        if task.op is p.ensure or spelling(task.op, task.node.dtype, *dtypes):
            spelled += points
        else:
            called += 1
    vectors = next((n for n in LANE_VECTORS if n * spelled <= LANE_OPERATIONS), 1)
    is_faster = 2 * DISPATCHED * called / vectors < spelled <= MOST_OPERATIONS
    return min(rows, vectors * lanes) if is_faster and cycles >= LEAST_SAVING and llvm() else None
