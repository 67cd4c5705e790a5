"""Branches and loops: ops whose params hold the graphs that they run.

A node's graphs are closed, which suits storing and compiling them. To be changed they are *opened*:
inlined beside the node, where they refer to outer values directly. Closing finds those again.
The rules for derivatives and batches are in `ccvnn.transforms.control`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ccvnn.graph import Graph, Node, Op, Shape, Spec, next_serial, postorder, rebuild
from ccvnn.primitives.base import Axes
from ccvnn.primitives.leaves import constant, placeholder, size
from ccvnn.primitives.results import Multiple
from ccvnn.primitives.views import Strides, View

T = TypeVar("T")


def stack_of(spec: Spec) -> Spec:
    """Return the spec of a *stack*: a value for each step of a loop of unknown length.

    It has the shape of one step's value, and a dtype that only loops accept.
    """
    return Spec(spec.shape, np.dtype([("stack", spec.dtype)]))


def is_stack(value: Node | Spec) -> bool:
    """Say whether a value is a stack."""
    return value.dtype.names is not None


def step_of(node: Node) -> Spec:
    """Return the spec of what one step reads from an array or a stack."""
    if is_stack(node):
        return Spec(node.shape, node.dtype[0])
    return Spec(node.shape[1:], node.dtype)


class Switch(Multiple):
    """Run one of the branches on the other inputs, chosen by the first.

    That is a bool or an int64 scalar. A number out of range counts as the nearest in range.
    """

    form = "switch"

    class Params(NamedTuple):
        branches: tuple[Graph, ...]

    def specs(self, node: Node) -> Sequence[Spec]:
        return [x.spec for x in node.params.branches[0].outputs]

    def body(self, node: Node) -> Graph | None:
        if node.inputs[0].op is not constant:
            return None
        branches, index = node.params.branches, int(constant.value(node.inputs[0]))
        chosen = branches[min(max(index, 0), len(branches) - 1)]
        return Graph((placeholder(node.inputs[0].spec), *chosen.inputs), chosen.outputs)

    def show(self, params: Any) -> list[str]:
        return [_indented(graph) for graph in params.branches]


def branch(index: Node, branches: Sequence[Sequence[Node]], since: int) -> list[Node]:
    """Return the results of a switch between open branches, which were made from `since` on."""
    graphs, captured = enclose([[]] * len(branches), branches, since)
    return Op.registry["switch"].results([index, *captured], tuple(graphs))


class Parts(NamedTuple):
    """A loop's inputs or its results, or those of its body, by how they move between steps."""

    carried: list[Any]  # handed from each step to the next
    stepped: list[Any]  # one for each step, along the first axis or on a stack
    whole: list[Any]  # inputs that every step reads, and results that are sums over the steps


class Loop(Multiple):
    """Run a graph again and again.

    Inputs and results are ordered as `Parts` is.

    If the length is None, what is stepped is on stacks. With no stepped input, the loop then goes
    on while any element of the first carried value, which is boolean, is true. Otherwise it
    *replays* such a loop, and its first stepped input is the stack of those booleans.
    """

    form = "loop"

    class Params(NamedTuple):
        body: Graph
        length: int | None
        reverse: bool  # whether it walks what is stepped from the end
        carried: int  # how many values are carried,
        sliced: int  # how many inputs are stepped
        stacked: int  # and how many results are

        @property
        def is_while(self) -> bool:
            """Whether the first carried value says when to stop."""
            return self.length is None and not self.sliced

    def inputs_of(self, node: Node, items: Sequence[T]) -> Parts:
        """Split a list that has an item for each input."""
        return _split(items, node.params.carried, node.params.sliced)

    def results_of(self, node: Node, items: Sequence[T]) -> Parts:
        """Split a list that has an item for each result."""
        return _split(items, node.params.carried, node.params.stacked)

    def specs(self, node: Node) -> Sequence[Spec]:
        body, length = node.params.body, node.params.length
        carried, stepped, sums = self.results_of(node, [x.spec for x in body.outputs])
        if length is None:
            return [*carried, *map(stack_of, stepped), *sums]
        return [*carried, *[Spec((length, *x.shape), x.dtype) for x in stepped], *sums]

    def open(self, node: Node, inputs: Sequence[Node] | None = None) -> OpenLoop:
        """Return a loop with its body inlined, on its own inputs or on others like them."""
        first, sequences, whole = self.inputs_of(node, node.inputs if inputs is None else inputs)
        loop = OpenLoop(node.params.length, node.params.reverse)
        olds, slices = list(map(loop.carry, first)), list(map(loop.slice, sequences))
        outputs = node.params.body(*olds, *slices, *whole)
        loop.new, loop.stepped, loop.summed = self.results_of(node, outputs)
        return loop

    def show(self, params: Any) -> list[str]:
        steps = f"{'?' if params.length is None else params.length} steps"
        return [f"{steps}, backwards" if params.reverse else steps, _indented(params.body)]


