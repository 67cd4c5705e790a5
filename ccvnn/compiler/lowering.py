"""Lower regions of tasks to a program: where whole arrays live, and what runs between regions."""

from collections.abc import Sequence

from ccvnn.compiler.arrays import Storage, flat, with_axes
from ccvnn.compiler.commit import write_in_place
from ccvnn.compiler.emit import Emitter
from ccvnn.compiler.layout import Layouts, base_of, dense_strides
from ccvnn.compiler.program import Array, HostCall, Instruction, Program, Region, Space, Target
from ccvnn.compiler.regions import Group
from ccvnn.compiler.tasks import Task
from ccvnn.compiler.tiling import plan_region
from ccvnn.graph import Graph

STREAMED_BYTES = 128 << 10  # a copy or a sum of this much is worth a thread


def lower(
    graph: Graph, layouts: Layouts, groups: list[Group], target: Target, updates: Sequence[int]
) -> Program:
    """Return the program, its buffers not yet placed."""
    program = Program(target.threads)
    returned = graph.outputs[: len(graph.outputs) - len(updates)]
    storage = Storage(program, layouts, graph.inputs, returned)

    shared = set(map(base_of, graph.outputs))
    for group in groups:
        read = {base_of(x.node) for task in group.tasks for x in task.operands}
        shared |= read - {task.node for task in group.tasks}

    for group in groups:
        if not group.rows:
            for task in group.tasks:
                if task.form == "host":
                    program.steps.append(_host_call(task, storage))
                else:
                    Emitter(_untiled(program), storage, shared).emit(task)
                    _untiled(program).cycles += task.cycles
            continue
        emitter = Emitter(plan_region(group, target, shared), storage, shared)
        for task in group.tasks:
            emitter.emit(task)
        if emitter.preparations:
            _untiled(program).instructions += emitter.preparations
        program.steps.append(emitter.region)
        for task, partial in emitter.partials:
            _stream(program, _combine(task, partial, storage, emitter.region.parts))

    program.commit = len(program.steps)
    pairs = [
        (storage.whole(graph.inputs[i]), storage.whole(node))
        for i, node in zip(updates, graph.outputs[len(returned) :], strict=True)
    ]
    for old, new in write_in_place(program, pairs):
        if new.strides == dense_strides(new.shape, new.dtype.itemsize):
            _stream(program, [Instruction("map", "copy", (flat(old), flat(new)))])
        else:
            _untiled(program).instructions.append(Instruction("map", "copy", (old, new)))
    return program


def _untiled(program: Program) -> Region:
    """Return the untiled region at the end of the program, starting one if need be."""
    last = program.steps[-1] if len(program.steps) > program.commit else None
    if not isinstance(last, Region) or last.rows > 1:
        last = Region()
        program.steps.append(last)
    return last


def _host_call(task: Task, storage: Storage) -> HostCall:
    node = task.node
    read = {result.params[0]: storage.whole(result) for result in task.results}
    results = tuple(
        read.get(i) or storage.allocate(Space.ARENA, *spec)
        for i, spec in enumerate(node.op.specs(node))
    )
    arguments = tuple(map(storage.whole, node.inputs))
    return HostCall(node.op.name, node.op.on_host(node), results, arguments, node.source)


def _combine(task: Task, partial: Array, storage: Storage, parts: int) -> list[Instruction]:
    """Fold each part's total into the first, in order, and move that to the result."""
    result, first = flat(storage.whole(task.node)), flat(partial)._replace(step=0, by_part=False)
    kernel = "add" if task.form == "contract" else task.kernel
    others = first._replace(offset=partial.step)
    if parts == 2 and first.dtype == result.dtype:
        return [Instruction("map", kernel, (result, first, others))]
    move = Instruction("map", "copy" if first.dtype == result.dtype else "cast", (result, first))
    if parts == 1:
        return [move]
    shape = (*first.shape, parts - 1)
    others = others._replace(shape=shape, strides=(*first.strides, partial.step))
    return [Instruction("reduce", kernel, (with_axes(first, (0,), shape), others)), move]


def _stream(program: Program, instructions: list[Instruction]) -> None:
    """Append instructions over flat arrays, on several threads if the arrays are long."""
    first = instructions[0].operands[0]
    rows, tile = first.shape[0], 4096
    parts = min(program.threads, rows * first.dtype.itemsize // STREAMED_BYTES)
    if parts <= 1:
        _untiled(program).instructions += instructions
        return

    def cut(x: Array) -> Array:
        return x._replace(shape=(tile, *x.shape[1:]), step=x.strides[0])

    cuts = [each._replace(operands=tuple(map(cut, each.operands)), row=0) for each in instructions]
    program.steps.append(Region(rows, tile, parts, instructions=cuts))
