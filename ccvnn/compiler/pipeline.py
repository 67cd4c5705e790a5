"""The stages of compilation, in order."""

from collections.abc import Sequence

from ccvnn.compiler.algebra import finalize
from ccvnn.compiler.fusion import fuse
from ccvnn.compiler.layout import lay_out
from ccvnn.compiler.lowering import lower
from ccvnn.compiler.memory import plan_memory
from ccvnn.compiler.program import Program, Target
from ccvnn.compiler.regions import group_into_regions
from ccvnn.compiler.rows import choose_rows
from ccvnn.compiler.tasks import make_tasks
from ccvnn.graph import Graph
from ccvnn.primitives import Strides


def compile_graph(
    graph: Graph, strides: Sequence[Strides], target: Target, updates: Sequence[int] = ()
) -> Program:
    """Compile a graph for inputs with the given strides.

    The graph's last outputs are not returned, but overwrite the inputs that `updates` lists,
    which are C-contiguous. That happens after anything that can fail, so it is all or nothing.
    """
    graph = finalize(graph)
    graph, layouts = lay_out(graph, strides)
    tasks = make_tasks(graph, target)
    choose_rows(tasks, layouts)
    regions = fuse(group_into_regions(tasks), graph)
    return plan_memory(lower(graph, layouts, regions, target, updates))
