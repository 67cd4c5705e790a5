"""From a simplified graph to regions of tasks, for a whole program or for a graph within one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ccvnn import primitives as p
from ccvnn.compiler.in_place.updates import favour_updates
from ccvnn.compiler.layout import Layouts, base_of, lay_out
from ccvnn.compiler.multiply_adds import merge_products
from ccvnn.compiler.regions import Group, as_one_region, group_into_regions
from ccvnn.compiler.rows import choose_rows, each_axis
from ccvnn.compiler.siblings import join_siblings
from ccvnn.compiler.target import Target
from ccvnn.compiler.tasks import Task, leave_updates_whole, make_tasks
from ccvnn.graph import Graph, Node, current_source, postorder
from ccvnn.primitives import Strides

SMALLEST_TILED_STEP = 64  # cycles


class Schedule(NamedTuple):
    """A graph with the copies that its layouts call for, and its regions in order."""

    graph: Graph
    layouts: Layouts
    groups: list[Group]
    rows_are_independent: bool = False  # in all the steps of a loop


def schedule(
    graph: Graph, strides: Sequence[Strides], target: Target, *, is_nested: bool = False
) -> Schedule:
    """Schedule a graph. A nested one writes its outputs in C order."""
    graph, layouts = lay_out(favour_updates(graph), strides, dense_outputs=is_nested)
    tasks = make_tasks(graph, layouts, target)
    leave_updates_whole(tasks, owns_inputs=is_nested)
    return _in_regions(graph, layouts, tasks, target)


def _in_regions(graph: Graph, layouts: Layouts, tasks: list[Task], target: Target) -> Schedule:
    choose_rows(tasks, layouts, target)
    return Schedule(graph, layouts, join_siblings(merge_products(group_into_regions(tasks), graph)))


def schedule_loop(node: Node, strides: Sequence[Strides], target: Target) -> Schedule:
    """Schedule a loop's body: as one region, if each tile can take all the steps by itself."""
    graph, layouts = lay_out(_with_own_outputs(node), strides, dense_outputs=True)
    carried, stepped, sums = node.op.results_of(node, graph.outputs)

    def fresh_tasks() -> list[Task]:
        tasks = make_tasks(graph, layouts, target)
        for task in tasks:
            task.adds = task.node in sums
        return tasks

    tasks = fresh_tasks()
    has_stacks = any(map(p.is_stack, [*node.inputs, *node.op.specs(node)]))
    is_plain = not has_stacks and not any(isinstance(task.node.op, p.Multiple) for task in tasks)
    if is_plain and sum(task.cycles for task in tasks) > SMALLEST_TILED_STEP:
        # A value that is carried in was produced by the step before, and must be cut as it was.
        task_of = {task.node: task for task in tasks}
        before = {old: task_of[new] for old, new in zip(graph.inputs, carried, strict=False)}
        for task in tasks:
            task.operands = [
                x._replace(producer=before.get(base_of(x.node), x.producer)) for x in task.operands
            ]
        is_while = node.params.is_while
        for _ in each_axis(tasks):
            # Tiles that stop at different steps would disagree on a value that they all carry.
            is_cut = [task_of[x].row is not None for x in carried]
            if is_while and is_cut[0] and not all(is_cut):
                continue
            if group := as_one_region(tasks, {*map(base_of, stepped)}, layouts):
                return Schedule(
                    graph, layouts, merge_products([group], graph), rows_are_independent=True
                )
        tasks = fresh_tasks()
    leave_updates_whole(tasks, owns_inputs=True)
    return _in_regions(graph, layouts, tasks, target)


def _with_own_outputs(node: Node) -> Graph:
    """Return a loop's body such that no view is carried, and each sum has a node that can add to
    it and that nothing reads."""
    body = favour_updates(node.params.body)
    carried, stepped, sums = node.op.results_of(node, body.outputs)
    readers = Counter(
        [*body.outputs, *(x for each in postorder(body.outputs) for x in each.inputs)]
    )
    current_source.set(node.source)
    carried = [p.copy(x) if x.op.form == "view" else x for x in carried]
    sums = [x if x.op.is_sum and readers[x] == 1 else p.reduce_sum.node([x], ()) for x in sums]
    return Graph(body.inputs, (*carried, *stepped, *sums))