@dataclass
class OpenLoop:
    """A loop that is being built or changed. Its body is what has been made since it was."""

    length: int | None
    reverse: bool = False
    first: list[Node] = field(default_factory=list)  # the carried values: before the loop,
    old: list[Node] = field(default_factory=list)  # before a step
    new: list[Node] = field(default_factory=list)  # and after it
    sequences: list[Node] = field(default_factory=list)
    slices: list[Node] = field(default_factory=list)  # of the sequences, for one step
    stepped: list[Node] = field(default_factory=list)
    summed: list[Node] = field(default_factory=list)
    since: int = field(default_factory=next_serial)

    @property
    def is_while(self) -> bool:
        """Whether the first carried value says when to stop."""
        return self.length is None and not self.sequences

    @property
    def surely_runs(self) -> bool:
        """Whether there is known to be a step."""
        return isinstance(self.length, int) and self.length > 0

    @property
    def outputs(self) -> list[Node]:
        """What the body computes, in the order of the loop's results."""
        return [*self.new, *self.stepped, *self.summed]

    @outputs.setter
    def outputs(self, nodes: Sequence[Node]) -> None:
        self.new, self.stepped, self.summed = _split(nodes, len(self.new), len(self.stepped))

    def carry(self, first: Node) -> Node:
        """Add a carried value, and return what it is when a step begins."""
        self.first.append(first)
        self.old.append(placeholder(first.spec))
        return self.old[-1]

    def slice(self, sequence: Node) -> Node:
        """Add a stepped input, and return one step's part of it."""
        self.sequences.append(sequence)
        self.slices.append(placeholder(step_of(sequence)))
        return self.slices[-1]

    def with_their_state(self, wanted: set[int]) -> list[int]:
        """Return the numbers of some results, and of all the carried values that they depend on."""
        outputs, number = self.outputs, {x: i for i, x in enumerate(self.old)}
        seen: set[Node] = set()
        fresh = wanted
        while fresh:
            nodes = postorder([outputs[i] for i in fresh], self.since, seen)
            seen.update(nodes)
            fresh = {number[x] for x in nodes if x in number} - wanted
            wanted = wanted | fresh
        return sorted(wanted)

    def close(self, *, hoist: bool = False) -> Parts:
        """Return the results. With `hoist`, or if there is surely a step, what is the same in
        every step is computed before the loop."""
        # Work hoisted from a loop of no steps would still be differentiated, and might give NaN.
        hoist = hoist or self.surely_runs
        inner = [*self.old, *self.slices]
        (body,), captured = enclose([inner], [self.outputs], self.since, hoist=hoist)
        counts = len(self.old), len(self.slices), len(self.stepped)
        results = Op.registry["loop"].results(
            [*self.first, *self.sequences, *captured], body, self.length, self.reverse, *counts
        )
        return _split(results, counts[0], counts[2])


def map_stacks(op: Callable[..., Node], *stacks: Node) -> Node:
    """Apply an op to stacks, step by step."""
    loop = OpenLoop(None)
    loop.stepped.append(op(*map(loop.slice, stacks)))
    return loop.close().stepped[0]


class Recall(View):
    """The same value, as the start of work that is to be done again and not merged with the first.

    The work is also put off until the program has come as far as this node.
    """

    class Params(NamedTuple):
        serial: int

    def __call__(self, x: Node) -> Node:
        return self.node([x], next_serial())

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return inputs[0].spec

    def transpose(self, node: Node, x: Node, i: int) -> Node:
        return x

    def batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(inputs[0])

    def origins(self, node: Node) -> Axes:
        return tuple(range(node.ndim))

    def address(
        self, node: Node, shape: Shape, strides: Strides, target: Shape
    ) -> tuple[Strides, int] | None:
        return strides, 0


recall = Recall("recall")


def may_fail(node: Node) -> bool:
    """Say whether computing a node might raise or never end, so that it must not run unasked."""
    op = node.op
    return isinstance(op, Multiple) or op.name == "ensure" or op.form in ("gather", "scatter")


def enclose(
    signatures: Sequence[Sequence[Node]],
    results: Sequence[Sequence[Node]],
    since: int,
    *,
    hoist: bool = False,
) -> tuple[list[Graph], list[Node]]:
    """Return a graph from each signature to its results, and the values that they captured.

    Each graph takes its signature and then all of those values. They are the ones made before
    `since`, and with `hoist` any others that do not depend on the signature.
    """
    cuts = {x for signature in signatures for x in signature}
    everything = [x for outputs in results for x in outputs]
    inside = _inside(everything, cuts, since, hoist)
    used = [*everything, *(x for node in inside for x in node.inputs)]
    captured = list(dict.fromkeys(x for x in used if x not in inside and x not in cuts))
    new = {x: placeholder(x.spec) for each in (*signatures, captured) for x in each}
    made = iter(rebuild(everything, Node.on, new))
    return [
        Graph(tuple(new[x] for x in (*signature, *captured)), tuple(next(made) for _ in outputs))
        for signature, outputs in zip(signatures, results, strict=True)
    ], captured


def _inside(
    outputs: list[Node], cuts: Collection[Node], since: int, hoist: bool
) -> dict[Node, None]:
    """Return the nodes that belong in a body, oldest first."""
    # A variable that is first read inside is a new placeholder, but belongs outside.
    recent = [x for x in postorder(outputs, since, cuts) if x.op is not placeholder]
    inside = set(recent)
    if hoist:
        inside = set()
        for node in recent:
            if may_fail(node) or any(x in inside or x in cuts for x in node.inputs):
                inside.add(node)
    # Stacks cannot be passed in. Scalar constants and broadcasts could be, but rules need them.
    wanted = [*outputs, *(x for node in inside for x in node.inputs)]
    while wanted:
        node = wanted.pop()
        is_free = node.op.name == "broadcast" or (node.op in (constant, size) and not node.shape)
        is_stacked = is_stack(node) or isinstance(node.op, Multiple)
        if node not in inside and node not in cuts and (is_free or is_stacked):
            inside.add(node)
            wanted += node.inputs
    return dict.fromkeys(sorted(inside, key=lambda node: node.serial))


def _split(items: Iterable[T], first: int, second: int) -> Parts:
    items = list(items)
    return Parts(items[:first], items[first : first + second], items[first + second :])


def _indented(graph: Graph) -> str:
    return f"\n{graph}".replace("\n", "\n    ")
