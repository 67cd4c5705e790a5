"""Lower regions of tasks to a program: where whole arrays live, and what runs between regions."""

from collections.abc import Collection, Sequence

from ccvnn import primitives as p
from ccvnn.compiler.emit import Emitter
from ccvnn.compiler.in_place.commit import write_in_place
from ccvnn.compiler.in_place.merging import merge_copies
from ccvnn.compiler.layout import base_of
from ccvnn.compiler.loops import LoopLowering
from ccvnn.compiler.program import (
    Array,
    Branch,
    Buffer,
    Form,
    HostCall,
    Instruction,
    Program,
    Region,
    Space,
)
from ccvnn.compiler.regions import Group
from ccvnn.compiler.schedule import Schedule, schedule
from ccvnn.compiler.step_list import StepList
from ccvnn.compiler.storage import Storage, flat, with_axes
from ccvnn.compiler.target import Target
from ccvnn.compiler.tasks import Task, nbytes
from ccvnn.graph import Node


def lower(plan: Schedule, target: Target, updates: Sequence[int]) -> Program:
    """Return the program, its buffers not yet placed."""
    graph, program = plan.graph, Program()
    returned = graph.outputs[: len(graph.outputs) - len(updates)]
    storage = Storage(program, plan.layouts)
    for i, node in enumerate([*graph.inputs, *map(base_of, returned)]):
        storage.put(node, Buffer(Space.ARGUMENT, nbytes(node), i))
    program.outputs = list(map(storage.whole, returned))
    program.pointers = len(graph.inputs) + len(returned)

    lowering = Lowering(plan, storage, target)
    lowering.run()
    steps = lowering.steps
    program.steps = steps.list
    pairs = [
        (storage.whole(graph.inputs[i]), storage.whole(node))
        for i, node in zip(updates, graph.outputs[len(returned) :], strict=True)
    ]
    merge_copies(program.steps, {new.buffer for _, new in pairs})
    steps.append()
    for old, new in write_in_place(program, pairs):
        steps.copy(old, new)
    return program


class Lowering:
    """The steps for one graph. For a loop's body, some go `before` the loop and some `after` it."""

    def __init__(
        self, plan: Schedule, storage: Storage, target: Target, fixed: Collection[Node] = ()
    ) -> None:
        self.plan, self.storage, self.target = plan, storage, target
        self.steps, self.before, self.after = (StepList(target) for _ in range(3))
        self._fixed = fixed  # the inputs that are the same in every step
        self.shared = set(map(base_of, plan.graph.outputs))
        for group in plan.groups:
            read = {base_of(x.node) for task in group.tasks for x in task.operands}
            self.shared |= read - {task.node for task in group.tasks}

    def run(self) -> None:
        """Append the steps of all the regions."""
        for group in self.plan.groups:
            if group.rows:
                self._tiled(group)
            else:
                self._untiled(group)

    def _tiled(self, group: Group) -> None:
        region = self.target.plan_region(group, self.shared)
        if all(task.node.op is p.copy for task in group.tasks):
            region.rows_in_lanes = False  # so that it stays one copy, which may prove needless
        emitters = [self.emitter(region, range(x.rows)) for x in group.siblings or [group]]
        for emitter, member in zip(emitters, group.siblings or [group], strict=True):
            self.emit(emitter, member.tasks)
        if region.instructions:
            self.steps.append(region)
        self.add_up(emitters[0])
        for member in group.siblings:
            if left := range(group.rows, member.rows):
                rest = Region(len(left), len(left), cycles=region.cycles * len(left) / group.rows)
                self.emitter(rest, left).emit(member.tasks)  # what must precede it is done
                if rest.instructions:
                    self.steps.append(rest)

    def nested(
        self,
        plan: Schedule,
        inputs: list[Array],
        outputs: list[Array],
        fixed: Collection[Node] = (),
    ) -> "Lowering":
        """Return the lowering of a graph that runs inside this one."""
        return Lowering(plan, self.storage.nested(plan, inputs, outputs), self.target, fixed)

    def emitter(self, region: Region, rows: range | None = None) -> Emitter:
        """Return what fills a region with instructions."""
        return Emitter(region, self.storage, self.shared, self._fixed, rows or range(region.rows))

    def emit(self, emitter: Emitter, tasks: list[Task]) -> None:
        """Fill a region, and append what must come before it."""
        emitter.emit(tasks)
        if emitter.preparations:
            self.steps.untiled().instructions += emitter.preparations
        if emitter.before_loop:
            self.before.untiled().instructions += emitter.before_loop

    def add_up(self, emitter: Emitter) -> None:
        """Append the steps that make one total of those of a region's parts."""
        for task, partial in emitter.partials.items():
            instructions = _combine(task, partial, self.storage, emitter.region.parts)
            (self.after if task.adds else self.steps).stream(instructions)

    def _untiled(self, group: Group) -> None:
        for task in group.tasks:
            if not isinstance(task.node.op, p.Multiple):
                emitter = self.emitter(self.steps.untiled())
                self.emit(emitter, [task])
                self.add_up(emitter)
                emitter.region.cycles += task.cycles
                continue
            node, storage = task.node, self.storage
            read = {result.params.number: storage.whole(result) for result in task.results}
            results = [read.get(i) or storage.spare(x) for i, x in enumerate(node.op.specs(node))]
            inputs = list(map(storage.whole, node.inputs))
            if task.form == "host":
                call = HostCall(
                    node.op.name, node.op.on_host(node), (*results,), (*inputs,), node.source
                )
                self.steps.append(call)
            elif task.form == "switch":
                self._switch(node, inputs, results)
            else:
                self.steps.append(*LoopLowering(node, inputs, results, self).run())

    def _switch(self, node: Node, inputs: list[Array], results: list[Array]) -> None:
        (index, *operands), bodies = inputs, []
        for graph in node.params.branches:
            plan = schedule(graph, [x.strides for x in operands], self.target, is_nested=True)
            branch = self.nested(plan, operands, results)
            branch.run()
            bodies.append(branch.steps.list)
        self.steps.append(Branch(index, bodies))


def _combine(task: Task, partial: Array, storage: Storage, parts: int) -> list[Instruction]:
    """Fold each part's total into the first, in order, and move that to the result."""
    result, first = flat(storage.whole(task.node)), flat(partial)._replace(step=0, by_part=False)
    op = p.add if task.form == "contract" else task.op
    others = first._replace(offset=partial.offset + partial.step)
    if parts == 2 and first.dtype == result.dtype:
        return [Instruction.of(Form.MAP, op, (result, first, others))]
    move = Instruction.of(
        Form.MAP, p.copy if first.dtype == result.dtype else p.cast, (result, first)
    )
    if parts == 1:
        return [move]
    shape = (*first.shape, parts - 1)
    others = others._replace(shape=shape, strides=(*first.strides, partial.step))
    return [Instruction.of(Form.REDUCE, op, (with_axes(first, (0,), shape), others)), move]
