"""Taking a gradient by forward mode, where a few parameters drive a long loop and that is cheaper.

Both modes add up the same products, but forward mode multiplies more zeros, and any of those may
meet an infinity. So its result stands only if it is finite. Otherwise reverse mode gives the
answer, from a program that is compiled when that first happens.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.control import finalize
from ccvnn.cpu import threads
from ccvnn.graph import Graph, Node, Spec, at_every_depth, next_serial
from ccvnn.primitives import estimates
from ccvnn.primitives.spans import is_concrete
from ccvnn.trace import begin_operation
from ccvnn.transforms.autodiff import Masked, Maybe, Section
from ccvnn.transforms.compiled import build
from ccvnn.transforms.control.recomputing import Recomputed

MOST_PARAMETERS = 8  # for which the two modes are compared
MANY_VALUES = 1_000_000  # in all the states of a loop


def by_cheaper_mode(section: Section) -> list[Node]:
    """Return the gradient of a section's one number."""
    backwards = section.pull([p.full(x.shape, 1, x) for x in section.outputs])
    if not section.inputs or begin_operation().is_exported:
        return backwards
    since = 1 + max(x.serial for x in section.inputs)
    if not _may_go_forwards(section, since):
        return backwards
    try:
        forwards = _by_forward_mode(section)
    except TypeError:  # some tangent that the result does not need has no rule
        return backwards
    both = [[*section.outputs, *each] for each in (backwards, forwards)]
    (reverse, forward), _ = p.enclose([[], []], both, since)
    if estimates.duration(finalize(forward)) >= estimates.duration(finalize(reverse)):
        return backwards
    graphs, captured = p.enclose([[], []], [backwards, forwards], since)
    return shortcut.results(captured, *graphs)


def _may_go_forwards(section: Section, since: int) -> bool:
    if not all(is_concrete(x.shape) for x in section.inputs):
        return False
    if not 0 < sum(x.size for x in section.inputs) <= MOST_PARAMETERS:
        return False
    nodes = list(at_every_depth(section.outputs, since))
    # A custom rule need not be linear, and a float32 tangent would lose digits over the steps.
    known = p.Loop, p.Switch, p.Host, Recomputed
    return (
        any(map(_is_long, nodes))
        and all(isinstance(x.op, known) for x in nodes if isinstance(x.op, p.Multiple))
        and all(x.dtype == np.float64 for x in (*section.inputs, *nodes) if x.dtype.kind == "f")
    )


def _is_long(node: Node) -> bool:
    """Say whether a node is a loop of many steps, or of large ones."""
    if not isinstance(node.op, p.Loop) or not isinstance(length := node.params.length, int):
        return False
    state = sum(estimates.elements(x.shape) for x in node.inputs[: node.params.carried])
    return length >= estimates.LONG_LOOP or length * state >= MANY_VALUES


def _by_forward_mode(section: Section) -> list[Node]:
    """Push a tangent for each parameter, all in one pass."""
    count = sum(x.size for x in section.inputs)
    spans, tangents, start = [], {}, 0
    for x in section.inputs:
        directions = np.eye(count, x.size, -start).reshape(count, *x.shape)
        tangents[p.placeholder(x.spec)] = p.constant(directions)
        spans.append(p.Span(start, 1, x.size))
        start += x.size
    (slopes,) = p.batch(section.push(list(tangents)), tangents, count)
    pieces = [p.crop(p.reshape(slopes, (count,)), (span,)) for span in spans]
    return [p.reshape(piece, x.shape) for piece, x in zip(pieces, section.inputs, strict=True)]


class Shortcut(p.Call):
    """A subgraph, and a faster one that gives the same results whenever its own are finite."""

    class Params(NamedTuple):
        body: Graph
        fast: Graph

    def body(self, node: Node) -> Graph:
        sure, fast = node.params
        checks = [p.reduce_min(p.isfinite(x), range(x.ndim)) for x in fast.outputs]
        is_finite = functools.reduce(p.logical_and, checks)
        since = next_serial()
        otherwise = deferred.results(fast.inputs, sure)
        return Graph(fast.inputs, tuple(p.branch(is_finite, [otherwise, fast.outputs], since)))

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        return Section.over(node.params.body, node.inputs, tangents).push_some(tangents)

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        return Section.over(node.params.body, node.inputs, needed).pull_masked(cotangents)

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        since, count = next_serial(), inputs[batched.index(True)].shape[0]
        shapes = [(count, *x.shape) for x in self.specs(node)]
        both = [list(map(p.broadcast, p.inline_batched(f, inputs), shapes)) for f in node.params]
        graphs, captured = p.enclose([[], []], both, since)
        return self.results(captured, *graphs)


class Deferred(p.Multiple):
    """A subgraph that is compiled only if it comes to run. Only the compiler sees it."""

    class Params(NamedTuple):
        graph: Graph

    def specs(self, node: Node) -> Sequence[Spec]:
        return [x.spec for x in node.params.graph.outputs]

    def on_host(self, node: Node) -> Callable[..., Any]:
        executable = functools.cache(lambda: build(node.params.graph, [], (), threads.target))

        def run(*arrays: Any) -> Any:
            results = executable().run([np.array(x, order="C") for x in arrays])
            return results[0] if len(results) == 1 else tuple(results)

        return run

    def show(self, params: Any) -> list[str]:
        return []


shortcut = Shortcut("shortcut")
deferred = Deferred("deferred")
