"""The multiply-adds and bytes that a compiled program cannot do without."""

import collections
import contextlib
import math
from unittest import mock

from benchmarks.harness import Work


@contextlib.contextmanager
def programs_compiled(wanted=True):
    """Collect the graph and the program of everything that is compiled."""
    found = []
    if not wanted:
        yield found
        return
    from ccvnn.transforms import compiled

    def noting(graph, *args, compile_graph=compiled.compile_graph, **options):
        found.append((graph, compile_graph(graph, *args, **options)))
        return found[-1][1]

    with mock.patch.object(compiled, "compile_graph", noting):
        yield found


def _multiply_adds(items, times):
    """Yield the dtype and the count for each matrix product among some steps."""
    from ccvnn.compiler.program import Instruction, Region, Repeat, inner

    for item in items:
        if isinstance(item, Instruction) and item.form == "contract":
            yield item.operands[-1].dtype.name, times * math.prod(item.operands[0].shape)
        elif isinstance(item, Region):
            yield from _multiply_adds(inner(item), times * item.rows / item.tile)
        elif isinstance(item, Repeat):
            yield from _multiply_adds(inner(item), times * (item.length or 0))


def work_of(programs, units):
    """Return the work of the last program, for each of the units that one call of it does.

    Only matrix products count as multiply-adds, and only inputs and outputs as bytes, so the work
    is a lower bound: it leaves out what `exp` and its kin cost.
    """
    if not programs:
        return None
    (graph, program), counts = programs[-1], collections.Counter()
    for dtype, count in _multiply_adds(program.steps, 1 / units):
        counts[dtype] += count
    moved = sum(math.prod(x.shape) * x.dtype.itemsize for x in (*graph.inputs, *graph.outputs))
    return Work(dict(counts), moved / units)
