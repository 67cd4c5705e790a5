"""Emit the instructions of one region."""

from collections.abc import Collection, Sequence

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.in_place import pieces
from ccvnn.compiler.layout import base_of, dense_strides, is_view, memory_order
from ccvnn.compiler.memory import aligned_size
from ccvnn.compiler.program import Array, Buffer, Form, Instruction, Keeps, Region, Space
from ccvnn.compiler.storage import Storage, is_same, viewed, with_axes
from ccvnn.compiler.tasks import Operand, Task
from ccvnn.graph import Node, Shape
from ccvnn.primitives.windows import window_strides

PREFETCHED_BYTES = 1024  # how far past what it reads a core may fetch


class Emitter:
    """Turns tasks into instructions on one tile.

    A value that only this region reads gets a scratch slot the size of a tile. One in `shared`
    is written to its place in the whole array. In a loop's body, `fixed` are the inputs that no
    step changes. The tasks have `rows.stop` rows, and the region begins at `rows.start`.
    """

    def __init__(
        self,
        region: Region,
        storage: Storage,
        shared: set[Node],
        fixed: Collection[Node],
        rows: range,
    ) -> None:
        self.region = region
        self.preparations: list[Instruction] = []  # to run once, before the tiles
        self.before_loop: list[Instruction] = []
        self.partials: dict[Task, Array] = {}  # totals to add up afterwards
        self.tiles: dict[Node, Array] = {}  # of the values computed or carried here
        self._storage = storage
        self._shared = shared
        self._fixed = fixed
        self._rows = rows
        self._carried: set[Node] = set()
        self._wholes: dict[Node, Task] = {}  # of the main pieces
        self._copies: dict[tuple[Node, int], Array] = {}  # of others, with one axis innermost

    def emit(self, tasks: list[Task]) -> None:
        """Append the instructions that compute the region's tasks."""
        self._place_partials(tasks)
        self._carried = set(self.tiles)
        for task in tasks:
            main = pieces.main_piece(task.node)
            if main is not None and task.row is not None:
                self._wholes.setdefault(task.node.inputs[main], task)
        for task in tasks:
            if task.row in task.shifted:
                self._emit_window(task)
            else:
                self._emit(task)

    def _emit_window(self, task: Task) -> None:
        """Assemble an array whose main piece is cut into tiles that are not the array's own."""
        node, storage, main = task.node, self._storage, pieces.main_piece(task.node)
        for i, operand in enumerate(task.operands):
            if i == main:
                place, piece = self._place_of_main_piece(task), self._input(task, operand)
                if not is_same(place, piece):
                    self.region.instructions.append(Instruction.copy(place, piece, task.row))
            elif operand.node.size:
                pairs = pieces.copies(node, i, storage.whole(operand.node), storage.whole(node))
                self.preparations += [Instruction.copy(*pair) for pair in pairs]

    def _place_of_main_piece(self, task: Task) -> Array:
        assert task.row is not None
        window = task.node.params.windows[pieces.main_piece(task.node)]
        if task.row in task.shifted:
            return self.cut(pieces.within(self._storage.whole(task.node), window), task.row)
        return pieces.within(self._result(task), window, task.row)

    def _emit(self, task: Task) -> None:
        node = task.node
        if 0 in node.shape:
            return
        inputs = [self._input(task, operand) for operand in task.operands]
        result = self._result(task)
        axis = (
            task.result.index(task.row) if task.row is not None and not task.accumulates else None
        )

        keeps = (
            Keeps.ALWAYS if task.adds else Keeps.OVER_TILES if task.accumulates else Keeps.NOTHING
        )

        def append(form: Form, op: p.Elementwise, row: int | None, *operands: Array) -> None:
            new = Instruction.of(form, op, operands, row, keeps, node)
            if 0 not in new.extents and not (new.is_copy and is_same(*operands)):
                self.region.instructions.append(new)

        start = 0 if task.form == "contract" and 0 in task.extents else node.op.start(node)
        if start is not None and not task.adds:
            value = with_axes(self._storage.scalar(start, result.dtype), (), result.shape)
            append(Form.START, p.copy, axis, result, value)

        if task.form == "assemble":
            for i, piece in enumerate(inputs):
                for pair in pieces.copies(node, i, piece, result, axis):
                    append(Form.MAP, p.copy, axis, *pair)
        elif task.adds and node.op is p.reduce_sum and _are_alike(node, result):
            keeps = Keeps.NOTHING  # as a map, it fuses with what it adds
            append(Form.MAP, p.add, axis, result, result, *inputs)
        elif task.form == "fold":
            strides = window_strides(result.strides, node.params.first, node.params.slides)
            windows = result._replace(shape=inputs[0].shape, strides=strides)
            append(Form.REDUCE, task.op, task.row, windows, *inputs)
        else:
            extents = self._cut_shape(task.extents, task.row)
            axes = [task.result, *[operand.axes for operand in task.operands]]
            if node.op.updates(node):
                append(Form.MAP, p.copy, None, result, inputs.pop(0))
                del axes[1]
            operands = map(with_axes, [result, *inputs], axes, [extents] * len(axes))
            append(Form(task.form), task.op, task.row, *operands)

        is_staged = result.buffer.space is Space.SCRATCH and node not in self._carried
        if axis is not None and node in self._shared and is_staged:
            append(Form.MAP, p.copy, axis, self.cut(self._storage.whole(node), axis), result)

    def _result(self, task: Task) -> Array:
        node = task.node
        if task.adds:
            return self._running_total(task)
        if task.row is None:
            return self._storage.whole(node)
        if task.accumulates:
            return self._total(task)
        if node in self.tiles:
            return self.tiles[node]
        axis = task.result.index(task.row)
        tile = self.cut(self._storage.whole(node), axis) if node in self._shared else None
        if tile is None and node in self._wholes and task.form in ("map", "assemble"):
            tile = self._place_of_main_piece(self._wholes[node])
        if tile is None or not self._suits(tile, axis):
            tile = self.slot(node, axis)
        self.tiles[node] = tile
        return tile

    def slot(self, node: Node, axis: int | None) -> Array:
        """Return scratch space for one tile of a value."""
        order = memory_order(self._storage.layouts[node])
        return self._slot(self._cut_shape(node.shape, axis), node, order, axis)

    def _running_total(self, task: Task) -> Array:
        """Return the array that every step of a loop adds to, and have it cleared beforehand."""
        is_cut = task.row is not None and not task.accumulates
        total = self._storage.whole(task.node) if is_cut else self._total(task)
        shape = (self.region.parts if total.by_part else 1, task.node.size)
        parts = Array(
            total.buffer, total.offset, total.dtype, shape, (total.step, total.dtype.itemsize)
        )
        zero = with_axes(self._storage.scalar(0, total.dtype), (), shape)
        self.before_loop.append(Instruction.copy(parts, zero))
        return self.cut(total, task.result.index(task.row)) if is_cut else total

    def _total(self, task: Task) -> Array:
        """Return the array that a task accumulates into: one per part, if there are several."""
        return self.partials.get(task) or self._storage.whole(task.node)

    def _place_partials(self, tasks: list[Task]) -> None:
        """Lay each part's totals together, where no other thread's prefetching reaches them."""
        region, buffer = self.region, Buffer(Space.ARENA)
        for task in tasks:
            node, is_total = task.node, task.accumulates or (task.adds and task.row is None)
            # Sums of many tiles or steps would lose digits in float32.
            is_long = task.adds or region.tile < region.rows
            widened = node.op is p.reduce_sum and node.dtype == np.float32 and is_long
            if is_total and node.size and (region.parts > 1 or widened):
                dtype = np.dtype(np.float64) if widened else node.dtype
                order = memory_order(self._storage.layouts[node])
                strides = dense_strides(node.shape, dtype.itemsize, order)
                self.partials[task] = Array(buffer, buffer.size, dtype, node.shape, strides)
                buffer.size += aligned_size(node.size * dtype.itemsize)
        step = buffer.size + PREFETCHED_BYTES * (region.parts > 1)
        buffer.size = step * region.parts
        self.partials = {t: x._replace(step=step, by_part=True) for t, x in self.partials.items()}

    def _input(self, task: Task, operand: Operand) -> Array:
        node = operand.node
        if task.row is None or task.row not in operand.axes:
            return self._fixed_input(task, operand)
        axis = operand.axes.index(task.row)
        if base_of(node) in self.tiles:
            return self._view_of_tile(node, axis)
        tile = self.cut(self._storage.whole(node), axis)
        is_table = task.form == "gather" and operand is task.operands[0]
        if is_table or self._suits(tile, axis):
            return tile
        if (node, axis) not in self._copies:
            slot = self._slot(tile.shape, node, memory_order(tile.strides), axis)
            self._copies[node, axis] = self._copy(slot, tile, axis)
        return self._copies[node, axis]

    def _fixed_input(self, task: Task, operand: Operand) -> Array:
        """Return an operand that every tile reads whole, transposed once if a matmul would."""
        node, region = operand.node, self.region
        array = self._storage.whole(node)
        inner = task.node.ndim - 1
        if task.form != "contract" or region.rows_in_lanes or inner not in operand.axes:
            return array
        axis = operand.axes.index(inner)
        # A few columns are better taken as dot products.
        dense = array.strides[axis] in (0, node.dtype.itemsize) or node.shape[axis] <= 4
        is_fixed = base_of(node) in self._fixed
        is_reread = 2 * region.tile < region.rows and not region.repeats
        if dense or 0 in node.shape or not (is_fixed or is_reread):
            return array
        if (node, axis) not in self._copies:
            order = _innermost(memory_order(array.strides), axis)
            packed = self._storage.allocate(Space.ARENA, node.shape, node.dtype, order)
            early = self.before_loop if is_fixed else self.preparations
            early.append(Instruction.copy(packed, array))
            self._copies[node, axis] = packed
        return self._copies[node, axis]

    def _view_of_tile(self, node: Node, axis: int) -> Array:
        views = []
        while is_view(node):
            views.append((node, axis))
            axis, (node,) = node.op.origins(node)[axis], node.inputs
        tile = self.tiles[node]
        for view, new_axis in reversed(views):
            shape = self._cut_shape(view.shape, new_axis)
            while (result := viewed(tile, view, shape)) is None:
                slot = self._storage.allocate(Space.SCRATCH, tile.shape, tile.dtype)
                tile = self._copy(slot, tile, axis)
            tile, axis = result, new_axis
        return tile

    def _suits(self, tile: Array, axis: int) -> bool:
        return not self.region.rows_in_lanes or tile.strides[axis] in (0, tile.dtype.itemsize)

    def _slot(self, shape: Shape, node: Node, order: Sequence[int], axis: int | None) -> Array:
        if self.region.rows_in_lanes and axis is not None:
            order = _innermost(order, axis)
        return self._storage.allocate(Space.SCRATCH, shape, node.dtype, order)

    def _copy(self, destination: Array, source: Array, axis: int) -> Array:
        if 0 not in destination.shape:
            self.region.instructions.append(Instruction.copy(destination, source, axis))
        return destination

    def _cut_shape(self, shape: Shape, axis: int | None) -> Shape:
        if axis is None:
            return shape
        length = shape[axis] // self._rows.stop * self.region.tile
        return (*shape[:axis], length, *shape[axis + 1 :])

    def cut(self, array: Array, axis: int) -> Array:
        """Return the first tile of a whole array, with the step that moves it to the others."""
        step = array.strides[axis] * (array.shape[axis] // self._rows.stop)
        offset = array.offset + step * self._rows.start
        return array._replace(shape=self._cut_shape(array.shape, axis), offset=offset, step=step)


def _are_alike(total: Node, array: Array) -> bool:
    """Say whether a sum over the steps of a loop has the shape and the dtype of what each adds."""
    return total.spec == total.inputs[0].spec and array.dtype == total.dtype and not array.by_part


def _innermost(order: Sequence[int], axis: int) -> tuple[int, ...]:
    return (*(other for other in order if other != axis), axis)
