"""The stages of compilation, in order."""

from collections.abc import Sequence

from ccvnn.compiler.control import finalize
from ccvnn.compiler.lowering import lower
from ccvnn.compiler.memory import plan_memory
from ccvnn.compiler.program import Program
from ccvnn.compiler.schedule import schedule
from ccvnn.compiler.target import Target
from ccvnn.graph import Graph
from ccvnn.primitives import Strides


def compile_graph(
    graph: Graph, strides: Sequence[Strides], target: Target, updates: Sequence[int] = ()
) -> Program:
    """Compile a graph for inputs with the given strides.

    The graph's last outputs are not returned, but overwrite the inputs that `updates` lists,
    which are C-contiguous. That happens after anything that can fail, so it is all or nothing.
    """
    program = lower(schedule(finalize(graph), strides, target), target, updates)
    return plan_memory(target.specialize(program))
